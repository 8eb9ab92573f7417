"""Turn a batch's records into compact trees, with thresholds and leaf values, on the device."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, atomic_add, f64, i64, team_kernel, team_sum, u64

from ..inputs.targets import Targets
from ..layout import FEATURE_SHIFT, IS_CATEGORICAL, IS_SPLIT, LINK, ONLY_MISSING, SET_WORDS, VALUE
from ..trees import TreeFacts, Trees
from .binning import Binned
from .layout import (
    ABOVE,
    BELOW,
    DECREASE,
    LEAF_CODE,
    LEAF_PLACE,
    SPLIT_LINK,
    SPLIT_PLACE,
    TREE,
    Growth,
    Node,
    Settings,
)
from .node import code_of, measure, target_span, weight_of

_ONE = 2.0**62
_TILE = 1024


class _Records(NamedTuple):
    """The records that are in use, in order."""

    records: Array
    #: For each of their rows in the growth's arrays, the number of records before it.
    numbers: Array
    thresholds: Array
    #: The distinct targets.
    values: Array


def _node_at(place: int, tree: int, kept: _Records) -> int:
    """Return a node's number in the batch. Each record but a tree's first has two children."""
    return 2 * kept.numbers[u64(place >> 1)] - tree - 1 + (place & 1)


@team_kernel()
def _link_nodes(
    item: int,
    team: Team,
    n_rows: int,
    kept: _Records,
    values: Array,
    links: Array,
    importances: Array,
) -> None:
    """Write the leaves and splits of a tile of the records, and add up the splits' decreases."""
    for number in range(
        item * _TILE + team.lane, min((item + 1) * _TILE, kept.records.shape[0]), team.width
    ):
        record = kept.records[u64(number)]
        tree = record[TREE]
        first = kept.numbers[tree * n_rows]
        leaf = _node_at(record[LEAF_PLACE], tree, kept)
        values[u64(leaf), VALUE] = kept.values[u64(max(record[LEAF_CODE], 0))]
        links[u64(leaf), LINK] = 2 * (leaf - (2 * first - tree))
        if record[SPLIT_PLACE] >= 0:
            split = u64(_node_at(record[SPLIT_PLACE], tree, kept))
            values[split, VALUE] = (
                ONLY_MISSING if record[ABOVE] < 0 else kept.thresholds[u64(number)]
            )
            links[split, LINK] = record[SPLIT_LINK] + 2 * (2 * (number - first) - 1) + IS_SPLIT
            feature = u64(record[SPLIT_LINK] >> FEATURE_SHIFT)
            atomic_add(importances[u64(tree)], feature, u64(record[DECREASE]))


@team_kernel()
def _sum_leaves(
    item: int, team: Team, mixed: Array, growth: Growth, settings: Settings, totals: Array
) -> None:
    """Sum a leaf's classes, or its targets' means as shares of their range, in fixed point.

    The last four totals are the targets' variance on that scale, its weight, and its lowest and
    highest code.
    """
    start = mixed[item]
    ends = ~growth.records[start, LEAF_CODE]
    node = Node(start, ends >> 1, 0, ends & 1, 0, growth.records[start, TREE])
    extent = measure(team, start, node.stop, node, growth, settings)
    low = growth.targets[u64(extent.low)]
    span = target_span(extent.low, extent.high, growth)
    own = totals[item]
    n_targets = i64(own.shape[0]) - 4
    variance = 0
    if settings.n_classes > 0:
        for place in range(start + team.lane, node.stop, team.width):
            entry = growth.entries[node.depth, u64(place)]
            atomic_add(own, u64(code_of(entry)), u64(weight_of(entry, node.tree, growth, settings)))
    for target in range(n_targets * i64(settings.n_classes == 0)):
        mean = 0
        for moment in range(2):
            total = 0
            for place in range(start + team.lane, node.stop, team.width):
                entry = growth.entries[node.depth, u64(place)]
                share = f64(weight_of(entry, node.tree, growth, settings)) / f64(extent.weight)
                rise = (growth.targets[u64(code_of(entry))] - low) / span
                if settings.n_targets > 0:
                    rise = growth.vectors[u64(code_of(entry)), u64(target)]
                gap = rise - f64(mean) / _ONE
                total += i64(share * (gap * gap if moment else rise) * _ONE)
            total = team_sum(team, total)
            variance += moment * total // n_targets
            mean = mean if moment else total
        if team.lane == 0:
            own[target] = u64(mean)
    if team.lane == 0:
        own[own.shape[0] - 4] = u64(variance)
        own[own.shape[0] - 3] = u64(extent.weight)
        own[own.shape[0] - 2] = u64(extent.low)
        own[own.shape[0] - 1] = u64(extent.high)


class Finisher:
    """``unit`` is the user's weight for each unit of the growth's."""

    def __init__(self, binned: Binned, targets: Targets, unit: float) -> None:
        self._binned, self._backend, self._targets, self._unit = (
            binned,
            binned.backend,
            targets,
            unit,
        )
        self._values = binned.backend.from_host(targets.values)

    def __call__(self, growth: Growth, settings: Settings) -> tuple[Trees, TreeFacts]:
        backend, xp, binned = self._backend, self._backend.xp, self._binned
        n_trees, (n_features, n_rows) = growth.trees.shape[0], binned.shape
        (starts,) = xp.nonzero(growth.is_recorded)
        count, numbers = starts.shape[0], backend.empty(growth.is_recorded.shape, "int64")
        backend.put(numbers, starts, backend.arange(0, count))
        records = xp.take(growth.records, starts, axis=0)
        features = records[:, SPLIT_LINK] >> FEATURE_SHIFT
        thresholds = binned.thresholds(features, records[:, BELOW], records[:, ABOVE])
        nodes = backend.empty((2 * count - n_trees, 2), "int64")
        as_floats = backend.view(nodes, "float64")
        decreases = backend.zeros((n_trees, n_features), "uint64")
        kept = _Records(records, numbers, thresholds, xp.reshape(self._values, (-1,)))
        backend.launch(
            _link_nodes,
            ceil_div(count, _TILE),
            n_rows,
            kept,
            as_floats,
            nodes,
            decreases,
            lanes=_TILE,
        )

        def write(which: Array, column: int, values: Array) -> None:
            places, trees = (xp.take(records[:, one], which) for one in (column, TREE))
            at = 2 * xp.take(numbers, places >> 1) - trees - 1 + (places & 1)
            backend.put(as_floats[:, VALUE], at, backend.to_float64(values))

        sets, shares = (
            backend.empty((0, SET_WORDS), "int64"),
            backend.empty((0, settings.n_classes)),
        )
        if binned.features.has_categories:
            (by_set,) = xp.nonzero(records[:, SPLIT_LINK] & IS_CATEGORICAL)
            sets = xp.take(growth.sets, xp.take(starts, by_set), axis=0)
            write(by_set, SPLIT_PLACE, backend.arange(0, by_set.shape[0]))
        if settings.n_targets:  # every leaf refers to its row of predictions
            shares = xp.take(self._values, xp.maximum(records[:, LEAF_CODE], 0), axis=0)
            write(every := backend.arange(0, count), LEAF_PLACE, settings.n_targets + every)
        (mixed,) = xp.nonzero(records[:, LEAF_CODE] < 0)
        spreads = backend.zeros(count * (not settings.n_classes), "float32")
        if n_mixed := mixed.shape[0]:
            totals = backend.zeros((n_mixed, max(shares.shape[1], 1) + 4), "uint64")
            arguments = xp.take(starts, mixed), growth, settings, totals
            backend.launch(_sum_leaves, n_mixed, *arguments, lanes=n_trees * n_rows // (4 * count))
            if settings.n_classes:
                shares = backend.to_float64(totals[:, :-4]) / backend.to_float64(totals[:, -3:-2])
                write(mixed, LEAF_PLACE, settings.n_classes + backend.arange(0, n_mixed))
            else:
                means, deviations = self._moments(totals)
                backend.put(spreads, mixed, deviations)
                if settings.n_targets:
                    backend.put(shares, mixed, means)
                else:
                    write(mixed, LEAF_PLACE, means[:, 0])

        roots = np.append(
            2 * backend.to_host(numbers[: n_trees * n_rows : n_rows]) - np.arange(n_trees),
            nodes.shape[0],
        )
        decreases = backend.to_host(decreases).astype(float)
        importances = decreases / np.maximum(decreases.sum(axis=1, keepdims=True), 1)
        sizes = xp.take(xp.reshape(growth.amounts, (-1, 2)), starts, axis=0)
        spreads = spreads if settings.n_classes else spreads[sizes[:, 1] > 1]
        facts = TreeFacts(importances, self._compact(sizes), backend.to_host(spreads))
        return Trees(nodes, roots, sets, shares), facts

    def _moments(self, totals: Array) -> tuple[Array, Array]:
        """Return the leaves' means and float32 deviations, from the totals of `_sum_leaves`."""
        backend, xp = self._backend, self._backend.xp
        # In halves, since the whole range might overflow.
        if self._targets.n_targets:
            low = backend.from_host(self._targets.values.min(axis=0))
            half = backend.zeros((1, 1)) + 2.0 ** min(self._targets.exponent - 1, 1023)
        else:
            low, high = (
                xp.take(self._values, xp.astype(totals[:, end], xp.int64))[:, None]
                for end in (-2, -1)
            )
            half = high / 2 - low / 2
        sums = backend.to_float64(totals[:, :-3]) / _ONE
        rise = half * sums[:, :-1]
        deviations = 2 * xp.minimum(half[:, 0] * xp.sqrt(sums[:, -1]), 1e38)
        return low + rise + rise, xp.astype(deviations, xp.float32)

    def _compact(self, sizes: Array) -> np.ndarray:
        backend, xp = self._backend, self._backend.xp
        if self._unit == 1 and int(xp.max(sizes)) < 256:
            return backend.to_host(xp.astype(sizes, xp.uint8))
        return backend.to_host(xp.astype(sizes, xp.float32)) * np.array([self._unit, 1], np.float32)
