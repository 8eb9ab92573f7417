"""A job's side on a worker. Importing this module imports dask.distributed."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from distributed import WorkerPlugin, get_worker


class JobOnWorker(WorkerPlugin):  # type: ignore[misc]
    """If ``serial``, a worker's threads take turns, since the user's code may not be safe."""

    def __init__(self, build: Callable[[], Any], serial: bool) -> None:
        self._build, self._serial, self._built = build, serial, None

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            if self._built is None:
                self._built = self._build()
        with self._lock if self._serial else nullcontext():
            return function(self._built, *arguments)


def call_job(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return get_worker().plugins[name].call(function, arguments)
