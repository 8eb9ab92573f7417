"""PyTorch's and JAX's arrays, which share their memory with ours through DLPack."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np
from array_api_compat import is_cupy_array, is_jax_array, is_torch_array

P = ParamSpec("P")
R = TypeVar("R")

_CPU, _CUDA, _PINNED = 1, 2, 3  # DLPack's kinds of device
#: A longer list holds tensors only if it starts with them.
SHORT_LIST = 16


def _parts(value: Any) -> Any:
    if type(value) is dict:
        return value.values()
    if type(value) in (list, tuple) and (len(value) <= SHORT_LIST or library_of(value[0])):
        return value
    return ()


def library_of(value: Any) -> str | None:
    """Name the module that makes arrays like the first tensor in a value, if there is one."""
    if not hasattr(value, "__dlpack__"):
        return getattr(value, "_library", None) or next(
            filter(None, map(library_of, _parts(value))), None
        )
    return "torch" if is_torch_array(value) else "jax.numpy" if is_jax_array(value) else None


def from_tensors(value: Any) -> Any:
    """Replace the tensors in a value by NumPy's or CuPy's views of them."""
    if (library := library_of(value)) is None:
        return value
    if type(value) is dict:
        return {name: from_tensors(part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(from_tensors, value))
    if is_dataclass(value):
        return vars(value)["_plain"]
    is_narrow = "bfloat16" in str(value.dtype) or "float8" in str(value.dtype)
    if library == "torch":
        value = value.detach().resolve_conj().resolve_neg()
        if not str(value.layout).endswith("strided"):
            raise TypeError("A tensor is sparse. Pass a dense one (`.to_dense()`).")
    if is_narrow:  # NumPy lacks these types
        value = value.float() if library == "torch" else value.astype("float32")
    if (kind := value.__dlpack_device__()[0]) == _CUDA:
        try:
            import cupy
        except ImportError as error:
            raise RuntimeError(
                f"A tensor lies on a GPU, but CuPy cannot be imported ({error}). Install "
                "gpuresample with its `cuda12` or `cuda13` extra, or move the tensor to the CPU."
            ) from error
        return cupy.from_dlpack(value)
    if kind not in (_CPU, _PINNED):
        raise TypeError(f"A tensor lies on {value.device}. Move it to the CPU or to a CUDA device.")
    return np.from_dlpack(value)


def to_tensors(value: Any, library: str | None) -> Any:
    """Turn the arrays of numbers in a value, or in a result's public fields, into a library's."""
    if library is None:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return import_module(library).from_dlpack(np.require(np.asarray(value), None, ["C", "W"]))
    if is_cupy_array(value):
        with value.device:  # the export waits for the current device's stream
            return import_module(library).from_dlpack(
                value if value.flags.c_contiguous else value.copy()
            )
    if type(value) is dict:
        return {name: to_tensors(part, library) for name, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(to_tensors(part, library) for part in value)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    names = [field.name for field in fields(value) if not field.name.startswith("_")]
    result = replace(value, **{name: to_tensors(getattr(value, name), library) for name in names})
    # Its methods work on the original, since JAX may have rounded to float32.
    vars(result).update(_plain=value, _library=library)
    return result


def takes_tensors(function: Callable[P, R]) -> Callable[P, R]:
    """Let a public function take tensors, and then return them."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        if (library := library_of(arguments) or library_of(options)) is None:
            return function(*arguments, **options)
        return to_tensors(function(*from_tensors(arguments), **from_tensors(options)), library)

    return call
