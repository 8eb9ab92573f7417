"""The CUDA backend with its hardware replaced. Launches go through CuPy's own JIT call."""

import ctypes
import dataclasses
import re
import threading
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import array_api_strict as strict
import cupy
import numpy as np
from cupyx.jit import _interface

from gpuresample._backend import devices
from gpuresample._backend.cuda import CudaBackend

from . import toolchain

DEVICE = strict.Device("device1")
#: For each kernel's name, what its signatures use on an H100.
RESOURCES = {}
#: While a test sets it to a list: each launch's (arrays, 2) sectors touched and needed.
sector_log = None
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel did what would be a fault or a race on a GPU."""


def is_emulated(value):
    return type(value).__module__.startswith("array_api_strict") and value.device == DEVICE


def _on_device(array):
    return strict.asarray(array, device=DEVICE)


class EmulatedBackend(CudaBackend):
    xp = strict
    # Smaller than CUDA's only where test-sized data would otherwise miss a branch.
    tuning = dataclasses.replace(
        CudaBackend.tuning,
        batch_cost=2e5,
        max_width=64,
        solo_rows=64,
        gathered_cells=3000,
        teams=8,
        solo_teams=16,
        subtree_rows=24,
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

    def bits(self, array):
        return _on_device(super().bits(self._memory_of(array)).copy())

    def free_memory(self):
        return self.memory

    def activate(self):
        return nullcontext()

    def mark(self):
        return lambda: None

    def _run(self, kernel, n_items, width, arguments):
        self.counts[kernel.body.__name__] += 1
        wrapped = [a if isinstance(a, np.generic) else self._as_cupy(a) for a in arguments]
        super()._run(kernel, n_items, width, wrapped)

    def _memory_of(self, array):
        if not is_emulated(array):
            raise TypeError(f"a stray host array: {type(array).__name__} is not on the device")
        return array._array

    def _as_cupy(self, array):
        memory = self._memory_of(array)
        owner = cupy.cuda.UnownedMemory(memory.ctypes.data, memory.nbytes, memory, 0)
        return cupy.ndarray(memory.shape, memory.dtype, cupy.cuda.MemoryPointer(owner, 0))


def _compile(source, options, **_):
    """Stand in for CuPy's compiler. No signature runs here unless it also compiles for a GPU."""
    used = toolchain.resources(source, options)
    name = re.search(r"__global__ void (\w+)_(teams|solo)", source)[1]
    RESOURCES.setdefault(name, []).append(used)
    assert used["spilled_bytes"] == 0, used
    assert used["shared_bytes"] <= toolchain.SHARED_LIMIT, used
    # The widest team must fit a multiprocessor's registers.
    assert used["registers"] * CudaBackend.tuning.max_width <= 1 << 16, used
    return SimpleNamespace(get_function=lambda name: _launcher(toolchain.host_entry(source, name)))


def _launcher(entry):
    def launch(grid, block, arguments, *_):
        assert 0 < grid[0] < 2**31
        assert 0 < block[0] <= 1024
        arrays = [a for a in arguments if isinstance(a, cupy.ndarray)]
        regions = np.array([(a.data.ptr, a.itemsize, a.size) for a in arrays], np.int64)
        packed = [
            np.array([a.data.ptr, *a.shape]) if isinstance(a, cupy.ndarray) else np.array([a])
            for a in arguments
        ]
        addresses = np.array([value.ctypes.data for value in packed])
        sectors = None if sector_log is None else np.zeros((len(arrays), 2), np.int64)
        with _one_launch_at_a_time:
            fault = toolchain.runtime().emulator_launch(
                entry,
                addresses.ctypes,
                regions.ctypes,
                len(arrays),
                grid[0],
                block[0],
                ctypes.c_uint(grid[0]),
                None if sectors is None else sectors.ctypes,
            )
        if sectors is not None:
            sector_log.append(sectors)
        if fault:
            raise KernelFault(fault.decode())

    return launch


def install(monkeypatch):
    """Make an emulated backend the machine's one GPU, "cuda:0", and return it."""
    backend = EmulatedBackend()
    monkeypatch.setattr(devices, "_survey", lambda: ([backend], ""))
    monkeypatch.setattr(devices, "_current_gpu", lambda: 0)
    monkeypatch.setattr(devices, "_gpu_index", lambda value: 0 if is_emulated(value) else None)
    monkeypatch.setattr(_interface, "core", SimpleNamespace(compile_with_cache=_compile))
    # CuPy keeps compiled kernels per device id; a real GPU never has this one.
    monkeypatch.setattr(cupy.cuda, "get_device_id", lambda: -1)
    return backend
