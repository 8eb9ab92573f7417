"""Decide where a job runs, and move arrays there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from array_api_compat import is_cupy_array

from .base import Array, Backend, is_out_of_memory
from .cpu import CpuBackend
from .tensors import SHORT_LIST, P, R, from_tensors

host = CpuBackend()

# Under "auto", a job of fewer draws ends on a CPU before a GPU has started up.
_AUTO_GPU_COST = 1e9

_process_device: str | None = None
_context_device: ContextVar[str | None] = ContextVar("gpuresample_device", default=None)

_USE_AUTO = 'With `device="auto"`, the CPU does what a GPU cannot hold.'
_NOT_AFTER_FORK = (
    "this process was forked from one that had used the GPU, and CUDA does not survive a fork. "
    'Start processes with the "spawn" method.'
)


@dataclass
class _Attempt:
    """One try at a job, under `finishes_on_cpu`."""

    avoids_gpu: bool = False
    #: The setting that first sent it to a GPU, such as "auto"; None if none has.
    sent_by: str | None = None


_attempt: ContextVar[_Attempt | None] = ContextVar("gpuresample_attempt", default=None)


def _survey() -> tuple[list[Backend], str]:
    """Return the usable GPUs and, if there are none, the reason."""
    gpus, reason, process = _first_survey()
    return ([], _NOT_AFTER_FORK) if gpus and process != os.getpid() else (gpus, reason)


@cache
def _first_survey() -> tuple[list[Backend], str, int]:
    return *_find_gpus(), os.getpid()


def _find_gpus() -> tuple[list[Backend], str]:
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


def is_usable(backend: Backend) -> bool:
    return backend is host or backend in _survey()[0]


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
    if (default := _context_device.get() or _process_device) is not None:
        return _checked(default, "The default device")  # again, since a fork loses the GPU
    return _checked(os.environ.get("GPURESAMPLE_DEVICE") or "auto", "GPURESAMPLE_DEVICE")


def _named(name: str, home: Backend) -> Backend:
    if name == "cpu":
        return host
    if name == "cuda" and home is not host:
        return home
    return _survey()[0][_current_gpu() if name == "cuda" else int(name[5:])]


def choose_backend(device: str | None, home: Backend, cost: float, n_bytes: float) -> Backend:
    """Pick the device for a job of this cost and memory, whose input lies on ``home``."""
    name, attempt = _requested(device), _attempt.get() or _Attempt()
    if name != "auto":
        backend = _named(name, home)
    elif attempt.avoids_gpu:
        return host
    elif home is host and cost >= _AUTO_GPU_COST and _survey()[0]:
        gpu = _named("cuda", home)
        backend = gpu if n_bytes < gpu.free_memory(int(n_bytes) + 1) else host
    else:
        backend = home
    if backend is not host:
        attempt.sent_by = attempt.sent_by or name
        backend.free_memory(int(n_bytes))  # takes back what others hold cached, if it is needed
    return backend


def finishes_on_cpu(job: Callable[P, R]) -> Callable[P, R]:
    """Call a job again, on the CPU, if "auto" chose a GPU that then ran out of memory.

    The job must be repeatable: whatever it can use only once, such as a generator, is read before.
    """

    @wraps(job)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        outer = _attempt.get()
        token = _attempt.set(attempt := _Attempt(outer is not None and outer.avoids_gpu))
        try:
            try:
                return job(*arguments, **options)
            except Exception as error:
                if attempt.sent_by is None or not is_out_of_memory(error):
                    raise
                if attempt.sent_by != "auto":
                    if _USE_AUTO not in getattr(error, "__notes__", ()):
                        error.add_note(_USE_AUTO)
                    raise
            # Only here are the arrays of the first try released.
            attempt.avoids_gpu = True
            return job(*arguments, **options)
        finally:
            _attempt.reset(token)

    return call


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
            if reason := why_no_gpu():
                raise RuntimeError(f"The input lies on a GPU, but {reason}")
            return _survey()[0][index]
    return host


def move(array: Array, target: Backend) -> Array:
    """Return the array on ``target``. It may share memory, so do not write to it."""
    source = home_of([array])
    return array if source is target else target.from_host(source.to_host(array))


def on_host(value: Any) -> Any:
    """Bring a GPU array or a tensor to NumPy, in a list too. Other containers stay as they are."""
    if is_on_gpu(value := from_tensors(value)):
        return move(value, host)
    if hasattr(value, "__array__") and not (hasattr(value, "shape") or hasattr(value, "__len__")):
        return host.to_host(value)  # it can do nothing else
    return type(value)(map(plain_option, value)) if _lists_gpu_arrays(value) else value


def _lists_gpu_arrays(value: Any) -> bool:
    return type(value) in (list, tuple) and any(
        is_on_gpu(part) or _lists_gpu_arrays(part) for part in value[:SHORT_LIST]
    )


def plain_option(value: Any) -> Any:
    """Bring all arrays in an option to the host, and make numbers of those with no axis."""
    if type(value) is dict:
        return {name: plain_option(part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain_option, value))
    if not hasattr(value, "__dlpack__"):
        return value
    return array[()] if getattr(array := on_host(value), "ndim", None) == 0 else array
