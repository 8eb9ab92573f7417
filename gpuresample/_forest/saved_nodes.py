"""Nodes as files and pickles hold them: two float64, with the link halved, or -1 at a leaf."""

import numpy as np

from .layout import CHILD, FEATURE_SHIFT, IS_CATEGORICAL, IS_SPLIT, LINK, SET_WORDS
from .trees import Trees

_LEAF = -1.0


def to_saved(nodes: np.ndarray) -> np.ndarray:
    saved, links = nodes.view(np.float64).copy(), nodes[:, LINK]
    saved[:, LINK] = np.where(links & IS_SPLIT, links >> 1, _LEAF)
    return saved


def from_saved(saved: np.ndarray, roots: np.ndarray) -> np.ndarray:
    nodes = np.array(saved, order="C").view(np.int64)
    for tree in np.split(nodes, roots[1:-1]):
        links = tree.view(np.float64)[:, LINK].astype(np.int64)
        tree[:, LINK] = np.where(links < 0, 2 * np.arange(len(tree)), 2 * links + IS_SPLIT)
    return nodes


def find_fault(
    trees: Trees, n_features: int, categorical: list[int], n_classes: int, n_targets: int
) -> str | None:
    """Say why kernels, which check no bounds, could not safely walk saved trees; else None."""
    nodes, roots, sets, shares = trees
    expected: list[tuple[object, ...]] = [
        (np.float64, (2,)),
        (np.int64, ()),
        (np.int64, (SET_WORDS,)),
        (np.float64, (n_classes + n_targets,)),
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
        np.isfinite(shares).all()
        and (n_targets or ((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1)))
    ):
        return "class shares do not sum to one"
    if (len(shares) or n_targets) and shares.shape[1] < 2:
        return "a leaf has shares of one class"
    is_category = np.isin(np.arange(n_features), categorical)
    for tree in np.split(nodes, roots[1:-1]):
        values, links = tree.T
        is_leaf = links == _LEAF
        if not (
            np.isfinite(values).all()
            and _are_indices(links[~is_leaf], n_features << FEATURE_SHIFT - 1)
        ):
            return "a node has a bad threshold or feature"
        link = 2 * links[~is_leaf].astype(np.int64)
        # If each node but the root has exactly one parent, every walk from the root ends.
        if (
            not np.array_equal(np.sort(link & CHILD), np.arange(2, 2 * len(tree), 4))
            or len(tree) % 2 == 0
        ):
            return "the nodes do not form a tree"
        uses_set = link & IS_CATEGORICAL > 0
        if (uses_set != is_category[link >> FEATURE_SHIFT]).any() or not _are_indices(
            values[~is_leaf][uses_set], len(sets)
        ):
            return "a categorical split is wrong"
        if shares.shape[1] and not _are_indices(
            values[is_leaf] - n_targets, n_classes + len(shares)
        ):
            return "a leaf has no class or targets"
    return None


def _are_indices(values: np.ndarray, stop: int) -> bool:
    return bool(((values >= 0) & (values < stop) & (values == np.floor(values))).all())
