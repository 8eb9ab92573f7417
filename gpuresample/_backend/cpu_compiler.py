"""Build a kernel with Numba, and keep it on disk for later processes."""

import hashlib
import inspect
import math
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, event
from numba.cpython.unsafe import numbers

from .cpu_cache import keep_on_disk
from .kernel import (
    Kernel,
    Team,
    atomic_add,
    atomic_max,
    barrier,
    globals_of,
    log,
    port,
    prefetch,
    sqrt,
    tally_pair,
    trailing_zeros,
)

# Kernels never allocate, so reference counts (_nrt) would only slow every helper call.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def _nothing() -> None:
    pass


def _add(array: Any, index: Any, value: Any) -> Any:
    # One thread runs a whole launch, so there is no one to race with.
    old = array[index]
    array[index] = old + value
    return old


def _raise_to(array: Any, index: Any, value: Any) -> None:
    array[index] = max(array[index], value)


def _address(context: Any, builder: Any, kind: Any, element: Any, pointer: Any) -> Any:
    array, index = element
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointer)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _add_pair(context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.IntType(64), 2)
        target, pair = (
            _address(context, builder, array, arguments[:2], kind.as_pointer()),
            kind(None),
        )
        for place, value in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, value, cgutils.int32_t(place))
        builder.store(builder.add(builder.load(target, align=8, typ=kind), pair), target, align=8)

    return numba.void(array, *[numba.int64] * 3), generate


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, cgutils.voidptr_t)
        read, keep_in_cache, is_data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep_in_cache, is_data])

    return numba.void(array, index), generate


def _tally_pair(team: Team, cell: int, first: int, second: int) -> None:
    _add_pair(team.tallies, cell, first, second)


def _run_items(n_items: int, scratch: Any, tallies: Any, *arguments: Any) -> None:
    for item in range(n_items):
        body(item, Team(0, 1, scratch, tallies), *arguments)  # type: ignore[name-defined]  # noqa: F821


def _with_globals(function: Callable[..., Any], scope: Mapping[str, Any]) -> FunctionType:
    """Copy a function so that it looks its names up in ``scope``."""
    namespace = {"__name__": function.__module__, "__builtins__": __builtins__, **scope}
    return FunctionType(function.__code__, namespace, closure=function.__closure__)


class _HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves a helper to be optimised only within the kernel, where its constants are known.

    Numba would optimise it again in every function that it is inlined into.
    """

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        library = target.codegen().create_library("helper")
        library._optimize_final_module = _nothing
        super().__init__(typing, target, library, *rest)


def _inlined(function: Callable[..., Any], scope: dict[str, Any]) -> Any:
    function = _with_globals(function, scope)
    return numba.njit(
        function,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=_HelperCompiler,
        **_OPTIONS,
    )


_ported = {
    barrier: _inlined(_nothing, {}),
    atomic_add: _inlined(_add, {}),
    tally_pair: _inlined(_tally_pair, {"_add_pair": _add_pair}),
    atomic_max: _inlined(_raise_to, {}),
    log: math.log,
    sqrt: math.sqrt,
    trailing_zeros: numbers.trailing_zeros,
    prefetch: _prefetch,
}


class _Abandoning(event.Listener):  # type: ignore[misc]
    """Ends this thread's compile between two passes, once no one waits for it."""

    def __init__(self, is_abandoned: threading.Event) -> None:
        self._is_abandoned, self._thread = is_abandoned, threading.current_thread()

    def on_start(self, _: Any) -> None:
        if self._is_abandoned.is_set() and threading.current_thread() is self._thread:
            raise KeyboardInterrupt  # which Numba, unlike other errors, lets through

    def on_end(self, _: Any) -> None:
        pass


def build(
    kernel: Kernel,
    signature: tuple[Any, ...],
    example: tuple[Any, ...],
    is_abandoned: threading.Event,
) -> Callable[..., None]:
    """Compile a kernel for arguments like these, or load it from the disk."""
    entry = _with_globals(_run_items, {"Team": Team, "body": port(kernel.body, _ported, _inlined)})
    # A name that covers all sources and types is never stale in the cache.
    identity = (signature, np.dtype(kernel.scratch_dtype).str, numba.config.BOUNDSCHECK)
    text = repr(identity) + _fingerprint(kernel.body)
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    entry.__qualname__ = f"{kernel.body.__name__}_{digest}"
    built = numba.njit(entry, **_OPTIONS)
    keep_on_disk(built)
    with event.install_listener("numba:run_pass", _Abandoning(is_abandoned)):
        built(*example)  # of no items, so that it only compiles
    return built


def _fingerprint(function: Callable[..., Any]) -> str:
    """Describe a function by the files and the constants that it and its helpers come from."""
    files = {__file__, inspect.getfile(Team)}
    constants: dict[str, str] = {}
    pending, seen = [function], {function}
    while pending:
        current = pending.pop()
        files.add(inspect.getfile(current))
        cells = [cell.cell_contents for cell in current.__closure__ or ()]
        named = globals_of(current) | dict(zip(current.__code__.co_freevars, cells, strict=True))
        for name, value in named.items():
            if not isinstance(value, FunctionType):
                constants[f"{current.__qualname__}.{name}"] = repr(getattr(value, "_fields", value))
            elif value not in seen:
                seen.add(value)
                pending.append(value)
    sources = sorted(Path(file).read_text(encoding="utf-8") for file in files)
    return repr((function.__qualname__, sources, sorted(constants.items())))
