"""Draws within strata: position i holds a unit from the stratum of unit i."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, i64, team_kernel, u64
from gpuresample._backend.lazy import cached_property

from .base import SPAN, Draws
from .grouping import Grouping
from .philox import DrawKey, scaled_word
from .resampler import TILE, draw_item


class _Strata(NamedTuple):
    #: The units, stratum after stratum.
    members: Array
    #: For each unit, where its stratum starts among the members, and that stratum's size.
    starts: Array
    sizes: Array


@team_kernel(SPAN, np.uint64)
def _write_stratified(
    item: int, team: Team, replicates: Array, words: DrawKey, strata: _Strata, indices: Array
) -> None:
    """Turn a tile of random words into units, each from the stratum of its own position."""
    place, start, length = draw_item(item, team, replicates, i64(indices.shape[1]), words)
    row = indices[place]
    for word in range(4):
        for block in range(team.lane, (length + 3 - word) >> 2, team.width):
            position = start + 4 * block + word
            drawn = team.scratch[u64(block + word * TILE)]
            number = scaled_word(
                drawn, strata.sizes[u64(position)], position, replicates[place], words
            )
            row[u64(position)] = strata.members[u64(strata.starts[u64(position)] + number)]


@dataclass(frozen=True)
class WithinStrata(Draws):
    strata: Grouping

    @cached_property
    def _layout(self) -> _Strata:
        strata = self.strata
        arrays = strata.members, strata.starts[strata.codes], strata.sizes[strata.codes]
        return _Strata(*map(self.backend.from_host, arrays))

    def indices(self, replicates: Array) -> Array:
        out = self.backend.empty((replicates.shape[0], self.n), "int64")
        arguments = replicates, self.draw_key(1), self._layout, out
        self._launch(_write_stratified, replicates, self.n, *arguments)
        return out
