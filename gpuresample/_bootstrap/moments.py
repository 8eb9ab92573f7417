"""Statistics that are functions of sums and of sums of products.

Each row contributes terms: its deviations from a centre and, at second order, their products.
Arrays here have rows or replicates on the second last axis and data columns on the last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import prod
from typing import Any

import numpy as np

from .._backend import Array, Backend
from .._inputs.arrays import as_float64, finite_range, typical_values
from .estimator import Estimator, Job
from .samples import Sample
from .totals import ResampledTotals

# A variance below this share of its mean square has lost four digits to cancellation.
_CANCELLATION = 1e-4


def _pairs(n_samples: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(n_samples), 2))


def _terms(values: list[Array], centres: list[Array], order: int) -> Iterator[Array]:
    deviations = [value - centre for value, centre in zip(values, centres, strict=True)]
    yield from deviations
    if order == 2:
        yield from (deviations[i] * deviations[j] for i, j in _pairs(len(values)))


@dataclass(frozen=True)
class Moments:
    """Sums, means and scatter of paired samples, each of shape (replicates, columns)."""

    backend: Backend
    n: int
    centres: list[Array]
    totals: list[Array]

    def sum(self, i: int) -> Array:
        return self.n * self.centres[i] + self.totals[i]

    def mean(self, i: int) -> Array:
        return self.centres[i] + self.totals[i] / self.n

    def products(self, i: int, j: int) -> Array:
        """Return the sum of products of deviations from the centres."""
        k = len(self.centres)
        return self.totals[k + _pairs(k).index((min(i, j), max(i, j)))]

    def scatter(self, i: int, j: int) -> Array:
        """Return the sum of products of deviations from the means."""
        return self._scatter[min(i, j), max(i, j)]

    @cached_property
    def _scatter(self) -> dict[tuple[int, int], Array]:
        k = len(self.centres)
        shifts = [total / self.n for total in self.totals[:k]]
        return {
            (i, j): products - self.totals[i] * shifts[j]
            for (i, j), products in zip(_pairs(k), self.totals[k:], strict=True)
        }


class MomentEstimator(Estimator):
    """Evaluates ``formula``, which maps `Moments` to (..., replicates, columns)."""

    def __init__(
        self,
        formula: Callable[[Moments], Array],
        order: int,
        samples: list[Sample],
        stream: int,
        job: Job,
    ) -> None:
        self._formula, self._order, self._job = formula, order, job
        backend, xp = job.backend, job.backend.xp
        n, columns = samples[0].n, samples[0].columns
        self._n, width = n, prod(columns)
        n_terms = len(samples) + (len(_pairs(len(samples))) if order == 2 else 0)
        backend.require_memory(
            8 * n * width * (n_terms + len(samples) + 1),
            f"A table of {n_terms * width:,} sums for each of {n:,} rows",
            "Pass fewer columns or samples at a time.",
        )
        self._values = [xp.reshape(as_float64(s.values, backend), (n, width)) for s in samples]
        self._centres = [
            self._centre(values, sample.name)
            for values, sample in zip(self._values, samples, strict=True)
        ]
        self._table = backend.empty((n, n_terms, width))
        self._totals = []
        with np.errstate(all="ignore"):
            for place, term in enumerate(_terms(self._values, self._centres, order)):
                self._table[:, place, :] = term
                self._totals.append(backend.reduce(xp.sum, term, 0))
            if not all(np.isfinite(backend.to_host(total)).all() for total in self._totals):
                raise ValueError("`data` is so large that its sums overflow. Rescale it.")
            estimate = formula(Moments(backend, n, self._centres, self._totals))

        self._resampler = job.resampler(n, stream)
        self._resampled_totals = ResampledTotals(xp.reshape(self._table, (n, -1)), self._resampler)
        self.shape = (*estimate.shape[:-2], *columns)
        self.estimate = self._flat(estimate)
        self.streams = frozenset([stream])
        self.batch = self._resampled_totals.batch
        if self.shape == columns:
            self.labels = samples[0].column_names

    def _centre(self, values: Array, name: str) -> Array:
        backend = self._job.backend
        low, high = finite_range(values, name, backend)
        if self._order == 1:
            # No deviation then exceeds its value, and a resample of zeros sums to exactly zero.
            return backend.from_host(np.minimum(np.maximum(low, 0.0), high)[None, :])
        return typical_values(values, backend)

    def _flat(self, values: Array) -> Array:
        return self._job.backend.xp.reshape(values.mT, (-1, values.shape[-2]))

    def replicates(self, start: int, stop: int) -> Array:
        backend = self._job.backend
        _, n_terms, width = self._table.shape
        with np.errstate(all="ignore"):
            totals = self._resampled_totals(start, stop)
            by_term = [totals[t * width : (t + 1) * width, :].mT for t in range(n_terms)]
            moments = Moments(backend, self._n, self._centres, by_term)
            if self._order == 2:
                moments = self._mend_cancellation(moments, start)
            return self._flat(self._formula(moments))

    def _mend_cancellation(self, moments: Moments, start: int) -> Moments:
        """Redo, about their own means, the replicates that lie far from the centre."""
        backend, xp = moments.backend, moments.backend.xp
        cancelled: Any = False
        for i in range(len(self._values)):
            cancelled = cancelled | (moments.scatter(i, i) < _CANCELLATION * moments.products(i, i))
        cancelled = xp.any(cancelled, axis=1)
        (places,) = xp.nonzero(cancelled)
        count = places.shape[0]
        if count == 0:
            return moments

        cells = self._n * self._table.shape[2] * len(self._values)
        step = backend.batch_size(cells, 32 * cells)
        parts = [
            self._two_pass(start + places[first : min(first + step, count)])
            for first in range(0, count, step)
        ]
        rank = xp.maximum(xp.cumulative_sum(xp.astype(cancelled, xp.int64)) - 1, 0)
        mended = [
            xp.where(cancelled[:, None], xp.take(xp.concat(redone), rank, axis=0), fast)
            for fast, *redone in zip(moments.centres + moments.totals, *parts, strict=True)
        ]
        k = len(self._values)
        return Moments(backend, self._n, mended[:k], mended[k:])

    def _two_pass(self, replicates: Array) -> list[Array]:
        """Return these replicates' own centres, followed by their totals."""
        xp = self._job.backend.xp
        rows = xp.reshape(self._resampler.indices(replicates), (-1,))
        shape = (replicates.shape[0], self._n, -1)
        drawn = [xp.reshape(xp.take(values, rows, axis=0), shape) for values in self._values]
        # Going by the first row makes the mean of equal values exact.
        centres = [x[:, :1, :] + xp.mean(x - x[:, :1, :], axis=1, keepdims=True) for x in drawn]
        totals = [xp.sum(term, axis=1) for term in _terms(drawn, centres, self._order)]
        return [centre[:, 0, :] for centre in centres] + totals

    def jackknife(self, stream: int) -> Array:
        backend, xp = self._job.backend, self._job.backend.xp
        n, n_terms, width = self._table.shape
        # Subtracting a term that dwarfs all others would wipe them out, so sum those apart.
        bounds, rests = [], []
        for place in range(n_terms):
            term = self._table[:, place, :]
            magnitude = xp.abs(term)
            bounds.append(0.75 * backend.reduce(xp.sum, magnitude, 0))
            rests.append(backend.reduce(xp.sum, xp.where(magnitude > bounds[-1], 0.0, term), 0))

        def leave_out(start: int, stop: int) -> Array:
            terms = (self._table[start:stop, place, :] for place in range(n_terms))
            totals = [
                xp.where(xp.abs(term) > bound, rest, total - term)
                for term, total, bound, rest in zip(terms, self._totals, bounds, rests, strict=True)
            ]
            with np.errstate(all="ignore"):
                return self._flat(self._formula(Moments(backend, n - 1, self._centres, totals)))

        batch = backend.batch_size(n_terms * width, 16 * n_terms * width)
        return self._job.runner.collect(leave_out, prod(self.shape), n, batch)
