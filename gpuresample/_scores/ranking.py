"""AUC and average precision, by one scan over scores that are sorted once."""

from typing import NamedTuple

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._backend.kernel import (
    MAX_WIDTH,
    Team,
    barrier,
    f64,
    i64,
    team_kernel,
    team_scan_f64,
    team_sum_f64,
    u64,
)

# A lane gets at least so many rows.
_ROWS_PER_LANE = 32


class _SortedScores(NamedTuple):
    """The rows from the highest score down, in a run for each lane.

    The runs are interleaved, so that neighbouring lanes read neighbouring memory.
    """

    #: Each row's place among the weights.
    units: Array
    is_positive: Array
    #: Whether the next score differs. Tied rows make one step of the curve.
    ends_step: Array
    n: int


def _scan_run(
    team: Team,
    weights: Array,
    scores: _SortedScores,
    is_auc: int,
    hits: float,
    misses: float,
    earlier_hits: float,
    earlier_misses: float,
) -> tuple[float, float, float, float, float]:
    """Go down the lane's run, from these totals and those at the last step's end.

    Return the area under its steps, and the same four totals.
    """
    area = 0.0
    length = i64(scores.units.shape[0]) // team.width
    for row in range(min(length, scores.n - team.lane * length)):
        place = u64(row * team.width + team.lane)
        weight = f64(weights[u64(scores.units[place])])
        hit = weight * scores.is_positive[place]
        hits += hit
        misses += weight - hit
        if scores.ends_step[place]:
            if is_auc > 0:
                area += (misses - earlier_misses) * (hits + earlier_hits)
            else:
                area += (hits - earlier_hits) * hits / max(hits + misses, 1e-300)
            earlier_hits = hits
            earlier_misses = misses
    return area, hits, misses, earlier_hits, earlier_misses


@team_kernel(2 * MAX_WIDTH)
def _scan_scores(
    item: int, team: Team, weights: Array, scores: _SortedScores, is_auc: int, out: Array
) -> None:
    """Write the area under one curve. With several lanes, a first pass finds where each starts."""
    own = weights[item]
    hits = 0.0
    misses = 0.0
    earlier_hits = 0.0
    earlier_misses = 0.0
    if team.width > 1:
        _, hits, misses, end_hits, end_misses = _scan_run(team, own, scores, 1, 0.0, 0.0, -1.0, 0.0)
        hits = team_scan_f64(team, hits)
        misses = team_scan_f64(team, misses)
        team.scratch[2 * team.lane] = hits + end_hits if end_hits >= 0 else -1.0
        team.scratch[2 * team.lane + 1] = misses + end_misses
        barrier()
        other = team.lane - 1
        while other >= 0 and team.scratch[2 * other] < 0:  # a run that lies within one tie
            other -= 1
        if other >= 0:
            earlier_hits = team.scratch[2 * other]
            earlier_misses = team.scratch[2 * other + 1]
    area, hits, misses, _, _ = _scan_run(
        team, own, scores, is_auc, hits, misses, earlier_hits, earlier_misses
    )
    area = team_sum_f64(team, area)
    if team.lane == team.width - 1:
        # With one class both are 0 / 0.
        out[0, item] = area / (2 * hits * misses) if is_auc else area / hits * (misses / misses)


class Ranking:
    """Scores in order. ``units`` gives each row's place among the weights, if it has another."""

    def __init__(
        self,
        backend: Backend,
        is_positive: Array,
        scores: Array,
        *,
        is_auc: bool = True,
        units: Array | None = None,
    ) -> None:
        self._backend, self._is_auc, xp, n = backend, is_auc, backend.xp, scores.shape[0]
        order, ordered = (rows[0, :] for rows in backend.sort_rows(-scores[None, :]))
        ends_step = ~backend.zeros(n, "bool")
        ends_step[:-1] = ordered[:-1] != ordered[1:]
        self._lanes = lanes = backend.team_width(n // _ROWS_PER_LANE)
        if lanes > 1:
            runs = xp.reshape(backend.arange(0, lanes * ceil_div(n, lanes)), (lanes, -1))
            places = xp.minimum(xp.reshape(runs.mT, (-1,)), n - 1)
            order, ends_step = xp.take(order, places), xp.take(ends_step, places)
        units = order if units is None else xp.take(units, order)
        self._scores = _SortedScores(units, xp.take(is_positive, order), ends_step, n)

    def __call__(self, weights: Array) -> Array:
        """Return the (1, sets) scores under (sets, units) weights."""
        out = self._backend.empty((1, weights.shape[0]))
        arguments = weights, self._scores, self._is_auc, out
        self._backend.launch(_scan_scores, weights.shape[0], *arguments, lanes=self._lanes)
        return out
