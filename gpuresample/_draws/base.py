"""What every way of drawing offers: weights and, for most, indices."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import Kernel, Team, atomic_add, i64, team_kernel, tile_of, u64

from .philox import DrawKey

#: Positions that one work item handles.
SPAN = 1024


@team_kernel()
def _count_indices(item: int, team: Team, indices: Array, counts: Array) -> None:
    """Add one tile of one replicate's listed units to its count of each."""
    place, start, stop = tile_of(item, i64(indices.shape[1]), SPAN)
    drawn = indices[place]
    row = counts[place]
    for position in range(start + team.lane, stop, team.width):
        atomic_add(row, u64(drawn[u64(position)]), 1.0)


@dataclass(frozen=True)
class Draws:
    """Resamples of ``n`` units, by replicate number. Independent samples use different streams."""

    backend: Backend
    n: int
    key: np.uint64
    stream: int

    #: Whether a resample is a list of ``n`` units.
    has_indices: ClassVar[bool] = True

    def indices(self, replicates: Array) -> Array:
        """Return the (len(replicates), n) units of the replicates with these numbers."""
        raise NotImplementedError

    def weights(self, replicates: Array) -> Array:
        """Return each unit's weight, as (len(replicates), n) floats."""
        return self._counted(self.indices(replicates))

    def _counted(self, indices: Array) -> Array:
        counts = self.backend.zeros((indices.shape[0], self.n))
        self._launch(_count_indices, indices, indices.shape[1], indices, counts)
        return counts

    def narrow_weights(self, replicates: Array) -> Array:
        """Return `weights` as bytes, if they can be counted so. Rows may be padded with zeros."""
        return self.weights(replicates)

    def gather(self, values: Array, replicates: Array) -> Array:
        """Resample (..., n) values into (..., len(replicates), n)."""
        xp = self.backend.xp
        flat = xp.take(values, xp.reshape(self.indices(replicates), (-1,)), axis=-1)
        return xp.reshape(flat, (*values.shape[:-1], replicates.shape[0], -1))

    def draw_key(self, n: int) -> DrawKey:
        """Return what a kernel needs to draw numbers below ``n`` from this stream."""
        return DrawKey.of(self.key, self.stream, n)

    def other_key(self, purpose: int) -> np.uint64:
        """Return a key for draws that are independent of these."""
        return np.uint64((int(self.key) + purpose * 0x9E3779B97F4A7C15) % 2**64)

    def _launch(self, kernel: Kernel, replicates: Array, size: int, *arguments: Any) -> None:
        n_items = replicates.shape[0] * ceil_div(size, SPAN)
        self.backend.launch(kernel, n_items, *arguments, lanes=ceil_div(size, 4))
