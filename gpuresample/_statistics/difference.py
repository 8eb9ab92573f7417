"""One statistic compared between two arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpuresample._backend import Array, home_of

from .base import BoundStatistic, Resampling, Statistic
from .sample import Sample, require_equal_lengths
from .schemes import Scheme

# An arm of fewer units has too few distinct standard errors to studentize its resamples.
_FEWEST_FOR_PIVOTS = 6


@dataclass(repr=False)
class Difference(Statistic):
    statistic: Statistic
    relative: bool

    def __post_init__(self) -> None:
        self.is_callable = self.statistic.is_callable
        self.reading, self.advice = self.statistic.reading, self.statistic.advice
        self.label = f"difference({self.statistic!r}, relative={self.relative})"

    def require_scheme(self, scheme: Scheme) -> None:
        self.statistic.require_scheme(scheme)

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        half, odd = divmod(len(samples), 2)
        if odd:
            raise ValueError(
                f"difference() takes A's samples and then as many of B's, but `data` has "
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

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        half = len(samples) // 2
        arms = [replace(resampling, plans=[plan]) for plan in resampling.plans[0].arms] or [
            resampling,
            resampling,
        ]
        a = self.statistic.bind(samples[:half], arms[0])
        b = self.statistic.bind(samples[half:], arms[1])
        return _BoundDifference(a, b, self.relative, min(plan.n_units for plan in resampling.plans))


class _BoundDifference(BoundStatistic):
    def __init__(self, a: BoundStatistic, b: BoundStatistic, relative: bool, n_units: int) -> None:
        if a.shape != b.shape:
            raise ValueError(f"`statistic` has shape {a.shape} for A, but {b.shape} for B.")
        if a.labels is not None and b.labels is not None and a.labels != b.labels:
            raise ValueError(
                f"The arms in `data` have different columns, {a.labels} and {b.labels}. "
                "Give both the same names in the same order."
            )
        self._arms, self._relative = (a, b), relative
        self.shape, self.labels, self.epsilon = a.shape, a.labels, max(a.epsilon, b.epsilon)
        self.estimate = self._compare(a.estimate, b.estimate)
        self.streams = a.streams | b.streams
        self.batch, self.has_leave_one_out = min(a.batch, b.batch), a.has_leave_one_out
        self.has_closed_form = a.has_closed_form and b.has_closed_form and a.streams != b.streams
        # BCa is not the default, since its estimate of skewness is mostly noise if arms are alike.
        # A symmetric interval does not suit a ratio, whose error grows with it.
        suits_pivots = self.has_closed_form and not relative and n_units >= _FEWEST_FOR_PIVOTS
        self.default_method = "symmetric" if suits_pivots else "expanded percentile"
        self.error_factor = max(a.error_factor, b.error_factor)
        if a.beyond_sample is not None and b.beyond_sample is not None:
            self.beyond_sample = np.maximum(a.beyond_sample, b.beyond_sample[:, ::-1])

    def _compare(self, a: Array, b: Array) -> Array:
        with np.errstate(all="ignore"):
            return (a - b) / b if self._relative else a - b

    def replicates(self, start: int, stop: int) -> Array:
        return self._compare(*(arm.replicates(start, stop) for arm in self._arms))

    def subsets_batch(self, stream: int) -> int:
        return min(arm.subsets_batch(stream) for arm in self._arms if stream in arm.streams)

    def _where_used(self, stream: int, of_arm: Callable[[BoundStatistic], Array]) -> Array:
        """An arm that does not use the stream keeps its estimate."""
        return self._compare(
            *(of_arm(arm) if stream in arm.streams else arm.estimate for arm in self._arms)
        )

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        return self._where_used(stream, lambda arm: arm.on_subsets(stream, is_kept))

    def leave_one_out(self, stream: int, start: int, stop: int) -> Array:
        return self._where_used(stream, lambda arm: arm.leave_one_out(stream, start, stop))

    def is_random(self) -> bool:
        return self._arms[0].is_random()

    def errors_batch(self) -> int:
        return min(arm.errors_batch() for arm in self._arms)

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        (a, of_a), (b, of_b) = (arm.with_errors(replicates) for arm in self._arms)
        if self._relative:
            of_a, of_b = of_a / b, of_b / b * a / b
        return self._compare(a, b), home_of([a]).xp.hypot(of_a, of_b)
