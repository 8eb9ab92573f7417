"""Turn each feature into the ranks of its distinct values, once per fit."""

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u8, u64
from gpuresample._runtime import Runner

from .slots import slot_of, stretch_for

_ROWS_PER_ITEM = 4096
_SHORT_RANKS = 0xFFFF
# With no more columns, the few cache lines of a row hold all the slots that a node reads from it.
_NARROW = 256


def _write_ranks(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    order: Array,
    ordered: Array,
    distinct: Array,
    n_levels: Array,
    ranks: Array,
    slots: Array,
) -> None:
    """Scatter ranks from sorted order. A category's rank comes from its number."""
    n = order.shape[1]
    parts = (n + _ROWS_PER_ITEM - 1) // _ROWS_PER_ITEM
    column = item // parts
    start = (item - column * parts) * _ROWS_PER_ITEM
    stretch = stretch_for(1, n_levels[column])
    for place in range(start + lane, min(start + _ROWS_PER_ITEM, n), width):
        value = ordered[column, u64(place)]
        rank = distinct[column, u64(place)] + 1
        if value != value:
            rank = 0
        elif n_levels[column] < 0:
            rank = i64(value) + 1
        row = u64(order[column, u64(place)])
        ranks[column, row] = np.uint32(rank)
        slots[column, row] = u8(slot_of(rank, 1, stretch))


_WRITE_RANKS = Kernel(_write_ranks)


class Binned:
    """Ranks of X, their slots in each feature's whole range, and the way back to thresholds."""

    def __init__(self, X: Array, categorical: list[int], runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n, p) = backend.xp, X.shape
        self._X = X
        self.ranks = backend.empty((p, n), "uint16" if n <= _SHORT_RANKS else "uint32")
        slots = backend.empty((p, n), "uint8")
        is_categorical = np.zeros(p, bool)
        is_categorical[categorical] = True
        #: Each feature's number of ranks; -1 for a categorical one.
        self.n_levels = backend.from_host(-is_categorical.astype(np.int64))
        self.has_categories = bool(categorical)

        def rank_columns(start: int, stop: int) -> None:
            columns = backend.to_float64(backend.contiguous(X[:, start:stop].mT))
            order, ordered = backend.sort_rows(columns)
            del columns
            is_new = ordered[:, 1:] > ordered[:, :-1]
            distinct = xp.cumulative_sum(xp.astype(is_new, xp.int64), axis=1, include_initial=True)
            n_levels = xp.where(self.n_levels[start:stop] < 0, -1, distinct[:, -1] + 1)
            self.n_levels[start:stop] = n_levels
            arguments = (
                order,
                ordered,
                distinct,
                n_levels,
                self.ranks[start:stop, :],
                slots[start:stop, :],
            )
            backend.launch(
                _WRITE_RANKS, (stop - start) * -(-n // _ROWS_PER_ITEM), *arguments, lanes=n
            )

        runner.run(rank_columns, p, backend.batch_size(30 * n, 64 * n, large=True))
        if int(xp.max(self.n_levels)) <= _SHORT_RANKS:  # twice as many then fit the caches
            self.ranks = xp.astype(self.ranks, xp.uint16, copy=False)
        #: Flat, with the strides of a row and of a feature.
        self.slots = xp.reshape(backend.contiguous(slots.mT) if p <= _NARROW else slots, (-1,))
        self.strides = (p, 1) if p <= _NARROW else (1, n)

    def thresholds(self, features: Array, below: Array, above: Array) -> Array:
        """Return values midway between these rows' values; where ``above`` is -1, the largest."""
        backend, xp = self.backend, self.backend.xp
        low, high = (
            backend.to_float64(backend.take_cells(self._X, rows, features))
            for rows in (below, above)
        )
        middle = low / 2 + high / 2
        middle = xp.where((low <= middle) & (middle < high), middle, low)
        return xp.where(above < 0, float(np.finfo(np.float64).max), middle)
