"""A CUDA device in software, under an unmodified CuPy. Nothing happens until CuPy is imported."""

import ctypes
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

#: What reports call the device, so that none can be taken for a run on hardware.
NAME = "Software GPU (simulated on the CPU, not hardware)"

# Each of CuPy's modules is patched as soon as it is loaded, before others can bind to it.
_PATCHES = {
    "cupy_backends.cuda.api.driver": ("device", "patch_driver"),
    "cupy_backends.cuda.api.runtime": ("device", "patch_runtime"),
    "cupy_backends.cuda.libs": ("libraries", "patch_loader"),
    "cupy_backends.cuda.libs.cublas": ("libraries", "patch_cublas"),
    "cupy_backends.cuda.libs.cusolver": ("libraries", "patch_cusolver"),
    "cupy_backends.cuda.libs.curand": ("libraries", "patch_curand"),
    "cupy.cuda.compiler": ("kernels", "patch_compiler"),
}


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name not in _PATCHES or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            file, function = _PATCHES[name]
            getattr(import_module(f"{__name__}.{file}"), function)(module)

        spec.loader.exec_module = load_and_patch
        return spec


def install():
    if not is_installed():
        assert "cupy" not in sys.modules, "the software GPU must come before CuPy's import"
        sys.meta_path.insert(0, _Finder())


def is_installed():
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


def is_needed():
    """Tell whether the machine has no GPU, or SOFTGPU=1 asks for this one all the same."""
    if os.environ.get("SOFTGPU") == "1":
        return True
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) != 0
    except OSError:
        return True
