"""The route of small nodes: one lane grows a node's whole subtree."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, u64

from ..layout import (
    CELLS,
    CHOICE,
    CODE_SHIFT,
    CONSTANT,
    DEPTH,
    FEATURE,
    KEY,
    LEFT_ROWS,
    MAX_FEATURES,
    NO_SPLIT,
    NODE_COLUMNS,
    SLOTS,
    START,
    STOP,
    TOTALS,
    TREE,
)
from .histograms import (
    COPIES,
    FEW,
    accumulate_all,
    accumulate_few,
    fill_histogram,
    fill_in_copies,
    list_filled,
    list_marked,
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
from .partition import impurity_decrease, move_rows, note_ends, record_split
from .slots import (
    EXACT,
    compute_slots,
    copy_slots,
    first_rank,
    is_crowded,
    needs_window,
    rank_range,
    slot_range,
    stretch_for,
)
from .splitting import best_split, settle

#: The smaller child goes first, so the stack is never deeper than the logarithm of the rows.
STACK_DEPTH = CODE_SHIFT + 2
# Rows whose stored slots stay in the cache while all the features are read.
_CHUNK = 256


def _narrow(
    start: int, stop: int, rows: Array, ranks: Array, n_levels: int, slots: Array
) -> tuple[int, bool]:
    """Mend the slots if the rows crowd them; return their number, and whether they are exact."""
    if not needs_window(n_levels):
        return n_levels + 1 if n_levels >= 0 else SLOTS, True
    first, last = slot_range(start, stop, slots)
    if not is_crowded(first, last, n_levels):
        return last + 1, False
    whole = stretch_for(1, n_levels)
    low = first_rank(first, whole)
    high = first_rank(last + 1, whole) - 1
    if stretch_for(low, high) != EXACT:  # else the true range could do no better
        low, high = rank_range(start, stop, 1, rows, ranks)
    stretch = stretch_for(low, high)
    compute_slots(start, stop, 1, rows, ranks, low, stretch, slots)
    return min(max(high - low, 0) + 2, SLOTS), stretch == EXACT


def _search(
    node: Array,
    rows: Array,
    amounts: Array,
    ranks: Array,
    stored_slots: Array,
    n_levels: Array,
    settings: Array,
    x_log_x: Array,
    sums: Array,
    state: Array,
    slots: Array,
    histogram: Array,
    best: Array,
) -> float:
    """Try the node's features, and further rounds of them for as long as all are constant."""
    start = node[START]
    stop = node[STOP]
    cells = state[CELLS]
    n_features = ranks.shape[0]
    features = feature_list(settings)
    per_round = 1 if stop - start == 2 else settings[MAX_FEATURES]  # two rows split only one way
    top = CONSTANT
    drawn = 0
    while top == CONSTANT and drawn < n_features:
        first = drawn
        drawn = min(drawn + per_round, n_features)
        shuffle_features(node[KEY], first, drawn, n_features, state, features)
        chunk = start
        while chunk < stop:
            end = min(chunk + _CHUNK, stop)
            copy_slots(
                chunk,
                end,
                rows,
                stored_slots,
                settings,
                state,
                features + first,
                drawn - first,
                slots,
            )
            chunk += _CHUNK
        for choice in range(drawn - first):
            feature = state[u64(features + first + choice)]
            own = slots[choice]
            is_categorical = n_levels[u64(feature)] < 0
            n_slots, is_exact = _narrow(
                start, stop, rows, ranks[u64(feature)], n_levels[u64(feature)], own
            )
            is_accumulated = cells == 2 and not is_categorical
            if is_accumulated and stop - start <= FEW:
                count = accumulate_few(start, stop, own, amounts, best)
            else:
                if cells == 2 and COPIES * n_slots <= min(SLOTS, (stop - start) >> 2):
                    fill_in_copies(start, stop, own, n_slots, amounts, histogram)
                else:
                    fill_histogram(start, stop, 1, own, amounts, cells, histogram)
                if 2 * (stop - start) + 6 < n_slots:
                    count = list_marked(start, stop, own, best)
                    is_accumulated = False
                elif is_accumulated:
                    count = accumulate_all(histogram, n_slots, best)
                else:
                    count = list_filled(histogram, cells, n_slots, best)
            gain = best_split(
                histogram,
                cells,
                count,
                is_categorical,
                is_accumulated,
                node[KEY],
                sums,
                settings,
                x_log_x,
                top,
                best,
            )
            if gain > max(top, NO_SPLIT):
                settle(feature, choice, is_exact, best)
            top = max(top, gain)
    unshuffle_features(drawn, state, features)
    return top


def _grow_subtrees(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    roots: Array,
    ranks: Array,
    stored_slots: Array,
    n_levels: Array,
    targets: Array,
    settings: Array,
    x_log_x: Array,
    min_decrease: float,
    entries: Array,
    units: Array,
    tree_units: Array,
    amounts: Array,
    slots: Array,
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
                sums[TOTALS] = u64(0)  # apart from the loop, whose call costs a tiny node dearly
                sums[TOTALS + 1] = u64(0)
                for cell in range(2, state[CELLS]):
                    sums[TOTALS + cell] = u64(0)
                encode(start, stop, 1, rows, weights, targets, settings, sums, state, amounts)
                gain = _search(
                    node,
                    rows,
                    amounts,
                    ranks,
                    stored_slots,
                    n_levels,
                    settings,
                    x_log_x,
                    sums,
                    state,
                    slots,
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
                own = slots[best[CHOICE]]
                move_rows(start, stop, 1, rows, moved, start, stop - 1, own, is_categorical, best)
                note_ends(start, stop, 1, rows, own, ranks[best[FEATURE]], best, sums)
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
