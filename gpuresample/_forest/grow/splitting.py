"""Kernel helpers that score cuts, and find the best among the used slots of a histogram.

No product here feeds an addition of floats, which a GPU would fuse and a CPU would not; so Gini and
squared-error gains are the same on both.
"""

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, f64, i64, log, team_max, u64

from .categories import credit_for, sort_categories, write_left_set
from .histograms import accumulate, accumulate_classes
from .layout import (
    CHOICE,
    CREDIT,
    CUT,
    CUT_SLOT,
    FEATURE,
    FULL_CREDIT,
    GAIN,
    GAIN_UNIT,
    LEFT_AMOUNTS,
    LEFT_SUMS,
    MISSING_RIGHT,
    NEXT_SLOT,
    NO_SPLIT,
    ORDER,
    ROWS_SHIFT,
    TIE_MASK,
    WEIGHT_MASK,
    Settings,
)
from .node import Totals
from .slots import Window, last_rank


def leaves_enough(left: int, totals: Totals, settings: Settings) -> bool:
    """Tell whether this amount, and the rest, both have the rows and the weight of a leaf."""
    right = totals.amount - left
    has_rows = min(left, right) >= settings.min_leaf << ROWS_SHIFT
    return has_rows & (min(left & WEIGHT_MASK, right & WEIGHT_MASK) >= totals.min_weight)


def mean_of(totals: Totals) -> int:
    return i64(u64(totals.sum) // u64(totals.amount & WEIGHT_MASK)) & WEIGHT_MASK


def variance_gain(weight: int, total: int, mean: int, totals: Totals) -> int:
    """Return four times the fall in variance, if the left side has this weight and this sum."""
    whole = totals.amount & WEIGHT_MASK
    # Left minus right deviations from the mean; a mirrored split gives the same square.
    contrast = f64(2 * (total - mean * weight) + (mean * whole - totals.sum))
    return i64(contrast * contrast / (f64(np.int32(weight)) * f64(np.int32(whole - weight))))


def gini_gain(
    weight: int, left_squares: int, right_squares: int, squares: int, totals: Totals
) -> int:
    """Return the fall in Gini impurity, given the sums of the classes' squared weights."""
    whole = totals.amount & WEIGHT_MASK
    purity = f64(left_squares) / f64(weight) + f64(right_squares) / f64(whole - weight)
    return i64(max(purity - f64(squares) / f64(whole), 0.0) * (1 / GAIN_UNIT / f64(whole)))


def _x_log_x(weight: int, settings: Settings) -> float:
    if weight < settings.x_log_x.shape[0]:
        return settings.x_log_x[u64(weight)]
    return f64(weight) * log(f64(weight))


def _class_gain(
    place: int,
    skip: int,
    count: int,
    weight: int,
    squares: int,
    totals: Totals,
    left: Array,
    settings: Settings,
) -> int:
    """Return the gain of the cut after a place. With ``skip``, the first slot goes right."""
    whole = totals.amount & WEIGHT_MASK
    at = totals.cells * (place + 1)
    skipped = totals.cells * skip
    last = totals.cells * count
    if settings.n_targets > 0:  # the mean of the targets' `variance_gain`
        share = 4 * f64(weight * (whole - weight)) / f64(whole * whole) / f64(settings.n_targets)
        gain = 0
        for cell in range(1, totals.cells):
            own = left[u64(at + cell)] - left[u64(skipped + cell)]
            gap = f64(own) / f64(weight) - f64(left[u64(last + cell)] - own) / f64(whole - weight)
            gain += i64(gap * gap * share)
        return gain
    if settings.is_entropy:
        information = _x_log_x(whole, settings) - (
            _x_log_x(weight, settings) + _x_log_x(whole - weight, settings)
        )
        for cell in range(1, totals.cells):
            own = left[u64(at + cell)] - left[u64(skipped + cell)]
            both = left[u64(last + cell)]
            information += (
                _x_log_x(own, settings) + _x_log_x(both - own, settings) - _x_log_x(both, settings)
            )
        return i64(max(information, 0.0) / f64(whole) / GAIN_UNIT)
    left_squares = 0
    right_squares = 0
    for cell in range(1, totals.cells):
        own = (left[u64(at + cell)] - left[u64(skipped + cell)]) & WEIGHT_MASK
        rest = (left[u64(last + cell)] - own) & WEIGHT_MASK
        left_squares += own * own
        right_squares += rest * rest
    return gini_gain(weight, left_squares, right_squares, squares, totals)


def _best_cut(
    team: Team, skip: int, count: int, totals: Totals, left: Array, settings: Settings
) -> int:
    """Return the best gain less its place in the list. With ``skip``, the first slot goes right."""
    scratch = team.scratch
    skipped = skip * scratch[LEFT_AMOUNTS]
    top = NO_SPLIT
    if totals.cells == 2:
        mean = mean_of(totals)
        skipped_sum = skip * scratch[LEFT_SUMS]
        for place in range(skip + team.lane, count - 1 + skip, team.width):
            amount = scratch[u64(LEFT_AMOUNTS + place)] - skipped
            total = scratch[u64(LEFT_SUMS + place)] - skipped_sum
            gain = (variance_gain(amount & WEIGHT_MASK, total, mean, totals) | TIE_MASK) - place
            top = max(top, gain if leaves_enough(amount, totals, settings) else NO_SPLIT)
    else:
        squares = 0
        for cell in range(totals.cells * count + 1, totals.cells * (count + 1)):
            of_class = left[u64(cell)] * i64(settings.n_targets == 0)
            squares += of_class * of_class
        for place in range(skip + team.lane, count - 1 + skip, team.width):
            amount = scratch[u64(LEFT_AMOUNTS + place)] - skipped
            if leaves_enough(amount, totals, settings):
                gain = _class_gain(
                    place, skip, count, amount & WEIGHT_MASK, squares, totals, left, settings
                )
                top = max(top, (gain | TIE_MASK) - place)
    return team_max(team, top)


def heavier_side(left_weight: int, totals: Totals) -> int:
    """Return MISSING_RIGHT for a split whose node has no missing value."""
    return i64(2 * left_weight <= totals.amount & WEIGHT_MASK)


def is_best(team: Team, gain: int, choice: int) -> bool:
    """Tell lane 0 whether to record a split. Of equal gains, the feature drawn first wins."""
    best = team.scratch
    return team.lane == 0 and (gain > best[GAIN] or (gain == best[GAIN] and choice < best[CHOICE]))


def note_split(
    best: Array, gain: int, choice: int, feature: int, cut: int, missing_right: int
) -> None:
    best[GAIN] = gain
    best[CHOICE] = choice
    best[FEATURE] = feature
    best[CUT] = cut
    best[CUT_SLOT] = -1
    best[MISSING_RIGHT] = missing_right
    best[CREDIT] = FULL_CREDIT


def list_slots(
    team: Team,
    base: int,
    count: int,
    is_listed: bool,
    is_categorical: bool,
    key: int,
    totals: Totals,
    classes: Array,
    left: Array,
    settings: Settings,
) -> tuple[int, int]:
    """Empty a histogram into running totals, in the order of its cuts.

    Return the number of used slots, and what `sort_categories` does.
    """
    of_class = 0
    # A categorical feature is listed, sorted, and listed again.
    for last_pass in range(i64(is_listed or not is_categorical), 2):
        if last_pass and is_categorical:
            of_class = sort_categories(team, base, count, key, totals, classes, settings)
        if last_pass and not is_listed:  # the usual case, compiled for its constants
            count = accumulate(team, base, count, False, True)
        else:
            count = accumulate(team, base, count, is_listed, last_pass == 1)
        is_listed = True
    if totals.cells > 2:
        accumulate_classes(team, count, totals.cells, classes, left)
    return count, of_class


def try_cuts(
    team: Team,
    choice: int,
    feature: int,
    is_categorical: bool,
    window: Window,
    count: int,
    of_class: int,
    totals: Totals,
    left: Array,
    settings: Settings,
) -> None:
    """Find the best cut of the listed slots, and record it if it is the node's best so far."""
    best = team.scratch
    has_missing = best[ORDER] == 0 and not is_categorical
    top = NO_SPLIT
    skipped = 0
    # Missing numbers come first in the list. They are tried on the left, and then on the right.
    for skip in range(1 + i64(has_missing)):
        found = _best_cut(team, skip, count, totals, left, settings)
        # Both passes find the split of missing against present values. The second is kept.
        if found >= 0 and (found & ~TIE_MASK > top or top & TIE_MASK == TIE_MASK):
            top = found
            skipped = skip
    gain = top & ~TIE_MASK if top >= 0 else NO_SPLIT
    credit = FULL_CREDIT
    if is_categorical and gain > 0:
        credit = credit_for(gain, count, of_class, totals, settings)
        gain = gain if credit == FULL_CREDIT else gain // FULL_CREDIT * credit
    if is_best(team, gain, choice):
        cut = ~top & TIE_MASK
        missing_right = skipped
        if not has_missing:
            missing_right = heavier_side(best[u64(LEFT_AMOUNTS + cut)] & WEIGHT_MASK, totals)
        for place in range(count if is_categorical else 0):
            missing_right = i64(place > cut) if best[ORDER + place] == 0 else missing_right
        note_split(
            best, gain, choice, feature, last_rank(best[u64(ORDER + cut)], window), missing_right
        )
        if window.is_stored:
            best[CUT_SLOT] = best[u64(ORDER + cut)]
            best[NEXT_SLOT] = best[u64(ORDER + cut + 1)] if cut + 1 < count else 0
        if is_categorical:
            best[CREDIT] = credit
            write_left_set(best, cut, count)
