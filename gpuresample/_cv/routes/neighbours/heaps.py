"""What both searches for neighbours fill: a heap of the k nearest points for each query."""

from typing import NamedTuple

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, solo_kernel, u64
from gpuresample._heap import is_nearer, replace_farthest


class Points(NamedTuple):
    #: (points, features)
    values: Array
    #: Each one's place in the training set; -1 for a query that is not in it.
    positions: Array


class Neighbours(NamedTuple):
    """(queries, k) positions in the training set, and squared distances."""

    positions: Array
    distances: Array


def offer(
    queries: Points, query: int, points: Points, point: int, found: Neighbours, heap: int
) -> None:
    """Put a point in one of a query's heaps if it beats the farthest and is not the query."""
    position = points.positions[u64(point)]
    if position != queries.positions[u64(query)]:
        distance = 0.0
        for column in range(queries.values.shape[1]):
            gap = queries.values[u64(query), column] - points.values[u64(point), column]
            distance += gap * gap
        distances = found.distances[u64(heap)]
        nearest = found.positions[u64(heap)]
        if is_nearer(distance, position, distances[0], nearest[0]):
            replace_farthest(distance, position, distances.shape[0], distances, nearest)


@solo_kernel()
def merge_heaps(item: int, team: Team, parts: Neighbours, found: Neighbours) -> None:
    """Offer one query's heap all that its heaps for several parts of the points hold."""
    distances = found.distances[item]
    nearest = found.positions[item]
    for heap in range(item, parts.distances.shape[0], found.distances.shape[0]):
        for place in range(distances.shape[0]):
            distance = parts.distances[heap, place]
            position = parts.positions[heap, place]
            if is_nearer(distance, position, distances[0], nearest[0]):
                replace_farthest(distance, position, distances.shape[0], distances, nearest)


@solo_kernel()
def sort_heaps(item: int, team: Team, found: Neighbours) -> None:
    """Put one query's neighbours in order, nearest first."""
    distances = found.distances[item]
    nearest = found.positions[item]
    for size in range(distances.shape[0] - 1, 0, -1):
        distance = distances[size]
        position = nearest[size]
        distances[size] = distances[0]
        nearest[size] = nearest[0]
        replace_farthest(distance, position, size, distances, nearest)
