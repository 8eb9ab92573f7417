"""Compile the CPU's kernels on a thread apart, so that Ctrl-C never lands inside the compiler.

There it could be swallowed by a callback, or leave LLVM in a state that crashes the process.
"""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .interrupts import checkpoint
from .kernel import Kernel

_built: dict[tuple[Any, ...], Callable[..., None]] = {}
# A child that was forked during a compile would find the compiler's own locks held for ever.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _type_of(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, tuple):
        return type(argument), argument._fields, *map(_type_of, argument)  # type: ignore[attr-defined]
    return argument.dtype.str, argument.ndim, argument.ndim and argument.flags.writeable


def compiled(
    kernel: Kernel, memory: tuple[Any, Any], arguments: Sequence[Any]
) -> Callable[..., None]:
    """Return ``run(n_items, scratch, tallies, *arguments)`` for arguments of these types."""
    signature = tuple(map(_type_of, arguments))
    if (key := (kernel, signature)) in _built:
        return _built[key]
    is_done, is_abandoned, errors = threading.Event(), threading.Event(), []

    def build() -> None:
        try:
            with _lock:
                from . import cpu_compiler

                if key not in _built:
                    example = (0, *memory, *arguments)
                    _built[key] = cpu_compiler.build(kernel, signature, example, is_abandoned)
        except BaseException as error:
            errors.append(error)
        is_done.set()

    try:
        (thread := threading.Thread(target=build, name="gpuresample compiler")).start()
        while not is_done.wait(0.05):
            checkpoint()
        thread.join()
    finally:
        is_abandoned.set()  # if the compiler is not done, it stops after its present pass
    if errors:
        raise errors.pop()
    return _built[key]
