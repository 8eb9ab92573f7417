"""Bags whose rows are drawn by weight, or class by class.

A weight that only multiplies a row's count does nothing in a pure leaf, so it must decide how often
the row is drawn. A heavy row would then be in every bag, and never tested. So each tree first sets
aside a uniform share of the rows, whatever their weights, and draws from the rest.
"""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    f64,
    i64,
    team_kernel,
    tile_of,
    u64,
)
from gpuresample._draws.base import SPAN
from gpuresample._draws.resampler import Resampler

#: Every row is out of bag for at least this share of the trees.
FAIR_SHARE = 0.25
_WORDS, _LARGEST_CHANCE = 1 << 31, 1 << 30
# Apart from each other, and from the stream of uniform bags.
_DRAWS, _SET_ASIDE, _SPARED = range((1 << 31) + 1, (1 << 31) + 4)


class BagWeights(NamedTuple):
    """In whole numbers, so that all devices draw alike."""

    #: (rows,): a row's chance of being drawn, relative to the others of its stratum.
    chances: np.ndarray
    #: (rows,): its class if bags are drawn class by class, and else 0.
    strata: np.ndarray
    #: (strata,): the draws from each.
    sizes: np.ndarray
    #: (rows + 1,): a row that a tree did not draw is out of bag if its random word is below its own
    #: limit. Below the last limit, the tree sets it aside.
    limits: np.ndarray

    @classmethod
    def of(
        cls,
        weights: np.ndarray,
        strata: np.ndarray,
        sizes: np.ndarray,
        *,
        has_groups: bool,
        may_shrink: bool,
    ) -> "BagWeights":
        """With groups, those that a tree does not draw are what it sets aside."""
        chances = np.ceil(weights / weights.max() * _LARGEST_CHANCE).astype(np.int64)
        totals = np.bincount(strata, chances, len(sizes))
        expected = chances * (sizes / np.maximum(totals, 1))[strata]
        missed = np.exp(-expected.max())
        share = 0.0 if has_groups else max(FAIR_SHARE - missed, 0) / (1 - missed)
        if may_shrink:  # in step with the rows, so that each is drawn as often as before
            sizes = np.ceil(sizes * (1 - share))
        # Bags miss light rows more often than heavy ones. Averaged over more trees, their
        # out-of-bag scores would spread less, and rank apart even on noise. So a light row counts
        # as out of bag in only as many trees as the heaviest does.
        tested = np.where(chances > 0, share + (1 - share) * np.exp(expected - expected.max()), 1)
        limits = (np.r_[tested, share] * _WORDS).astype(np.int64)
        return cls(chances, strata.astype(np.int32), sizes.astype(np.int64), limits)

    def fault(self, n_rows: int) -> str | None:
        """Say why the kernel, which checks no bounds, could not safely draw these; else None."""
        kinds: list[tuple[object, ...]] = [
            (np.int64, (n_rows,)),
            (np.int32, (n_rows,)),
            (np.int64, (self.sizes.size,)),
            (np.int64, (n_rows + 1,)),
        ]
        if any(
            (a.dtype, a.shape) != kind or (a < 0).any() for a, kind in zip(self, kinds, strict=True)
        ):
            return "its bags' weights have the wrong shape or sign"
        is_in_range = (
            self.strata.max() < len(self.sizes)
            and 0 < self.chances.max() <= _LARGEST_CHANCE
            and 0 < self.sizes.sum(dtype=float) <= n_rows
        )
        return None if is_in_range else "its bags' weights are out of range"


class _Candidates(NamedTuple):
    """The rows that can be drawn, stratum after stratum."""

    rows: Array
    #: Where each stratum starts, and the last one ends.
    bounds: Array
    #: The stratum of each draw.
    strata: Array


@team_kernel()
def _count_weighted_draws(
    item: int, team: Team, words: Array, candidates: _Candidates, running: Array, counts: Array
) -> None:
    """Find where each random word falls among the running sums of its stratum's chances."""
    tree, start, stop = tile_of(item, i64(words.shape[1]), SPAN)
    sums = running[tree]
    for draw in range(start + team.lane, stop, team.width):
        place = candidates.bounds[candidates.strata[draw]]
        length = candidates.bounds[candidates.strata[draw] + 1] - place
        total = sums[place + length] - sums[place]
        if total > 0:
            offset = i64((f64(words[tree, draw]) + 0.5) * (f64(total) / _WORDS))
            target = sums[place] + min(offset, total - 1)
            while length > 1:
                half = length >> 1
                place += half * i64(sums[u64(place + half)] <= target)
                length -= half
            atomic_add(counts[tree], candidates.rows[u64(place)], 1.0)


class WeightedDraws:
    def __init__(self, weights: BagWeights, key: np.uint64, backend: Backend) -> None:
        self._backend, self._key, self._set_aside = backend, key, int(weights.limits[-1])
        rows = np.flatnonzero(weights.chances)
        rows = rows[np.argsort(weights.strata[rows], kind="stable")]
        numbers = np.arange(len(weights.sizes) + 1)
        bounds, strata = (
            np.searchsorted(weights.strata[rows], numbers),
            np.repeat(numbers[:-1], weights.sizes),
        )
        self._n_rows, self._limits = len(weights.chances), backend.from_host(weights.limits[:-1])
        self._rows, self._chances, self._bounds, self._strata = map(
            backend.from_host, (rows, weights.chances[rows], bounds, strata)
        )

    def _random(self, n: int, stream: int, trees: Array, size: int) -> Array:
        return Resampler(self._backend, n, self._key, stream).indices(trees, size)

    def _words(self, trees: Array) -> Array:
        """Return a word per tree and row. Four trees rotate one word, so all rows get a turn."""
        words = self._random(_WORDS, _SET_ASIDE, trees >> 2, self._n_rows)
        words += (trees & 3)[:, None] * (_WORDS >> 2)
        return words & (_WORDS - 1)

    def seen(self, trees: Array) -> Array:
        """Return (trees, rows) floats that are zero where a row, with no groups, is out of bag."""
        return self.counts(trees, None) + self._backend.to_float64(
            self._words(trees) >= self._limits
        )

    def counts(self, trees: Array, of_groups: Array | None) -> Array:
        """Return (trees, rows) floats. ``of_groups`` says how often each row's group was drawn."""
        backend, xp, n = self._backend, self._backend.xp, self._rows.shape[0]
        if of_groups is not None:
            copies = xp.astype(xp.take(of_groups, self._rows, axis=1), xp.int64)
        else:
            is_kept = xp.take(self._words(trees) >= self._set_aside, self._rows, axis=1)
            # One row is spared, so that no bag is empty.
            is_kept |= self._random(n, _SPARED, trees, 1) == backend.arange(0, n)
            copies = xp.astype(is_kept, xp.int64)
        copies *= self._chances
        running = xp.cumulative_sum(copies, axis=1, include_initial=True)
        n_draws, counts = self._strata.shape[0], backend.zeros((trees.shape[0], self._n_rows))
        backend.launch(
            _count_weighted_draws,
            trees.shape[0] * ceil_div(n_draws, SPAN),
            self._random(_WORDS, _DRAWS, trees, n_draws),
            _Candidates(self._rows, self._bounds, self._strata),
            running,
            counts,
            lanes=n_draws,
        )
        return counts
