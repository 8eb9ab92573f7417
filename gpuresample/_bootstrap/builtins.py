"""The built-in statistics that come from moments."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._backend import Array, move
from .._inputs.options import whole_number
from .callables import returned_array
from .estimator import Estimator, Job, Statistic
from .moments import MomentEstimator, Moments
from .samples import Sample, require_equal_lengths

_LEADING_AXES = (
    "It must keep the leading axes: index as `mean[..., 0]` and `cov[..., 0, 1]`, reduce with "
    "`axis=-1`, and return several values as a tuple."
)


@dataclass(frozen=True, repr=False)
class _MomentStatistic(Statistic):
    label: str
    formula: Callable[..., Array]
    #: None for any number.
    n_samples: int | None
    order: int
    ddof: int = 0

    def __repr__(self) -> str:
        return f"gpuresample.stats.{self.label}"

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        if self.n_samples not in (None, len(samples)):
            mend = (
                "Pass `(x, y)`."
                if self.n_samples == 2
                else "Pass `(x,)`, or compare two with `gr.stats.difference`."
            )
            raise ValueError(
                f"{self.label} takes {self.n_samples} sample(s), but `data` gives it "
                f"{len(samples)}. {mend}"
            )
        if paired is False and len(samples) > 1:
            raise ValueError(f"{self.label} resamples whole rows. Remove `paired=False`.")
        require_equal_lengths(samples)
        if self.ddof >= samples[0].n:
            raise ValueError(f"`ddof` must be below the sample's length, {samples[0].n}.")
        return [0] * len(samples)

    def bind(self, samples: list[Sample], streams: list[int], job: Job) -> Estimator:
        return MomentEstimator(self._bound_formula(job), self.order, samples, streams[0], job)

    def _bound_formula(self, job: Job) -> Callable[[Moments], Array]:
        return self.formula


def _mean(moments: Moments) -> Array:
    return moments.mean(0)


def _sum(moments: Moments) -> Array:
    return moments.sum(0)


def _ratio(moments: Moments) -> Array:
    return moments.sum(0) / moments.sum(1)


def _covariance(moments: Moments, i: int, j: int, ddof: int) -> Array:
    return moments.scatter(i, j) / (moments.n - ddof)


def _std(moments: Moments, ddof: int) -> Array:
    return moments.backend.xp.sqrt(_covariance(moments, 0, 0, ddof))


def _correlation(moments: Moments) -> Array:
    xp = moments.backend.xp
    spread = xp.sqrt(moments.scatter(0, 0)) * xp.sqrt(moments.scatter(1, 1))
    return xp.minimum(xp.maximum(moments.scatter(0, 1) / spread, -1.0), 1.0)


class _FromMoments(_MomentStatistic):
    def _bound_formula(self, job: Job) -> Callable[[Moments], Array]:
        # Like any callable, the user's function runs on one thread at a time.
        lock, is_probed = threading.Lock(), threading.Event()

        def call(mean: Array, cov: Array) -> Array:
            arguments = move(mean, job.callback_backend), move(cov, job.callback_backend)
            with lock:
                value = self.formula(*arguments)
                array = returned_array(value, job.backend, "`f`")
            leading = tuple(mean.shape[:2])
            if isinstance(value, list | tuple) and tuple(array.shape[1:]) == leading:
                return array
            if isinstance(value, list | tuple) or tuple(array.shape[:2]) != leading:
                raise ValueError(
                    f"`f` got means of shape {tuple(mean.shape)} and returned shape "
                    f"{tuple(array.shape)}. {_LEADING_AXES}"
                )
            return job.backend.xp.moveaxis(array, (0, 1), (-2, -1))

        def probe(mean: Array, cov: Array) -> None:
            """Check, on the estimate, that other replicates in a batch do not change a value."""
            xp = job.backend.xp
            try:
                alone = call(mean, cov)
            except IndexError as error:
                raise ValueError(
                    f"`f` failed to index the moments of {mean.shape[-1]} sample(s). A frame or a "
                    "matrix is one sample: pass its columns as `(x, y)`."
                ) from error
            beside = call(xp.concat([mean, mean]), xp.concat([cov, cov]))[..., :1, :]
            alone, beside = job.backend.to_host(alone), job.backend.to_host(beside)
            if not np.allclose(alone, beside, rtol=1e-6, atol=0, equal_nan=True):
                raise ValueError(f"`f` mixes the replicates of a batch. {_LEADING_AXES}")

        def formula(moments: Moments) -> Array:
            xp, samples = moments.backend.xp, range(len(moments.centres))
            mean = xp.stack([moments.mean(i) for i in samples], axis=-1)
            cov = xp.stack(
                [_covariance(moments, i, j, 1) for i in samples for j in samples], axis=-1
            )
            cov = xp.reshape(cov, (*mean.shape, len(samples)))
            if not is_probed.is_set():
                probe(mean, cov)
                is_probed.set()
            return call(mean, cov)

        return formula


def mean() -> Statistic:
    """The mean of one sample, column by column."""
    return _MomentStatistic("mean()", _mean, n_samples=1, order=1)


def sum() -> Statistic:
    """The sum of one sample, column by column."""
    return _MomentStatistic("sum()", _sum, n_samples=1, order=1)


def var(ddof: int = 0) -> Statistic:
    """The variance of one sample, column by column, with the divisor ``n - ddof``."""
    ddof = whole_number(ddof, "ddof", 0)
    return _MomentStatistic(f"var({ddof=})", partial(_covariance, i=0, j=0, ddof=ddof), 1, 2, ddof)


def std(ddof: int = 0) -> Statistic:
    """The standard deviation of one sample, column by column, with the divisor ``n - ddof``."""
    ddof = whole_number(ddof, "ddof", 0)
    return _MomentStatistic(f"std({ddof=})", partial(_std, ddof=ddof), 1, 2, ddof)


def ratio() -> Statistic:
    """``sum(x) / sum(y)`` of two paired samples."""
    return _MomentStatistic("ratio()", _ratio, n_samples=2, order=1)


def covariance(ddof: int = 1) -> Statistic:
    """The covariance of two paired samples, with the divisor ``n - ddof`` as in `numpy.cov`."""
    ddof = whole_number(ddof, "ddof", 0)
    formula = partial(_covariance, i=0, j=1, ddof=ddof)
    return _MomentStatistic(f"covariance({ddof=})", formula, 2, 2, ddof)


def correlation() -> Statistic:
    """Pearson's correlation of two paired samples; undefined where either is constant."""
    return _MomentStatistic("correlation()", _correlation, n_samples=2, order=2)


def from_moments(f: Callable[[Any, Any], Any]) -> Statistic:
    """Any function of the means and covariances of k paired samples, at a built-in's speed.

    Parameters
    ----------
    f : callable
        ``f(mean, cov)`` with shapes (..., k) and (..., k, k); ``cov`` has the divisor ``n - 1``.
        It returns shape (...), or several values as a tuple or on new last axes.

    Examples
    --------
    >>> slope = gr.stats.from_moments(lambda mean, cov: cov[..., 0, 1] / cov[..., 0, 0])
    >>> x = np.arange(20.0)
    >>> float(gr.bootstrap((x, 3 * x + x % 2), slope, rng=0).statistic.round(3))
    3.008
    """
    if not callable(f):
        raise TypeError(f"`f` must be a function of `(mean, cov)`, not {f!r}.")
    return _FromMoments("from_moments(f)", f, n_samples=None, order=2, ddof=1)
