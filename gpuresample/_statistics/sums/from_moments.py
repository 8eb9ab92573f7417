"""The user's own function of means and covariances."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, move

from ..base import BoundStatistic, Resampling, Statistic
from ..callables.user_code import Keys, explaining_device, returned_array
from ..sample import Sample
from .moments import BoundMoments, Formula, Moments

_LEADING_AXES = (
    "It must keep the leading axes: index as `mean[..., 0]` and `cov[..., 0, 1]`, reduce with "
    "`axis=-1`, and return several values as a tuple."
)


@dataclass(repr=False)
class _FromMoments(Statistic):
    function: Callable[[Any, Any], Any]
    label = "from_moments(f)"

    def samples_in_a_frame(self, n_columns: int) -> int | None:
        """Its columns are the samples, unless the function can take them one by one."""
        try:
            with np.errstate(all="ignore"):
                self.function(np.ones((1, 1, 1)), np.ones((1, 1, 1, 1)))
        except IndexError:
            return n_columns
        except Exception:  # the real call reports it
            return None
        return None

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        function = self._bound_formula(resampling, keys := Keys())
        formula = Formula(function, order=2, ddof=1, is_smooth=False)
        bound = BoundMoments(formula, samples, samples[0].stream, resampling)
        bound.labels = keys.labels(bound.shape, samples[0].column_names) or bound.labels
        return bound

    def _bound_formula(self, resampling: Resampling, keys: Keys) -> Callable[[Moments], Array]:
        # Like any callable, the user's function runs on one thread at a time.
        lock, is_probed = threading.Lock(), threading.Event()

        def call(mean: Array, cov: Array) -> Array:
            arguments = (
                move(mean, resampling.callback_backend),
                move(cov, resampling.callback_backend),
            )
            with lock:
                value = keys.unpacked(self.function(*map(resampling.for_user, arguments)))
                array = returned_array(value, resampling.backend, "`f`")
            leading = tuple(mean.shape[:2])
            if isinstance(value, list | tuple) and tuple(array.shape[1:]) == leading:
                return array
            if isinstance(value, list | tuple) or tuple(array.shape[:2]) != leading:
                raise ValueError(
                    f"`f` got means of shape {tuple(mean.shape)} and returned shape "
                    f"{tuple(array.shape)}. {_LEADING_AXES}"
                )
            return resampling.backend.xp.moveaxis(array, (0, 1), (-2, -1))

        def probe(mean: Array, cov: Array) -> None:
            """Check, on the estimate, that other replicates in a batch do not change a value."""
            xp = resampling.backend.xp
            try:
                with explaining_device("`f`", resampling.callback_backend):
                    alone = call(mean, cov)
            except IndexError as error:
                raise ValueError(
                    f"`f` failed to index the moments of {mean.shape[-1]} sample(s). A "
                    "matrix is one sample: pass its columns as `(x, y)`."
                ) from error
            beside = call(xp.concat([mean, mean]), xp.concat([cov, cov]))[..., :1, :]
            alone, beside = resampling.backend.to_host(alone), resampling.backend.to_host(beside)
            if not np.allclose(alone, beside, rtol=1e-6, atol=0, equal_nan=True):
                raise ValueError(f"`f` mixes the replicates of a batch. {_LEADING_AXES}")

        def formula(moments: Moments) -> Array:
            xp, samples = moments.backend.xp, range(len(moments.centres))
            mean = xp.stack([moments.mean(i) for i in samples], axis=-1)
            cov = xp.stack([moments.covariance(i, j, 1) for i in samples for j in samples], axis=-1)
            cov = xp.reshape(cov, (*mean.shape, len(samples)))
            if not is_probed.is_set():
                probe(mean, cov)
                is_probed.set()
            return call(mean, cov)

        return formula


def from_moments(f: Callable[[Any, Any], Any]) -> Statistic:
    """Any function of the means and covariances of k paired samples, at a built-in's speed.

    Parameters
    ----------
    f : callable
        ``f(mean, cov)`` with shapes (..., k) and (..., k, k); ``cov`` has the divisor ``n - 1``.
        It returns shape (...), or several values as a tuple, as a dict or on new last axes.

    Examples
    --------
    >>> slope = gr.stats.from_moments(lambda mean, cov: cov[..., 0, 1] / cov[..., 0, 0])
    >>> x = np.arange(20.0)
    >>> float(gr.bootstrap((x, 3 * x + x % 2), slope, rng=0).statistic.round(3))
    3.008
    """
    if not callable(f):
        raise TypeError(f"`f` must be a function of `(mean, cov)`, not {f!r}.")
    return _FromMoments(f)
