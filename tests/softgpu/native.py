"""Build C++ once, and let Python functions stand in for those of CuPy's extensions."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("SOFTGPU_CACHE") or HERE.parents[1] / ".softgpu_cache")


class BuildError(RuntimeError):
    """g++ refused something. That is the rig's fault, unless NVRTC refuses it too."""


def digest(*inputs):
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


def cached(name, write):
    """Return the cache's file of this name. One process makes it, by `write(path)`."""
    target = CACHE / name
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(f"{target}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                write(partial := Path(f"{target}.partial"))
                partial.replace(target)
    return target


def build(name, text, suffix, *flags):
    """Return what g++ makes of `text`, which is kept under this name in the cache."""

    def write(path):
        (source := CACHE / name).write_text(text)
        command = ["g++", "-std=c++17", "-fPIC", "-pipe", *flags, source, "-o", path]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(f"softgpu cannot build {source}:\n{done.stderr[:4000]}")

    return str(cached(name + suffix, write))


def _library():
    text = "".join(f'#include "{part}.cpp"\n' for part in ("entries", "scheduler", "checks"))
    sources = [*sorted(HERE.glob("*.cpp")), HERE / "scheduler.h", HERE / "include" / "launch.h"]
    key = digest([path.read_text() for path in sources])
    flags = ("-O2", "-shared", "-fcf-protection=none", "-Wl,-Bsymbolic", f"-I{HERE}")
    return build(f"native-{key}.cpp", text, ".so", *flags)


def _function(library, name, result, *arguments):
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


_address, _object, _text = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
_int, _long = ctypes.c_int, ctypes.c_long
_free = ctypes.CDLL(_library(), ctypes.RTLD_GLOBAL)  # releases the GIL
_held = ctypes.PyDLL(_library())

list_arrays = _function(_held, "softgpu_arrays", _int, _address, _address, _address)
begin = _function(_held, "softgpu_begin", None, _address, _address, _address, _int, _address)
run_blocks = _function(_free, "softgpu_continue", _long, _long)
end = _function(_held, "softgpu_end", _text)
set_algorithm = _function(_held, "softgpu_set_algorithm", None, _object)
allocate = _function(_free, "aligned_alloc", _address, _long, _long)
release = _function(_free, "free", None, _address)
_entry = _function(_held, "softgpu_entry", _address, _object, _text)
_signature = _function(ctypes.pythonapi, "PyCapsule_GetName", _text, _object)
_redirect = _function(ctypes.pythonapi, "PyCapsule_SetPointer", _int, _object, _address)


def _kind(c_type):
    c_type = c_type.strip()
    if c_type.startswith(("PyObject", "struct __pyx_obj")):
        return "O"
    if c_type.endswith("MemoryKind"):
        return "i"
    return {"int": "i", "unsigned int": "u", "float": "f"}.get(c_type, "l")


def replace(module, functions):
    """Put a class's functions in place of a Cython module's, for callers in Python and in C."""
    for name, function in vars(functions).items():
        if name.startswith("__"):
            continue
        setattr(module, name, function)
        if capsule := module.__pyx_capi__.get(name):
            result, _, rest = _signature(capsule).decode().rstrip(")").partition("(")
            # Cython's own arguments come last: a flag, then the optional ones.
            given = [
                part for part in rest.split(",") if part != "void" and " __pyx_skip" not in part
            ]
            given = [part for part in given if "__pyx_optional" not in part]
            _redirect(capsule, _entry(function, "".join(map(_kind, [result, *given])).encode()))
