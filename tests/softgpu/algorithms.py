"""Thrust's sorts and CUB's whole-array algorithms, beneath CuPy's wrappers of them."""

import ctypes

import numpy as np

from . import device

# By CuPy's number.
_DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?"]
_SUM, _MIN, _MAX, _ARGMIN, _ARGMAX, _CUMSUM, _CUMPROD, _PROD = range(8)
_TILE = 15


def _radix_keys(values):
    """CuPy sorts a vector of floats by its bits, so a NaN whose sign is set comes FIRST."""
    bits = np.where(values == 0, 0, values.view(f"i{values.itemsize}"))
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def sort(dtype, order, data, shape, ndim, descending):
    shape = device.view(shape, np.intp, ndim).tolist()
    keys = values = device.device_view(data, dtype, *shape)
    if descending:
        keys = ~values if dtype.kind in "biu" else -values
    elif ndim == 1 and dtype in (np.float32, np.float64):
        keys = _radix_keys(values)
    found = np.argsort(keys, kind="stable")
    values[...] = np.take_along_axis(values, found, -1)
    if order:
        device.device_view(order, np.intp, *shape)[...] = found


def lexsort(dtype, order, keys, k, n):
    device.device_view(order, np.intp, n)[:] = np.lexsort(device.device_view(keys, dtype, k, n))


def reduce(dtype, source, target, rows, n, op):
    values = device.device_view(source, dtype, rows, n)
    if op in (_ARGMIN, _ARGMAX):
        index = values.argmin() if op == _ARGMIN else values.argmax()
        device.device_view(target, np.int32, 1)[0] = index
    else:
        ufunc = {_SUM: np.add, _PROD: np.multiply, _MIN: np.minimum, _MAX: np.maximum}[op]
        device.device_view(target, dtype, rows)[:] = ufunc.reduce(values, axis=1, dtype=dtype)


def scan(dtype, source, target, n, op):
    """Work by tiles as a GPU does, so that sums of floats are not rounded in NumPy's order."""
    ufunc = np.add if op == _CUMSUM else np.multiply
    tiles = np.full((-(-n // _TILE), _TILE), ufunc.identity, dtype)
    tiles.reshape(-1)[:n] = device.device_view(source, dtype, n)
    before = ufunc.accumulate(ufunc.reduce(tiles[:-1], axis=1, dtype=dtype), dtype=dtype)
    tiles[1:, 0] = ufunc(before, tiles[1:, 0])
    device.device_view(target, dtype, n)[:] = ufunc.accumulate(tiles, 1, dtype).reshape(-1)[:n]


def histogram(dtype, source, target, n, n_edges, edges, low, high):
    if edges:
        edges = device.device_view(edges, np.float64 if dtype.kind in "biu" else dtype, n_edges)
    else:
        edges = np.linspace(low, high, n_edges)
    bins = np.searchsorted(edges, device.device_view(source, dtype, n), side="right")
    counts = np.bincount(bins, minlength=n_edges + 1)
    device.device_view(target, np.int64, n_edges - 1)[:] = counts[1:n_edges]


def run(name, dtype, *arguments):
    try:
        with np.errstate(all="ignore"):
            globals()[ctypes.string_at(name).decode()](np.dtype(_DTYPES[dtype]), *arguments)
    except BaseException as error:  # the caller cannot pass it on, so the next transfer does
        device.deferred_errors.append(error)
