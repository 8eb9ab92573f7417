"""One sample's resamples, as row indices or as counts per row."""

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import (
    Kernel,
    Team,
    atomic_add,
    barrier,
    clear_tally,
    read_tally,
    tally,
    team_kernel,
    tile_of,
    u64,
)

from .base import SPAN, Draws
from .philox import DrawKey, draw_tile, drawn_row

# Philox blocks of one work item.
TILE = SPAN // 4
# Words of eight counts that one team can keep to itself.
_OWN_WORDS = 4096


def draw_item(
    item: int, team: Team, replicates: Array, size: int, draw: DrawKey
) -> tuple[int, int, int]:
    """Draw an item's tile; return its place in the batch, its first position and its length."""
    place, start, stop = tile_of(item, size, SPAN)
    draw_tile(team, TILE, start >> 2, (stop - start + 3) >> 2, replicates[place], draw)
    return place, start, stop - start


def _in_order(team: Team) -> tuple[int, int, int, int]:
    """Share out a drawn tile so that neighbouring lanes write neighbouring positions.

    Return the lane's first block and its step, and the same for the four words of a block.
    """
    barrier()
    shift = 2 if team.width >= 4 else 0
    return team.lane >> shift, team.width >> shift, team.lane & ((1 << shift) - 1), 1 << shift


@team_kernel(SPAN, np.uint64)
def _write_indices(
    item: int, team: Team, replicates: Array, size: int, draw: DrawKey, indices: Array
) -> None:
    """Write one tile of one replicate's drawn rows."""
    place, start, length = draw_item(item, team, replicates, size, draw)
    row = indices[place]
    first_block, block_step, first_word, word_step = _in_order(team)
    for block in range(first_block, length >> 2, block_step):
        for word in range(first_word, 4, word_step):
            row[u64(start + 4 * block + word)] = drawn_row(team, TILE, block, word)
    for word in range(team.lane, length & 3, team.width):
        row[u64(start + (length & ~3) + word)] = drawn_row(team, TILE, length >> 2, word)


@team_kernel(SPAN, np.uint64)
def _gather_rows(
    item: int,
    team: Team,
    replicates: Array,
    size: int,
    draw: DrawKey,
    values: Array,
    gathered: Array,
) -> None:
    """Copy each column's values at one tile of one replicate's drawn rows."""
    place, start, length = draw_item(item, team, replicates, size, draw)
    first_block, block_step, first_word, word_step = _in_order(team)
    for column in range(values.shape[0]):
        source = values[column]
        row = gathered[column][place]
        for block in range(first_block, length >> 2, block_step):
            for word in range(first_word, 4, word_step):
                row[u64(start + 4 * block + word)] = source[drawn_row(team, TILE, block, word)]
        for word in range(team.lane, length & 3, team.width):
            last = drawn_row(team, TILE, length >> 2, word)
            row[u64(start + (length & ~3) + word)] = source[last]


@team_kernel(SPAN, np.uint64)
def _count_rows(
    item: int, team: Team, replicates: Array, size: int, draw: DrawKey, counts: Array
) -> None:
    """Add one tile of one replicate's draws to its count of each row."""
    place, _, length = draw_item(item, team, replicates, size, draw)
    row = counts[place]
    for word in range(4):
        for block in range(team.lane, (length + 3 - word) >> 2, team.width):
            # Whole numbers add exactly, so the order of the atomics does not matter.
            atomic_add(row, drawn_row(team, TILE, block, word), 1.0)


@team_kernel(SPAN, np.uint64, n_tallies=_OWN_WORDS)
def _count_bytes_alone(
    item: int, team: Team, replicates: Array, draw: DrawKey, words: Array
) -> None:
    """Count all of one replicate's draws in the team's own memory, eight rows to a word."""
    n_tiles = ceil_div(draw.n, SPAN)
    for tile in range(n_tiles):
        _, _, length = draw_item(item * n_tiles + tile, team, replicates, draw.n, draw)
        for word in range(4):
            for block in range(team.lane, (length + 3 - word) >> 2, team.width):
                row = drawn_row(team, TILE, block, word)
                tally(team, row >> 3, 1 << 8 * (row & 7))
    barrier()
    for cell in range(team.lane, words.shape[1], team.width):
        words[item, u64(cell)] = u64(read_tally(team, cell))
        clear_tally(team, cell)


@team_kernel(SPAN, np.uint64)
def _count_bytes(item: int, team: Team, replicates: Array, draw: DrawKey, words: Array) -> None:
    """Add one tile of one replicate's draws to its counts, eight rows to a word."""
    place, _, length = draw_item(item, team, replicates, draw.n, draw)
    own = words[place]
    for word in range(4):
        for block in range(team.lane, (length + 3 - word) >> 2, team.width):
            row = drawn_row(team, TILE, block, word)
            atomic_add(own, u64(row >> 3), u64(1 << 8 * (row & 7)))


class Resampler(Draws):
    """Draws units independently, with replacement."""

    def indices(self, replicates: Array, size: int | None = None, dtype: str = "int64") -> Array:
        """Return the (len(replicates), size or n) rows of the replicates with these numbers."""
        out = self.backend.empty((replicates.shape[0], size or self.n), dtype)
        return self._fill(_write_indices, replicates, out, size=size)

    def gather(self, values: Array, replicates: Array, size: int | None = None) -> Array:
        """Resample (..., n) values into (..., len(replicates), size or n), storing no indices."""
        xp, columns = self.backend.xp, self.backend.xp.reshape(values, (-1, self.n))
        shape = (replicates.shape[0], size or self.n)
        out = xp.empty((columns.shape[0], *shape), dtype=values.dtype, device=self.backend.device)
        self._fill(_gather_rows, replicates, columns, out, size=size)
        return xp.reshape(out, (*values.shape[:-1], *shape))

    def weights(self, replicates: Array, size: int | None = None) -> Array:
        """Return how often each row occurs among ``size`` draws, as (len(replicates), n) floats."""
        out = self.backend.zeros((replicates.shape[0], self.n))
        return self._fill(_count_rows, replicates, out, size=size)

    def narrow_weights(self, replicates: Array) -> Array:
        """The chance that any row is drawn 256 times is below 1e-490."""
        backend, shape = self.backend, (replicates.shape[0], ceil_div(self.n, 8))
        arguments = replicates, self.draw_key(self.n)
        if shape[1] <= _OWN_WORDS:
            words = backend.empty(shape, "uint64")
            backend.launch(_count_bytes_alone, shape[0], *arguments, words, lanes=self.n // 4)
        else:
            words = backend.zeros(shape, "uint64")
            self._launch(_count_bytes, replicates, self.n, *arguments, words)
        return backend.view(words, "uint8")

    def _fill(
        self, kernel: Kernel, replicates: Array, *arrays: Array, size: int | None = None
    ) -> Array:
        size = size or self.n
        self._launch(kernel, replicates, size, replicates, size, self.draw_key(self.n), *arrays)
        return arrays[-1]
