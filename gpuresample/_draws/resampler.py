"""One sample's resamples, as row indices or as counts per row."""

from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, atomic_add, barrier, u64

from .base import SPAN, Draws
from .philox import draw_tile, drawn_row, rejection_limit

# Philox blocks of one work item.
TILE = SPAN // 4


def draw_item(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    replicates: Array,
    size: int,
    stream: int,
    key: Any,
    n: int,
    limit: Any,
) -> tuple[int, int, int]:
    """Draw an item's tile; return its place in the batch, its first position and its length."""
    n_tiles = (size + 4 * TILE - 1) // (4 * TILE)
    place = item // n_tiles
    start = (item - place * n_tiles) * 4 * TILE
    length = min(4 * TILE, size - start)
    n_blocks = (length + 3) >> 2
    draw_tile(
        lane, width, scratch, TILE, start >> 2, n_blocks, replicates[place], stream, key, n, limit
    )
    return place, start, length


def _in_order(lane: int, width: int) -> tuple[int, int, int, int]:
    """Share a drawn tile so that writes are in order: across the lanes, or within a lone one.

    Return the lane's first block and its step, and the same for words.
    """
    barrier()
    shift = 2 if width >= 4 else 0
    return lane >> shift, width >> shift, lane & ((1 << shift) - 1), 1 << shift


def _write_indices(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    replicates: Array,
    size: int,
    stream: int,
    key: Any,
    n: int,
    limit: Any,
    indices: Array,
) -> None:
    place, start, length = draw_item(
        item, lane, width, scratch, replicates, size, stream, key, n, limit
    )
    row = indices[place]
    first_block, block_step, first_word, word_step = _in_order(lane, width)
    for block in range(first_block, length >> 2, block_step):
        for word in range(first_word, 4, word_step):
            row[u64(start + 4 * block + word)] = drawn_row(scratch, TILE, block, word)
    for word in range(lane, length & 3, width):
        row[u64(start + (length & ~3) + word)] = drawn_row(scratch, TILE, length >> 2, word)


def _gather_rows(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    replicates: Array,
    size: int,
    stream: int,
    key: Any,
    n: int,
    limit: Any,
    values: Array,
    gathered: Array,
) -> None:
    place, start, length = draw_item(
        item, lane, width, scratch, replicates, size, stream, key, n, limit
    )
    first_block, block_step, first_word, word_step = _in_order(lane, width)
    for column in range(values.shape[0]):
        source = values[column]
        row = gathered[column][place]
        for block in range(first_block, length >> 2, block_step):
            for word in range(first_word, 4, word_step):
                row[u64(start + 4 * block + word)] = source[drawn_row(scratch, TILE, block, word)]
        for word in range(lane, length & 3, width):
            last = drawn_row(scratch, TILE, length >> 2, word)
            row[u64(start + (length & ~3) + word)] = source[last]


def _count_rows(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    replicates: Array,
    size: int,
    stream: int,
    key: Any,
    n: int,
    limit: Any,
    counts: Array,
) -> None:
    place, _, length = draw_item(
        item, lane, width, scratch, replicates, size, stream, key, n, limit
    )
    row = counts[place]
    for word in range(4):
        for block in range(lane, (length + 3 - word) >> 2, width):
            # Whole numbers add exactly, so the order of the atomics does not matter.
            atomic_add(row, drawn_row(scratch, TILE, block, word), 1.0)


_WRITE_INDICES = Kernel(_write_indices, 4 * TILE, np.uint64)
_GATHER_ROWS = Kernel(_gather_rows, 4 * TILE, np.uint64)
_COUNT_ROWS = Kernel(_count_rows, 4 * TILE, np.uint64)


class Resampler(Draws):
    """Draws units independently, with replacement."""

    def indices(self, replicates: Array, size: int | None = None, dtype: str = "int64") -> Array:
        """Return the (len(replicates), size or n) rows of the replicates with these numbers."""
        out = self.backend.empty((replicates.shape[0], size or self.n), dtype)
        return self._fill(_WRITE_INDICES, replicates, out, size=size)

    def gather(self, values: Array, replicates: Array, size: int | None = None) -> Array:
        """Resample (..., n) values into (..., len(replicates), size or n), storing no indices."""
        xp, columns = self.backend.xp, self.backend.xp.reshape(values, (-1, self.n))
        shape = (replicates.shape[0], size or self.n)
        out = xp.empty((columns.shape[0], *shape), dtype=values.dtype, device=self.backend.device)
        self._fill(_GATHER_ROWS, replicates, columns, out, size=size)
        return xp.reshape(out, (*values.shape[:-1], *shape))

    def weights(self, replicates: Array, size: int | None = None) -> Array:
        """Return how often each row occurs among ``size`` draws, as (len(replicates), n) floats."""
        out = self.backend.zeros((replicates.shape[0], self.n))
        return self._fill(_COUNT_ROWS, replicates, out, size=size)

    @property
    def kernel_arguments(self) -> tuple[Any, ...]:
        """The last four arguments of `draw_tile`."""
        return self.stream, self.key, self.n, rejection_limit(self.n)

    def _fill(
        self, kernel: Kernel, replicates: Array, *arrays: Array, size: int | None = None
    ) -> Array:
        size = size or self.n
        self._launch(kernel, replicates, size, replicates, size, *self.kernel_arguments, *arrays)
        return arrays[-1]
