"""The CPU: NumPy arrays, and kernels that run on the calling thread without the GIL."""

import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .base import Array, Backend, Tuning
from .cpu_builds import compiled
from .host_memory import available_bytes
from .kernel import Kernel
from .radix import SHORTEST, radix_sort

_CACHE_LINE = 64
_NO_TALLIES = np.zeros(0, np.int64)

# Once glibc has seen a block this large freed, it reuses smaller ones. Until then it returns each
# batch's temporaries to the system, and the page faults cost as much as the arithmetic.
np.empty(30 << 20, np.uint8)


class CpuBackend(Backend):
    name = "cpu"
    description = f"{platform.machine()}, NumPy and Numba"
    # NumPy 2 follows the array API itself, without a wrapper's cost per call.
    xp = np
    device = "cpu"
    threaded = True
    tuning = Tuning(
        batch_cost=4e6,
        cache_bytes=1 << 20,
        batch_bytes=32 << 20,
        always_fits=32 << 20,
        min_width=1,
        max_width=1,
        solo_tile=256,
        short_tile=16,
        solo_rows=1 << 16,
        gathered_cells=1 << 22,
        teams=1,
        solo_teams=1,
        subtree_rows=1 << 20,
        level_rows=1 << 30,
        histogram_cells=2560,
        descent_rows=256,
        query_rows=256,
    )

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def _take(self, array: Array, rows: Array) -> Array:
        is_packed = isinstance(array, np.ndarray) and array.flags.c_contiguous
        # numpy.take is quicker, but would first copy all of a strided array.
        return array.take(rows, axis=0) if is_packed else array[rows]

    def take_cells(self, matrix: Array, rows: Array, columns: Array) -> Array:
        if not matrix.flags.c_contiguous:
            return matrix[rows, columns]
        return matrix.ravel().take(rows * matrix.shape[1] + columns)

    def sort_rows(self, matrix: Array) -> tuple[Array, Array]:
        if matrix.shape[1] >= SHORTEST:
            return radix_sort(self, matrix)
        order = np.argsort(matrix, axis=1)
        return order, self.take_cells(matrix, np.arange(len(matrix))[:, None], order)

    def sorted_rows(self, matrix: Array) -> Array:
        return np.sort(matrix, axis=1)

    def triangular_factor(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")

    def free_memory(self, wanted: int = 0) -> int:
        return available_bytes()

    def activate(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def mark(self) -> Callable[[], None]:
        return lambda: None

    def _run(self, kernel: Kernel, n_items: int, width: int, arguments: Sequence[Any]) -> None:
        memory = _aligned(kernel.scratch_size, kernel.scratch_dtype), _NO_TALLIES
        if kernel.n_tallies:
            memory = memory[0], _aligned(kernel.n_tallies, np.int64)
        compiled(kernel, memory, arguments)(n_items, *memory, *arguments)


def _aligned(size: int, dtype: Any) -> np.ndarray:
    """Return zeros that start a cache line. Vector stores that straddle two lines cost double."""
    padded = np.zeros(size + _CACHE_LINE, dtype)
    return padded[-padded.ctypes.data % _CACHE_LINE // padded.itemsize :][:size]
