"""Kernel helpers that find a feature's best split among the used slots of a histogram.

No product here feeds an addition of floats, which a GPU would fuse and a CPU would not; so Gini and
squared-error gains are the same on both.
"""

from gpuresample._backend import Array
from gpuresample._backend.kernel import f64, i64, log, u64

from .categories import credit_for, sort_categories, write_left_set
from .histograms import accumulate
from .layout import (
    CHOICE,
    CONSTANT,
    CREDIT,
    CUT,
    FEATURE,
    FULL_CREDIT,
    IS_SET,
    LEFT_AMOUNTS,
    LEFT_ROWS,
    LEFT_SUMS,
    LEFT_WEIGHTS,
    MIN_WEIGHT,
    MISSING_RIGHT,
    NEXT,
    NO_SPLIT,
    ORDER,
    ROWS_SHIFT,
    SLOTS,
    TOTALS,
    WEIGHT_MASK,
    Settings,
)


def _leaves_enough(left: int, right: int, min_leaf: int, min_weight: int) -> bool:
    """Tell whether both amounts have the rows and the weight that a leaf needs."""
    return (min(left, right) >= min_leaf << ROWS_SHIFT) & (
        min(left & WEIGHT_MASK, right & WEIGHT_MASK) >= min_weight
    )


def _scan_means(
    sums: Array, best: Array, first: int, stop: int, skips_missing: bool, min_leaf: int
) -> tuple[float, int, int]:
    """Return the largest fall in variance of the cuts after places ``first .. stop - 1``.

    Also return that place and its left amount. The missing go left unless they are skipped.
    """
    total = i64(sums[TOTALS])
    total_sum = i64(sums[TOTALS + 1])
    mean = i64(sums[TOTALS + 1] // u64(total & WEIGHT_MASK))
    skipped = best[LEFT_AMOUNTS] if skips_missing else 0
    offset = (
        mean * (total & WEIGHT_MASK) - total_sum - (2 * best[LEFT_SUMS] if skips_missing else 0)
    )
    min_weight = i64(sums[MIN_WEIGHT])
    top = -1
    for place in range(first, stop):
        left = best[u64(LEFT_AMOUNTS + place)] - skipped
        # Left minus right deviations from the mean; a mirrored split gives the same square.
        contrast = f64(2 * (best[u64(LEFT_SUMS + place)] - mean * (left & WEIGHT_MASK)) + offset)
        gain = i64(contrast * contrast / f64((left & WEIGHT_MASK) * ((total - left) & WEIGHT_MASK)))
        # The place goes in the gain's last bits, so one maximum finds the first best cut.
        ranked = (gain | (SLOTS - 1)) - place
        top = max(top, ranked if _leaves_enough(left, total - left, min_leaf, min_weight) else -1)
    cut = ~top & (SLOTS - 1)
    return NO_SPLIT if top < 0 else f64(top & -SLOTS), cut, best[LEFT_AMOUNTS + cut] - skipped


def _x_log_x(weight: int, table: Array) -> float:
    if weight < table.shape[0]:
        return table[u64(weight)]
    return f64(weight) * log(f64(weight))


def _scan_classes(
    histogram: Array,
    cells: int,
    sums: Array,
    best: Array,
    first: int,
    stop: int,
    settings: Settings,
) -> tuple[float, int, int]:
    """As `_scan_means`, for Gini impurity or entropy (in nats). Earlier places go right."""
    x_log_x = settings.x_log_x
    total = i64(sums[TOTALS])
    squares = 0
    information = -_x_log_x(total & WEIGHT_MASK, x_log_x) if settings.is_entropy else 0.0
    for cell in range(1, cells):
        best[LEFT_WEIGHTS + cell] = 0
        squares += i64(sums[TOTALS + cell]) * i64(sums[TOTALS + cell])
        if settings.is_entropy:
            information += _x_log_x(i64(sums[TOTALS + cell]), x_log_x)
    baseline = information if settings.is_entropy else f64(squares) / f64(total & WEIGHT_MASK)
    left = 0
    top = NO_SPLIT
    cut = 0
    top_left = 0
    for place in range(first, stop):
        start = cells * best[u64(ORDER + place)]
        left += i64(histogram[u64(start)])
        left_squares = 0
        right_squares = 0
        for cell in range(1, cells):
            weight = best[u64(LEFT_WEIGHTS + cell)] + i64(histogram[u64(start + cell)])
            rest = i64(sums[u64(TOTALS + cell)]) - weight
            best[u64(LEFT_WEIGHTS + cell)] = weight
            left_squares += (weight & WEIGHT_MASK) * (weight & WEIGHT_MASK)
            right_squares += (rest & WEIGHT_MASK) * (rest & WEIGHT_MASK)
        purity = f64(left_squares) / f64(left & WEIGHT_MASK) + f64(right_squares) / f64(
            (total - left) & WEIGHT_MASK
        )
        if settings.is_entropy:
            purity = -(
                _x_log_x(left & WEIGHT_MASK, x_log_x)
                + _x_log_x((total - left) & WEIGHT_MASK, x_log_x)
            )
            for cell in range(1, cells):
                weight = best[u64(LEFT_WEIGHTS + cell)]
                purity += _x_log_x(weight, x_log_x) + _x_log_x(
                    i64(sums[u64(TOTALS + cell)]) - weight, x_log_x
                )
        gain = max(purity - baseline, 0.0)
        if gain > top and _leaves_enough(
            left, total - left, settings.min_leaf, i64(sums[MIN_WEIGHT])
        ):
            top = gain
            cut = place
            top_left = left
    return top, cut, top_left


def best_split(
    histogram: Array,
    cells: int,
    count: int,
    is_categorical: bool,
    is_accumulated: bool,
    key: int,
    sums: Array,
    settings: Settings,
    to_beat: float,
    best: Array,
) -> float:
    """Return the gain of the best cut of the listed slots, and record it if it beats ``to_beat``.

    The gain is scaled by its credit. The histogram is left empty.
    """
    has_missing = best[ORDER] == 0
    cell = sort_categories(histogram, cells, sums, best, count, key) if is_categorical else 0
    if cells == 2 and not is_accumulated:
        accumulate(histogram, count, best)
    top = CONSTANT if count < 2 else NO_SPLIT
    top_cut = 0
    top_left = 0
    missing_right = 0
    # Missing numbers come first in the list. They are tried on the left, and then on the right.
    for skip in range(1 + i64(has_missing and not is_categorical)):
        if cells == 2:
            gain, cut, left = _scan_means(
                sums, best, skip, count - 1 + skip, skip == 1, settings.min_leaf
            )
        else:
            gain, cut, left = _scan_classes(
                histogram, cells, sums, best, skip, count - 1 + skip, settings
            )
        # Both passes find the split of missing against present values. The second is kept.
        if gain >= 0 and (gain > top or (gain == top and top_cut == 0)):
            top = gain
            top_cut = cut
            top_left = left
            missing_right = skip
    credit = FULL_CREDIT
    if is_categorical and top > 0:
        credit = credit_for(top, count, cells, cell, sums, settings)
        top *= f64(credit) / FULL_CREDIT
    if cells > 2:
        for place in range(count):
            start = cells * best[u64(ORDER + place)]
            for cell in range(cells):
                histogram[u64(start + cell)] = u64(0)
    if top > max(to_beat, NO_SPLIT):
        if not has_missing:
            missing_right = i64(2 * (top_left & WEIGHT_MASK) <= (i64(sums[TOTALS]) & WEIGHT_MASK))
        elif is_categorical:
            for place in range(top_cut + 1, count):
                missing_right |= i64(best[ORDER + place] == 0)
        best[CUT] = best[ORDER + top_cut]
        best[NEXT] = best[ORDER + min(top_cut + 1, count - 1)]
        if cells == 2 and top_cut + 1 < count:
            before = best[LEFT_AMOUNTS + top_cut - 1] if top_cut > 0 else 0
            if (best[LEFT_AMOUNTS + top_cut + 1] - before) >> ROWS_SHIFT == 2:
                best[NEXT] = -1
        best[MISSING_RIGHT] = missing_right
        best[CREDIT] = credit
        best[IS_SET] = i64(is_categorical)
        best[LEFT_ROWS] = top_left >> ROWS_SHIFT
        if is_categorical:
            write_left_set(best, top_cut, count)
    return top


def settle(feature: int, choice: int, is_exact: bool, best: Array) -> None:
    """Complete a split that `best_split` has just recorded."""
    best[FEATURE] = feature
    best[CHOICE] = choice
    if is_exact:
        best[NEXT] = -1
