"""Turn each feature into the ranks of its distinct values, once per fit."""

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, i64, team_kernel, tile_of, u8, u64
from gpuresample._runtime import Runner

from .layout import BinnedFeatures
from .slots import slot_of, stretch_for

_ROWS_PER_ITEM = 4096
_SHORT_RANKS = 0xFFFF
# Up to so many columns, slots are stored row by row, so that a row's lie in a few cache lines.
_NARROW = 256


@team_kernel()
def _write_ranks(
    item: int,
    team: Team,
    order: Array,
    ordered: Array,
    distinct: Array,
    n_levels: Array,
    ranks: Array,
    slots: Array,
) -> None:
    """Scatter ranks from sorted order. A category's rank comes from its number."""
    column, start, stop = tile_of(item, i64(order.shape[1]), _ROWS_PER_ITEM)
    stretch = stretch_for(1, n_levels[column])
    for place in range(start + team.lane, stop, team.width):
        value = ordered[column, u64(place)]
        rank = distinct[column, u64(place)] + 1
        if value != value:
            rank = 0
        elif n_levels[column] < 0:
            rank = i64(value) + 1
        row = u64(order[column, u64(place)])
        ranks[column, row] = np.uint32(rank)
        slots[column, row] = u8(slot_of(rank, 1, stretch))


class Binned:
    """Ranks of X, their slots in each feature's whole range, and the way back to thresholds."""

    def __init__(self, X: Array, categorical: list[int], runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n, p) = backend.xp, X.shape
        self._X = X
        ranks = backend.empty((p, n), "uint16" if n <= _SHORT_RANKS else "uint32")
        slots = backend.empty((p, n), "uint8")
        is_categorical = np.zeros(p, bool)
        is_categorical[categorical] = True
        all_levels = backend.from_host(-is_categorical.astype(np.int64))
        self.has_categories = bool(categorical)

        def rank_columns(start: int, stop: int) -> None:
            columns = backend.to_float64(backend.contiguous(X[:, start:stop].mT))
            order, ordered = backend.sort_rows(columns)
            del columns
            is_new = ordered[:, 1:] > ordered[:, :-1]
            distinct = xp.cumulative_sum(xp.astype(is_new, xp.int64), axis=1, include_initial=True)
            n_levels = xp.where(all_levels[start:stop] < 0, -1, distinct[:, -1] + 1)
            all_levels[start:stop] = n_levels
            arguments = (
                order,
                ordered,
                distinct,
                n_levels,
                ranks[start:stop, :],
                slots[start:stop, :],
            )
            backend.launch(
                _write_ranks, (stop - start) * ceil_div(n, _ROWS_PER_ITEM), *arguments, lanes=n
            )

        runner.run(rank_columns, p, backend.batch_size(cost=30 * n, n_bytes=64 * n, large=True))
        if int(xp.max(all_levels)) <= _SHORT_RANKS:  # twice as many then fit the caches
            ranks = xp.astype(ranks, xp.uint16, copy=False)
        slots = xp.reshape(backend.contiguous(slots.mT) if p <= _NARROW else slots, (-1,))
        row_stride, feature_stride = (p, 1) if p <= _NARROW else (1, n)
        self.features = BinnedFeatures(ranks, slots, row_stride, feature_stride, all_levels)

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
