"""Standard errors of smooth functions of sums, by the delta method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._draws.base import Draws
from gpuresample._inputs.arrays import typical_values
from gpuresample._runtime import Runner

from .table import TermTable
from .totals import resampled_totals

# A variance below this share of the terms that it is made of is rounding.
_NOISE = 1e-14


@dataclass(frozen=True)
class Dual:
    """A value with its derivatives by some of the sums. A formula runs on it unchanged."""

    value: Any
    slopes: dict[int, Any] = field(default_factory=dict)

    def _with(self, other: Any, value: Any, by_self: Any, by_other: Any) -> "Dual":
        slopes = {term: slope * by_self for term, slope in self.slopes.items()}
        for term, slope in other.slopes.items():
            slopes[term] = slopes.get(term, 0.0) + slope * by_other
        return Dual(value, slopes)

    def __add__(self, other: Any) -> "Dual":
        other = _dual(other)
        return self._with(other, self.value + other.value, 1.0, 1.0)

    __radd__ = __add__

    def __neg__(self) -> "Dual":
        return -1.0 * self

    def __rsub__(self, other: Any) -> "Dual":
        return -self + other

    def __sub__(self, other: Any) -> "Dual":
        return self + -1.0 * other

    def __mul__(self, other: Any) -> "Dual":
        other = _dual(other)
        return self._with(other, self.value * other.value, other.value, self.value)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Dual":
        other = _dual(other)
        value = self.value / other.value
        return self._with(other, value, 1 / other.value, -value / other.value)

    def __rtruediv__(self, other: Any) -> "Dual":
        return _dual(other) / self

    def __pow__(self, power: float) -> "Dual":
        return self._with(Dual(0), self.value**power, power * self.value ** (power - 1), 0.0)


def _dual(value: Any) -> Dual:
    return value if isinstance(value, Dual) else Dual(value)


def pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))


def side_by_side(block: Array, widths: list[int]) -> list[Array]:
    """Split the columns into parts of these widths."""
    parts, first = [], 0
    for width in widths:
        parts.append(block[:, first : first + width])
        first += width
    return parts


class DeltaMethod:
    """The spread of the units' terms within a resample, carried through a formula.

    One pass sums the terms themselves, and their products about typical values.
    """

    def __init__(self, table: TermTable, widths: list[int], draws: Draws, runner: Runner) -> None:
        self._n, self._widths, backend, xp = table.n, widths, table.backend, table.backend.xp
        self._centre = centre = typical_values(table.values, backend)
        # In units of the largest deviation no product overflows, and none that matters vanishes.
        ends = [backend.reduce(end, table.values, 0) for end in (xp.min, xp.max)]
        largest = backend.to_host(xp.maximum(centre - ends[0], ends[1] - centre))
        self._divisor = divisor = backend.from_host(np.ldexp(1.0, np.frexp(largest)[1]))

        def terms(start: int, stop: int) -> Iterator[Array]:
            yield (rows := table.rows(start, stop))
            parts = side_by_side((rows - centre) / divisor, widths)
            yield from (parts[i] * parts[j] for i, j in pairs(len(widths)))

        self._all_widths = widths + [max(widths[i], widths[j]) for i, j in pairs(len(widths))]
        self._table = TermTable(runner, (table.n, sum(self._all_widths)), terms)
        self._totals, self.batch = resampled_totals(self._table, draws)

    def totals(self, replicates: range | None) -> list[Array]:
        """Return each term's (replicates, columns) totals, followed by those of their products."""
        if replicates is None:
            return side_by_side(self._table.total(), self._all_widths)
        return side_by_side(self._totals(replicates.start, replicates.stop).mT, self._all_widths)

    def errors(self, formula: Callable[[list[Dual]], Dual], totals: list[Array]) -> Array:
        """Return (replicates, columns) standard errors of a formula of the terms' totals."""
        xp, n, k = self._table.backend.xp, self._n, len(self._widths)
        centres, divisors = (
            side_by_side(row, self._widths) for row in (self._centre, self._divisor)
        )
        sums = [(totals[i] - n * centres[i]) / divisors[i] for i in range(k)]
        slopes = formula([Dual(totals[i], {i: divisors[i]}) for i in range(k)]).slopes
        scale = reduce(xp.maximum, map(xp.abs, slopes.values()))
        slopes = {i: slope / xp.where(scale > 0, scale, 1.0) for i, slope in slopes.items()}
        variance: Any = 0.0
        size: Any = 0.0
        for (i, j), products in zip(pairs(k), totals[k:], strict=True):
            factor = slopes.get(i, 0.0) * slopes.get(j, 0.0) * (1 if i == j else 2)
            variance = variance + factor * (products - sums[i] * sums[j] / n)
            size = size + xp.abs(factor * products)
        return scale * xp.sqrt(xp.where(variance > _NOISE * size, variance, 0.0) * (n / (n - 1)))
