"""Kernel helpers that carry out a node's best split."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import atomic_max, f64, i64, u64

from ..layout import (
    FEATURE_SHIFT,
    IS_CATEGORICAL,
    LINK,
    MISSING_RIGHT_SHIFT,
    ROW_BITS,
    ROW_MASK,
    SET_WORDS,
    VALUE,
)
from .layout import (
    CHOICE,
    CREDIT,
    CUT,
    DEPTH,
    FEATURE,
    FULL_CREDIT,
    IS_SET,
    KEY,
    LEFT_END,
    LEFT_ROWS,
    LEFT_SET,
    MISSING_RIGHT,
    NEXT,
    PLACE,
    RIGHT_END,
    ROUND,
    SCALE_BITS,
    SLOTS,
    START,
    STOP,
    TOTAL_WEIGHT,
    TOTALS,
    TREE,
    WEIGHT_MASK,
    BinnedFeatures,
    Growth,
    Settings,
)
from .node import LEFT_KEY, RIGHT_KEY, node_word, target_span

_BITS_PER_NAT = 1.4426950408889634
# Rows are ordered by a word of their slot, rank and number.
_SLOT_SHIFT = 2 * ROW_BITS


def impurity_decrease(
    gain: float, best: Array, cells: int, sums: Array, tree: int, growth: Growth, settings: Settings
) -> float:
    """Convert a gain to scikit-learn's measure: the fall in impurity times the node's share."""
    share = (
        f64(sums[TOTAL_WEIGHT]) / f64(growth.tree_weights[tree]) * (FULL_CREDIT / f64(best[CREDIT]))
    )
    if cells > 2:
        per_weight = gain / f64(i64(sums[TOTALS]) & WEIGHT_MASK)
        return share * per_weight * (_BITS_PER_NAT if settings.is_entropy else 1.0)
    span = target_span(sums, growth.targets)
    variance = gain / (1 << 2 * SCALE_BITS + 2)
    return share * variance * (2.0 if settings.n_classes > 0 else span * span)


def goes_left(slot: int, is_categorical: bool, cut: int, missing_right: int, best: Array) -> int:
    if is_categorical:
        return (best[u64(LEFT_SET + (slot >> 6))] >> (slot & 63)) & 1
    return i64(u64(slot - missing_right) <= u64(cut - missing_right))


def move_rows(
    first: int,
    stop: int,
    step: int,
    node: Array,
    growth: Growth,
    left: int,
    right: int,
    best: Array,
) -> None:
    """Write left rows upwards from ``left`` and the others downwards from ``right``."""
    source = growth.entries[node[DEPTH] & 1]
    target = growth.entries[~node[DEPTH] & 1]
    slots = growth.slots[best[CHOICE]]
    is_categorical = best[IS_SET] > 0
    cut = best[CUT]
    missing_right = best[MISSING_RIGHT]
    for place in range(first, stop, step):
        is_left = goes_left(i64(slots[u64(place)]), is_categorical, cut, missing_right, best)
        # A mask, since a branch here could not be predicted.
        target[u64(right + ((left - right) & -is_left))] = source[u64(place)]
        left += is_left
        right += is_left - 1


def note_ends(
    first: int,
    stop: int,
    step: int,
    node: Array,
    growth: Growth,
    binned: BinnedFeatures,
    best: Array,
    sums: Array,
) -> None:
    """Note the two rows between whose values the threshold will lie.

    Slots are counted from the first one on the right, modulo their number. The last row on the left
    then has the largest key, and the first row on the right the smallest.
    """
    entries = growth.entries[node[DEPTH] & 1]
    slots = growth.slots[best[CHOICE]]
    ranks = binned.ranks[best[FEATURE]]
    gap = best[CUT] + 1
    n_beside_gap = best[NEXT] - best[CUT] + 1
    largest = u64(0)
    smallest = ~u64(0)
    for place in range(first, stop, step):
        slot = i64(slots[u64(place)]) - gap
        if n_beside_gap <= 0 or u64(slot + 1) < u64(n_beside_gap):
            row = entries[u64(place)] & ROW_MASK
            rank = i64(ranks[u64(row)]) if n_beside_gap > 0 else 0
            end = u64(slot) << u64(_SLOT_SHIFT) | u64(rank << ROW_BITS | row)
            largest = max(largest, end)
            smallest = min(smallest, end)
    atomic_max(sums, LEFT_END, largest)
    atomic_max(sums, RIGHT_END, ~smallest)


def record_split(
    node: Array,
    decrease: float,
    sums: Array,
    best: Array,
    growth: Growth,
    left: Array,
    right: Array,
) -> None:
    """Write a split and describe its children; ``node`` may be one of those.

    The children are stored at 2m and 2m + 1, where m is the place of the right child's first row.
    No other split has that m, so a tree is laid out the same in whatever order it is grown.
    """
    start = node[START]
    stop = node[STOP]
    middle = start + best[LEFT_ROWS]
    link = best[FEATURE] << FEATURE_SHIFT | best[MISSING_RIGHT] << MISSING_RIGHT_SHIFT | middle
    growth.nodes[node[PLACE], VALUE] = decrease
    growth.nodes[node[PLACE], LINK] = f64(link | (IS_CATEGORICAL if best[IS_SET] else 0))
    if best[IS_SET]:
        for word in range(SET_WORDS):
            growth.splits[middle, word] = best[LEFT_SET + word]
    else:
        above = ~sums[RIGHT_END]
        has_above = i64(above >> u64(_SLOT_SHIFT)) + best[CUT] + 1 < SLOTS
        growth.splits[middle, 0] = i64(sums[LEFT_END] & u64(ROW_MASK))
        growth.splits[middle, 1] = (
            i64(above & u64(ROW_MASK)) if has_above else -1
        )  # only missing go right
    left_key = node_word(node[KEY], LEFT_KEY)
    right_key = node_word(node[KEY], RIGHT_KEY)
    depth = node[DEPTH] + 1
    tree = node[TREE]
    describe_node(left, start, middle, 2 * middle, depth, left_key, tree)
    describe_node(right, middle, stop, 2 * middle + 1, depth, right_key, tree)


def describe_node(
    node: Array, start: int, stop: int, place: int, depth: int, key: int, tree: int
) -> None:
    node[START] = start
    node[STOP] = stop
    node[PLACE] = place
    node[DEPTH] = depth
    node[KEY] = key
    node[TREE] = tree
    node[ROUND] = 0
