"""Turn each feature into the ranks of its distinct values, once per fit."""

from copy import copy

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, i64, team_kernel, tile_of, u8, u64
from gpuresample._runtime import Runner

from .layout import BinnedFeatures
from .slots import slot_of, window_over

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
    window = window_over(1, n_levels[column], True)
    for place in range(start + team.lane, stop, team.width):
        value = ordered[column, u64(place)]
        rank = distinct[column, u64(place)] + 1
        if value != value:
            rank = 0
        elif n_levels[column] < 0:
            rank = i64(value) + 1
        row = u64(order[column, u64(place)])
        ranks[column, row] = np.uint32(rank)
        slots[column, row] = u8(slot_of(rank, window))


class Binned:
    """Ranks of X, their slots in each feature's whole range, and the way back to thresholds."""

    def __init__(self, X: Array, categorical: list[int], runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n, p) = backend.xp, X.shape
        self._X, self._rows = X, None
        ranks = backend.empty((p, n), "uint16" if n <= _SHORT_RANKS else "uint32")
        slots, n_levels = backend.empty((p, n), "uint8"), backend.empty(p, "int64")
        is_categorical = backend.from_host(np.isin(np.arange(p), categorical))
        has_missing = backend.empty(p, "bool")

        def rank_columns(start: int, stop: int) -> None:
            some = slice(start, stop)
            order, ordered = backend.sort_rows(
                backend.to_float64(backend.contiguous(X[:, some].mT))
            )
            is_new = ordered[:, 1:] > ordered[:, :-1]
            distinct = xp.cumulative_sum(xp.astype(is_new, xp.int64), axis=1, include_initial=True)
            n_levels[some], has_missing[some] = distinct[:, -1] + 1, xp.isnan(ordered[:, -1])
            if any(start <= j < stop for j in categorical):
                is_code = is_categorical[some][:, None] & ~xp.isnan(ordered)
                highest = xp.astype(xp.max(xp.where(is_code, ordered, 0.0), axis=1), xp.int64)
                n_levels[some] = xp.where(is_categorical[some], -1 - highest, n_levels[some])
            arguments = order, ordered, distinct, n_levels[some], ranks[some, :], slots[some, :]
            backend.launch(
                _write_ranks, (stop - start) * ceil_div(n, _ROWS_PER_ITEM), *arguments, lanes=n
            )

        runner.run(rank_columns, p, backend.batch_size(cost=30 * n, n_bytes=64 * n, large=True))
        #: As in `BinnedFeatures`, on the host.
        self.n_levels = backend.to_host(n_levels)
        if self.n_levels.max() <= _SHORT_RANKS:  # twice as many then fit the caches
            ranks = xp.astype(ranks, xp.uint16, copy=False)
        slots = xp.reshape(backend.contiguous(slots.mT) if p <= _NARROW else slots, (-1,))
        row_stride, feature_stride = (p, 1) if p <= _NARROW else (1, n)
        flags = bool(xp.any(has_missing)), bool(categorical)
        self.features = BinnedFeatures(ranks, slots, row_stride, feature_stride, n_levels, *flags)

    def only(self, rows: Array) -> "Binned":
        """Return the same of these rows, of a table that is stored row by row."""
        xp, features, twin = self.backend.xp, self.features, copy(self)
        p, n = features.ranks.shape
        slots = xp.reshape(features.slots, (n, p))
        twin._rows, twin.features = (
            rows,
            features._replace(
                ranks=self.backend.contiguous(xp.take(features.ranks, rows, axis=1)),
                slots=xp.reshape(xp.take(slots, rows, axis=0), (-1,)),
            ),
        )
        return twin

    def thresholds(self, features: Array, below: Array, above: Array) -> Array:
        """Return values midway between these rows' values."""
        backend, xp = self.backend, self.backend.xp
        if self._rows is not None:
            below, above = xp.take(self._rows, below), xp.take(self._rows, above)
        low, high = (
            backend.to_float64(backend.take_cells(self._X, rows, features))
            for rows in (below, above)
        )
        middle = low * 0.5 + high * 0.5
        return xp.where((low <= middle) & (middle < high), middle, low)
