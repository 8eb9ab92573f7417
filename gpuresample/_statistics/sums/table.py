"""Terms that add up over a resample, with a row for each unit."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._draws.grouping import Grouping
from gpuresample._runtime import Runner, checkpoint

#: Gives rows ``start .. stop - 1`` as (rows, any width) arrays that lie side by side.
Terms = Callable[[int, int], Iterable[Array]]


class TermTable:
    """Clusters' rows are summed once. With ``max_bytes``, other rows are kept only if they fit."""

    def __init__(
        self,
        runner: Runner,
        shape: tuple[int, int],
        terms: Terms,
        clusters: Grouping | None = None,
        max_bytes: float = np.inf,
    ) -> None:
        self.backend = backend = runner.backend
        self.n, self.n_terms = shape if clusters is None else (clusters.count, shape[1])
        self._terms: Any = terms
        self.values: Array | None = None
        self.step = max(4, backend.batch_size(cost=self.n_terms, n_bytes=8 * self.n_terms))
        n_bytes = 8 * self.n * self.n_terms
        can_stream = clusters is None and max_bytes < np.inf
        if can_stream and n_bytes > backend.affordable(min(n_bytes, int(max_bytes))):
            self.step = max(self.step, 256)  # a matrix product of fewer rows is slow
            return
        backend.require_memory(
            n_bytes,
            f"A table of {self.n_terms:,} sums for each of {self.n:,} rows",
            "Pass fewer columns or samples at a time.",
        )
        with np.errstate(all="ignore"):
            if clusters is not None:
                values = clusters.sums(backend, self.n_terms, self.rows)
            else:
                values = backend.empty(shape)
                runner.run(lambda a, b: self._write(a, b, values[a:b, :]), self.n, self.step)
        self.values, self._terms = values, None

    def _write(self, start: int, stop: int, out: Array) -> Array:
        first = 0
        for term in self._terms(start, stop):
            out[:, first : first + term.shape[1]] = term
            first += term.shape[1]
        return out

    def rows(self, start: int, stop: int) -> Array:
        if self.values is not None:
            return self.values[start:stop, :]
        return self._write(start, stop, self.backend.empty((stop - start, self.n_terms)))

    def spans(self, step: int) -> list[tuple[int, int]]:
        return [(start, min(start + step, self.n)) for start in range(0, self.n, step)]

    def column_sums(self, block: Array) -> Array:
        """Return (1, terms). NumPy sums a narrow matrix by columns slowly, and less accurately."""
        xp = self.backend.xp
        if block.shape[1] > 8 or block.shape[1] == 1:
            return self.backend.reduce(xp.sum, block, 0)
        return xp.sum(self.backend.contiguous(block.mT), axis=1)[None, :]

    def total(self, of_block: Callable[[Array], Array] = lambda block: block) -> Array:
        """Return the (1, terms) sum of all rows, or of a function of them."""
        sums = (self.column_sums(of_block(self.rows(*span))) for span in self.spans(self.step))
        return sum(sums, next(sums))

    def weighted(self, weights: Array) -> Array:
        """Return the (terms, count) sums under (count, units) weights."""
        if self.values is not None:
            return self.values.mT @ weights.mT
        return self.streamed(lambda start, stop: weights[:, start:stop], self.step)

    def streamed(self, weights_of: Callable[[int, int], Array], step: int) -> Array:
        """The same, with ``weights_of(start, stop)`` for a few units at a time."""
        totals: Any = 0.0
        for span in self.spans(step):
            checkpoint()
            totals += self.rows(*span).mT @ weights_of(*span).mT
        return totals
