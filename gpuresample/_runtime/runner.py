"""Run a range of work items in batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuresample._backend import Backend, ceil_div, is_out_of_memory
from gpuresample._backend.interrupts import CancelledError, current_run

from .progress import Progress
from .threads import serial_blas, thread_count

# More batches than this in a device's queue would delay Ctrl-C.
_MAX_QUEUED = 2
_THREADED_DIMENSION = 400

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Runner:
    """Where and how one call's work runs."""

    backend: Backend
    n_jobs: int | None = None
    progress: bool | None = False

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs) if self.backend.threaded else 1

    def run(
        self,
        work: Callable[[int, int], None],
        n_items: int,
        batch: int,
        *,
        label: str | None = None,
        serial: bool = False,
    ) -> None:
        """Call ``work(start, stop)`` on batches that cover ``0 .. n_items - 1``, in any order.

        A batch that runs out of memory is done again in halves, so ``work`` must be repeatable.
        Only a run with a ``label`` shows progress. A ``serial`` one calls the user's code, which
        gets threads only if the user set ``n_jobs``.
        """
        threads = 1
        if n_items > batch and self.backend.threaded and not (serial and self.n_jobs is None):
            n_batches = ceil_div(n_items, batch)
            threads = min(self.threads, n_batches)
            # Equal shares, so that no thread is left alone with a last large batch.
            batch = ceil_div(n_items, threads * ceil_div(n_batches, threads))
        batches = _Batches(n_items, batch)
        progress = Progress(n_items, label or "", self.progress if label else False)
        limited = self.backend.threaded and (threads > 1 or self.n_jobs == 1)

        with closing(progress), serial_blas() if limited else nullcontext():
            if threads == 1:
                self._drain(batches, work, progress)
                return
            # A pool per run: none survives into a fork, or is shared by concurrent callers.
            with ThreadPoolExecutor(threads - 1, "gpuresample") as pool:
                try:
                    helpers = [
                        pool.submit(copy_context().run, self._drain, batches, work, progress)
                        for _ in range(threads - 1)
                    ]
                    self._drain(batches, work, progress)
                    for helper in helpers:
                        helper.result()
                finally:
                    batches.cancel()

    def map(self, function: Callable[[T], R], items: Sequence[T], *, batch: int = 1) -> list[R]:
        """Return the function's value for each item, in order."""
        results: list[Any] = [None] * len(items)

        def store(start: int, stop: int) -> None:
            results[start:stop] = [function(item) for item in items[start:stop]]

        self.run(store, len(items), batch)
        return results

    def linear_algebra(self, dimension: int) -> AbstractContextManager[None]:
        """Let BLAS use its own threads between runs only for large matrices."""
        return (
            serial_blas() if self.n_jobs == 1 or dimension < _THREADED_DIMENSION else nullcontext()
        )

    def _drain(
        self, batches: "_Batches", work: Callable[[int, int], None], progress: Progress
    ) -> None:
        token = current_run.set(batches)
        queued: deque[Callable[[], None]] = deque()
        try:
            while span := batches.take():
                if len(queued) == _MAX_QUEUED:
                    queued.popleft()()
                try:
                    work(span.start, span.stop)
                except Exception as error:
                    if len(span) == 1 or not is_out_of_memory(error):
                        raise
                    batches.retry_in_halves(span)
                else:
                    queued.append(self.backend.mark())
                    progress.advance(len(span))
        except CancelledError:
            pass  # the thread that cancelled reports why
        except BaseException:
            batches.cancel()
            raise
        finally:
            current_run.reset(token)


class _Batches:
    """The items that no thread has taken yet."""

    def __init__(self, n_items: int, batch: int) -> None:
        self._pending = [range(n_items)] if n_items else []
        self._batch = batch
        self.is_cancelled = False
        self._lock = threading.Lock()

    def take(self) -> range | None:
        with self._lock:
            if self.is_cancelled or not self._pending:
                return None
            span = self._pending.pop()
            if rest := span[self._batch :]:
                self._pending.append(rest)
            return span[: self._batch]

    def retry_in_halves(self, span: range) -> None:
        with self._lock:
            self._batch = min(self._batch, len(span) // 2)
            self._pending.append(span)

    def cancel(self) -> None:
        self.is_cancelled = True
