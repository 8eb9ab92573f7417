"""Tell whether an estimator's own `fit` would land far from the optimum that a route finds.

A score must describe the model that the user ends up with. Well-scaled data pass a screen that
costs next to nothing. Other data are put to the test: both ways fit a sample of the rows.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge

from .._backend import host
from .._inputs.arrays import TYPICAL_ROWS
from .._runtime import Runner
from .folds import Folds
from .linear_models import FitError, LinearModelRoute
from .recognise import final_step, weight_key
from .route import Candidate, Route

# The ratio of the columns' sizes up to which a solver is trusted: iterative ones, the SVD of
# LinearRegression, which drops directions a million times smaller than the largest, and Cholesky's.
_ITERATIVE, _TRUNCATING, _DIRECT = 30, 1e3, 1e6
_SAMPLE_ROWS, _ROWS_PER_FEATURE = 2000, 10
# A rise of the training loss by this share is material.
_MATERIAL = 0.02


def _sizes_ratio(route: LinearModelRoute, candidate: Candidate) -> float:
    """Return the largest column's size, offset included, over the smallest one's spread."""
    rows = np.arange(0, route.folds.n, -(-route.folds.n // (4 * TYPICAL_ROWS)))
    sample = route.backend.to_host(route.table.features(candidate.steps, rows)(rows))
    sizes, spreads = np.abs(sample).max(axis=0), np.ptp(sample, axis=0)
    if route.table.n_classes:  # the intercept's column is solved for with the others
        sizes, spreads = np.append(sizes, 1), np.append(spreads, 1)
    return sizes.max() / spreads.min(where=spreads > 0, initial=np.inf)


def _is_suspect(route: LinearModelRoute, candidate: Candidate, final: Any) -> bool:
    is_precise = route.table.X.dtype != route.backend.xp.float32
    if isinstance(final, LinearRegression):
        limit, is_hasty = _TRUNCATING, final.tol > 1e-6 or route.is_ill_conditioned
    elif isinstance(final, Ridge) and final.solver in ("auto", "cholesky", "svd"):
        limit, is_hasty = _DIRECT if is_precise else _TRUNCATING, route.is_ill_conditioned
    else:
        limit = _ITERATIVE
        is_hasty = (
            final.tol > 1e-4 or (final.max_iter or 100) < 100 or final.solver.startswith("sag")
        )
    return is_hasty or _sizes_ratio(route, candidate) > limit


class _Notes:
    """Stands in for a route's sink. A warning from the exact fit means that it has no optimum."""

    has_warned = False

    def warn(self, message: str, category: type[Warning]) -> None:
        self.has_warned = True


def _excess_loss(route: LinearModelRoute, place: int, estimator: Any) -> float:
    """Return how much worse the estimator's own fit is on a sample, as a share of the optimum's."""
    table, backend, n = route.table, route.backend, route.folds.n
    count = max(_SAMPLE_ROWS, _ROWS_PER_FEATURE * route.width)
    rows = np.arange(n) if n <= count else np.random.default_rng(0).choice(n, count, replace=False)
    X, y, weights = (
        None if array is None else backend.to_host(backend.take_rows(array, rows))
        for array in (table.X, table.y, table.weights)
    )
    sample = replace(table, runner=Runner(host, table.runner.n_jobs), X=X, y=y, weights=weights)
    alone, notes = (
        type(route)(sample, Folds.leave_one_out(len(rows)), [route.candidates[place]]),
        _Notes(),
    )
    with alone.solving():
        exact = alone.fit_rows(alone.solved, alone.all_rows, notes).predict(alone.all_rows)[0]  # type: ignore[arg-type]
    if notes.has_warned:
        return 0.0
    assert y is not None
    weights = None if weights is None else weights[:, 0]
    options = {} if weights is None else {weight_key(estimator): weights}
    with warnings.catch_warnings(action="ignore"):
        own = clone(estimator).fit(X, y[:, 0] if y.shape[1] == 1 else y, **options)
    if not table.n_classes:
        gap, loss = (
            ((exact - other) ** 2).sum(axis=1) for other in (own.predict(X).reshape(y.shape), y)
        )
        floor = 1e-4 * y.var(axis=0).sum()
    else:
        chances = np.exp(exact - exact.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        logs, own_logs = (np.log(np.maximum(p, 1e-15)) for p in (chances, own.predict_proba(X)))
        gap, loss, floor = (
            (chances * (logs - own_logs)).sum(axis=1),
            -(chances * logs).sum(axis=1),
            0.1,
        )
    with np.errstate(all="ignore"):
        return np.average(gap, weights=weights) / max(np.average(loss, weights=weights), floor)


def why_fit_differs(route: Route, place: int, estimator: Any) -> str:
    """After a route has run, say why a candidate's own `fit` would miss its model, if it would."""
    final = final_step(estimator)
    if not isinstance(route, LinearModelRoute):
        return ""
    try:
        with route.backend.activate(), np.errstate(all="ignore"):
            if not (
                _is_suspect(route, route.candidates[place], final)
                and _excess_loss(route, place, estimator) > _MATERIAL
            ):
                return ""
    except (FitError, ValueError):  # the sample admits no fit, which says nothing of the solver
        return ""
    return (
        f"{type(final).__name__}'s own solver stops far from the best fit to these data. Their "
        "columns differ greatly in size or offset, or are nearly dependent, or `tol` or `max_iter` "
        "is too loose. Put a StandardScaler first, or tighten those."
    )
