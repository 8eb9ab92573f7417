"""The route of small nodes: one lane grows a node's whole subtree."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, solo_kernel, u64

from ..layout import ROW_BITS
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
from .layout import (
    CELLS,
    CONSTANT,
    DEPTH,
    KEY,
    LEFT_ROWS,
    NO_SPLIT,
    NODE_COLUMNS,
    SLOTS,
    START,
    STOP,
    TOTALS,
    TREE,
    BinnedFeatures,
    Growth,
    Settings,
    Workspace,
)
from .node import (
    code_of,
    feature_list,
    plan_node,
    record_leaf,
    record_pure_leaf,
    shuffle_features,
    summarise,
    unshuffle_features,
    write_amounts,
)
from .partition import impurity_decrease, move_rows, note_ends, record_split
from .slots import (
    EXACT,
    choose_window,
    compute_slots,
    copy_slots,
    needs_window,
    rank_range,
    slot_range,
    stretch_for,
)
from .splitting import best_split, settle

#: The smaller child goes first, so the stack is never deeper than the logarithm of the rows.
STACK_DEPTH = ROW_BITS + 2
# Rows whose stored slots stay in the cache while all the features are read.
_CHUNK = 256


def _narrow(
    start: int, stop: int, rows: Array, ranks: Array, n_levels: int, slots: Array
) -> tuple[int, bool]:
    """Give crowded rows their own window; return the number of slots, and if each is a rank."""
    if not needs_window(n_levels):
        return n_levels + 1 if n_levels >= 0 else SLOTS, True
    first, last = slot_range(start, stop, slots)
    low, high = choose_window(first, last, n_levels)
    if high < 0:
        return last + 1, False
    if stretch_for(low, high) != EXACT:  # else the true range could do no better
        low, high = rank_range(start, stop, 1, rows, ranks)
    stretch = stretch_for(low, high)
    compute_slots(start, stop, 1, rows, ranks, low, stretch, slots)
    return min(max(high - low, 0) + 2, SLOTS), stretch == EXACT


def _search(
    node: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    sums: Array,
    state: Array,
    histogram: Array,
    best: Array,
) -> float:
    """Try the node's features, and further rounds of them for as long as all are constant."""
    start = node[START]
    stop = node[STOP]
    rows = growth.entries[node[DEPTH] & 1]
    amounts = growth.amounts
    cells = state[CELLS]
    n_features = binned.ranks.shape[0]
    features = feature_list(settings)
    per_round = 1 if stop - start == 2 else settings.max_features  # two rows split only one way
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
                chunk, end, rows, binned, state, features + first, drawn - first, growth.slots
            )
            chunk += _CHUNK
        for choice in range(drawn - first):
            feature = state[u64(features + first + choice)]
            own = growth.slots[choice]
            n_levels = binned.n_levels[u64(feature)]
            is_categorical = n_levels < 0
            n_slots, is_exact = _narrow(
                start, stop, rows, binned.ranks[u64(feature)], n_levels, own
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
                top,
                best,
            )
            if gain > max(top, NO_SPLIT):
                settle(feature, choice, is_exact, best)
            top = max(top, gain)
    unshuffle_features(drawn, state, features)
    return top


@solo_kernel()
def grow_subtrees(
    item: int,
    team: Team,
    roots: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
    work: Workspace,
    stacks: Array,
) -> None:
    """Grow every ``len(stacks)``-th root's subtree, depth first."""
    sums = work.sums[item]
    state = work.states[item]
    best = work.bests[item]
    stack = stacks[item]
    for feature in range(binned.ranks.shape[0]):
        state[feature_list(settings) + feature] = feature
    for root in range(item, roots.shape[0], stacks.shape[0]):
        for column in range(NODE_COLUMNS):
            stack[0, column] = roots[root, column]
        height = 1
        while height > 0:
            node = stack[height - 1]
            start = node[START]
            stop = node[STOP]
            if stop - start == 1:
                record_pure_leaf(
                    node, code_of(growth.entries[node[DEPTH] & 1, start]), growth.nodes
                )
                height -= 1
                continue
            for cell in range(TOTALS):
                sums[cell] = u64(0)
            summarise(start, stop, 1, node, growth, settings, sums)
            plan_node(node, growth, settings, sums, state)
            decrease = NO_SPLIT
            if state[CELLS] > 0:
                # The loop becomes a call to memset, which a node of two cells should be spared.
                sums[TOTALS] = u64(0)
                sums[TOTALS + 1] = u64(0)
                for cell in range(2, state[CELLS]):
                    sums[TOTALS + cell] = u64(0)
                write_amounts(start, stop, 1, node, growth, settings, sums, state)
                gain = _search(
                    node, binned, growth, settings, sums, state, work.histograms[item], best
                )
                if gain >= 0:
                    decrease = impurity_decrease(
                        gain, best, state[CELLS], sums, node[TREE], growth, settings
                    )
            if decrease < settings.min_decrease:
                record_leaf(node, sums, growth)
                height -= 1
            else:
                move_rows(start, stop, 1, node, growth, start, stop - 1, best)
                note_ends(start, stop, 1, node, growth, binned, best, sums)
                left_on_top = 1 if 2 * best[LEFT_ROWS] <= stop - start else 0
                left = stack[height - 1 + left_on_top]
                right = stack[height - left_on_top]
                record_split(node, decrease, sums, best, growth, left, right)
                height += 1
