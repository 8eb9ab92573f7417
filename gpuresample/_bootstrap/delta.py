"""Standard errors of smooth functions of sums, by the delta method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

from .._backend import Array
from .._draws.base import Draws
from .._inputs.arrays import typical_values
from .._runtime import Runner
from .table import Table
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
    """The spread of the units' terms within a resample, carried through a formula."""

    def __init__(self, table: Table, widths: list[int], draws: Draws, runner: Runner) -> None:
        self._n, self._widths = table.n, widths
        self._centre = centre = typical_values(table.values, table.backend)

        def terms(start: int, stop: int) -> Iterator[Array]:
            parts = side_by_side(table.rows(start, stop) - centre, widths)
            yield from parts
            yield from (parts[i] * parts[j] for i, j in pairs(len(widths)))

        self._all_widths = widths + [max(widths[i], widths[j]) for i, j in pairs(len(widths))]
        self._table = Table(runner, (table.n, sum(self._all_widths)), terms)
        self._totals = resampled_totals(self._table, draws).compute

    def errors(self, formula: Callable[[list[Dual]], Dual], replicates: range | None) -> Array:
        """Return (replicates, columns) standard errors of a formula of the terms' totals."""
        xp, n, k = self._table.backend.xp, self._n, len(self._widths)
        if replicates is None:
            block = self._table.total()
        else:
            block = self._totals(replicates.start, replicates.stop).mT
        sums, centres = (
            side_by_side(block, self._all_widths),
            side_by_side(self._centre, self._widths),
        )
        slopes = formula([Dual(sums[i] + n * centres[i], {i: 1.0}) for i in range(k)]).slopes
        variance: Any = 0.0
        size: Any = 0.0
        for (i, j), products in zip(pairs(k), sums[k:], strict=True):
            factor = slopes.get(i, 0.0) * slopes.get(j, 0.0) * (1 if i == j else 2)
            variance = variance + factor * (products - sums[i] * sums[j] / n)
            size = size + xp.abs(factor * products)
        return xp.sqrt(xp.where(variance > _NOISE * size, variance, 0.0) * (n / (n - 1)))
