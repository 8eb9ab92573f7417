"""`RandomForestClassifier` and `RandomForestRegressor`."""

import warnings
from functools import partial, wraps
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gpuresample._backend import Array, home_of, host, move, on_host, takes_tensors
from gpuresample._inputs.arrays import as_float64, checked_weights, finite_range, real_array
from gpuresample._inputs.labels import encode_classes
from gpuresample._inputs.options import one_of

from .export.methods import ExportableForest
from .inputs.targets import Targets
from .parameters import class_weights
from .training import Training


class RandomForestClassifier(ClassifierMixin, ExportableForest):  # type: ignore[misc]
    """Breiman's random forest for classes, with scikit-learn's interface.

    Parameters
    ----------
    n_estimators, max_depth, min_samples_split, min_samples_leaf, max_features
        As in scikit-learn. If all of a node's features are constant, it draws as many again.
    max_samples : int, float, "balanced" or dict, optional
        The rows in a bag, or their share. A dict gives the rows to draw from each class, and
        "balanced" draws from each as many as the smallest has.
    bootstrap, oob_score, min_impurity_decrease, min_weight_fraction_leaf, warm_start, random_state
        As in scikit-learn. ``warm_start`` needs the same data, and gives the forest of one fit.
    criterion : {"gini", "entropy", "log_loss"}
    class_weight : dict, "balanced" or "balanced_subsample", optional
        Rows are drawn into bags by these weights. The two names mean the same.
    categorical_features : "from_dtype", list of indices, names or flags, or None
        Columns to split as sets, besides those of words or of an unordered categorical dtype.
    voting : {"soft", "hard"}
        Average the leaves' class shares, or count the trees' votes.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
    n_jobs : int, optional
        CPU threads; by default all.
    progress : bool, optional
        By default a bar appears after two seconds; ``verbose=1`` shows it at once.
    max_leaf_nodes, ccp_alpha, monotonic_cst
        Accepted only at their defaults.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, feature_importances_
        As in scikit-learn.
    estimators_, estimators_samples_
        As in scikit-learn.
    oob_score_, oob_decision_function_
        With ``oob_score``. Rows that were never out of bag are NaN, and are left out.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> forest = gr.RandomForestClassifier(oob_score=True, random_state=0)
    >>> forest.fit(*load_wine(return_X_y=True)).oob_score_ > 0.95
    True
    """

    # Pickles then name the public class, wherever its code may move.
    __module__ = "gpuresample"
    _kind = "classifier"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_features: Any = "sqrt",
        max_samples: Any = None,
        bootstrap: bool = True,
        oob_score: Any = False,
        class_weight: Any = None,
        categorical_features: Any = "from_dtype",
        voting: str = "soft",
        min_impurity_decrease: float = 0.0,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
        progress: bool | None = None,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
    ) -> None:
        self._store(locals())

    @property
    def _votes(self) -> bool:
        return one_of(self.voting, "voting", ("soft", "hard")) == "hard"

    def _read_targets(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Targets, dict[str, Any]]:
        classes, codes = encode_classes(y)
        weights, balances_bags = class_weights(self.class_weight, classes, codes, weights)
        values = np.arange(len(classes), dtype=float)
        return Targets(codes, values, len(classes), weights, balances_bags), {"classes_": classes}

    def _out_of_bag(self, means: np.ndarray, training: Training) -> dict[str, Any]:
        labels = (
            training.fitted["classes_"] if callable(self.oob_score) else training.targets.values
        )
        pair = labels[training.targets.codes], labels[means.argmax(axis=1)]
        score = _oob_score(self.oob_score, accuracy_score, pair, means, training)
        return {"oob_decision_function_": means, "oob_score_": score}

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    @takes_tensors
    def predict_proba(self, X: Any) -> Array:
        """Return each class's mean share of the leaves or, with hard voting, of the votes."""
        return self._means(X)

    @takes_tensors
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with (home := home_of([X])).activate(), np.errstate(divide="ignore"):
            return home.xp.log(self._means(X))

    @takes_tensors
    def predict(self, X: Any) -> Array:
        """Return the most probable class; of equal ones, the first in ``classes_``."""
        with (home := home_of([X])).activate():
            codes = home.to_host(home.xp.argmax(self._means(X), axis=1))
        labels = self.classes_[codes]
        return move(labels, home) if labels.dtype.kind in "biuf" else labels

    @wraps(ClassifierMixin.score)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = on_host(self.predict(X))
        truth, codes = encode_classes(self._vector(y, len(predicted)))
        if isinstance(truth[0], str) != isinstance(self.classes_[0], str):
            raise TypeError("`y` has strings where the forest has numbers, or the reverse.")
        weights = None if sample_weight is None else checked_weights(sample_weight, len(codes))
        return float(np.average(truth[codes] == predicted, weights=weights))


class RandomForestRegressor(RegressorMixin, ExportableForest):  # type: ignore[misc]
    """Breiman's random forest for numbers, with scikit-learn's interface.

    The parameters are those of `RandomForestClassifier`, without ``class_weight`` and ``voting``.
    The criterion is ``"squared_error"``. ``max_features`` is a third of the features by default,
    where scikit-learn tries all. With ``oob_score`` it has ``oob_prediction_``, and their R^2.
    Several targets share the trees, whose splits lower the sum of their squared errors.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> forest = gr.RandomForestRegressor(oob_score=True, random_state=0)
    >>> forest.fit(*load_diabetes(return_X_y=True)).oob_score_ > 0.4
    True
    """

    __module__ = "gpuresample"
    _kind, _takes_several_targets = "regressor", True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_features: Any = 1 / 3,
        max_samples: float | None = None,
        bootstrap: bool = True,
        oob_score: Any = False,
        categorical_features: Any = "from_dtype",
        min_impurity_decrease: float = 0.0,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
        progress: bool | None = None,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_several_targets
        return tags

    def _read_targets(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Targets, dict[str, Any]]:
        numbers = as_float64(real_array(y, "`y`"), host)
        finite_range(numbers, "`y`", host)
        return Targets.of_numbers(numbers, weights), {}

    def _out_of_bag(self, means: np.ndarray, training: Training) -> dict[str, Any]:
        pair = training.targets.values[training.targets.codes], _as_targets(means)
        score = _oob_score(self.oob_score, _r2, pair, means, training)
        return {"oob_prediction_": pair[1], "oob_score_": score}

    @takes_tensors
    def predict(self, X: Any) -> Array:
        """Return the mean of the trees' predictions."""
        return _as_targets(self._means(X))

    @wraps(RegressorMixin.score)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        truth = real_array(on_host(y), "`y`")
        return _r2(truth, on_host(self.predict(X)), sample_weight=on_host(sample_weight))


def _as_targets(means: Array) -> Array:
    return means[:, 0] if means.shape[1] == 1 else means


def _r2(truth: np.ndarray, predicted: np.ndarray, *, sample_weight: Any) -> float:
    """Score in units in which no square overflows or vanishes."""
    truth = np.asarray(truth, float)
    exponent = -np.frexp(np.abs(truth).max())[1]
    scaled = np.ldexp(truth, exponent), np.ldexp(predicted, exponent)
    return r2_score(*scaled, sample_weight=sample_weight)


def _oob_score(
    choice: Any,
    default: Any,
    pair: tuple[np.ndarray, np.ndarray],
    means: np.ndarray,
    training: Training,
) -> float:
    """Score the truth and the predictions of the rows that have weight and were out of bag."""
    rows, weights = ~np.isnan(means[:, 0]), training.fitted["_weights"]
    if not rows.all():
        warnings.warn(
            f"{np.count_nonzero(~rows)} rows were in every tree's bag. Their out-of-bag "
            "predictions are NaN, and are left out of `oob_score_`. Grow more trees.",
            stacklevel=7,
        )
    if weights is not None:
        rows &= weights > 0
        weights = weights[rows]
    if not rows.any():
        return np.nan
    score = choice if callable(choice) else partial(default, sample_weight=weights)
    return float(score(pair[0][rows], pair[1][rows]))
