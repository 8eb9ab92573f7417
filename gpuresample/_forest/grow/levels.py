"""The route of large nodes: each step of the subtree route, for a whole level of many trees.

Several teams share a node's rows, and each of its features has a histogram of its own.
"""

from typing import NamedTuple

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    atomic_add,
    atomic_max,
    i64,
    solo_kernel,
    team_kernel,
    u64,
)

from .histograms import fill_histogram, list_filled
from .layout import (
    CELLS,
    CHOICE,
    CONSTANT,
    CUT,
    DEPTH,
    IS_SET,
    KEY,
    LEFT_MOVED,
    MAX_RANK,
    MISSING_RIGHT,
    NODE_COLUMNS,
    OCCUPIED,
    RIGHT_MOVED,
    ROUND,
    SLOTS,
    START,
    STOP,
    TREE,
    BinnedFeatures,
    Growth,
    Settings,
    Workspace,
)
from .node import feature_list, plan_node, record_leaf, shuffle_features, summarise, write_amounts
from .partition import goes_left, impurity_decrease, move_rows, note_ends, record_split
from .slots import (
    EXACT,
    choose_window,
    compute_slots,
    needs_window,
    rank_range,
    slot_of,
    stretch_for,
)
from .splitting import best_split, settle


class Level(NamedTuple):
    """Nodes that are split together."""

    nodes: Array
    #: How many teams share each node's rows.
    teams: int
    #: (nodes, features tried, 2): the complement of a node's lowest rank, and its highest.
    ranges: Array
    #: (nodes, features tried)
    gains: Array
    #: Each node's fall in impurity by its best split; negative if it has none.
    decreases: Array


def _own_rows(item: int, team: Team, level: Level) -> tuple[int, int, int]:
    """Return a team's node, this lane's first row, and the end of the team's part of the rows."""
    number = item // level.teams
    part = item - number * level.teams
    start = level.nodes[number, START]
    n_rows = level.nodes[number, STOP] - start
    first = start + n_rows * part // level.teams
    return number, first + team.lane, start + n_rows * (part + 1) // level.teams


def _feature(
    node: Array, state: Array, binned: BinnedFeatures, settings: Settings, choice: int
) -> int:
    """Return the node's feature in this round, or -1 if it is a leaf or they have run out."""
    place = node[ROUND] * settings.max_features + choice
    if state[CELLS] == 0 or place >= binned.ranks.shape[0]:
        return -1
    return state[feature_list(settings) + place]


def _window(n_levels: int, ends: Array) -> tuple[int, int]:
    """Return the lowest rank and the stretch, given the ends of the node's own range."""
    whole = stretch_for(1, n_levels)
    low = MAX_RANK + 1 - i64(ends[0])
    high = i64(ends[1])
    if needs_window(n_levels):
        _, last = choose_window(
            slot_of(min(low, high), 1, whole), slot_of(high, 1, whole), n_levels
        )
        if last >= 0:
            return low, stretch_for(low, high)
    return 1, whole


@team_kernel()
def summarise_level(
    item: int, team: Team, level: Level, growth: Growth, settings: Settings, work: Workspace
) -> None:
    """Find each node's weight and the range of its targets."""
    number, first, stop = _own_rows(item, team, level)
    if first < stop:
        summarise(first, stop, team.width, level.nodes[number], growth, settings, work.sums[number])


@solo_kernel()
def plan_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Decide whether each node is a leaf, and draw its features."""
    node = level.nodes[item]
    state = work.states[item]
    n_features = i64(binned.ranks.shape[0])
    plan_node(node, growth, settings, work.sums[item], state)
    for feature in range(n_features):
        state[feature_list(settings) + feature] = feature
    drawn = min((node[ROUND] + 1) * settings.max_features, n_features)
    shuffle_features(node[KEY], 0, drawn, n_features, state, feature_list(settings))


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
    number, first, stop = _own_rows(item, team, level)
    node = level.nodes[number]
    state = work.states[number]
    if state[CELLS] > 0 and first < stop:
        write_amounts(first, stop, team.width, node, growth, settings, work.sums[number], state)
        rows = growth.entries[node[DEPTH] & 1]
        for choice in range(settings.max_features):
            feature = _feature(node, state, binned, settings, choice)
            if feature >= 0 and needs_window(binned.n_levels[feature]):
                low, high = rank_range(first, stop, team.width, rows, binned.ranks[feature])
                atomic_max(level.ranges[number][choice], 0, u64(MAX_RANK + 1 - low))
                atomic_max(level.ranges[number][choice], 1, u64(high))


@team_kernel()
def fill_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Add the rows to each feature's histogram."""
    number, first, stop = _own_rows(item, team, level)
    node = level.nodes[number]
    rows = growth.entries[node[DEPTH] & 1]
    cells = work.states[number, CELLS]
    for choice in range(settings.max_features):
        feature = _feature(node, work.states[number], binned, settings, choice)
        if feature >= 0:
            low, stretch = _window(binned.n_levels[feature], level.ranges[number][choice])
            own = growth.slots[choice]
            compute_slots(first, stop, team.width, rows, binned.ranks[feature], low, stretch, own)
            histogram = work.histograms[number][choice]
            fill_histogram(first, stop, team.width, own, growth.amounts, cells, histogram)


@solo_kernel()
def search_level(
    item: int, team: Team, level: Level, binned: BinnedFeatures, settings: Settings, work: Workspace
) -> None:
    """Find the best cut of one node's histogram of one feature."""
    number = item // settings.max_features
    choice = item - number * settings.max_features
    node = level.nodes[number]
    feature = _feature(node, work.states[number], binned, settings, choice)
    level.gains[number, choice] = CONSTANT
    if feature >= 0:
        best = work.bests[number][choice]
        histogram = work.histograms[number][choice]
        sums = work.sums[number]
        cells = work.states[number, CELLS]
        count = list_filled(histogram, cells, SLOTS, best)
        is_set = binned.n_levels[feature] < 0
        level.gains[number, choice] = best_split(
            histogram, cells, count, is_set, False, node[KEY], sums, settings, CONSTANT, best
        )
        _, stretch = _window(binned.n_levels[feature], level.ranges[number][choice])
        settle(feature, choice, stretch == EXACT, best)


@solo_kernel()
def choose_level(
    item: int, team: Team, level: Level, growth: Growth, settings: Settings, work: Workspace
) -> None:
    """Copy each node's best split to the place of its first feature."""
    top = 0
    for choice in range(1, settings.max_features):
        if level.gains[item, choice] > level.gains[item, top]:
            top = choice
    best = work.bests[item][0]
    for column in range(OCCUPIED):
        best[column] = work.bests[item, top, column]
    gain = level.gains[item, top]
    if gain >= 0:
        cells = work.states[item, CELLS]
        tree = level.nodes[item, TREE]
        gain = impurity_decrease(gain, best, cells, work.sums[item], tree, growth, settings)
    level.decreases[item] = gain


@team_kernel()
def move_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
) -> None:
    """Send the rows to their children. Each lane first reserves places for its own."""
    number, first, stop = _own_rows(item, team, level)
    if level.decreases[number] >= settings.min_decrease and first < stop:
        node = level.nodes[number]
        best = work.bests[number][0]
        sums = work.sums[number]
        n_left = 0
        n_rows = 0
        for place in range(first, stop, team.width):
            slot = i64(growth.slots[best[CHOICE], u64(place)])
            n_left += goes_left(slot, best[IS_SET] > 0, best[CUT], best[MISSING_RIGHT], best)
            n_rows += 1
        left = node[START] + i64(atomic_add(sums, LEFT_MOVED, u64(n_left)))
        right = node[STOP] - 1 - i64(atomic_add(sums, RIGHT_MOVED, u64(n_rows - n_left)))
        move_rows(first, stop, team.width, node, growth, left, right, best)
        note_ends(first, stop, team.width, node, growth, binned, best, sums)


@solo_kernel()
def finish_level(
    item: int,
    team: Team,
    level: Level,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
    children: Array,
) -> None:
    """Record each node. One whose features were all constant comes back for another round."""
    node = level.nodes[item]
    decrease = level.decreases[item]
    left = children[2 * item]
    has_features_left = (node[ROUND] + 1) * settings.max_features < binned.ranks.shape[0]
    if decrease >= settings.min_decrease:
        best = work.bests[item][0]
        record_split(node, decrease, work.sums[item], best, growth, left, children[2 * item + 1])
    elif decrease == CONSTANT and work.states[item, CELLS] > 0 and has_features_left:
        for column in range(NODE_COLUMNS):
            left[column] = node[column]
        left[ROUND] += 1
    else:
        record_leaf(node, work.sums[item], growth)
