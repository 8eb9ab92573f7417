"""The CUDA backend with array-api-strict's arrays in place of CuPy's, and small teams and batches.

Strict arrays refuse whatever the array API does not promise. Kernels run on the software GPU.
"""

import dataclasses
from collections import Counter
from contextlib import nullcontext

import cupy
import numpy as np

from gpuresample._backend import devices
from gpuresample._backend.cuda import CudaBackend
from gpuresample._backend.kernel import flattened

from .optional import optional

strict = optional("array_api_strict")
DEVICE = strict.Device("device1")


def is_emulated(value):
    return type(value).__module__ == "array_api_strict._array_object" and value.device == DEVICE


def _on_device(array):
    return strict.asarray(array, device=DEVICE)


class EmulatedBackend(CudaBackend):
    xp = strict
    # Smaller than CUDA's only where test-sized data would otherwise miss a branch.
    tuning = dataclasses.replace(
        CudaBackend.tuning,
        batch_cost=2e5,
        min_width=4,
        max_width=64,
        solo_rows=64,
        gathered_cells=3000,
        teams=8,
        solo_teams=16,
        subtree_rows=40,
        level_rows=96,
        descent_rows=64,
    )

    def __init__(self, index=0):
        self.name, self.description, self.index = f"cuda:{index}", "emulated", index
        self.device = DEVICE
        self.memory = 8 << 30
        #: Launches by kernel name, and "to_host" for waits.
        self.counts = Counter()
        #: Bytes that `from_host` and `to_host` have moved.
        self.transferred = 0

    def from_host(self, array):
        assert isinstance(array, np.ndarray | np.generic), f"from_host got {type(array)}"
        self.transferred += array.nbytes
        return _on_device(np.array(array, order="K"))

    def to_host(self, array):
        self.counts["to_host"] += 1
        self.transferred += self._memory_of(array).nbytes
        return self._memory_of(array).copy()

    def contiguous(self, array):
        memory = self._memory_of(array)
        return array if memory.flags.c_contiguous else _on_device(memory.copy(order="C"))

    def empty(self, shape, dtype="float64"):
        array = super().empty(shape, dtype)
        array._array.fill(np.nan if array._array.dtype.kind == "f" else 0x55)
        return array

    def triangular_factor(self, matrix):
        return strict.linalg.qr(matrix).R

    def put(self, array, rows, values):
        assert len(np.unique(self._memory_of(rows))) == rows.shape[0]
        super().put(*map(self._memory_of, (array, rows, values)))

    def view(self, array, dtype):
        return _on_device(self._memory_of(array).view(dtype))

    def free_memory(self, wanted=0):
        return self.memory

    def activate(self):
        return nullcontext()

    def mark(self):
        return lambda: None

    def _run(self, kernel, n_items, width, arguments):
        from .softgpu.device import mapping_host_memory  # its import needs g++

        self.counts[kernel.body.__name__] += 1
        wrapped = [
            a if isinstance(a, np.generic) else self._as_cupy(a) for a in flattened(arguments)
        ]
        with mapping_host_memory():
            super()._run(kernel, n_items, width, wrapped)

    def _memory_of(self, array):
        if not is_emulated(array):
            raise TypeError(f"a stray host array: {type(array).__name__} is not on the device")
        return array._array

    def _as_cupy(self, array):
        memory = self._memory_of(array)
        owner = cupy.cuda.UnownedMemory(memory.ctypes.data, memory.nbytes, memory, 0)
        return cupy.ndarray(memory.shape, memory.dtype, cupy.cuda.MemoryPointer(owner, 0))


def install(monkeypatch):
    """Make an emulated backend the machine's one GPU, "cuda:0", and return it."""
    backend = EmulatedBackend()
    monkeypatch.setattr(devices, "_survey", lambda: ([backend], ""))
    monkeypatch.setattr(devices, "_current_gpu", lambda: 0)
    monkeypatch.setattr(devices, "_gpu_index", lambda value: 0 if is_emulated(value) else None)
    return backend
