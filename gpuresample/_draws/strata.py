"""Draws within strata: position i holds a unit from the stratum of unit i."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._backend.lazy import cached_property

from .base import SPAN, Draws
from .grouping import Grouping
from .philox import LOW_WORD, WORD_BITS, redraw
from .resampler import TILE, draw_item


def _write_stratified(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    replicates: Array,
    stream: int,
    key: Any,
    firsts: Array,
    sizes: Array,
    members: Array,
    indices: Array,
) -> None:
    # Draws below 1 are the random words themselves.
    place, start, length = draw_item(
        item, lane, width, scratch, replicates, i64(sizes.shape[0]), stream, key, 1, u64(0)
    )
    row = indices[place]
    for word in range(4):
        for block in range(lane, (length + 3 - word) >> 2, width):
            position = u64(start + 4 * block + word)
            size = sizes[position]
            product = scratch[u64(block + word * TILE)] * u64(size)
            if (product & LOW_WORD) < u64(size):  # rarely true, and spares a division
                limit = (LOW_WORD + u64(1)) % u64(size)
                if (product & LOW_WORD) < limit:
                    number = (start >> 2) + block
                    product = redraw(number, word, replicates[place], stream, key, size, limit)
            row[position] = members[u64(firsts[position]) + (product >> WORD_BITS)]


_WRITE_STRATIFIED = Kernel(_write_stratified, SPAN, np.uint64)


@dataclass(frozen=True)
class WithinStrata(Draws):
    strata: Grouping

    @cached_property
    def _layout(self) -> list[Array]:
        strata = self.strata
        arrays = strata.starts[strata.codes], strata.sizes[strata.codes], strata.members
        return list(map(self.backend.from_host, arrays))

    def indices(self, replicates: Array) -> Array:
        out = self.backend.empty((replicates.shape[0], self.n), "int64")
        arguments = replicates, self.stream, self.key, *self._layout, out
        self._launch(_WRITE_STRATIFIED, replicates, self.n, *arguments)
        return out
