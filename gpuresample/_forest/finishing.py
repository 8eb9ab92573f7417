"""Turn a batch's growth arrays into compact trees, with thresholds and leaf values."""

from dataclasses import dataclass

import numpy as np

from .._backend import Array
from .._backend.kernel import Kernel, atomic_add, f64, i64, u64
from .binning import Binned
from .layout import (
    CHILD,
    FEATURE_SHIFT,
    IS_CATEGORICAL,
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
from .node import code_of, units_of
from .targets import Targets
from .trees import Trees

_ONE = 2.0**62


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
        weight = units_of(entry, settings, weights)
        if settings[N_CLASSES] > 0:
            atomic_add(totals[item], code_of(entry), u64(weight))
        else:
            share = f64(weight) / f64(leaf[LEAF_UNITS]) * ((targets[code_of(entry)] - low) / span)
            atomic_add(totals[item], 0, u64(i64(share * _ONE)))


_SUM_LEAVES = Kernel(_sum_leaves)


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
    (places,) = xp.nonzero(growth.nodes[:, LINK] != 0)
    nodes = xp.take(growth.nodes, places, axis=0)
    roots = xp.searchsorted(places, 2 * growth.offsets)
    value, link = nodes[:, VALUE], nodes[:, LINK]
    is_split, is_pure, is_mixed = link > 0, link == LEAF, link == MIXED_LEAF

    def trees_of(rows: Array) -> Array:
        return xp.searchsorted(growth.offsets, rows, side="right") - 1

    links = xp.astype(link[is_split], xp.int64)
    middles, features = links & CHILD, links >> FEATURE_SHIFT
    owners = trees_of(middles)
    importances = _importances(
        *map(backend.to_host, (owners, features, value[is_split])),
        roots.shape[0] - 1,
        binned.ranks.shape[0],
    )

    # Children lie in the order of their parents' names, two to each, after the root.
    is_named = xp.astype(growth.nodes[::2, LINK] != 0, xp.int64)
    earlier = xp.cumulative_sum(is_named, include_initial=True)
    children = 1 + 2 * (
        xp.take(earlier, middles) - xp.take(xp.take(earlier, growth.offsets), owners)
    )
    link[is_split] = xp.astype(links - middles + children, xp.float64)

    ends = xp.take(growth.splits, middles, axis=0)
    is_set = links & IS_CATEGORICAL > 0
    thresholds = binned.thresholds(
        features, *(xp.where(is_set, 0, ends[:, side]) for side in (0, 1))
    )
    sets = np.empty((0, SET_WORDS), np.int64)
    if binned.has_categories:
        numbers = xp.cumulative_sum(xp.astype(is_set, xp.float64)) - 1
        thresholds = xp.where(is_set, numbers, thresholds)
        sets = backend.to_host(xp.take(ends, xp.nonzero(is_set)[0], axis=0))
    value[is_split] = thresholds

    starts = xp.astype(value[is_mixed], xp.int64)
    leaves = xp.take(growth.leaves, starts, axis=0)
    totals = backend.zeros((leaves.shape[0], max(targets.n_classes, 1)), "uint64")
    arguments = (
        leaves,
        trees_of(starts),
        growth.entries,
        growth.units,
        scaled_values,
        settings,
        totals,
    )
    lanes = growth.entries.shape[1] // nodes.shape[0]
    backend.launch(_SUM_LEAVES, leaves.shape[0], *arguments, lanes=lanes)
    totals, shares = xp.astype(totals, xp.float64), np.empty((0, 0))
    if targets.n_classes:
        shares = backend.to_host(
            totals / xp.astype(leaves[:, LEAF_UNITS : LEAF_UNITS + 1], xp.float64)
        )
        value[is_mixed] = xp.astype(
            targets.n_classes + backend.arange(0, leaves.shape[0]), xp.float64
        )
    else:
        value[is_pure] = xp.take(values, xp.astype(value[is_pure], xp.int64))
        low, high = (xp.take(values, leaves[:, end]) for end in (LEAF_LOW, LEAF_HIGH))
        half_rise = (high / 2 - low / 2) * (totals[:, 0] / _ONE)  # the whole might overflow
        value[is_mixed] = low + half_rise + half_rise
    link[is_mixed] = LEAF
    return Trees(backend.to_host(nodes), backend.to_host(roots), sets, shares), importances


def _importances(
    trees: np.ndarray, features: np.ndarray, decreases: np.ndarray, n_trees: int, n_features: int
) -> np.ndarray:
    totals = np.bincount(trees * n_features + features, decreases, n_trees * n_features)
    totals = totals.reshape(n_trees, n_features)
    overall = totals.sum(axis=1, keepdims=True)
    return totals / np.where(overall > 0, overall, 1)
