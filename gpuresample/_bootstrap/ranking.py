"""AUC and average precision, by one scan over scores that are sorted once."""

from .._backend import Array
from .._backend.kernel import Kernel, u64
from .estimator import Job, WeightsEstimator


def _scan_scores(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    weights: Array,
    units: Array,
    is_positive: Array,
    ends_step: Array,
    is_auc: int,
    out: Array,
) -> None:
    """Go from the highest score down; tied scores make one step of the curve."""
    own = weights[item]
    hits = 0.0
    misses = 0.0
    earlier_hits = 0.0
    earlier_misses = 0.0
    area = 0.0
    for place in range(units.shape[0]):
        weight = own[u64(units[place])]
        hit = weight * is_positive[place]
        hits += hit
        misses += weight - hit
        if ends_step[place]:
            if is_auc > 0:
                area += (misses - earlier_misses) * (hits + earlier_hits)
            else:
                area += (hits - earlier_hits) * hits / max(hits + misses, 1e-300)
            earlier_hits = hits
            earlier_misses = misses
    # With one class both are 0 / 0.
    out[0, item] = area / (2 * hits * misses) if is_auc > 0 else area / hits * (misses / misses)


_SCAN_SCORES = Kernel(_scan_scores, solo=True)


class RankingEstimator(WeightsEstimator):
    def __init__(
        self, is_positive: Array, scores: Array, is_auc: bool, stream: int, job: Job
    ) -> None:
        super().__init__(stream, job)
        backend, xp, plan = job.backend, job.backend.xp, self._plan
        order = xp.argsort(-scores, stable=False)
        ordered = xp.take(scores, order)
        ends_step = ~backend.zeros(plan.n, "bool")
        ends_step[:-1] = ordered[:-1] != ordered[1:]
        units = order
        if plan.clusters is not None:
            units = xp.take(backend.from_host(plan.clusters.codes), order)
        self._arguments = units, xp.take(is_positive, order), ends_step, int(is_auc)
        self.shape, self.estimate = (), self._evaluate(self._weights(None))
        self.batch = backend.batch_size(2 * plan.n, 4 * plan.n_units)

    def _evaluate(self, weights: Array) -> Array:
        out = self._backend.empty((1, weights.shape[0]))
        self._backend.launch(_SCAN_SCORES, weights.shape[0], weights, *self._arguments, out)
        return out
