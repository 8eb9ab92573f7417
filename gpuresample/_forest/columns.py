"""Read X as a matrix of numbers, in which a category is its number and anything missing is NaN."""

import hashlib
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._backend import Array, home_of, host, is_on_gpu, move, on_host
from .._inputs.arrays import real_array
from .._inputs.frames import as_frame
from .._inputs.labels import is_missing
from .._runtime import Runner
from .layout import MAX_CATEGORIES, MAX_COLUMNS

#: For each categorical column's index, its values and their numbers.
Categories = dict[int, dict[Any, int]]


class Columns:
    """The user's X, checked to be a table."""

    def __init__(self, X: Any) -> None:
        self._frame = as_frame(X)
        self._array: Any = None
        if self._frame is None:
            self._array = _as_matrix(X)
        self.shape: tuple[int, int] = (self._array if self._frame is None else self._frame).shape
        self.names = list(range(self.shape[1])) if self._frame is None else self._frame.columns
        if 0 in self.shape or self.shape[1] >= MAX_COLUMNS:
            raise ValueError(
                f"`X` has shape {self.shape}. It needs rows, and 1 to {MAX_COLUMNS - 1:,} columns."
            )

    def index_of(self, column: Any, argument: str) -> int:
        """Find a column by its name or its position."""
        is_position = isinstance(column, Integral) and 0 <= int(column) < self.shape[1]
        if isinstance(column, bool | np.bool_) or not (is_position or column in self._places):
            raise ValueError(f"`{argument}` has {column!r}, which is no column of `X`.")
        if is_position and self._places.get(column, column) != column:
            raise ValueError(
                f"`{argument}` has {column}, which is one column's position and another's name. "
                "Give the columns strings as names."
            )
        return int(column) if is_position else self._places[column]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {name: place for place, name in enumerate(self.names)}

    def of_labels(self) -> list[int]:
        """List the columns of strings or of a categorical dtype."""
        if self._frame is None:
            maybe = range(self.shape[1]) if self._holds_objects() else ()
            return [j for j in maybe if _has_strings(self._array[:, j])]
        import narwhals as nw

        return [
            j
            for j, dtype in enumerate(self._frame.schema.values())
            if dtype in (nw.String, nw.Categorical, nw.Enum)
            or (dtype == nw.Object and _has_strings(self._column(j)))
        ]

    def _holds_objects(self) -> bool:
        return isinstance(self._array, np.ndarray) and self._array.dtype.kind in "OSUT"

    def _column(self, j: int) -> np.ndarray:
        if self._frame is None:
            return move(self._array[:, j], host)
        series = self._frame[:, j]
        column = np.asarray(series.to_numpy())
        if series.dtype.is_temporal() or column.dtype.kind in "Mm":
            raise TypeError(
                f"Column {self.names[j]!r} of `X` holds dates or times. Convert it to numbers, "
                "such as days since a fixed date, or drop it."
            )
        if (
            column.dtype.kind == "f"
            and not series.dtype.is_float()
            and (abs(column) >= 2**53).any()
        ):
            return np.array(series.to_list(), object)  # nulls made these integers inexact floats
        return column

    def missing(self) -> np.ndarray:
        """Mark the missing cells. In `matrix`, unknown categories are NaN too."""
        return np.stack([is_missing(self._column(j)) for j in range(self.shape[1])], axis=1)

    def learn_categories(self, indices: list[int]) -> Categories:
        """Number each column's values in sorted order; beyond the limit, the rarest share one."""
        categories = {}
        for j in indices:
            values, codes = _factorise(self._column(j))
            counts = np.bincount(codes, minlength=len(values))
            known = [i for i in range(len(values)) if values[i] is not None]
            known.sort(
                key=lambda i: (
                    not isinstance(values[i], Real),
                    values[i] if isinstance(values[i], Real) else str(values[i]),
                )
            )
            if len(known) > MAX_CATEGORIES:
                known.sort(key=lambda i: -counts[i])
            categories[j] = {
                values[i]: min(number, MAX_CATEGORIES - 1) for number, i in enumerate(known)
            }
        return categories

    def matrix(self, categories: Categories) -> Array:
        """Return numbers where the input lies. They may be its own memory."""
        if not categories and self._frame is None and not self._holds_objects():
            return self._array
        if (
            not categories
            and self._frame is not None
            and all(t.is_float() or t.is_integer() for t in set(self._frame.schema.values()))
        ):
            return real_array(self._frame.to_native(), "`X`")
        if is_on_gpu(self._array):
            backend = home_of([self._array])
            with backend.activate():
                out = backend.xp.asarray(backend.to_float64(self._array), copy=True)
                for j, numbers in categories.items():
                    out[:, j] = backend.from_host(self._encoded(j, numbers))
                return out
        out = np.empty(self.shape)
        for j, name in enumerate(self.names):
            out[:, j] = (
                self._encoded(j, categories[j])
                if j in categories
                else _numbers(self._column(j), name)
            )
        return out

    def _encoded(self, j: int, numbers: dict[Any, int]) -> np.ndarray:
        values, codes = _factorise(self._column(j))
        kinds = [{isinstance(v, str) for v in some if v is not None} for some in (values, numbers)]
        if all(kinds) and not kinds[0] & kinds[1]:
            raise TypeError(
                f"Column {self.names[j]!r} of `X` has strings where the forest was fitted on "
                "numbers, or the reverse, so no category would match. Give it the type it had."
            )
        return np.array([numbers.get(value, np.nan) for value in values], float)[codes]


def _as_matrix(X: Any) -> Array:
    if is_on_gpu(X):
        if X.ndim != 2:
            raise ValueError(
                f"`X` must have rows and columns, not shape {X.shape}. Reshape your data."
            )
        return real_array(X, "`X`")
    if hasattr(X, "toarray"):
        raise TypeError("`X` is sparse, and forests need dense data. Pass `X.toarray()`.")
    if np.ma.is_masked(X):
        raise ValueError("`X` has masked values. Pass `X.filled(np.nan)` to treat them as missing.")
    array = np.asarray(X := on_host(X))
    if array.dtype.kind in "SU" and not isinstance(X, np.ndarray):
        array = np.array(X, object)  # keeps the numbers in rows that also have strings
    if array.ndim != 2 or array.size == 0 or array.dtype.kind == "c":
        check_array(array, dtype=None, ensure_all_finite=False, input_name="X")  # raises
    return array if array.dtype.kind in "OSUT" else real_array(array, "`X`")


def _has_strings(column: np.ndarray) -> bool:
    if column.dtype.kind != "O":
        raise TypeError(
            "`X` is an array of strings, in which numbers cannot be told from categories. Pass a "
            "data frame, or an array of dtype object."
        )
    return any(issubclass(kind, str) for kind in set(map(type, column)))


def _numbers(column: np.ndarray, name: Any) -> np.ndarray:
    try:
        return real_array(column, f"Column {name!r} of `X`")
    except TypeError as error:
        raise TypeError(
            f"{error} Each argument must be a string in a categorical column, or a number."
        ) from error


def plain_value(value: Any) -> Any:
    """Return a category as a value that can be saved. Those of `pandas.cut` become their text."""
    if type(value).__name__ == "Interval":
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _factorise(column: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, with None for missing ones, and each row's place among them."""
    if column.dtype.kind == "O":
        places: dict[Any, int] = dict.fromkeys(cells := column.tolist(), 0)
        places = {value: place for place, value in enumerate(places)}
        codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        distinct = np.fromiter(places, object, len(places))
    else:
        codes = np.searchsorted(distinct := np.unique(column), column)
    values = list(map(plain_value, distinct))
    return [
        None if missing else v for v, missing in zip(values, is_missing(distinct), strict=True)
    ], codes


def require_no_infinity(X: Array, runner: Runner) -> None:
    xp, flags = runner.backend.xp, []
    if xp.isdtype(X.dtype, "real floating"):
        batch = runner.backend.batch_size(X.shape[1], X.shape[1])
        runner.run(
            lambda start, stop: flags.append(xp.any(xp.isinf(X[start:stop, :]))), X.shape[0], batch
        )
    if any(map(bool, flags)):
        raise ValueError(
            "`X` contains infinity. Replace it with a large number, or with NaN if it is missing."
        )


def checksum(X: Array, runner: Runner) -> str:
    """Return a digest of a matrix, the same for any dtype, layout and device."""
    backend, xp = runner.backend, runner.backend.xp
    factors = backend.from_host(np.random.PCG64(0).random_raw(X.shape[1]).view(np.int64) | 1)
    digests = backend.empty(X.shape[0], "int64")

    def digest_rows(start: int, stop: int) -> None:
        block = backend.to_float64(X[start:stop, :])
        bits = backend.bits(xp.where(xp.isnan(block), np.inf, block + 0.0))
        bits ^= bits >> 32
        bits *= factors
        digests[start:stop] = xp.sum(bits, axis=1)

    runner.run(digest_rows, X.shape[0], backend.batch_size(X.shape[1], 16 * X.shape[1]))
    return hashlib.sha256(backend.to_host(digests).tobytes()).hexdigest()
