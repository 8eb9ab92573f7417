"""Exact nearest neighbours in few dimensions, by a k-d tree with no pointers.

Node v has the children 2v and 2v + 1, which halve its range of the ordered points.
"""

import numpy as np
from scipy.spatial import KDTree

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Team, i64, solo_kernel, u64
from gpuresample._heap import TIE

from .heaps import Neighbours, Points, offer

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


@solo_kernel(_STACK, np.int64)
def _search_tree(
    item: int, team: Team, boxes: Array, points: Points, queries: Points, found: Neighbours
) -> None:
    """Offer one query the points of each leaf whose box is near enough. Scratch is the stack."""
    query = queries.values[item]
    n_leaves = i64(boxes.shape[0]) >> 1
    n = i64(points.values.shape[0])
    team.scratch[0] = 1
    height = 1
    while height > 0:
        height -= 1
        node = i64(team.scratch[u64(height)])
        if _gap(query, boxes, node) <= found.distances[item, 0] * (1 + 2 * TIE):
            while node < n_leaves:  # down the nearer side, so that the other may be skipped
                node = 2 * node + i64(
                    _gap(query, boxes, 2 * node + 1) < _gap(query, boxes, 2 * node)
                )
                team.scratch[u64(height)] = node ^ 1
                height += 1
            leaf = node - n_leaves
            for point in range(leaf * n // n_leaves, (leaf + 1) * n // n_leaves):
                offer(queries, item, points, point, found, item)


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
        self._boxes = backend.from_host(boxes)
        self._points = Points(*map(backend.from_host, (points, order.astype(np.int64))))

    def search(self, queries: Points, found: Neighbours) -> None:
        """Offer each query the points that may be among its nearest."""
        arguments = self._boxes, self._points, queries, found
        self._backend.launch(_search_tree, queries.values.shape[0], *arguments)
