"""One statistic compared between arms: each against the last, the baseline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import Array, home_of

from .base import BoundStatistic, Resampling, Statistic
from .sample import Sample, require_equal_lengths
from .schemes import Scheme

# An arm of fewer units has too few distinct standard errors to studentize its resamples.
_FEWEST_FOR_PIVOTS = 6


class Comparison(Statistic):
    #: What it computes of each arm.
    statistic: Statistic

    def require_scheme(self, scheme: Scheme) -> None:
        self.statistic.require_scheme(scheme)

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        if self.statistic.row_weights is not None:
            raise ValueError("To compare fits with `weights`, pass one set of samples and `by`.")
        half, odd = divmod(len(samples), 2)
        if odd:
            raise ValueError(
                f"A difference takes A's samples and then as many of B's, but `data` has "
                f"{len(samples)}. Pass `(a, b)`, or one set of samples with `by`."
            )
        for arm in (samples[:half], samples[half:]):
            self.statistic.streams(arm, paired=True)
        if paired is None and samples[0].n == samples[half].n:
            raise ValueError(
                "The two arms have the same length, so say whether their rows belong together: "
                "`paired=True` for measurements of the same units, else `paired=False`."
            )
        if paired:
            require_equal_lengths(samples)
        return [0] * half + [0 if paired else 1] * half

    def _arms(self, samples: list[Sample], resampling: Resampling) -> list[BoundStatistic]:
        own = [replace(resampling, plans=[plan]) for plan in resampling.plans[0].arms]
        own = own or [resampling] * max(len(resampling.plans), 2)
        size = len(samples) // len(own)
        return [self.statistic.bind(samples[i * size :][:size], one) for i, one in enumerate(own)]


@dataclass(repr=False)
class Difference(Comparison):
    statistic: Statistic
    relative: bool

    def __post_init__(self) -> None:
        self.is_callable = self.statistic.is_callable
        self.reading, self.advice = self.statistic.reading, self.statistic.advice
        self.label = f"difference({self.statistic!r}, relative={self.relative})"

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        n_units = min(plan.n_units for plan in resampling.plans)
        return _BoundDifference(self._arms(samples, resampling), self.relative, n_units)


class BoundComparison(BoundStatistic):
    """``shape`` and ``labels`` are those of one comparison. Several go on a new last axis."""

    # BCa is not the default, since its estimate of skewness is mostly noise if arms are alike.
    default_method = "expanded percentile"

    def __init__(
        self,
        arms: list[BoundStatistic],
        compare: Callable[[Array, Array], Array],
        shape: tuple[int, ...],
        labels: list[Any] | None,
    ) -> None:
        *others, b = self._arms = arms
        for a in others:
            if a.shape != b.shape:
                raise ValueError(f"`statistic` has shape {a.shape} for A, but {b.shape} for B.")
            if a.labels is not None and b.labels is not None and a.labels != b.labels:
                raise ValueError(
                    f"The arms in `data` have different columns, {a.labels} and {b.labels}. "
                    "Give both the same names in the same order."
                )
        self._compare, self._xp = compare, home_of([b.estimate]).xp
        self.shape, self.labels = (*shape, *[len(others)] * (len(others) > 1)), labels
        self.estimate = self._each(compare, [arm.estimate for arm in arms])
        #: Each arm's own outputs.
        self.arm_values = [arm.estimate[: prod(shape), 0] for arm in arms]
        self.streams = frozenset().union(*(arm.streams for arm in arms))
        self.batch, self.has_leave_one_out = min(arm.batch for arm in arms), b.has_leave_one_out
        self.epsilon, self.error_factor = (
            max(getattr(arm, name) for arm in arms) for name in ("epsilon", "error_factor")
        )
        self.route = "; ".join(dict.fromkeys(arm.route for arm in arms))
        self.calls_user = any(arm.calls_user for arm in arms)

    def _each(self, against_baseline: Callable[[Any, Any], Array], of_arms: list[Any]) -> Array:
        with np.errstate(all="ignore"):
            parts = [against_baseline(own, of_arms[-1]) for own in of_arms[:-1]]
        if len(parts) == 1:
            return parts[0]
        stacked = self._xp.stack(self._xp.broadcast_arrays(*parts), axis=1)
        return self._xp.reshape(stacked, (-1, stacked.shape[2]))

    def replicates(self, start: int, stop: int) -> Array:
        return self._each(self._compare, [arm.replicates(start, stop) for arm in self._arms])

    def subsets_batch(self, stream: int) -> int:
        return min(arm.subsets_batch(stream) for arm in self._arms if stream in arm.streams)

    def _where_used(self, stream: int, of_arm: Callable[[BoundStatistic], Array]) -> Array:
        """An arm that does not use the stream keeps its estimate."""
        values = [of_arm(arm) if stream in arm.streams else arm.estimate for arm in self._arms]
        return self._each(self._compare, values)

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        return self._where_used(stream, lambda arm: arm.on_subsets(stream, is_kept))

    def leave_one_out(self, stream: int, start: int, stop: int) -> Array:
        return self._where_used(stream, lambda arm: arm.leave_one_out(stream, start, stop))

    def is_random(self) -> bool:
        return self._arms[0].is_random()


class _BoundDifference(BoundComparison):
    def __init__(self, arms: list[BoundStatistic], relative: bool, n_units: int) -> None:
        super().__init__(
            arms, lambda a, b: (a - b) / b if relative else a - b, arms[0].shape, arms[0].labels
        )
        self._relative = relative
        self.has_closed_form = all(arm.has_closed_form for arm in arms) and len(self.streams) > 1
        # A symmetric interval does not suit a ratio, whose error grows with it.
        if self.has_closed_form and not relative and n_units >= _FEWEST_FOR_PIVOTS:
            self.default_method = "symmetric"
        beyond = [arm.beyond_sample for arm in arms if arm.beyond_sample is not None]
        if len(beyond) == len(arms):
            *others, b = beyond
            self.beyond_sample = np.maximum(np.stack(others, axis=1), b[:, None, ::-1]).reshape(
                -1, 2
            )

    def errors_batch(self) -> int:
        return min(arm.errors_batch() for arm in self._arms)

    def _error(self, arm: tuple[Array, Array], baseline: tuple[Array, Array]) -> Array:
        (a, of_a), (b, of_b) = arm, baseline
        if self._relative:
            of_a, of_b = of_a / b, of_b / b * a / b
        return self._xp.hypot(of_a, of_b)

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        found = [arm.with_errors(replicates) for arm in self._arms]
        return self._each(self._compare, [own for own, _ in found]), self._each(self._error, found)
