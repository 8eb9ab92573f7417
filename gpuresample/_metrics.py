"""Scores of predictions, as scikit-learn defines them.

Truth and predictions have shape (..., rows, columns), weights (..., rows, 1) or None; the leading
axes broadcast. Classes are codes from 0. An undefined score is NaN.
"""

from typing import Any

import numpy as np

from ._backend import Array

_EPSILON = float(np.finfo(np.float64).eps)


def _mean(xp: Any, values: Array, weights: Array | None) -> Array:
    """Average over the rows."""
    if weights is None:
        return xp.mean(values, axis=-2)
    return xp.sum(values * weights, axis=-2) / xp.sum(weights, axis=-2)


def _column_mse(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    error = predicted - truth
    return _mean(xp, error * error, weights)


def mse(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    return xp.mean(_column_mse(xp, truth, predicted, weights), axis=-1)


def rmse(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    return xp.mean(xp.sqrt(_column_mse(xp, truth, predicted, weights)), axis=-1)


def mae(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    return xp.mean(_mean(xp, xp.abs(predicted - truth), weights), axis=-1)


def r2(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    """Constant truth scores 1 if it is matched and else 0. One row has no score."""
    error = _column_mse(xp, truth, predicted, weights)
    shifted = truth - truth[..., :1, :]
    variance = _column_mse(xp, shifted, _mean(xp, shifted, weights)[..., None, :], weights)
    score = xp.where(variance > 0, 1 - error / variance, xp.astype(error == 0, xp.float64))
    return xp.mean(score, axis=-1) * (1.0 if truth.shape[-2] > 1 else np.nan)


def accuracy(xp: Any, truth: Array, predicted: Array, weights: Array | None) -> Array:
    return _mean(xp, xp.astype(predicted == truth, xp.float64), weights)[..., 0]


def log_loss(xp: Any, truth: Array, probabilities: Array, weights: Array | None) -> Array:
    places = xp.broadcast_to(truth, (*probabilities.shape[:-1], 1))
    of_truth = xp.take_along_axis(probabilities, places, axis=-1)
    clipped = xp.minimum(xp.maximum(of_truth, _EPSILON), 1 - _EPSILON)
    return _mean(xp, -xp.log(clipped), weights)[..., 0]


def roc_auc(xp: Any, truth: Array, scores: Array, weights: Array | None) -> Array:
    """The chance that a positive row outscores a negative one, with ties counting half.

    Truth and weights have no leading axes. The last column of ``scores`` counts.
    """
    is_positive = xp.astype(truth[:, 0], xp.float64)
    weight = 1.0 if weights is None else weights[:, 0]
    positive, negative = is_positive * weight, (1 - is_positive) * weight
    flat = xp.reshape(scores[..., -1], (-1, truth.shape[0]))
    wins = []
    for place in range(flat.shape[0]):
        order = xp.argsort(flat[place, :], stable=False)
        ordered = xp.take(flat[place, :], order)
        below = xp.cumulative_sum(xp.take(negative, order), include_initial=True)
        first, last = (xp.searchsorted(ordered, ordered, side=side) for side in ("left", "right"))
        wins.append(
            xp.sum(xp.take(positive, order) * (xp.take(below, first) + xp.take(below, last)))
        )
    return xp.reshape(xp.stack(wins), scores.shape[:-2]) / (2 * xp.sum(positive) * xp.sum(negative))
