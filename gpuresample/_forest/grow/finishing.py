"""Turn a batch's growth arrays into compact trees, with thresholds and leaf values."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, atomic_add, f64, i64, team_kernel, u64

from ..layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, LEAF, LINK, SET_WORDS, VALUE
from ..trees import Trees
from .binning import Binned
from .layout import (
    LEAF_HIGH,
    LEAF_LOW,
    LEAF_SIDE,
    LEAF_START,
    LEAF_STOP,
    LEAF_WEIGHT,
    MIXED_LEAF,
    Growth,
    Settings,
)
from .node import code_of, weight_of

_ONE = 2.0**62
_FEATURE, _CELL, _BELOW, _ABOVE = range(4)


@team_kernel()
def _sum_leaves(
    item: int,
    team: Team,
    leaves: Array,
    trees: Array,
    growth: Growth,
    settings: Settings,
    totals: Array,
) -> None:
    """Sum a leaf's class shares, or its mean as a share of its range, in fixed point."""
    leaf = leaves[item]
    weights = growth.weights[trees[item] * settings.is_weighted]
    targets = growth.targets
    low = targets[leaf[LEAF_LOW]]
    span = max(targets[leaf[LEAF_HIGH]] - low, 1e-290)
    for place in range(leaf[LEAF_START] + team.lane, leaf[LEAF_STOP], team.width):
        entry = growth.entries[leaf[LEAF_SIDE], place]
        weight = weight_of(entry, settings.is_weighted, weights)
        if settings.n_classes > 0:
            atomic_add(totals[item], code_of(entry), u64(weight))
        else:
            share = f64(weight) / f64(leaf[LEAF_WEIGHT]) * ((targets[code_of(entry)] - low) / span)
            atomic_add(totals[item], 0, u64(i64(share * _ONE)))


class _KeptNodes(NamedTuple):
    #: Where each node is stored in the growth's arrays.
    places: Array
    #: For each pair of places there, the pairs of children before it.
    earlier: Array
    #: The nodes as a fitted forest holds them.
    nodes: Array
    #: Each split's feature, its cell among the importances, and the rows around its threshold.
    sources: Array


@team_kernel()
def _link_nodes(
    item: int,
    team: Team,
    teams: int,
    growth: Growth,
    kept: _KeptNodes,
    values: Array,
    n_features: int,
) -> None:
    """Copy a part of a tree's nodes without the gaps between them, and renumber their children."""
    tree = item // teams
    first = kept.earlier[growth.offsets[tree]]
    count = 1 + 2 * (kept.earlier[growth.offsets[tree + 1]] - first)
    root = 2 * first + tree
    part = item - tree * teams
    start = root + count * part // teams
    for number in range(start + team.lane, root + count * (part + 1) // teams, team.width):
        value = growth.nodes[kept.places[number], VALUE]
        link = i64(growth.nodes[kept.places[number], LINK])
        if link > 0:
            middle = link & CHILD
            feature = link >> FEATURE_SHIFT
            kept.sources[_FEATURE, number] = feature
            kept.sources[_CELL, number] = 1 + tree * n_features + feature
            if not link & IS_CATEGORICAL:
                kept.sources[_BELOW, number] = growth.splits[middle, 0]
                kept.sources[_ABOVE, number] = growth.splits[middle, 1]
            link += 1 + 2 * (kept.earlier[middle] - first) - middle
        elif link == LEAF:
            value = values[i64(value)]
        kept.nodes[number, VALUE] = value
        kept.nodes[number, LINK] = f64(link)


def finish(
    growth: Growth, binned: Binned, values: Array, settings: Settings
) -> tuple[Trees, np.ndarray]:
    """Return the trees, and (trees, features) shares of each one's fall in impurity."""
    backend, xp = binned.backend, binned.backend.xp
    n_trees, n_features = growth.offsets.shape[0] - 1, binned.features.ranks.shape[0]
    is_used = growth.nodes[:, LINK] != 0
    (places,) = xp.nonzero(is_used)
    earlier = xp.cumulative_sum(xp.astype(is_used[::2], xp.int64), include_initial=True)
    nodes = backend.empty((places.shape[0], 2))
    sources = backend.zeros((4, places.shape[0]), "int64")
    teams = max(1, backend.tuning.teams // n_trees)
    backend.launch(
        _link_nodes,
        n_trees * teams,
        *(teams, growth, _KeptNodes(places, earlier, nodes, sources), values, n_features),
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
    totals = backend.zeros((leaves.shape[0], max(settings.n_classes, 1)), "uint64")
    trees = xp.searchsorted(growth.offsets, starts, side="right") - 1
    arguments = leaves, trees, growth, settings, totals
    backend.launch(
        _sum_leaves, leaves.shape[0], *arguments, lanes=growth.entries.shape[1] // nodes.shape[0]
    )
    totals = xp.astype(totals, xp.float64)
    if settings.n_classes:
        shares = backend.to_host(
            totals / xp.astype(leaves[:, LEAF_WEIGHT : LEAF_WEIGHT + 1], xp.float64)
        )
        predictions = xp.astype(settings.n_classes + backend.arange(0, len(shares)), xp.float64)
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
