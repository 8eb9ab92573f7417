"""Turn each feature into the ranks of its distinct values, once per fit."""

from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuresample._backend import Array, ceil_div, host
from gpuresample._backend.kernel import Team, i64, team_kernel, tile_of, u8, u64
from gpuresample._runtime import Runner

from ..layout import ROW_BITS, is_short
from .layout import BinnedFeatures
from .slots import slot_of, window_over

_ROWS_PER_ITEM = 4096
_SHORT_RANKS = 0xFFFF
# Up to so many columns, slots are stored row by row, so that a row's lie in a few cache lines.
_NARROW = 256
# A sparse X with this share of cells, or a narrow one, is quicker with a rank for every cell.
_DENSE_ENOUGH = 0.04
# Irregular, so that it does not cancel the repeating binary digits of a decimal.
_NUDGE = np.pi * 1e-9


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

    is_sparse, density = False, 1.0

    def __init__(self, X: Array, categorical: list[int], runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n, p) = backend.xp, X.shape
        self._X, self._rows, self.shape = X, None, (p, n)
        ranks = backend.empty((p, n), "uint16" if n <= _SHORT_RANKS else "uint32")
        slots, n_levels = backend.empty((p, n), "uint8"), backend.empty(p, "int64")
        is_categorical = backend.from_host(np.isin(np.arange(p), categorical))
        has_missing = backend.empty(p, "bool")

        by_column = X.tocsc() if issparse(X) else X

        def columns_of(some: slice) -> Array:
            if issparse(X):
                return backend.from_host(by_column[:, some].T.toarray())
            return backend.contiguous(X[:, some].mT)

        def rank_columns(start: int, stop: int) -> None:
            some = slice(start, stop)
            order, ordered = backend.sort_rows(backend.to_float64(columns_of(some)))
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
        unused = [backend.empty(0, "int64")] * 4
        self.features = BinnedFeatures(
            ranks, slots, row_stride, feature_stride, n_levels, *flags, *unused
        )

    def for_teams(self, n_teams: int) -> BinnedFeatures:
        return self.features

    def only(self, rows: Array) -> "Binned":
        """Return the same of these rows, of a table that is stored row by row."""
        xp, features, twin = self.backend.xp, self.features, copy(self)
        p, n = features.ranks.shape
        slots = xp.reshape(features.slots, (n, p))
        twin.shape = p, rows.shape[0]
        twin._rows, twin.features = (
            rows,
            features._replace(
                ranks=self.backend.contiguous(xp.take(features.ranks, rows, axis=1)),
                slots=xp.reshape(xp.take(slots, rows, axis=0), (-1,)),
            ),
        )
        return twin

    def _values(self, rows: Array, features: Array) -> Array:
        backend = self.backend
        if issparse(self._X):
            return backend.from_host(self._X[backend.to_host(rows), backend.to_host(features)])
        return backend.take_cells(self._X, rows, features)

    def thresholds(self, features: Array, below: Array, above: Array) -> Array:
        """Return values midway between these rows' values."""
        backend, xp = self.backend, self.backend.xp
        if self._rows is not None:
            below, above = xp.take(self._rows, below), xp.take(self._rows, above)
        low, high = (backend.to_float64(self._values(rows, features)) for rows in (below, above))
        middle = low * 0.5 + high * 0.5
        # On an even grid other values lie right there, and their rounding must not pick their side.
        is_exact = is_short(backend.view(low, "int64") | backend.view(high, "int64"))
        middle += xp.where(is_exact, 0.0, (high * 0.5 - low * 0.5) * _NUDGE)
        return xp.where((low <= middle) & (middle < high), middle, low)


class SparseBinned(Binned):
    """The same ranks, of the cells that are not zero. They are found on the host."""

    is_sparse = True

    def __init__(self, X: Any, runner: Runner) -> None:
        self.backend = backend = runner.backend
        (n, p), by_column = X.shape, X.tocsc()
        self._X, self._rows, self.shape, self.density = X, None, (p, n), X.nnz / (n * p)
        lengths = np.diff(by_column.indptr)
        # Each column's zeros are ranked as one more cell.
        (with_zeros,) = np.nonzero(lengths < n)
        columns = np.r_[np.arange(p).repeat(lengths), with_zeros]
        values = np.r_[by_column.data, np.zeros(len(with_zeros))]
        (order,), _ = host.sort_rows(values[None])
        order = order[np.argsort(columns[order].astype(np.min_scalar_type(p)), kind="stable")]
        columns, values = columns[order], values[order]
        is_first = np.r_[True, columns[1:] > columns[:-1]]
        counts = np.cumsum(is_first | np.r_[True, values[1:] > values[:-1]])
        before = counts[is_first] - 1
        self.n_levels = np.diff(before, append=counts[-1])
        ranks = np.empty_like(counts)
        ranks[order] = np.where(np.isnan(values), 0, counts - before[columns])
        zero_ranks = np.ones(p, np.int64)
        zero_ranks[with_zeros] = ranks[X.nnz :]

        by_column.data = ranks[: X.nnz]
        by_row = by_column.tocsr()
        cells = [
            part.indices.astype(np.int64) << ROW_BITS | part.data for part in (by_column, by_row)
        ]
        starts = np.r_[by_column.indptr[:-1], X.nnz + by_row.indptr.astype(np.int64)]
        # A last cell, so that the search in an empty last row has one to read.
        arrays = map(backend.from_host, (np.r_[*cells, 0], starts, zero_ranks, np.empty((0, 0))))
        slots, has_missing = backend.empty(0, "uint8"), bool((ranks == 0).any())
        n_levels = backend.from_host(self.n_levels)
        self.features = BinnedFeatures(None, slots, 0, 0, n_levels, has_missing, False, *arrays)

    def for_teams(self, n_teams: int) -> BinnedFeatures:
        dtype = "uint16" if self.n_levels.max() <= _SHORT_RANKS else "uint32"
        return self.features._replace(ranks=self.backend.empty((n_teams, self.shape[1]), dtype))


def bin_features(X: Any, categorical: list[int], runner: Runner) -> Binned:
    if issparse(X) and X.shape[1] > _NARROW and X.nnz < _DENSE_ENOUGH * X.shape[0] * X.shape[1]:
        return SparseBinned(X, runner)
    return Binned(X, categorical, runner)
