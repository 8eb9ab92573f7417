"""Kernel helpers that carry out a node's best split."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, f64, i64, team_max, u64

from ..layout import (
    FEATURE_SHIFT,
    IS_CATEGORICAL,
    MISSING_RIGHT_SHIFT,
    ROW_BITS,
    ROW_MASK,
    SET_WORDS,
)
from .layout import (
    ABOVE,
    BELOW,
    COUNT_SHIFT,
    CREDIT,
    CUT,
    CUT_SLOT,
    DECREASE,
    FEATURE,
    FULL_CREDIT,
    GAIN,
    GAIN_UNIT,
    HIGH_CODE,
    LEFT_SET,
    LOW_CODE,
    MAX_RANK,
    MISSING_RIGHT,
    NEXT_SLOT,
    SCALE_BITS,
    SLOTS,
    SPLIT_LINK,
    SPLIT_PLACE,
    TREE,
    TREE_WEIGHT,
    BinnedFeatures,
    Growth,
    Node,
    Settings,
)
from .node import LEFT_KEY, Extent, node_word, target_span
from .slots import stored_slot

_BITS_PER_NAT = 1.4426950408889634


def impurity_decrease(
    best: Array, cells: int, node: Node, extent: Extent, growth: Growth, settings: Settings
) -> float:
    """Convert a gain to scikit-learn's measure: the fall in impurity times the node's share."""
    if best[GAIN] < 0:
        return -1.0
    of_tree = f64(i64(growth.trees[u64(node.tree), TREE_WEIGHT]))
    fall = f64(best[GAIN]) * f64(extent.weight) * FULL_CREDIT / (of_tree * f64(best[CREDIT]))
    if settings.n_targets > 0:
        return fall / (1 << 2 * SCALE_BITS + 2)
    if cells > 2:
        return fall * GAIN_UNIT * (_BITS_PER_NAT if settings.is_entropy else 1.0)
    span = target_span(extent.low, extent.high, growth)
    return fall / (1 << 2 * SCALE_BITS + 2) * (2.0 if settings.n_classes > 0 else span * span)


def _goes_left(rank: int, is_categorical: bool, cut: int, missing_right: int, best: Array) -> int:
    if is_categorical:
        return (best[u64(LEFT_SET + (rank >> 6))] >> (rank & 63)) & 1
    return i64(u64(rank - missing_right) <= u64(cut - missing_right))


def count_sides(
    team: Team,
    start: int,
    stop: int,
    node: Node,
    best: Array,
    ranks: Array,
    binned: BinnedFeatures,
    growth: Growth,
) -> tuple[int, int]:
    """Return how many of this lane's rows go left, and how many right, by the feature's ranks."""
    is_categorical = binned.n_levels[best[FEATURE]] < 0
    n_left = 0
    n_rows = 0
    for place in range(start + team.lane, stop, team.width):
        row = growth.entries[node.depth & 1, u64(place)] & ROW_MASK
        rank = i64(ranks[u64(row)])
        n_left += _goes_left(rank, is_categorical, best[CUT], best[MISSING_RIGHT], best)
        n_rows += 1
    return n_left, n_rows - n_left


def _send(entry: int, is_left: int, left: int, right: int, target: Array) -> tuple[int, int]:
    # A mask, since a branch here could not be predicted.
    target[u64(right + ((left - right) & -is_left))] = entry
    return left + is_left, right + is_left - 1


def _key(rank: int, cut: int, entry: int) -> int:
    """Count ranks from the cut, modulo their range.

    The last row on the left then has the largest key, and the first on the right the smallest.
    """
    return ((rank - cut - 1) & MAX_RANK) << ROW_BITS | entry & ROW_MASK


def move_rows(
    team: Team,
    start: int,
    stop: int,
    left: int,
    right: int,
    node: Node,
    best: Array,
    ranks: Array,
    binned: BinnedFeatures,
    growth: Growth,
) -> tuple[int, int, int]:
    """Write this lane's left rows upwards from ``left``, and the others downwards from ``right``.

    Return the end of the team's left rows, and the keys of two rows beside the cut.
    """
    source = growth.entries[node.depth & 1]
    target = growth.entries[~node.depth & 1]
    feature = best[FEATURE]
    cut = best[CUT]
    missing_right = best[MISSING_RIGHT]
    below = 0
    above = 1 << COUNT_SHIFT
    if best[CUT_SLOT] < 0:
        for place in range(start + team.lane, stop, team.width):
            entry = source[u64(place)]
            rank = i64(ranks[u64(entry & ROW_MASK)])
            left, right = _send(
                entry, _goes_left(rank, False, cut, missing_right, best), left, right, target
            )
            below = max(below, _key(rank, cut, entry))
            above = min(above, _key(rank, cut, entry))
    elif binned.n_levels[u64(feature)] < 0:
        for place in range(start + team.lane, stop, team.width):
            is_left = _goes_left(stored_slot(source[u64(place)], feature, binned), True, 0, 0, best)
            left, right = _send(source[u64(place)], is_left, left, right, target)
    else:
        # The stored slots are in the cache, and only rows in the two beside the cut need ranks.
        lower = best[CUT_SLOT]
        upper = best[NEXT_SLOT]
        end = start + team.lane
        for place in range(start + team.lane, stop, team.width):
            entry = source[u64(place)]
            slot = stored_slot(entry, feature, binned)
            is_left = _goes_left(slot, False, lower, missing_right, best)
            left, right = _send(entry, is_left, left, right, target)
            growth.amounts[u64(2 * end)] = entry  # the search is done with them
            end += team.width * i64((slot == lower) | (slot == upper))
        for place in range(start + team.lane, end, team.width):
            entry = growth.amounts[u64(2 * place)]
            key = _key(i64(ranks[u64(entry & ROW_MASK)]), cut, entry)
            below = max(below, key)
            above = min(above, key)
            if binned.n_levels[u64(feature)] < SLOTS and below >> ROW_BITS > above >> ROW_BITS:
                break  # all rows of a slot have one value, so any of them will do
    return team_max(team, left), team_max(team, below), -team_max(team, -above)


def record_split(
    node: Node,
    middle: int,
    below: int,
    above: int,
    decrease: float,
    best: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
) -> None:
    """No other split has this ``middle``, so a tree is the same in whatever order it is grown."""
    record = growth.records[u64(middle)]
    link = best[FEATURE] << FEATURE_SHIFT | best[MISSING_RIGHT] << MISSING_RIGHT_SHIFT
    if binned.n_levels[u64(best[FEATURE])] < 0:
        link |= IS_CATEGORICAL
        for word in range(SET_WORDS):
            growth.sets[middle, word] = best[LEFT_SET + word]
    if (
        settings.n_classes + settings.n_targets == 0
    ):  # in units of the tree's own range, so that the sum fits
        low = ROW_MASK - i64(growth.trees[u64(node.tree), LOW_CODE])
        span = target_span(low, i64(growth.trees[u64(node.tree), HIGH_CODE]), growth)
        decrease /= max(span * span, 1e-300)
    record[SPLIT_LINK] = link
    record[BELOW] = below & ROW_MASK
    # Only missing values may lie on the right.
    has_above = above >> ROW_BITS < MAX_RANK - best[CUT]
    record[ABOVE] = above & ROW_MASK if has_above else -1
    record[SPLIT_PLACE] = node.place
    record[DECREASE] = i64(decrease * (1 / GAIN_UNIT))
    record[TREE] = node.tree
    growth.is_recorded[u64(middle)] = True


def child_of(node: Node, middle: int, side: int) -> Node:
    start = middle if side else node.start
    stop = node.stop if side else middle
    key = node_word(node.key, LEFT_KEY + side)
    return Node(start, stop, 2 * middle + side, node.depth + 1, key, node.tree)
