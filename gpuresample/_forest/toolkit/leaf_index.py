"""The rows of each leaf, so that a row's neighbours cost their number and not n."""

from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Kernel, Team, i64, team_kernel, tile_of, u64
from gpuresample._runtime import Runner

from ..layout import ROW_BITS, ROW_MASK
from ..predict.traversal import DeviceTrees

FIRST, STOP = range(2)
TILE = 1024


class LeafLists(NamedTuple):
    """Leaf l of tree t has the rows ``members[t, FIRST:STOP]``, by ``spans[roots[t] + l]``.

    They are in increasing order. Rows whose leaf is -1 belong to none.
    """

    #: (trees, rows): each row's leaf.
    leaves: Array
    roots: Array
    spans: Array
    members: Array

    def only(self, start: int, stop: int) -> "LeafLists":
        """Return those of some trees."""
        some = slice(start, stop)
        return LeafLists(self.leaves[some, :], self.roots[some], self.spans, self.members[some, :])


def first_above(row: int, low: int, high: int, members: Array) -> int:
    """Search increasing ``members[low:high]`` for the first place that is above a number."""
    while low < high:
        middle = (low + high) >> 1
        is_above = members[u64(middle)] > row
        high = middle if is_above else high
        low = low if is_above else middle + 1
    return low


@team_kernel()
def _index_leaves(item: int, team: Team, keys: Array, lists: LeafLists) -> None:
    """Write a tile of a tree's rows, sorted by leaf, and note where each leaf starts and stops."""
    n = i64(keys.shape[1])
    tree, start, stop = tile_of(item, n, TILE)
    for place in range(start + team.lane, stop, team.width):
        leaf = keys[tree, u64(place)] >> ROW_BITS
        lists.members[tree, u64(place)] = np.int32(keys[tree, u64(place)] & ROW_MASK)
        if leaf >= 0:
            if place == 0 or keys[tree, u64(place - 1)] >> ROW_BITS != leaf:
                lists.spans[u64(lists.roots[tree] + leaf), FIRST] = np.int32(place)
            if place == n - 1 or keys[tree, u64(place + 1)] >> ROW_BITS != leaf:
                lists.spans[u64(lists.roots[tree] + leaf), STOP] = np.int32(place + 1)


class LeafIndex:
    """Builds `LeafLists` by sorting each tree's rows by leaf."""

    def __init__(self, leaves: Array, trees: DeviceTrees, runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n_trees, n), n_nodes = backend.xp, leaves.shape, trees.flat.links.shape[0] // 2
        backend.require_memory(
            4 * n * n_trees + 8 * n_nodes, "The index of the leaves", "Use fewer rows or trees."
        )
        spans, members = backend.zeros((n_nodes, 2), "int32"), backend.empty((n_trees, n), "int32")
        self.lists = LeafLists(leaves, trees.flat.roots, spans, members)

        def index(start: int, stop: int) -> None:
            keys = xp.astype(leaves[start:stop, :], xp.int64) << ROW_BITS | backend.arange(0, n)
            keys = xp.sort(keys, axis=1, stable=False)
            self.launch(_index_leaves, stop - start, keys, self.lists.only(start, stop))

        runner.run(index, n_trees, backend.batch_size(cost=10 * n, n_bytes=32 * n, large=True))

    def launch(self, kernel: Kernel, n_trees: int, *arguments: Any) -> None:
        """Run a kernel that finds its places with `tile_of`."""
        n = self.lists.leaves.shape[1]
        self.backend.launch(kernel, n_trees * ceil_div(n, TILE), *arguments, lanes=min(n, TILE))

    def n_meetings(self) -> float:
        """Count the pairs of rows that share a leaf, over all trees."""
        xp, step, total = self.backend.xp, self.backend.batch_size(cost=1, n_bytes=16), 0.0
        n_nodes = self.lists.spans.shape[0]
        for start in range(0, n_nodes, step):
            spans = self.lists.spans[start : min(start + step, n_nodes), :]
            sizes = xp.astype(spans[:, STOP] - spans[:, FIRST], xp.float64)
            total += float(xp.sum(sizes * sizes))
        return total
