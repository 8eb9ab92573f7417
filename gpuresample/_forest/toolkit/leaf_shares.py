"""A row's predictive distribution: each tree spreads a share of 1 over its leaf's in-bag rows.

The training rows are sorted by target, so each leaf lists its rows in the order of their targets.
"""

from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Kernel,
    Team,
    f64,
    i64,
    solo_kernel,
    team_kernel,
    tile_of,
    u64,
)
from gpuresample._runtime import Runner

from ..layout import ROW_MASK
from .leaf_index import FIRST, STOP, TILE, LeafIndex, LeafLists, first_above
from .on_device import ForestOnDevice

_TREE, _LOW, _HIGH, _CUT, _START = range(5)
# So that rounding in a sum of shares cannot skip a row at which it is exactly the level.
_SLACK = 1e-9


@team_kernel()
def _accumulate_shares(
    item: int,
    team: Team,
    lists: LeafLists,
    weights: Array,
    shares: Array,
) -> None:
    """Write the running share of each leaf's weight, for the leaves that start in a tile."""
    tree, start, stop = tile_of(item, i64(lists.leaves.shape[1]), TILE)
    for first in range(start + team.lane, stop, team.width):
        leaf = i64(lists.leaves[tree, u64(lists.members[tree, u64(first)])])
        if leaf >= 0 and lists.spans[u64(lists.roots[tree] + leaf), FIRST] == first:
            end = i64(lists.spans[u64(lists.roots[tree] + leaf), STOP])
            total = 0.0
            for place in range(first, end):
                total += weights[tree, u64(lists.members[tree, u64(place)])]
                shares[tree, u64(place)] = total
            for place in range(first, end):
                shares[tree, u64(place)] /= total


def _share_before(place: int, start: int, shares: Array) -> float:
    return shares[u64(max(place - 1, start))] * f64(place > start)


@solo_kernel()
def _sum_shares(
    item: int,
    team: Team,
    lists: LeafLists,
    shares: Array,
    last_rows: Array,
    sums: Array,
) -> None:
    """Sum a query's shares up to each of some rows."""
    for column in range(last_rows.shape[1]):
        total = 0.0
        for tree in range(lists.leaves.shape[0]):
            if lists.leaves[tree, item] >= 0:
                span = lists.spans[u64(lists.roots[tree] + lists.leaves[tree, item])]
                start = i64(span[FIRST])
                cut = first_above(
                    last_rows[item, column], start, i64(span[STOP]), lists.members[tree]
                )
                total += _share_before(cut, start, shares[tree])
        sums[item, column] = total


def _select(target: float, count: int, ranges: Array, members: Array, shares: Array) -> int:
    """Return the first row at which the shares reach the target: quickselect over sorted lists."""
    found = ROW_MASK
    settled = 0.0
    while count > 0:
        pick = ranges[count >> 1]
        pivot = i64(members[u64(pick[_TREE]), u64((pick[_LOW] + pick[_HIGH]) >> 1)])
        total = settled
        for number in range(count):
            one = ranges[u64(number)]
            one[_CUT] = first_above(pivot, one[_LOW], one[_HIGH], members[u64(one[_TREE])])
            total += _share_before(one[_CUT], one[_START], shares[u64(one[_TREE])])
        is_reached = total >= target - _SLACK
        found = pivot if is_reached else found
        kept = 0
        for number in range(count):
            one = ranges[u64(number)]
            tree = one[_TREE]
            start = one[_START]
            low = one[_LOW] if is_reached else one[_CUT]
            high = one[_CUT] if is_reached else one[_HIGH]
            high -= i64(members[u64(tree), u64(max(high - 1, start))] == pivot) & i64(high > low)
            settled += _share_before(low, start, shares[u64(tree)]) * f64(low == high)
            _describe(ranges[u64(kept)], tree, start, low, high)
            kept += i64(low < high)
        count = kept
    return found


def _describe(one: Array, tree: int, start: int, low: int, high: int) -> None:
    one[_TREE] = tree
    one[_START] = start
    one[_LOW] = low
    one[_HIGH] = high


@solo_kernel()
def _select_rows(
    item: int,
    team: Team,
    lists: LeafLists,
    shares: Array,
    workspace: Array,
    targets: Array,
    rows: Array,
) -> None:
    """Find the rows where each query's shares reach its targets. ``lists`` has its leaves."""
    ranges = workspace[item]
    for query in range(item, lists.leaves.shape[1], workspace.shape[0]):
        for column in range(targets.shape[1]):
            count = 0
            for tree in range(lists.leaves.shape[0]):
                if lists.leaves[tree, query] >= 0:
                    span = lists.spans[u64(lists.roots[tree] + lists.leaves[tree, query])]
                    start = i64(span[FIRST])
                    _describe(ranges[u64(count)], i64(tree), start, start, i64(span[STOP]))
                    count += i64(span[STOP] > start)
            rows[query, column] = _select(
                targets[query, column], count, ranges, lists.members, shares
            )


class LeafShares:
    """Takes the training rows' (trees, rows) leaves, and the order of their targets."""

    def __init__(self, loaded: ForestOnDevice, all_leaves: Array, order: np.ndarray) -> None:
        backend, xp, rows = loaded.backend, loaded.backend.xp, loaded.backend.from_host(order)
        n_trees, n = all_leaves.shape
        backend.require_memory(20 * n * n_trees, "The leaves' rows", "Use fewer rows or trees.")
        #: (trees, sorted rows): each training row's leaf where it is out of bag, else -1.
        self.oob_leaves = backend.contiguous(xp.take(all_leaves, rows, axis=1))
        leaves, self._shares = backend.empty((n_trees, n), "int32"), backend.empty((n_trees, n))

        def weights(trees: range) -> Array:
            return xp.take(loaded.bag_weights(trees), rows, axis=1)

        for trees in loaded.batches(32, None):
            some, in_bag = slice(trees.start, trees.stop), weights(trees) > 0
            leaves[some, :] = xp.where(in_bag, self.oob_leaves[some, :], -1)
            in_bag = xp.take(loaded.in_bag(trees) * loaded.weights, rows, axis=1) > 0
            self.oob_leaves[some, :] = xp.where(in_bag, -1, self.oob_leaves[some, :])
        index = LeafIndex(leaves, loaded.trees, loaded.runner)

        def accumulate(start: int, stop: int) -> None:
            outputs = weights(range(start, stop)), self._shares[start:stop, :]
            index.launch(_accumulate_shares, stop - start, index.lists.only(start, stop), *outputs)

        loaded.runner.run(
            accumulate, n_trees, backend.batch_size(cost=10 * n, n_bytes=32 * n, large=True)
        )
        self._lists = index.lists

    def sums(self, runner: Runner, leaves: Array, last_rows: np.ndarray) -> np.ndarray:
        """Return each query's sums of shares up to and with its (queries, k) sorted rows."""
        return self._answer(runner, _sum_shares, leaves, last_rows, "float64")

    def rows(self, runner: Runner, leaves: Array, targets: np.ndarray) -> np.ndarray:
        """Return the sorted rows at which each query's shares reach its (queries, k) sums."""
        return self._answer(runner, _select_rows, leaves, targets, "int64")

    def _answer(
        self, runner: Runner, kernel: Kernel, leaves: Array, questions: np.ndarray, dtype: str
    ) -> Any:
        backend, n_trees = runner.backend, leaves.shape[0]
        asked, out = backend.from_host(questions), backend.empty(questions.shape, dtype)

        def answer(start: int, stop: int) -> None:
            teams, workspace = stop - start, []
            if kernel is _select_rows:
                teams = min(teams, backend.tuning.solo_teams)
                workspace = [backend.empty((teams, n_trees, _START + 1), "int64")]
            arrays = (self._shares, *workspace, asked[start:stop, :], out[start:stop, :])
            backend.launch(
                kernel, teams, self._lists._replace(leaves=leaves[:, start:stop]), *arrays
            )

        batch = backend.batch_size(
            cost=40 * n_trees * questions.shape[1], n_bytes=48 * n_trees, large=True
        )
        runner.run(answer, len(questions), batch, label="rows")
        return backend.to_host(out)
