"""Kernels that select a group of units, or shuffle them.

Selection sampling (Fan et al. 1962) takes a group in one ordered pass: each unit joins it with the
chance of the places left in the group over the units left in the stratum.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, Team, f64, i64, solo_kernel, u64

from .philox import WORD_BITS, DrawKey, draw_tile, scaled_word

# Streams from this one on shuffle, and earlier ones select.
SHUFFLING = 1 << 16


class Stage(NamedTuple):
    """One pass over units that are listed stratum by stratum."""

    #: For each place, the units from there to its stratum's end.
    remaining: Array
    #: For each place, the units to take from its stratum and all earlier ones.
    quotas: Array
    #: To go through all arrangements: those of this stage, and of the stages before it. Else 0.
    arrangements: int
    earlier: int


def _cell(tile: int, step: int) -> Any:
    """Return where `draw_tile` puts the word of a tile's place."""
    return u64((step >> 2) + (step & 3) * tile)


def _draw_words(
    team: Team, tile: int, start: int, count: int, replicate: int, words: DrawKey
) -> None:
    # Rounding up to whole vectors is quicker than drawing the last blocks one by one.
    draw_tile(team, tile, start >> 2, min((count + 31) >> 5 << 3, tile), replicate, words)


def _draw_takings(
    team: Team,
    tile: int,
    start: int,
    count: int,
    replicate: int,
    words: DrawKey,
    stage: Stage,
    n_taken: int,
) -> int:
    """Flag the places of a tile that are taken, and return how many are by then.

    Each chance is right to 2^-32, so no word need be rejected.
    """
    _draw_words(team, tile, start, count * i64(replicate > 0), replicate, words)
    for step in range(count * i64(replicate == 0)):
        team.scratch[_cell(tile, step)] = u64(0)
    for step in range(count):
        drawn = (
            team.scratch[_cell(tile, step)] * u64(stage.remaining[u64(start + step)]) >> WORD_BITS
        )
        taken = i64(n_taken < stage.quotas[u64(start + step)] - i64(drawn))
        team.scratch[_cell(tile, step)] = u64(taken)
        n_taken += taken
    return n_taken


@cache
def selecting_kernel(tile: int) -> Kernel:
    @solo_kernel(4 * tile, np.uint64)
    def select_units(
        item: int,
        team: Team,
        replicates: Array,
        words: DrawKey,
        stage: Stage,
        size: int,
        units: Array,
        out: Array,
    ) -> None:
        """List the ``size`` units that one replicate takes, and then the others."""
        own = units[min(item, i64(units.shape[0]) - 1)]
        row = out[item]
        ranked = stage.arrangements
        rank = replicates[item] // stage.earlier % max(ranked, 1)
        n_taken = 0

        left = 0
        right = size
        for start in range(0, row.shape[0], 4 * tile):
            count = min(4 * tile, i64(row.shape[0]) - start)
            if stage.arrangements == 0:
                n_taken = _draw_takings(
                    team, tile, start, count, replicates[item], words, stage, n_taken
                )
            else:
                for step in range(count):  # the arrangements that take a unit are ranked first
                    needed = stage.quotas[start + step] - n_taken

                    taking = i64(u64(ranked) * u64(needed) // u64(stage.remaining[start + step]))
                    team.scratch[_cell(tile, step)] = u64(rank < taking)
                    n_taken += i64(rank < taking)
                    ranked = taking if rank < taking else ranked - taking
                    rank -= 0 if rank < taking else taking
            for step in range(count):
                taken = i64(team.scratch[_cell(tile, step)])
                row[u64(right + (left - right) * taken)] = own[u64(start + step)]
                left += taken
                right += 1 - taken

    return select_units


@cache
def shuffling_kernel(tile: int) -> Kernel:
    @solo_kernel(4 * tile, np.uint64)
    def shuffle_units(
        item: int, team: Team, replicates: Array, words: DrawKey, stage: Stage, units: Array
    ) -> None:
        """Shuffle one replicate's units in place, by Fisher and Yates."""
        row = units[item]
        ranked = stage.arrangements
        rank = replicates[item] // stage.earlier % max(ranked, 1)
        for start in range(0, row.shape[0], 4 * tile):
            count = min(4 * tile, i64(row.shape[0]) - start)
            if stage.arrangements == 0:
                _draw_words(team, tile, start, count, replicates[item], words)
                for step in range(count):
                    word = team.scratch[_cell(tile, step)]
                    size = stage.remaining[u64(start + step)]
                    drawn = scaled_word(word, size, start + step, replicates[item], words)
                    team.scratch[_cell(tile, step)] = u64(drawn * i64(replicates[item] > 0))
            else:
                for step in range(count):
                    ranked //= stage.remaining[start + step]
                    team.scratch[_cell(tile, step)] = u64(rank // ranked)
                    rank %= ranked
            for step in range(count):
                other = u64(start + step) + team.scratch[_cell(tile, step)]
                unit = row[other]
                row[other] = row[u64(start + step)]
                row[u64(start + step)] = unit

    return shuffle_units


def _added(value: float, taken: float, first: float, second: float) -> tuple[float, float]:
    """Add a value to one of two sums, with no branch. The product is exact."""
    return first + value * taken, second + (value - value * taken)


@cache
def summing_kernel(tile: int, n_terms: int) -> Kernel:
    @solo_kernel(4 * tile, np.uint64)
    def sum_two_groups(
        item: int,
        team: Team,
        first_replicate: int,
        words: DrawKey,
        stage: Stage,
        table: Array,
        totals: Array,
    ) -> None:
        """Sum the terms of the units that one replicate takes, and of the others."""
        n_taken = 0

        a0 = 0.0
        b0 = 0.0
        a1 = 0.0
        b1 = 0.0
        a2 = 0.0
        b2 = 0.0
        for start in range(0, stage.quotas.shape[0], 4 * tile):
            count = min(4 * tile, i64(stage.quotas.shape[0]) - start)
            n_taken = _draw_takings(
                team, tile, start, count, first_replicate + item, words, stage, n_taken
            )
            for step in range(count):
                taken = f64(i64(team.scratch[_cell(tile, step)]))
                a0, b0 = _added(table[u64((start + step) * n_terms)], taken, a0, b0)
                if n_terms > 1:
                    a1, b1 = _added(table[u64((start + step) * n_terms + 1)], taken, a1, b1)
                if n_terms > 2:
                    a2, b2 = _added(table[u64((start + step) * n_terms + 2)], taken, a2, b2)
        for term in range(n_terms):
            totals[0, term, item] = a0 if term == 0 else a1 if term == 1 else a2
            totals[1, term, item] = b0 if term == 0 else b1 if term == 1 else b2

    return sum_two_groups
