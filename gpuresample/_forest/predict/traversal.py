"""Send rows down fitted trees."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import Kernel, Team, i64, prefetch, solo_kernel, team_kernel, u64
from gpuresample._runtime import Runner

from ..bags.bags import Bags
from ..layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, LINK, MISSING_RIGHT_SHIFT, VALUE
from ..trees import Trees

# A step down a tree, in the cost of draws, times the usual depth.
DESCENT_COST = 40
_TREES_TOGETHER = 32
_FEW_ROWS = 8


class FlatTrees(NamedTuple):
    """`Trees` on a device, with the cells of ``nodes`` in one row and no root after the last."""

    nodes: Array
    roots: Array
    sets: Array
    shares: Array

    def only(self, trees: range) -> "FlatTrees":
        return self._replace(roots=self.roots[trees.start : trees.stop])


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
    team: Team, tile: int, count: int, X: Array, first: int, trees: FlatTrees, tree: int
) -> None:
    """Walk rows to their leaves, and put each leaf's number in ``scratch[row - first]``.

    The lane's rows are listed in ``scratch[tile + lane : tile + count : width]``. All take one step
    before any takes the next, so that a CPU overlaps their loads and has no branch to mispredict.
    """
    nodes = trees.nodes
    root = trees.roots[tree]
    while count > team.lane:
        kept = team.lane
        for place in range(team.lane, count, team.width):
            row = team.scratch[u64(tile + place)]
            team.scratch[u64(tile + kept)] = row
            kept += team.width * i64(nodes[u64(2 * (root + team.scratch[u64(row)]) + LINK)] >= 0)
        count = kept
        for place in range(team.lane, count, team.width):
            row = team.scratch[u64(tile + place)]
            start = 2 * (root + team.scratch[u64(row)])
            link = i64(nodes[u64(start + LINK)])
            value = X[u64(first + row), u64(link >> FEATURE_SHIFT)]
            team.scratch[u64(row)] = child_for(value, nodes[u64(start + VALUE)], link, trees.sets)


def list_rows(
    team: Team,
    tile: int,
    first: int,
    n_rows: int,
    in_bag: Array,
    tree: int,
) -> int:
    """List the lane's rows for `descend`: those out of the bag, or all if ``in_bag`` is empty.

    The others get the leaf -1. Return where the list ends.
    """
    count = team.lane
    for row in range(team.lane, min(tile, n_rows - first), team.width):
        is_skipped = i64(in_bag.shape[0] > 0 and in_bag[tree, u64(first + row)] > 0)
        team.scratch[u64(row)] = -is_skipped
        team.scratch[u64(tile + count)] = row
        count += team.width * (1 - is_skipped)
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


@solo_kernel(_TREES_TOGETHER, np.int64)
def _add_for_one_row(
    item: int,
    team: Team,
    X: Array,
    trees: FlatTrees,
    scale: float,
    totals: Array,
) -> None:
    """Add up one row's predictions. Several trees step together, so their loads overlap."""
    nodes = trees.nodes
    roots = trees.roots
    for first in range(0, roots.shape[0], _TREES_TOGETHER):
        count = min(_TREES_TOGETHER, roots.shape[0] - first)
        for tree in range(count):
            team.scratch[tree] = 2 * roots[first + tree]
        is_moving = True
        while is_moving:
            is_moving = False
            for tree in range(count):
                link = i64(nodes[u64(team.scratch[tree] + LINK)])
                if link >= 0:
                    value = X[item, u64(link >> FEATURE_SHIFT)]
                    child = child_for(
                        value, nodes[u64(team.scratch[tree] + VALUE)], link, trees.sets
                    )
                    team.scratch[tree] = 2 * (roots[first + tree] + child)
                    prefetch(nodes, team.scratch[tree])
                    is_moving = True
        for tree in range(count):
            add_leaf(nodes[u64(team.scratch[tree] + VALUE)], scale, trees.shares, totals[item])


@cache
def _find_leaves(tile: int) -> Kernel:
    @team_kernel(2 * tile, np.int32)
    def find_leaves(
        item: int, team: Team, X: Array, trees: FlatTrees, in_bag: Array, leaves: Array
    ) -> None:
        """Write the leaf that each row of a tile reaches in each tree."""
        first = item * tile
        for tree in range(leaves.shape[0]):
            count = list_rows(team, tile, first, X.shape[0], in_bag, tree)
            descend(team, tile, count, X, first, trees, tree)
            for row in range(team.lane, min(tile, X.shape[0] - first), team.width):
                leaves[tree, u64(first + row)] = team.scratch[u64(row)]

    return find_leaves


@cache
def _add_predictions(tile: int) -> Kernel:
    @team_kernel(2 * tile, np.int32)
    def add_predictions(
        item: int,
        team: Team,
        X: Array,
        trees: FlatTrees,
        in_bag: Array,
        scale: float,
        totals: Array,
    ) -> None:
        """Add each tree's prediction to the totals of a tile of rows."""
        first = item * tile
        for tree in range(trees.roots.shape[0]):
            count = list_rows(team, tile, first, X.shape[0], in_bag, tree)
            descend(team, tile, count, X, first, trees, tree)
            for row in range(team.lane, min(tile, X.shape[0] - first), team.width):
                leaf = team.scratch[u64(row)]
                if leaf >= 0:
                    value = trees.nodes[u64(2 * (trees.roots[tree] + leaf) + VALUE)]
                    add_leaf(value, scale, trees.shares, totals[u64(first + row)])

    return add_predictions


class DeviceTrees:
    """Trees where kernels can read them. With ``votes``, each leaf is all for its main class."""

    def __init__(self, trees: Trees, backend: Backend, votes: bool) -> None:
        self.backend, self.votes = backend, votes
        xp, (nodes, roots, sets, shares) = backend.xp, trees.on(backend)
        if votes and shares.shape[0]:
            shares = backend.to_float64(
                xp.argmax(shares, axis=1, keepdims=True) == backend.arange(0, shares.shape[1])
            )
        self.flat = FlatTrees(xp.reshape(nodes, (-1,)), backend.from_host(roots[:-1]), sets, shares)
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
        batch = backend.batch_size(
            cost=DESCENT_COST * n_trees, n_bytes=8 * X.shape[1] + 4 * n_trees, large=True
        )
        runner.run(
            lambda start, stop: work(start, stop, backend.to_float64(X[start:stop, :])),
            X.shape[0],
            max(batch, tile),
            label=label,
        )

    def _launch(self, kernel_for: Callable[[int], Kernel], block: Array, *arguments: Any) -> None:
        tile = self.backend.tuning.descent_rows
        self.backend.launch(
            kernel_for(tile), ceil_div(block.shape[0], tile), block, *arguments, lanes=tile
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
            self._launch(_find_leaves, block, self.flat.only(trees), mask, found)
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
            backend.launch(_add_for_one_row, n, backend.to_float64(X), self.flat, scale, totals)
        elif bags is None:
            self._add(runner, X, range(self.n_trees), None, scale, totals)
        else:
            device_bags, step = (
                bags.on(backend),
                backend.batch_size(n_bytes=(8 if bags.weights is None else 48) * n, large=True),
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
            some = self.flat.only(trees)
            self._launch(_add_predictions, block, some, mask, scale, totals[start:stop, :])

        self._over_rows(runner, X, len(trees), add, "rows" if in_bag is None else None)
