"""Tell whether an estimator's own `fit` would land far from the optimum that a route finds.

A score must describe the model that the user ends up with. Well-scaled data pass a screen that
costs next to nothing. Other data are put to the test: both ways fit a sample of the rows.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from gpuresample._backend import host
from gpuresample._inputs.arrays import TYPICAL_ROWS, spaced_rows
from gpuresample._linalg.blocks import block_rows
from gpuresample._linalg.features import Scale
from gpuresample._runtime import Runner

from ...folds import Folds
from ...pipelines import final_step, weight_key
from ..base import Candidate, FitError

if TYPE_CHECKING:
    from .base import LinearModelRoute

_SAMPLE_ROWS, _ROWS_PER_FEATURE, _ROWS_PER_CLASS = 2000, 10, 100
# A rise of the training loss is material at this share of it, or at this share of the optimum's
# gain over a constant.
_OF_LOSS, _OF_GAIN = 0.02, 0.25


def _extreme_rows(route: "LinearModelRoute") -> np.ndarray:
    """Return the rows that hold some column's largest absolute value."""
    backend, xp, X = route.backend, route.backend.xp, route.data.X
    step, found = block_rows(backend, X.shape[1]), []
    for start in range(0, X.shape[0], step):
        block = backend.to_float64(X[start : min(start + step, X.shape[0]), :])
        found.append(start + xp.argmax(xp.abs(block), axis=0))
    rows = np.unique(backend.to_host(xp.concat(found)))
    return np.unique(
        rows[np.abs(backend.to_host(backend.to_float64(backend.take_rows(X, rows)))).argmax(axis=0)]
    )


def _sample(route: "LinearModelRoute") -> tuple[np.ndarray, np.ndarray]:
    """Return a sample that has the extreme rows and the rare classes, and its sampling weights."""
    n = route.folds.n
    chances = np.full(n, max(_SAMPLE_ROWS, _ROWS_PER_FEATURE * route.width) / n)
    if route.data.n_classes:
        codes = route.backend.to_host(route.data.y)[:, 0]
        chances = np.maximum(chances, _ROWS_PER_CLASS / np.bincount(codes)[codes])
    chances[_extreme_rows(route)] = 1
    (rows,) = np.nonzero(np.random.default_rng(0).random(n) < chances)
    return rows, 1 / np.minimum(chances[rows], 1)


def _sizes_ratio(route: "LinearModelRoute", candidate: Candidate) -> float:
    """Return the largest column's size, offset included, over the smallest one's spread."""
    rows = spaced_rows(range(route.folds.n), 4 * TYPICAL_ROWS)
    sample = route.backend.to_host(route.data.features(candidate.steps, rows)(rows))
    sizes, spreads = np.abs(sample).max(axis=0), np.ptp(sample, axis=0)
    if Scale not in map(type, candidate.steps):  # a few huge values may lie in no sampled row
        if route.feature_sizes is not None and not route.is_centred:
            sizes = np.maximum(sizes, route.feature_sizes[: len(sizes)])
        else:
            rows = _extreme_rows(route)
            extremes = route.backend.to_host(route.data.features(candidate.steps, rows)(rows))
            sizes = np.maximum(sizes, np.abs(extremes).max(axis=0) / route.folds.n**0.5)
    if route.data.n_classes:  # the intercept's column is solved for with the others
        sizes, spreads = np.append(sizes, 1), np.append(spreads, 1)
    return sizes.max() / spreads.min(where=spreads > 0, initial=np.inf)


class _Notes:
    """Takes a route's warnings. One from the exact fit means that it has no optimum."""

    has_warned = False

    def warn(self, message: str, category: type[Warning]) -> None:
        self.has_warned = True


def _own_fit_misses(route: "LinearModelRoute", place: int, estimator: Any) -> bool:
    """Fit a sample both ways, and compare their losses on it."""
    data, backend, (rows, weights) = route.data, route.backend, _sample(route)
    X, y = (backend.to_host(backend.take_rows(array, rows)) for array in (data.X, data.y))
    if data.weights is not None:
        weights *= backend.to_host(backend.take_rows(data.weights, rows))[:, 0]
    runner, notes = Runner(host, data.runner.n_jobs), _Notes()
    sample = replace(data, runner=runner, X=X, y=y, weights=weights[:, None])
    alone = type(route)(sample, Folds.leave_one_out(len(rows)), [route.candidates[place]])
    with alone.solving():
        exact = alone.fit_rows(alone.solved, alone.all_rows, notes).predict(alone.all_rows)[0]  # type: ignore[arg-type]
    options = {} if (weights == 1).all() else {weight_key(estimator): weights}
    with warnings.catch_warnings(action="ignore"):
        own = clone(estimator).fit(X, y[:, 0] if y.shape[1] == 1 else y, **options)

    mean = partial(np.average, axis=0, weights=weights)
    if data.n_classes:
        chances = softmax(exact, axis=1)
        loss, own_loss, constant_loss = (
            -mean((chances * np.log(np.maximum(other, 1e-15))).sum(axis=1))
            for other in (chances, own.predict_proba(X), mean(chances))
        )
        gap, floor = own_loss - loss, 0.15 * constant_loss
    else:  # target by target
        gap, loss = (mean((exact - other) ** 2) for other in (own.predict(X).reshape(y.shape), y))
        constant_loss = mean((y - mean(y)) ** 2)
        floor = 1e-4 * constant_loss
    # With no optimum, any solver stops somewhere short of a loss of zero.
    of_loss = np.inf if notes.has_warned else _OF_LOSS * np.maximum(loss, floor)
    of_gain = _OF_GAIN * np.maximum(constant_loss - loss, 1e-3 * constant_loss)
    return bool(((gap > np.minimum(of_loss, of_gain)) & (np.ptp(y, axis=0) > 0)).any())


def why_solver_misses(route: "LinearModelRoute", place: int, estimator: Any) -> str:
    """After a route has run, say why a candidate's own `fit` would miss its model, if it would."""
    final = final_step(estimator)
    try:
        with route.backend.activate(), np.errstate(all="ignore"):
            limit = route.trusted_ratio(final)
            is_suspect = not limit or _sizes_ratio(route, route.candidates[place]) > limit
            if not (is_suspect and _own_fit_misses(route, place, estimator)):
                return ""
    except (FitError, ValueError):  # the sample admits no fit, which says nothing of the solver
        return ""
    return (
        f"{type(final).__name__}'s own solver stops far from the best fit to these data. Their "
        "columns differ greatly in size or offset, or are nearly dependent, or `tol` or `max_iter` "
        "is too loose. Put a StandardScaler first, or tighten those."
    )
