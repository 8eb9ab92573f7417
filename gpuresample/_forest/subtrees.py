"""The route of small nodes: one lane grows a node's whole subtree."""

from .._backend import Array
from .._backend.kernel import Kernel, u64
from .layout import (
    CELLS,
    CODE_SHIFT,
    CONSTANT,
    DEPTH,
    FEATURE,
    KEY,
    LEFT_ROWS,
    MAX_CATEGORIES,
    MAX_FEATURES,
    NO_SPLIT,
    NODE_COLUMNS,
    SLOTS,
    START,
    STOP,
    STRETCH_BITS,
    TOTALS,
    TREE,
)
from .node import (
    code_of,
    encode,
    feature_list,
    plan,
    record_leaf,
    record_pure_leaf,
    shuffle_features,
    summarise,
    unshuffle_features,
)
from .partition import impurity_decrease, move_rows, record_split
from .splitting import (
    best_split,
    fill_histogram,
    list_slots,
    needs_window,
    rank_range,
    settle,
    stretch_for,
)

#: The smaller child goes first, so the stack is never deeper than the logarithm of the rows.
STACK_DEPTH = CODE_SHIFT + 2


def _search(
    node: Array,
    rows: Array,
    amounts: Array,
    ranks: Array,
    n_levels: Array,
    settings: Array,
    x_log_x: Array,
    sums: Array,
    state: Array,
    histogram: Array,
    best: Array,
) -> float:
    """Try the node's features, and further rounds of them for as long as all are constant."""
    start = node[START]
    stop = node[STOP]
    cells = state[CELLS]
    n_features = ranks.shape[0]
    features = feature_list(settings)
    top = CONSTANT
    drawn = 0
    while top == CONSTANT and drawn < n_features:
        first = drawn
        drawn = min(drawn + settings[MAX_FEATURES], n_features)
        shuffle_features(node[KEY], first, drawn, n_features, state, features)
        for place in range(first, drawn):
            feature = state[features + place]
            column = ranks[feature]
            low = 1
            high = n_levels[feature] if n_levels[feature] >= 0 else MAX_CATEGORIES
            stretch = 1 << STRETCH_BITS
            if needs_window(n_levels[feature]):
                low, high = rank_range(start, stop, 1, rows, column)
                stretch = stretch_for(low, high)
            # With many rows for its slots, looking at each is quicker than marking the used ones.
            n_slots = min(max(high - low, 0) + 2, SLOTS)
            is_marked = 2 * (stop - start) + 6 < n_slots
            fill_histogram(
                start,
                stop,
                1,
                rows,
                amounts,
                column,
                ranks[state[features + min(place + 1, drawn - 1)]],
                low,
                stretch,
                cells,
                histogram,
                best,
                is_marked,
            )
            count = list_slots(histogram, cells, n_slots, best, is_marked)
            gain = best_split(
                histogram,
                cells,
                count,
                n_levels[feature] < 0,
                node[KEY],
                sums,
                settings,
                x_log_x,
                top,
                best,
            )
            if gain > max(top, NO_SPLIT):
                settle(feature, low, stretch, best)
            if gain > top:
                top = gain
                if stop - start == 2:  # every other split of two rows is a tie
                    break
    unshuffle_features(drawn, state, features)
    return top


def _grow_subtrees(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    roots: Array,
    ranks: Array,
    n_levels: Array,
    targets: Array,
    settings: Array,
    x_log_x: Array,
    min_decrease: float,
    entries: Array,
    units: Array,
    tree_units: Array,
    amounts: Array,
    nodes: Array,
    splits: Array,
    leaves: Array,
    all_sums: Array,
    states: Array,
    histograms: Array,
    bests: Array,
    stacks: Array,
) -> None:
    sums = all_sums[item]
    state = states[item]
    best = bests[item]
    stack = stacks[item]
    for feature in range(ranks.shape[0]):
        state[feature_list(settings) + feature] = feature
    for root in range(item, roots.shape[0], stacks.shape[0]):
        for column in range(NODE_COLUMNS):
            stack[0, column] = roots[root, column]
        height = 1
        while height > 0:
            node = stack[height - 1]
            start = node[START]
            stop = node[STOP]
            rows = entries[node[DEPTH] & 1]
            if stop - start == 1:
                record_pure_leaf(node, code_of(rows[start]), nodes)
                height -= 1
                continue
            weights = units[min(node[TREE], units.shape[0] - 1)]
            for cell in range(TOTALS):
                sums[cell] = u64(0)
            summarise(start, stop, 1, rows, weights, settings, sums)
            plan(node, settings, tree_units, sums, state)
            decrease = NO_SPLIT
            if state[CELLS] > 0:
                for cell in range(state[CELLS]):
                    sums[TOTALS + cell] = u64(0)
                encode(start, stop, 1, rows, weights, targets, settings, sums, state, amounts)
                gain = _search(
                    node,
                    rows,
                    amounts,
                    ranks,
                    n_levels,
                    settings,
                    x_log_x,
                    sums,
                    state,
                    histograms[item],
                    best,
                )
                if gain >= 0:
                    decrease = impurity_decrease(
                        gain, best, state[CELLS], sums, targets, settings, tree_units[node[TREE]]
                    )
            if decrease < min_decrease:
                record_leaf(node, sums, nodes, leaves)
                height -= 1
            else:
                moved = entries[~node[DEPTH] & 1]
                is_categorical = n_levels[best[FEATURE]] < 0
                move_rows(
                    start,
                    stop,
                    1,
                    rows,
                    moved,
                    start,
                    stop - 1,
                    ranks[best[FEATURE]],
                    is_categorical,
                    best,
                    sums,
                )
                left_on_top = 1 if 2 * best[LEFT_ROWS] <= stop - start else 0
                left = stack[height - 1 + left_on_top]
                right = stack[height - left_on_top]
                record_split(
                    node,
                    decrease,
                    is_categorical,
                    sums,
                    best,
                    nodes,
                    splits,
                    left,
                    right,
                )
                height += 1


GROW_SUBTREES = Kernel(_grow_subtrees, solo=True)
