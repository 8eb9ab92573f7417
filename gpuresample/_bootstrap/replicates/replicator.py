"""The numbered values that a run computes, here or on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from gpuresample._backend import (
    Array,
    choose_backend,
    finishes_on_cpu,
    host,
    is_out_of_memory,
    is_usable,
    on_host,
)
from gpuresample._backend.lazy import cached_property
from gpuresample._runtime import ClusterWorkers, Progress, Runner
from gpuresample._statistics.base import Resampling, Statistic
from gpuresample._statistics.sample import Sample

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
    resampling: Resampling
    n_inner: int

    def for_workers(self, device: str | None, cost: float) -> Callable[[], "Replicator"]:
        """Return what builds the same replicator elsewhere, with nothing of this process's devices."""
        samples = [replace(one, values=on_host(one.values), frame=None) for one in self.samples]
        resampling = replace(
            self.resampling,
            runner=Runner(host, self.resampling.runner.n_jobs),
            callback_backend=host,
        )
        callback_device = "cpu" if self.resampling.callback_backend is host else "cuda"
        device = callback_device if self.statistic.is_callable else device
        recipe = replace(self, samples=samples, resampling=resampling)
        return partial(recipe._on_worker, device, callback_device, cost)

    @finishes_on_cpu
    def _on_worker(self, device: str | None, callback_device: str, cost: float) -> "Replicator":
        n_bytes = 32 * sum(sample.size for sample in self.samples)
        backend = choose_backend(device, host, cost, n_bytes)
        callback_backend = choose_backend(callback_device, host, 0, 0)
        resampling = replace(
            self.resampling, runner=Runner(backend, 1), callback_backend=callback_backend
        )
        with backend.activate():
            return Replicator(replace(self, resampling=resampling))


class Replicator:
    """Each has a column per number: "bootstrap", "standard errors", or a stream's jackknife.

    "studentized" stacks the first two, and "restricted" the radii below and above the estimate.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.resampling, self.statistic, self._n_inner = (
            recipe.resampling,
            recipe.statistic,
            recipe.n_inner,
        )
        self._recipe = recipe
        self._bind = partial(recipe.statistic.bind, recipe.samples, recipe.streams)
        self.bound = self._bind(recipe.resampling)
        #: On the host, one value per output.
        self.estimate = self.resampling.backend.to_host(self.bound.estimate)[:, 0]
        self.size, self._is_serial = prod(self.bound.shape), recipe.statistic.is_callable
        #: Set while a cluster works on this run.
        self.workers: ClusterWorkers | None = None

    def anywhere(self, compute: Callable[["Replicator"], T]) -> T:
        """Compute what an interval needs; on the CPU, if the GPU is now full or lost to a fork."""
        backend, recipe = self.resampling.backend, self._recipe
        can_move = backend is not host and not self.statistic.is_callable
        if is_usable(backend):
            try:
                with backend.activate():
                    return compute(self)
            except Exception as error:
                if not (can_move and is_out_of_memory(error)):
                    raise
        if can_move:
            resampling = replace(
                self.resampling, runner=replace(self.resampling.runner, backend=host)
            )
            twin = Replicator(replace(recipe, resampling=resampling))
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
        return nested(self._bind, self.resampling, self._n_inner)

    def _source(self, name: str | int) -> tuple[Callable[[int, int], Array], int]:
        bound = self.bound
        if isinstance(name, int):
            return partial(bound.jackknife, name), bound.jackknife_batch(name)
        if name == "bootstrap":
            return bound.replicates, bound.batch
        if name == "restricted":
            return bound.restricted_radii()
        if name == "studentized":
            return self._with_errors, self.errors.batch
        return self.errors.of_replicates, self.errors.batch

    def _with_errors(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            return self.resampling.backend.xp.concat(self.bound.with_errors(range(start, stop)))

    def fill(self, name: str | int, out: Array, first: int = 0) -> Array:
        """Write values ``first``, ``first + 1`` and so on into the columns of ``out``."""
        runner, (compute, batch), count = self.resampling.runner, self._source(name), out.shape[1]
        label = name if isinstance(name, str) else "jackknife"
        is_cheap = isinstance(name, int) and self.bound.has_whole_jackknife
        if self.workers is None or is_cheap:

            def store(start: int, stop: int) -> None:
                out[:, start:stop] = compute(first + start, first + stop)

            batch = batch if is_cheap else self.resampling.capped(batch)
            runner.run(store, count, batch, label=label, serial=self._is_serial)
            return out
        for part, values in self.workers.spans(
            partial(Replicator._on_host, name=name, n_rows=out.shape[0]),
            range(first, first + count),
            min(batch, max(1, _TASK_VALUES // out.shape[0])),
            Progress(count, label, runner.progress),
        ):
            out[:, part.start - first : part.stop - first] = runner.backend.from_host(values)
        return out

    def _on_host(self, start: int, stop: int, name: Any, n_rows: int) -> np.ndarray:
        with (backend := self.resampling.backend).activate():
            return backend.to_host(self.fill(name, backend.empty((n_rows, stop - start)), start))
