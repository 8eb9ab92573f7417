"""Kernel helpers that search a node of a few rows for its split, with no histogram.

Most nodes are such. Each row's rank in each feature is a cut, whose left side is summed directly.
That is exact and takes no branch, and the cuts fill a GPU's lanes or a CPU's vectors.
"""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, barrier, bit_count, i64, team_max, team_sum, u64

from ..layout import ROW_MASK
from .layout import (
    CONSTANT,
    GAIN,
    MAX_RANK,
    NO_SPLIT,
    ORDER,
    ROWS_SHIFT,
    SCALE_BITS,
    TIE_MASK,
    BinnedFeatures,
    Growth,
    Node,
    Settings,
)
from .node import (
    Extent,
    Totals,
    code_of,
    least_weight,
    rows_in,
    scaled_target,
    target_span,
    weight_of,
)
from .sparse import is_sparse, rank_in_row
from .splitting import gini_gain, heavier_side, leaves_enough, mean_of, note_split, variance_gain

FEW = 16
# One int64 describes a cut. From the lowest bits up it has the left side's weight, the number of
# the cut's scan, its rows, and its sum of targets or else a byte for each class but the first.
_MAX_WEIGHT = 511
_SCAN_SHIFT, _ROWS_SHIFT, _SUM_SHIFT = 9, 13, 22
_MAX_SCANS = 16
_MAX_CLASSES = 6
# In the scratch: each row's totals and its number. Then, for each cut that is tried at once, its
# row's rank and totals, both listed twice over, and the totals of its left side.
_CUTS = 128
_PACKED = ORDER
_ROWS = _PACKED + FEW
_KEYS = _ROWS + FEW
_TERMS = _KEYS + 2 * _CUTS
_LEFTS = _TERMS + 2 * _CUTS + 4


def classes_of_few(node: Node, extent: Extent, growth: Growth, settings: Settings) -> int:
    """Return a bit for each class of a node that suits this search, from its lowest; else 0."""
    if node.stop - node.start > FEW or extent.weight > _MAX_WEIGHT:
        return 0
    if settings.is_entropy or settings.n_targets:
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


def _amount(packed: int) -> int:
    return (packed >> _ROWS_SHIFT & _MAX_WEIGHT) << ROWS_SHIFT | packed & _MAX_WEIGHT


def pack_rows(
    team: Team, node: Node, extent: Extent, present: int, growth: Growth, settings: Settings
) -> Totals:
    """Write each row's totals and number into the scratch."""
    cells = 2 if settings.n_classes <= 2 or bit_count(present) == 2 else 1 + bit_count(present)
    origin = growth.targets[u64(extent.low)]
    scale = (1 << SCALE_BITS) / target_span(extent.low, extent.high, growth)
    total = 0
    for row in range(team.lane, node.stop - node.start, team.width):
        entry = growth.entries[node.depth & 1, u64(node.start + row)]
        weight = weight_of(entry, node.tree, growth, settings)
        if cells == 2:
            value = scaled_target(entry, origin, scale, growth)
        else:
            value = 1 << 8 * bit_count(present & ((1 << code_of(entry) - extent.low) - 1)) >> 8
        packed = weight * value << _SUM_SHIFT | rows_in(entry, settings) << _ROWS_SHIFT | weight
        team.scratch[u64(_PACKED + row)] = packed
        team.scratch[u64(_ROWS + row)] = entry & ROW_MASK
        total += packed
    total = team_sum(team, total)
    return Totals(
        cells, _amount(total), total >> _SUM_SHIFT, 0, least_weight(node, extent, growth, settings)
    )


def _packed_gini(left: int, totals: Totals) -> int:
    left_first = left & _MAX_WEIGHT
    first = totals.amount & _MAX_WEIGHT
    left_squares = 0
    right_squares = 0
    squares = 0
    for byte in range(_MAX_CLASSES - 1):
        own = left >> _SUM_SHIFT + 8 * byte & 255
        both = totals.sum >> 8 * byte & 255
        left_first -= own
        first -= both
        left_squares += own * own
        right_squares += ((both - own) & 255) * ((both - own) & 255)
        squares += both * both
    left_squares += (left_first & 255) * (left_first & 255)
    right_squares += ((first - left_first) & 255) * ((first - left_first) & 255)
    return gini_gain(
        left & _MAX_WEIGHT, left_squares, right_squares, squares + first * first, totals
    )


def _ranked(gain: int, left: int, totals: Totals, settings: Settings) -> int:
    """Of equal gains, the first scan's lowest cut ranks highest."""
    ranked = (gain | TIE_MASK) - (left & ((1 << _ROWS_SHIFT) - 1))
    unfit = CONSTANT if left & _MAX_WEIGHT == totals.amount & _MAX_WEIGHT else NO_SPLIT
    return ranked if leaves_enough(_amount(left), totals, settings) else unfit


def _list_cuts(
    team: Team, n: int, first_scan: int, n_scans: int, features: Array, binned: BinnedFeatures
) -> None:
    """Find the left side of each row's cut in each scan, at ``row * n_scans + scan``."""
    scratch = team.scratch
    n_cuts = n * n_scans
    bits = 0  # each group of 2^bits lanes reads one feature at a time
    while 1 << bits < min(n, team.width):
        bits += 1
    for scan in range(team.lane >> bits, n_scans, team.width >> bits):
        feature = features[u64((first_scan + scan) >> binned.has_missing)]
        missing_last = ~(first_scan + scan) & binned.has_missing
        mask = MAX_RANK if binned.n_levels[u64(feature)] > 0 else 0
        ranks = binned.ranks[u64(0 if is_sparse(binned) else feature)]
        for row in range(team.lane & ((1 << bits) - 1), n, 1 << bits):
            if is_sparse(binned):
                rank = rank_in_row(scratch[u64(_ROWS + row)], feature, binned)
            else:
                rank = i64(ranks[u64(scratch[u64(_ROWS + row)])])
            key = (rank - missing_last) & mask
            packed = scratch[u64(_PACKED + row)]
            cut = row * n_scans + scan
            scratch[u64(_KEYS + cut)] = key
            scratch[u64(_KEYS + cut + n_cuts)] = key
            scratch[u64(_TERMS + cut)] = packed
            scratch[u64(_TERMS + cut + n_cuts)] = packed
            scratch[u64(_LEFTS + cut)] = packed + (scan << _SCAN_SHIFT)
    barrier()
    # Each step compares every row with the one so many rows further on.
    for step in range(1, n):
        for cut in range(team.lane, (n_cuts + 3) & ~3, team.width):
            other = cut + step * n_scans
            is_left = scratch[u64(_KEYS + other)] <= scratch[u64(_KEYS + cut)]
            scratch[u64(_LEFTS + cut)] += scratch[u64(_TERMS + other)] & -i64(is_left)


def search_few(
    team: Team,
    n: int,
    totals: Totals,
    first: int,
    stop: int,
    features: Array,
    binned: BinnedFeatures,
    settings: Settings,
) -> None:
    """Record the best split of ``n`` packed rows by the numeric ones of ``features[first:stop]``.

    If any value is missing, a feature has two scans: with those values last, and then first.
    """
    scratch = team.scratch
    mean = mean_of(totals)
    first_scan = first << binned.has_missing
    perfect = 1 << 62  # no later feature could beat a split into two pure sides
    if settings.n_classes > 0 and totals.cells == 2:
        of_second = (totals.sum + _MAX_WEIGHT) >> SCALE_BITS
        perfect = variance_gain(of_second, totals.sum, mean, totals) & ~TIE_MASK
    while first_scan < stop << binned.has_missing and scratch[GAIN] < perfect:
        n_scans = min((stop << binned.has_missing) - first_scan, _MAX_SCANS >> i64(n > FEW >> 1))
        _list_cuts(team, n, first_scan, n_scans, features, binned)
        top = CONSTANT
        if totals.cells == 2:
            for cut in range(team.lane, n * n_scans, team.width):
                left = scratch[u64(_LEFTS + cut)]
                gain = variance_gain(left & _MAX_WEIGHT, left >> _SUM_SHIFT, mean, totals)
                top = max(top, _ranked(gain, left, totals, settings))
        else:
            for cut in range(team.lane, n * n_scans, team.width):
                left = scratch[u64(_LEFTS + cut)]
                top = max(top, _ranked(_packed_gini(left, totals), left, totals, settings))
        top = team_max(team, top)
        barrier()
        gain = top & ~TIE_MASK if top >= 0 else top
        if team.lane == 0 and gain > scratch[GAIN]:
            scan = (~top >> _SCAN_SHIFT & (_MAX_SCANS - 1)) * i64(top >= 0)
            missing_last = ~(first_scan + scan) & binned.has_missing
            missing_right = heavier_side(~top & _MAX_WEIGHT, totals)
            cut_rank = 0
            for row in range(n):
                rank = (scratch[u64(_KEYS + row * n_scans + scan)] + missing_last) & MAX_RANK
                is_cut = (scratch[u64(_LEFTS + row * n_scans + scan)] ^ ~top) & _MAX_WEIGHT == 0
                cut_rank |= rank & -i64(is_cut)
                missing_right = missing_last if rank == 0 else missing_right
            choice = (first_scan + scan) >> binned.has_missing
            note_split(scratch, gain, choice, features[u64(choice)], cut_rank, missing_right)
        barrier()
        first_scan += n_scans
