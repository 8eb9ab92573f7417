"""The user's own function as a statistic: traced if it can be, and else called."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import (
    host,
    is_on_gpu,
    is_out_of_memory,
)

from ..base import BoundStatistic, Resampling, Statistic
from ..sample import Reading, Sample, require_equal_lengths
from ..schemes import Bayesian, Scheme
from ..tracing.bound import BoundTraced
from ..tracing.functions import trace
from ..tracing.scalars import Untraceable
from .gather import BoundCallable


def _takes_axis(function: Callable[..., Any]) -> bool:
    try:
        return "axis" in inspect.signature(function).parameters
    except ValueError:  # some functions written in C, such as max
        return False


class CallableStatistic(Statistic):
    is_callable = gathers_rows = True

    def __init__(self, function: Callable[..., Any], vectorized: bool | None) -> None:
        self.function = function
        self.vectorized = _takes_axis(function) if vectorized is None else vectorized
        self.reading = Reading.COLUMNS if self.vectorized else Reading.FRAMES

    def __repr__(self) -> str:
        return repr(self.function)

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        if not paired:
            return list(range(len(samples)))
        require_equal_lengths(samples)
        return [0] * len(samples)

    def require_scheme(self, scheme: Scheme) -> None:
        super().require_scheme(scheme)
        if isinstance(scheme, Bayesian):
            raise ValueError(
                "Bayesian() gives weights, not rows. Pass a built-in, or a function of the "
                "weights in `gr.stats.weighted`."
            )

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        # Where it can, a traced function gets NumPy's arrays, as the stand-ins imitate those.
        on_gpu = any(is_on_gpu(sample.values) for sample in samples)
        home, callback = (
            resampling.callback_backend if on_gpu else host,
            resampling.callback_backend,
        )
        plain, why = None, "it gets tensors" if resampling.traces else "`trace` is off"
        if resampling.traces and resampling.library is None:
            try:
                # The real call comes first, so that what the function caches is real.
                with home.activate():
                    plain = BoundCallable(self, samples, resampling.on(home))
                function = partial(self.function, axis=-1) if self.vectorized else self.function
                traced = BoundTraced(*trace(function, samples, resampling), plain, resampling)
                traced.require_agreement(samples, resampling)
                return traced
            except (
                Exception
            ) as error:  # if it is the function's own fault, the plain route shows it
                if is_out_of_memory(error) or (plain is None and home is callback):
                    raise
                why = (
                    f"{error!s:.120}"
                    if isinstance(error, Untraceable)
                    else f"checking its trace raised {error!r:.80}"
                )
        if resampling.backend is not callback:
            raise RuntimeError(f"`statistic` was traced once, but now {why}. Pass `trace=False`.")
        if plain is None or home is not callback:
            plain = BoundCallable(self, samples, resampling)
        plain.route = f"called as it is, since {why}"
        return plain


class _Rows(CallableStatistic):
    label = "rows(f)"
    streams = Statistic.streams

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.vectorized, self.reading = function, False, Reading.ROWS


def rows(f: Callable[..., Any]) -> Statistic:
    """Any function of whole rows, such as refitting a model. It is called once per replicate.

    Parameters
    ----------
    f : callable
        ``f(*samples)``. The samples are paired, and may have any shapes and dtypes. Frames, series
        and sparse matrices stay what they are.

    Examples
    --------
    >>> X = np.column_stack([np.ones(20), np.arange(20)])
    >>> fit = gr.stats.rows(lambda X, y: np.linalg.lstsq(X, y)[0])
    >>> gr.bootstrap((X, np.arange(20) // 2), fit, n_resamples=99, rng=0).statistic.round(2)
    array([-0.21,  0.5 ])
    """
    if not callable(f):
        raise TypeError(f"`f` must be a function of the samples, not {f!r}.")
    return _Rows(f)


def omission_messages(statistic: Statistic, data: Any, n: int, estimate: np.ndarray) -> list[str]:
    """Say if a frame lost rows that its function could have used, going by the function's value."""
    if type(statistic) is not CallableStatistic or not hasattr(data, "columns") or len(data) == n:
        return []
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        whole = np.ravel(statistic.function(deepcopy(data))).astype(float)
        if np.isfinite(whole).all() and not np.allclose(whole, estimate, 1e-9, 0):
            return [
                f'`nan_policy="omit"` dropped {len(data) - n:,} rows for a gap in any column, '
                "which changed the statistic. Pass only the columns that it reads."
            ]
    return []
