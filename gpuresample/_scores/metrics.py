"""Scores of predictions, as scikit-learn defines them.

Truth and predictions have shape (..., rows, columns), weights (..., rows, 1) or None; the leading
axes broadcast. Classes are codes from 0. An undefined score is NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, home_of

from .ranking import Ranking

_EPSILON = float(np.finfo(np.float64).eps)


def _mean(xp: Any, values: Array, weights: Array | None) -> Array:
    """Average over the rows."""
    if weights is None:
        return xp.mean(values, axis=-2)
    return xp.sum(values * weights, axis=-2) / xp.sum(weights, axis=-2)


def _squared_errors(xp: Any, truth: Array, predicted: Array) -> Array:
    error = predicted - truth
    return error * error


def _absolute_errors(xp: Any, truth: Array, predicted: Array) -> Array:
    return xp.abs(predicted - truth)


def _hits(xp: Any, truth: Array, predicted: Array) -> Array:
    return xp.astype(predicted == truth, xp.float64)


def _misses(xp: Any, truth: Array, predicted: Array) -> Array:
    return xp.astype(predicted != truth, xp.float64)


def _surprises(xp: Any, truth: Array, probabilities: Array) -> Array:
    places = xp.broadcast_to(truth, (*probabilities.shape[:-1], 1))
    of_truth = xp.take_along_axis(probabilities, places, axis=-1)
    return -xp.log(xp.minimum(xp.maximum(of_truth, _EPSILON), 1 - _EPSILON))


def _as_it_is(xp: Any, means: Array, truth: Array, weights: Array | None) -> Array:
    return means


def _root(xp: Any, means: Array, truth: Array, weights: Array | None) -> Array:
    return xp.sqrt(means)


def _share_explained(xp: Any, means: Array, truth: Array, weights: Array | None) -> Array:
    """Constant truth scores 1 if it is matched and else 0. One row has no score."""
    shifted = truth - truth[..., :1, :]
    centre = _mean(xp, shifted, weights)[..., None, :]
    variance = _mean(xp, _squared_errors(xp, shifted, centre), weights)
    score = xp.where(variance > 0, 1 - means / variance, xp.astype(means == 0, xp.float64))
    return score * (1.0 if truth.shape[-2] > 1 else np.nan)


@dataclass(frozen=True)
class MeanScore:
    """A score that needs only the means of a term per row, which add up over sets of rows."""

    terms: Callable[[Any, Array, Array], Array]
    of_column: Callable[[Any, Array, Array, Array | None], Array] = _as_it_is

    def means(self, xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
        return _mean(xp, self.terms(xp, truth, predicted), weights)

    def from_means(self, xp: Any, means: Array, truth: Array, weights: Array | None) -> Array:
        return xp.mean(self.of_column(xp, means, truth, weights), axis=-1)

    def __call__(self, xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
        return self.from_means(xp, self.means(xp, truth, predicted, weights), truth, weights)


mse = MeanScore(_squared_errors)
rmse = MeanScore(_squared_errors, _root)
r2 = MeanScore(_squared_errors, _share_explained)
mae = MeanScore(_absolute_errors)
accuracy = MeanScore(_hits)
error_rate = MeanScore(_misses)
log_loss = MeanScore(_surprises)


def roc_auc(xp: Any, truth: Array, scores: Array, weights: Array | None) -> Array:
    """The chance that a positive row outscores a negative one, with ties counting half.

    Truth and weights have no leading axes. The last column of ``scores`` counts.
    """
    backend, n = home_of([scores]), truth.shape[0]
    is_positive = xp.astype(truth[:, 0], xp.float64)
    weights = xp.ones_like(is_positive)[None, :] if weights is None else weights.mT
    flat = xp.reshape(scores[..., -1], (-1, n))
    areas = [Ranking(backend, is_positive, flat[i, :])(weights) for i in range(flat.shape[0])]
    return xp.reshape(xp.concat(areas), scores.shape[:-2])


Metric = Callable[[Any, Array, Array, Array | None], Array]

# Name: the metric, its sign, and whether it is for classes.
_BY_NAME: dict[str, tuple[Metric, int, bool]] = {
    "neg_mean_squared_error": (mse, -1, False),
    "neg_root_mean_squared_error": (rmse, -1, False),
    "neg_mean_absolute_error": (mae, -1, False),
    "r2": (r2, 1, False),
    "accuracy": (accuracy, 1, True),
    "neg_log_loss": (log_loss, -1, True),
    "roc_auc": (roc_auc, 1, True),
}


def by_name(name: Any, n_classes: int) -> tuple[Metric, int] | None:
    """Return the metric and the sign that equal one of scikit-learn's scorers, if we have it."""
    if name not in _BY_NAME or (name == "roc_auc" and n_classes != 2):
        return None
    metric, sign, is_for_classes = _BY_NAME[name]
    return (metric, sign) if is_for_classes == (n_classes > 0) else None
