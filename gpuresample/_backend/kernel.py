"""Kernels: plain Python functions that both Numba and CuPy's JIT can compile.

A body is ``body(item, lane, width, scratch, *arguments)``. A team of ``width`` lanes handles one
work item, looping ``range(lane, n, width)``. Any plain function that a body calls is compiled with
it. docs/architecture.md lists the rules of the dialect.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

#: Lanes in the widest team of any device.
MAX_WIDTH = 256

# Casts. Typed loosely because inside a kernel their results mix freely with Python's numbers.
i64: Any = np.int64
u8: Any = np.uint8
u64: Any = np.uint64
f64: Any = np.float64


def barrier() -> None:
    """Wait for the whole team; what its lanes wrote is then visible to all of them."""
    raise RuntimeError("barrier() runs only inside a kernel")


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add to an element that other lanes or teams of this launch add to; return its old value."""
    raise RuntimeError("atomic_add() runs only inside a kernel")


def atomic_add_pair(array: Any, index: Any, source: Any, place: Any) -> None:
    """Add two neighbouring int64 to two uint64, all in 1-D arrays. A CPU does both at once."""
    atomic_add(array, index, u64(source[place]))
    atomic_add(array, index + 1, u64(source[place + 1]))


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise an element to at least ``value``, as `atomic_add` adds to it."""
    raise RuntimeError("atomic_max() runs only inside a kernel")


def log(value: Any) -> Any:
    raise RuntimeError("log() runs only inside a kernel")


def trailing_zeros(word: Any) -> Any:
    """Return the place of the lowest set bit of a non-zero int64."""
    raise RuntimeError("trailing_zeros() runs only inside a kernel")


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element of a 1-D array. A GPU hides latency by itself, and ignores this."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A body with the scratch that each of its teams needs."""

    body: Callable[..., None]
    scratch_size: int = 1
    scratch_dtype: type[np.generic] = np.float64
    #: Teams of one lane on every device, for tiny or purely sequential items. No barriers.
    solo: bool = False


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the module-level helpers and constants that a function names."""
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def port(
    function: Callable[..., Any],
    ported: dict[Any, Any],
    compiler: Callable[[FunctionType], Any],
) -> Any:
    """Wrap a function and all its helpers for one target.

    ``ported`` starts with the target's primitives, and gains each helper so that it is built once.
    """
    if function not in ported:
        scope = {
            name: port(value, ported, compiler) if isinstance(value, FunctionType) else value
            for name, value in globals_of(function).items()
        }
        scope |= {own.__name__: ported[own] for own in (min, max) if own in ported}
        ported[function] = compiler(with_globals(function, scope))
    return ported[function]


def with_globals(function: Callable[..., Any], scope: Mapping[str, Any]) -> FunctionType:
    """Copy a function so that it looks its names up in ``scope``."""
    namespace = {"__name__": function.__module__, "__builtins__": __builtins__, **scope}
    return FunctionType(function.__code__, namespace, closure=function.__closure__)
