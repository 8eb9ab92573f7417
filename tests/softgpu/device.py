"""The runtime and driver APIs. Device memory is host memory, and all work is done at once."""

import ctypes
import itertools
import os
import sys
import threading
import time
from bisect import bisect_right, insort
from contextlib import contextmanager

import numpy as np

from . import NAME, algorithms, kernels, native

COUNT = int(os.environ.get("SOFTGPU_DEVICES", 1))
MEMORY = int(float(os.environ.get("SOFTGPU_MEMORY", 4e9)))
if (_visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
    COUNT = min(COUNT, sum(name.strip().isdigit() for name in _visible.split(",")))

# An H100's, by their names in cudaDeviceAttr.
_ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxBlockDimX": 1024,
    "MaxBlockDimY": 1024,
    "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1,
    "MaxGridDimY": 65535,
    "MaxGridDimZ": 65535,
    "MaxSharedMemoryPerBlock": 48 << 10,
    "WarpSize": 32,
    "MultiProcessorCount": 132,
    "MaxThreadsPerMultiProcessor": 2048,
    "UnifiedAddressing": 1,
}
_INVALID_VALUE, _NO_MEMORY, _NOT_INITIALISED, _NO_DEVICE, _INVALID_DEVICE = 1, 2, 3, 100, 101
_MAJOR = 75  # the attribute for the compute capability, whose minor part is 0
_HOST = -1


class _Thread(threading.local):
    device = 0
    maps_host_memory = False


_thread = _Thread()
_handles = itertools.count(16)
_times = {}
_starts, _blocks = [], {}  # sorted addresses; the size and device of each
_lock = threading.RLock()
deferred_errors = []
_owner_process = None


def _runtime():
    return sys.modules["cupy_backends.cuda.api.runtime"]


def _fail(status):
    raise _runtime().CUDARuntimeError(status)


def _initialise():
    """As with CUDA, a process that is forked from a user of the device cannot use it."""
    global _owner_process
    _owner_process = _owner_process or os.getpid()
    if _owner_process != os.getpid():
        _fail(_NOT_INITIALISED)
    if not COUNT:
        _fail(_NO_DEVICE)


def _used():
    return sum(size for size, owner in list(_blocks.values()) if owner == _thread.device)


@contextmanager
def mapping_host_memory():
    """Let this thread's kernels take arrays that lie on the host."""
    _thread.maps_host_memory = True
    try:
        yield
    finally:
        _thread.maps_host_memory = False


def _allocate(size, owner):
    if size == 0:
        return 0
    if owner != _HOST and size > MEMORY - _used():
        _fail(_NO_MEMORY)
    address = native.allocate(512, -(-size // 512) * 512) or _fail(_NO_MEMORY)
    ctypes.memset(address, 0xFF, size)  # NaN as a float, -1 as an integer
    with _lock:
        _blocks[address] = size, owner
        insort(_starts, address)
    return address


def owner_of(address, size=1):
    """Return the device whose one allocation holds all these bytes, or -1."""
    with _lock:
        if at := bisect_right(_starts, address):
            length, owner = _blocks[start := _starts[at - 1]]
            if address + size <= start + length:
                return owner
    return _HOST


def require_on_device(address, size):
    if size and owner_of(address, size) != _thread.device:
        raise RuntimeError(f"CUDA_ERROR_ILLEGAL_ADDRESS: not memory of device {_thread.device}")


def view(address, dtype, *shape):
    """Return memory as a NumPy array."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address or 1), dtype).reshape(shape)


def device_view(address, dtype, *shape):
    """The same for memory that must lie on the current device."""
    array = view(address, dtype, *shape)
    require_on_device(address, array.nbytes)
    return array


def _nothing(*_, **__):
    return None


def _zero(*_):
    return 0


def _handle(*_):
    return next(_handles)


class _Runtime:
    _ensure_context = deviceSynchronize = streamSynchronize = streamWaitEvent = _nothing
    streamDestroy = eventSynchronize = _nothing
    streamQuery = eventQuery = streamIsCapturing = streamGetFlags = streamGetPriority = _zero
    deviceCanAccessPeer = _zero  # so an array used on the wrong device is an error
    streamCreate = streamCreateWithFlags = streamCreateWithPriority = _handle
    eventCreate = eventCreateWithFlags = _handle

    def driverGetVersion():
        return sys.modules["cupy_backends.cuda.api.driver"].get_build_version()

    runtimeGetVersion = driverGetVersion

    def _getCUDAMajorVersion():
        return _Runtime.runtimeGetVersion() // 1000

    def getDeviceCount():
        _initialise()
        return COUNT

    def getDevice():
        _initialise()
        return _thread.device

    def setDevice(device):
        _initialise()
        _thread.device = device if 0 <= device < COUNT else _fail(_INVALID_DEVICE)

    def deviceGetAttribute(attribute, device):
        known = {getattr(_runtime(), f"cudaDevAttr{k}"): v for k, v in _ATTRIBUTES.items()}
        return 9 if attribute == _MAJOR else known.get(attribute, 0)

    def getDeviceProperties(device):
        known = {name[0].lower() + name[1:]: value for name, value in _ATTRIBUTES.items()}
        return {**known, "name": NAME.encode(), "totalGlobalMem": MEMORY, "major": 9, "minor": 0}

    def memGetInfo():
        _initialise()
        return MEMORY - _used(), MEMORY

    def malloc(size):
        return _allocate(size, _thread.device)

    def hostAlloc(size, flags):
        return _allocate(size, _HOST)

    def free(address):
        if address:
            with _lock:
                _starts.remove(address)
                del _blocks[address]
            native.release(address)

    freeHost = free

    def pointerGetMemoryType(address):
        return 2 if owner_of(address) != _HOST else 0

    def pointerGetAttributes(address):
        kind = _Runtime.pointerGetMemoryType(address)
        return _runtime().PointerAttributes(owner_of(address), address, 0, kind)

    def memcpy(target, source, size, kind, stream=0):
        if deferred_errors:
            raise deferred_errors.pop()
        # Kinds 1 to 3 say by their bits whether the target and the source are on a device.
        for bit, address in ((1, target), (2, source)):
            if size and kind & bit and owner_of(address, size) == _HOST:
                _fail(_INVALID_VALUE)
        ctypes.memmove(target, source, size)

    memcpyAsync = memcpy

    def memcpyPeer(target, target_device, source, source_device, size, stream=0):
        _Runtime.memcpy(target, source, size, 3)

    memcpyPeerAsync = memcpyPeer

    def memset(address, value, size, stream=0):
        if size and owner_of(address, size) == _HOST:
            _fail(_INVALID_VALUE)
        ctypes.memset(address, value, size)

    memsetAsync = memset

    def eventRecord(event, stream):
        _times[event] = time.perf_counter()

    def eventDestroy(event):
        _times.pop(event, None)

    def eventElapsedTime(start, end):
        return 1e3 * (_times[end] - _times[start])


class _Driver:
    moduleUnload = funcSetAttribute = _nothing
    moduleLoadData = kernels.load_module
    moduleGetFunction = kernels.get_function

    def launchKernel(function, *launch):
        if not _thread.maps_host_memory:
            for address, item_bytes, count in kernels.arrays_of(function, launch[-2]).tolist():
                require_on_device(address, item_bytes * count)
        kernels.launch(function, *launch)

    def ctxGetCurrent():
        return 1 + _thread.device

    def funcGetAttribute(attribute, function):
        return 1024 if attribute == 0 else 0  # the most threads in a block


def patch_runtime(module):
    native.replace(module, _Runtime)
    native.set_algorithm(algorithms.run)


def patch_driver(module):
    native.replace(module, _Driver)
