"""cuBLAS, cuSOLVER and cuRAND at the level of pointers, for real numbers.

As on a GPU, a bad argument raises, but a singular or non-finite matrix only sets `info`.
"""

import ctypes
import inspect
import itertools
import os
import re
import sys
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np

from . import native
from .device import device_view, require_on_device, view

_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 4: np.complex64, 5: np.complex128}
_WORK = 64


def _lapack(name, dtype):
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def _require(condition, what):
    if not condition:
        raise RuntimeError(f"STATUS_INVALID_VALUE: needs {what}")


def _matrix(address, dtype, rows, columns, leading, op=0):
    """Return op(A), which has this shape, of a matrix stored by columns."""
    if op:
        stored = _matrix(address, dtype, columns, rows, leading).T
        return stored.conj() if op == 2 else stored
    _require(min(rows, columns) >= 0, "sizes >= 0")
    _require(leading >= max(1, rows), f"a leading dimension >= max(1, {rows}), not {leading}")
    flat = device_view(address, dtype, leading * (columns - 1) + rows if rows and columns else 0)
    strides = (flat.itemsize, leading * flat.itemsize)
    return np.lib.stride_tricks.as_strided(flat, (rows, columns), strides)


def _stack(first, step, count):
    """Return so many matrices like the first, each `step` elements after the one before."""
    strides = (step * first.itemsize, *first.strides)
    stack = np.lib.stride_tricks.as_strided(first, (count, *first.shape), strides)
    low, high = np.lib.array_utils.byte_bounds(stack)
    require_on_device(low, (high - low) * bool(stack.size))
    return stack


@np.errstate(all="ignore")
def _multiply(alpha, a, b, beta, c):
    alpha, beta = (view(x, np.promote_types(c.dtype, "f"), 1)[0] for x in (alpha, beta))
    if alpha == 1 and beta == 0:  # with no temporary, which would count as the caller's memory
        np.matmul(b.mT, a.mT, out=c.mT)
    else:
        c[...] = alpha * (a @ b) + (beta * c if beta else 0)


def _addresses(address, count):
    return device_view(address, np.uintp, count).tolist()


def _report(info, value):
    device_view(info, np.int32, 1)[0] = value


def _nothing(*_):
    return None


def _one(*_):
    return 1


def _work(*_):
    return _WORK


# Functions that take `dtype` first become two, with the prefixes s and d.


class _Blas:
    create = _one
    destroy = setStream = setMathMode = _nothing

    def getVersion(handle):
        return 130000

    def gemmEx(handle, ta, tb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type,
               ldc, compute, algorithm):  # fmt: skip
        _require(a_type == b_type == c_type, "one type")
        _Blas.gemm(_TYPES[c_type], handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

    def gemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, a, a_type, lda, a_step, b, b_type, ldb,
                             b_step, beta, c, c_type, ldc, c_step, count, *rest):  # fmt: skip
        dtype = _TYPES[c_type]
        a = _stack(_matrix(a, dtype, m, k, lda, ta), a_step, count)
        b = _stack(_matrix(b, dtype, k, n, ldb, tb), b_step, count)
        _multiply(alpha, a, b, beta, _stack(_matrix(c, dtype, m, n, ldc), c_step, count))

    def gemm(dtype, handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        a, b = _matrix(a, dtype, m, k, lda, ta), _matrix(b, dtype, k, n, ldb, tb)
        _multiply(alpha, a, b, beta, _matrix(c, dtype, m, n, ldc))

    def gemmBatched(dtype, handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
        for x, y, z in zip(*(_addresses(each, count) for each in (a, b, c)), strict=True):
            _Blas.gemm(dtype, handle, ta, tb, m, n, k, alpha, x, lda, y, ldb, beta, z, ldc)

    @np.errstate(all="ignore")
    def geam(dtype, handle, ta, tb, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
        alpha, beta = view(alpha, dtype, 1)[0], view(beta, dtype, 1)[0]
        first = alpha * _matrix(a, dtype, m, n, lda, ta)
        second = beta * _matrix(b, dtype, m, n, ldb, tb) if beta else 0
        _matrix(c, dtype, m, n, ldc)[...] = first + second

    def getrfBatched(dtype, handle, n, a, lda, pivots, infos, count):
        for i, each in enumerate(_addresses(a, count)):
            _Solver.getrf(dtype, handle, n, n, each, lda, 0, pivots + 4 * n * i, infos + 4 * i)

    def getriBatched(dtype, handle, n, a, lda, pivots, c, ldc, infos, count):
        for i, (x, y) in enumerate(zip(_addresses(a, count), _addresses(c, count), strict=True)):
            _matrix(y, dtype, n, n, ldc)[...] = np.eye(n)
            _Solver.getrs(dtype, handle, 0, n, n, x, lda, pivots + 4 * n * i, y, ldc, infos + 4 * i)
            zeros = np.flatnonzero(_matrix(x, dtype, n, n, lda).diagonal() == 0)
            _report(infos + 4 * i, zeros[0] + 1 if zeros.size else 0)

    def getrsBatched(dtype, handle, op, n, n_sides, a, lda, pivots, b, ldb, host_info, count):
        for i, (x, y) in enumerate(zip(_addresses(a, count), _addresses(b, count), strict=True)):
            _Solver.getrs(dtype, handle, op, n, n_sides, x, lda, pivots + 4 * n * i, y, ldb, None)
        view(host_info, np.int32, 1)[0] = 0


class _Solver:
    create = createParams = _one
    destroy = destroyParams = setStream = _nothing

    def _getVersion():
        return 12, 0, 0

    def getrf(dtype, handle, m, n, a, lda, work, pivots, info):
        a = _matrix(a, dtype, m, n, lda)
        a[...], order, status = _lapack("getrf", dtype)(a)
        device_view(pivots, np.int32, min(m, n))[:] = order + 1
        _report(info, status)

    def getrs(dtype, handle, op, n, n_sides, a, lda, pivots, b, ldb, info):
        a, b = _matrix(a, dtype, n, n, lda), _matrix(b, dtype, n, n_sides, ldb)
        b[...] = _lapack("getrs", dtype)(a, device_view(pivots, np.int32, n) - 1, b, trans=op)[0]
        if info:
            _report(info, 0)

    def potrf(dtype, handle, upper, n, a, lda, work, n_work, info):
        a = _matrix(a, dtype, n, n, lda)
        a[...], status = _lapack("potrf", dtype)(a, lower=not upper, clean=False)
        _report(info, status)

    def geqrf(dtype, handle, m, n, a, lda, tau, work, n_work, info):
        a = _matrix(a, dtype, m, n, lda)
        a[...], device_view(tau, dtype, min(m, n))[:], _, status = _lapack("geqrf", dtype)(a)
        _report(info, status)

    def orgqr(dtype, handle, m, n, k, a, lda, tau, work, n_work, info):
        _require(m >= n >= k, "m >= n >= k")
        a = _matrix(a, dtype, m, n, lda)
        a[...], _, status = _lapack("orgqr", dtype)(a, device_view(tau, dtype, k))
        _report(info, status)

    def gesvd(
        dtype, handle, u_job, v_job, m, n, a, lda, s, u, ldu, vt, ldvt, work, n_work, _, info
    ):
        _require(m >= n, "m >= n")
        a, full = _matrix(a, dtype, m, n, lda), chr(u_job) == "A"
        is_finite = np.isfinite(a).all()
        parts = np.linalg.svd(a if is_finite else np.zeros_like(a), full_matrices=full)
        left, values, right = parts if is_finite else (part * np.nan for part in parts)
        device_view(s, dtype, n)[:] = values
        for job, part, address, leading in ((u_job, left, u, ldu), (v_job, right, vt, ldvt)):
            if chr(job) == "O":
                a[: len(part)] = part
            elif chr(job) != "N":
                _matrix(address, dtype, *part.shape, leading)[...] = part
        _report(info, not is_finite)

    def xsyevd_bufferSize(*_):
        return _WORK, 0

    def xsyevd(handle, params, vectors, upper, n, a_type, a, lda, w_type, w, *rest):
        a, w = _matrix(a, _TYPES[a_type], n, n, lda), device_view(w, _TYPES[w_type], n)
        is_finite = np.isfinite(np.triu(a) if upper else np.tril(a)).all()
        w[:], a[...] = np.linalg.eigh(a, "U" if upper else "L") if is_finite else (np.nan, np.nan)
        _report(rest[-1], not is_finite)


_generators, _handles = {}, itertools.count(1)


def _filler(dtype, draw):
    def fill(generator, address, n, *parameters):
        device_view(address, dtype, n)[:] = draw(_generators[generator], n, *parameters)

    return fill


class _Random:
    """NumPy's streams, not cuRAND's."""

    setStream = setGeneratorOffset = destroyGenerator = _nothing
    generate = _filler("u4", lambda rng, n: rng.integers(2**32, size=n, dtype="u4"))
    generateUniform = _filler("f4", lambda rng, n: 1 - rng.random(n, "f4"))
    generateUniformDouble = _filler("f8", lambda rng, n: 1 - rng.random(n))
    generateNormal = _filler("f4", lambda rng, n, mean, scale: rng.normal(mean, scale, n))
    generateNormalDouble = _filler("f8", lambda rng, n, mean, scale: rng.normal(mean, scale, n))

    def createGenerator(kind):
        _generators[handle := next(_handles)] = np.random.default_rng(0)
        return handle

    def setPseudoRandomGeneratorSeed(generator, seed):
        _generators[generator] = np.random.default_rng(int(seed))


def _missing(name, *_):
    raise NotImplementedError(f"softgpu lacks {name}; add it to libraries.py")


def _patch(functions, module):
    for name, value in list(vars(module).items()):
        if type(value).__name__ == "cython_function_or_method" and name[0].islower():
            setattr(module, name, partial(_missing, f"{module.__name__}.{name}"))
    for name, function in vars(functions).items():
        if name.startswith("__"):
            continue
        if "dtype" not in inspect.signature(function).parameters:
            setattr(module, name, function)
            continue
        for prefix, dtype in (("s", np.float32), ("d", np.float64)):
            setattr(module, prefix + name, wraps(function)(partial(function, dtype)))
            if functions is _Solver:
                setattr(module, f"{prefix}{name}_bufferSize", _work)


patch_cublas, patch_cusolver, patch_curand = (partial(_patch, f) for f in (_Blas, _Solver, _Random))


def _import_unlinked(name):
    """Import a binding. Before CuPy 14.3 it links to NVIDIA's library, so it gets an empty one."""
    try:
        return import_module(name)
    except ImportError as error:
        if not (missing := re.match(r"libcu\w+\.so\.\d+", str(error))):
            raise
        path = native.build(f"{missing[0]}.cpp", "", ".so", "-shared", f"-Wl,-h,{missing[0]}")
        empty = SimpleNamespace(_handle_uint=ctypes.CDLL(path)._handle)
        sys.setdlopenflags(os.RTLD_LAZY)  # left so, for extensions that are imported later
        with mock.patch("cuda.pathfinder.load_nvidia_dynamic_lib", return_value=empty):
            return import_module(name)


def patch_loader(package):
    """Import these bindings without looking for NVIDIA's libraries."""
    find = package.__getattr__

    def get(name):
        is_ours = name in ("cublas", "cusolver", "curand")
        return _import_unlinked(f"{package.__name__}.{name}") if is_ours else find(name)

    package.__getattr__ = get
