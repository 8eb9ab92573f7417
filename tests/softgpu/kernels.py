"""Compile CUDA C++ with g++ against CuPy's own headers, and launch it.

With SOFTGPU_CHECKS=1, a kernel from CuPy's JIT must also compile for an H100, and its run is
watched for races and for indices out of range.
"""

import ctypes
import math
import os
import re
import sys
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import native, nvrtc

_INCLUDE = native.HERE / "include"
_FLAGS = (
    *("-O1", "-w", "-fpermissive", "-Wno-narrowing", "-fwrapv", "-fno-strict-aliasing"),
    *("-fwhole-program", "-fno-exceptions", "-fno-math-errno", "-fcf-protection=none"),
    # Products are fused into sums, as on a GPU.
    *("-mfma", "-mf16c", "-mpopcnt", "-ffp-contract=fast", "-fexpensive-optimizations"),
)
_TRACKING = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")
# Leaves out the real sanitizer's runtime, whose place checks.cpp takes.
_LINKING = ("-shared", "-nodefaultlibs")
_MAX_GRID, _MAX_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_MAX_ARRAYS = 128
_HAS_BARRIERS, _FLUSHES, _IS_CHECKED = 1, 2, 4
_JIT = "-DCUPY_JIT_MODE"

#: While a test sets it to a list: each checked launch's counts, as `sectors` in checks.cpp.
sector_log = None
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel did what would be a fault or a race on a GPU."""


class _Function(NamedTuple):
    address: int
    options: int


_modules, _functions = [None], [None]  # a handle is an index


def _is_checked(options):
    return _JIT in options and os.environ.get("SOFTGPU_CHECKS") == "1"


@cache
def _flags(is_jit, is_checked):
    """Return the options for a kernel, which name a precompiled header."""
    cupy = sys.modules["cupy"]
    flags = (*_FLAGS, *[_JIT] * is_jit, *_TRACKING * is_checked)
    text = '#include "prelude.h"\n' + "".join(f"#include <cupy/{name}>\n" for name in nvrtc.HEADERS)
    text += '#include "checked_array.h"\n' * is_checked
    own = [path.read_text() for path in sorted(_INCLUDE.rglob("*.*"))]
    name = f"prelude-{native.digest(text, own, flags, cupy._version.__version__)}.h"
    flags += (f"-I{_INCLUDE}", f"-I{Path(cupy.__file__).parent / '_core' / 'include'}")
    native.build(name, text, ".gch", *flags, "-xc++-header")
    return name, (*flags, "-include", str(native.CACHE / name))


def load_module(image):
    source, *options = image.decode().split("\0")
    _modules.append((source, options))
    return len(_modules) - 1


def get_function(module, name):
    source, options = _modules[module]
    is_checked = _is_checked(options)
    prelude, flags = _flags(_JIT in options, is_checked)
    defines = [option for option in options if option.startswith("-D") and option != _JIT]
    text = re.sub(f'#include [<"]cupy/({"|".join(nvrtc.HEADERS)})[>"]', "", source)
    text = re.sub(r"extern __shared__ ([^;]+)\[\];", r"__shared__ \1[48 << 10];", text)
    text = text.replace("CArray<", "CheckedArray<") if is_checked else text
    text += f"\nSOFTGPU_ENTRY({name})\n"
    file = f"{re.sub(r'[^A-Za-z0-9_]', '', name)[:60]}-{native.digest(text, prelude, defines)}.cpp"
    library = ctypes.CDLL(native.build(file, text, ".so", *flags, *defines, *_LINKING))
    chosen = _IS_CHECKED * is_checked
    chosen |= _HAS_BARRIERS * bool(re.search(r"__sync|_sync\b|cub::", source))
    # CuPy compiles with -ftz, which concerns float32 alone. x86 cannot spare float64.
    chosen |= _FLUSHES * ("CArray<float," in source)
    address = ctypes.addressof(ctypes.c_char.in_dll(library, "softgpu_kernel"))
    _functions.append(_Function(address, chosen))
    return len(_functions) - 1


def arrays_of(function, arguments):
    """Return the address, item size and length of each array that a JIT kernel is given."""
    found = np.empty((_MAX_ARRAYS, 3), np.int64)
    return found[: native.list_arrays(_functions[function].address, arguments, found.ctypes.data)]


def launch(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
    sizes = (gx, gy, gz, bx, by, bz)
    fits = all(0 < size <= most for size, most in zip(sizes, _MAX_GRID + _MAX_BLOCK, strict=True))
    if not fits or math.prod(sizes[3:]) > 1024 or shared_bytes > nvrtc.SHARED_LIMIT:
        raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: grid {sizes[:3]}, block {sizes[3:]}")
    (kernel, options), sectors, left = _functions[function], None, gx * gy * gz
    if sector_log is not None and options & _IS_CHECKED:
        sector_log.append(np.zeros((len(arrays_of(function, arguments)) + 1, 2), np.int64))
        sectors = sector_log[-1].ctypes.data
    with _one_launch_at_a_time:
        native.begin(kernel, (ctypes.c_uint * 6)(*sizes), arguments, options, sectors)
        try:
            while left:
                left = native.run_blocks(left)
        finally:
            fault = native.end()
    if fault:
        raise KernelFault(fault.decode())


def patch_compiler(compiler):
    def compile_module(source, options, arch, backend, cooperative, expressions, *rest, **named):
        if _is_checked(options):
            nvrtc.require_fit_for_h100(source, options)
        module = compiler.function.Module()
        module.load("\0".join([source, *options]).encode())
        module._set_mapping({name: name for name in expressions or ()})
        return module

    compiler._compile_with_cache_cuda = compile_module
