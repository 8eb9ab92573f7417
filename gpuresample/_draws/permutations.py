"""Units dealt out to groups, or shuffled, within strata. Replicate 0 is the observed arrangement.

Selection sampling (Fan et al. 1962) takes a group in one ordered pass: each unit joins it with the
chance of the places left in the group over the units left in the stratum.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Kernel, Team, f64, i64, solo_kernel, u64

from .base import Draws
from .philox import MAX_COUNT, WORD_BITS, DrawKey, draw_tile, scaled_word

#: The most terms whose sums over two groups one kernel keeps in registers.
TWO_GROUP_TERMS = 3
# Streams from this one on shuffle, and earlier ones select.
_SHUFFLING = 1 << 16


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
def _selecting_kernel(tile: int) -> Kernel:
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
def _shuffling_kernel(tile: int) -> Kernel:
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
def _summing_kernel(tile: int, n_terms: int) -> Kernel:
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


def _remaining(strata: np.ndarray) -> np.ndarray:
    """Take sorted codes."""
    return np.cumsum(np.bincount(strata))[strata] - np.arange(len(strata))


def _multinomial(whole: np.ndarray, *parts: np.ndarray) -> float:
    """Multiply the strata's counts of arrangements; infinity if no run could have as many."""
    if gammaln(whole + 1).sum() - sum(gammaln(x + 1).sum() for x in parts) > math.log(
        2 * MAX_COUNT
    ):
        return math.inf
    if not parts:
        return math.prod(map(math.factorial, whole.tolist()))
    return math.prod(map(math.comb, whole.tolist(), parts[0].tolist()))


@dataclass(eq=False)
class Dealing:
    """Each unit's observed group and its stratum. With one group, each stream is shuffled."""

    groups: np.ndarray
    strata: np.ndarray
    n_streams: int
    #: Whether a function may tell the order of a group's units, which is then random too.
    shuffles: bool
    is_exact: bool = False
    _on_devices: dict[Backend, "Dealer"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.order = np.lexsort((self.groups, self.strata))
        self.n_groups, n_strata = int(self.groups.max()) + 1, int(self.strata.max()) + 1
        cells = self.groups * n_strata + self.strata
        #: (groups, strata)
        self.sizes = np.bincount(cells, minlength=self.n_groups * n_strata).reshape(-1, n_strata)
        rest = np.cumsum(self.sizes[::-1], axis=0)[::-1]
        #: The arrangements of each stage.
        self.counts = [
            _multinomial(rest[j], self.sizes[j], rest[j + 1]) for j in range(self.n_groups - 1)
        ]
        self.counts = self.counts or [_multinomial(rest[0])] * self.n_streams

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_devices": {}}

    def draws(self, backend: Backend, key: np.uint64, stream: int) -> "Group":
        if backend not in self._on_devices:
            self._on_devices[backend] = Dealer(self, backend, key)
        return Group(backend, len(self.groups), key, stream, self._on_devices[backend])


class Dealer:
    """What the streams of one device share, so that a replicate is dealt once for all of them."""

    def __init__(self, dealing: Dealing, backend: Backend, key: np.uint64) -> None:
        self._backend, self._key, self._last = backend, key, threading.local()
        self._order, self._sizes = (
            backend.from_host(dealing.order),
            dealing.sizes.sum(axis=1).tolist(),
        )
        groups, strata = dealing.groups[dealing.order], dealing.strata[dealing.order]
        counts = [int(count) if dealing.is_exact else 0 for count in dealing.counts]

        def stage(own: np.ndarray, quotas: np.ndarray, number: int | None) -> Stage:
            ranked = (
                (0, 1) if number is None else (counts[number], max(math.prod(counts[:number]), 1))
            )
            return Stage(backend.from_host(_remaining(own)), backend.from_host(quotas), *ranked)

        self._selections, self._shuffles, self._placings = [], {}, []
        for group in range(dealing.n_groups - 1):
            own = strata[groups >= group]
            self._selections.append(stage(own, np.cumsum(dealing.sizes[group])[own], group))
        for stream in range(dealing.n_streams):
            is_own = groups == min(stream, dealing.n_groups - 1)
            if dealing.n_groups == 1 or (dealing.shuffles and not dealing.is_exact):
                self._shuffles[stream] = stage(
                    strata[is_own], strata[:1], stream if dealing.n_groups == 1 else None
                )
            # A place in a sample gets a unit from the stratum of the one that was observed there.
            placing = np.argsort(dealing.order[is_own])
            self._placings.append(
                None if (np.diff(placing) > 0).all() else backend.from_host(placing)
            )
        self.sums_two_groups = dealing.n_groups == 2 and not dealing.is_exact
        self._tables: list[Array] = []

    def _remembered(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        if getattr(self._last, name, (None,))[0] != key:
            setattr(self._last, name, (key, compute()))
        return getattr(self._last, name)[1]

    def _select(self, replicates: Array) -> list[Array]:
        backend, rest, groups = self._backend, self._order[None, :], []
        for number, (stage, size) in enumerate(zip(self._selections, self._sizes, strict=False)):
            out = backend.empty((replicates.shape[0], rest.shape[1]), "int64")
            arguments = replicates, DrawKey.of(self._key, number, 1), stage, size, rest, out
            backend.launch(_selecting_kernel(backend.tuning.solo_tile), out.shape[0], *arguments)
            groups.append(out[:, :size])
            rest = out[:, size:]
        return [*groups, backend.xp.broadcast_to(rest, (replicates.shape[0], rest.shape[1]))]

    def members(self, replicates: Array, stream: int) -> Array:
        """Return a stream's (replicates, size) units, stratum by stratum."""
        key = self._backend.to_host(replicates).tobytes()
        return self._remembered("groups", key, lambda: self._select(replicates))[
            min(stream, len(self._selections))
        ]

    def in_order(self, replicates: Array, stream: int) -> Array:
        backend, units = self._backend, self.members(replicates, stream)
        if stream in self._shuffles:
            units = backend.contiguous(backend.xp.asarray(units, copy=True))
            arguments = (
                replicates,
                DrawKey.of(self._key, _SHUFFLING + stream, 1),
                self._shuffles[stream],
                units,
            )
            backend.launch(_shuffling_kernel(backend.tuning.solo_tile), units.shape[0], *arguments)
        placing = self._placings[stream]
        return units if placing is None else backend.xp.take(units, placing, axis=1)

    def summing(self, table: Array, group: int) -> Callable[[int, int], Array]:
        """Return what gives a group's (terms, replicates) sums. Equal tables share one pass."""
        backend, xp, ordered = (
            self._backend,
            self._backend.xp,
            self._backend.xp.take(table, self._order, axis=0),
        )
        equal = (x for x in self._tables if x.shape == ordered.shape and xp.all(x == ordered))
        self._tables.append(ordered := next(equal, ordered))
        kernel = _summing_kernel(backend.tuning.solo_tile, table.shape[1])

        def both(start: int, stop: int) -> Array:
            totals = backend.empty((2, table.shape[1], stop - start))
            arguments = DrawKey.of(self._key, 0, 1), self._selections[0], xp.reshape(ordered, (-1,))
            backend.launch(kernel, stop - start, start, *arguments, totals)
            return totals

        return lambda *span: self._remembered(f"sums{id(ordered)}", span, lambda: both(*span))[
            group, ...
        ]


@dataclass(frozen=True)
class Group(Draws):
    """One stream's share of the ``n`` units."""

    dealer: Dealer

    def indices(self, replicates: Array) -> Array:
        return self.dealer.in_order(replicates, self.stream)

    def weights(self, replicates: Array) -> Array:
        return self._counted(self.dealer.members(replicates, self.stream))
