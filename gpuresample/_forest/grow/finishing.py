"""Turn a batch's growth arrays into compact trees, with thresholds and leaf values."""

from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, atomic_add, f64, i64, u64

from ..inputs.targets import Targets
from ..layout import (
    CHILD,
    FEATURE_SHIFT,
    IS_CATEGORICAL,
    IS_WEIGHTED,
    LEAF,
    LEAF_HIGH,
    LEAF_LOW,
    LEAF_SIDE,
    LEAF_START,
    LEAF_STOP,
    LEAF_UNITS,
    LINK,
    MIXED_LEAF,
    N_CLASSES,
    SET_WORDS,
    VALUE,
)
from ..trees import Trees
from .binning import Binned
from .node import code_of, units_of

_ONE = 2.0**62
_FEATURE, _CELL, _BELOW, _ABOVE = range(4)


@dataclass
class Growth:
    """A batch of growing trees. Most arrays have a row for each in-bag row of each tree."""

    #: (trees + 1,): where each tree's rows start.
    offsets: Array
    #: (2, rows): a split moves its rows from one side to the other.
    entries: Array
    #: (trees, all rows) fixed-point weights, if there are any, and (trees,) their totals.
    units: Array
    tree_units: Array
    amounts: Array
    #: (features tried, rows): each row's slot in its node's histograms.
    slots: Array
    #: (2 rows, 2), with LINK 0 where there is no node.
    nodes: Array
    #: A split's two ends, or its set of categories.
    splits: Array
    leaves: Array


def _sum_leaves(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    leaves: Array,
    trees: Array,
    entries: Array,
    units: Array,
    targets: Array,
    settings: Array,
    totals: Array,
) -> None:
    """Sum a leaf's class shares, or its mean as a share of its range, in fixed point."""
    leaf = leaves[item]
    weights = units[min(trees[item], units.shape[0] - 1)]
    low = targets[leaf[LEAF_LOW]]
    span = max(targets[leaf[LEAF_HIGH]] - low, 1e-290)
    for place in range(leaf[LEAF_START] + lane, leaf[LEAF_STOP], width):
        entry = entries[leaf[LEAF_SIDE], place]
        weight = units_of(entry, settings[IS_WEIGHTED], weights)
        if settings[N_CLASSES] > 0:
            atomic_add(totals[item], code_of(entry), u64(weight))
        else:
            share = f64(weight) / f64(leaf[LEAF_UNITS]) * ((targets[code_of(entry)] - low) / span)
            atomic_add(totals[item], 0, u64(i64(share * _ONE)))


_SUM_LEAVES = Kernel(_sum_leaves)


def _link_nodes(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    teams: int,
    offsets: Array,
    earlier: Array,
    places: Array,
    grown: Array,
    splits: Array,
    values: Array,
    n_features: int,
    nodes: Array,
    sources: Array,
) -> None:
    """Copy a part of a tree's nodes, with their children's final numbers.

    Children lie in the order of their parents' names, two to each, after the root. ``sources`` gets
    each split's feature, its cell among the importances, and the rows around its threshold.
    """
    tree = item // teams
    first = earlier[offsets[tree]]
    count = 1 + 2 * (earlier[offsets[tree + 1]] - first)
    root = 2 * first + tree
    team = item - tree * teams
    for number in range(
        root + count * team // teams + lane, root + count * (team + 1) // teams, width
    ):
        value = grown[places[number], VALUE]
        link = i64(grown[places[number], LINK])
        if link > 0:
            middle = link & CHILD
            feature = link >> FEATURE_SHIFT
            sources[_FEATURE, number] = feature
            sources[_CELL, number] = 1 + tree * n_features + feature
            if not link & IS_CATEGORICAL:
                sources[_BELOW, number] = splits[middle, 0]
                sources[_ABOVE, number] = splits[middle, 1]
            link += 1 + 2 * (earlier[middle] - first) - middle
        elif link == LEAF:
            value = values[i64(value)]
        nodes[number, VALUE] = value
        nodes[number, LINK] = f64(link)


_LINK_NODES = Kernel(_link_nodes)


def finish(
    growth: Growth,
    binned: Binned,
    targets: Targets,
    scaled_values: Array,
    values: Array,
    settings: Array,
) -> tuple[Trees, np.ndarray]:
    """Return the trees, and (trees, features) shares of each one's fall in impurity."""
    backend, xp = binned.backend, binned.backend.xp
    n_trees, n_features = growth.offsets.shape[0] - 1, binned.ranks.shape[0]
    is_used = growth.nodes[:, LINK] != 0
    (places,) = xp.nonzero(is_used)
    earlier = xp.cumulative_sum(xp.astype(is_used[::2], xp.int64), include_initial=True)
    nodes, sources = (
        backend.empty((places.shape[0], 2)),
        backend.zeros((4, places.shape[0]), "int64"),
    )
    teams = max(1, backend.tuning.teams // n_trees)
    backend.launch(
        _LINK_NODES,
        n_trees * teams,
        *(teams, growth.offsets, earlier, places, growth.nodes, growth.splits),
        *(values, n_features, nodes, sources),
        lanes=places.shape[0] // (n_trees * teams),
    )
    value, link = nodes[:, VALUE], nodes[:, LINK]
    decreases = np.bincount(
        backend.to_host(sources[_CELL, :]), backend.to_host(value), 1 + n_trees * n_features
    )
    decreases = decreases[1:].reshape(n_trees, n_features)
    overall = decreases.sum(axis=1, keepdims=True)

    (splits,) = xp.nonzero(link > 0)
    around = (xp.take(sources[row, :], splits) for row in (_FEATURE, _BELOW, _ABOVE))
    backend.put(value, splits, binned.thresholds(*around))
    sets = np.empty((0, SET_WORDS), np.int64)
    if binned.has_categories:
        links = xp.astype(xp.take(growth.nodes, xp.take(places, splits), axis=0)[:, LINK], xp.int64)
        (by_set,) = xp.nonzero(links & IS_CATEGORICAL)
        sets = backend.to_host(xp.take(growth.splits, xp.take(links, by_set) & CHILD, axis=0))
        backend.put(
            value, xp.take(splits, by_set), xp.astype(backend.arange(0, len(sets)), xp.float64)
        )

    (mixed,) = xp.nonzero(link == MIXED_LEAF)
    starts = xp.astype(value[mixed], xp.int64)
    leaves, shares = xp.take(growth.leaves, starts, axis=0), np.empty((0, 0))
    totals = backend.zeros((leaves.shape[0], max(targets.n_classes, 1)), "uint64")
    trees = xp.searchsorted(growth.offsets, starts, side="right") - 1
    arguments = (leaves, trees, growth.entries, growth.units, scaled_values, settings, totals)
    backend.launch(
        _SUM_LEAVES, leaves.shape[0], *arguments, lanes=growth.entries.shape[1] // nodes.shape[0]
    )
    totals = xp.astype(totals, xp.float64)
    if targets.n_classes:
        shares = backend.to_host(
            totals / xp.astype(leaves[:, LEAF_UNITS : LEAF_UNITS + 1], xp.float64)
        )
        predictions = xp.astype(targets.n_classes + backend.arange(0, len(shares)), xp.float64)
    else:
        low, high = (xp.take(values, leaves[:, end]) for end in (LEAF_LOW, LEAF_HIGH))
        half_rise = (high / 2 - low / 2) * (totals[:, 0] / _ONE)  # the whole might overflow
        predictions = low + half_rise + half_rise
    backend.put(value, mixed, predictions)
    backend.put(link, mixed, xp.full_like(predictions, LEAF))
    roots = backend.to_host(xp.searchsorted(places, 2 * growth.offsets))
    return Trees(backend.to_host(nodes), roots, sets, shares), decreases / np.where(
        overall > 0, overall, 1
    )
