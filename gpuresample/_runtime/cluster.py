"""Spread work items over a dask.distributed cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from gpuresample._backend import ceil_div

from .progress import Progress

# Tasks per thread: enough to even out unequal workers, and to lose little when one dies.
_TASKS_PER_THREAD = 16
# A running task cannot be stopped, so it holds few batches.
_MAX_BATCHES = 200
# The most values that one task returns, for each batch in it.
_TASK_VALUES = 20_000

_client: ContextVar[Any] = ContextVar("gpuresample_cluster", default=None)


@contextmanager
def use_cluster(client: Any) -> Iterator[None]:
    """Run replicates, trees and refitted folds on a cluster, within a ``with`` block.

    Each worker gets the data once per call, and uses its own device. The results are those of a
    single process.

    Parameters
    ----------
    client : dask.distributed.Client or None
        None keeps work in this process.

    Examples
    --------
    >>> from dask.distributed import Client
    >>> with Client(processes=False, dashboard_address=None) as client, gr.use_cluster(client):
    ...     result = gr.bootstrap(np.arange(100), "mean", rng=0)
    >>> round(float(result.standard_error), 1)
    2.9
    """
    if client is not None and (not hasattr(client, "register_plugin") or client.asynchronous):
        raise TypeError(f"`client` must be a blocking `dask.distributed.Client`, not {client!r}.")
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)


def has_cluster() -> bool:
    return _client.get() is not None


class ClusterWorkers:
    """The cluster's workers, each of which calls ``build`` once and keeps what it returns."""

    def __init__(self, build: Callable[[], Any], *, serial: bool = False) -> None:
        from .cluster_plugin import JobOnWorker

        self._client, self._name = _client.get(), f"gpuresample-{uuid4().hex}"
        self._client.wait_for_workers(1)
        # Unlike scattered data, a plugin outlives any worker, and reaches those that join later.
        try:
            self._client.register_plugin(JobOnWorker(build, serial), name=self._name)
        except BaseException as error:
            with suppress(Exception):  # it may never have arrived
                self.close()
            error.add_note(
                "This arose while sending the job to the cluster. Its data and functions must be "
                "picklable, and their modules importable on every worker."
            )
            raise
        self._n_tasks = _TASKS_PER_THREAD * max(1, sum(self._client.nthreads().values()))

    def close(self) -> None:
        self._client.unregister_worker_plugin(self._name)

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
    ) -> Generator[Any, None, None]:
        """Yield ``function(built, *arguments)`` for each call, in order."""
        from .cluster_plugin import call_job

        pending: deque[Any] = deque()
        try:
            for arguments in calls:
                task = self._client.submit(call_job, self._name, function, arguments, pure=False)
                pending.append(task)
                if len(pending) >= self._n_tasks:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            self._client.cancel(list(pending))

    def spans(
        self,
        function: Callable[..., Any],
        items: range,
        batch: int,
        progress: Progress,
        *,
        n_values: int = 0,
    ) -> Iterator[tuple[range, Any]]:
        """Yield parts of the items in order, each with ``function(built, start, stop)``.

        ``n_values`` is how many numbers come back for each item, where that should bound a task.
        """
        if n_values:
            batch = min(batch, max(1, _TASK_VALUES // n_values))
        step = max(1, min(ceil_div(len(items), self._n_tasks), _MAX_BATCHES * batch))
        parts = [items[first : first + step] for first in range(0, len(items), step)]
        values: Any = self.map(function, ((part.start, part.stop) for part in parts))
        with closing(progress), closing(values):
            for part, value in zip(parts, values, strict=True):
                progress.advance(len(part))
                yield part, value
