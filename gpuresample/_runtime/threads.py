"""How many threads a job may use, and keeping BLAS from adding its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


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
        self._users = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
