"""Units dealt to groups, or shuffled, within strata. Replicate 0 is the observed arrangement."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import gammaln

from gpuresample._backend import Array, Backend

from .base import Draws
from .philox import MAX_COUNT, DrawKey
from .selection import SHUFFLING, Stage, selecting_kernel, shuffling_kernel, summing_kernel

#: The most terms whose sums over two groups one kernel keeps in registers.
TWO_GROUP_TERMS = 3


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
            backend.launch(selecting_kernel(backend.tuning.solo_tile), out.shape[0], *arguments)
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
                DrawKey.of(self._key, SHUFFLING + stream, 1),
                self._shuffles[stream],
                units,
            )
            backend.launch(shuffling_kernel(backend.tuning.solo_tile), units.shape[0], *arguments)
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
        kernel = summing_kernel(backend.tuning.solo_tile, table.shape[1])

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
