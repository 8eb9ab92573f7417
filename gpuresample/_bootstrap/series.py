"""The numbered values that a run computes, here or on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from .._backend import (
    Array,
    choose_backend,
    finishes_on_cpu,
    host,
    is_out_of_memory,
    is_usable,
    on_host,
)
from .._backend.lazy import cached_property
from .._runtime import Crew, Progress, Runner
from .estimator import Job, Statistic
from .samples import Sample
from .standard_errors import ErrorSource, closed_form, nested

T = TypeVar("T")

# The most values that one task of a cluster returns, for each batch in it.
_TASK_VALUES = 20_000


@dataclass(frozen=True)
class Recipe:
    """All that it takes to bind a statistic."""

    statistic: Statistic
    samples: list[Sample]
    streams: list[int]
    job: Job
    n_inner: int

    def for_workers(self, device: str | None, cost: float) -> Callable[[], "Series"]:
        """Return what builds the same series elsewhere, with nothing of this process's devices."""
        samples = [replace(one, values=on_host(one.values), frame=None) for one in self.samples]
        job = replace(self.job, runner=Runner(host, self.job.runner.n_jobs), callback_backend=host)
        callback_device = "cpu" if self.job.callback_backend is host else "cuda"
        device = callback_device if self.statistic.is_callable else device
        recipe = replace(self, samples=samples, job=job)
        return partial(recipe._on_worker, device, callback_device, cost)

    @finishes_on_cpu
    def _on_worker(self, device: str | None, callback_device: str, cost: float) -> "Series":
        n_bytes = 32 * sum(sample.size for sample in self.samples)
        backend = choose_backend(device, host, cost, n_bytes)
        callback_backend = choose_backend(callback_device, host, 0, 0)
        job = replace(self.job, runner=Runner(backend, 1), callback_backend=callback_backend)
        with backend.activate():
            return Series(replace(self, job=job))


class Series:
    """Each has a column per number: "bootstrap", "standard errors", or a stream's jackknife.

    "studentized" stacks the first two, and "restricted" the radii below and above the estimate.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.job, self.statistic, self._n_inner = recipe.job, recipe.statistic, recipe.n_inner
        self._recipe = recipe
        self._bind = partial(recipe.statistic.bind, recipe.samples, recipe.streams)
        self.estimator = self._bind(recipe.job)
        #: On the host, one value per output.
        self.estimate = self.job.backend.to_host(self.estimator.estimate)[:, 0]
        self.size, self._is_serial = prod(self.estimator.shape), recipe.statistic.is_callable
        #: Set while a cluster works on this run.
        self.crew: Crew | None = None

    def anywhere(self, compute: Callable[["Series"], T]) -> T:
        """Compute what an interval needs; on the CPU, if the GPU is now full or lost to a fork."""
        backend, recipe = self.job.backend, self._recipe
        can_move = backend is not host and not self.statistic.is_callable
        if is_usable(backend):
            try:
                with backend.activate():
                    return compute(self)
            except Exception as error:
                if not (can_move and is_out_of_memory(error)):
                    raise
        if can_move:
            job = replace(self.job, runner=replace(self.job.runner, backend=host))
            twin = Series(replace(recipe, job=job))
            # It reads the caller's own arrays, which may have changed since the run.
            if np.allclose(twin.estimate, self.estimate, 1e-9, 0, equal_nan=True):
                return compute(twin)
        raise RuntimeError(
            "The GPU that holds this result's data is full or gone. Repeat the call."
        )

    @cached_property
    def errors(self) -> ErrorSource:
        if self.estimator.has_closed_form:
            return closed_form(self.estimator, self.job)
        return nested(self._bind, self.job, self._n_inner)

    def _source(self, name: str | int) -> tuple[Callable[[int, int], Array], int]:
        estimator = self.estimator
        if isinstance(name, int):
            return partial(estimator.jackknife, name), estimator.jackknife_batch(name)
        if name == "bootstrap":
            return estimator.replicates, estimator.batch
        if name == "restricted":
            return estimator.restricted_radii()
        if name == "studentized":
            return self._with_errors, self.errors.batch
        return self.errors.of_replicates, self.errors.batch

    def _with_errors(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            return self.job.backend.xp.concat(self.estimator.with_errors(range(start, stop)))

    def fill(self, name: str | int, out: Array, first: int = 0) -> Array:
        """Write values ``first``, ``first + 1`` and so on into the columns of ``out``."""
        runner, (compute, batch), count = self.job.runner, self._source(name), out.shape[1]
        label = name if isinstance(name, str) else "jackknife"
        is_cheap = isinstance(name, int) and self.estimator.has_whole_jackknife
        if self.crew is None or is_cheap:

            def store(start: int, stop: int) -> None:
                out[:, start:stop] = compute(first + start, first + stop)

            batch = batch if is_cheap else self.job.capped(batch)
            runner.run(store, count, batch, label=label, serial=self._is_serial)
            return out
        for part, values in self.crew.spans(
            partial(Series._on_host, name=name, n_rows=out.shape[0]),
            range(first, first + count),
            min(batch, max(1, _TASK_VALUES // out.shape[0])),
            Progress(count, label, runner.progress),
        ):
            out[:, part.start - first : part.stop - first] = runner.backend.from_host(values)
        return out

    def _on_host(self, start: int, stop: int, name: Any, n_rows: int) -> np.ndarray:
        with (backend := self.job.backend).activate():
            return backend.to_host(self.fill(name, backend.empty((n_rows, stop - start)), start))
