"""AUC and average precision, by one scan over scores that are sorted once."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Team, solo_kernel, u64

_HITS, _MISSES, _AREA = range(3)


class _SortedScores(NamedTuple):
    """The rows, from the highest score down."""

    #: Each row's place among the weights.
    units: Array
    is_positive: Array
    #: Whether the next score differs. Tied rows make one step of the curve.
    ends_step: Array
    #: Where each slice starts, and the last one ends.
    bounds: Array


@solo_kernel()
def _scan_scores(
    item: int, team: Team, weights: Array, scores: _SortedScores, is_auc: int, sums: Array
) -> None:
    """Add up the area under one slice of one curve, starting from the counts in ``sums``."""
    part = item // weights.shape[0]
    replicate = item - part * weights.shape[0]
    own = weights[replicate]
    hits = sums[_HITS, part, replicate]
    misses = sums[_MISSES, part, replicate]
    earlier_hits = hits
    earlier_misses = misses
    area = 0.0
    for position in range(scores.bounds[part], scores.bounds[part + 1]):
        place = u64(position)
        weight = own[u64(scores.units[place])]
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
    sums[_HITS, part, replicate] = hits
    sums[_MISSES, part, replicate] = misses
    sums[_AREA, part, replicate] = area


class Ranking:
    """Scores in order, ready for ``batch`` sets of weights at a time.

    ``units`` gives each row's place among the weights, if that is not its own number.
    """

    def __init__(
        self,
        backend: Backend,
        is_positive: Array,
        scores: Array,
        *,
        is_auc: bool = True,
        units: Array | None = None,
        batch: int = 1,
    ) -> None:
        self._backend, self._is_auc, xp, n = backend, is_auc, backend.xp, scores.shape[0]
        order, ordered = (rows[0, :] for rows in backend.sort_rows(-scores[None, :]))
        ends_step = ~backend.zeros(n, "bool")
        ends_step[:-1] = ordered[:-1] != ordered[1:]
        # Few sets of many rows fill a GPU only in slices, which end where steps do.
        n_slices = min(backend.tuning.solo_teams // batch, n // backend.tuning.solo_rows)
        bounds = backend.from_host(np.linspace(0, n, max(n_slices, 1) + 1).astype(np.int64))
        if n_slices > 1:
            (ends,) = xp.nonzero(ends_step)
            bounds[1:] = xp.take(ends, xp.searchsorted(ends, bounds[1:] - 1)) + 1
        self._n_slices = bounds.shape[0] - 1
        units = order if units is None else xp.take(units, order)
        self._scores = _SortedScores(units, xp.take(is_positive, order), ends_step, bounds)

    def __call__(self, weights: Array) -> Array:
        """Return the (1, sets) scores under (sets, units) weights."""
        backend, xp, n_items = self._backend, self._backend.xp, self._n_slices * weights.shape[0]
        sums = backend.zeros((3, self._n_slices, weights.shape[0]))
        backend.launch(_scan_scores, n_items, weights, self._scores, self._is_auc, sums)
        if self._n_slices > 1:  # again, now that the counts before each slice are known
            sums = backend.contiguous(xp.cumulative_sum(sums, axis=1) - sums)
            backend.launch(_scan_scores, n_items, weights, self._scores, self._is_auc, sums)
        hits, misses = sums[_HITS, -1:, :], sums[_MISSES, -1:, :]
        area = xp.sum(sums[_AREA, ...], axis=0, keepdims=True)
        # With one class both are 0 / 0.
        return area / (2 * hits * misses) if self._is_auc else area / hits * (misses / misses)
