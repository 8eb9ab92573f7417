"""Kernels that find a resample's order statistics from its weights, near the data's own."""

from typing import NamedTuple

from gpuresample._backend import Array
from gpuresample._backend.kernel import (
    Team,
    f64,
    i64,
    solo_kernel,
    team_kernel,
    team_sum,
    team_sum_f64,
    u64,
)


class SortedColumns(NamedTuple):
    #: (columns, rows): the values in order, and the unit whose weight each has.
    values: Array
    units: Array
    #: The quantile levels, in increasing order.
    levels: Array
    #: (anchors, columns): the places of the data's own quantiles, and last the number of values.
    anchors: Array
    #: Whether weights are counts, so that quantiles are interpolated as NumPy's are.
    is_whole: int


def _walk(
    weights: Array, units: Array, last: int, first: int, first_below: float, rank: float
) -> tuple[int, float]:
    """Return the place whose weight covers a rank, and the weight below that place."""
    place = first
    below = first_below
    while below > rank and place > 0:
        place -= 1
        below -= weights[u64(units[u64(place)])]
    while place < last and below + weights[u64(units[u64(place)])] <= rank:
        below += weights[u64(units[u64(place)])]
        place += 1
    return place, below


@solo_kernel()
def find_quantiles(
    item: int, team: Team, weights: Array, data: SortedColumns, below_anchors: Array, out: Array
) -> None:
    """Walk from the anchors to one resample's quantiles of one column."""
    column = item // weights.shape[0]
    replicate = item - column * weights.shape[0]
    n_anchors = i64(data.anchors.shape[0]) - 1
    last = data.anchors[n_anchors, column] - 1
    total = below_anchors[n_anchors, column, replicate]
    place = 0
    below = 0.0
    for level in range(data.levels.shape[0]):
        if level < n_anchors:
            place = data.anchors[level, column]
            below = below_anchors[level, column, replicate]
        position = data.levels[level] * (total - data.is_whole)
        rank = f64(i64(position)) if data.is_whole > 0 else position
        place, below = _walk(weights[replicate], data.units[column], last, place, below, rank)
        value = data.values[column, place]
        if position > rank:
            after, _ = _walk(weights[replicate], data.units[column], last, place, below, rank + 1)
            value += (position - rank) * (data.values[column, after] - value)
        out[level, column, replicate] = value if total > 0 else total / total


@team_kernel()
def find_trimmed_mean(
    item: int, team: Team, weights: Array, data: SortedColumns, below_anchors: Array, out: Array
) -> None:
    """Walk to both cuts of one resample of one column, and average what lies between them."""
    column = item // weights.shape[0]
    replicate = item - column * weights.shape[0]
    own = weights[replicate]
    ids = data.units[column]
    values = data.values[column]
    last = data.anchors[2, column] - 1
    total = below_anchors[2, column, replicate]
    cut = f64(i64(data.levels[0] * total)) if data.is_whole > 0 else data.levels[0] * total
    low, _ = _walk(
        own, ids, last, data.anchors[0, column], below_anchors[0, column, replicate], cut
    )
    high, below = _walk(
        own,
        ids,
        last,
        data.anchors[1, column],
        below_anchors[1, column, replicate],
        total - cut - data.is_whole,
    )
    # Values are summed as excesses over the lowest kept one, whose own weight then drops out.
    base = values[low]
    excess = 0.0
    for place in range(low + 1 + team.lane, high, team.width):
        excess += own[u64(ids[u64(place)])] * (values[u64(place)] - base)
    excess = team_sum_f64(team, excess) + (total - cut - below) * (values[high] - base)
    if team.lane == 0:
        out[0, column, replicate] = base + excess / (total - 2 * cut)


@team_kernel()
def count_below(item: int, team: Team, counts: Array, rows_below: Array, totals: Array) -> None:
    """Sum one resample's counts of the units, times each one's rows below one anchor."""
    replicate = item // rows_below.shape[0]
    anchor = item - replicate * rows_below.shape[0]
    own = counts[replicate]
    below = rows_below[anchor]
    total = 0
    for unit in range(team.lane, below.shape[0], team.width):
        total += i64(own[u64(unit)]) * i64(below[u64(unit)])
    total = team_sum(team, total)
    if team.lane == 0:
        totals[anchor, replicate] = f64(total)
