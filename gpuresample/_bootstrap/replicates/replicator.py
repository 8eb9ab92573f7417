"""The numbered values that a run computes, here or on a cluster's workers."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from gpuresample._backend import (
    Array,
    host,
    is_out_of_memory,
    is_usable,
)
from gpuresample._backend.lazy import cached_property
from gpuresample._runtime import ClusterWorkers, Progress
from gpuresample._statistics.base import Resampling, Statistic
from gpuresample._statistics.sample import Sample

from .leave_outs import LeaveOuts
from .standard_errors import ErrorSource, closed_form, nested

T = TypeVar("T")


class Replicator:
    """Computes a bound statistic's values by number, each as a column.

    The kinds of value are "bootstrap", "standard errors", "studentized" (those two stacked),
    "restricted" (the radii below and above the estimate), and a stream's number for its jackknife.
    """

    def __init__(
        self, statistic: Statistic, samples: list[Sample], resampling: Resampling, n_inner: int
    ) -> None:
        self.statistic, self.resampling = statistic, resampling
        self._samples, self._n_inner = samples, n_inner
        self.bound = statistic.bind(samples, resampling)
        #: On the host, one value per output.
        self.estimate = self.resampling.backend.to_host(self.bound.estimate)[:, 0]
        self.size, self._is_serial = prod(self.bound.shape), self.bound.calls_user
        #: Set while a cluster works on this run.
        self.workers: ClusterWorkers | None = None

    def anywhere(self, compute: Callable[["Replicator"], T]) -> T:
        """Compute what an interval needs; on the CPU, if the GPU is now full or lost to a fork."""
        backend = self.resampling.backend
        can_move = backend is not host and not self.statistic.is_callable
        if is_usable(backend):
            try:
                with backend.activate():
                    return compute(self)
            except Exception as error:
                if not (can_move and is_out_of_memory(error)):
                    raise
        if can_move:
            resampling = self.resampling.on(host)
            twin = Replicator(self.statistic, self._samples, resampling, self._n_inner)
            # It reads the caller's own arrays, which may have changed since the run.
            if np.allclose(twin.estimate, self.estimate, 1e-9, 0, equal_nan=True):
                return compute(twin)
        raise RuntimeError(
            "The GPU that holds this result's data is full or gone. Repeat the call."
        )

    @cached_property
    def errors(self) -> ErrorSource:
        if self.bound.has_closed_form:
            return closed_form(self.bound, self.resampling)
        return nested(partial(self.statistic.bind, self._samples), self.resampling, self._n_inner)

    def _source(self, name: str | int) -> tuple[Callable[[int, int], Array], int]:
        bound = self.bound
        if isinstance(name, int):
            return partial(self._jackknife, name), bound.subsets_batch(name)
        if name == "bootstrap":
            return bound.replicates, bound.batch
        if name == "restricted":
            return bound.restricted_radii()
        if name == "studentized":
            return self._with_errors, self.errors.batch
        return self.errors.of_replicates, self.errors.batch

    @cached_property
    def leave_outs(self) -> list[LeaveOuts]:
        resampling = self.resampling
        return [
            LeaveOuts(plan, resampling.n_resamples, resampling.backend) for plan in resampling.plans
        ]

    def _jackknife(self, stream: int, start: int, stop: int) -> Array:
        if self.bound.has_leave_one_out:
            return self.bound.leave_one_out(stream, start, stop)
        return self.bound.on_subsets(stream, self.leave_outs[stream].kept(start, stop))

    def _with_errors(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            return self.resampling.backend.xp.concat(self.bound.with_errors(range(start, stop)))

    def fill(self, name: str | int, out: Array, first: int = 0) -> Array:
        """Write values ``first``, ``first + 1`` and so on into the columns of ``out``."""
        runner, (compute, batch), count = self.resampling.runner, self._source(name), out.shape[1]
        label = name if isinstance(name, str) else "jackknife"
        is_cheap = isinstance(name, int) and self.bound.has_leave_one_out
        if self.workers is None or is_cheap:

            def store(start: int, stop: int) -> None:
                out[:, start:stop] = compute(first + start, first + stop)

            batch = batch if is_cheap else self.resampling.capped(batch)
            runner.run(store, count, batch, label=label, serial=self._is_serial)
            return out
        for part, values in self.workers.spans(
            partial(Replicator._on_host, name=name, n_rows=out.shape[0]),
            range(first, first + count),
            batch,
            Progress(count, label, runner.progress),
            n_values=out.shape[0],
        ):
            out[:, part.start - first : part.stop - first] = runner.backend.from_host(values)
        return out

    def _on_host(self, start: int, stop: int, name: Any, n_rows: int) -> np.ndarray:
        with (backend := self.resampling.backend).activate():
            return backend.to_host(self.fill(name, backend.empty((n_rows, stop - start)), start))
