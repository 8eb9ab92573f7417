"""Every use of scikit-learn's private names, so that its next release breaks one file at most."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils._param_validation import validate_parameter_constraints

#: Selects rows, or with ``axis=1`` columns, of an array, a list, a sparse matrix or a frame.
safe_indexing = _safe_indexing
_SCORER = type(get_scorer("r2"))
#: What a tree or a forest holds after a fit to numbers alone, from scikit-learn 1.10.
NO_CATEGORIES = dict.fromkeys(
    ["is_categorical_", "_categorical_encoder", "_categorical_counts", "_preprocessor"]
)


def scores_predictions(scorer: Any) -> bool:
    """Tell whether a scorer is a named one or from `make_scorer`, and so needs only predictions."""
    return type(scorer) is _SCORER


def response_method(scorer: Any, estimator: Any) -> str | None:
    """Name the estimator's method whose output is all that a scorer needs, if there is one."""
    wanted = np.atleast_1d(scorer._response_method).tolist() if scores_predictions(scorer) else []
    return next((name for name in wanted if hasattr(estimator, name)), None)


def negates_a_loss(scorer: Any) -> bool:
    return scorer._sign < 0


def score_function(scorer: Any) -> Any:
    """Return the function behind a scorer, such as `r2_score`; None if that is hidden."""
    return getattr(scorer, "_score_func", None)


def metric_name(scorer: Any) -> str:
    return getattr(score_function(scorer), "__name__", "")


def takes_sample_weight(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):
        return scorer._accept_sample_weight()
    return "sample_weight" in inspect.signature(scorer).parameters


def validate_parameters(estimator: Any) -> None:
    estimator._validate_params()


def validate_some(kind: Any, parameters: dict[str, Any]) -> None:
    validate_parameter_constraints(kind._parameter_constraints, parameters, kind.__name__)


def with_constraints(**constraints: list[Any]) -> Callable[[Any], Any]:
    """Let `validate_parameters` check the parameters that a subclass adds."""

    def add(kind: Any) -> Any:
        kind._parameter_constraints = kind._parameter_constraints | constraints
        return kind

    return add


def require_refit_among(search: Any, scores: dict[str, Any]) -> None:
    search._check_refit_for_multimetric(scores)


def best_index(search: Any, metric: Any, results: dict[str, Any]) -> int:
    return search._select_best_index(search.refit, metric, results)


def held_out_masks(splitter: Any, n: int, y: Any, groups: Any) -> Iterator[np.ndarray] | None:
    """Return the test rows of one of the usual splitters, which train on all other rows.

    Their `split` would also list each training set. For anything unusual, such as a call that it
    would refuse or warn of, return None.
    """
    kind, parts = type(splitter), [splitter]
    if kind in (model_selection.RepeatedKFold, model_selection.RepeatedStratifiedKFold):
        rng = check_random_state(splitter.random_state)
        kind = splitter.cv
        parts = [kind(random_state=rng, shuffle=True, **splitter.cvargs)] * splitter.n_repeats
    is_usual = {
        model_selection.KFold: groups is None,
        model_selection.StratifiedKFold: groups is None and y is not None,
        model_selection.GroupKFold: groups is not None,
    }
    if not is_usual.get(kind) or parts[0].n_splits > n:
        return None
    return (mask for part in parts for mask in part._iter_test_masks(range(n), y, groups))


def decision_tree(n_features: int, values: np.ndarray, depth: int, **nodes: Any) -> Any:
    """Return a ``tree_``, given its (nodes, outputs, classes) values and its nodes' fields."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    shape = [n_features, np.full(values.shape[1], values.shape[2], np.intp), values.shape[1]]
    if "split_kind" in NODE_DTYPE.names:  # from 1.10: -1 marks a leaf, and a column of numbers
        shape.append(np.full(n_features, -1))
        nodes |= {"split_kind": np.minimum(nodes["left_child"], 0), "left_cat_bitset": 0}
    tree = Tree(*shape)
    table = np.zeros(len(values), NODE_DTYPE)
    for name in NODE_DTYPE.names:
        table[name] = nodes[name]
    state = {"max_depth": depth, "node_count": len(table), "nodes": table}
    tree.__setstate__(state | {"values": np.ascontiguousarray(values)})
    return tree
