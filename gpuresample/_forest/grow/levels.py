"""The route of large nodes on a GPU: each step of the subtree route, for a level of many trees.

A node gets a team for each tile of its rows. Teams fill histograms in their own counters, and add
those to the node's.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import (
    WARP,
    Team,
    atomic_add,
    atomic_max,
    barrier,
    clear_tally,
    i64,
    read_tally,
    solo_kernel,
    tally,
    tally_pair,
    team_kernel,
    team_scan,
    team_sum,
    u64,
)

from ..layout import ROW_MASK
from .histograms import add_to_cells
from .layout import (
    CONSTANT,
    FEATURE,
    GAIN,
    MAX_RANK,
    ROUND,
    SEARCH_CELLS,
    SLOTS,
    SPLIT_COLUMNS,
    START,
    STOP,
    WEIGHT_MASK,
    BinnedFeatures,
    Growth,
    Settings,
    Workspace,
)
from .node import (
    Extent,
    Totals,
    flag_classes,
    is_leaf,
    least_weight,
    load_node,
    measure,
    number_classes,
    shuffle_features,
    store_node,
    write_amounts,
)
from .partition import child_of, count_sides, impurity_decrease, move_rows, record_split
from .slots import Window, is_crowded, slot_at, value_range, window_over
from .splitting import list_slots, try_cuts

# Columns of `Level.sums`. A minimum is kept as the maximum of its complement.
_WEIGHT, _ROWS, _LOW, _HIGH, _CELLS, _AMOUNT, _SUM, _SQUARES, _MOVED, _BELOW, _ABOVE = range(11)
_COUNTERS = 4096


class Level(NamedTuple):
    """Nodes that are split together."""

    nodes: Array
    #: Each team's node, each node's first team, and the rows of a team.
    owners: Array
    first_teams: Array
    tile: int
    #: uint64, as is the next, since many teams add to them.
    sums: Array
    #: (nodes, features tried, 4): the range of the rows' stored slots, and of their ranks.
    ranges: Array
    #: (nodes, features tried, SPLIT_COLUMNS); the first comes to hold the node's best split.
    bests: Array
    decreases: Array


def _own_rows(item: int, level: Level) -> tuple[int, int, int]:
    """Return a team's node, and its part of that node's rows."""
    number = level.owners[item]
    start = level.nodes[number, START] + (item - level.first_teams[number]) * level.tile
    return number, start, min(start + level.tile, level.nodes[number, STOP])


def _extent(sums: Array) -> Extent:
    return Extent(
        i64(sums[_WEIGHT]), i64(sums[_ROWS]), ROW_MASK - i64(sums[_LOW]), i64(sums[_HIGH])
    )


def _feature(number: int, choice: int, level: Level, settings: Settings, work: Workspace) -> int:
    """Return a node's feature in this round, or -1 if it is a leaf or they have run out."""
    place = level.nodes[number, ROUND] * settings.max_features + choice
    if level.sums[number, _CELLS] == u64(0) or place >= work.features.shape[1]:
        return -1
    return work.features[number, place]


def _window(n_levels: int, ends: Array) -> Window:
    is_own = is_crowded(MAX_RANK + 1 - i64(ends[0]), i64(ends[1]), n_levels)
    low = MAX_RANK + 1 - i64(ends[2]) if is_own else 1
    return window_over(low, i64(ends[3]) if is_own else max(n_levels, -n_levels), not is_own)


@team_kernel()
def measure_level(
    item: int, team: Team, level: Level, growth: Growth, settings: Settings, work: Workspace
) -> None:
    """Find each node's weight, the range of its targets, and its classes."""
    number, start, stop = _own_rows(item, level)
    node = load_node(level.nodes[number], 0)
    extent = measure(team, start, stop, node, growth, settings)
    if team.lane == 0:
        atomic_add(level.sums[number], _WEIGHT, u64(extent.weight))
        atomic_add(level.sums[number], _ROWS, u64(extent.n_rows))
        atomic_max(level.sums[number], _LOW, u64(ROW_MASK - extent.low))
        atomic_max(level.sums[number], _HIGH, u64(extent.high))
    if settings.n_classes > 2 or settings.is_entropy:
        flag_classes(team, start, stop, node, growth, work.class_cells[number])


@team_kernel(max_width=WARP)
def plan_level(item: int, team: Team, level: Level, settings: Settings, work: Workspace) -> None:
    """Decide whether each node is a leaf, and draw its features."""
    node = load_node(level.nodes[item], 0)
    extent = _extent(level.sums[item])
    features = work.features[item]
    cells = max(2, 1 + settings.n_targets)
    if settings.n_classes > 2 or settings.is_entropy:
        cells = number_classes(team, extent, settings, work.class_cells[item])
    for feature in range(team.lane, features.shape[0], team.width):
        features[feature] = feature
    barrier()
    drawn = min((level.nodes[item, ROUND] + 1) * settings.max_features, i64(features.shape[0]))
    shuffle_features(team, node.key, 0, drawn, features)
    if team.lane == 0 and not is_leaf(node, extent, settings):
        level.sums[item, _CELLS] = u64(cells)


@team_kernel()
def encode_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Write what each row adds to a histogram, and find the rows' range in each feature."""
    number, start, stop = _own_rows(item, level)
    sums = level.sums[number]
    if sums[_CELLS] == u64(0):
        return
    node = load_node(level.nodes[number], 0)
    extent = _extent(sums)
    totals = write_amounts(
        team,
        start,
        stop,
        node,
        extent,
        i64(sums[_CELLS]),
        work.class_cells[number],
        binned.has_categories,
        growth,
        settings,
    )
    if team.lane == 0:
        atomic_add(sums, _AMOUNT, u64(totals.amount))
        atomic_add(sums, _SUM, u64(totals.sum))
        atomic_add(sums, _SQUARES, u64(totals.squares))
    entries = growth.entries[node.depth & 1]
    for choice in range(settings.max_features):
        feature = _feature(number, choice, level, settings, work)
        if feature >= 0 and binned.n_levels[feature] >= SLOTS:
            first, last = value_range(
                team,
                start,
                stop,
                entries,
                binned.slots,
                feature * binned.feature_stride,
                binned.row_stride,
            )
            low = MAX_RANK + 1
            high = 0
            # The node is crowded only if each of its tiles is, so other tiles read no ranks.
            if is_crowded(first, last, binned.n_levels[feature]):
                low, high = value_range(team, start, stop, entries, binned.ranks[feature], 0, 1)
            if team.lane == 0:
                ends = level.ranges[number][choice]
                atomic_max(ends, 0, u64(MAX_RANK + 1 - first))
                atomic_max(ends, 1, u64(last))
                atomic_max(ends, 2, u64(MAX_RANK + 1 - low))
                atomic_max(ends, 3, u64(high))


@team_kernel(n_tallies=_COUNTERS)
def fill_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Add a tile's rows to each feature's histogram, which has all of a slot's cells together.

    The team's own counters take as many classes as they hold, and the node's histogram the rest.
    """
    number, start, stop = _own_rows(item, level)
    node = load_node(level.nodes[number], 0)
    cells = i64(level.sums[number, _CELLS])
    own_cells = min(cells, _COUNTERS // SLOTS)
    for choice in range(settings.max_features):
        feature = _feature(number, choice, level, settings, work)
        if feature < 0:
            break
        window = _window(binned.n_levels[feature], level.ranges[number][choice])
        histogram = work.histograms[number * settings.max_features + choice]
        for place in range(start + team.lane, stop, team.width):
            slot = slot_at(growth.entries[node.depth & 1, u64(place)], feature, window, binned)
            amount = growth.amounts[u64(2 * place)]
            second = growth.amounts[u64(2 * place + 1)]
            tally(team, own_cells * slot, amount)
            if cells == 2:
                tally(team, 2 * slot + 1, second)
            elif second < own_cells and settings.n_targets == 0:
                tally(team, own_cells * slot + second, amount & WEIGHT_MASK)
            else:
                add_to_cells(cells * slot, place, 1, histogram, growth)
        barrier()
        for cell in range(team.lane, own_cells * window.n_slots, team.width):
            if read_tally(team, cell) != 0:
                at = cell + (cells - own_cells) * (cell // (_COUNTERS // SLOTS))
                atomic_add(histogram, at, u64(read_tally(team, cell)))
                clear_tally(team, cell)
        barrier()


@team_kernel(SEARCH_CELLS, np.int64, n_tallies=2 * SLOTS, max_width=WARP)
def search_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Find the best cut of one node's histogram of one feature."""
    number = item // settings.max_features
    choice = item - number * settings.max_features
    feature = _feature(number, choice, level, settings, work)
    if team.lane == 0:
        team.scratch[GAIN] = CONSTANT
    if feature >= 0:
        node = load_node(level.nodes[number], 0)
        sums = level.sums[number]
        extent = _extent(sums)
        least = least_weight(node, extent, growth, settings)
        totals = Totals(
            i64(sums[_CELLS]), i64(sums[_AMOUNT]), i64(sums[_SUM]), i64(sums[_SQUARES]), least
        )
        is_categorical = binned.n_levels[feature] < 0
        window = _window(binned.n_levels[feature], level.ranges[number][choice])
        histogram = work.histograms[item]
        left = work.left_weights[item]
        for slot in range(team.lane, window.n_slots, team.width):
            cell = totals.cells * slot
            tally_pair(team, 2 * slot, i64(histogram[cell]), i64(histogram[cell + 1]))
        count, of_class = list_slots(
            team,
            0,
            window.n_slots,
            False,
            is_categorical,
            node.key,
            totals,
            histogram,
            left,
            settings,
        )
        if count > 1:
            try_cuts(
                team,
                choice,
                feature,
                is_categorical,
                window,
                count,
                of_class,
                totals,
                left,
                settings,
            )
    barrier()
    for column in range(team.lane, SPLIT_COLUMNS, team.width):
        level.bests[number, choice, column] = team.scratch[column]


@solo_kernel()
def choose_level(item: int, team: Team, level: Level, growth: Growth, settings: Settings) -> None:
    """Copy each node's best split to the place of its first feature."""
    bests = level.bests[item]
    top = 0
    for choice in range(1, settings.max_features):
        if bests[choice, GAIN] > bests[top, GAIN]:
            top = choice
    for column in range(SPLIT_COLUMNS):
        bests[0, column] = bests[top, column]
    node = load_node(level.nodes[item], 0)
    extent = _extent(level.sums[item])
    cells = i64(level.sums[item, _CELLS])
    level.decreases[item] = impurity_decrease(bests[0], cells, node, extent, growth, settings)


@team_kernel()
def move_level(
    item: int, team: Team, level: Level, binned: BinnedFeatures, growth: Growth, settings: Settings
) -> None:
    """Send a tile's rows to their children, into places that the team first reserves."""
    number, start, stop = _own_rows(item, level)
    if level.decreases[number] < settings.min_decrease:
        return
    node = load_node(level.nodes[number], 0)
    best = level.bests[number][0]
    ranks = binned.ranks[best[FEATURE]]
    sums = level.sums[number]
    n_left, n_right = count_sides(team, start, stop, node, best, ranks, binned, growth)
    before = team_scan(team, n_left << 32 | n_right)
    reserved = 0
    if team.lane == team.width - 1:
        reserved = i64(atomic_add(sums, _MOVED, u64(before + (n_left << 32 | n_right))))
    before += team_sum(team, reserved)
    left = node.start + (before >> 32)
    right = node.stop - 1 - (before & WEIGHT_MASK)
    _, below, above = move_rows(team, start, stop, left, right, node, best, ranks, binned, growth)
    if team.lane == 0:
        atomic_max(sums, _BELOW, u64(below))
        atomic_max(sums, _ABOVE, ~u64(above))


@solo_kernel()
def finish_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    children: Array,
) -> None:
    """Record each split. A node with none comes back: for more features, or as a leaf."""
    node = load_node(level.nodes[item], 0)
    sums = level.sums[item]
    best = level.bests[item][0]
    decrease = level.decreases[item]
    if decrease >= settings.min_decrease:
        middle = node.start + (i64(sums[_MOVED]) >> 32)
        record_split(
            node,
            middle,
            i64(sums[_BELOW]),
            i64(~sums[_ABOVE]),
            decrease,
            best,
            binned,
            growth,
            settings,
        )
        for side in range(2):
            child = child_of(node, middle, side)
            store_node(children[2 * item + side], 0, child)
    else:
        rounds = level.nodes[item, ROUND] + 1
        goes_on = (
            best[GAIN] == CONSTANT
            and sums[_CELLS] > u64(0)
            and rounds * settings.max_features < binned.ranks.shape[0]
        )
        store_node(children[2 * item], 0, node)
        children[2 * item, ROUND] = rounds if goes_on else -1


def split_level(
    backend: Backend,
    nodes: Array,
    children: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Split these nodes, and put what each leaves to be grown in two rows of ``children``."""
    xp, count, choices = backend.xp, nodes.shape[0], settings.max_features
    tile = backend.tuning.level_rows
    n_tiles = ceil_div(nodes[:, STOP] - nodes[:, START], tile)
    first_teams = xp.cumulative_sum(n_tiles, include_initial=True)
    n_teams = int(first_teams[-1])
    level = Level(
        nodes=nodes,
        owners=xp.searchsorted(first_teams, backend.arange(0, n_teams), side="right") - 1,
        first_teams=first_teams,
        tile=tile,
        sums=backend.zeros((count, _ABOVE + 1), "uint64"),
        ranges=backend.zeros((count, choices, 4), "uint64"),
        bests=backend.empty((count, choices, SPLIT_COLUMNS), "int64"),
        decreases=backend.empty(count),
    )
    # Each lane should have several rows, since each step ends by combining the lanes.
    launch = partial(backend.launch, lanes=tile // 8)
    launch(measure_level, n_teams, level, growth, settings, work)
    launch(plan_level, count, level, settings, work)
    launch(encode_level, n_teams, level, binned, growth, settings, work)
    launch(fill_level, n_teams, level, binned, growth, settings, work)
    launch(search_level, count * choices, level, binned, growth, settings, work)
    launch(choose_level, count, level, growth, settings)
    launch(move_level, n_teams, level, binned, growth, settings)
    launch(finish_level, count, level, binned, growth, settings, children)
