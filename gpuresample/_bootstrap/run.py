"""One call's replicates, which can grow in rounds, and what its intervals need besides."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from .._backend import Array, Backend, move
from .._inputs.arrays import as_float64
from .arrangement import Arrangement
from .estimator import Job, Statistic
from .evidence import Errors, Evidence, Lazy
from .intervals import IntervalRule
from .jackknife import acceleration
from .samples import require_drawable
from .standard_errors import ErrorSource, closed_form, nested


def distribution_bytes(size: int, total: int) -> int:
    """Count the replicates, and two working copies of one output's."""
    return 8 * total * (size + 2)


class Run:
    def __init__(
        self, statistic: Statistic, arrangement: Arrangement, job: Job, rule: IntervalRule
    ) -> None:
        self._job, self._rule, self._is_serial = job, rule, statistic.is_callable
        self._bind = partial(statistic.bind, arrangement.samples, arrangement.streams)
        self.estimator = self._bind(job)
        self.size = prod(self.estimator.shape)
        self.estimate = job.backend.to_host(self.estimator.estimate)[:, 0]
        self.replicates = job.backend.empty((self.size, 0))
        self._errors: Lazy[Errors] | None = None
        self._acceleration: Lazy[np.ndarray] | None = None
        if all(plan.scheme._defines_bca for plan in job.plans):
            self._acceleration = Lazy(partial(acceleration, self.estimator, job), "BCa")
        if rule.method == "BCa" and self.estimator.has_whole_jackknife:
            n = max(plan.n_units for plan in job.plans)
            job.backend.require_memory(
                24 * n * self.size,
                f"BCa's jackknife of {self.size:,} value(s) on {n:,} rows",
                'Pass `method="percentile"`, or bootstrap fewer columns at a time.',
            )

    def resume(self, replicates: Array, errors: Lazy[Errors] | None) -> None:
        """Start from an earlier run's replicates, which keep their numbers."""
        backend = self._job.backend
        self.replicates = backend.xp.reshape(as_float64(replicates, backend), (self.size, -1))
        self._errors = errors
        if errors is None and self._rule.method == "studentized":
            raise ValueError("A studentized run can continue only another studentized run.")

    def extend(self, total: int, home: Backend, n_inner: int) -> None:
        job, estimator, first = self._job, self.estimator, self.replicates.shape[1]
        is_studentized = self._rule.method == "studentized"
        for place in {job.backend, home}:
            place.require_memory(
                distribution_bytes(self.size, total) * (1 + is_studentized),
                f"A distribution of {total:,} replicates of {self.size:,} value(s)",
                "Lower `n_resamples`, or bootstrap fewer columns at a time with the same `rng`.",
            )
        require_drawable(total, "`n_resamples`")
        # Simultaneous intervals use closed forms too, but only if they are asked for.
        is_useful = is_studentized or (estimator.has_closed_form and self.size > 1)
        errors = None
        if is_useful and (first == 0 or self._errors is not None):
            source = partial(closed_form, estimator, job)
            if not estimator.has_closed_form:
                source = partial(nested, self._bind, job, n_inner)
            compute = partial(_errors, source, self._errors, self.size, total, job, self._is_serial)
            errors = Lazy(compute, "This interval")
            if is_studentized:
                errors.get()  # first, since it may refuse
        self._errors = errors
        self.replicates = _extended(
            self.replicates,
            total,
            estimator.replicates,
            estimator.batch,
            job,
            label="bootstrap",
            serial=self._is_serial,
        )

    def evidence(self) -> Evidence:
        return Evidence(self.estimate, self.estimator.epsilon, self._acceleration, self._errors)


def _extended(
    earlier: Array,
    total: int,
    compute: Callable[[int, int], Array],
    batch: int,
    job: Job,
    **options: Any,
) -> Array:
    size, first = earlier.shape
    out = job.backend.empty((size, total))
    out[:, :first] = earlier

    def store(start: int, stop: int) -> None:
        out[:, first + start : first + stop] = compute(first + start, first + stop)

    job.runner.run(store, total - first, job.capped(batch), **options)
    return out


def _errors(
    make_source: Callable[[], ErrorSource],
    earlier: Lazy[Errors] | None,
    size: int,
    total: int,
    job: Job,
    serial: bool,
) -> Errors:
    backend = job.backend
    with backend.activate():
        backend.require_memory(
            8 * size * total, "The replicates' standard errors", "Lower `n_resamples`."
        )
        source = make_source()
        known = backend.empty((size, 0)) if earlier is None else earlier.get().of_replicates
        values = _extended(
            move(known, backend),
            total,
            source.of_replicates,
            source.batch,
            job,
            label="standard errors",
            serial=serial,
        )
    return Errors(source.of_estimate, values)
