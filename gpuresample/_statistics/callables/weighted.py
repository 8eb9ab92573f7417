"""The user's own function of the data and of each resample's weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, move
from gpuresample._inputs.arrays import real_array

from ..base import BoundByWeights, BoundStatistic, Resampling, Statistic
from ..sample import Reading, Sample
from .user_code import Keys, explaining_device, forgiving, returned_array


@dataclass(repr=False)
class _Weighted(Statistic):
    function: Callable[..., Any]
    label = "weighted(f)"
    reading = Reading.TABLES
    is_callable = True

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        return _BoundWeighted(self.function, samples, samples[0].stream, resampling)


class _BoundWeighted(BoundByWeights):
    route, calls_user = "called with the weights of each batch", True

    def __init__(
        self,
        function: Callable[..., Any],
        samples: list[Sample],
        stream: int,
        resampling: Resampling,
    ) -> None:
        super().__init__(stream, resampling)
        backend, xp = resampling.backend, resampling.backend.xp
        self._function, self._keys = function, Keys()

        self._values = [
            xp.asarray(move(real_array(sample.values, sample.name), backend), copy=True)
            for sample in samples
        ]
        with explaining_device("`f`", backend):
            estimate = self._call(self._plan.per_row(backend, self._weights(None)))
        self.shape, self.estimate = tuple(estimate.shape[:-1]), xp.reshape(estimate, (-1, 1))
        self.labels = self._keys.labels(self.shape, None)
        self._require_separate_rows()

        cells = sum(sample.size for sample in samples)
        self.batch = resampling.batch or backend.batch_size(
            cost=cells, n_bytes=8 * self._plan.n, large=True
        )

    def _require_separate_rows(self) -> None:
        backend, weights = self._backend, self._backend.zeros((2, self._plan.n)) + 1.0
        alone, beside = backend.to_host(self.estimate), backend.to_host(self._call(weights))
        # A random function differs between the two rows too, and passes.
        first, second = beside.reshape(-1, 2).T
        with np.errstate(invalid="ignore"):
            is_mixed = (first == second) & (
                np.abs(first - alone[:, 0]) > 1e-3 * np.abs(first) + 1e-9
            )
        if is_mixed.any():
            raise ValueError("`f` mixes the rows of the weights. Sum them along `axis=1` only.")

    def _call(self, weights: Array) -> Array:
        """Return (outputs..., count)."""
        value = self._keys.unpacked(
            self._function(*map(self._resampling.for_user, (*self._values, weights)))
        )
        array, count = returned_array(value, self._backend, "`f`"), weights.shape[0]
        axis = 1 if isinstance(value, tuple) else 0
        if array.ndim <= axis or array.shape[axis] != count:
            raise ValueError(
                f"`f` got weights of shape {tuple(weights.shape)} and returned shape "
                f"{tuple(array.shape)}. It must return a value, or a row, for each row of weights."
            )
        return self._backend.xp.moveaxis(array, axis, -1)

    def _evaluate(self, weights: Array) -> Array:
        xp, weights = self._backend.xp, self._plan.per_row(self._backend, weights)
        is_empty = xp.all(weights == 0, axis=1) if self._plan.can_be_empty else None

        def compute(start: int, stop: int) -> Array:
            return xp.reshape(self._call(weights[start:stop, :]), (-1, stop - start))

        values = forgiving(compute, 0, weights.shape[0], self, self._resampling)
        return values if is_empty is None else xp.where(is_empty, np.nan, values)


def weighted(f: Callable[..., Any]) -> Statistic:
    """Any function of paired samples and their weights. It works under every weighted scheme.

    Parameters
    ----------
    f : callable
        ``f(*samples, weights)``, with weights of shape (batch, n). It returns shape (batch, ...),
        or several values as a tuple or a dict, and must not change the samples.

    Examples
    --------
    >>> geometric = gr.stats.weighted(lambda x, w: np.exp(w @ np.log(x) / w.sum(axis=1)))
    >>> result = gr.bootstrap([1, 2, 8, 16], geometric, scheme=gr.schemes.Bayesian())
    >>> float(result.statistic.round(9))
    4.0
    """
    if not callable(f):
        raise TypeError(f"`f` must be a function of `(*samples, weights)`, not {f!r}.")
    return _Weighted(f)
