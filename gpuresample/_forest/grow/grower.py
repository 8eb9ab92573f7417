"""Grow a batch of trees: large nodes level by level, and then the subtrees of the small ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import WARP
from gpuresample._runtime import Runner, checkpoint

from ..bags.bags import Bags
from ..inputs.targets import FixedWeights, Targets
from ..layout import CHILD, SET_WORDS
from ..trees import Trees
from .binning import Binned
from .few_rows import FEW
from .finishing import Finisher
from .layout import (
    HIGH_CODE,
    MAX_ENTRY_COUNT,
    ROUND,
    ROWS_SHIFT,
    SLOTS,
    START,
    STOP,
    TREE,
    WEIGHT_MASK,
    Growth,
    Settings,
    Workspace,
)
from .levels import split_level
from .planting import describe_roots, identical_rows, merge_counts, plant_rows
from .subtrees import Subtrees, subtree_kernel

# Temporary bytes per row and tree, and the cost in draws of a row and a feature in a whole tree.
_ROW_BYTES = 200
_CELL_COST = 4
# With more classes, going through a histogram costs more than filling it.
_CHEAP_CLASSES = 16
# A tree of sparse data is about so many times as deep as one of dense data.
_DEEP = 8
# A smaller node is not worth sharing among threads.
_MIN_SHARED_ROWS = 2048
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


class Grower:
    def __init__(self, binned: Binned, targets: Targets, bags: Bags, limits: Limits) -> None:
        self._backend = backend = binned.backend
        self._bags, self._key = bags.on(backend), np.uint64(bags.key)
        self._codes, self._sets = backend.from_host(targets.codes), None
        min_split = max(limits.min_split, 2 * limits.min_leaf)
        can_merge = not targets.is_weighted and min_split <= MAX_ENTRY_COUNT
        if can_merge and (identical := identical_rows(binned, targets)):
            rows, self._sets = identical
            binned, self._codes = binned.only(rows), backend.xp.take(self._codes, rows)
        self._binned, self._n_bagged = binned, bags.n_rows
        self._n_features, self._n_rows = binned.shape
        self._fixed_weights = FixedWeights(targets, backend) if targets.is_weighted else None
        scaled = (
            np.ldexp(targets.values, -targets.exponent)
            if not targets.n_targets
            else np.zeros(len(targets.values))
        )
        self._scaled_values, self._vectors = map(backend.from_host, (scaled, targets.vectors))
        self._finisher = Finisher(
            binned, targets, self._fixed_weights.unit if self._fixed_weights else 1.0
        )
        with np.errstate(over="ignore", under="ignore"):
            min_decrease = np.ldexp(
                limits.min_decrease, 0 if targets.n_classes else -2 * targets.exponent
            )
        self._settings = Settings(
            n_classes=targets.n_classes,
            n_targets=targets.n_targets,
            is_entropy=limits.is_entropy,
            # A row that is drawn by weight may be drawn more often than its entry can count.
            is_weighted=targets.is_weighted or bags.weights is not None or self._sets is not None,
            max_features=limits.max_features,
            max_depth=limits.max_depth,
            min_split=min_split,
            min_leaf=limits.min_leaf,
            min_share=float(limits.min_share),
            # Slightly less, so that rounding does not lose a decrease that is exactly the limit.
            min_decrease=float(min_decrease) * (1 - 1e-8),
            x_log_x=backend.from_host(_X_LOG_X),
        )
        # A subtree cannot be interrupted, so the more features and classes, the smaller it must be.
        self._row_cost = (limits.max_features + 2) * max(
            1, targets.n_targets, targets.n_classes / _CHEAP_CLASSES
        )
        if binned.is_sparse:  # a node reads few cells, but its tree is deep
            self._row_cost = _DEEP * (self._row_cost * binned.density + 2)
        self._subtree_rows = max(
            FEW, min(backend.tuning.subtree_rows, backend.batch_size(cost=self._row_cost))
        )
        has_classes = limits.is_entropy or targets.n_classes > 2 or targets.n_targets
        # At least one, since CuPy's kernels cannot take a row of an empty array.
        self._class_cells = (
            (SLOTS + 1) * (1 + targets.n_classes + targets.n_targets) if has_classes else 1
        )
        self._n_notes = 1 + binned.is_sparse * (self._n_features + 2 * self._n_rows + 2 * WARP)

    def grow(self, runner: Runner, trees: range, add: Callable[[int, Trees, Any], None]) -> None:
        """Hand each batch's first number, trees and importances to ``add``, in any order."""
        # Threads take whole trees if there are enough, and else share the nodes of a batch.
        shares_nodes = len(trees) < runner.threads and self._n_rows > _MIN_SHARED_ROWS

        def grow_batch(start: int, stop: int) -> None:
            growth, roots = self._plant(trees[start], trees.start + stop)
            self._grow_batch(growth, roots, runner if shares_nodes else None)
            add(trees[start], *self._finisher(growth, self._settings))

        cost, n_bytes = (
            _CELL_COST * self._n_rows * self._row_cost,
            _ROW_BYTES * self._n_rows + 16 * self._n_bagged,
        )
        batch = self._backend.batch_size(cost=cost, n_bytes=n_bytes, large=True)
        # A small forest is shared among the threads too, unless starting them would take longer.
        share = max(ceil_div(len(trees), runner.threads), batch // 8)
        batch = len(trees) if shares_nodes else min(batch, share)
        runner.run(
            grow_batch, len(trees), max(1, min(batch, CHILD // 2 // self._n_rows)), label="trees"
        )

    def _plant(self, first: int, stop: int) -> tuple[Growth, Array]:
        backend, xp, n_trees, n = self._backend, self._backend.xp, stop - first, self._n_rows
        counts, tile = (
            self._bags.counts(first, stop, narrow=self._fixed_weights is None),
            backend.tuning.level_rows,
        )
        weights, merged = backend.zeros((1, 1), "int64"), backend.zeros((0, 0), "int64")
        if self._sets is not None:
            amounts, n_tiles = backend.zeros((n_trees, n), "uint64"), ceil_div(self._n_bagged, tile)
            backend.launch(
                merge_counts, n_trees * n_tiles, tile, counts, self._sets, amounts, lanes=tile
            )
            amounts = backend.view(amounts, "int64")
            weights, merged = amounts & WEIGHT_MASK, amounts >> ROWS_SHIFT
            counts = xp.minimum(merged, MAX_ENTRY_COUNT)
        elif self._settings.is_weighted:
            weights = (
                xp.astype(counts, xp.int64)
                if self._fixed_weights is None
                else self._fixed_weights(counts)
            )
            counts = weights > 0
        capacity = n_trees * n + 1
        growth = Growth(
            trees=backend.zeros((n_trees, HIGH_CODE + 1), "uint64"),
            entries=backend.empty((2, capacity), "int64"),
            weights=weights,
            targets=self._scaled_values,
            vectors=self._vectors,
            merged=merged,
            amounts=backend.empty(2 * capacity, "int64"),
            records=backend.empty((capacity, TREE + 1), "int64"),
            is_recorded=backend.zeros(capacity, "bool"),
            sets=backend.empty(
                (capacity * self._binned.features.has_categories, SET_WORDS), "int64"
            ),
        )
        arguments = (
            tile,
            xp.astype(counts, xp.uint8, copy=False),
            self._codes,
            growth,
            self._settings,
        )
        backend.launch(plant_rows, n_trees * ceil_div(n, tile), *arguments, lanes=min(n, tile) // 8)
        roots = backend.zeros((n_trees, ROUND + 1), "int64")
        backend.launch(describe_roots, n_trees, self._key, first, n, growth, roots)
        return growth, roots

    def _grow_batch(self, growth: Growth, waiting: Array, runner: Runner | None) -> None:
        xp, largest, small = self._backend.xp, self._subtree_rows, []
        if runner is not None:
            largest = min(largest, max(self._n_rows // (16 * runner.threads), _MIN_SHARED_ROWS))
        while self._n_rows > largest and waiting.shape[0]:
            sizes = waiting[:, STOP] - waiting[:, START]
            is_large = (sizes > largest) & (waiting[:, ROUND] >= 0)
            small.append(waiting[(sizes > 0) & ~is_large])
            large = waiting[is_large]
            waiting = self._backend.zeros((2 * large.shape[0], ROUND + 1), "int64")
            if self._backend.tuning.teams > 1 and not self._binned.is_sparse:
                self._split_level(growth, large, waiting)
            else:
                self._grow_subtrees(growth, large, waiting, runner)
        self._grow_subtrees(growth, xp.concat([*small, waiting]), waiting[:0, :], runner)

    def _workspace(self, count: int, n_histograms: int, cells: int) -> Workspace:
        backend = self._backend
        return Workspace(
            features=backend.empty((count, self._n_features), "int64"),
            class_cells=backend.zeros((count, max(self._settings.n_classes, 1)), "uint64"),
            histograms=backend.zeros((n_histograms, cells), "uint64"),
            left_weights=backend.empty((n_histograms, self._class_cells), "int64"),
            notes=backend.zeros((count, self._n_notes), "int64"),
        )

    def _grow_subtrees(
        self, growth: Growth, roots: Array, children: Array, runner: Runner | None
    ) -> None:
        backend, capacity = self._backend, self._backend.tuning.histogram_cells
        fitting = backend.batch_size(
            n_bytes=24 * self._n_features + 12 * self._n_notes + 16 * self._class_cells, large=True
        )

        def grow_some(start: int, stop: int) -> None:
            checkpoint()
            teams = min(stop - start, backend.tuning.teams, fitting)
            findings = backend.zeros((teams, 2 * self._n_features), "int64")
            theirs = children[2 * start : 2 * stop, :] if children.shape[0] else children
            subtrees = Subtrees(roots[start:stop, :], theirs, findings, capacity)
            work = self._workspace(teams, teams, self._class_cells)
            backend.launch(
                subtree_kernel(capacity),
                teams,
                subtrees,
                self._binned.for_teams(teams),
                growth,
                self._settings,
                work,
            )

        count = roots.shape[0]
        if runner is not None:
            runner.run(grow_some, count, 1)
            return
        rows = min(self._n_rows, self._subtree_rows)
        step = max(
            backend.tuning.teams, backend.batch_size(cost=_CELL_COST * self._row_cost * rows)
        )
        for start in range(0, count, step):
            grow_some(start, min(start + step, count))

    def _split_level(self, growth: Growth, nodes: Array, children: Array) -> None:
        choices, cells = self._settings.max_features, max(self._class_cells, 2 * SLOTS)
        step = self._backend.batch_size(
            n_bytes=16 * (self._n_features + 2 * choices * cells), large=True
        )
        for start in range(0, nodes.shape[0], step):
            checkpoint()
            stop = min(start + step, nodes.shape[0])
            work = self._workspace(stop - start, (stop - start) * choices, cells)
            some = nodes[start:stop, :], children[2 * start : 2 * stop, :]
            split_level(self._backend, *some, self._binned.features, growth, self._settings, work)
