"""One call's replicates, which can grow in rounds, and what its intervals need besides."""

from functools import partial

import numpy as np

from .._backend import Array, Backend, move
from .._inputs.arrays import as_float64
from .evidence import Errors, Evidence, Lazy
from .intervals import IntervalRule, Summary, summarise
from .jackknife import acceleration
from .samples import require_drawable
from .series import Series


def distribution_bytes(size: int, total: int) -> int:
    """Count the replicates, and two working copies of one output's."""
    return 8 * total * (size + 2)


def worst_error(summary: Summary) -> float:
    """An end that is undefined or infinite gains nothing from more replicates."""
    return summary.monte_carlo_error.max(initial=0, where=np.isfinite(summary.monte_carlo_error))


class Run:
    def __init__(self, series: Series, rule: IntervalRule, home: Backend) -> None:
        self.series, self._rule, self._home = series, rule, home
        job, estimator = series.job, series.estimator
        self.estimate = job.backend.to_host(estimator.estimate)[:, 0]
        self.replicates = job.backend.empty((series.size, 0))
        self._errors: Lazy[Errors] | None = None
        self._acceleration: Lazy[np.ndarray] | None = None
        if all(plan.scheme._defines_bca for plan in job.plans):
            self._acceleration = Lazy(partial(acceleration, series), "BCa")
        if rule.method == "BCa" and estimator.has_whole_jackknife:
            n = max(plan.n_units for plan in job.plans)
            job.backend.require_memory(
                24 * n * series.size,
                f"BCa's jackknife of {series.size:,} value(s) on {n:,} rows",
                'Pass `method="percentile"`, or bootstrap fewer columns at a time.',
            )

    def resume(self, replicates: Array, errors: Lazy[Errors] | None) -> None:
        """Start from an earlier run's replicates, which keep their numbers."""
        backend, size = self.series.job.backend, self.series.size
        self.replicates = backend.xp.reshape(as_float64(replicates, backend), (size, -1))
        self._errors = errors
        if errors is None and self._rule.method == "studentized":
            raise ValueError("A studentized run can continue only another studentized run.")

    def complete(self, total: int, tolerance: float | None) -> Summary:
        """Reach ``total`` replicates, and then go on to the tolerance or to the job's cap."""
        job = self.series.job
        while True:
            self._extend(total)
            summary = summarise(self.replicates, self.evidence(), self._rule, job.runner)
            if tolerance is None or (error := worst_error(summary)) < tolerance:
                return summary
            if total == job.n_resamples:
                return summary
            total = min(job.n_resamples, int(total * np.clip(1.1 * error / tolerance, 1.1, 3) ** 2))

    def _extend(self, total: int) -> None:
        series, is_studentized = self.series, self._rule.method == "studentized"
        for place in {series.job.backend, self._home}:
            place.require_memory(
                distribution_bytes(series.size, total) * (1 + is_studentized),
                f"A distribution of {total:,} replicates of {series.size:,} value(s)",
                "Lower `n_resamples`, or bootstrap fewer columns at a time with the same `rng`.",
            )
        require_drawable(total, "`n_resamples`")
        # Simultaneous intervals use closed forms too, but only if they are asked for.
        is_useful = is_studentized or (series.estimator.has_closed_form and series.size > 1)
        earlier, self._errors = self._errors, None
        if is_useful and (earlier is not None or self.replicates.shape[1] == 0):
            self._errors = Lazy(
                partial(_errors, series, earlier, total, self._home), "This interval"
            )
            if is_studentized:
                self._errors.get()  # first, since it may refuse
        self.replicates = _extended(series, "bootstrap", self.replicates, total)

    def evidence(self) -> Evidence:
        epsilon = self.series.estimator.epsilon
        return Evidence(self.estimate, epsilon, self._acceleration, self._errors)


def _extended(series: Series, name: str, earlier: Array, total: int) -> Array:
    first, out = earlier.shape[1], series.job.backend.empty((series.size, total))
    out[:, :first] = earlier
    if first < total:
        series.fill(name, out[:, first:], first)
    return out


def _errors(series: Series, earlier: Lazy[Errors] | None, total: int, home: Backend) -> Errors:
    """They go where the replicates do, so that a result of host data needs no GPU to load."""
    with (backend := series.job.backend).activate():
        backend.require_memory(
            8 * series.size * total, "The replicates' standard errors", "Lower `n_resamples`."
        )
        known = backend.empty((series.size, 0)) if earlier is None else earlier.get().of_replicates
        values = _extended(series, "standard errors", move(known, backend), total)
        return Errors(series.errors.of_estimate, move(values, home))
