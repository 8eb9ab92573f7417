"""Check a forest's parameters, and resolve them against the data."""

from collections.abc import Mapping
from math import ceil
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight

from gpuresample._backend import plain_option
from gpuresample._draws.philox import key_from
from gpuresample._inputs.options import one_of, whole_number

from .grow.grower import Limits
from .inputs.columns import Categories, Columns

# scikit-learn's other arguments, which are accepted only at these defaults.
_UNSUPPORTED = {
    "max_leaf_nodes": None,
    "ccp_alpha": 0,
    "monotonic_cst": None,
}
_CRITERIA = {"gini": False, "entropy": True, "log_loss": True}
_NO_LIMIT = 1 << 40


def _count_or_share(value: Any, name: str, minimum: int, total: int, rounding: Any) -> int:
    """Read an integer as a count, and a float as a share of the total."""
    if isinstance(value := plain_option(value), Integral):
        return whole_number(value, name, minimum)
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise ValueError(
            f"`{name}` must be an integer, or a float above 0 and up to 1, not {value!r}."
        )
    return max(minimum, rounding(float(value) * total))


def _number_up_to(value: Any, name: str, most: float) -> float:
    if not (isinstance(value := plain_option(value), Real) and 0 <= float(value) <= most):
        raise ValueError(f"`{name}` must be a number from 0 to {most}, not {value!r}.")
    return float(value)


def n_features_to_try(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        root = np.sqrt if one_of(value, "max_features", ("sqrt", "log2")) == "sqrt" else np.log2
        return max(1, int(root(n_features)))
    return min(_count_or_share(value, "max_features", 1, n_features, int), n_features)


def limits_of(forest: Any, shape: tuple[int, int], is_classifier: bool) -> Limits:
    for name, default in _UNSUPPORTED.items():
        value = getattr(forest, name)
        if not (value is default or (np.isscalar(value) and value == default)):
            raise ValueError(f"`{name}` is not supported. Leave it at {default}, not {value!r}.")
    criterion = one_of(
        forest.criterion, "criterion", _CRITERIA if is_classifier else ["squared_error"]
    )
    depth = (
        _NO_LIMIT if forest.max_depth is None else whole_number(forest.max_depth, "max_depth", 1)
    )
    n = shape[0]
    return Limits(
        is_entropy=_CRITERIA.get(criterion, False),
        max_features=n_features_to_try(forest.max_features, shape[1]),
        max_depth=min(depth, _NO_LIMIT),
        min_split=min(
            _count_or_share(forest.min_samples_split, "min_samples_split", 2, n, ceil), n + 1
        ),
        min_leaf=min(_count_or_share(forest.min_samples_leaf, "min_samples_leaf", 1, n, ceil), n),
        min_share=_number_up_to(forest.min_weight_fraction_leaf, "min_weight_fraction_leaf", 0.5),
        min_decrease=_number_up_to(forest.min_impurity_decrease, "min_impurity_decrease", np.inf),
    )


def n_draws_of(max_samples: Any, bootstrap: bool, n_units: int) -> int:
    if not bootstrap:
        if max_samples is not None:
            raise ValueError("`max_samples` needs `bootstrap=True`.")
        return 0
    if max_samples is None or is_by_class(max_samples):
        return n_units
    n_draws = _count_or_share(max_samples, "max_samples", 1, n_units, int)
    if n_draws > n_units:
        raise ValueError(
            f"`max_samples` is {n_draws}, but there are only {n_units} rows or groups to draw."
        )
    return n_draws


def is_by_class(max_samples: Any) -> bool:
    return isinstance(max_samples, str | Mapping)


def class_sizes(max_samples: Any, classes: np.ndarray | None, counts: np.ndarray) -> np.ndarray:
    """Return the rows to draw from each class, which has ``counts`` rows of positive weight."""
    if classes is None:
        raise ValueError(f"A regressor's `max_samples` must be a number, not {max_samples!r}.")
    if isinstance(max_samples, str):
        one_of(max_samples, "max_samples", ["balanced"])
        return np.where(counts > 0, counts[counts > 0].min(), 0)
    if lacking := [label for label in classes.tolist() if label not in max_samples]:
        raise ValueError(f"`max_samples` must give rows for every class, but lacks {lacking[:5]}.")
    sizes = np.array([whole_number(max_samples[x], "max_samples", 1) for x in classes.tolist()])
    if sizes.sum() > counts.sum():
        raise ValueError(
            f"`max_samples` asks for {sizes.sum():,} rows, but there are only {counts.sum():,}."
        )
    return np.where(counts > 0, sizes, 0)


def key_of(random_state: Any) -> int:
    """None draws from NumPy's global state, as in scikit-learn."""
    if random_state is None:
        random_state = check_random_state(None)
    try:
        return int(key_from(random_state))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`random_state` must be None, a seed or a NumPy generator, not {random_state!r}."
        ) from error


def balanced_weights(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    totals = np.bincount(codes, weights)
    return (1 if weights is None else weights) / np.where(totals > 0, totals, 1)[codes]


def class_weights(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray | None, bool]:
    """Return the rows' weights with their classes', and whether each bag is to be balanced too."""
    if class_weight is None:
        return weights, False
    if not isinstance(class_weight, dict):
        if one_of(class_weight, "class_weight", ("balanced", "balanced_subsample")) != "balanced":
            return weights, True
        return balanced_weights(codes, weights), False
    by_class = compute_class_weight(plain_option(class_weight), classes=classes, y=classes)
    combined = by_class[codes] * (1 if weights is None else weights)
    if not (np.isfinite(combined).all() and (combined >= 0).all() and combined.any()):
        raise ValueError(
            "`class_weight` must be finite and not negative, and leave some row a weight."
        )
    return combined, False


def categories_of(choice: Any, columns: Columns) -> tuple[Categories, list[int]]:
    """Return `Columns.learn_categories` of the columns that are named, and of those of labels."""
    if (choice := plain_option(choice)) is None:
        return {}, []
    if isinstance(choice, str):
        one_of(choice, "categorical_features", ["from_dtype"])
        choice = []
    named, n_columns = list(choice) if np.iterable(choice) else [choice], columns.shape[1]
    if named and all(isinstance(one, bool | np.bool_) for one in named):
        if len(named) != n_columns:
            raise ValueError(
                f"`categorical_features` has {len(named)} flags for {n_columns} columns."
            )
        named = np.flatnonzero(named).tolist()
    declared = {columns.index_of(one, "categorical_features") for one in named}
    return columns.learn_categories(columns.of_labels(declared), declared)
