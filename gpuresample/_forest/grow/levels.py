"""The route of large nodes: each step of the subtree route, for a whole level of many trees.

Several teams share a node's rows, and each of its features has a histogram of its own.
"""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, atomic_add, atomic_max, i64, u64

from ..layout import (
    CELLS,
    CHOICE,
    CONSTANT,
    CUT,
    DEPTH,
    FEATURE,
    KEY,
    LEFT_MOVED,
    MAX_FEATURES,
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
)
from .histograms import fill_histogram, list_filled
from .node import encode, feature_list, plan, record_leaf, shuffle_features, summarise
from .partition import goes_left, impurity_decrease, move_rows, note_ends, record_split
from .slots import EXACT, compute_slots, is_crowded, needs_window, rank_range, slot_of, stretch_for
from .splitting import best_split, settle


def _share(item: int, teams: int, level: Array) -> tuple[int, int, int]:
    """Return a team's node, and its part of that node's rows."""
    number = item // teams
    team = item - number * teams
    start = level[number, START]
    n_rows = level[number, STOP] - start
    return number, start + n_rows * team // teams, start + n_rows * (team + 1) // teams


def _feature(node: Array, state: Array, settings: Array, n_features: int, choice: int) -> int:
    """Return the node's feature in this round, or -1 if it is a leaf or they have run out."""
    place = node[ROUND] * settings[MAX_FEATURES] + choice
    if state[CELLS] == 0 or place >= n_features:
        return -1
    return state[feature_list(settings) + place]


def _window(n_levels: int, ends: Array) -> tuple[int, int]:
    """Return the lowest rank and the stretch, given the ends of the node's own range."""
    whole = stretch_for(1, n_levels)
    low = MAX_RANK + 1 - i64(ends[0])
    high = i64(ends[1])
    first = slot_of(min(low, high), 1, whole)
    if needs_window(n_levels) and is_crowded(first, slot_of(high, 1, whole), n_levels):
        return low, stretch_for(low, high)
    return 1, whole


def _summarise_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    teams: int,
    level: Array,
    entries: Array,
    units: Array,
    settings: Array,
    sums: Array,
) -> None:
    number, first, stop = _share(item, teams, level)
    if first + lane < stop:
        weights = units[min(level[number, TREE], units.shape[0] - 1)]
        summarise(
            first + lane,
            stop,
            width,
            entries[level[number, DEPTH] & 1],
            weights,
            settings,
            sums[number],
        )


def _plan_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    level: Array,
    n_features: int,
    settings: Array,
    tree_units: Array,
    sums: Array,
    states: Array,
) -> None:
    state = states[item]
    plan(level[item], settings, tree_units, sums[item], state)
    for feature in range(n_features):
        state[feature_list(settings) + feature] = feature
    drawn = min((level[item, ROUND] + 1) * settings[MAX_FEATURES], n_features)
    shuffle_features(level[item, KEY], 0, drawn, n_features, state, feature_list(settings))


def _encode_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    teams: int,
    level: Array,
    entries: Array,
    units: Array,
    targets: Array,
    ranks: Array,
    n_levels: Array,
    settings: Array,
    sums: Array,
    states: Array,
    amounts: Array,
    windows: Array,
) -> None:
    """Encode the rows, and find their range in each feature."""
    number, first, stop = _share(item, teams, level)
    node = level[number]
    if states[number, CELLS] > 0 and first + lane < stop:
        rows = entries[node[DEPTH] & 1]
        weights = units[min(node[TREE], units.shape[0] - 1)]
        encode(
            first + lane,
            stop,
            width,
            rows,
            weights,
            targets,
            settings,
            sums[number],
            states[number],
            amounts,
        )
        for choice in range(settings[MAX_FEATURES]):
            feature = _feature(node, states[number], settings, ranks.shape[0], choice)
            if feature >= 0 and needs_window(n_levels[feature]):
                low, high = rank_range(first + lane, stop, width, rows, ranks[feature])
                atomic_max(windows[number][choice], 0, u64(MAX_RANK + 1 - low))
                atomic_max(windows[number][choice], 1, u64(high))


def _fill_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    teams: int,
    level: Array,
    entries: Array,
    amounts: Array,
    ranks: Array,
    n_levels: Array,
    settings: Array,
    states: Array,
    windows: Array,
    slots: Array,
    histograms: Array,
) -> None:
    number, first, stop = _share(item, teams, level)
    node = level[number]
    for choice in range(settings[MAX_FEATURES]):
        feature = _feature(node, states[number], settings, ranks.shape[0], choice)
        if feature >= 0:
            low, stretch = _window(n_levels[feature], windows[number][choice])
            rows = entries[node[DEPTH] & 1]
            own = slots[choice]
            compute_slots(first + lane, stop, width, rows, ranks[feature], low, stretch, own)
            histogram = histograms[number][choice]
            fill_histogram(
                first + lane, stop, width, own, amounts, states[number, CELLS], histogram
            )


def _search_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    level: Array,
    n_levels: Array,
    settings: Array,
    x_log_x: Array,
    sums: Array,
    states: Array,
    windows: Array,
    histograms: Array,
    bests: Array,
    gains: Array,
) -> None:
    number = item // settings[MAX_FEATURES]
    choice = item - number * settings[MAX_FEATURES]
    feature = _feature(level[number], states[number], settings, n_levels.shape[0], choice)
    gains[number, choice] = CONSTANT
    if feature >= 0:
        best = bests[number][choice]
        histogram = histograms[number][choice]
        cells = states[number, CELLS]
        count = list_filled(histogram, cells, SLOTS, best)
        gains[number, choice] = best_split(
            histogram,
            cells,
            count,
            n_levels[feature] < 0,
            False,
            level[number, KEY],
            sums[number],
            settings,
            x_log_x,
            CONSTANT,
            best,
        )
        _, stretch = _window(n_levels[feature], windows[number][choice])
        settle(feature, choice, stretch == EXACT, best)


def _choose_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    level: Array,
    targets: Array,
    settings: Array,
    tree_units: Array,
    sums: Array,
    states: Array,
    bests: Array,
    gains: Array,
    decreases: Array,
) -> None:
    """Move each node's best split to its first choice. Without one, its gain is its decrease."""
    top = 0
    for choice in range(1, settings[MAX_FEATURES]):
        if gains[item, choice] > gains[item, top]:
            top = choice
    for column in range(OCCUPIED):
        bests[item, 0, column] = bests[item, top, column]
    gain = gains[item, top]
    decreases[item] = gain
    if gain >= 0:
        decreases[item] = impurity_decrease(
            gain,
            bests[item][0],
            states[item, CELLS],
            sums[item],
            targets,
            settings,
            tree_units[level[item, TREE]],
        )


def _move_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    teams: int,
    level: Array,
    entries: Array,
    slots: Array,
    ranks: Array,
    n_levels: Array,
    min_decrease: float,
    decreases: Array,
    bests: Array,
    sums: Array,
) -> None:
    number, first, stop = _share(item, teams, level)
    if decreases[number] >= min_decrease and first + lane < stop:
        node = level[number]
        best = bests[number][0]
        rows = entries[node[DEPTH] & 1]
        own = slots[best[CHOICE]]
        is_categorical = n_levels[best[FEATURE]] < 0
        n_left = 0
        n_rows = 0
        for place in range(first + lane, stop, width):
            slot = i64(own[u64(place)])
            n_left += goes_left(slot, is_categorical, best[CUT], best[MISSING_RIGHT], best)
            n_rows += 1
        left = node[START] + i64(atomic_add(sums[number], LEFT_MOVED, u64(n_left)))
        right = node[STOP] - 1 - i64(atomic_add(sums[number], RIGHT_MOVED, u64(n_rows - n_left)))
        moved = entries[~node[DEPTH] & 1]
        move_rows(first + lane, stop, width, rows, moved, left, right, own, is_categorical, best)
        note_ends(first + lane, stop, width, rows, own, ranks[best[FEATURE]], best, sums[number])


def _finish_level(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    level: Array,
    n_levels: Array,
    settings: Array,
    min_decrease: float,
    decreases: Array,
    sums: Array,
    states: Array,
    bests: Array,
    nodes: Array,
    splits: Array,
    leaves: Array,
    children: Array,
) -> None:
    """Record each node. One whose features were all constant comes back for another round."""
    node = level[item]
    best = bests[item][0]
    has_features_left = (node[ROUND] + 1) * settings[MAX_FEATURES] < n_levels.shape[0]
    if decreases[item] >= min_decrease:
        is_categorical = n_levels[best[FEATURE]] < 0
        record_split(
            node,
            decreases[item],
            is_categorical,
            sums[item],
            best,
            nodes,
            splits,
            children[2 * item],
            children[2 * item + 1],
        )
    elif decreases[item] == CONSTANT and states[item, CELLS] > 0 and has_features_left:
        for column in range(NODE_COLUMNS):
            children[2 * item, column] = node[column]
        children[2 * item, ROUND] += 1
    else:
        record_leaf(node, sums[item], nodes, leaves)


SUMMARISE = Kernel(_summarise_level)
PLAN = Kernel(_plan_level, solo=True)
ENCODE = Kernel(_encode_level)
FILL = Kernel(_fill_level)
SEARCH = Kernel(_search_level, solo=True)
CHOOSE = Kernel(_choose_level, solo=True)
MOVE = Kernel(_move_level)
FINISH = Kernel(_finish_level, solo=True)
