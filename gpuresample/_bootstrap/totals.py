"""Column totals of a table over resampled rows: the fused route and the weights route."""

from functools import cache
from typing import Any

import numpy as np

from .._backend import Array
from .._backend.kernel import Kernel, prefetch, u64
from .._draws.philox import draw_tile, drawn_row
from .._draws.resampler import Resampler

# A multiply-add in a matrix product, as a share of the cost of a draw.
_PRODUCT_COST = 0.01
# The fused kernel keeps this many totals in registers; beyond it, the weights route is faster.
_FUSED_TERMS = 5
# A larger table misses the caches, and its rows are worth asking for ahead.
_CACHED_CELLS = 1 << 20


def _sum_block(scratch: Array, tile: int, block: int, table: Array, n_terms: int, term: int) -> Any:
    """Sum one term over the four rows of a block, in pairs so that the additions overlap."""
    a = table[u64(drawn_row(scratch, tile, block, 0) * n_terms + term)]
    b = table[u64(drawn_row(scratch, tile, block, 1) * n_terms + term)]
    c = table[u64(drawn_row(scratch, tile, block, 2) * n_terms + term)]
    d = table[u64(drawn_row(scratch, tile, block, 3) * n_terms + term)]
    return (a + b) + (c + d)


@cache
def _fused_kernel(tile: int, n_terms: int) -> Kernel:
    def sum_drawn_rows(
        item: int,
        lane: int,
        width: int,
        scratch: Array,
        first_replicate: int,
        slice_rows: int,
        stream: int,
        key: Any,
        n: int,
        limit: Any,
        table: Array,
        totals: Array,
    ) -> None:
        """Sum one slice of one replicate into ``totals[term, slice, replicate]``."""
        part = item // totals.shape[2]
        place = item - part * totals.shape[2]
        replicate = first_replicate + place
        stop = min((part + 1) * slice_rows, n)
        length = 0
        t0 = 0.0
        t1 = 0.0
        t2 = 0.0
        t3 = 0.0
        t4 = 0.0
        for start in range(part * slice_rows, stop, 4 * tile):
            length = min(4 * tile, stop - start)
            n_blocks = (length + 3) >> 2
            draw_tile(0, 1, scratch, tile, start >> 2, n_blocks, replicate, stream, key, n, limit)
            if n * n_terms > _CACHED_CELLS:
                for word in range(4):
                    for block in range(n_blocks):
                        cell = drawn_row(scratch, tile, block, word) * n_terms
                        prefetch(table, cell)
                        if n_terms > 2:
                            prefetch(table, cell + n_terms - 1)
            for block in range(length >> 2):
                t0 += _sum_block(scratch, tile, block, table, n_terms, 0)
                if n_terms > 1:
                    t1 += _sum_block(scratch, tile, block, table, n_terms, 1)
                if n_terms > 2:
                    t2 += _sum_block(scratch, tile, block, table, n_terms, 2)
                if n_terms > 3:
                    t3 += _sum_block(scratch, tile, block, table, n_terms, 3)
                if n_terms > 4:
                    t4 += _sum_block(scratch, tile, block, table, n_terms, 4)
        for term in range(n_terms):
            total = t0 if term == 0 else t1 if term == 1 else t2 if term == 2 else t3
            total = t4 if term == 4 else total
            for word in range(length & 3):  # the sample's last block may be short
                total += table[drawn_row(scratch, tile, length >> 2, word) * n_terms + term]
            totals[term, part, place] = total

    return Kernel(sum_drawn_rows, 4 * tile, np.uint64, solo=True)


def _add_slices(
    item: int, lane: int, width: int, scratch: Array, slices: Array, totals: Array
) -> None:
    """Add in a fixed order; that of an array library's sum depends on the batch's shape."""
    term = item // totals.shape[1]
    place = item - term * totals.shape[1]
    total = 0.0
    for part in range(slices.shape[1]):
        total += slices[term, part, place]
    totals[term, place] = total


_ADD_SLICES = Kernel(_add_slices, solo=True)


class ResampledTotals:
    """Sums the columns of an (n, terms) table over each resample."""

    def __init__(self, table: Array, resampler: Resampler) -> None:
        self._table, self._resampler = table, resampler
        self._backend = backend = resampler.backend
        n, n_terms = table.shape
        self._n_slices = -(-n // backend.tuning.solo_rows)
        self._is_fused = n_terms <= _FUSED_TERMS
        # Callers make a few more arrays of the size of the totals.
        if self._is_fused:
            self.batch = backend.batch_size(n, 8 * n_terms * (self._n_slices + 3))
        else:
            # A product reads the whole table, which only a large batch repays.
            cost = n * min(1 + n_terms * _PRODUCT_COST, 4) / 4
            self.batch = backend.batch_size(cost, 8 * (n + 4 * n_terms), large=True)

    def __call__(self, start: int, stop: int) -> Array:
        """Return the (terms, stop - start) totals of these replicates."""
        backend, count = self._backend, stop - start
        if not self._is_fused:
            return self._table.mT @ self._resampler.weights(backend.arange(start, stop)).mT
        n_terms = self._table.shape[1]
        slices = backend.empty((n_terms, self._n_slices, count))
        backend.launch(
            _fused_kernel(backend.tuning.solo_tile, n_terms),
            self._n_slices * count,
            start,
            backend.tuning.solo_rows,
            *self._resampler.kernel_arguments,
            backend.xp.reshape(self._table, (-1,)),
            slices,
        )
        if self._n_slices == 1:
            return slices[:, 0, :]
        totals = backend.empty((n_terms, count))
        backend.launch(_ADD_SLICES, n_terms * count, slices, totals)
        return totals
