"""Kernels that send rows down fitted trees."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Kernel,
    Team,
    f64,
    i64,
    prefetch,
    solo_kernel,
    team_kernel,
    u64,
)

from ..layout import (
    CHILD,
    FEATURE_SHIFT,
    IS_CATEGORICAL,
    IS_SPLIT,
    LINK,
    MISSING_RIGHT_SHIFT,
    VALUE,
)

_TREES_TOGETHER = 32
# Steps between two looks for the rows that have arrived.
_STEPS = 6
# A team's scratch has four tiles: each row's leaf, and these of the rows that are on their way.
_ROWS, _STARTS, _CELLS = range(1, 4)


class FlatTrees(NamedTuple):
    """`Trees` on a device, with no root after the last."""

    #: The cells of the nodes in one row, read as floats and as integers.
    values: Array
    links: Array
    roots: Array
    sets: Array
    shares: Array

    def only(self, trees: range) -> "FlatTrees":
        return self._replace(roots=self.roots[trees.start : trees.stop])


class RowsToSend(NamedTuple):
    #: Flat, with the two strides below.
    X: Array
    n_rows: int
    row_stride: int
    feature_stride: int
    #: (trees, rows): positive where a tree skips a row. Or empty.
    in_bag: Array
    #: Whether no value is missing, and no split has a set of categories.
    is_plain: int
    #: The rows of a work item. It sends all of them down a tree while that is in the cache.
    span: int


class SparseRows(NamedTuple):
    """Part of a CSR matrix. Its first row starts at the first of these cells."""

    starts: Array
    features: Array
    values: Array


@team_kernel()
def write_cells(item: int, team: Team, rows: SparseRows, wipes: int, dense: Array) -> None:
    """Write a row's cells, or zeros in their places, into a column of a (features, rows) matrix."""
    first = rows.starts[item] - rows.starts[0]
    for at in range(first + team.lane, rows.starts[item + 1] - rows.starts[0], team.width):
        dense[u64(rows.features[u64(at)]), u64(item)] = 0.0 if wipes else rows.values[u64(at)]


def child_for(value: float, threshold: float, link: int, sets: Array) -> int:
    """Return the first cell, in its tree, of the child that a feature's value leads to."""
    goes_right = i64(value > threshold)
    if sets.shape[0] > 0:  # a branch on the node's kind could not be predicted
        by_set = link & IS_CATEGORICAL != 0
        bit = i64(value if by_set & (value == value) else -1.0) + 1
        word = sets[u64(i64(threshold if by_set else 0.0)), u64(bit >> 6)]
        goes_right = ~word >> (bit & 63) & 1 if by_set else goes_right
    return (link + (goes_right if value == value else link >> MISSING_RIGHT_SHIFT & 1)) & CHILD


def _step(
    cell: int, start: int, stride: int, root: int, X: Array, trees: FlatTrees, is_plain: bool
) -> int:
    """Take the row at ``X[start::stride]`` from a node's first cell to the next one's."""
    link = trees.links[u64(cell + LINK)]
    value = X[u64(start + stride * (link >> FEATURE_SHIFT))]
    threshold = trees.values[u64(cell + VALUE)]
    child = (link + i64(value > threshold)) & CHILD
    if not is_plain:
        child = child_for(value, threshold, link, trees.sets)
    prefetch(trees.links, root + child)
    return root + child


def _advance(
    team: Team, tile: int, count: int, root: int, rows: RowsToSend, trees: FlatTrees, is_plain: bool
) -> None:
    """All rows take a step before any takes the next, so that a CPU overlaps their loads."""
    for _ in range(_STEPS):
        for place in range(team.lane, count, team.width):
            cell = team.scratch[u64(_CELLS * tile + place)]
            start = team.scratch[u64(_STARTS * tile + place)]
            team.scratch[u64(_CELLS * tile + place)] = _step(
                cell, start, rows.feature_stride, root, rows.X, trees, is_plain
            )


def _descend(
    team: Team, tile: int, first: int, stop: int, rows: RowsToSend, trees: FlatTrees, tree: int
) -> None:
    """Put the first cell of each row's leaf in ``scratch[row - first]``, or -1 if it is skipped."""
    scratch = team.scratch
    root = 2 * trees.roots[tree]
    count = team.lane
    for row in range(first + team.lane, stop, team.width):
        scratch[u64(row - first)] = -1
        scratch[u64(_ROWS * tile + count)] = row - first
        scratch[u64(_STARTS * tile + count)] = row * rows.row_stride
        scratch[u64(_CELLS * tile + count)] = root
        count += team.width * i64(rows.in_bag.shape[0] == 0 or rows.in_bag[tree, u64(row)] == 0)
    while count > team.lane:
        if rows.is_plain:  # two calls, so that each is compiled for its constant
            _advance(team, tile, count, root, rows, trees, True)
        else:
            _advance(team, tile, count, root, rows, trees, False)
        kept = team.lane
        for place in range(team.lane, count, team.width):
            own = scratch[u64(_ROWS * tile + place)]
            start = scratch[u64(_STARTS * tile + place)]
            cell = scratch[u64(_CELLS * tile + place)]
            is_split = trees.links[u64(cell + LINK)] & IS_SPLIT
            scratch[u64(own)] = cell
            scratch[u64(_ROWS * tile + kept)] = own
            scratch[u64(_STARTS * tile + kept)] = start
            scratch[u64(_CELLS * tile + kept)] = cell
            kept += team.width * is_split
        count = kept


def _add_own(value: float, scale: float, n_classes: int, total: Array) -> bool:
    """Add what a leaf itself holds, and tell whether it refers to class shares instead."""
    total[u64(total.shape[0] - 1)] += 1.0
    if n_classes == 0:
        total[0] += value * scale  # a power of two, so fusing changes nothing
        return False
    total[u64(min(i64(value), n_classes))] += f64(i64(value) < n_classes)
    return i64(value) >= n_classes


def _add_shares(leaf: int, shares: Array, total: Array) -> None:
    total[0] += shares[u64(leaf), 0]  # there are two classes at least, and mostly no more
    total[1] += shares[u64(leaf), 1]
    for column in range(2, shares.shape[1]):
        total[u64(column)] += shares[u64(leaf), u64(column)]


def add_leaf(value: float, scale: float, shares: Array, total: Array) -> None:
    """Add a leaf's prediction to a row's total, whose last cell counts the trees."""
    if _add_own(value, scale, i64(shares.shape[1]), total):
        _add_shares(i64(value) - shares.shape[1], shares, total)


@solo_kernel(_TREES_TOGETHER, np.int64)
def add_for_one_row(
    item: int, team: Team, X: Array, n_features: int, trees: FlatTrees, scale: float, totals: Array
) -> None:
    """Add up one row's predictions. Several trees step together, so their loads overlap."""
    cells = team.scratch
    for first in range(0, trees.roots.shape[0], _TREES_TOGETHER):
        count = min(_TREES_TOGETHER, trees.roots.shape[0] - first)
        for tree in range(count):
            cells[tree] = 2 * trees.roots[first + tree]
        moved = 1
        while moved:
            moved = 0
            for tree in range(count):
                child = _step(
                    cells[tree],
                    item * n_features,
                    1,
                    2 * trees.roots[first + tree],
                    X,
                    trees,
                    False,
                )
                moved |= child ^ cells[tree]
                cells[tree] = child
        for tree in range(count):
            value = trees.values[u64(cells[tree] + VALUE)]
            add_leaf(value, scale, trees.shares, totals[item])


@cache
def leaves_kernel(tile: int) -> Kernel:
    @team_kernel(4 * tile, np.int64)
    def find_leaves(
        item: int, team: Team, rows: RowsToSend, trees: FlatTrees, leaves: Array
    ) -> None:
        """Write the leaf that each row reaches in each tree."""
        end = min((item + 1) * rows.span, rows.n_rows)
        for tree in range(leaves.shape[0]):
            for first in range(item * rows.span, end, tile):
                stop = min(first + tile, end)
                _descend(team, tile, first, stop, rows, trees, tree)
                for row in range(first + team.lane, stop, team.width):
                    leaves[tree, u64(row)] = max(
                        (team.scratch[u64(row - first)] >> 1) - trees.roots[tree], -1
                    )

    return find_leaves


@cache
def predictions_kernel(tile: int) -> Kernel:
    @team_kernel(4 * tile, np.int64)
    def add_predictions(
        item: int, team: Team, rows: RowsToSend, trees: FlatTrees, scale: float, totals: Array
    ) -> None:
        """Add each tree's prediction to each row's totals."""
        scratch = team.scratch
        n_classes = i64(trees.shares.shape[1])
        end = min((item + 1) * rows.span, rows.n_rows)
        for tree in range(trees.roots.shape[0]):
            for first in range(item * rows.span, end, tile):
                stop = min(first + tile, end)
                _descend(team, tile, first, stop, rows, trees, tree)
                # Leaves of several classes are listed, since a branch could not be predicted.
                count = team.lane
                for row in range(first + team.lane, stop, team.width):
                    if scratch[u64(row - first)] >= 0:
                        value = trees.values[u64(scratch[u64(row - first)] + VALUE)]
                        is_mixed = _add_own(value, scale, n_classes, totals[u64(row)])
                        if trees.shares.shape[0] > 0:
                            scratch[u64(_ROWS * tile + count)] = row

                            scratch[u64(_CELLS * tile + count)] = i64(value) - n_classes
                            count += team.width * i64(is_mixed)
                for place in range(team.lane, count, team.width):
                    total = totals[u64(scratch[u64(_ROWS * tile + place)])]
                    _add_shares(scratch[u64(_CELLS * tile + place)], trees.shares, total)

    return add_predictions
