"""Kernel helpers that split a categorical feature into two sets."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, barrier, f64, i64, read_tally, team_sum, u64

from ..layout import SET_WORDS
from .layout import (
    FULL_CREDIT,
    GAIN_UNIT,
    LEFT_SET,
    LEFT_SUMS,
    MISSING_RIGHT,
    ORDER,
    ROWS_SHIFT,
    SCALE_BITS,
    SLOTS,
    SQUARES_SHIFT,
    WEIGHT_MASK,
    Settings,
)
from .node import Totals

# On noise, a split of this many categories gains about as much as a split at a threshold does.
FREE_CATEGORIES = 4
# On noise, each further category adds this share of the gain of one degree of freedom.
_CHANCE_GAIN = 0.8


def sort_categories(
    team: Team, base: int, count: int, key: int, totals: Totals, classes: Array, settings: Settings
) -> int:
    """Order the listed slots by their mean target in this node, which makes the best set a prefix.

    With more than two classes they are ordered by one class's share, drawn by its weight. Return
    that class's weight. With several targets they are ordered by one of those, drawn uniformly.
    Return the part of `Totals.squares` that the targets' means explain.
    """
    scratch = team.scratch
    cell = 0
    of_class = 0
    draw = ((key & WEIGHT_MASK) >> 1) * (totals.amount & WEIGHT_MASK) >> 31
    while totals.cells > 2 and draw >= 0:
        cell += 1
        total = 0
        for place in range(team.lane, count, team.width):
            total += i64(classes[totals.cells * scratch[ORDER + place] + cell])
        total = team_sum(team, total)
        if settings.n_targets > 0:
            centre = total // (totals.amount & WEIGHT_MASK) >> SQUARES_SHIFT
            of_class += centre * centre // settings.n_targets * (totals.amount & WEIGHT_MASK)
            draw = -i64(cell == settings.n_targets)
        else:
            of_class = total
            draw -= total
    if settings.n_targets > 0:
        cell = 1 + ((key & WEIGHT_MASK) * settings.n_targets >> 32)
    for place in range(team.lane, count, team.width):
        slot = scratch[u64(ORDER + place)]
        total = read_tally(team, base + 2 * slot + 1)
        if totals.cells > 2:
            total = i64(classes[totals.cells * slot + cell]) << SCALE_BITS * i64(
                settings.n_targets == 0
            )
        mean = u64(total) // u64(read_tally(team, base + 2 * slot) & WEIGHT_MASK)
        scratch[u64(LEFT_SUMS + place)] = i64(mean) * SLOTS + slot
    barrier()
    # Counting the smaller keys sorts them with no branch.
    for place in range(team.lane, count, team.width):
        own = scratch[u64(LEFT_SUMS + place)]
        n_smaller = 0
        for other in range(count):
            n_smaller += i64(scratch[u64(LEFT_SUMS + other)] < own)
        scratch[u64(ORDER + n_smaller)] = own & (SLOTS - 1)
    return of_class


def credit_for(gain: int, count: int, of_class: int, totals: Totals, settings: Settings) -> int:
    """Return the part of a set's gain that noise with as many categories would not reach.

    Without this, a column of names or ids would win most nodes, and predict nothing.
    """
    if count <= FREE_CATEGORIES:
        return FULL_CREDIT
    weight = totals.amount & WEIGHT_MASK
    if totals.cells == 2 or settings.n_targets > 0:
        mean = totals.sum // weight >> SQUARES_SHIFT
        deviations = max(
            totals.squares - (mean * mean * weight if totals.cells == 2 else of_class), 0
        )
        impurity = f64(deviations) / f64(weight) * f64(4 << 2 * SQUARES_SHIFT)
    elif settings.is_entropy:
        impurity = 0.5 / GAIN_UNIT
    else:
        impurity = f64(2 * of_class * (weight - of_class)) / f64(weight * weight) / GAIN_UNIT
    degrees = f64(count - FREE_CATEGORIES) / f64((totals.amount >> ROWS_SHIFT) - 1)
    by_chance = min(_CHANCE_GAIN * degrees * impurity / f64(gain), 1.0)
    return max(FULL_CREDIT - i64(by_chance * FULL_CREDIT), 1)


def write_left_set(best: Array, cut: int, count: int) -> None:
    """Record which slots go left. Categories that the node lacks go with the missing values."""
    missing_left = best[MISSING_RIGHT] == 0
    for word in range(SET_WORDS):
        best[LEFT_SET + word] = -1 if missing_left else 0
    for place in range(cut + 1 if missing_left else 0, count if missing_left else cut + 1):
        slot = best[ORDER + place]
        best[LEFT_SET + (slot >> 6)] ^= 1 << (slot & 63)
