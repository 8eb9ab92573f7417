"""Kernel helpers that prepare a node for the search for its split.

Sums are integers, so that neither the order of rows nor that of atomics can change a tree. Helpers
over rows take ``start .. stop - 1``, which is all of a node or one team's part of it.
"""

from typing import Any, NamedTuple

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, atomic_max, barrier, f64, i64, team_max, team_sum, u64

from ..layout import ROW_BITS, ROW_MASK
from .layout import (
    COUNT_SHIFT,
    LEAF_CODE,
    LEAF_PLACE,
    MAX_ENTRY_COUNT,
    ROWS_SHIFT,
    SCALE_BITS,
    SQUARES_SHIFT,
    TREE_WEIGHT,
    WEIGHT_MASK,
    Growth,
    Node,
    Settings,
)

# The random words of a node's key: its children's keys, and then one for each feature drawn.
LEFT_KEY, RIGHT_KEY, _FIRST_FEATURE = range(1, 4)
# A word's leading bits choose a feature; the rest leave room to multiply by the number of columns.
_CHOICE_BITS = 41
_GAMMA, _MIXER_1, _MIXER_2 = map(u64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class Extent(NamedTuple):
    """Some rows' weight, their number, and the lowest and highest code of their targets."""

    weight: int
    n_rows: int
    low: int
    high: int


class Totals(NamedTuple):
    """What a node's search compares each side with, in the node's own fixed point."""

    #: 2 if a slot has its amount and its sum of targets. Else each class or target has a cell.
    cells: int
    amount: int
    sum: int
    #: Only if there are categorical features.
    squares: int
    min_weight: int


def load_node(array: Array, at: int) -> Node:
    return Node(
        array[at], array[at + 1], array[at + 2], array[at + 3], array[at + 4], array[at + 5]
    )


def store_node(array: Array, at: int, node: Node) -> None:
    array[at] = node.start
    array[at + 1] = node.stop
    array[at + 2] = node.place
    array[at + 3] = node.depth
    array[at + 4] = node.key
    array[at + 5] = node.tree


def code_of(entry: Any) -> Any:
    return (entry >> ROW_BITS) & ROW_MASK


def weight_of(entry: Any, tree: int, growth: Growth, settings: Settings) -> Any:
    if settings.is_weighted:
        return growth.weights[u64(tree), u64(entry & ROW_MASK)]
    return entry >> COUNT_SHIFT


def rows_in(entry: Any, settings: Settings) -> Any:
    return entry >> COUNT_SHIFT if settings.is_weighted else 1


def measure(
    team: Team, start: int, stop: int, node: Node, growth: Growth, settings: Settings
) -> Extent:
    entries = growth.entries[node.depth & 1]
    weight = 0
    n_rows = 0
    low = ROW_MASK
    high = 0
    for place in range(start + team.lane, stop, team.width):
        entry = entries[u64(place)]
        weight += weight_of(entry, node.tree, growth, settings)
        n_rows += rows_in(entry, settings)
        low = min(low, code_of(entry))
        high = max(high, code_of(entry))
    n_rows = team_sum(team, n_rows) if settings.is_weighted else stop - start
    return Extent(team_sum(team, weight), n_rows, -team_max(team, -low), team_max(team, high))


def is_leaf(node: Node, extent: Extent, settings: Settings) -> bool:
    return (
        (extent.low == extent.high)
        | (extent.n_rows < settings.min_split)
        | (node.depth >= settings.max_depth)
    )


def weight_shift(extent: Extent) -> int:
    """Return the bits that the node's weights lose, so that they sum to 2^30 at most."""
    shift = 0
    while extent.weight >> shift > 1 << SCALE_BITS:
        shift += 1
    return shift


def least_weight(node: Node, extent: Extent, growth: Growth, settings: Settings) -> int:
    """Return the weight that a child needs, rounded up, in the node's fixed point."""
    if settings.min_share == 0:
        return 0
    of_tree = i64(growth.trees[node.tree, TREE_WEIGHT]) >> weight_shift(extent)
    return i64(settings.min_share * f64(of_tree) * (1 - 1e-12)) + 1


def target_span(low: int, high: int, growth: Growth) -> float:
    return max(growth.targets[u64(high)] - growth.targets[u64(low)], 1e-290)


def scaled_target(entry: int, origin: float, scale: float, growth: Growth) -> int:
    return i64((growth.targets[u64(code_of(entry))] - origin) * scale)


def one_of_targets(code: int, target: int, growth: Growth) -> int:
    return i64(growth.vectors[u64(code), u64(target)] * (1 << SCALE_BITS))


def flag_classes(
    team: Team, start: int, stop: int, node: Node, growth: Growth, cells: Array
) -> None:
    for place in range(start + team.lane, stop, team.width):
        atomic_max(cells, u64(code_of(growth.entries[node.depth & 1, u64(place)])), u64(1))


def number_classes(team: Team, extent: Extent, settings: Settings, class_cells: Array) -> int:
    """Give each flagged class its cell, and return `Totals.cells`.

    The Gini impurity of two classes is twice a variance, so they take the shorter form.
    """
    cells = 1
    if team.lane == 0:
        for code in range(extent.low, extent.high + 1):
            is_present = i64(class_cells[u64(code)])
            class_cells[u64(code)] = u64(cells * is_present)
            cells += is_present
    cells = team_max(team, cells)
    return cells if cells > 3 or settings.is_entropy else 2


def write_amounts(
    team: Team,
    start: int,
    stop: int,
    node: Node,
    extent: Extent,
    cells: int,
    class_cells: Array,
    has_categories: int,
    growth: Growth,
    settings: Settings,
) -> Totals:
    """Write what each row adds to a slot: its amount, and its weighted target.

    With more cells, the second is its class's cell, or the code of its several targets.
    """
    entries = growth.entries[node.depth & 1]
    origin = growth.targets[u64(extent.low)]
    scale = (1 << SCALE_BITS) / target_span(extent.low, extent.high, growth)
    shift = weight_shift(extent)
    total = 0
    total_sum = 0
    squares = 0
    if cells == 2 and not settings.is_weighted and shift == 0:  # the usual case, in a tight loop
        for place in range(start + team.lane, stop, team.width):
            weight = entries[u64(place)] >> COUNT_SHIFT
            weighted = weight * scaled_target(entries[u64(place)], origin, scale, growth)
            growth.amounts[u64(2 * place)] = (1 << ROWS_SHIFT) + weight
            growth.amounts[u64(2 * place + 1)] = weighted
            total += (1 << ROWS_SHIFT) + weight
            total_sum += weighted
    else:
        for place in range(start + team.lane, stop, team.width):
            entry = entries[u64(place)]
            weight = max(
                (weight_of(entry, node.tree, growth, settings) + (1 << shift >> 1)) >> shift, 1
            )
            if cells == 2:
                second = weight * scaled_target(entry, origin, scale, growth)
            elif settings.n_targets > 0:
                second = code_of(entry)
            else:
                second = i64(class_cells[u64(code_of(entry))])
            growth.amounts[u64(2 * place)] = (rows_in(entry, settings) << ROWS_SHIFT) + weight
            growth.amounts[u64(2 * place + 1)] = second
            total += (rows_in(entry, settings) << ROWS_SHIFT) + weight
            total_sum += second
    if has_categories and (cells == 2 or settings.n_targets > 0):
        for place in range(start + team.lane, stop, team.width):
            value = scaled_target(entries[u64(place)], origin, scale, growth) >> SQUARES_SHIFT
            square = value * value * i64(cells == 2)
            for target in range(settings.n_targets):
                value = (
                    one_of_targets(code_of(entries[u64(place)]), target, growth) >> SQUARES_SHIFT
                )
                square += value * value // settings.n_targets
            squares += (growth.amounts[u64(2 * place)] & WEIGHT_MASK) * square
        squares = team_sum(team, squares)
    least = least_weight(node, extent, growth, settings)
    return Totals(cells, team_sum(team, total), team_sum(team, total_sum), squares, least)


def node_word(key: int, number: int) -> int:
    """Return a word of SplitMix64 (Steele et al. 2014). Philox would cost more than a small node.

    Keys are such words, so a node's draws depend on its path and not on when it is grown.
    """
    word = u64(key) + u64(number) * _GAMMA
    word = (word ^ word >> u64(30)) * _MIXER_1
    word = (word ^ word >> u64(27)) * _MIXER_2
    return i64(word ^ word >> u64(31))


def shuffle_features(team: Team, key: int, first: int, stop: int, features: Array) -> None:
    """Do steps ``first .. stop - 1`` of a Fisher-Yates shuffle."""
    barrier()
    if team.lane == 0:
        for place in range(first, stop):
            share = i64(u64(node_word(key, _FIRST_FEATURE + place)) >> u64(64 - _CHOICE_BITS))
            other = u64(place + (share * (i64(features.shape[0]) - place) >> _CHOICE_BITS))
            feature = features[other]
            features[other] = features[u64(place)]
            features[u64(place)] = feature
    barrier()


def unshuffle_features(team: Team, count: int, features: Array) -> None:
    """Put the features back in order after ``count`` steps, touching only what those moved."""
    barrier()
    for place in range(team.lane, count, team.width):
        feature = features[u64(place)]
        features[u64(feature if feature >= count else place)] = feature
        features[u64(place)] = place


def record_leaf(node: Node, extent: Extent, growth: Growth) -> None:
    n_rows = extent.n_rows
    if n_rows >= MAX_ENTRY_COUNT and growth.merged.shape[0] > 0:  # an entry counts no further
        n_rows = 0
        for place in range(node.start, node.stop):
            row = growth.entries[node.depth & 1, u64(place)] & ROW_MASK
            n_rows += growth.merged[u64(node.tree), u64(row)]
    growth.amounts[u64(2 * node.start)] = extent.weight
    growth.amounts[u64(2 * node.start + 1)] = n_rows
    record = growth.records[u64(node.start)]
    record[LEAF_PLACE] = node.place
    record[LEAF_CODE] = (
        extent.low if extent.low == extent.high else ~(2 * node.stop + (node.depth & 1))
    )
