"""Add replicates in rounds, until there are enough for the interval that was asked for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, is_out_of_memory, move
from gpuresample._inputs.arrays import as_float64
from gpuresample._statistics.base import BoundStatistic
from gpuresample._statistics.sample import require_drawable

from .intervals import widening
from .intervals.ends import Summary, summarise
from .intervals.inputs import IntervalInputs, Lazy, StandardErrors, no_bca
from .intervals.rules import IntervalRule, default_method
from .replicates.jackknife import acceleration, influences
from .replicates.replicator import Replicator, T

# In larger strata, the bootstrap's variance is within 2% of the unbiased one.
_SMALL_STRATUM = 50


def distribution_bytes(size: int, total: int) -> int:
    """Count the replicates, and the copies of one output's that its sort and summary need."""
    return 8 * total * (size + 5)


def worst_error(summary: Summary) -> float:
    """An end that is undefined or infinite gains nothing from more replicates."""
    return summary.monte_carlo_error.max(initial=0, where=np.isfinite(summary.monte_carlo_error))


def _later(replicator: Replicator, compute: Callable[..., T], *arguments: Any) -> Lazy[T]:
    return Lazy(partial(replicator.anywhere, lambda own: compute(own, *arguments)))


def first_inputs(replicator: Replicator) -> IntervalInputs:
    """Return all that does not depend on the replicates."""
    bound, plans = replicator.bound, replicator.resampling.plans
    jackknife = _later(replicator, influences)
    counted = partial(widening.by_counts, plans, replicator.size, bound.shortfall)
    skewness = Lazy(lambda: acceleration(jackknife.get()))

    def weighed() -> widening.Widening:
        try:
            return widening.by_influence(plans, jackknife.get())
        except Exception as error:
            # The user's function may need all n rows, which only BCa cannot do without.
            if not replicator.statistic.is_callable or is_out_of_memory(error):
                raise
            return counted()

    of_ranks = None
    if bound.ranks is not None:  # the binomial itself is exact for independent rows
        of_ranks = (
            widening.no_widening(replicator.size) if plans[0].has_independent_rows else counted()
        )
    return IntervalInputs(
        replicator.estimate,
        bound.epsilon,
        acceleration=skewness if all(plan.scheme._defines_bca for plan in plans) else None,
        widening=Lazy(weighed)
        if all(plan.has_jackknife for plan in plans)
        else Lazy(None, counted()),
        ranks=bound.ranks,
        rank_widening=of_ranks,
        beyond_sample=bound.beyond_sample,
        refusal=" ".join(dict.fromkeys(filter(None, map(widening.why_no_interval, plans)))),
        bounds=replicator.statistic.bounds,
        fails_by_structure=not replicator.statistic.is_callable,
        replicates=replicator.resampling.backend.empty((replicator.size, 0)),
    )


def resumed(
    inputs: IntervalInputs, replicates: Array, earlier: IntervalInputs | None
) -> IntervalInputs:
    """Start from an earlier run's replicates, which keep their numbers."""
    backend, size = inputs.backend, len(inputs.estimate)
    inputs = replace(
        inputs, replicates=backend.xp.reshape(as_float64(replicates, backend), (size, -1))
    )
    for name in ("errors", "restricted_radii"):
        if (known := getattr(earlier, name, None)) is not None and known.is_available:
            inputs = replace(inputs, **{name: known})
    return inputs


def _can_extend(inputs: IntervalInputs, method: str) -> bool:
    """Tell whether what a method needs of each replicate is known for all those so far."""
    known = inputs.restricted_radii if method == "restricted" else inputs.errors
    return known is not None or inputs.replicates.shape[1] == 0


def choose_method(method: str | None, bound: BoundStatistic, inputs: IntervalInputs) -> str:
    """Return the default method, or check that the named one can run."""
    has_bca = inputs.acceleration is not None
    if method is None:
        return default_method(
            bound.default_method, has_bca, _can_extend(inputs, bound.default_method)
        )
    if method.endswith("BCa") and not has_bca:
        raise no_bca()
    if method == "binomial":
        inputs.quantile_ranks()
    if method == "restricted" and not bound.has_restricted_radii:
        inputs.radii_of_restricted()
    if method in ("studentized", "symmetric", "restricted") and not _can_extend(inputs, method):
        raise ValueError(f"A {method} run can continue only another {method} run.")
    return method


def complete(
    replicator: Replicator,
    inputs: IntervalInputs,
    rule: IntervalRule,
    total: int,
    tolerance: float | None,
    home: Backend,
) -> tuple[IntervalInputs, Summary]:
    """Reach ``total`` replicates, and then go on to the tolerance or to ``n_resamples``."""
    cap = replicator.resampling.n_resamples
    _require_room_for_jackknife(replicator, rule)
    if rule.is_bca:
        inputs.accelerations()  # first, since the user's function may refuse it
    while True:
        inputs = _extend(replicator, inputs, rule, total, home)
        summary = summarise(inputs, rule, replicator.resampling.runner)
        if tolerance is None or total == cap or (error := worst_error(summary)) < tolerance:
            break
        total = min(cap, int(total * np.clip(1.1 * error / tolerance, 1.1, 3) ** 2))
    if rule.is_expanded and inputs.acceleration is not None:
        with suppress(Exception):  # the jackknife has run, so a pickle may as well have it
            inputs.accelerations()
    summary.standard_error[:] *= _error_factor(replicator, inputs)
    return inputs, summary


def _error_factor(replicator: Replicator, inputs: IntervalInputs) -> np.ndarray | float:
    """Undo the shrinking of the replicates by small strata, or by the residuals of a fit."""
    plans = replicator.resampling.plans
    sizes = [plan.strata.sizes for plan in plans if plan.strata is not None]
    if not any(own.min() < _SMALL_STRATUM for own in sizes):
        return replicator.bound.error_factor
    if len(plans) == 1 and np.ptp(sizes[0]) == 0:  # then no jackknife need weigh the strata
        return widening.by_counts(plans, 1).factor[0]
    return inputs.expansion().factor[:, 0]


def _require_room_for_jackknife(replicator: Replicator, rule: IntervalRule) -> None:
    plans, size = replicator.resampling.plans, replicator.size
    runs = (rule.is_bca or rule.is_expanded) and all(plan.has_jackknife for plan in plans)
    if runs and replicator.bound.has_leave_one_out:
        n = max(plan.n_units for plan in plans)
        replicator.resampling.backend.require_memory(
            24 * n * size,
            f"The jackknife of {size:,} value(s) on {n:,} rows",
            'Pass `method="percentile"`, or bootstrap fewer columns at a time.',
        )


def _extend(
    replicator: Replicator, inputs: IntervalInputs, rule: IntervalRule, total: int, home: Backend
) -> IntervalInputs:
    backend, bound, size = replicator.resampling.backend, replicator.bound, replicator.size
    copies = 1 + rule.is_studentized + 2 * (rule.method == "restricted")
    for place in {backend, home}:
        place.require_memory(
            distribution_bytes(size, total) * copies,
            f"A distribution of {total:,} replicates of {size:,} value(s)",
            "Lower `n_resamples`, or bootstrap fewer columns at a time with the same `rng`.",
        )
    require_drawable(total, "`n_resamples`")
    # Neither is computed unless some interval asks for it. Simultaneous ones use closed forms.
    errors = radii = None
    if (rule.is_studentized or bound.has_closed_form) and _can_extend(inputs, "studentized"):
        errors = _later(replicator, _errors, inputs.errors, total, home)
    if bound.has_restricted_radii and _can_extend(inputs, "restricted"):
        radii = _later(replicator, _radii, inputs.restricted_radii, total, home)
    if rule.is_studentized and bound.has_closed_form:  # one pass gives both
        both = backend.xp.concat([inputs.replicates, _known_errors(replicator, inputs.errors)])
        both = _extended(replicator, "studentized", both, total)
        errors = Lazy(
            None, StandardErrors(replicator.errors.of_estimate, move(both[size:, :], home))
        )
        replicates = both[:size, :]
    else:
        if rule.is_studentized and errors is not None:
            errors.get()  # first, since it may refuse
        replicates = _extended(replicator, "bootstrap", inputs.replicates, total)
    return replace(inputs, replicates=replicates, errors=errors, restricted_radii=radii)


def _extended(replicator: Replicator, name: str, earlier: Array, total: int) -> Array:
    backend, (n_rows, first) = replicator.resampling.backend, earlier.shape
    backend.require_memory(8 * n_rows * total, f"The {name} values", "Lower `n_resamples`.")
    out = backend.empty((n_rows, total))
    out[:, :first] = earlier
    if first < total:
        replicator.fill(name, out[:, first:], first)
    return out


def _known_errors(replicator: Replicator, earlier: Lazy[StandardErrors] | None) -> Array:
    backend = replicator.resampling.backend
    return (
        backend.empty((replicator.size, 0))
        if earlier is None
        else move(earlier.get().of_replicates, backend)
    )


# These two end up beside the input, so that a pickled result of host data needs no GPU to load.


def _errors(
    replicator: Replicator, earlier: Lazy[StandardErrors] | None, total: int, home: Backend
) -> StandardErrors:
    values = _extended(replicator, "standard errors", _known_errors(replicator, earlier), total)
    return StandardErrors(replicator.errors.of_estimate, move(values, home))


def _radii(replicator: Replicator, earlier: Lazy[Array] | None, total: int, home: Backend) -> Array:
    backend = replicator.resampling.backend
    known = backend.empty((2 * replicator.size, 0)) if earlier is None else earlier.get()
    return move(_extended(replicator, "restricted", move(known, backend), total), home)
