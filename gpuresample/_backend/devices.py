"""Decide where a job runs, and move arrays there."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from array_api_compat import is_cupy_array

from .base import Array, Backend
from .cpu import CpuBackend
from .tensors import from_tensors

host = CpuBackend()

# Under "auto", a job of fewer draws ends on a CPU before a GPU has started up.
_AUTO_GPU_COST = 1e9

_process_device: str | None = None
_context_device: ContextVar[str | None] = ContextVar("gpuresample_device", default=None)


@cache
def _survey() -> tuple[list[Backend], str]:
    """Return the usable GPUs and, if there are none, the reason."""
    try:
        from .cuda import find_gpus

        return find_gpus(), "CUDA lists no GPU. Check CUDA_VISIBLE_DEVICES."
    except ImportError as error:
        return [], (
            f"CuPy cannot be imported ({error}). Install gpuresample with its `cuda12` or "
            "`cuda13` extra, to match the CUDA version that `nvidia-smi` shows."
        )
    except RuntimeError as error:
        return [], str(error)


def _gpu_index(array: Any) -> int | None:
    return array.device.id if is_cupy_array(array) else None


def _current_gpu() -> int:
    from .cuda import current_gpu

    return current_gpu()


def all_backends() -> list[Backend]:
    return [host, *_survey()[0]]


def why_no_gpu() -> str | None:
    gpus, reason = _survey()
    return None if gpus else reason


def available_devices() -> list[str]:
    """List the devices that can run a job.

    Examples
    --------
    >>> gr.available_devices()[0]
    'cpu'
    """
    return [backend.name for backend in all_backends()]


def set_device(device: str | None) -> None:
    """Set the default device of the whole process.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"} or None
        None removes the setting, so that ``GPURESAMPLE_DEVICE`` applies again.

    Examples
    --------
    >>> gr.set_device("cpu")
    >>> gr.set_device(None)
    """
    global _process_device
    _process_device = None if device is None else _checked(device, "`device`")


@contextmanager
def use_device(device: str) -> Iterator[None]:
    """Set the default device of this thread or task, within a ``with`` block.

    Examples
    --------
    >>> with gr.use_device("cpu"):
    ...     gr.bootstrap([1, 2, 4, 8], "mean").device
    'cpu'
    """
    token = _context_device.set(_checked(device, "`device`"))
    try:
        yield
    finally:
        _context_device.reset(token)


def _checked(device: object, source: str) -> str:
    name = device.strip().lower() if isinstance(device, str) else ""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise ValueError(f'{source} must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if name.startswith("cuda"):
        gpus, reason = _survey()
        if not gpus:
            raise RuntimeError(f'{source} is "{name}", but {reason} Or use "cpu" or "auto".')
        if int(name[5:] or 0) >= len(gpus):
            raise ValueError(f'{source} is "{name}", but the devices are {available_devices()}.')
    return name


def _requested(device: str | None) -> str:
    if device is not None:
        return _checked(device, "`device`")
    return (
        _context_device.get()
        or _process_device
        or _checked(os.environ.get("GPURESAMPLE_DEVICE") or "auto", "GPURESAMPLE_DEVICE")
    )


def _named(name: str, home: Backend) -> Backend:
    if name == "cpu":
        return host
    if name == "cuda" and home is not host:
        return home
    return _survey()[0][_current_gpu() if name == "cuda" else int(name[5:])]


def choose_backend(device: str | None, home: Backend, cost: float, n_bytes: float) -> Backend:
    """Pick the device for a job of this cost and memory, whose input lies on ``home``."""
    name = _requested(device)
    if name != "auto":
        return _named(name, home)
    if home is host and cost >= _AUTO_GPU_COST and _survey()[0]:
        gpu = _named("cuda", home)
        if n_bytes < gpu.free_memory():
            return gpu
    return home


def choose_callback_backend(device: str | None, home: Backend) -> Backend:
    """Pick the device whose arrays the user's own code gets: only this call can change it."""
    name = _requested(device)
    return home if device is None or name == "auto" else _named(name, home)


def worker_device(device: str | None, home: Backend) -> str | None:
    """Return what a cluster's workers should use: any GPU means each one's own."""
    name = _requested(device)
    return (home.name[:4] if home is not host else None) if name == "auto" else name[:4]


def is_on_gpu(value: Any) -> bool:
    return _gpu_index(value) is not None


def home_of(values: Iterable[Any]) -> Backend:
    """Return the device of the first GPU array among the values, else the host."""
    for value in values:
        if (index := _gpu_index(value)) is not None:
            return _named(_checked(f"cuda:{index}", "The input's device"), host)
    return host


def move(array: Array, target: Backend) -> Array:
    """Return the array on ``target``. It may share memory, so do not write to it."""
    source = home_of([array])
    return array if source is target else target.from_host(source.to_host(array))


def on_host(value: Any) -> Any:
    """Bring a GPU array or a tensor to NumPy, and leave anything else as it is."""
    value = from_tensors(value)
    return move(value, host) if is_on_gpu(value) else value
