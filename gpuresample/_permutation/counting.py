"""Count the permutations that are at least as extreme as the data, a batch at a time."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    i64,
    prefetch,
    team_kernel,
    team_sum,
    tile_of,
    u64,
)
from gpuresample._inputs.arrays import TYPICAL_ROWS, spaced_rows
from gpuresample._statistics.sample import Sample

# Columns of the counts.
LESS, GREATER, UNDEFINED = range(3)
_TILE = 512
_LOWEST = -np.inf
# The least and the most of a statistic's range by which a tie may differ.
_ROUNDING = 1e-11, 1e-4


def _rounding(sample: Sample) -> float:
    """Return the rounding error of a mean of the sample, as a share of that mean's spread."""
    rows = sample.numbers(spaced_rows(range(sample.n), TYPICAL_ROWS))
    with np.errstate(all="ignore"):
        offsets = np.abs(rows).max(axis=0) / rows.std(axis=0)
    largest = offsets.max(initial=1, where=offsets < 1e15)  # a constant column shows no spread
    return 4 * sample.epsilon * largest * sample.n**0.5


class Ties(NamedTuple):
    """For each output, the range of values that equal the observed one but for rounding."""

    low: Array
    high: Array

    @classmethod
    def of(cls, first_values: np.ndarray, epsilon: float, samples: list[Sample]) -> "Ties":
        """SciPy's tolerance vanishes with the statistic, so the first replicates add their own."""
        observed, share = first_values[:, 0], np.clip(max(map(_rounding, samples)), *_ROUNDING)

        with np.errstate(invalid="ignore"):
            sizes = np.abs(
                np.c_[100 * epsilon * observed, share * (first_values - observed[:, None])]
            )
        slack = sizes.max(axis=1, initial=0, where=np.isfinite(sizes))
        return cls(observed - slack, observed + slack)


class StepDown(NamedTuple):
    #: The outputs from the least extreme to the most, and what each one's maximum must reach.
    order: Array
    limits: Array
    #: A value counts as the larger of its products with these.
    first_sign: float
    second_sign: float

    @classmethod
    def of(cls, ties: Ties, alternative: str) -> "StepDown":
        signs = {"greater": (1.0, 1.0), "less": (-1.0, -1.0), "two-sided": (1.0, -1.0)}[alternative]
        limits = np.max([sign * (ties.low if sign > 0 else ties.high) for sign in signs], axis=0)
        order = np.argsort(limits)[: np.count_nonzero(limits == limits)]
        return cls(order, limits[order], *signs)

    def pvalues(self, shares: np.ndarray) -> np.ndarray:
        """No output is more significant than one with a more extreme statistic."""
        out = np.full(len(shares), np.nan)
        out[self.order] = np.maximum.accumulate(shares[self.order][::-1])[::-1]
        return out


@team_kernel()
def _count_sides(item: int, team: Team, values: Array, ties: Ties, counts: Array) -> None:
    """Count a tile of one output's values at most and at least the observed one, and NaN."""
    output, start, stop = tile_of(item, i64(values.shape[1]), 8 * _TILE)
    own = values[output]
    low = ties.low[output]
    high = ties.high[output]
    less = 0
    greater = 0
    undefined = 0
    for place in range(start + team.lane, stop, team.width):
        less += i64(own[u64(place)] <= high)
        greater += i64(own[u64(place)] >= low)
        undefined += i64(own[u64(place)] != own[u64(place)])
    all_three = team_sum(team, less << 40 | greater << 20 | undefined)
    if team.lane == 0:
        for column in range(3):
            atomic_add(counts[output], column, u64(all_three >> 20 * (2 - column) & 0xFFFFF))


@team_kernel(_TILE)
def _step_down(item: int, team: Team, values: Array, steps: StepDown, counts: Array) -> None:
    """Count the replicates of a tile whose maximum over the outputs so far reaches each one."""
    first = item * _TILE
    count = min(_TILE, i64(values.shape[1]) - first)
    maxima = team.scratch
    first_sign = steps.first_sign
    second_sign = steps.second_sign

    for place in range(team.lane, count, team.width):
        maxima[u64(place)] = _LOWEST
    for step in range(steps.order.shape[0]):
        own = values[steps.order[step]]
        following = values[steps.order[min(step + 1, i64(steps.order.shape[0]) - 1)]]
        for place in range(first, first + count, 8):
            prefetch(following, place)

        limit = steps.limits[step]
        beyond = 0
        undefined = 0
        for place in range(team.lane, count, team.width):
            value = own[u64(first + place)]
            one = value * first_sign
            other = value * second_sign
            size = one if one > other else other
            largest = size if size > maxima[u64(place)] else maxima[u64(place)]  # not a NaN
            maxima[u64(place)] = largest + 0.0  # or a CPU would make a slow masked store of it

            beyond += i64(largest >= limit)
            undefined += i64(value != value)
        both = team_sum(team, beyond << 20 | undefined)
        if team.lane == 0:
            atomic_add(counts[step], GREATER, u64(both >> 20))
            atomic_add(counts[step], UNDEFINED, u64(both & 0xFFFFF))


def count_extremes(values: Array, rule: Ties | StepDown, backend: Backend) -> np.ndarray:
    """Return (outputs, 3) counts on the host; for a step-down, in the order of its steps."""
    (size, n), counts = values.shape, backend.zeros((values.shape[0], 3), "uint64")
    rule = type(rule)(*(backend.from_host(x) if isinstance(x, np.ndarray) else x for x in rule))
    if isinstance(rule, Ties):
        backend.launch(
            _count_sides, size * ceil_div(n, 8 * _TILE), values, rule, counts, lanes=n // 16
        )
    else:
        backend.launch(_step_down, ceil_div(n, _TILE), values, rule, counts, lanes=n // 4)

    return backend.to_host(counts)


def by_output(counts: np.ndarray, rule: Ties | StepDown) -> np.ndarray:
    if isinstance(rule, Ties):
        return counts
    out = np.zeros_like(counts)
    out[rule.order] = counts[: len(rule.order)]
    return out


def pvalues(counts: np.ndarray, total: int, rule: Ties | StepDown, alternative: str) -> np.ndarray:
    """The counts include the observed arrangement, so no p-value is 0."""
    less, greater = counts[:, LESS] / total, counts[:, GREATER] / total
    if isinstance(rule, StepDown):
        return rule.pvalues(greater)
    sides = {"less": less, "greater": greater, "two-sided": 2 * np.minimum(less, greater)}
    return np.where(np.isnan(rule.low), np.nan, np.minimum(sides[alternative], 1))
