"""The rows of each leaf, so that a row's neighbours cost their number and not n."""

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._runtime import Runner

from ..layout import CODE_SHIFT, FIELD
from ..predict.traversal import DeviceTrees

FIRST, STOP = range(2)
TILE = 1024


def tile_of(item: int, n: int) -> tuple[int, int, int]:
    """Return an item's tree, and its range of that tree's n places."""
    n_tiles = (n + TILE - 1) // TILE
    tree = item // n_tiles
    start = (item - tree * n_tiles) * TILE
    return tree, start, min(start + TILE, n)


def _index_leaves(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    keys: Array,
    roots: Array,
    members: Array,
    spans: Array,
) -> None:
    n = i64(keys.shape[1])
    tree, start, stop = tile_of(item, n)
    for place in range(start + lane, stop, width):
        leaf = keys[tree, u64(place)] >> CODE_SHIFT
        members[tree, u64(place)] = np.int32(keys[tree, u64(place)] & FIELD)
        if leaf >= 0:
            if place == 0 or keys[tree, u64(place - 1)] >> CODE_SHIFT != leaf:
                spans[u64(roots[tree] + leaf), FIRST] = np.int32(place)
            if place == n - 1 or keys[tree, u64(place + 1)] >> CODE_SHIFT != leaf:
                spans[u64(roots[tree] + leaf), STOP] = np.int32(place + 1)


_INDEX_LEAVES = Kernel(_index_leaves)


class LeafIndex:
    """Leaf l of tree t has the rows ``members[t, FIRST : STOP]``, by ``spans[roots[t] + l]``.

    They are in increasing order. Rows whose leaf is -1 belong to none.
    """

    def __init__(self, leaves: Array, trees: DeviceTrees, runner: Runner) -> None:
        self.backend = backend = runner.backend
        xp, (n_trees, n), n_nodes = backend.xp, leaves.shape, trees.nodes.shape[0] // 2
        backend.require_memory(
            4 * n * n_trees + 8 * n_nodes, "The index of the leaves", "Use fewer rows or trees."
        )
        self.leaves, self.roots = leaves, trees.roots
        self.members = backend.empty((n_trees, n), "int32")
        self.spans = backend.zeros((n_nodes, 2), "int32")

        def index(start: int, stop: int) -> None:
            keys = xp.astype(leaves[start:stop, :], xp.int64) << CODE_SHIFT | backend.arange(0, n)
            arguments = (self.roots[start:], self.members[start:stop, :], self.spans)
            self.launch(
                _INDEX_LEAVES, stop - start, xp.sort(keys, axis=1, stable=False), *arguments
            )

        runner.run(index, n_trees, backend.batch_size(10 * n, 32 * n, large=True))

    def launch(self, kernel: Kernel, n_trees: int, *arguments: Array) -> None:
        """Run a kernel that finds its places with `tile_of`."""
        n = self.leaves.shape[1]
        self.backend.launch(kernel, n_trees * -(-n // TILE), *arguments, lanes=min(n, TILE))

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.roots, self.spans, self.members

    def n_meetings(self) -> float:
        """Count the pairs of rows that share a leaf, over all trees."""
        xp, step, total = self.backend.xp, self.backend.batch_size(1, 16), 0.0
        for start in range(0, self.spans.shape[0], step):
            spans = self.spans[start : min(start + step, self.spans.shape[0]), :]
            sizes = xp.astype(spans[:, STOP] - spans[:, FIRST], xp.float64)
            total += float(xp.sum(sizes * sizes))
        return total
