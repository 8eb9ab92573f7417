"""Wrap a kernel for CuPy's JIT, which translates and compiles it at its first launch."""

import inspect
import linecache
import threading
import warnings
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from .cuda_records import Expansion
from .cuda_teams import FORMS
from .kernel import (
    Kernel,
    Team,
    atomic_add,
    atomic_max,
    barrier,
    i64,
    log,
    port,
    sqrt,
    trailing_zeros,
    u64,
)

#: Solo teams in one thread block.
SOLO_BLOCK = 128

# The JIT has no *args, so each kernel gets an entry with its own parameter list.
_TEAM_ENTRY = """\
def {name}_teams(n_items, {parameters}):
    scratch = jit.shared_memory(dtype, {size})
    tallies = jit.shared_memory(uint32, {words} + 1)
    width = i64(jit.blockDim.x) if jit.blockDim.x < {max_width} else i64({max_width})
    if {words} > 0:
        for word in range(i64(jit.threadIdx.x), {words}, width):
            tallies[word] = uint32(0)
        jit.syncthreads()
    body(i64(jit.blockIdx.x), i64(jit.threadIdx.x), width, scratch, tallies, {parameters})
"""
_SOLO_ENTRY = """\
def {name}_solo(n_items, {parameters}):
    scratch = jit.shared_memory(dtype, {size} * {block})
    item = i64(jit.blockIdx.x) * {block} + i64(jit.threadIdx.x)
    if item < n_items:
        body(item, 0, 1, scratch + i64(jit.threadIdx.x) * {size}, 0, {parameters})
"""


def _smaller(a: Any, b: Any) -> Any:
    # CUDA's own min and max are ambiguous between an array's length and another integer.
    return a if a < b else b


def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


def _trailing_zeros(word: Any) -> Any:
    return i64(cupy.log2(np.float32(u64(word) & (u64(0) - u64(word)))) + np.float32(0.5))


with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
    _jit_helper, _jit_entry = (jit.rawkernel(mode="numpy", device=flag) for flag in (True, False))


def _defined(source: str, scope: dict[str, Any]) -> Any:
    """Return the function that a text defines."""
    # The JIT reads its input through `inspect`, which looks here.
    filename = f"<gpuresample kernel {hash(source):x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    defined: dict[str, Any] = {}
    exec(compile(source, filename, "exec"), scope, defined)
    return defined.popitem()[1]


def _as_helper(function: Any, scope: dict[str, Any]) -> Any:
    constants = inspect.getclosurevars(function).nonlocals
    return _jit_helper(_defined(Expansion(function).source, {**scope, **constants}))


_ported: dict[Any, Any] = {
    barrier: jit.syncthreads,
    atomic_add: jit.atomic_add,
    atomic_max: jit.atomic_max,
    min: _jit_helper(_smaller),
    max: _jit_helper(_larger),
    log: cupy.log,
    sqrt: cupy.sqrt,
    trailing_zeros: _jit_helper(_trailing_zeros),
}
_ported |= {plain: port(form, _ported, _as_helper) for plain, form in FORMS.items()}
_lock = threading.Lock()


@cache
def compiled(kernel: Kernel) -> Any:
    """Return ``run(grid, block, (n_items, *flattened(arguments)))``."""
    n_arguments = len(Expansion(kernel.body).parameters) - len(Team._fields) - 1
    source = (_SOLO_ENTRY if kernel.solo else _TEAM_ENTRY).format(
        name=kernel.body.__name__.strip("_"),
        parameters=", ".join(f"argument{i}" for i in range(n_arguments)),
        # An odd stride keeps neighbouring solo teams in different memory banks.
        size=kernel.scratch_size | 1 if kernel.solo else kernel.scratch_size,
        block=SOLO_BLOCK,
        words=2 * kernel.n_tallies,
        max_width=kernel.max_width,
    )
    with _lock:
        body = port(kernel.body, _ported, _as_helper)
    return _jit_entry(
        _defined(
            source,
            {
                "jit": jit,
                "i64": i64,
                "uint32": np.uint32,
                "dtype": kernel.scratch_dtype,
                "body": body,
            },
        )
    )
