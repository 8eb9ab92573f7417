"""Student's t of one sample or of pairs, and Welch's of two."""

from dataclasses import replace

import numpy as np

from gpuresample._backend import Array, home_of
from gpuresample._inputs.arrays import as_float64

from .base import BoundByWeights, BoundStatistic, Resampling, Statistic
from .comparison import BoundComparison, Comparison
from .sample import Sample, finite_numbers
from .sums.builtins import MomentStatistic
from .sums.moments import BoundMoments, Formula, Moments

# If a column's sizes vary less than this, some signs make its variance cancel.
_CANCELLATION = 1e-4


def _student(moments: Moments) -> Array:
    return moments.mean(0) / (moments.covariance(0, 0, 1) / moments.n) ** 0.5


def _mean_and_its_variance(moments: Moments) -> Array:
    return moments.backend.xp.stack([moments.mean(0), moments.covariance(0, 0, 1) / moments.n])


def _welch(a: Array, b: Array) -> Array:
    k = a.shape[0] // 2
    return (a[:k, :] - b[:k, :]) / home_of([a]).xp.sqrt(a[k:, :] + b[k:, :])


class _FlippedT(BoundByWeights):
    """Flipping signs changes no square, so a column's t rises with its sum if it has length 1."""

    def __init__(self, scaled: Array, sample: Sample, resampling: Resampling) -> None:
        super().__init__(sample.stream, resampling)
        self._columns = self._backend.contiguous(scaled.mT)
        self.shape, self.labels = sample.columns, sample.column_names
        self.estimate = self.replicates(0, 1)
        self.batch = self._backend.batch_size(n_bytes=16 * sum(scaled.shape), large=True)

    def _sums(self, weights: Array) -> Array:
        signs = self._plan.per_row(self._backend, weights)[:, : self._columns.shape[1]] * 2 - 1
        return self._columns @ signs.mT

    def ranked_alike(self, start: int, stop: int) -> Array:
        return self._sums(self._weights(range(start, stop)))

    def _evaluate(self, weights: Array) -> Array:
        sums, n = self._sums(weights), self._columns.shape[1]
        return sums * self._backend.xp.sqrt((n - 1) / (n - sums * sums))


def _of_one(sample: Sample, resampling: Resampling) -> BoundStatistic:
    backend, xp = resampling.backend, resampling.backend.xp
    if resampling.plans[sample.stream].swaps_pairs and not resampling.omits_nan and sample.columns:
        values = finite_numbers(sample.values[: sample.n // 2, ...], sample.name, backend)
        with np.errstate(all="ignore"):
            values = xp.reshape(values, (sample.n // 2, -1))
            values = values / xp.max(xp.abs(values), axis=0)
            scaled = values / xp.sqrt(xp.sum(values * values, axis=0))
            if not xp.any(xp.var(xp.abs(scaled), axis=0) * values.shape[0] < _CANCELLATION):
                return _FlippedT(scaled, sample, resampling)
    return BoundMoments(Formula(_student, 2, 1, degrees=(0,)), [sample], sample.stream, resampling)


class _T(Comparison):
    label = "t()"
    statistic = MomentStatistic(label, 1, Formula(_mean_and_its_variance, 2, 1, is_smooth=False))

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        if len(samples) > 2:
            raise ValueError(f"t() takes one sample or two, but `data` gives it {len(samples)}.")
        return [0] if len(samples) == 1 else super().streams(samples, paired)

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        if len(resampling.plans) == 1 and not resampling.plans[0].arms:
            a, *b = (as_float64(sample.values, resampling.backend) for sample in samples)
            return _of_one(replace(samples[0], values=a - b[0] if b else a), resampling)
        arms = self._arms(samples, resampling)
        return BoundComparison(arms, _welch, samples[0].columns, samples[0].column_names)


def t() -> Statistic:
    """Student's t against a mean of 0, column by column; of two samples, Welch's t.

    Two samples that are paired give the t of their differences.

    Examples
    --------
    >>> float(gr.permutation_test(([4, 6, 9], [1, 2, 3, 5]), "t").statistic.round(3))
    2.126
    """
    return _T()
