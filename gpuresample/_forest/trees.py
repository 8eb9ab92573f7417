"""A fitted forest as a few flat arrays."""

import threading
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, host, move

from .layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, LEAF, LINK, SET_WORDS, VALUE


class Trees(NamedTuple):
    #: (nodes, 2): VALUE and LINK, tree after tree.
    nodes: Array
    #: (trees + 1,): where each tree's root is.
    roots: np.ndarray
    #: (sets, SET_WORDS): bit c + 1 says that category c goes left.
    sets: Array
    #: (leaves, classes) for leaves of several classes, which refer to row ``VALUE - classes``.
    shares: Array

    @property
    def n_trees(self) -> int:
        return len(self.roots) - 1

    def on(self, backend: Backend) -> "Trees":
        """Move all but the roots, which stay on the host."""
        nodes, sets, shares = (
            move(array, backend) for array in (self.nodes, self.sets, self.shares)
        )
        return Trees(nodes, self.roots, sets, shares)


class Collector:
    """Joins batches of trees in order as they arrive, so that the forest is held only once."""

    def __init__(self, final_size: int, n_features: int, backend: Backend = host) -> None:
        self.final_size, self.n_trees, self._backend = final_size, 0, backend
        self.importance_sums = np.zeros(n_features)
        self._nodes, self._roots = backend.empty((0, 2)), [0]
        self._sets: list[Array] = []
        self._shares: list[Array] = []
        self._n_sets = self._n_shares = 0
        self._early: dict[int, tuple[Trees, np.ndarray]] = {}
        self._lock = threading.Lock()

    def add(self, first_tree: int, trees: Trees, importances: np.ndarray) -> None:
        with self._lock:
            self._early[first_tree] = trees.on(self._backend), importances
            while self.n_trees in self._early:
                self._append(*self._early.pop(self.n_trees))

    def _append(self, part: Trees, importances: np.ndarray) -> None:
        xp, start, stop = self._backend.xp, self._roots[-1], self._roots[-1] + part.nodes.shape[0]
        if stop > self._nodes.shape[0]:
            # On the host, pages that are never written cost nothing.
            size = int(1.2 * stop * self.final_size / (self.n_trees + part.n_trees))
            try:
                larger = self._backend.empty((size, 2))
            except MemoryError as error:  # which smaller batches would not cure
                raise ValueError(
                    f"The forest would need about {size * 16 / 1.2e9:,.1f} GB. Grow fewer trees, "
                    "or raise `min_samples_leaf`."
                ) from error
            larger[:start, :], self._nodes = self._nodes[:start, :], larger
        values, links, shifts = part.nodes[:, VALUE], part.nodes[:, LINK], []
        if self._n_sets and part.sets.shape[0]:
            shifts.append(
                (self._n_sets, (links > 0) & (xp.astype(links, xp.int64) & IS_CATEGORICAL > 0))
            )
        if self._n_shares and part.shares.shape[0]:
            shifts.append((self._n_shares, (links == LEAF) & (values >= part.shares.shape[1])))
        self._nodes[start:stop, :] = part.nodes
        for shift, refers in shifts:
            self._nodes[start:stop, VALUE] += shift * self._backend.to_float64(refers)
        self._sets.append(part.sets)
        self._shares.append(part.shares)
        self._n_sets += part.sets.shape[0]
        self._n_shares += part.shares.shape[0]
        self._roots += (start + part.roots[1:]).tolist()
        self.importance_sums = sum(importances, self.importance_sums)  # tree by tree, in order
        self.n_trees += part.n_trees

    def trees(self) -> Trees:
        sets, shares = map(self._backend.xp.concat, (self._sets, self._shares))
        return Trees(self._nodes[: self._roots[-1], :], np.array(self._roots), sets, shares)


def find_fault(trees: Trees, n_features: int, categorical: list[int], n_classes: int) -> str | None:
    """Say why kernels, which check no bounds, could not safely walk these trees; else None."""
    nodes, roots, sets, shares = trees
    expected: list[tuple[object, ...]] = [
        (np.float64, (2,)),
        (np.int64, ()),
        (np.int64, (SET_WORDS,)),
        (np.float64, (n_classes,)),
    ]
    if any(
        a.ndim == 0 or (a.dtype, a.shape[1:]) != kind
        for a, kind in zip(trees, expected, strict=True)
    ):
        return "an array has the wrong shape or type"
    if (
        len(roots) < 2
        or roots[0] != 0
        or roots[-1] != len(nodes)
        or not (roots[1:] > roots[:-1]).all()
    ):
        return "the trees' offsets are wrong"
    if not (
        np.isfinite(shares).all() and (shares >= 0).all() and np.allclose(shares.sum(axis=1), 1)
    ):
        return "class shares do not sum to one"
    is_category = np.isin(np.arange(n_features), categorical)
    for tree in np.split(nodes, roots[1:-1]):
        values, links = tree.T
        is_leaf = links == LEAF
        if not (
            np.isfinite(values).all() and _are_indices(links[~is_leaf], n_features << FEATURE_SHIFT)
        ):
            return "a node has a bad threshold or feature"
        link = links[~is_leaf].astype(np.int64)
        # If each node but the root has exactly one parent, every walk from the root ends.
        if (
            not np.array_equal(np.sort(link & CHILD), np.arange(1, len(tree), 2))
            or len(tree) % 2 == 0
        ):
            return "the nodes do not form a tree"
        uses_set = link & IS_CATEGORICAL > 0
        if (uses_set != is_category[link >> FEATURE_SHIFT]).any() or not _are_indices(
            values[~is_leaf][uses_set], len(sets)
        ):
            return "a categorical split is wrong"
        if n_classes and not _are_indices(values[is_leaf], n_classes + len(shares)):
            return "a leaf has no class"
    return None


def _are_indices(values: np.ndarray, stop: int) -> bool:
    return bool(((values >= 0) & (values < stop) & (values == np.floor(values))).all())
