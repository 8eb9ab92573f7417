"""Grow a batch of trees: large nodes level by level, and then the subtrees of the small ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, i64, solo_kernel, u64
from gpuresample._draws.philox import WORD_BITS, philox
from gpuresample._runtime import Runner, checkpoint

from ..bags.bags import Bags
from ..inputs.targets import FixedWeights, Targets
from ..layout import CHILD, ROW_BITS, SET_WORDS
from ..trees import Trees
from . import levels
from .binning import Binned
from .finishing import finish
from .layout import (
    CLASS_CELLS,
    COUNT_SHIFT,
    LEAF_HIGH,
    LEFT_WEIGHTS,
    NODE_COLUMNS,
    SLOTS,
    START,
    STOP,
    TOTALS,
    Growth,
    Settings,
    Workspace,
)
from .partition import describe_node
from .subtrees import STACK_DEPTH, grow_subtrees

# Temporary bytes per row and tree, and the cost in draws of a row and feature in one level.
_ROW_BYTES = 160
_CELL_COST = 5
# With more classes, going through a histogram costs more than filling it.
_CHEAP_CLASSES = 16
_X_LOG_X = np.arange(4096) * np.log(np.maximum(np.arange(4096), 1))


@dataclass(frozen=True)
class Limits:
    """When a node is split, with sizes in distinct rows."""

    is_entropy: bool
    max_features: int
    max_depth: int
    min_split: int
    min_leaf: int
    min_share: float
    min_decrease: float


@solo_kernel()
def _describe_roots(
    item: int,
    team: Team,
    key: Any,
    first_tree: int,
    offsets: Array,
    roots: Array,
) -> None:
    """Give each tree's root all of its rows, and a random key of its own."""
    low, high, _, _ = philox(u64(first_tree + item), u64(0), u64(0), u64(0), key)
    # No right child starts at the tree's first row m, so the root can be stored at 2m + 1.
    tree_key = i64(high << WORD_BITS | low)
    describe_node(
        roots[item], offsets[item], offsets[item + 1], 2 * offsets[item] + 1, 0, tree_key, item
    )


class Grower:
    def __init__(self, binned: Binned, targets: Targets, bags: Bags, limits: Limits) -> None:
        self._binned, self._targets, self._limits = binned, targets, limits
        self._backend = backend = binned.backend
        self._bags, self._key = bags.on(backend), np.uint64(bags.key)
        self._n_features, self._n_rows = binned.features.ranks.shape
        # A row that is drawn by weight may be drawn more often than its entry can count.
        is_weighted = targets.is_weighted or bags.weights is not None
        self._values = backend.from_host(np.ldexp(targets.values, -targets.exponent))
        self._exact_values = backend.from_host(targets.values)
        self._rows = backend.from_host(np.arange(self._n_rows) | targets.codes << ROW_BITS)
        self._weights = FixedWeights(targets, backend) if is_weighted else None
        with np.errstate(over="ignore", under="ignore"):
            min_decrease = np.ldexp(
                limits.min_decrease, 0 if targets.n_classes else -2 * targets.exponent
            )
        self._settings = Settings(
            n_classes=targets.n_classes,
            is_entropy=limits.is_entropy,
            is_weighted=is_weighted,
            has_categories=binned.has_categories,
            max_features=limits.max_features,
            max_depth=limits.max_depth,
            min_split=max(limits.min_split, 2 * limits.min_leaf),
            min_leaf=limits.min_leaf,
            min_share=float(limits.min_share),
            # Slightly less, so that rounding does not lose a decrease that is exactly the limit.
            min_decrease=float(min_decrease) * (1 - 1e-8),
            x_log_x=backend.from_host(_X_LOG_X),
        )
        # A subtree cannot be interrupted, so the more features and classes, the smaller it must be.
        self._row_cost = limits.max_features * max(1, targets.n_classes / _CHEAP_CLASSES)
        self._subtree_rows = min(
            backend.tuning.subtree_rows, backend.batch_size(cost=self._row_cost)
        )
        self._cells = max(2, 1 + targets.n_classes * (limits.is_entropy or targets.n_classes > 2))

    def grow(self, runner: Runner, trees: range, add: Callable[[int, Trees, Any], None]) -> None:
        """Hand each batch's first number, trees and importances to ``add``, in any order."""

        def grow_batch(start: int, stop: int) -> None:
            add(trees[start], *self._grow_batch(trees[start], trees.start + stop))

        cost = 10 * _CELL_COST * self._n_rows * (self._limits.max_features + 2)
        batch = self._backend.batch_size(
            cost=cost, n_bytes=(_ROW_BYTES + self._limits.max_features) * self._n_rows, large=True
        )
        runner.run(grow_batch, len(trees), min(batch, max(1, CHILD // self._n_rows)), label="trees")

    def _grow_batch(self, first: int, stop: int) -> tuple[Trees, np.ndarray]:
        backend, xp = self._backend, self._backend.xp
        growth = self._plant(first, stop)
        waiting = backend.empty((stop - first, NODE_COLUMNS), "int64")
        backend.launch(_describe_roots, stop - first, self._key, first, growth.offsets, waiting)
        small = []
        while True:
            small.append(waiting)
            (large,) = xp.nonzero(_sizes(waiting) > self._subtree_rows)
            if large.shape[0] == 0:
                break
            waiting = self._grow_level(growth, xp.take(waiting, large, axis=0))
        sizes = _sizes(waiting := xp.concat(small))
        (roots,) = xp.nonzero((sizes > 0) & (sizes <= self._subtree_rows))
        self._grow_subtrees(growth, xp.take(waiting, roots, axis=0))
        return finish(growth, self._binned, self._exact_values, self._settings)

    def _plant(self, first: int, stop: int) -> Growth:
        backend, xp = self._backend, self._backend.xp
        counts = self._bags.counts(first, stop)
        weights = xp.astype(counts, xp.int64) if self._weights is None else self._weights(counts)
        is_in_bag = weights > 0
        everyone = (weights if self._weights is None else xp.zeros_like(weights)) << COUNT_SHIFT
        everyone |= self._rows
        (places,) = xp.nonzero(xp.reshape(is_in_bag, (-1,)))
        capacity = places.shape[0]
        entries = backend.empty((2, capacity), "int64")
        entries[0, :] = xp.take(xp.reshape(everyone, (-1,)), places)
        return Growth(
            offsets=xp.searchsorted(places, self._n_rows * backend.arange(0, stop - first + 1)),
            entries=entries,
            weights=backend.zeros((1, 1), "int64") if self._weights is None else weights,
            tree_weights=xp.sum(weights, axis=1),
            targets=self._values,
            amounts=backend.empty(2 * capacity, "int64"),
            slots=backend.empty((self._limits.max_features, capacity), "uint8"),
            nodes=backend.zeros((2 * capacity, 2)),
            splits=backend.empty(
                (capacity, SET_WORDS if self._binned.has_categories else 2), "int64"
            ),
            leaves=backend.empty((capacity, LEAF_HIGH + 1), "int64"),
        )

    def _workspace(self, count: int, choices: tuple[int, ...]) -> Workspace:
        zeros, n_classes = self._backend.zeros, self._targets.n_classes
        return Workspace(
            sums=zeros((count, TOTALS + 2 + 2 * n_classes), "uint64"),
            states=zeros((count, CLASS_CELLS + n_classes + self._n_features), "int64"),
            histograms=zeros((count, *choices, SLOTS * self._cells), "uint64"),
            bests=zeros((count, *choices, LEFT_WEIGHTS + self._cells), "int64"),
        )

    def _nodes_that_fit(self, choices: int) -> int:
        cells = self._n_features + choices * (SLOTS * self._cells + LEFT_WEIGHTS + self._cells)
        return self._backend.batch_size(n_bytes=16 * cells, large=True)

    def _grow_subtrees(self, growth: Growth, roots: Array) -> None:
        backend, count = self._backend, roots.shape[0]
        teams = min(count, backend.tuning.solo_teams, self._nodes_that_fit(1))
        records = self._binned.features, growth, self._settings, self._workspace(teams, ())
        stacks = backend.empty((teams, STACK_DEPTH, NODE_COLUMNS), "int64")
        cost = 10 * _CELL_COST * self._row_cost * growth.entries.shape[1] / max(count, 1)
        step = max(teams, backend.batch_size(cost=cost))
        for start in range(0, count, step):
            checkpoint()
            some = roots[start : min(start + step, count), :]
            backend.launch(grow_subtrees, teams, some, *records, stacks)

    def _grow_level(self, growth: Growth, level: Array) -> Array:
        """Split or finish these nodes; return two rows for each, all zero where it has no child."""
        count, step = level.shape[0], self._nodes_that_fit(self._limits.max_features)
        children = self._backend.zeros((2 * count, NODE_COLUMNS), "int64")
        for start in range(0, count, step):
            checkpoint()
            stop = min(start + step, count)
            self._grow_nodes(growth, level[start:stop, :], children[2 * start : 2 * stop, :])
        return children

    def _grow_nodes(self, growth: Growth, nodes: Array, children: Array) -> None:
        backend, count, choices = self._backend, nodes.shape[0], self._limits.max_features
        binned, settings, work = (
            self._binned.features,
            self._settings,
            self._workspace(count, (choices,)),
        )
        level = levels.Level(
            nodes=nodes,
            teams=max(1, backend.tuning.teams // count),
            ranges=backend.zeros((count, choices, 2), "uint64"),
            gains=backend.empty((count, choices)),
            decreases=backend.empty(count),
        )
        n_teams, everything = count * level.teams, (level, binned, growth, settings, work)
        # Each lane should have several rows, since it ends with atomic additions.
        launch = partial(backend.launch, lanes=growth.entries.shape[1] // (8 * n_teams))
        launch(levels.summarise_level, n_teams, level, growth, settings, work)
        launch(levels.plan_level, count, *everything)
        launch(levels.encode_level, n_teams, *everything)
        launch(levels.fill_level, n_teams, *everything)
        launch(levels.search_level, count * choices, level, binned, settings, work)
        launch(levels.choose_level, count, level, growth, settings, work)
        launch(levels.move_level, n_teams, *everything)
        launch(levels.finish_level, count, *everything, children)


def _sizes(nodes: Array) -> Array:
    return nodes[:, STOP] - nodes[:, START]
