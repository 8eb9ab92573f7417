"""A fitted forest as a few flat arrays, on the host."""

from typing import NamedTuple

import numpy as np

from .layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, LEAF, LINK, SET_WORDS, VALUE


class Trees(NamedTuple):
    #: (nodes, 2): VALUE and LINK, tree after tree.
    nodes: np.ndarray
    #: (trees + 1,): where each tree's root is.
    roots: np.ndarray
    #: (sets, SET_WORDS): bit c + 1 says that category c goes left.
    sets: np.ndarray
    #: (leaves, classes) for leaves of several classes, which refer to row ``VALUE - classes``.
    shares: np.ndarray

    @property
    def n_trees(self) -> int:
        return len(self.roots) - 1


def join(parts: list[Trees]) -> Trees:
    """Concatenate forests, emptying the list so that each part is freed once it is copied."""
    sets, shares = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("sets", "shares")
    )
    roots = np.cumsum(np.concatenate([[0], *(np.diff(part.roots) for part in parts)]))
    nodes, start, n_sets, n_shares = np.empty((roots[-1], 2)), 0, 0, 0
    parts.reverse()
    while parts:
        part = parts.pop()
        block = nodes[start : start + len(part.nodes)]
        block[...] = part.nodes
        if len(part.sets):
            block[_is_categorical(block), VALUE] += n_sets
        if len(part.shares):
            block[(block[:, LINK] == LEAF) & (block[:, VALUE] >= shares.shape[1]), VALUE] += (
                n_shares
            )
        start, n_sets, n_shares = (
            start + len(block),
            n_sets + len(part.sets),
            n_shares + len(part.shares),
        )
    return Trees(nodes, roots, sets, shares)


def _is_categorical(nodes: np.ndarray) -> np.ndarray:
    return (nodes[:, LINK] > 0) & (nodes[:, LINK].astype(np.int64) & IS_CATEGORICAL > 0)


def find_fault(trees: Trees, n_features: int, categorical: list[int], n_classes: int) -> str | None:
    """Say why kernels, which check no bounds, could not safely walk these trees; else None."""
    nodes, roots, sets, shares = trees
    expected = [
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
