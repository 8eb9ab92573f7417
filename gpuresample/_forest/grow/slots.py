"""Kernel helpers that give each row of a node its histogram slot in a feature.

A window of ranks is spread evenly over the slots. It is the feature's whole range, for which the
slots are stored, unless the node's rows crowd into a few of them. Then it is the node's own range.
"""

from typing import Any, NamedTuple

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, i64, team_max, u64

from ..layout import ROW_MASK
from .layout import MAX_RANK, SLOTS, BinnedFeatures

# The binary places of the factor that maps a window's ranks onto slots.
_STRETCH_BITS = 32
# The stretch that gives each rank a slot of its own.
_EXACT = 1 << _STRETCH_BITS
_ENOUGH_SLOTS = 64


class Window(NamedTuple):
    low: int
    stretch: int
    n_slots: int
    #: Whether it is the feature's whole range.
    is_stored: bool


def window_over(low: int, high: int, is_stored: bool) -> Window:
    stretch = _EXACT
    if high - low >= SLOTS - 1:
        stretch = i64(u64((SLOTS - 1) << _STRETCH_BITS) // u64(high - low + 1))
    return Window(i64(low), stretch, min(max(high - low, 0) + 2, SLOTS), is_stored)


def slot_of(rank: Any, window: Window) -> int:
    slot = ((i64(rank) - window.low) * window.stretch >> _STRETCH_BITS) + 1
    return slot & ~(slot >> 63)  # 0 for a missing value


def last_rank(slot: int, window: Window) -> int:
    """Return the highest rank that could lie in a slot."""
    if window.stretch == _EXACT:
        return window.low + slot - 1
    return min(window.low + i64(u64((slot << _STRETCH_BITS) - 1) // u64(window.stretch)), MAX_RANK)


def is_crowded(first_slot: int, last_slot: int, n_levels: int) -> bool:
    """Tell whether rows span too few stored slots, or so few ranks that each might have its own."""
    between = last_slot - first_slot - 1
    is_narrow = between < _ENOUGH_SLOTS or between * n_levels < (SLOTS - 1) * (SLOTS - 1)
    return n_levels >= SLOTS and is_narrow


def value_range(
    team: Team, start: int, stop: int, entries: Array, values: Array, first: int, stride: int
) -> tuple[int, int]:
    """Return the rows' lowest and highest ``values[first + row * stride]`` that is not missing."""
    low = MAX_RANK
    high = 0
    for place in range(start + team.lane, stop, team.width):
        value = i64(values[u64(first + (entries[u64(place)] & ROW_MASK) * stride)])
        low = min(low, (value - 1) & MAX_RANK)
        high = max(high, value)
    return 1 - team_max(team, -low), team_max(team, high)


def stored_slot(entry: int, feature: int, binned: BinnedFeatures) -> int:
    return i64(
        binned.slots[u64((entry & ROW_MASK) * binned.row_stride + feature * binned.feature_stride)]
    )


def slot_at(entry: int, feature: int, window: Window, binned: BinnedFeatures) -> int:
    if window.is_stored:
        return stored_slot(entry, feature, binned)
    return slot_of(binned.ranks[u64(feature), u64(entry & ROW_MASK)], window)
