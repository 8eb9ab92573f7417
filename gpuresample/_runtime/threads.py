"""How many threads a job may use, and keeping BLAS from adding its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gpuresample._backend.interrupts import uninterrupted


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None is this process's share of the cores, and -1 all of them."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    if n_jobs is not None:
        return max(1, _usable_cores() + 1 + n_jobs)
    # joblib and Dask tell their workers their share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(share), _usable_cores()) if share.isdecimal() and int(share) else _usable_cores()


@cache
def _usable_cores() -> int:
    import joblib

    return joblib.cpu_count()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SerialBlas:
    """BLAS has one setting per process: the first job in changes it, the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._limit: Any = None
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._in_child,
        )

    def _in_child(self) -> None:
        """The other threads' jobs do not go on here."""
        self._lock.release()
        self._users.clear()
        self._leave(None)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        pools, user = _thread_pools(), object()
        try:
            with uninterrupted(), self._lock:
                self._users.add(user)
                self._limit = self._limit or pools.limit(limits=1, user_api="blas")
            yield
        finally:
            try:
                self._leave(user)
            except KeyboardInterrupt:  # it came just before Ctrl-C was held back
                self._leave(user)
                raise

    def _leave(self, user: object) -> None:
        with uninterrupted(), self._lock:
            self._users.discard(user)
            if self._limit is not None and not self._users:
                self._limit.restore_original_limits()
                self._limit = None


serial_blas = _SerialBlas()
