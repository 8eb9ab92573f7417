"""Put each tree's bag into a batch's entries. Identical rows become one entry, if many are."""

from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    atomic_max,
    barrier,
    i64,
    solo_kernel,
    team_kernel,
    team_max,
    team_scan,
    team_sum,
    tile_of,
    u64,
)
from gpuresample._draws.philox import WORD_BITS, philox

from ..inputs.targets import Targets
from ..layout import ROW_BITS, ROW_MASK
from .binning import Binned
from .categories import FREE_CATEGORIES
from .layout import (
    COUNT_SHIFT,
    HIGH_CODE,
    LEAF_PLACE,
    LOW_CODE,
    MAX_ENTRY_COUNT,
    N_ENTRIES,
    ROWS_SHIFT,
    SPLIT_PLACE,
    TREE,
    TREE_WEIGHT,
    Growth,
    Node,
    Settings,
)
from .node import measure, store_node

# Merging pays if it leaves at most this share of the rows.
_MERGED_SHARE = 0.75


def identical_rows(binned: Binned, targets: Targets) -> tuple[Array, Array] | None:
    """Return one row of each set with the same ranks and target, and each row's set; or None."""
    if binned.is_sparse:  # it has too many features
        return None
    backend, xp, ranks = binned.backend, binned.backend.xp, binned.features.ranks
    sizes = [len(targets.values), *(np.abs(binned.n_levels) + 1).tolist()]
    if max(sizes) > _MERGED_SHARE * ranks.shape[1] or np.log2(sizes).sum() > 62:
        return None
    keys = backend.from_host(targets.codes)
    for feature, size in enumerate(sizes[1:]):
        keys = keys * size + xp.astype(ranks[feature, :], xp.int64)
    ordered = xp.sort(keys, stable=False)
    if int(xp.count_nonzero(ordered[1:] != ordered[:-1])) >= _MERGED_SHARE * ranks.shape[1]:
        return None
    found = xp.unique_all(keys)
    # An entry's count stops at a limit, but the credit of a set of many categories needs all rows.
    if binned.n_levels.min() <= -FREE_CATEGORIES and int(xp.max(found.counts)) > MAX_ENTRY_COUNT:
        return None

    return found.indices, found.inverse_indices


@team_kernel()
def merge_counts(
    item: int, team: Team, tile: int, counts: Array, sets: Array, amounts: Array
) -> None:
    """Add up a tile of one tree's rows by their sets."""
    tree, start, stop = tile_of(item, i64(sets.shape[0]), tile)
    for row in range(start + team.lane, stop, team.width):
        count = i64(counts[tree, u64(row)])
        atomic_add(amounts[tree], u64(sets[u64(row)]), u64(i64(count > 0) << ROWS_SHIFT | count))


@team_kernel()
def plant_rows(
    item: int,
    team: Team,
    tile: int,
    counts: Array,
    codes: Array,
    growth: Growth,
    settings: Settings,
) -> None:
    """Make entries of a tile of one tree's rows that have a count, and add to the tree's totals."""
    n = i64(codes.shape[0])
    tree, start, stop = tile_of(item, n, tile)
    own = counts[tree]
    totals = growth.trees[tree]
    n_drawn = 0
    for row in range(start + team.lane, stop, team.width):
        n_drawn += i64(own[u64(row)] > 0)
    place = team_scan(team, n_drawn)
    reserved = 0
    if team.lane == team.width - 1:
        reserved = i64(atomic_add(totals, N_ENTRIES, u64(place + n_drawn)))
    place += tree * n + team_sum(team, reserved)
    first = place
    for row in range(start + team.lane, stop, team.width):
        count = i64(own[u64(row)])
        if team.width == 1 or count > 0:  # a lone lane may write ahead, which spares it a branch
            growth.entries[0, u64(place)] = count << COUNT_SHIFT | codes[u64(row)] << ROW_BITS | row
        place += i64(count > 0)
    barrier()
    root = Node(0, 0, 0, 0, 0, tree)
    extent = measure(team, -team_max(team, -first), team_max(team, place), root, growth, settings)
    if team.lane == 0:
        atomic_add(totals, TREE_WEIGHT, u64(extent.weight))
        atomic_max(totals, LOW_CODE, u64(ROW_MASK - extent.low))
        atomic_max(totals, HIGH_CODE, u64(extent.high))


@solo_kernel()
def describe_roots(
    item: int, team: Team, key: Any, first_tree: int, n_rows: int, growth: Growth, roots: Array
) -> None:
    """Give each tree's root all of its rows, and a random key of its own."""
    low, high, _, _ = philox(u64(first_tree + item), u64(0), u64(0), u64(0), key)
    start = item * n_rows
    stop = start + i64(growth.trees[item, N_ENTRIES])
    # No right child starts at the tree's first row m, so the root can have the place 2m + 1.
    root = Node(start, stop, 2 * start + 1, 0, i64(high << WORD_BITS | low), item)
    store_node(roots[item], 0, root)
    for column in range(LEAF_PLACE):
        growth.records[start, column] = -i64(column == SPLIT_PLACE)
    growth.records[start, TREE] = item
    growth.is_recorded[start] = True
