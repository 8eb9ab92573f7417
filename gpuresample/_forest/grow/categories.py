"""Kernel helpers that split a categorical feature into two sets."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import f64, i64, u64

from ..layout import SET_WORDS
from .histograms import sort_keys
from .layout import (
    FULL_CREDIT,
    LEFT_SET,
    MISSING_RIGHT,
    ORDER,
    ROWS_SHIFT,
    SCALE_BITS,
    SLOTS,
    SORT_KEYS,
    SQUARES,
    SQUARES_SHIFT,
    TOTALS,
    WEIGHT_MASK,
    Settings,
)

# On noise, a split of this many categories gains about as much as a split at a threshold does.
_FREE_CATEGORIES = 4
# On noise, each further category adds this share of the gain of one degree of freedom.
_CHANCE_GAIN = 0.8


def sort_categories(
    histogram: Array, cells: int, sums: Array, best: Array, count: int, key: int
) -> int:
    """Order the slots by their mean target in this node, which makes the best set a prefix.

    With more than two classes they are ordered by one class's share, drawn by its weight.
    Return the cell that ordered them.
    """
    cell = 1
    if cells > 2:
        draw = ((key & WEIGHT_MASK) >> 1) * (i64(sums[TOTALS]) & WEIGHT_MASK) >> 31
        while draw >= i64(sums[TOTALS + cell]):
            draw -= i64(sums[TOTALS + cell])
            cell += 1
    for filled in range(count):
        slot = best[ORDER + filled]
        value = histogram[cells * slot + cell] << u64(SCALE_BITS if cells > 2 else 0)
        mean = i64(value // (histogram[cells * slot] & u64(WEIGHT_MASK)))
        best[u64(SORT_KEYS + filled)] = mean * SLOTS + slot
    sort_keys(count, best)
    for filled in range(count):
        best[u64(ORDER + filled)] &= SLOTS - 1
    return cell


def credit_for(
    gain: float, count: int, cells: int, cell: int, sums: Array, settings: Settings
) -> int:
    """Return the part of a set's gain that noise with as many categories would not reach.

    Without this, a column of names or ids would win most nodes, and predict nothing.
    """
    weight = i64(sums[TOTALS]) & WEIGHT_MASK
    if cells == 2:
        mean = i64(sums[TOTALS + 1]) // weight >> SQUARES_SHIFT
        deviations = max(i64(sums[SQUARES]) - mean * mean * weight, 0)
        impurity = f64(deviations) / f64(weight) * f64(4 << 2 * SQUARES_SHIFT)
    elif settings.is_entropy:
        impurity = f64(weight) / 2
    else:
        of_class = i64(sums[TOTALS + cell])
        impurity = f64(2 * of_class * (weight - of_class)) / f64(weight)
    degrees = f64(max(count - _FREE_CATEGORIES, 0)) / f64((i64(sums[TOTALS]) >> ROWS_SHIFT) - 1)
    by_chance = min(_CHANCE_GAIN * degrees * impurity / gain, 1.0)
    return max(FULL_CREDIT - i64(by_chance * FULL_CREDIT), 1)


def write_left_set(best: Array, cut: int, count: int) -> None:
    """Record which slots go left. Categories that the node lacks go with the missing values."""
    missing_left = best[MISSING_RIGHT] == 0
    for word in range(SET_WORDS):
        best[LEFT_SET + word] = -1 if missing_left else 0
    for place in range(cut + 1 if missing_left else 0, count if missing_left else cut + 1):
        slot = best[ORDER + place]
        best[LEFT_SET + (slot >> 6)] ^= 1 << (slot & 63)
