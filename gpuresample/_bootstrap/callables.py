"""The gather route: build each resample, and call the user's function on it."""

import inspect
import time
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from .._backend import Array, Backend, is_on_gpu, move
from .._inputs.arrays import as_float64, real_array
from .._inputs.frames import labels_of, take_rows
from .estimator import Estimator, Job, Statistic
from .samples import Sample, require_equal_lengths

# Longer samples lose groups of rows instead, which keeps the jackknife linear in n. The error that
# this adds to an interval is far below its Monte Carlo error.
_JACKKNIFE_GROUPS = 1000
_BATCH_SECONDS = 0.05


def returned_array(value: Any, backend: Backend, source: str) -> Array:
    """Return what a user's function returned as float64 on the backend."""
    if value is None:
        raise TypeError(f"{source} returned None. It must return a number or an array.")
    if _holds_gpu_arrays(value):
        return backend.xp.stack([returned_array(part, backend, source) for part in value])
    return as_float64(real_array(value, f"What {source} returns"), backend)


def _holds_gpu_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        is_on_gpu(part) or _holds_gpu_arrays(part) for part in value if not isinstance(part, float)
    )


def _takes_axis(function: Callable[..., Any]) -> bool:
    try:
        return "axis" in inspect.signature(function).parameters
    except ValueError:  # some functions written in C, such as max
        return False


class CallableStatistic(Statistic):
    is_callable = True

    def __init__(self, function: Callable[..., Any], vectorized: bool | None) -> None:
        self.function = function
        self.vectorized = _takes_axis(function) if vectorized is None else vectorized
        self.takes_frames = not self.vectorized

    def __repr__(self) -> str:
        return repr(self.function)

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        if not paired:
            return list(range(len(samples)))
        require_equal_lengths(samples)
        return [0] * len(samples)

    def bind(self, samples: list[Sample], streams: list[int], job: Job) -> Estimator:
        return _CallableEstimator(self, samples, streams, job)


class _CallableEstimator(Estimator):
    def __init__(
        self, statistic: CallableStatistic, samples: list[Sample], streams: list[int], job: Job
    ) -> None:
        self._statistic, self._samples, self._streams, self._job = statistic, samples, streams, job
        backend = job.backend
        self._columns = max(sample.columns for sample in samples)
        self._values = [self._private_copy(sample) for sample in samples]
        self._resamplers = {
            stream: job.resampler(sample.n, stream)
            for sample, stream in zip(samples, streams, strict=True)
        }
        self.streams = frozenset(streams)
        self._axes: list[Any] = []

        started = time.perf_counter()
        estimate = self._estimate()
        seconds = time.perf_counter() - started
        self.shape = tuple(estimate.shape)
        if prod(self.shape) == 0:
            raise ValueError("`statistic` returned an empty array. It must return some numbers.")
        self.estimate = backend.xp.reshape(estimate, (-1, 1))

        cells = sum(sample.size for sample in samples) + prod(self.shape)
        self.batch = backend.batch_size(cells, 8 * cells)
        # A vectorised function's overhead is paid once per batch, so its first call overstates.
        budget = _BATCH_SECONDS * (6 if statistic.vectorized else 1)
        self.batch = min(self.batch, max(1, int(budget / max(seconds, 1e-7))))
        if statistic.vectorized and job.batch is not None:
            self.batch = job.batch  # a function with much overhead gains from more than the cache

    def _private_copy(self, sample: Sample) -> Any:
        """Copy, with observations last, since a later interval may need the jackknife."""
        if sample.is_frame:
            return sample.values.clone()
        backend = self._job.backend
        values = backend.xp.moveaxis(move(sample.values, backend), 0, -1)
        return backend.contiguous(backend.xp.asarray(values, copy=True))

    def _all_rows(self, count: int) -> dict[int, Array]:
        backend = self._job.backend
        return {
            stream: backend.xp.broadcast_to(backend.arange(0, resampler.n), (count, resampler.n))
            for stream, resampler in self._resamplers.items()
        }

    def _gather(self, rows: dict[int, Array]) -> list[Any]:
        """Return each array as (columns..., count, n), and each frame's rows on the host."""
        backend, xp = self._job.backend, self._job.backend.xp
        gathered = []
        for sample, values, stream in zip(self._samples, self._values, self._streams, strict=True):
            if sample.is_frame:
                gathered.append(backend.to_host(rows[stream]))
            else:
                flat = xp.take(values, xp.reshape(rows[stream], (-1,)), axis=-1)
                gathered.append(xp.reshape(flat, (*self._columns, *rows[stream].shape)))
        return gathered

    def _estimate(self) -> Array:
        gathered = self._gather(self._all_rows(1))
        if self._statistic.vectorized:
            first = self._statistic.function(*(x[..., 0, :] for x in gathered), axis=-1)
            estimate = returned_array(first, self._job.backend, "`statistic`")
        else:
            returned = self._call_each(gathered, 1)
            first = returned[0]
            returned_array(first, self._job.backend, "`statistic`")  # None is NaN only later
            estimate = self._stack(returned, 1)[..., 0]
        if "float32" in str(getattr(first, "dtype", "")):
            self.epsilon = float(np.finfo(np.float32).eps)
        if estimate.ndim == 1:
            by_column = tuple(estimate.shape) == self._columns
            self.labels = self._samples[0].column_names if by_column else labels_of(first)
        return estimate

    def _call_each(self, gathered: list[Any], count: int) -> list[Any]:
        """Call a plain function on each one-dimensional slice, as SciPy does."""
        places = [(*column, b) for column in np.ndindex(self._columns) for b in range(count)]

        def slices(sample: Sample, values: Any, drawn: Any) -> Any:
            if sample.is_frame:
                return (take_rows(values, drawn[place[-1]]) for place in places)
            return (drawn[(*place, ...)] for place in places)

        arguments = map(slices, self._samples, self._values, gathered)
        return list(map(self._settled, map(self._statistic.function, *arguments)))

    def _settled(self, value: Any) -> Any:
        """Detach a result from a buffer that may be reused, and check that its labels stay put."""
        if isinstance(value, np.ndarray):
            return value.copy()
        if not hasattr(value, "iloc"):
            return value
        self._axes = self._axes or value.axes
        if not all(own.equals(first) for own, first in zip(value.axes, self._axes, strict=True)):
            raise ValueError(
                f"`statistic` returned the labels {list(self._axes[0])} for the data, but "
                f"{list(value.axes[0])} for a resample. Fix their order with `.reindex(labels)`, "
                "or return `.to_numpy()` if only the positions matter."
            )
        return value

    def _stack(self, returned: list[Any], count: int) -> Array:
        """Arrange the results of `_call_each` as (outputs..., columns..., count)."""
        xp = self._job.backend.xp
        values = xp.moveaxis(returned_array(returned, self._job.backend, "`statistic`"), 0, -1)
        return xp.reshape(values, (*values.shape[:-1], *self._columns, count))

    def _evaluate(self, gathered: list[Any], count: int) -> Array:
        if self._statistic.vectorized:
            value = self._statistic.function(*gathered, axis=-1)
            values = returned_array(value, self._job.backend, "`statistic`")
        else:
            values = self._stack(self._call_each(gathered, count), count)
        if tuple(values.shape) != (*self.shape, count):
            mend = (
                "It must reduce along `axis` only; if it cannot, pass `vectorized=False`."
                if self._statistic.vectorized
                else "It must return the same shape for every resample."
            )
            raise ValueError(
                f"`statistic` returned shape {self.shape} for the data, but {tuple(values.shape)} "
                f"for {count} resample(s). {mend}"
            )
        return self._job.backend.xp.reshape(values, (-1, count))

    def replicates(self, start: int, stop: int) -> Array:
        backend = self._job.backend
        numbers = backend.arange(start, stop)
        gathered = [
            backend.to_host(self._resamplers[stream].indices(numbers))
            if sample.is_frame
            else self._resamplers[stream].gather(values, numbers)
            for sample, values, stream in zip(
                self._samples, self._values, self._streams, strict=True
            )
        ]
        return self._evaluate(gathered, stop - start)

    def jackknife(self, stream: int) -> Array:
        job, xp = self._job, self._job.backend.xp
        n = self._resamplers[stream].n
        # Equal groups, so that a statistic that grows with n does not seem skewed.
        group = 1 if n <= _JACKKNIFE_GROUPS else -(-n // min(_JACKKNIFE_GROUPS, job.n_resamples))
        order = np.arange(n) if group == 1 else np.random.default_rng(0).permutation(n)
        order, places = job.backend.from_host(order), job.backend.arange(0, n - group)

        def leave_out(start: int, stop: int) -> Array:
            # The last group overlaps the one before, so that every row is left out at some point.
            gaps = xp.minimum(group * job.backend.arange(start, stop), n - group)
            after_gap = places >= gaps[:, None]
            kept = xp.where(after_gap, order[group:], order[: n - group])
            rows = self._all_rows(stop - start) | {stream: kept}
            return self._evaluate(self._gather(rows), stop - start)

        batch = min(job.batch or self.batch, self.batch)
        return job.runner.collect(
            leave_out, prod(self.shape), -(-n // group), batch, label="jackknife", serial=True
        )
