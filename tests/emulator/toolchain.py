"""Build generated CUDA C++ twice: with g++ to run it, and with NVRTC to see that it compiles."""

import ctypes
import hashlib
import io
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cupy
from cuda import pathfinder

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".emulator_cache"
SHARED_LIMIT = 48 << 10


def _cached(suffix, inputs, build):
    """Return the file that `build(path)` writes, made once for these inputs."""
    CACHE.mkdir(exist_ok=True)
    path = CACHE / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        build(partial)
        partial.replace(path)
    return path


def _library(source, *flags):
    def build(path):
        # Linked apart, or g++ would add the real sanitizer's runtime.
        compiler = ["g++", "-std=c++17", "-O2", "-fPIC", "-w", *flags]
        subprocess.run(
            [*compiler, "-c", "-xc++", "-", "-o", f"{path}.o"], input=source.encode(), check=True
        )
        subprocess.run(["g++", "-shared", f"{path}.o", "-o", path], check=True)
        os.remove(f"{path}.o")

    return _cached(".so", (source, flags), build)


@cache
def runtime():
    library = ctypes.CDLL(_library((HERE / "runtime.cpp").read_text()), ctypes.RTLD_GLOBAL)
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def host_entry(source, name):
    """Return the address of `void entry(void** arguments)` for a kernel's source."""
    source = re.sub(r'#include [<"]cupy/.*', "", source)
    source = re.sub(
        r"__shared__ (.+) (\w+)\[(\d+)\];",
        r"\1* \2 = (\1*)emulator_scratch(sizeof(\1), \3);",
        source,
    )
    entry = f'extern "C" UNTRACKED void entry(void** arguments) {{ call({name}, arguments); }}'
    text = "\n".join([(HERE / "prelude.hpp").read_text(), source, entry])
    tracking = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]
    fused_multiply_add = ["-march=native", "-ffp-contract=fast", "--param=avoid-fma-max-bits=0"]
    runtime()
    return ctypes.CDLL(_library(text, *tracking, *fused_multiply_add)).entry


def _assembler_log(source, options):
    include = Path(cupy.__file__).parent / "_core" / "include"
    folders = [include, *(include / "cupy" / "_cccl" / d for d in ("libcudacxx", "thrust", "cub"))]
    folders.append(pathfinder.find_nvidia_header_directory("cudart"))
    options = (*options, *(f"-I{folder}" for folder in folders), "-arch=sm_90", "-ftz=true")
    options += ("-default-device", "--ptxas-options=-v", "--no-cache")
    headers = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")  # as CuPy adds
    text = "".join(f'#include "cupy/{header}"\n' for header in headers) + source

    def build(path):
        log = io.StringIO()
        program = cupy.cuda.compiler._NVRTCProgram(text, "kernel.cu", method="cubin")
        cubin, _ = program.compile(options, log)
        assert cubin.startswith(b"\x7fELF")
        path.write_text(log.getvalue())

    versions = (cupy.__version__, cupy.cuda.nvrtc.getVersion())
    return _cached(".log", (text, options, versions), build).read_text()


def resources(source, options):
    """Compile to sm_90 cubins with 32- and 64-bit indexing; return the worst of each resource."""
    wide = re.sub(r"(CArray<[^<>]+), true>", r"\1, false>", source)
    with ThreadPoolExecutor() as pool:
        log = "".join(pool.map(_assembler_log, [source, wide], [options, options]))
    patterns = {
        "registers": r"Used (\d+) registers",
        "spilled_bytes": r"(\d+) bytes spill stores",
        "shared_bytes": r"(\d+) bytes smem|Used \d+ registers",
    }
    return {
        name: max(int(found or 0) for found in re.findall(pattern, log))
        for name, pattern in patterns.items()
    }
