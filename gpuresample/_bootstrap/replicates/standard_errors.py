"""The standard error within each resample, which studentizes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gpuresample._backend import Array
from gpuresample._runtime import checkpoint
from gpuresample._statistics.base import BoundStatistic, Resampling
from gpuresample._statistics.sample import require_drawable


@dataclass(frozen=True)
class ErrorSource:
    #: Of resamples ``start .. stop - 1``, as (size, count).
    of_replicates: Callable[[int, int], Array]
    batch: int
    #: Of the data, on the host; None where the replicates' own deviation serves.
    of_estimate: np.ndarray | None


def closed_form(bound: BoundStatistic, resampling: Resampling) -> ErrorSource:
    def errors(start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            return bound.with_errors(range(start, stop))[1]

    with np.errstate(all="ignore"):
        of_estimate = resampling.backend.to_host(bound.with_errors(None)[1])
    return ErrorSource(errors, bound.errors_batch(), of_estimate)


def nested(
    bind: Callable[[Resampling], BoundStatistic], resampling: Resampling, n_inner: int
) -> ErrorSource:
    for stream, plan in enumerate(resampling.plans):
        if not resampling.draws(stream).has_indices:
            raise ValueError(
                f"Studentized intervals are not defined under {plan.scheme!r} for this statistic. "
                'Pass `method="percentile"`.'
            )
    require_drawable(resampling.n_resamples * n_inner, "`n_resamples` times `n_inner_resamples`")
    inner, xp = bind(replace(resampling, n_inner=n_inner)), resampling.backend.xp
    step = resampling.capped(inner.batch)

    def errors(start: int, stop: int) -> Array:
        parts = []
        for first in range(start * n_inner, stop * n_inner, step):
            checkpoint()
            parts.append(inner.replicates(first, min(first + step, stop * n_inner)))
        values = xp.reshape(xp.concat(parts, axis=1), (prod(inner.shape), -1, n_inner))
        is_finite = xp.isfinite(values)
        count = xp.sum(resampling.backend.to_float64(is_finite), axis=2)
        with np.errstate(all="ignore"):
            # Subtracting one of the values makes the deviation of equal ones exactly zero.
            largest = xp.max(xp.where(is_finite, values, -np.inf), axis=2, keepdims=True)
            values = xp.where(is_finite, values - largest, 0.0)
            squares = xp.sum(values * values, axis=2) - xp.sum(values, axis=2) ** 2 / count
            return xp.sqrt(squares / (count - 1))

    return ErrorSource(errors, max(1, step // n_inner), None)
