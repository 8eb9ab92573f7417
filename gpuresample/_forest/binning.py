"""Turn each feature into 16-bit ranks, once per fit."""

import numpy as np

from .._backend import Array
from .._backend.kernel import Kernel, i64, u64
from .._runtime import Runner
from .layout import CODE_SHIFT, FIELD, MAX_RANK

# Beyond MAX_RANK distinct values, this many at each end keep a rank of their own, so that rare
# extremes can still be split off. The rest share the other ranks evenly.
_TAIL = 8192
_ROWS_PER_ITEM = 4096


def _rank_of(distinct: int, n_distinct: int) -> int:
    """Map a value's place among the distinct ones, from 0, to its rank."""
    if n_distinct <= MAX_RANK or distinct < _TAIL:
        return distinct + 1
    if distinct >= n_distinct - _TAIL:
        return MAX_RANK + 1 - (n_distinct - distinct)
    return _TAIL + 1 + (distinct - _TAIL) * (MAX_RANK - 2 * _TAIL) // (n_distinct - 2 * _TAIL)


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
    end_rows: Array,
) -> None:
    """Scatter ranks from sorted order, and note the rows at both ends of each shared rank."""
    n = order.shape[1]
    parts = (n + _ROWS_PER_ITEM - 1) // _ROWS_PER_ITEM
    column = item // parts
    start = (item - column * parts) * _ROWS_PER_ITEM
    n_distinct = distinct[column, n - 1] + 1
    for place in range(start + lane, min(start + _ROWS_PER_ITEM, n), width):
        row = order[column, u64(place)]
        value = ordered[column, u64(place)]
        rank = _rank_of(distinct[column, u64(place)], n_distinct)
        if value != value:
            rank = 0
        elif n_levels[column] < 0:
            rank = i64(value) + 1
        elif end_rows.shape[1] > 1:
            if place == 0 or _rank_of(distinct[column, place - 1], n_distinct) != rank:
                end_rows[column, rank, 0] = row
            is_last = place == n - 1 or ordered[column, place + 1] != ordered[column, place + 1]
            if is_last or _rank_of(distinct[column, place + 1], n_distinct) != rank:
                end_rows[column, rank, 1] = row
        ranks[column, u64(row)] = np.uint16(rank)


def row_at_end(end: int, feature: int, side: int, end_rows: Array) -> int:
    """Return the row of the least (side 0) or greatest value of an end: a rank with some row."""
    if end_rows.shape[1] > 1:
        return i64(end_rows[feature, end >> CODE_SHIFT, side])
    return end & FIELD


_WRITE_RANKS = Kernel(_write_ranks)


class Binned:
    """Ranks of X, column-major, and the way back from ranks to thresholds."""

    def __init__(self, X: Array, categorical: list[int], runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n, p) = backend.xp, X.shape
        self._X = X
        self.ranks = backend.empty((p, n), "uint16")
        is_categorical = np.zeros(p, bool)
        is_categorical[categorical] = True
        #: Each feature's number of ranks; -1 for a categorical one.
        self.n_levels = backend.from_host(-is_categorical.astype(np.int64))
        self.has_categories = bool(categorical)
        #: (features, ranks, 2) rows of each rank's least and greatest value, if ranks are shared.
        self.end_rows = backend.empty((p, MAX_RANK + 1 if n > MAX_RANK else 1, 2), "int32")

        def rank_columns(start: int, stop: int) -> None:
            columns = backend.to_float64(backend.contiguous(X[:, start:stop].mT))
            order = xp.argsort(columns, axis=1, stable=False)  # NaN last
            ordered = xp.sort(columns, axis=1, stable=False)  # quicker than gathering by the order
            del columns
            is_new = ordered[:, 1:] > ordered[:, :-1]
            distinct = xp.cumulative_sum(xp.astype(is_new, xp.int64), axis=1, include_initial=True)
            n_levels = xp.where(self.n_levels[start:stop] < 0, -1, distinct[:, -1] + 1)
            self.n_levels[start:stop] = n_levels
            outputs = self.ranks[start:stop, :], self.end_rows[start:stop, ...]
            n_items = (stop - start) * -(-n // _ROWS_PER_ITEM)
            backend.launch(
                _WRITE_RANKS, n_items, order, ordered, distinct, n_levels, *outputs, lanes=n
            )

        runner.run(rank_columns, p, backend.batch_size(5 * n, 64 * n, large=True))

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
