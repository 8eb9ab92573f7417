"""The CPU's argsort of float64 rows. NumPy's is up to four times slower, and CuPy has its own."""

from typing import Any

import numpy as np

from .base import Array, Backend
from .kernel import Team, i64, team_kernel, trailing_zeros, u64

_DIGIT = 11
_BUCKETS = 1 << _DIGIT
_SIGN = u64(1 << 63)
_INFINITY = u64(0x7FF << 52)
_NAN = u64(0xFFF << 51)
# Nearly all keys differ within these leading bits, and insertion sorts the rest.
_LEADING_BITS = 3 * _DIGIT
#: A shorter row sorts faster without the buckets.
SHORTEST = 700


def _distribute(keys: Array, orders: Array, side: int, low: int, top: int, counts: Array) -> int:
    """Sort by the bits from ``low`` to ``top``; return the buffer that holds the result."""
    for shift in range(low, top + 1, _DIGIT):
        source, target = keys[side], keys[1 - side]
        old, new = orders[side], orders[1 - side]
        for bucket in range(_BUCKETS):
            counts[bucket] = 0
        for place in range(len(source)):
            counts[source[place] >> u64(shift) & u64(_BUCKETS - 1)] += 1
        total = 0
        for bucket in range(_BUCKETS):
            counts[bucket], total = total, total + counts[bucket]
        for place in range(len(source)):
            digit = source[place] >> u64(shift) & u64(_BUCKETS - 1)
            slot = u64(counts[digit])
            counts[digit] += 1
            target[slot] = source[place]
            new[slot] = old[place]
        side = 1 - side
    return side


def _insert(keys: Array, order: Array) -> bool:
    """Finish a nearly sorted row, or give up once that takes longer than further digits would."""
    budget = 4 * len(keys)
    for place in range(1, len(keys)):
        while place > 0 and keys[u64(place - 1)] > keys[u64(place)]:
            keys[place - 1], keys[place] = keys[place], keys[place - 1]
            order[place - 1], order[place] = order[place], order[place - 1]
            place, budget = place - 1, budget - 1
        if budget < 0:
            return False
    return True


@team_kernel(_BUCKETS, np.int64)
def _sort_row(
    item: int,
    team: Team,
    bits: Array,
    keys: Array,
    orders: Array,
    ordered: Array,
    order: Array,
) -> None:
    """Sort one row of floats, given as their bits."""
    row, first = bits[item], keys[0]
    anywhere, everywhere = u64(0), ~u64(0)
    for place in range(len(row)):
        # Keys compare as the floats do, with NaN last. Negating keeps trailing zeros.
        size = min(row[place] & ~_SIGN, _NAN)
        is_negative = row[place] >= _SIGN and size <= _INFINITY
        first[place] = _SIGN - size if is_negative else _SIGN + size
        anywhere |= first[place]
        everywhere &= first[place]
    for place in range(orders.shape[1]):
        orders[0, place] = place
    side, top, varying = 0, 63, anywhere ^ everywhere
    if varying:
        while not varying >> u64(top):
            top -= 1
        low = trailing_zeros(i64(varying))
        side = _distribute(keys, orders, 0, max(low, top + 1 - _LEADING_BITS), top, team.scratch)
        if top - low >= _LEADING_BITS and not _insert(keys[side], orders[side]):
            side = _distribute(keys, orders, side, low, top, team.scratch)
    done, values = keys[side], ordered[item]
    for place in range(len(row)):
        values[place] = done[place] - _SIGN if done[place] >= _SIGN else u64(0) - done[place]
    for place in range(orders.shape[1]):
        order[item, place] = orders[side, place]


def radix_sort(backend: Backend, matrix: np.ndarray) -> tuple[Any, Any]:
    """Return each row's order, and its sorted values."""
    count, n = matrix.shape
    bits = np.ascontiguousarray(matrix).view(np.uint64)
    keys, orders = np.empty((2, n), np.uint64), np.empty((2, n), np.uint32)
    ordered, order = np.empty_like(bits), np.empty((count, n), np.int64)
    bits.flags.writeable = False  # so that all input compiles alike
    backend.launch(_sort_row, count, bits, keys, orders, ordered, order)
    return order, ordered.view(np.float64)
