"""Check a fitted tree against exact splits, by brute force in NumPy."""

from itertools import combinations

import numpy as np

from gpuresample._forest import layout
from gpuresample._forest.base import Where
from gpuresample._forest.toolkit.on_device import on_device


def impurity(y, weights, criterion):
    """Return the impurity times the weight."""
    if criterion == "squared_error":
        return (weights * (y - np.average(y, weights=weights)) ** 2).sum()
    shares = np.bincount(y, weights) / weights.sum()
    shares = shares[shares > 0]
    return weights.sum() * (
        1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares)
    )


def all_splits(column, is_categorical):
    """Yield the mask of every left side."""
    missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if is_categorical:
        sets = (some for size in range(len(values) + 1) for some in combinations(values, size))
        lefts = (np.isin(column, some) for some in sets)
    else:
        lefts = (column <= value for value in values)
    for left in lefts:
        yield left
        yield left | missing


def goes_left(forest, node, X):
    value, link = node.view(float)[layout.VALUE], int(node[layout.LINK])
    column = X[:, link >> layout.FEATURE_SHIFT]
    if link & layout.IS_CATEGORICAL:
        bits = np.unpackbits(forest._sets[int(value)].view(np.uint8), bitorder="little")
        left = bits[np.nan_to_num(column).astype(int) + 1] == 1
    else:
        left = column <= value
    return np.where(np.isnan(column), not link >> layout.MISSING_RIGHT_SHIFT & 1, left)


def stored_leaves(forest, X):
    """Return the (trees, rows) places of the leaves among the forest's own nodes."""
    with on_device(forest, X, Where()) as loaded:
        return loaded.backend.to_host(loaded.leaves())


def check_tree(forest, tree, X, y, weights, categorical=()):
    """Assert that each split is a best one and each leaf is due; return the falls in impurity.

    The forest must try all features, and categories must be 0, 1, 2 and so on.
    """
    nodes = forest._nodes[forest._roots[tree] : forest._roots[tree + 1]]
    weights = weights * np.bincount(forest.estimators_samples_[tree], minlength=len(y))
    leaves, falls = stored_leaves(forest, X)[tree], np.zeros(X.shape[1])
    pending = [(0, np.flatnonzero(weights), 0)]
    while pending:
        number, rows, depth = pending.pop()
        own = impurity(y[rows], weights[rows], forest.criterion)

        def fall(left, rows=rows, own=own):
            if min(left.sum(), (~left).sum()) < forest.min_samples_leaf:
                return -np.inf
            sides = rows[left], rows[~left]
            least = forest.min_weight_fraction_leaf * weights.sum()
            if min(weights[side].sum() for side in sides) < least:
                return -np.inf
            return own - sum(impurity(y[side], weights[side], forest.criterion) for side in sides)

        masks = (
            left for j in range(X.shape[1]) for left in all_splits(X[rows, j], j in categorical)
        )
        best = max(map(fall, masks), default=-np.inf)
        may_split = np.ptp(y[rows]) > 0 and len(rows) >= forest.min_samples_split
        may_split &= depth < (forest.max_depth or np.inf)
        may_split &= best / weights.sum() >= forest.min_impurity_decrease - 1e-12
        value, link = nodes.view(float)[number, layout.VALUE], nodes[number, layout.LINK]
        assert may_split == bool(link & layout.IS_SPLIT)
        if not may_split:
            assert (leaves[rows] == number).all()
            if forest.criterion == "squared_error":
                np.testing.assert_allclose(
                    value, np.average(y[rows], weights=weights[rows]), 1e-9, 1e-12
                )
            else:
                table = np.r_[np.eye(len(forest.classes_)), forest._shares]
                shares = np.bincount(y[rows], weights[rows], table.shape[1]) / weights[rows].sum()
                np.testing.assert_allclose(table[int(value)], shares, 1e-9)
            continue

        left, feature = goes_left(forest, nodes[number], X[rows]), int(link) >> layout.FEATURE_SHIFT
        assert fall(left) >= best - 1e-7 * own
        column = X[rows, feature]
        if feature not in categorical and not np.isnan(column[~left]).all():
            low, high = np.nanmax(column[left]) / 2, np.nanmin(column[~left]) / 2
            assert 0 <= value - (low + high) <= 1e-8 * (high - low)
        falls[feature] += fall(left)
        child = (link & layout.CHILD) // 2
        pending += [(child, rows[left], depth + 1), (child + 1, rows[~left], depth + 1)]
    return falls
