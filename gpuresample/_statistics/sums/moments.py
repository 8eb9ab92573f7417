"""Statistics that are functions of sums and of sums of products.

Each row contributes terms: its deviations from a centre, at second order their products, and a 1
if the number of rows can vary. Arrays here have rows or replicates on the second last axis and data
columns on the last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, home_of, host
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import as_float64, evenly_spaced, typical_values

from ..base import BoundStatistic, Resampling
from ..sample import Sample, checked_range, present_cells
from .delta import DeltaMethod, Dual, pairs, side_by_side
from .table import TermTable
from .totals import resampled_totals

# A variance below this share of its mean square has lost four digits to cancellation.
_CANCELLATION = 1e-4
# Below this size the fourth powers of a standard error vanish, and soon the squares do.
_TINY = 1e-60
# Under the Poisson scheme, a larger table is not kept.
_STREAMED_BYTES = 1 << 22


def _terms(values: list[Array], centres: list[Array], order: int) -> Iterator[Array]:
    deviations = [value - centre for value, centre in zip(values, centres, strict=True)]
    yield from deviations
    if order == 2:
        yield from (deviations[i] * deviations[j] for i, j in pairs(len(values)))


@dataclass(frozen=True)
class Moments:
    """Sums, means and scatter of paired samples, each of shape (replicates, columns)."""

    backend: Backend
    n: Any
    centres: list[Array]
    totals: list[Array]

    def sum(self, i: int) -> Array:
        return self.n * self.centres[i] + self.totals[i]

    def mean(self, i: int) -> Array:
        return self.centres[i] + self.totals[i] / self.n

    def products(self, i: int) -> Array:
        """Return the sum of squared deviations from the centre."""
        k = len(self.centres)
        return self.totals[k + pairs(k).index((i, i))]

    def scatter(self, i: int, j: int) -> Array:
        """Return the sum of products of deviations from the means."""
        return self._scatter[min(i, j), max(i, j)]

    def covariance(self, i: int, j: int, ddof: int) -> Array:
        return self.scatter(i, j) / (self.n - ddof)

    @cached_property
    def _scatter(self) -> dict[tuple[int, int], Array]:
        k = len(self.centres)
        shifts = [total / self.n for total in self.totals[:k]]
        return {
            (i, j): products - self.totals[i] * shifts[j]
            for (i, j), products in zip(pairs(k), self.totals[k:], strict=True)
        }


@dataclass(frozen=True)
class Formula:
    #: Maps `Moments` to (..., replicates, columns).
    function: Callable[[Moments], Array]
    order: int = 1
    #: A resample of so many rows or fewer is undefined.
    ddof: int = 0
    #: False if it reads only `Moments.sum`.
    needs_count: bool = True
    #: Whether it is plain arithmetic, which also runs on a `Dual`.
    is_smooth: bool = True
    #: At second order, the power of each sample's scale in the result, if there is such a rule.
    degrees: tuple[int, ...] | None = None


class BoundMoments(BoundStatistic):
    has_leave_one_out = True

    def __init__(
        self, formula: Formula, samples: list[Sample], stream: int, resampling: Resampling
    ) -> None:
        self._formula, self._resampling = formula, resampling
        self._plan, self._draws = plan, draws = resampling.plans[stream], resampling.draws(stream)
        backend, columns, k = resampling.backend, samples[0].columns, len(samples)
        if formula.ddof >= plan.n:
            raise ValueError(f"`ddof` must be below the sample's length, {plan.n}.")
        self.n_samples = k
        self._widths = [prod(columns)] * (k + (len(pairs(k)) if formula.order == 2 else 0))
        self._read(samples)
        self._is_counted = (
            self._present is not None
            or plan.can_be_empty
            or (plan.size_varies and formula.needs_count)
        )
        ranges = [
            checked_range(values, sample.name, home_of([values]))
            for values, sample in zip(self._values, samples, strict=True)
        ]
        self._rescaling = self._rescale(ranges) if formula.order == 2 else None
        self._centres = [
            self._centre(x, *ends) for x, ends in zip(self._values, ranges, strict=True)
        ]
        if self._is_counted:
            self._widths.append(1 if self._present is None else prod(columns))
        shape = plan.n, sum(self._widths)
        max_bytes = _STREAMED_BYTES if plan.can_be_empty else np.inf
        self._table = TermTable(resampling.runner, shape, self._row_terms, plan.clusters, max_bytes)
        with np.errstate(all="ignore"):
            self._total = self._table.total()
            if not np.isfinite(backend.to_host(self._total)).all():
                raise ValueError("`data` is so large that its sums overflow. Rescale it.")
            estimate = formula.function(
                self._moments(side_by_side(self._total, self._widths), plan.n)
            )

        self._resampled_totals, self.batch = resampled_totals(self._table, draws)
        self.shape = (*estimate.shape[:-2], *columns)
        self.estimate = self._flat(estimate)
        self.streams = frozenset([stream])
        self.has_closed_form = formula.is_smooth and plan.is_exchangeable
        if self.shape == columns:
            self.labels = samples[0].column_names

    def _read(self, samples: list[Sample]) -> None:
        """Hold each sample as (rows, columns). What will be streamed stays as the user holds it."""
        backend, xp, n = self._resampling.backend, self._resampling.backend.xp, self._plan.n
        self._present = present_cells(samples, backend) if self._resampling.omits_nan else None
        is_streamed = self._plan.can_be_empty and self._present is None
        self._values = [
            sample.values.reshape(n, -1)
            if is_streamed and home_of([sample.values]) is host
            else xp.reshape(as_float64(sample.values, backend), (n, -1))
            for sample in samples
        ]
        if self._present is not None:  # a gap takes its column's first value, and no weight
            first = xp.argmax(xp.astype(self._present, xp.int8), axis=0, keepdims=True)
            self._values = [
                xp.where(self._present, values, xp.take_along_axis(values, first, axis=0))
                for values in self._values
            ]
            self._present = backend.to_float64(self._present)

    def _rescale(self, ranges: list[tuple[np.ndarray, np.ndarray]]) -> Array | None:
        """Bring columns whose squares would vanish near 1, and return what undoes that."""
        backend, sizes = self._resampling.backend, np.abs(np.array(ranges, float)).max(axis=1)
        if not (is_tiny := (sizes > 0) & (sizes < _TINY)).any():
            return None
        if self._formula.degrees is None:
            raise ValueError("`data` is so small that its squares vanish. Rescale it.")
        exponents = np.maximum(np.frexp(sizes)[1], -1000) * is_tiny
        self._values = [
            as_float64(values, backend) * backend.from_host(np.ldexp(1.0, -own))
            for values, own in zip(self._values, exponents, strict=True)
        ]
        return backend.from_host(np.ldexp(1.0, self._formula.degrees @ exponents))

    def _centre(self, values: Array, low: np.ndarray, high: np.ndarray) -> Array:
        backend = self._resampling.backend
        if self._formula.order == 2:
            spaced = evenly_spaced(values)
            return typical_values(as_float64(spaced, backend), backend)
        if self._plan.size_varies and not self._is_counted:
            return backend.zeros((1, values.shape[1]))
        # The centre is the point of the range nearest to zero. So no deviation exceeds its value,
        # and a resample of zeros sums to exactly zero.
        centre = np.minimum(np.maximum(low, 0.0), high).astype(np.float64)
        return backend.from_host(centre[None, :])

    def _row_terms(self, start: int, stop: int) -> Iterator[Array]:
        backend = self._resampling.backend
        values = [as_float64(values[start:stop, :], backend) for values in self._values]
        terms = _terms(values, self._centres, self._formula.order)
        if self._present is None:
            yield from terms
            yield from [backend.zeros((1, 1)) + 1.0] * self._is_counted
        else:
            yield from (term * self._present[start:stop, :] for term in terms)
            yield self._present[start:stop, :]

    def _moments(self, totals: list[Array], n: Any) -> Moments:
        """Read each term's totals, of ``n`` rows unless the rows are counted."""
        backend = self._resampling.backend
        if self._is_counted:
            count = totals.pop()
            n = backend.xp.where(count > self._formula.ddof, count, np.nan)
        return Moments(backend, n, self._centres, totals)

    def _flat(self, values: Array) -> Array:
        values = values if self._rescaling is None else values * self._rescaling
        return self._resampling.backend.xp.reshape(values.mT, (-1, values.shape[-2]))

    def replicates(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            totals = side_by_side(self._resampled_totals(start, stop).mT, self._widths)
            return self._values_of(totals, start)

    def _values_of(self, totals: list[Array], start: int) -> Array:
        moments = self._moments(totals, self._plan.n_drawn)
        if self._formula.order == 2:
            moments = self._redo_cancelled(moments, start)
        return self._flat(self._formula.function(moments))

    def _redo_cancelled(self, moments: Moments, start: int) -> Moments:
        """Redo, about one of their own rows, the replicates that lie far from the centre."""
        backend, xp, k = moments.backend, moments.backend.xp, len(self._values)
        cancelled: Any = False
        for i in range(k):
            cancelled = cancelled | (moments.scatter(i, i) < _CANCELLATION * moments.products(i))
        cancelled = xp.any(cancelled, axis=1)
        (places,) = xp.nonzero(cancelled)
        count = places.shape[0]
        if count == 0:
            return moments

        cells = self._plan.n * self._widths[0] * k
        step = backend.batch_size(cost=cells, n_bytes=32 * cells)
        parts = [
            self._two_pass(start + places[first : min(first + step, count)])
            for first in range(0, count, step)
        ]
        rank = xp.maximum(xp.cumulative_sum(xp.astype(cancelled, xp.int64)) - 1, 0)
        repaired = [
            xp.where(cancelled[:, None], xp.take(xp.concat(redone), rank, axis=0), fast)
            for fast, *redone in zip(moments.centres + moments.totals, *parts, strict=True)
        ]
        return Moments(backend, moments.n, repaired[:k], repaired[k:])

    def _two_pass(self, replicates: Array) -> list[Array]:
        """Return these replicates' own centres, followed by their totals."""
        backend, xp = self._resampling.backend, self._resampling.backend.xp
        weights = self._plan.per_row(backend, self._draws.weights(replicates))[:, :, None]
        weights = weights if self._present is None else weights * self._present
        values = [as_float64(values, backend) for values in self._values]
        # Centring on a drawn row makes the scatter of equal values exactly zero.
        heaviest = xp.argmax(weights, axis=1)
        heaviest = xp.broadcast_to(heaviest, (replicates.shape[0], self._widths[0]))
        centres = [xp.take_along_axis(x, heaviest, axis=0) for x in values]
        terms = _terms(values, [centre[:, None, :] for centre in centres], 2)
        return centres + [xp.sum(term * weights, axis=1) for term in terms]

    def rematched(self, orders: list[Array]) -> Array:
        """Return the statistic with each sample's rows in (count, rows) orders of its own."""
        xp, k, totals = (
            self._resampling.backend.xp,
            len(orders),
            side_by_side(self._total, self._widths),
        )
        rows = side_by_side(self._table.rows(0, self._plan.n), self._widths)
        drawn = [
            xp.reshape(xp.take(own, xp.reshape(order, (-1,)), axis=0), (*order.shape, -1))
            for own, order in zip(rows, orders, strict=False)
        ]
        totals = [xp.broadcast_to(own, (orders[0].shape[0], own.shape[1])) for own in totals]
        for place, (i, j) in enumerate(pairs(k) if self._formula.order == 2 else [], k):
            totals[place] = totals[place] if i == j else xp.vecdot(drawn[i], drawn[j], axis=-2)
        with np.errstate(all="ignore"):
            return self._flat(self._formula.function(self._moments(totals, self._plan.n)))

    @cached_property
    def _leave_one_out_sums(self) -> list[list[Array]]:
        """Sum the other terms apart from a dominant one, since total minus term would lose them."""
        xp, table = self._resampling.backend.xp, self._table
        bound = 0.75 * table.total(xp.abs)
        rest = table.total(lambda block: xp.where(xp.abs(block) > bound, 0.0, block))
        return [side_by_side(row, self._widths) for row in (self._total, bound, rest)]

    def subsets_batch(self, stream: int) -> int:
        n_terms = sum(total.shape[1] for total in self._leave_one_out_sums[0])
        return self._resampling.backend.batch_size(cost=n_terms, n_bytes=16 * n_terms)

    def leave_one_out(self, stream: int, start: int, stop: int) -> Array:
        xp, terms = (
            self._resampling.backend.xp,
            side_by_side(self._table.rows(start, stop), self._widths),
        )
        totals = [
            xp.where(xp.abs(term) > bound, rest, total - term)
            for term, total, bound, rest in zip(terms, *self._leave_one_out_sums, strict=True)
        ]
        with np.errstate(all="ignore"):
            return self._flat(self._formula.function(self._moments(totals, self._table.n - 1)))

    @cached_property
    def _delta(self) -> DeltaMethod:
        return DeltaMethod(self._table, self._widths, self._draws, self._resampling.runner)

    def errors_batch(self) -> int:
        return self._delta.batch

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        def formula(totals: list[Dual]) -> Dual:
            n = totals.pop() if self._is_counted else self._plan.n
            centres = [Dual(centre) for centre in self._centres]
            return self._formula.function(Moments(self._resampling.backend, n, centres, totals))

        with np.errstate(all="ignore"):
            totals = self._delta.totals(replicates)
            errors = self._flat(self._delta.errors(formula, totals))
            if replicates is None:
                return self.estimate, errors
            return self._values_of(totals[: len(self._widths)], replicates.start), errors
