"""Grow a batch of trees: large nodes level by level, and then the subtrees of the small ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._draws.philox import WORD_BITS, philox
from gpuresample._runtime import Runner, checkpoint

from ..bags.bags import Bags
from ..inputs.targets import FixedWeights, Targets
from ..layout import (
    CHILD,
    CLASS_CELLS,
    CODE_SHIFT,
    COUNT_SHIFT,
    LEAF_HIGH,
    LEFT_WEIGHTS,
    NODE_COLUMNS,
    SET_WORDS,
    SLOTS,
    START,
    STOP,
    TOTALS,
)
from ..trees import Trees
from . import levels
from .binning import Binned
from .finishing import Growth, finish
from .partition import describe_node
from .subtrees import GROW_SUBTREES, STACK_DEPTH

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


def _describe_roots(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    key: Any,
    first_tree: int,
    offsets: Array,
    roots: Array,
) -> None:
    low, high, _, _ = philox(u64(first_tree + item), u64(0), u64(0), u64(0), key)
    # No split is named after a tree's first row, so that name's odd place is free for the root.
    tree_key = i64(high << WORD_BITS | low)
    describe_node(
        roots[item], offsets[item], offsets[item + 1], 2 * offsets[item] + 1, 0, tree_key, item
    )


_DESCRIBE_ROOTS = Kernel(_describe_roots, solo=True)


class Grower:
    def __init__(self, binned: Binned, targets: Targets, bags: Bags, limits: Limits) -> None:
        self._binned, self._targets, self._limits = binned, targets, limits
        self._backend = backend = binned.backend
        self._bags, self._key = bags.on(backend), np.uint64(bags.key)
        self._n_features, self._n_rows = binned.ranks.shape
        settings = [targets.n_classes, limits.is_entropy, limits.max_features, limits.max_depth]
        settings += [
            max(limits.min_split, 2 * limits.min_leaf),
            limits.min_leaf,
            # A row that is drawn by weight may be drawn more often than its entry can count.
            is_weighted := targets.is_weighted or bags.weights is not None,
        ]
        settings += [int(limits.min_share * 2**62), *binned.strides, binned.has_categories]
        self._settings = backend.from_host(np.array(settings, np.int64))
        self._values = backend.from_host(np.ldexp(targets.values, -targets.exponent))
        self._exact_values = backend.from_host(targets.values)
        self._x_log_x = backend.from_host(_X_LOG_X)
        self._rows = backend.from_host(np.arange(self._n_rows) | targets.codes << CODE_SHIFT)
        self._weights = FixedWeights(targets, backend) if is_weighted else None
        with np.errstate(over="ignore", under="ignore"):
            units = 0 if targets.n_classes else -2 * targets.exponent
            # Slightly less, so that rounding does not lose a decrease that is exactly the limit.
            self._min_decrease = float(np.ldexp(limits.min_decrease, units)) * (1 - 1e-8)
        # A subtree cannot be interrupted, so the more features and classes, the smaller it must be.
        self._row_cost = limits.max_features * max(1, targets.n_classes / _CHEAP_CLASSES)
        self._subtree_rows = min(
            backend.tuning.subtree_rows, backend.batch_size(self._row_cost, 1e-9)
        )
        self._cells = max(2, 1 + targets.n_classes * (limits.is_entropy or targets.n_classes > 2))

    def grow(self, runner: Runner, trees: range, add: Callable[[int, Trees, Any], None]) -> None:
        """Hand each batch's first number, trees and importances to ``add``, in any order."""

        def grow_batch(start: int, stop: int) -> None:
            add(trees[start], *self._grow_batch(trees[start], trees.start + stop))

        cost = 10 * _CELL_COST * self._n_rows * (self._limits.max_features + 2)
        batch = self._backend.batch_size(
            cost, (_ROW_BYTES + self._limits.max_features) * self._n_rows, large=True
        )
        runner.run(grow_batch, len(trees), min(batch, max(1, CHILD // self._n_rows)), label="trees")

    def _grow_batch(self, first: int, stop: int) -> tuple[Trees, np.ndarray]:
        backend, xp = self._backend, self._backend.xp
        growth = self._plant(first, stop)
        waiting = backend.empty((stop - first, NODE_COLUMNS), "int64")
        backend.launch(_DESCRIBE_ROOTS, stop - first, self._key, first, growth.offsets, waiting)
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
        return finish(
            growth, self._binned, self._targets, self._values, self._exact_values, self._settings
        )

    def _plant(self, first: int, stop: int) -> Growth:
        backend, xp = self._backend, self._backend.xp
        counts = self._bags.counts(first, stop)
        units = xp.astype(counts, xp.int64) if self._weights is None else self._weights(counts)
        is_in_bag = units > 0
        everyone = (units if self._weights is None else xp.zeros_like(units)) << COUNT_SHIFT
        everyone |= self._rows
        (places,) = xp.nonzero(xp.reshape(is_in_bag, (-1,)))
        capacity = places.shape[0]
        entries = backend.empty((2, capacity), "int64")
        entries[0, :] = xp.take(xp.reshape(everyone, (-1,)), places)
        return Growth(
            offsets=xp.searchsorted(places, self._n_rows * backend.arange(0, stop - first + 1)),
            entries=entries,
            units=backend.zeros((1, 1), "int64") if self._weights is None else units,
            tree_units=xp.sum(units, axis=1),
            amounts=backend.empty(2 * capacity, "int64"),
            slots=backend.empty((self._limits.max_features, capacity), "uint8"),
            nodes=backend.zeros((2 * capacity, 2)),
            splits=backend.empty(
                (capacity, SET_WORDS if self._binned.has_categories else 2), "int64"
            ),
            leaves=backend.empty((capacity, LEAF_HIGH + 1), "int64"),
        )

    def _workspace(self, count: int, choices: tuple[int, ...]) -> list[Array]:
        """Return zeroed sums, states, histograms and bests for this many nodes."""
        zeros, n_classes = self._backend.zeros, self._targets.n_classes
        return [
            zeros((count, TOTALS + 2 + 2 * n_classes), "uint64"),
            zeros((count, CLASS_CELLS + n_classes + self._n_features), "int64"),
            zeros((count, *choices, SLOTS * self._cells), "uint64"),
            zeros((count, *choices, LEFT_WEIGHTS + self._cells), "int64"),
        ]

    def _nodes_that_fit(self, choices: int) -> int:
        cells = self._n_features + choices * (SLOTS * self._cells + LEFT_WEIGHTS + self._cells)
        return self._backend.batch_size(1e-9, 16 * cells, large=True)

    def _grow_subtrees(self, growth: Growth, roots: Array) -> None:
        backend, binned, count = self._backend, self._binned, roots.shape[0]
        teams = min(count, backend.tuning.solo_teams, self._nodes_that_fit(1))
        workspace = self._workspace(teams, ())
        stacks = backend.empty((teams, STACK_DEPTH, NODE_COLUMNS), "int64")
        cost = 10 * _CELL_COST * self._row_cost * growth.entries.shape[1] / max(count, 1)
        step = max(teams, backend.batch_size(cost, 1e-9))
        for start in range(0, count, step):
            checkpoint()
            backend.launch(
                GROW_SUBTREES,
                teams,
                roots[start : min(start + step, count), :],
                *(
                    binned.ranks,
                    binned.slots,
                    binned.n_levels,
                    self._values,
                    self._settings,
                    self._x_log_x,
                ),
                *(self._min_decrease, growth.entries, growth.units, growth.tree_units),
                *(
                    growth.amounts,
                    growth.slots,
                    growth.nodes,
                    growth.splits,
                    growth.leaves,
                    *workspace,
                    stacks,
                ),
            )

    def _grow_level(self, growth: Growth, level: Array) -> Array:
        """Split or finish these nodes; return two rows for each, all zero where it has no child."""
        count, step = level.shape[0], self._nodes_that_fit(self._limits.max_features)
        children = self._backend.zeros((2 * count, NODE_COLUMNS), "int64")
        for start in range(0, count, step):
            checkpoint()
            stop = min(start + step, count)
            self._grow_nodes(growth, level[start:stop, :], children[2 * start : 2 * stop, :])
        return children

    def _grow_nodes(self, growth: Growth, level: Array, children: Array) -> None:
        backend, count, choices = self._backend, level.shape[0], self._limits.max_features
        ranks, n_levels, settings = self._binned.ranks, self._binned.n_levels, self._settings
        entries, units, amounts, values = growth.entries, growth.units, growth.amounts, self._values
        sums, states, histograms, bests = self._workspace(count, (choices,))
        windows = backend.zeros((count, choices, 2), "uint64")
        gains, decreases = backend.empty((count, choices)), backend.empty(count)
        teams = max(1, backend.tuning.teams // count)
        # Each lane should have several rows, to repay its atomics.
        lanes = growth.entries.shape[1] // (8 * count * teams)

        def over_rows(kernel: Kernel, *arguments: Any) -> None:
            backend.launch(kernel, count * teams, teams, level, entries, *arguments, lanes=lanes)

        def over_nodes(kernel: Kernel, *arguments: Any, each: int = 1) -> None:
            backend.launch(kernel, count * each, level, *arguments)

        over_rows(levels.SUMMARISE, units, settings, sums)
        over_nodes(levels.PLAN, self._n_features, settings, growth.tree_units, sums, states)
        over_rows(
            levels.ENCODE, units, values, ranks, n_levels, settings, sums, states, amounts, windows
        )
        over_rows(
            levels.FILL,
            amounts,
            ranks,
            n_levels,
            settings,
            states,
            windows,
            growth.slots,
            histograms,
        )
        over_nodes(
            levels.SEARCH,
            n_levels,
            settings,
            self._x_log_x,
            sums,
            states,
            windows,
            histograms,
            bests,
            gains,
            each=choices,
        )
        over_nodes(
            levels.CHOOSE,
            values,
            settings,
            growth.tree_units,
            sums,
            states,
            bests,
            gains,
            decreases,
        )
        over_rows(
            levels.MOVE, growth.slots, ranks, n_levels, self._min_decrease, decreases, bests, sums
        )
        outputs = (growth.nodes, growth.splits, growth.leaves, children)
        over_nodes(
            levels.FINISH,
            n_levels,
            settings,
            self._min_decrease,
            decreases,
            sums,
            states,
            bests,
            *outputs,
        )


def _sizes(nodes: Array) -> Array:
    return nodes[:, STOP] - nodes[:, START]
