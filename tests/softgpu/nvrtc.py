"""Compile a kernel for an H100 with NVIDIA's own compiler, and read off what it would use there."""

import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuda import pathfinder

from . import native

#: What CuPy includes before every kernel.
HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
SHARED_LIMIT = 48 << 10
#: For each kernel's name, what each of its signatures uses.
RESOURCES = {}
_PATTERNS = {
    "registers": r"Used (\d+) registers",
    "spilled_bytes": r"(\d+) bytes spill stores",
    "shared_bytes": r"(\d+) bytes smem|Used \d+ registers",
}


def _assembler_log(source, options):
    cupy = sys.modules["cupy"]
    options += ("-arch=sm_90", "-ftz=true", "-default-device", "--ptxas-options=-v", "--no-cache")

    def write(path):
        include, log = Path(cupy.__file__).parent / "_core" / "include", io.StringIO()
        folders = [include / "cupy" / "_cccl" / part for part in ("libcudacxx", "thrust", "cub")]
        folders += [include, pathfinder.find_nvidia_header_directory("cudart")]
        program = cupy.cuda.compiler._NVRTCProgram(source, "kernel.cu", method="cubin")
        cubin, _ = program.compile((*options, *(f"-I{one}" for one in folders)), log)
        assert cubin.startswith(b"\x7fELF")
        path.write_text(log.getvalue())

    # The folders of headers differ between environments, but the versions settle their contents.
    flags = [option for option in options if not Path(option.removeprefix("-I")).is_absolute()]
    key = native.digest(source, flags, cupy.__version__, cupy.cuda.nvrtc.getVersion())
    return native.cached(f"nvrtc-{key}.log", write).read_text()


def require_fit_for_h100(source, options):
    """Compile to sm_90 cubins with 32- and 64-bit indexing, and check the worst of each."""
    wide = re.sub(r"(CArray<[^<>]+), true>", r"\1, false>", source)
    with ThreadPoolExecutor() as pool:
        log = "".join(pool.map(_assembler_log, [source, wide], [tuple(options)] * 2))
    used = {
        name: max(int(found or 0) for found in re.findall(pattern, log))
        for name, pattern in _PATTERNS.items()
    }
    RESOURCES.setdefault(re.search(r"__global__ void (\w+)", source)[1], []).append(used)
    assert used["spilled_bytes"] == 0, used
    assert used["shared_bytes"] <= SHARED_LIMIT, used
