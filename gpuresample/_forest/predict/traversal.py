"""Send rows down fitted trees."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Kernel, i64, prefetch, u64
from gpuresample._runtime import Runner

from ..bags.bags import Bags
from ..layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, LINK, MISSING_RIGHT_SHIFT, VALUE
from ..trees import Trees

# A step down a tree, in the cost of draws, times the usual depth.
DESCENT_COST = 40
_TREES_TOGETHER = 32
_FEW_ROWS = 8


def child_for(value: float, threshold: float, link: int, sets: Array) -> int:
    """Return the number, in its tree, of the child that a feature's value leads to."""
    goes_right = i64(value > threshold)
    if value != value:
        goes_right = link >> MISSING_RIGHT_SHIFT & 1
    elif link & IS_CATEGORICAL:
        bit = i64(value) + 1
        goes_right = ~sets[u64(i64(threshold)), u64(bit >> 6)] >> (bit & 63) & 1
    return (link & CHILD) + goes_right


def descend(
    lane: int,
    width: int,
    scratch: Array,
    tile: int,
    count: int,
    X: Array,
    first: int,
    nodes: Array,
    root: int,
    sets: Array,
) -> None:
    """Walk rows to their leaves, and put each leaf's number in ``scratch[row - first]``.

    The lane's rows are listed in ``scratch[tile + lane : tile + count : width]``. All take one step
    before any takes the next, so that a CPU overlaps their loads and has no branch to mispredict.
    """
    while count > lane:
        kept = lane
        for place in range(lane, count, width):
            row = scratch[u64(tile + place)]
            scratch[u64(tile + kept)] = row
            kept += width * i64(nodes[u64(2 * (root + scratch[u64(row)]) + LINK)] >= 0)
        count = kept
        for place in range(lane, count, width):
            row = scratch[u64(tile + place)]
            start = 2 * (root + scratch[u64(row)])
            link = i64(nodes[u64(start + LINK)])
            value = X[u64(first + row), u64(link >> FEATURE_SHIFT)]
            scratch[u64(row)] = child_for(value, nodes[u64(start + VALUE)], link, sets)


def list_rows(
    lane: int,
    width: int,
    scratch: Array,
    tile: int,
    first: int,
    n_rows: int,
    in_bag: Array,
    tree: int,
) -> int:
    """List the lane's rows for `descend`: those out of the bag, or all if ``in_bag`` is empty.

    The others get the leaf -1. Return where the list ends.
    """
    count = lane
    for row in range(lane, min(tile, n_rows - first), width):
        is_skipped = i64(in_bag.shape[0] > 0 and in_bag[tree, u64(first + row)] > 0)
        scratch[u64(row)] = -is_skipped
        scratch[u64(tile + count)] = row
        count += width * (1 - is_skipped)
    return count


def add_leaf(value: float, scale: float, shares: Array, total: Array) -> None:
    """Add a leaf's prediction to a row's total, whose last cell counts the trees."""
    n_classes = shares.shape[1]
    total[u64(total.shape[0] - 1)] += 1.0
    if n_classes == 0:
        total[0] += value * scale  # a power of two, so fusing changes nothing
    elif value < n_classes:
        total[u64(i64(value))] += 1.0
    else:
        for column in range(n_classes):
            total[u64(column)] += shares[i64(value) - n_classes, u64(column)]


def _add_for_one_row(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    X: Array,
    nodes: Array,
    roots: Array,
    sets: Array,
    shares: Array,
    scale: float,
    totals: Array,
) -> None:
    """With too few rows to overlap their loads, step down a few trees together instead."""
    for first in range(0, roots.shape[0], _TREES_TOGETHER):
        count = min(_TREES_TOGETHER, roots.shape[0] - first)
        for tree in range(count):
            scratch[tree] = 2 * roots[first + tree]
        is_moving = True
        while is_moving:
            is_moving = False
            for tree in range(count):
                link = i64(nodes[u64(scratch[tree] + LINK)])
                if link >= 0:
                    value = X[item, u64(link >> FEATURE_SHIFT)]
                    child = child_for(value, nodes[u64(scratch[tree] + VALUE)], link, sets)
                    scratch[tree] = 2 * (roots[first + tree] + child)
                    prefetch(nodes, scratch[tree])
                    is_moving = True
        for tree in range(count):
            add_leaf(nodes[u64(scratch[tree] + VALUE)], scale, shares, totals[item])


_ADD_FOR_ONE_ROW = Kernel(_add_for_one_row, _TREES_TOGETHER, np.int64, solo=True)


@cache
def _kernels(tile: int) -> tuple[Kernel, Kernel]:
    def find_leaves(
        item: int,
        lane: int,
        width: int,
        scratch: Array,
        X: Array,
        nodes: Array,
        roots: Array,
        sets: Array,
        in_bag: Array,
        leaves: Array,
    ) -> None:
        first = item * tile
        for tree in range(leaves.shape[0]):
            count = list_rows(lane, width, scratch, tile, first, X.shape[0], in_bag, tree)
            descend(lane, width, scratch, tile, count, X, first, nodes, roots[tree], sets)
            for row in range(lane, min(tile, X.shape[0] - first), width):
                leaves[tree, u64(first + row)] = scratch[u64(row)]

    def add_predictions(
        item: int,
        lane: int,
        width: int,
        scratch: Array,
        X: Array,
        nodes: Array,
        roots: Array,
        sets: Array,
        in_bag: Array,
        shares: Array,
        scale: float,
        totals: Array,
    ) -> None:
        first = item * tile
        for tree in range(roots.shape[0]):
            count = list_rows(lane, width, scratch, tile, first, X.shape[0], in_bag, tree)
            descend(lane, width, scratch, tile, count, X, first, nodes, roots[tree], sets)
            for row in range(lane, min(tile, X.shape[0] - first), width):
                if scratch[u64(row)] >= 0:
                    value = nodes[u64(2 * (roots[tree] + scratch[u64(row)]) + VALUE)]
                    add_leaf(value, scale, shares, totals[u64(first + row)])

    return Kernel(find_leaves, 2 * tile, np.int32), Kernel(add_predictions, 2 * tile, np.int32)


class DeviceTrees:
    """Trees where kernels can read them. With ``votes``, each leaf is all for its main class."""

    def __init__(self, trees: Trees, backend: Backend, votes: bool) -> None:
        self.backend, self.votes = backend, votes
        shares = trees.shares
        if votes and len(shares):
            shares = (shares.argmax(axis=1)[:, None] == np.arange(shares.shape[1])).astype(float)
        self.nodes, self.roots, self.sets, self.shares = map(
            backend.from_host, (trees.nodes.reshape(-1), trees.roots, trees.sets, shares)
        )
        self.n_trees, self.n_outputs = trees.n_trees, max(1, shares.shape[1])
        self.n_classes = shares.shape[1]
        self._everyone = backend.zeros((0, 0))

    def _over_rows(
        self,
        runner: Runner,
        X: Array,
        n_trees: int,
        work: Callable[[int, int, Array], None],
        label: str | None,
    ) -> None:
        backend, tile = self.backend, self.backend.tuning.descent_rows
        batch = backend.batch_size(DESCENT_COST * n_trees, 8 * X.shape[1] + 4 * n_trees, large=True)
        runner.run(
            lambda start, stop: work(start, stop, backend.to_float64(X[start:stop, :])),
            X.shape[0],
            max(batch, tile),
            label=label,
        )

    def _launch(
        self, which: int, block: Array, roots: Array, in_bag: Array, *outputs: Array
    ) -> None:
        tile = self.backend.tuning.descent_rows
        arguments = (block, self.nodes, roots, self.sets, in_bag, *outputs)
        self.backend.launch(
            _kernels(tile)[which], -(-block.shape[0] // tile), *arguments, lanes=tile
        )

    def leaves(
        self,
        runner: Runner,
        X: Array,
        trees: range | None = None,
        in_bag: Array | None = None,
        label: str | None = None,
    ) -> Array:
        """Return the (trees, rows) int32 leaf numbers; -1 where ``in_bag`` is positive."""
        trees = trees or range(self.n_trees)
        self.backend.require_memory(
            12 * X.shape[0] * len(trees),
            "The leaves of all rows in all trees",
            "Use fewer rows or trees.",
        )
        out = self.backend.empty((len(trees), X.shape[0]), "int32")

        def store(start: int, stop: int, block: Array) -> None:
            found = self.backend.empty((len(trees), stop - start), "int32")
            mask = self._everyone if in_bag is None else in_bag[:, start:stop]
            self._launch(0, block, self.roots[trees.start : trees.stop], mask, found)
            out[:, start:stop] = found

        self._over_rows(runner, X, len(trees), store, label)
        return out

    def predict(self, runner: Runner, X: Array, bags: Bags | None = None) -> Array:
        """Return (rows, outputs) means over the trees; with ``bags``, out of bag, or else NaN."""
        means = self._means(runner, X, bags, 1.0)
        if bool(self.backend.xp.any(self.backend.xp.isinf(means))):  # leaves near the largest float
            means = self._means(runner, X, bags, 2.0**-40)
        return means

    def _means(self, runner: Runner, X: Array, bags: Bags | None, scale: float) -> Array:
        backend, n = self.backend, X.shape[0]
        totals = backend.zeros((n, self.n_outputs + 1))
        if bags is None and n <= _FEW_ROWS:
            arrays = self.nodes, self.roots[:-1], self.sets, self.shares
            backend.launch(_ADD_FOR_ONE_ROW, n, backend.to_float64(X), *arrays, scale, totals)
        elif bags is None:
            self._add(runner, X, range(self.n_trees), None, scale, totals)
        else:
            device_bags, step = (
                bags.on(backend),
                backend.batch_size(1e-9, (8 if bags.weights is None else 48) * n, large=True),
            )
            for first in range(0, self.n_trees, step):
                trees = range(first, min(first + step, self.n_trees))
                self._add(
                    runner, X, trees, device_bags.seen(trees.start, trees.stop), scale, totals
                )
        with np.errstate(invalid="ignore"):
            return totals[:, :-1] / (totals[:, -1:] * scale)

    def _add(
        self,
        runner: Runner,
        X: Array,
        trees: range,
        in_bag: Array | None,
        scale: float,
        totals: Array,
    ) -> None:
        def add(start: int, stop: int, block: Array) -> None:
            mask = self._everyone if in_bag is None else in_bag[:, start:stop]
            roots = self.roots[trees.start : trees.stop]
            self._launch(1, block, roots, mask, self.shares, scale, totals[start:stop, :])

        self._over_rows(runner, X, len(trees), add, "rows" if in_bag is None else None)
