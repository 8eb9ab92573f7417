"""All of a forest's nodes as plain columns, with the sizes and values that inner nodes lack."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import xlogy

from ..layout import (
    CHILD,
    FEATURE_SHIFT,
    IS_CATEGORICAL,
    IS_SPLIT,
    LINK,
    MISSING_RIGHT_SHIFT,
    VALUE,
)
from ..trees import TreeFacts, Trees


class Sizes(NamedTuple):
    """Of each node's in-bag rows. ``variances`` is that of their targets."""

    weights: np.ndarray
    rows: np.ndarray
    variances: np.ndarray


def _levels(trees: Trees) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the stored numbers of the splits at each depth, and of their left children."""
    level = origins = trees.roots[:-1]
    while (is_split := (links := trees.nodes[level, LINK]) & IS_SPLIT > 0).any():
        left = origins[is_split] + (links[is_split] & CHILD) // 2
        yield level[is_split], left
        # Side by side, so that a tree's nodes stay together in the cache.
        level, origins = np.c_[left, left + 1].ravel(), origins[is_split].repeat(2)


def depth_first(trees: Trees) -> np.ndarray:
    """Number each tree's stored nodes as scikit-learn does: a split, its left side, its right."""
    levels, counts = list(_levels(trees)), np.ones(len(trees.nodes), np.int32)
    for splits, left in reversed(levels):
        counts[splits] += counts[left] + counts[left + 1]
    numbers = np.zeros_like(counts)
    for splits, left in levels:
        numbers[left] = first = numbers[splits] + 1
        numbers[left + 1] = first + counts[left]
    return numbers


class Nodes:
    """Nodes are numbered through the forest, and depth first in each tree."""

    def __init__(self, trees: Trees, n_classes: int) -> None:
        self.trees, self.n_classes = trees, n_classes
        #: The number of each node's root.
        self.origins = trees.roots[:-1].repeat(np.diff(trees.roots))
        places = self.origins + depth_first(trees)
        #: Where each node is stored.
        self.stored = np.empty_like(places)
        self.stored[places] = np.arange(len(places))
        links = trees.nodes[self.stored, LINK]
        self.is_split, self.is_set = links & IS_SPLIT > 0, links & IS_CATEGORICAL > 0
        #: A split's right child. Its left one comes right after it.
        self.right = places[self.origins + (links & CHILD) // 2 + self.is_split]
        self.features, self.missing_right = links >> FEATURE_SHIFT, links >> MISSING_RIGHT_SHIFT & 1
        #: A threshold, the number of a set, or a leaf's VALUE.
        self.numbers = trees.nodes.view(np.float64)[self.stored, VALUE]
        #: The splits at each depth.
        self.levels = [places[splits] for splits, _ in _levels(trees)]
        self.depths = np.zeros(len(links), np.int32)
        for depth, level in enumerate(self.levels, 1):
            self.depths[level + 1] = self.depths[self.right[level]] = depth

    def each_tree(self) -> Iterator[slice]:
        return map(slice, self.trees.roots[:-1], self.trees.roots[1:])

    def children(self) -> tuple[np.ndarray, np.ndarray]:
        """Return them by their numbers in their trees, with -1 at a leaf."""
        left, right = np.arange(len(self.right)) + 1 - self.origins, self.right - self.origins
        return np.where(self.is_split, left, -1), np.where(self.is_split, right, -1)

    def leaf_values(self, *, as_votes: bool = False) -> np.ndarray:
        """Return (nodes, classes or targets) predictions, which are arbitrary at splits."""
        numbers, shares = np.where(self.is_split, 0, self.numbers), self.trees.shares
        if not shares.shape[1]:
            return numbers[:, None]
        table = np.r_[np.eye(shares.shape[1]), shares]
        return (table[table.argmax(axis=1)] if as_votes else table)[numbers.astype(np.intp)]

    def leaf_sizes(self, facts: TreeFacts) -> Sizes | None:
        if facts.leaf_sizes is None or facts.leaf_spreads is None:
            return None
        sizes, (leaves,) = Sizes(*np.zeros((3, len(self.right)))), np.nonzero(~self.is_split)
        sizes.weights[leaves], sizes.rows[leaves] = facts.leaf_sizes.T
        if not self.n_classes:
            sizes.variances[leaves[facts.leaf_sizes[:, 1] > 1]] = np.square(
                facts.leaf_spreads, dtype=float
            )
        return sizes

    def filled(self, sizes: Sizes, *, is_entropy: bool) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the splits' sizes from their leaves', and return all values and impurities."""
        (weights, rows, variances), values = sizes, self.leaf_values()
        with np.errstate(over="ignore", invalid="ignore"):
            for level in reversed(self.levels):
                left, right = level + 1, self.right[level]
                weights[level], rows[level] = (
                    weights[left] + weights[right],
                    rows[left] + rows[right],
                )
                share = weights[left] / weights[level]
                values[level] = share[:, None] * values[left] + (1 - share[:, None]) * values[right]
                gaps = np.mean((values[left] - values[right]) ** 2, axis=1)
                variances[level] = share * variances[left] + (1 - share) * (
                    variances[right] + share * gaps
                )
        if not self.n_classes:
            return values, variances
        if is_entropy:
            return values, -xlogy(values, values).sum(axis=1) / np.log(2) + 0.0
        return values, 1 - (values**2).sum(axis=1)

    def paths(self, leaves: np.ndarray) -> csr_matrix:
        """Mark the nodes from the root to each of the (rows, trees) leaves, in that order."""
        (splits,), parents = np.nonzero(self.is_split), np.full(len(self.right), -1)
        parents[splits + 1] = parents[self.right[splits]] = splits
        nodes = leaves.ravel()
        ends = np.cumulative_sum(self.depths[nodes] + 1, dtype=np.int64, include_initial=True)
        indices, places = np.empty(ends[-1], np.int64), ends[1:] - 1
        while len(nodes):
            indices[places], nodes = nodes, parents[nodes]
            nodes, places = nodes[nodes >= 0], places[nodes >= 0] - 1
        starts, shape = ends[:: leaves.shape[1]], (len(leaves), len(parents))
        return csr_matrix((np.ones_like(indices), indices, starts), shape)
