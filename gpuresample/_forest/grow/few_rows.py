"""Kernel helpers that search a node of a few rows for its split, with no histogram.

Most nodes are such. Each row's rank in each feature is a cut, and the cut's left side is summed
directly. That is exact, takes no branch, and gives a team's lanes one cut each.
"""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, barrier, bit_count, i64, team_max, team_sum, u64

from ..layout import ROW_MASK
from .layout import (
    MAX_RANK,
    NO_SPLIT,
    ORDER,
    ROWS_SHIFT,
    SCALE_BITS,
    TIE_MASK,
    WEIGHT_MASK,
    BinnedFeatures,
    Growth,
    Node,
    Settings,
)
from .node import Extent, Totals, code_of, least_weight, rows_in, target_span, weight_of
from .splitting import gini_gain, heavier_side, leaves_enough, mean_of, note_split, variance_gain

FEW = 16
# One int64 holds a row's or a side's totals: its weight, its rows, and then either its sum of
# targets or a byte for each class but the first.
_FIELD_BITS = 11
_FIELD = (1 << _FIELD_BITS) - 1
_MAX_CLASSES = 6
# In the scratch: each row's packed totals, its number, and its ranks in the features at hand.
_PACKED = ORDER
_ROWS = _PACKED + FEW
_KEYS = _ROWS + FEW
_LAST_SCAN = (1 << 30) - 1


def classes_of_few(
    team: Team, node: Node, extent: Extent, growth: Growth, settings: Settings
) -> int:
    """Return a bit for each class of a node that suits this search, from its lowest; else 0."""
    if node.stop - node.start > FEW or extent.weight > _FIELD or settings.is_entropy:
        return 0
    if settings.n_classes <= 2:
        return 3
    present = 0
    for place in range(node.start, node.stop):
        code = code_of(growth.entries[node.depth & 1, u64(place)])
        present |= 1 << min(code - extent.low, 32)
    count = bit_count(present & 0xFFFFFFFF)
    fits = present >> 32 == 0 and (count == 2 or (count <= _MAX_CLASSES and extent.weight < 256))
    return present if fits else 0


def _pack(
    team: Team,
    node: Node,
    extent: Extent,
    present: int,
    cells: int,
    growth: Growth,
    settings: Settings,
) -> int:
    """Write each row's packed totals and number, and return the node's totals."""
    origin = growth.targets[u64(extent.low)]
    scale = (1 << SCALE_BITS) / target_span(extent.low, extent.high, growth)
    total = 0
    for row in range(team.lane, node.stop - node.start, team.width):
        entry = growth.entries[node.depth & 1, u64(node.start + row)]
        weight = weight_of(entry, node.tree, growth, settings)
        if cells == 2:
            value = i64((growth.targets[u64(code_of(entry))] - origin) * scale)
        else:
            value = 1 << 8 * bit_count(present & ((1 << code_of(entry) - extent.low) - 1)) >> 8
        packed = (weight * value << _FIELD_BITS | rows_in(entry, settings)) << _FIELD_BITS | weight
        team.scratch[u64(_PACKED + row)] = packed
        team.scratch[u64(_ROWS + row)] = entry & ROW_MASK
        total += packed
    barrier()
    return team_sum(team, total)


def _amount(packed: int) -> int:
    return (packed >> _FIELD_BITS & _FIELD) << ROWS_SHIFT | packed & _FIELD


def _packed_gini(left: int, totals: Totals) -> int:
    left_first = left & _FIELD
    first = totals.amount & WEIGHT_MASK
    left_squares = 0
    right_squares = 0
    squares = 0
    for byte in range(totals.cells - 2):
        own = left >> 2 * _FIELD_BITS + 8 * byte & 255
        both = totals.sum >> 8 * byte & 255
        left_first -= own
        first -= both
        left_squares += own * own
        right_squares += (both - own) * (both - own)
        squares += both * both
    left_squares += left_first * left_first
    right_squares += (first - left_first) * (first - left_first)
    return gini_gain(left & _FIELD, left_squares, right_squares, squares + first * first, totals)


def search_few(
    team: Team,
    node: Node,
    extent: Extent,
    present: int,
    first: int,
    stop: int,
    features: Array,
    binned: BinnedFeatures,
    growth: Growth,
    settings: Settings,
) -> None:
    """Record the best split by the numeric ones among ``features[first:stop]``."""
    scratch = team.scratch
    n = node.stop - node.start
    cells = 2 if settings.n_classes <= 2 or bit_count(present) == 2 else 1 + bit_count(present)
    packed = _pack(team, node, extent, present, cells, growth, settings)
    least = least_weight(node, extent, growth, settings)
    totals = Totals(cells, _amount(packed), packed >> 2 * _FIELD_BITS, 0, least)
    mean = mean_of(totals)
    # The lanes form groups of 2^bits, each of which scans one feature at a time.
    bits = 0
    while 1 << bits < min(n, team.width):
        bits += 1
    own_row = team.lane & ((1 << bits) - 1)
    keys = _KEYS + team.lane - own_row
    top = NO_SPLIT
    top_scan = -1
    # If any value is missing, a feature has two scans: with those values first, and last.
    n_scans = stop << binned.has_missing
    for first_scan in range(first << binned.has_missing, n_scans, team.width >> bits):
        scan = first_scan + (team.lane >> bits)
        feature = features[u64(min(scan, n_scans - 1) >> binned.has_missing)]
        missing_right = scan & binned.has_missing
        ranks = binned.ranks[u64(feature)]
        for row in range(own_row, n, 1 << bits):
            rank = i64(ranks[u64(scratch[u64(_ROWS + row)])])
            scratch[u64(keys + row)] = (rank - missing_right) & MAX_RANK
        barrier()
        low = MAX_RANK
        high = 0
        for row in range(n):
            low = min(low, scratch[u64(keys + row)])
            high = max(high, scratch[u64(keys + row)])
        is_new = scan < n_scans and (missing_right == 0 or high == MAX_RANK)
        if low < high and is_new and binned.n_levels[u64(feature)] > 0:
            found = NO_SPLIT
            for row in range(own_row, n, 1 << bits):
                key = scratch[u64(keys + row)]
                left = 0
                for other in range(n):
                    left += scratch[u64(_PACKED + other)] & -i64(scratch[u64(keys + other)] <= key)
                if cells == 2:
                    gain = variance_gain(left & _FIELD, left >> 2 * _FIELD_BITS, mean, totals)
                else:
                    gain = _packed_gini(left, totals)
                gain = (gain | TIE_MASK) - ((left & _FIELD) * FEW + row)
                # The missing values alone go right, in the other scan.
                is_cut = leaves_enough(_amount(left), totals, settings) & (key + missing_right > 0)
                found = max(found, gain if is_cut else NO_SPLIT)
            is_better = (found | TIE_MASK > top | TIE_MASK) | (top_scan < 0)
            top = found if is_better else top
            top_scan = scan if is_better else top_scan
        barrier()
    gain = team_max(team, top | TIE_MASK)
    is_top = top | TIE_MASK == gain and top_scan >= 0
    pick = team_max(
        team, (_LAST_SCAN - top_scan) * (TIE_MASK + 1) + (top & TIE_MASK) if is_top else -1
    )
    if pick >= 0 and team.lane == 0:
        scan = _LAST_SCAN - (pick >> 15)
        feature = features[u64(scan >> binned.has_missing)]
        missing_right = heavier_side((~pick & TIE_MASK) >> 4, totals)
        for row in range(n * binned.has_missing):
            if binned.ranks[feature, scratch[_ROWS + row]] == 0:
                missing_right = scan & 1
        cut = i64(binned.ranks[u64(feature), u64(scratch[u64(_ROWS + (~pick & (FEW - 1)))])])
        gain = gain & ~TIE_MASK if gain >= 0 else NO_SPLIT
        note_split(scratch, gain, scan >> binned.has_missing, feature, cut, missing_right)
