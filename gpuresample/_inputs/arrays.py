"""Turn lists, arrays, series and frames into arrays of real numbers."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gpuresample._backend import (
    Array,
    Backend,
    Rows,
    ceil_div,
    from_tensors,
    home_of,
    host,
    is_on_gpu,
    move,
    on_host,
)
from gpuresample._runtime import Runner

from .frames import as_frame, frame_values

#: So many evenly spaced rows show a column's typical size.
TYPICAL_ROWS = 63

_HINTS = {
    "c": "complex numbers. Pass the real and imaginary parts, or the moduli",
    "M": "dates. Convert them to numbers, such as days since a fixed date",
    "m": "durations. Convert them to numbers, such as seconds",
    **dict.fromkeys("SUT", "strings. Convert them to numbers first"),
}


def real_array(value: Any, name: str) -> Array:
    """Return booleans, integers or floats where they lie now. Missing cells become NaN.

    The result may share the caller's memory, so do not write to it.
    """
    if is_on_gpu(value := from_tensors(value)):
        if home_of([value]).xp.isdtype(value.dtype, "complex floating"):
            raise TypeError(f"{name} must hold real numbers, not {_HINTS['c']}.")
        return value
    array = _host_array(on_host(value), name)
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(array, name)
    if kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {_HINTS.get(kind, array.dtype)}.")
    if kind == "f" and array.itemsize not in (4, 8):
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _host_array(value: Any, name: str) -> np.ndarray:
    rows = value if isinstance(value, list | tuple) and value and np.iterable(value[0]) else [value]
    # Looking for the attribute spares everyone else the import of numpy.ma.
    if any(isinstance(x, np.ndarray) and hasattr(x, "mask") and np.ma.is_masked(x) for x in rows):
        raise ValueError(f"{name} has masked values. Drop them (`.compressed()`) or fill them.")
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is sparse. Pass a dense array (`.toarray()`).")
    if (frame := as_frame(value)) is not None:
        return frame_values(frame, name)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its parts differ in shape.") from error


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Convert cell by cell, since NumPy's own cast would read the string "1.5" as a number."""
    kinds = set(map(type, array.flat))
    missing = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    for kind in kinds - missing:
        if not issubclass(kind, Real | Decimal | np.bool_):
            found = _HINTS["U"] if issubclass(kind, str) else f"objects of type {kind.__name__}"
            raise TypeError(f"{name} must hold real numbers, not {found}.")
    cells = [np.nan if type(cell) in missing else cell for cell in array.flat]
    return np.array(cells, dtype=np.float64).reshape(array.shape)


def as_float64(array: Array, backend: Backend) -> Array:
    return backend.to_float64(move(array, backend))


def finite_range(
    array: Array, name: str, backend: Backend, hint: str = "replace the values"
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum on the host, refusing NaN and infinity."""
    low = backend.to_host(backend.reduce(backend.xp.min, array, 0))[0]
    high = backend.to_host(backend.reduce(backend.xp.max, array, 0))[0]
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        found = "NaN or missing values" if np.isnan(low).any() else "infinite values"
        raise ValueError(f"{name} contains {found}. Drop those rows, or {hint}.")
    return low, high


def require_finite(array: Array, name: str, runner: Runner) -> None:
    backend, xp = runner.backend, runner.backend.xp
    if not xp.isdtype(array.dtype, "real floating"):
        return
    sums = []
    row_cells = max(1, array.size // max(1, array.shape[0]))
    # A sum is the quickest pass that notices; it may also overflow on finite values.
    with np.errstate(all="ignore"):
        runner.run(
            lambda start, stop: sums.append(xp.sum(array[start:stop, ...])),
            array.shape[0],
            backend.batch_size(cost=4 * row_cells),
        )
    if not np.isfinite(backend.to_host(xp.stack(sums))).all():
        finite_range(array, name, backend)


def require_squarable(array: Array, name: str, backend: Backend) -> None:
    """Refuse a matrix whose squared errors would all be zero, going by some of its rows."""
    largest = np.abs(backend.to_host(evenly_spaced(array))).max()
    if 0 < largest < 1e-140:
        raise ValueError(f"{name} is so small that its squares vanish. Rescale it.")


def shape_of(value: Any) -> tuple[int, ...]:
    """Return an array's shape or a list's length, without converting either."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return (len(value),) if hasattr(value, "__len__") else ()


def require_length(value: Any, name: str, n: int) -> None:
    if (shape := shape_of(value))[:1] != (n,):
        raise ValueError(f"{name} has shape {shape}, but `X` has {n} rows. Give one per row.")


def checked_weights(weights: Any, n: int, name: str = "`sample_weight`") -> np.ndarray:
    """Return one non-negative float64 per row, on the host."""
    array = as_float64(real_array(weights, name), host)
    if array.ndim == 0:
        array = np.full(n, array)
    require_length(array, name, n)
    low, high = finite_range(array, name, host)
    if array.ndim != 1 or low < 0:
        raise ValueError(f"{name} must hold one number per row, none of them negative.")
    if high == 0:
        raise ValueError(f"{name} is all zero. At least one weight must be a non-zero number.")
    return array


def quantile_levels(q: Any, name: str = "`q`") -> np.ndarray:
    """Return a copy of one level, or of a list of them, on the host."""
    levels = np.array(move(real_array(q, name), host), np.float64)
    if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"{name} must be a number from 0 to 1, or a sequence of those, not {q!r}.")
    return levels


def evenly_spaced(matrix: Array) -> Array:
    """Return a view of at most `TYPICAL_ROWS` of a matrix's rows."""
    return matrix[:: ceil_div(matrix.shape[0], TYPICAL_ROWS), :]


def spaced_rows(rows: Rows, count: int) -> np.ndarray:
    """Return at most so many of these row numbers, evenly spaced."""
    return np.asarray(rows[:: ceil_div(len(rows), count)])


def typical_values(array: Array, backend: Backend) -> Array:
    """Return a value near each column's median, as one row: a centre that outliers do not move."""
    spaced = evenly_spaced(array)
    middle = spaced.shape[0] // 2
    return backend.xp.sort(spaced, axis=0, stable=False)[middle : middle + 1, :]
