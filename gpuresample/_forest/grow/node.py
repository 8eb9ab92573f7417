"""Kernel helpers that prepare a node for the search for its split.

Sums are integers, so that neither the order of rows nor that of atomics can change a tree. Helpers
over rows take ``range(first, stop, step)``, so that one lane or many teams can share a node.
"""

from typing import Any

from gpuresample._backend import Array
from gpuresample._backend.kernel import atomic_add, atomic_max, f64, i64, u64

from ..layout import LEAF, LINK, ROW_BITS, ROW_MASK, VALUE
from .layout import (
    CELLS,
    CLASS_CELLS,
    COUNT_SHIFT,
    DEPTH,
    HIGH_CODE,
    LEAF_HIGH,
    LEAF_LOW,
    LEAF_SIDE,
    LEAF_START,
    LEAF_STOP,
    LEAF_WEIGHT,
    LOW_CODE,
    MIN_WEIGHT,
    MIXED_LEAF,
    PLACE,
    ROWS_SHIFT,
    SCALE_BITS,
    SQUARES,
    SQUARES_SHIFT,
    START,
    STOP,
    TOTAL_WEIGHT,
    TOTALS,
    TREE,
    WEIGHT_SHIFT,
    Growth,
    Settings,
)

# The random words of a node's key: its children's keys, and then one for each feature drawn.
LEFT_KEY, RIGHT_KEY, _FIRST_FEATURE = range(1, 4)
# A word's leading bits choose a feature; the rest leave room to multiply by the number of columns.
_CHOICE_BITS = 41
_GAMMA, _MIXER_1, _MIXER_2 = map(u64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def code_of(entry: Any) -> Any:
    return (entry >> ROW_BITS) & ROW_MASK


def weight_of(entry: Any, is_weighted: int, weights: Array) -> Any:
    """Return a row's count, times its weight in fixed point if there are weights."""
    if is_weighted:
        return weights[u64(entry & ROW_MASK)]
    return entry >> COUNT_SHIFT


def class_flags(settings: Settings) -> int:
    """Return where the flags start in a node's sums."""
    return TOTALS + 2 + settings.n_classes


def feature_list(settings: Settings) -> int:
    """Return where the features start in a node's state."""
    return CLASS_CELLS + settings.n_classes


def code_range(sums: Array) -> tuple[int, int]:
    return ROW_MASK - i64(sums[LOW_CODE]), i64(sums[HIGH_CODE])


def summarise(
    first: int, stop: int, step: int, node: Array, growth: Growth, settings: Settings, sums: Array
) -> None:
    """Add up the rows' weight, and note the range of their targets and which classes occur."""
    entries = growth.entries[node[DEPTH] & 1]
    weights = growth.weights[node[TREE] * settings.is_weighted]
    total = 0
    low = ROW_MASK
    high = 0
    for place in range(first, stop, step):
        entry = entries[u64(place)]
        total += weight_of(entry, settings.is_weighted, weights)
        low = min(low, code_of(entry))
        high = max(high, code_of(entry))
    atomic_add(sums, TOTAL_WEIGHT, u64(total))
    atomic_max(sums, LOW_CODE, u64(ROW_MASK - low))
    atomic_max(sums, HIGH_CODE, u64(high))
    if settings.n_classes > 2:
        flags = class_flags(settings)
        for place in range(first, stop, step):
            atomic_max(sums, u64(flags + code_of(entries[u64(place)])), u64(1))


def plan_node(node: Array, growth: Growth, settings: Settings, sums: Array, state: Array) -> None:
    """Choose the node's histogram cells per slot, 0 for a leaf, and the scale of its weights.

    A slot has its amount, and then either its sum of targets or its weight of each class that
    occurs. Gini impurity is twice a variance for two classes, which so take the shorter form.
    """
    low, high = code_range(sums)
    cells = 1
    if settings.n_classes > 0:
        flags = class_flags(settings)
        for code in range(low, high + 1):
            state[CLASS_CELLS + code] = cells
            cells += i64(sums[flags + code]) if settings.n_classes > 2 else 1
            sums[flags + code] = u64(0)
    if cells <= 3 and not settings.is_entropy:
        cells = 2
    n_rows = node[STOP] - node[START]
    if low == high or n_rows < settings.min_split or node[DEPTH] >= settings.max_depth:
        cells = 0
    state[CELLS] = cells
    shift = 0
    while i64(sums[TOTAL_WEIGHT]) >> shift > 1 << SCALE_BITS:
        shift += 1
    state[WEIGHT_SHIFT] = shift
    if settings.min_share > 0:
        least = settings.min_share * f64(growth.tree_weights[node[TREE]] >> shift)
        sums[MIN_WEIGHT] = u64(i64(least * (1 - 1e-12)) + 1)  # rounded up


def target_span(sums: Array, targets: Array) -> float:
    low, high = code_range(sums)
    return max(targets[high] - targets[low], 1e-290)


def write_amounts(
    first: int,
    stop: int,
    step: int,
    node: Array,
    growth: Growth,
    settings: Settings,
    sums: Array,
    state: Array,
) -> None:
    """Write what each row adds to a histogram, in the node's own fixed point, and total it."""
    entries = growth.entries[node[DEPTH] & 1]
    weights = growth.weights[node[TREE] * settings.is_weighted]
    targets = growth.targets
    amounts = growth.amounts
    origin = targets[ROW_MASK - i64(sums[LOW_CODE])]
    scale = (1 << SCALE_BITS) / target_span(sums, targets)
    shift = state[WEIGHT_SHIFT]
    is_mean = state[CELLS] == 2
    total = 0
    total_sum = 0
    squares = 0
    for place in range(first, stop, step):
        entry = entries[u64(place)]
        weight = weight_of(entry, settings.is_weighted, weights)
        if shift > 0:
            weight = max((weight + (1 << shift >> 1)) >> shift, 1)
        total += (1 << ROWS_SHIFT) + weight
        amounts[u64(2 * place)] = (1 << ROWS_SHIFT) + weight
        if is_mean:
            value = i64((targets[u64(code_of(entry))] - origin) * scale)
            amounts[u64(2 * place + 1)] = weight * value
            total_sum += weight * value
            if settings.has_categories:
                squares += weight * (value >> SQUARES_SHIFT) * (value >> SQUARES_SHIFT)
        else:
            cell = state[u64(CLASS_CELLS + code_of(entry))]
            amounts[u64(2 * place + 1)] = cell
            atomic_add(sums, u64(TOTALS + cell), u64(weight))
    atomic_add(sums, TOTALS, u64(total))
    atomic_add(sums, TOTALS + 1, u64(total_sum))
    atomic_add(sums, SQUARES, u64(squares))


def node_word(key: int, number: int) -> int:
    """Return a word of SplitMix64 (Steele et al. 2014). Philox would cost more than a small node.

    Keys are such words, so a node's draws depend on its path and not on when it is grown.
    """
    word = u64(key) + u64(number) * _GAMMA
    word = (word ^ word >> u64(30)) * _MIXER_1
    word = (word ^ word >> u64(27)) * _MIXER_2
    return i64(word ^ word >> u64(31))


def shuffle_features(
    key: int, first: int, stop: int, n_features: int, state: Array, offset: int
) -> None:
    """Do steps ``first .. stop - 1`` of a Fisher-Yates shuffle of ``state[offset:]``."""
    for place in range(first, stop):
        share = i64(u64(node_word(key, _FIRST_FEATURE + place)) >> u64(64 - _CHOICE_BITS))
        other = u64(offset + place + (share * (n_features - place) >> _CHOICE_BITS))
        feature = state[other]
        state[other] = state[u64(offset + place)]
        state[u64(offset + place)] = feature


def unshuffle_features(count: int, state: Array, offset: int) -> None:
    """Put the features back in order after ``count`` steps, touching only what those moved."""
    for place in range(count):
        feature = state[offset + place]
        if feature >= count:
            state[offset + feature] = feature
        state[offset + place] = place


def record_pure_leaf(node: Array, code: int, nodes: Array) -> None:
    nodes[u64(node[PLACE]), VALUE] = f64(code)
    nodes[u64(node[PLACE]), LINK] = LEAF


def record_leaf(node: Array, sums: Array, growth: Growth) -> None:
    nodes = growth.nodes
    low, high = code_range(sums)
    if low == high:
        record_pure_leaf(node, low, nodes)
    else:
        nodes[node[PLACE], VALUE] = f64(node[START])
        nodes[node[PLACE], LINK] = MIXED_LEAF
        leaf = growth.leaves[node[START]]
        leaf[LEAF_START] = node[START]
        leaf[LEAF_STOP] = node[STOP]
        leaf[LEAF_SIDE] = node[DEPTH] & 1
        leaf[LEAF_WEIGHT] = i64(sums[TOTAL_WEIGHT])
        leaf[LEAF_LOW] = low
        leaf[LEAF_HIGH] = high
