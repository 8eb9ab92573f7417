"""Kernel helpers that keep the k nearest rows seen so far."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import u64

#: Distances this close are a tie, which the earlier row wins.
TIE = 1e-10


def is_nearer(distance: float, position: int, rival: float, rival_position: int) -> bool:
    return (distance < rival * (1 - TIE)) | (
        (distance <= rival * (1 + TIE)) & (position < rival_position)
    )


def replace_farthest(
    distance: float, position: int, size: int, distances: Array, nearest: Array
) -> None:
    """Put a neighbour in place of the top of a heap, whose top is its farthest."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        other = min(child + 1, size - 1)
        child += is_nearer(
            distances[u64(child)], nearest[u64(child)], distances[u64(other)], nearest[u64(other)]
        )
        if not is_nearer(distance, position, distances[u64(child)], nearest[u64(child)]):
            break
        distances[u64(slot)] = distances[u64(child)]
        nearest[u64(slot)] = nearest[u64(child)]
        slot = child
    distances[u64(slot)] = distance
    nearest[u64(slot)] = position
