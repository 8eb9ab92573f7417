"""Exact nearest neighbours in few dimensions, by a k-d tree with no pointers.

Node v has the children 2v and 2v + 1, which halve its range of the ordered points.
"""

import numpy as np
from scipy.spatial import KDTree

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._heap import TIE, offer

_LEAF_SIZE = 16
# At most one node waits for each level.
_STACK = 40


def _gap(query: Array, boxes: Array, node: int) -> float:
    """Return the squared distance to a node's box."""
    total = 0.0
    for column in range(query.shape[0]):
        value = query[column]
        side = max(
            max(boxes[u64(node), 0, column] - value, value - boxes[u64(node), 1, column]), 0.0
        )
        total += side * side
    return total


def _search_tree(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    boxes: Array,
    points: Array,
    positions: Array,
    queries: Array,
    own_positions: Array,
    distances: Array,
    nearest: Array,
) -> None:
    query = queries[item]
    heap = distances[item]
    n_leaves = i64(boxes.shape[0]) >> 1
    n = i64(points.shape[0])
    scratch[0] = 1
    height = 1
    while height > 0:
        height -= 1
        node = i64(scratch[u64(height)])
        if _gap(query, boxes, node) <= heap[0] * (1 + 2 * TIE):
            while node < n_leaves:  # down the nearer side, so that the other may be skipped
                node = 2 * node + i64(
                    _gap(query, boxes, 2 * node + 1) < _gap(query, boxes, 2 * node)
                )
                scratch[u64(height)] = node ^ 1
                height += 1
            leaf = node - n_leaves
            for point in range(leaf * n // n_leaves, (leaf + 1) * n // n_leaves):
                if positions[u64(point)] != own_positions[item]:
                    offer(query, points[u64(point)], positions[u64(point)], heap, nearest[item])


_SEARCH_TREE = Kernel(_search_tree, _STACK, np.int64, solo=True)


def suits_tree(n: int, width: int) -> bool:
    """A tree prunes well only if there are many more points than corners of a box."""
    return n >= 256 << min(width, 40)


class KdTree:
    """Built on the host, and searched on the device."""

    def __init__(self, points: np.ndarray, backend: Backend) -> None:
        self._backend, n = backend, len(points)
        # Any order is right, since the boxes are measured; SciPy's median splits make them tight.
        order = KDTree(points, _LEAF_SIZE, compact_nodes=False).indices
        points, n_leaves = points[order], 1 << (n // _LEAF_SIZE).bit_length()
        boxes, starts = (
            np.zeros((2 * n_leaves, 2, points.shape[1])),
            np.arange(n_leaves) * n // n_leaves,
        )
        for side, extreme in enumerate((np.minimum, np.maximum)):
            boxes[n_leaves:, side], level = extreme.reduceat(points, starts), n_leaves
            while level > 1:
                pairs = boxes[level : 2 * level, side]
                boxes[level // 2 : level, side], level = (
                    extreme(pairs[::2], pairs[1::2]),
                    level // 2,
                )
        self._arrays = [backend.from_host(x) for x in (boxes, points, order.astype(np.int64))]

    def search(self, queries: Array, own: Array, distances: Array, nearest: Array) -> None:
        """Offer each query the points that may be among its nearest."""
        arguments = *self._arrays, queries, own, distances, nearest
        self._backend.launch(_SEARCH_TREE, queries.shape[0], *arguments)
