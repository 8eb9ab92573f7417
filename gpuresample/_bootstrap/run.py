"""One call's replicates, which can grow in rounds, and what its intervals need besides."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._backend import Array, Backend, is_out_of_memory, move
from .._inputs.arrays import as_float64
from . import widening
from .evidence import Errors, Evidence, Lazy, no_bca
from .intervals import Summary, summarise
from .jackknife import acceleration, influences
from .rules import IntervalRule, default_method
from .samples import require_drawable
from .series import Series, T

# In larger strata, the bootstrap's variance is within 2% of the unbiased one.
_SMALL_STRATUM = 50


def distribution_bytes(size: int, total: int) -> int:
    """Count the replicates, and the copies of one output's that its sort and summary need."""
    return 8 * total * (size + 5)


def worst_error(summary: Summary) -> float:
    """An end that is undefined or infinite gains nothing from more replicates."""
    return summary.monte_carlo_error.max(initial=0, where=np.isfinite(summary.monte_carlo_error))


def _later(series: Series, compute: Callable[..., T], *arguments: Any) -> Lazy[T]:
    return Lazy(partial(series.anywhere, lambda own: compute(own, *arguments)), "This interval")


def _first_evidence(series: Series) -> Evidence:
    """Return all that does not depend on the replicates."""
    estimator, plans = series.estimator, series.job.plans
    jackknife = _later(series, influences)
    counted = partial(widening.by_counts, plans, series.size, estimator.shortfall)
    skewness = Lazy(lambda: acceleration(jackknife.get()), "BCa")

    def weighed() -> widening.Widening:
        try:
            return widening.by_influence(plans, jackknife.get())
        except Exception as error:
            # The user's function may need all n rows, which only BCa cannot do without.
            if not series.statistic.is_callable or is_out_of_memory(error):
                raise
            return counted()

    of_ranks = None
    if estimator.ranks is not None:  # the binomial itself is exact for independent rows
        of_ranks = widening.no_widening(series.size) if plans[0].has_independent_rows else counted()
    return Evidence(
        series.estimate,
        estimator.epsilon,
        acceleration=skewness if all(plan.scheme._defines_bca for plan in plans) else None,
        errors=None,
        widening=Lazy(weighed, "This interval")
        if all(plan.has_jackknife for plan in plans)
        else Lazy.of(counted()),
        ranks=estimator.ranks,
        rank_widening=of_ranks,
        beyond_sample=estimator.beyond_sample,
        refusal=" ".join(dict.fromkeys(filter(None, map(widening.why_no_interval, plans)))),
        bounds=series.statistic.bounds,
        fails_by_structure=not series.statistic.is_callable,
    )


class Run:
    def __init__(self, series: Series, home: Backend) -> None:
        self.series, self._home = series, home
        self.evidence = _first_evidence(series)
        self.replicates = series.job.backend.empty((series.size, 0))

    def resume(self, replicates: Array, earlier: Evidence | None) -> None:
        """Start from an earlier run's replicates, which keep their numbers."""
        backend, size = self.series.job.backend, self.series.size
        self.replicates = backend.xp.reshape(as_float64(replicates, backend), (size, -1))
        if earlier is not None:
            errors, radii = earlier.errors, earlier.restricted_radii
            self.evidence = replace(
                self.evidence,
                errors=errors if errors is not None and errors.is_available else None,
                restricted_radii=radii if radii is not None and radii.is_available else None,
            )

    def _can_extend(self, method: str) -> bool:
        """Tell whether what a method needs of each replicate is known for all those so far."""
        known = self.evidence.restricted_radii if method == "restricted" else self.evidence.errors
        return known is not None or self.replicates.shape[1] == 0

    def choose(self, method: str | None) -> str:
        """Return the default method, or check that the named one can run."""
        estimator, has_bca = self.series.estimator, self.evidence.acceleration is not None
        if method is None:
            preferred = estimator.default_method
            return default_method(preferred, has_bca, self._can_extend(preferred))
        if method.endswith("BCa") and not has_bca:
            raise no_bca()
        if method == "binomial":
            self.evidence.quantile_ranks()
        if method == "restricted" and not estimator.has_restricted_radii:
            self.evidence.radii_of_restricted()
        if method in ("studentized", "symmetric", "restricted") and not self._can_extend(method):
            raise ValueError(f"A {method} run can continue only another {method} run.")
        return method

    def complete(self, rule: IntervalRule, total: int, tolerance: float | None) -> Summary:
        """Reach ``total`` replicates, and then go on to the tolerance or to the job's cap."""
        job = self.series.job
        self._require_room_for_jackknife(rule)
        if rule.is_bca:
            self.evidence.accelerations()  # first, since the user's function may refuse it
        while True:
            self._extend(rule, total)
            summary = summarise(self.replicates, self.evidence, rule, job.runner)
            if tolerance is None or (error := worst_error(summary)) < tolerance:
                break
            if total == job.n_resamples:
                break
            total = min(job.n_resamples, int(total * np.clip(1.1 * error / tolerance, 1.1, 3) ** 2))
        if rule.is_expanded and self.evidence.acceleration is not None:
            with suppress(Exception):  # the jackknife has run, so a pickle may as well have it
                self.evidence.accelerations()
        summary.standard_error[:] *= self._error_factor()
        return summary

    def _error_factor(self) -> np.ndarray | float:
        """Undo the shrinking of the replicates by small strata, or by the residuals of a fit."""
        plans = self.series.job.plans
        sizes = [plan.strata.sizes for plan in plans if plan.strata is not None]
        if not any(own.min() < _SMALL_STRATUM for own in sizes):
            return self.series.estimator.error_factor
        if len(plans) == 1 and np.ptp(sizes[0]) == 0:  # then no jackknife need weigh the strata
            return widening.by_counts(plans, 1).factor[0]
        return self.evidence.expansion().factor[:, 0]

    def _require_room_for_jackknife(self, rule: IntervalRule) -> None:
        job, size = self.series.job, self.series.size
        runs = (rule.is_bca or rule.is_expanded) and all(plan.has_jackknife for plan in job.plans)
        if runs and self.series.estimator.has_whole_jackknife:
            n = max(plan.n_units for plan in job.plans)
            job.backend.require_memory(
                24 * n * size,
                f"The jackknife of {size:,} value(s) on {n:,} rows",
                'Pass `method="percentile"`, or bootstrap fewer columns at a time.',
            )

    def _extend(self, rule: IntervalRule, total: int) -> None:
        series, estimator, size = self.series, self.series.estimator, self.series.size
        copies = 1 + rule.is_studentized + 2 * (rule.method == "restricted")
        for place in {series.job.backend, self._home}:
            place.require_memory(
                distribution_bytes(size, total) * copies,
                f"A distribution of {total:,} replicates of {size:,} value(s)",
                "Lower `n_resamples`, or bootstrap fewer columns at a time with the same `rng`.",
            )
        require_drawable(total, "`n_resamples`")
        # Neither is computed unless some interval asks for it. Simultaneous ones use closed forms.
        errors = radii = None
        if (rule.is_studentized or estimator.has_closed_form) and self._can_extend("studentized"):
            errors = _later(series, _errors, self.evidence.errors, total, self._home)
        if estimator.has_restricted_radii and self._can_extend("restricted"):
            earlier = self.evidence.restricted_radii
            radii = _later(series, _radii, earlier, total, self._home)
        if rule.is_studentized and estimator.has_closed_form:  # one pass gives both
            known = _known_errors(series, self.evidence.errors)
            both = series.job.backend.xp.concat([self.replicates, known])
            both = _extended(series, "studentized", both, total)
            errors = Lazy.of(Errors(series.errors.of_estimate, move(both[size:, :], self._home)))
            self.replicates = both[:size, :]
        else:
            if rule.is_studentized and errors is not None:
                errors.get()  # first, since it may refuse
            self.replicates = _extended(series, "bootstrap", self.replicates, total)
        self.evidence = replace(self.evidence, errors=errors, restricted_radii=radii)


def _extended(series: Series, name: str, earlier: Array, total: int) -> Array:
    backend, (n_rows, first) = series.job.backend, earlier.shape
    backend.require_memory(8 * n_rows * total, f"The {name} values", "Lower `n_resamples`.")
    out = backend.empty((n_rows, total))
    out[:, :first] = earlier
    if first < total:
        series.fill(name, out[:, first:], first)
    return out


def _known_errors(series: Series, earlier: Lazy[Errors] | None) -> Array:
    backend = series.job.backend
    return (
        backend.empty((series.size, 0))
        if earlier is None
        else move(earlier.get().of_replicates, backend)
    )


# What follows goes where the replicates do, so that a result of host data needs no GPU to load.


def _errors(series: Series, earlier: Lazy[Errors] | None, total: int, home: Backend) -> Errors:
    values = _extended(series, "standard errors", _known_errors(series, earlier), total)
    return Errors(series.errors.of_estimate, move(values, home))


def _radii(series: Series, earlier: Lazy[Array] | None, total: int, home: Backend) -> Array:
    backend = series.job.backend
    known = backend.empty((2 * series.size, 0)) if earlier is None else earlier.get()
    return move(_extended(series, "restricted", move(known, backend), total), home)
