"""Kernel helpers that total a node's rows by slot, and list the used slots in order.

A histogram is two of the team's counters for each slot: the rows' amount, and their sum of targets.
With more than two classes, or several targets, the second is unused, and their sums lie apart.
"""

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    barrier,
    clear_tally,
    i64,
    read_tally,
    tally,
    tally_pair,
    team_max,
    team_scan,
    trailing_zeros,
    u64,
)

from ..layout import ROW_MASK, SET_WORDS
from .layout import (
    LEFT_AMOUNTS,
    LEFT_SUMS,
    MARKS,
    ORDER,
    SEARCH_CELLS,
    WEIGHT_MASK,
    BinnedFeatures,
    Growth,
    Node,
)
from .node import one_of_targets
from .slots import Window, slot_at

#: Features whose histograms one pass over the rows can fill.
MAX_MEMBERS = 32
#: In the scratch: where each of those has its stored slots, and where its histogram starts.
SOURCES = SEARCH_CELLS
BASES = SOURCES + MAX_MEMBERS
FILL_CELLS = BASES + MAX_MEMBERS


def fill_together(
    team: Team,
    node: Node,
    first: int,
    count: int,
    binned: BinnedFeatures,
    growth: Growth,
) -> None:
    """Fill the two-cell histograms of up to four listed features, from their stored slots.

    A feature's additions wait for each other when slots repeat, but those of four overlap.
    """
    entries = growth.entries[node.depth & 1]
    slots = binned.slots
    source_a = team.scratch[u64(SOURCES + first)]
    source_b = team.scratch[u64(SOURCES + first + min(count - 1, 1))]
    source_c = team.scratch[u64(SOURCES + first + min(count - 1, 2))]
    source_d = team.scratch[u64(SOURCES + first + min(count - 1, 3))]
    base_a = team.scratch[u64(BASES + first)]
    base_b = team.scratch[u64(BASES + first + min(count - 1, 1))]
    base_c = team.scratch[u64(BASES + first + min(count - 1, 2))]
    base_d = team.scratch[u64(BASES + first + min(count - 1, 3))]
    for place in range(node.start + team.lane, node.stop, team.width):
        row = (entries[u64(place)] & ROW_MASK) * binned.row_stride
        amount = growth.amounts[u64(2 * place)]
        weighted = growth.amounts[u64(2 * place + 1)]
        slot_a = i64(slots[u64(row + source_a)])
        slot_b = i64(slots[u64(row + source_b)])
        slot_c = i64(slots[u64(row + source_c)])
        slot_d = i64(slots[u64(row + source_d)])
        tally_pair(team, base_a + 2 * slot_a, amount, weighted)
        if count > 1:
            tally_pair(team, base_b + 2 * slot_b, amount, weighted)
        if count > 2:
            tally_pair(team, base_c + 2 * slot_c, amount, weighted)
        if count > 3:
            tally_pair(team, base_d + 2 * slot_d, amount, weighted)


def add_to_cells(first: int, place: int, sign: int, cells: Array, growth: Growth) -> None:
    """Add a row to the cell of its class, or to that of each target. Those follow ``first``."""
    weight = sign * (growth.amounts[u64(2 * place)] & WEIGHT_MASK)
    second = growth.amounts[u64(2 * place + 1)]
    if growth.vectors.shape[0] == 0:
        atomic_add(cells, u64(first + second), u64(weight))
    for target in range(growth.vectors.shape[1]):
        weighted = weight * one_of_targets(second, target, growth)
        atomic_add(cells, u64(first + 1 + target), u64(weighted))


def add_to_slot(
    team: Team, slot: int, place: int, sign: int, cells: int, classes: Array, growth: Growth
) -> None:
    """Add a row to the histogram at the first counter or, with the sign -1, take it away."""
    amount = sign * growth.amounts[u64(2 * place)]
    if cells == 2:
        tally_pair(team, 2 * slot, amount, sign * growth.amounts[u64(2 * place + 1)])
    else:
        tally(team, 2 * slot, amount)
        add_to_cells(cells * slot, place, sign, classes, growth)


def fill_one(
    team: Team,
    start: int,
    stop: int,
    entries: Array,
    feature: int,
    window: Window,
    cells: int,
    classes: Array,
    binned: BinnedFeatures,
    growth: Growth,
) -> None:
    """Fill one feature's histogram at the first counter."""
    for place in range(start + team.lane, stop, team.width):
        slot = slot_at(entries[u64(place)], feature, window, binned)
        add_to_slot(team, slot, place, 1, cells, classes, growth)


def list_used(
    team: Team,
    start: int,
    stop: int,
    entries: Array,
    feature: int,
    window: Window,
    binned: BinnedFeatures,
) -> int:
    """List a few rows' slots in ORDER, and return their number. Only a lone lane may do this."""
    for place in range(start, stop):
        slot = slot_at(entries[u64(place)], feature, window, binned)
        team.scratch[u64(MARKS + (slot >> 6))] |= 1 << (slot & 63)
    count = 0
    for word in range(SET_WORDS):
        marks = team.scratch[MARKS + word]
        team.scratch[MARKS + word] = 0
        while marks != 0:
            team.scratch[u64(ORDER + count)] = 64 * word + trailing_zeros(marks)
            marks = i64(u64(marks) & (u64(marks) - u64(1)))
            count += 1
    return count


def accumulate(team: Team, base: int, count: int, is_listed: bool, empties: bool) -> int:
    """List a histogram's used slots with their running totals, and return their number.

    It reads the first ``count`` slots, or those that ORDER lists already. Each lane takes a run.
    """
    scratch = team.scratch
    run = i64(u64(count + team.width - 1) // u64(team.width))
    first = min(team.lane * run, count)
    stop = min(first + run, count)
    amount = 0
    total = 0
    used = 0
    barrier()
    if team.width > 1:
        for place in range(first, stop):
            cell = base + 2 * (scratch[ORDER + place] if is_listed else place)
            amount += read_tally(team, cell)
            total += read_tally(team, cell + 1)
            used += i64(read_tally(team, cell) != 0)
        amount = team_scan(team, amount)
        total = team_scan(team, total)
        used = team_scan(team, used)
    for place in range(first, stop):
        slot = scratch[u64(ORDER + place)] if is_listed else place
        own = read_tally(team, base + 2 * slot)
        amount += own
        total += read_tally(team, base + 2 * slot + 1)
        if empties:
            clear_tally(team, base + 2 * slot)
            clear_tally(team, base + 2 * slot + 1)
        if team.width == 1 or own != 0:  # a lone lane may write ahead, which spares it a branch
            scratch[u64(ORDER + used)] = slot
            scratch[u64(LEFT_AMOUNTS + used)] = amount
            scratch[u64(LEFT_SUMS + used)] = total
        used += i64(own != 0)
    barrier()
    return team_max(team, used)


def accumulate_classes(team: Team, count: int, cells: int, classes: Array, left: Array) -> None:
    """Empty the classes' weights in the listed slots into running totals, which start at zero."""
    for cell in range(team.lane, cells, team.width):
        left[u64(cell)] = 0
    for place in range(count):
        source = cells * team.scratch[u64(ORDER + place)]
        for cell in range(team.lane, cells, team.width):
            before = left[u64(cells * place + cell)]
            left[u64(cells * (place + 1) + cell)] = before + i64(classes[u64(source + cell)])
            classes[u64(source + cell)] = u64(0)
    barrier()
