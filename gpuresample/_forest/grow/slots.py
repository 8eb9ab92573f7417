"""Kernel helpers that give each row of a node its histogram slot in a feature.

A window of ranks is spread evenly over the slots. It is the feature's whole range, for which the
slots are stored, unless the node's rows crowd into a few of them. Then it is the node's own range.
"""

from typing import Any

from gpuresample._backend import Array
from gpuresample._backend.kernel import i64, u8, u64

from ..layout import ROW_MASK
from .layout import MAX_RANK, SLOTS, STRETCH_BITS, BinnedFeatures

#: The stretch that gives each rank a slot of its own.
EXACT = 1 << STRETCH_BITS
_ENOUGH_SLOTS = 64


def needs_window(n_levels: int) -> bool:
    """Tell whether a feature has more ranks than slots. Categorical ones count as negative."""
    return n_levels >= SLOTS


def stretch_for(low: int, high: int) -> int:
    """Return the fraction that maps the ranks from low to high onto the slots."""
    if high - low < SLOTS - 1:
        return EXACT
    return i64(u64((SLOTS - 1) << STRETCH_BITS) // u64(high - low + 1))


def slot_of(rank: Any, low: int, stretch: int) -> int:
    slot = ((i64(rank) - low) * stretch >> STRETCH_BITS) + 1
    return slot & ~(slot >> 63)  # 0 for a missing value


def _first_rank(slot: int, stretch: int) -> int:
    """Return the lowest rank in a slot of a feature's whole range."""
    return 1 + i64(u64(((slot - 1) << STRETCH_BITS) + stretch - 1) // u64(stretch))


def choose_window(first_slot: int, last_slot: int, n_levels: int) -> tuple[int, int]:
    """Return the ranks that a node's stored slots cover if its rows crowd them; else (1, -1).

    They do if they span few slots, or so few ranks that each rank might have a slot of its own.
    """
    between = last_slot - first_slot - 1
    low = 1
    high = -1
    if between < _ENOUGH_SLOTS or between * n_levels < (SLOTS - 1) * (SLOTS - 1):
        whole = stretch_for(1, n_levels)
        low = _first_rank(first_slot, whole)
        high = max(_first_rank(last_slot + 1, whole) - 1, 0)
    return low, high


def rank_range(first: int, stop: int, step: int, entries: Array, ranks: Array) -> tuple[int, int]:
    """Return the lowest and the highest rank that is not missing."""
    low = MAX_RANK
    high = 0
    for place in range(first, stop, step):
        rank = i64(ranks[u64(entries[u64(place)] & ROW_MASK)])
        low = min(low, (rank - 1) & MAX_RANK)
        high = max(high, rank)
    return low + 1, high


def slot_range(start: int, stop: int, slots: Array) -> tuple[int, int]:
    """Return the lowest and highest slot that is not missing. Bytes let a CPU use vectors."""
    low = u8(SLOTS - 1)
    high = u8(0)
    for place in range(start, stop):
        low = min(low, u8(slots[u64(place)] - u8(1)))
        high = max(high, slots[u64(place)])
    return i64(low) + 1, i64(high)


def copy_slots(
    start: int,
    stop: int,
    entries: Array,
    binned: BinnedFeatures,
    state: Array,
    first: int,
    count: int,
    slots: Array,
) -> None:
    """Copy the stored slots of the features in ``state[first : first + count]``, four at a time."""
    stored = binned.slots
    for group in range((count + 3) >> 2):
        a = 4 * group
        b = min(a + 1, count - 1)
        c = min(a + 2, count - 1)
        d = min(a + 3, count - 1)
        offset_a = state[u64(first + a)] * binned.feature_stride
        offset_b = state[u64(first + b)] * binned.feature_stride
        offset_c = state[u64(first + c)] * binned.feature_stride
        offset_d = state[u64(first + d)] * binned.feature_stride
        for place in range(start, stop):
            row = (entries[u64(place)] & ROW_MASK) * binned.row_stride
            slots[u64(a), u64(place)] = stored[u64(row + offset_a)]
            slots[u64(b), u64(place)] = stored[u64(row + offset_b)]
            slots[u64(c), u64(place)] = stored[u64(row + offset_c)]
            slots[u64(d), u64(place)] = stored[u64(row + offset_d)]


def compute_slots(
    first: int,
    stop: int,
    step: int,
    entries: Array,
    ranks: Array,
    low: int,
    stretch: int,
    slots: Array,
) -> None:
    for place in range(first, stop, step):
        slots[u64(place)] = u8(slot_of(ranks[u64(entries[u64(place)] & ROW_MASK)], low, stretch))
