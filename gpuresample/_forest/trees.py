"""A fitted forest as a few flat arrays."""

import threading
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, host, move

from .layout import IS_CATEGORICAL, IS_SPLIT, LINK, VALUE


class Trees(NamedTuple):
    #: (nodes, 2) int64: the bits of VALUE, and LINK, tree after tree.
    nodes: Array
    #: (trees + 1,): where each tree's root is.
    roots: np.ndarray
    #: (sets, SET_WORDS): bit c + 1 says that category c goes left.
    sets: Array
    #: (leaves, classes) for leaves of several classes, which refer to row ``VALUE - classes``.
    #: With several targets, every leaf refers to its predictions in this way.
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


class TreeFacts(NamedTuple):
    """What predictions do not need, on the host. Leaves go from left to right, tree after tree."""

    #: (trees, features) shares of each tree's fall in impurity.
    importances: np.ndarray
    #: (leaves, 2): the weight and the number of a leaf's in-bag rows. None if they are not known.
    leaf_sizes: np.ndarray | None
    #: The standard deviation of the targets, for each leaf of a regression that has several rows.
    leaf_spreads: np.ndarray | None


class Collector:
    """Joins batches of trees in order as they arrive, so that the forest is held only once."""

    def __init__(self, final_size: int, n_features: int, backend: Backend = host) -> None:
        self.final_size, self.n_trees, self._backend = final_size, 0, backend
        self._importance_sums = np.zeros(n_features)
        self._of_leaves: list[tuple[Any, ...]] = []
        self._nodes, self._roots = backend.empty((0, 2), "int64"), [0]
        self._sets: list[Array] = []
        self._shares: list[Array] = []
        self._n_sets = self._n_shares = 0
        self._early: dict[int, tuple[Trees, TreeFacts]] = {}
        self._lock = threading.Lock()

    def add(self, first_tree: int, trees: Trees, facts: TreeFacts) -> None:
        with self._lock:
            self._early[first_tree] = trees.on(self._backend), facts
            while self.n_trees in self._early:
                self._append(*self._early.pop(self.n_trees))

    def _append(self, part: Trees, facts: TreeFacts) -> None:
        start, stop = self._roots[-1], self._roots[-1] + part.nodes.shape[0]
        if stop > self._nodes.shape[0]:
            # On the host, pages that are never written cost nothing.
            size = int(1.2 * stop * self.final_size / (self.n_trees + part.n_trees))
            try:
                larger = self._backend.empty((size, 2), "int64")
            except MemoryError as error:  # which smaller batches would not cure
                if self._backend is not host:
                    raise  # so that "auto" can turn to the CPU
                raise ValueError(
                    f"The forest would need about {size * 16 / 1.2e9:,.1f} GB. Grow fewer trees, "
                    "or raise `min_samples_leaf`."
                ) from error
            larger[:start, :], self._nodes = self._nodes[:start, :], larger
        self._nodes[start:stop, :] = part.nodes
        values, links = (
            self._backend.view(self._nodes, "float64")[start:stop, VALUE],
            part.nodes[:, LINK],
        )
        if self._n_sets and part.sets.shape[0]:
            values += self._n_sets * self._backend.to_float64(links & IS_CATEGORICAL > 0)
        if self._n_shares and part.shares.shape[0]:
            is_mixed = (links & IS_SPLIT == 0) & (values >= part.shares.shape[1])
            values += self._n_shares * self._backend.to_float64(is_mixed)
        self._sets.append(part.sets)
        self._shares.append(part.shares)
        self._n_sets += part.sets.shape[0]
        self._n_shares += part.shares.shape[0]
        self._roots += (start + part.roots[1:]).tolist()
        self._importance_sums = sum(facts.importances, self._importance_sums)  # in the trees' order
        self._of_leaves.append(facts[1:])
        self.n_trees += part.n_trees

    def trees(self) -> Trees:
        sets, shares = map(self._backend.xp.concat, (self._sets, self._shares))
        return Trees(self._nodes[: self._roots[-1], :], np.array(self._roots), sets, shares)

    def facts(self) -> TreeFacts:
        """The importances are summed over the trees."""
        sizes, spreads = (
            None if parts[0] is None else np.concatenate(parts)
            for parts in zip(*self._of_leaves, strict=True)
        )
        return TreeFacts(self._importance_sums[None], sizes, spreads)
