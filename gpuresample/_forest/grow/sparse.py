"""Kernel helpers that read a sparse X in time that grows with its cells, and not with its zeros.

They give a node the same histograms as a dense X would. A team's notes have three parts: for each
feature, the last node in which it had a cell; each row's place; and a list of one feature's cells.
"""

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    barrier,
    i64,
    tally_pair,
    team_max,
    team_sum,
    u64,
)

from ..layout import ROW_BITS, ROW_MASK
from .histograms import add_to_cells, add_to_slot
from .layout import MAX_RANK, SLOTS, BinnedFeatures, Growth, Node
from .node import Totals
from .slots import Window, slot_of

# Looking up one row's cell takes as long as reading so many of a feature's cells.
_LOOKUP_COST = 16


def is_sparse(binned: BinnedFeatures) -> bool:
    return binned.marker.ndim == 2


def _row_start(row: int, binned: BinnedFeatures) -> int:
    return binned.starts[u64(i64(binned.zero_ranks.shape[0]) + row)]


def _list_start(binned: BinnedFeatures) -> int:
    return i64(binned.starts.shape[0])


def rank_in_row(row: int, feature: int, binned: BinnedFeatures) -> int:
    low = _row_start(row, binned)
    count = _row_start(row + 1, binned) - low
    is_empty = count == 0
    while count > 1:
        half = count >> 1
        low += half * i64(binned.cells[u64(low + half)] >> ROW_BITS <= feature)
        count -= half
    cell = binned.cells[u64(low)]
    is_found = (cell >> ROW_BITS == feature) & (not is_empty)
    return cell & ROW_MASK if is_found else binned.zero_ranks[u64(feature)]


def _marks_features(node: Node, max_features: int, binned: BinnedFeatures) -> bool:
    """Tell whether a node's rows have fewer cells than the features that it tries."""
    by_rows = (node.stop - node.start) * i64(binned.zero_ranks.shape[0])
    return by_rows <= 2 * max_features * i64(binned.ranks.shape[1])


def note_rows(
    team: Team, node: Node, max_features: int, notes: Array, binned: BinnedFeatures, growth: Growth
) -> None:
    """Note each row's place and, in a small node, which features have a cell in it."""
    entries = growth.entries[node.depth & 1]
    barrier()
    for place in range(node.start + team.lane, node.stop, team.width):
        notes[u64(i64(binned.zero_ranks.shape[0]) + (entries[u64(place)] & ROW_MASK))] = place
    for place in range(node.start, node.stop * i64(_marks_features(node, max_features, binned))):
        row = entries[u64(place)] & ROW_MASK
        for at in range(
            _row_start(row, binned) + team.lane, _row_start(row + 1, binned), team.width
        ):
            notes[u64(binned.cells[u64(at)] >> ROW_BITS)] = node.start << 32 | node.stop
        barrier()
    barrier()


def without_zeros(
    team: Team,
    node: Node,
    first: int,
    stop: int,
    max_features: int,
    features: Array,
    notes: Array,
    binned: BinnedFeatures,
) -> int:
    """Move the drawn features that may vary to the front, in order, and return where they end."""
    if not (is_sparse(binned) and _marks_features(node, max_features, binned)):
        return stop
    end = first
    if team.lane == 0:
        for place in range(first, stop):
            feature = features[u64(place)]
            if notes[u64(feature)] == node.start << 32 | node.stop:
                features[u64(place)] = features[u64(end)]
                features[u64(end)] = feature
                end += 1
    barrier()
    return team_max(team, end)


def list_cells(
    team: Team, node: Node, feature: int, notes: Array, binned: BinnedFeatures, growth: Growth
) -> tuple[int, int]:
    """List a feature's cells in a node as ``place << ROW_BITS | rank``.

    Each lane has a list of its own. Return where this lane's ends, and the number of all.
    """
    entries = growth.entries[node.depth & 1]
    first = binned.starts[u64(feature)]
    stop = binned.starts[u64(feature + 1)]
    end = _list_start(binned) + team.lane
    count = 0
    if stop - first <= _LOOKUP_COST * (node.stop - node.start):
        for at in range(first + team.lane, stop, team.width):
            row = binned.cells[u64(at)] >> ROW_BITS
            # The place of a row of another node is stale, and may be anything.
            place = min(
                max(notes[u64(i64(binned.zero_ranks.shape[0]) + row)], node.start), node.stop - 1
            )
            notes[u64(end)] = place << ROW_BITS | binned.cells[u64(at)] & ROW_MASK
            is_here = i64(entries[u64(place)] & ROW_MASK == row)
            end += team.width * is_here
            count += is_here
    else:
        for own in range(node.start + team.lane, node.stop, team.width):
            rank = rank_in_row(entries[u64(own)] & ROW_MASK, feature, binned)
            notes[u64(end)] = own << ROW_BITS | rank
            is_here = i64(rank != binned.zero_ranks[u64(feature)])
            end += team.width * is_here
            count += is_here
    return end, team_sum(team, count)


def listed_range(
    team: Team, end: int, has_zeros: bool, feature: int, notes: Array, binned: BinnedFeatures
) -> tuple[int, int]:
    """Return what `value_range` does."""
    high = binned.zero_ranks[u64(feature)] * i64(has_zeros)
    low = (high - 1) & MAX_RANK
    for at in range(_list_start(binned) + team.lane, end, team.width):
        low = min(low, ((notes[u64(at)] & ROW_MASK) - 1) & MAX_RANK)
        high = max(high, notes[u64(at)] & ROW_MASK)
    return 1 - team_max(team, -low), team_max(team, high)


def total_classes(team: Team, node: Node, cells: int, classes: Array, growth: Growth) -> None:
    """Sum a node's classes or targets in the slot after the last, which the caller empties."""
    barrier()
    for place in range(node.start + team.lane, node.stop, team.width):
        add_to_cells(cells * SLOTS, place, 1, classes, growth)
    barrier()


def fill_listed(
    team: Team,
    end: int,
    feature: int,
    window: Window,
    totals: Totals,
    classes: Array,
    notes: Array,
    binned: BinnedFeatures,
    growth: Growth,
) -> None:
    """Put the whole node in the slot of zero, and move the listed rows to their own slots."""
    zero = min(slot_of(binned.zero_ranks[u64(feature)], window), SLOTS - 1)
    if team.lane == 0:
        tally_pair(team, 2 * zero, totals.amount, totals.sum * i64(totals.cells == 2))
    for cell in range(1 + team.lane, totals.cells * i64(totals.cells > 2), team.width):
        atomic_add(
            classes, u64(totals.cells * zero + cell), classes[u64(totals.cells * SLOTS + cell)]
        )
    for at in range(_list_start(binned) + team.lane, end, team.width):
        place = notes[u64(at)] >> ROW_BITS
        slot = slot_of(notes[u64(at)] & ROW_MASK, window)
        add_to_slot(team, zero, place, -1, totals.cells, classes, growth)
        add_to_slot(team, slot, place, 1, totals.cells, classes, growth)


def write_ranks(
    team: Team,
    node: Node,
    feature: int,
    ranks: Array,
    notes: Array,
    binned: BinnedFeatures,
    growth: Growth,
) -> None:
    """Write the rank of each of a node's rows in one feature, as a dense X would hold them."""
    entries = growth.entries[node.depth & 1]
    end, _ = list_cells(team, node, feature, notes, binned, growth)
    for place in range(node.start + team.lane, node.stop, team.width):
        ranks[u64(entries[u64(place)] & ROW_MASK)] = np.uint32(binned.zero_ranks[u64(feature)])
    barrier()
    for at in range(_list_start(binned) + team.lane, end, team.width):
        row = entries[u64(notes[u64(at)] >> ROW_BITS)] & ROW_MASK
        ranks[u64(row)] = np.uint32(notes[u64(at)] & ROW_MASK)
    barrier()
