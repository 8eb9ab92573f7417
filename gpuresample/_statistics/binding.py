"""Choose the device on which statistics are bound, in this process or on a cluster's workers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from gpuresample._backend import (
    choose_backend,
    choose_callback_backend,
    finishes_on_cpu,
    home_of,
    host,
    on_host,
)
from gpuresample._runtime import Runner

from .base import BoundStatistic, Resampling
from .sample import Sample


class Holder(Protocol):
    @property
    def bound(self) -> BoundStatistic: ...


T = TypeVar("T", bound=Holder)
#: A job's cost and bytes.
Needs = tuple[float, float]


def bind_on_device(
    build: Callable[[list[Sample], Resampling], T],
    samples: list[Sample],
    resampling: Resampling,
    device: str | None,
    needs: Needs,
    is_callable: bool,
) -> T:
    """A function stays where its arrays are, unless tracing turns it into built-ins."""
    home = home_of(sample.values for sample in samples)
    callback = choose_callback_backend(device, home)
    resampling = replace(
        resampling,
        callback_backend=callback,
        library=resampling.library if callback is home else None,
    )
    if is_callable:
        with callback.activate():
            if (built := build(samples, resampling.on(callback))).bound.calls_user:
                return built
    backend = choose_backend(device, home, *needs)
    if is_callable and backend is callback:
        return built
    with backend.activate():
        return build(samples, resampling.on(backend))


def for_workers(
    build: Callable[[list[Sample], Resampling], T],
    samples: list[Sample],
    resampling: Resampling,
    device: str | None,
    cost: float,
    calls_user: bool,
) -> Callable[[], T]:
    """Return what builds a twin on a worker, with nothing of this process's devices."""
    samples = [replace(one, values=on_host(one.values)) for one in samples]
    callback_device = "cpu" if resampling.callback_backend is host else "cuda"
    resampling = replace(resampling, runner=Runner(host), callback_backend=host)
    devices = callback_device if calls_user else device, callback_device
    needs = cost, 32 * sum(sample.size for sample in samples)
    return partial(_on_worker, partial(build, samples), resampling, *devices, needs)


@finishes_on_cpu
def _on_worker(
    build: Callable[[Resampling], T],
    resampling: Resampling,
    device: str | None,
    callback_device: str,
    needs: Needs,
) -> T:
    backend = choose_backend(device, host, *needs)
    callback_backend = choose_backend(callback_device, host, 0, 0)
    with backend.activate():
        return build(
            replace(resampling, runner=Runner(backend, 1), callback_backend=callback_backend)
        )
