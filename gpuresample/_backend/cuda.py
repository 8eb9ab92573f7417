"""A CUDA GPU through CuPy. Importing this module imports CuPy."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from .base import Array, Backend, Tuning, is_out_of_memory
from .cuda_compiler import SOLO_BLOCK, compiled
from .kernel import MAX_WIDTH, Kernel, ceil_div, flattened

_LONG = 1 << 16


class CudaBackend(Backend):
    xp = array_api_compat.cupy
    threaded = False
    tuning = Tuning(
        batch_cost=4e9,
        cache_bytes=1 << 30,
        batch_bytes=8 << 30,
        always_fits=0,
        min_width=32,
        max_width=MAX_WIDTH,
        solo_tile=2,
        short_tile=2,
        solo_rows=1024,
        gathered_cells=np.inf,
        teams=2048,
        solo_teams=1 << 17,
        subtree_rows=1024,
        level_rows=4096,
        histogram_cells=512,
        descent_rows=256,
        query_rows=64,
    )

    def __init__(self, index: int, description: str) -> None:
        self.name = f"cuda:{index}"
        self.description = description
        self.index = index
        self.device = cupy.cuda.Device(index)

    def from_host(self, array: np.ndarray) -> Array:
        with self.activate():
            return cupy.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        with self.activate():
            return cupy.asnumpy(array)

    def contiguous(self, array: Array) -> Array:
        packed = cupy.ascontiguousarray(array)
        # CuPy lets an axis of length 1 have any stride, but its kernels assert the usual one.
        return (
            cupy.ndarray(packed.shape, packed.dtype, packed.data) if 1 in packed.shape else packed
        )

    def triangular_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")

    def sort_rows(self, matrix: Array) -> tuple[Array, Array]:
        xp, matrix = self.xp, self._unsigned_nan(matrix)
        if matrix.shape[1] < _LONG:
            order = xp.argsort(matrix, axis=1)
        else:  # CuPy has a radix sort only for vectors
            order = xp.stack([xp.argsort(matrix[row, :]) for row in range(matrix.shape[0])])
        return order, xp.take_along_axis(matrix, order, axis=1)

    def sorted_rows(self, matrix: Array) -> Array:
        # CuPy sorts a vector much faster than a matrix of one row.
        rows = self._unsigned_nan(matrix[0, :] if matrix.shape[0] == 1 else matrix)
        return self.xp.reshape(self.xp.sort(rows, axis=-1, stable=False), matrix.shape)

    def _unsigned_nan(self, array: Array) -> Array:
        """CuPy sorts a vector by its bits, so a NaN whose sign is set, as 0 / 0 is, comes first."""
        return self.xp.where(self.xp.isnan(array), np.nan, array)

    def reduce(self, function: Callable[..., Array], array: Array, axis: int) -> Array:
        # Along axis 0 CuPy gives one thread block to 32 columns; along axis 1, one to each row.
        if array.ndim == 2 and axis == 0 and array.shape[0] >= _LONG and 1 < array.shape[1] < 1024:
            return super().reduce(function, self.contiguous(array.mT), 1).mT
        return super().reduce(function, array, axis)

    def to_float64(self, array: Array) -> Array:
        xp, wide = self.xp, super().to_float64(array)
        if array.dtype != xp.float32:
            return wide
        # CuPy flushes float32's subnormals to zero, so they are rebuilt from their bits.
        bits = self.view(array, "int32")
        size = xp.astype(bits & 0x7FFFFFFF, xp.float64) * 2.0**-149
        return xp.where(size < 2.0**-126, xp.where(bits < 0, -size, size), wide)

    def free_memory(self, wanted: int = 0) -> int:
        try:
            return self._obtainable(wanted)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return 0  # there is no room even for CUDA's own context

    def _obtainable(self, wanted: int) -> int:
        with self.activate():
            if (free := _free_bytes()) >= wanted:
                return free
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.empty_cache()
                free = _free_bytes()
            # Another allocator, such as RMM's, shows what it holds only by handing it out.
            while wanted > free and not _uses_own_pool() and not _can_allocate(wanted):
                wanted //= 2
            return free if _uses_own_pool() else max(free, wanted)

    def activate(self) -> AbstractContextManager[Any]:
        # A Device object remembers what to restore, so threads must not share one.
        return cupy.cuda.Device(self.index)

    def mark(self) -> Callable[[], None]:
        return cupy.cuda.get_current_stream().record().synchronize

    def _run(self, kernel: Kernel, n_items: int, width: int, arguments: Sequence[Any]) -> None:
        grid, block = (
            (ceil_div(n_items, SOLO_BLOCK), SOLO_BLOCK) if kernel.solo else (n_items, width)
        )
        compiled(kernel)((grid, 1, 1), (block, 1, 1), (np.int64(n_items), *flattened(arguments)))


def _uses_own_pool() -> bool:
    return cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc


def _free_bytes() -> int:
    free, pool = cupy.cuda.runtime.memGetInfo()[0], cupy.get_default_memory_pool()
    if not _uses_own_pool():
        return free
    return min(free + pool.free_bytes(), (pool.get_limit() or sys.maxsize) - pool.used_bytes())


def _can_allocate(n_bytes: int) -> bool:
    try:
        cupy.cuda.alloc(n_bytes)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


def find_gpus() -> list[Backend]:
    """Return a backend for each GPU, or raise RuntimeError with what is missing."""
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"CuPy finds no usable GPU ({error}). Check that `nvidia-smi` lists one, and install "
            "an NVIDIA driver as new as CuPy's CUDA version."
        ) from error
    try:
        cupy.ones((2, 2)) @ cupy.ones((2, 2))  # needs the compiler and cuBLAS
    except Exception as error:
        if not is_out_of_memory(error):  # a GPU that is full now may have room later
            raise RuntimeError(
                f"CuPy cannot run on the GPU ({error}). Install gpuresample with its `cuda12` or "
                "`cuda13` extra, which brings the CUDA libraries."
            ) from error
    return [CudaBackend(i, runtime.getDeviceProperties(i)["name"].decode()) for i in range(count)]


def current_gpu() -> int:
    return cupy.cuda.runtime.getDevice()
