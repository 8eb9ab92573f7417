"""Turn a batch's records into compact trees, with thresholds and leaf values, on the device."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, atomic_add, f64, i64, team_kernel, team_sum, u64

from ..layout import FEATURE_SHIFT, IS_CATEGORICAL, IS_SPLIT, LINK, SET_WORDS, VALUE
from ..trees import Trees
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
_LARGEST = float(np.finfo(np.float64).max)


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
            values[split, VALUE] = _LARGEST if record[ABOVE] < 0 else kept.thresholds[u64(number)]
            links[split, LINK] = record[SPLIT_LINK] + 2 * (2 * (number - first) - 1) + IS_SPLIT
            feature = u64(record[SPLIT_LINK] >> FEATURE_SHIFT)
            atomic_add(importances[u64(tree)], feature, u64(record[DECREASE]))


@team_kernel()
def _sum_leaves(
    item: int, team: Team, mixed: Array, growth: Growth, settings: Settings, totals: Array
) -> None:
    """Sum a leaf's classes, or its mean as a share of its range, in fixed point.

    The last three totals are its weight, and its lowest and highest code.
    """
    start = mixed[item]
    ends = ~growth.records[start, LEAF_CODE]
    node = Node(start, ends >> 1, 0, ends & 1, 0, growth.records[start, TREE])
    extent = measure(team, start, node.stop, node, growth, settings)
    low = growth.targets[u64(extent.low)]
    span = target_span(extent.low, extent.high, growth)
    own = totals[item]
    total = 0
    for place in range(start + team.lane, node.stop, team.width):
        entry = growth.entries[node.depth, u64(place)]
        weight = weight_of(entry, node.tree, growth, settings)
        if settings.n_classes > 0:
            atomic_add(own, u64(code_of(entry)), u64(weight))
        else:
            rise = (growth.targets[u64(code_of(entry))] - low) / span
            total += i64(f64(weight) / f64(extent.weight) * rise * _ONE)
    total = team_sum(team, total)
    if team.lane == 0:
        atomic_add(own, 0, u64(total))
        own[own.shape[0] - 3] = u64(extent.weight)
        own[own.shape[0] - 2] = u64(extent.low)
        own[own.shape[0] - 1] = u64(extent.high)


def finish(
    growth: Growth, binned: Binned, values: Array, settings: Settings
) -> tuple[Trees, np.ndarray]:
    """Return the trees, and on the host (trees, features) shares of each one's fall in impurity."""
    backend, xp = binned.backend, binned.backend.xp
    n_trees, (n_features, n_rows) = growth.trees.shape[0], binned.features.ranks.shape
    (starts,) = xp.nonzero(growth.is_recorded)
    count, numbers = starts.shape[0], backend.empty(growth.is_recorded.shape, "int64")
    backend.put(numbers, starts, backend.arange(0, count))
    records = xp.take(growth.records, starts, axis=0)
    features = records[:, SPLIT_LINK] >> FEATURE_SHIFT
    thresholds = binned.thresholds(features, records[:, BELOW], records[:, ABOVE])
    nodes = backend.empty((2 * count - n_trees, 2), "int64")
    as_floats = backend.view(nodes, "float64")
    decreases = backend.zeros((n_trees, n_features), "uint64")
    kept = _Records(records, numbers, thresholds, values)
    backend.launch(
        _link_nodes, ceil_div(count, _TILE), n_rows, kept, as_floats, nodes, decreases, lanes=_TILE
    )

    def write(which: Array, column: int, values: Array) -> None:
        places, trees = (xp.take(records[:, one], which) for one in (column, TREE))
        at = 2 * xp.take(numbers, places >> 1) - trees - 1 + (places & 1)
        backend.put(as_floats[:, VALUE], at, backend.to_float64(values))

    sets, shares = backend.empty((0, SET_WORDS), "int64"), backend.empty((0, settings.n_classes))
    if binned.features.has_categories:
        (by_set,) = xp.nonzero(records[:, SPLIT_LINK] & IS_CATEGORICAL)
        sets = xp.take(growth.sets, xp.take(starts, by_set), axis=0)
        write(by_set, SPLIT_PLACE, backend.arange(0, by_set.shape[0]))
    (mixed,) = xp.nonzero(records[:, LEAF_CODE] < 0)
    if n_mixed := mixed.shape[0]:
        totals = backend.zeros((n_mixed, max(settings.n_classes, 1) + 3), "uint64")
        arguments = xp.take(starts, mixed), growth, settings, totals
        backend.launch(_sum_leaves, n_mixed, *arguments, lanes=n_trees * n_rows // (4 * count))
        sums = backend.to_float64(totals[:, :-2])
        if settings.n_classes:
            shares = sums[:, :-1] / sums[:, -1:]
            write(mixed, LEAF_PLACE, settings.n_classes + backend.arange(0, n_mixed))
        else:
            low, high = (xp.take(values, xp.astype(totals[:, end], xp.int64)) for end in (-2, -1))
            half_rise = (high / 2 - low / 2) * (sums[:, 0] / _ONE)  # the whole might overflow
            write(mixed, LEAF_PLACE, low + half_rise + half_rise)

    roots = np.append(
        2 * backend.to_host(numbers[: n_trees * n_rows : n_rows]) - np.arange(n_trees),
        nodes.shape[0],
    )
    decreases = backend.to_host(decreases).astype(float)
    return Trees(nodes, roots, sets, shares), decreases / np.maximum(
        decreases.sum(axis=1, keepdims=True), 1
    )
