"""Read X as a matrix of numbers, in which a category is its number and anything missing is NaN."""

import re
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from gpuresample._backend import Array, home_of, host, is_on_gpu, move, on_host
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import real_array
from gpuresample._inputs.frames import as_frame
from gpuresample._inputs.labels import category_order, factorise, is_missing

from ..layout import MAX_CATEGORIES, MAX_COLUMNS
from .text_columns import parsed_numbers, spells_numbers

#: For each categorical column's index, its values and their numbers.
Categories = dict[int, dict[Any, int]]
# A column holds names or ids if this share of its rows have a level of their own.
_NAMES_SHARE = 0.8


def split_as_sets(categories: Categories, ordinal: list[int]) -> list[int]:
    """List the columns whose levels have no order. The others are split by their numbers."""
    return sorted(categories.keys() - set(ordinal))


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

    def of_labels(self, declared: set[int]) -> list[int]:
        """List the declared columns, those of a categorical dtype, and those of words."""
        typed: set[int] = set()
        texts: Any = range(self.shape[1]) if self._holds_objects() else ()
        if self._frame is not None:
            import narwhals as nw

            dtypes = list(enumerate(self._dtypes))
            typed = {j for j, dtype in dtypes if dtype in (nw.Categorical, nw.Enum)}
            texts = [j for j, dtype in dtypes if dtype in (nw.String, nw.Object)]
        words = {
            j
            for j in texts
            if j not in declared
            and _has_strings(column := self._column(j))
            and not spells_numbers(*_plain_levels(column), self.names[j])
        }
        return sorted(declared | typed | words)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self._frame.schema.values())

    @cached_property
    def _series(self) -> list[Any]:
        """All at once, since finding one by its position takes time in the number of columns."""
        return list(self._frame.iter_columns())

    def _is_all_numbers(self) -> bool:
        import narwhals as nw

        return all(t.is_float() or t.is_integer() or t == nw.Boolean for t in set(self._dtypes))

    def _holds_objects(self) -> bool:
        return isinstance(self._array, np.ndarray) and self._array.dtype.kind == "O"

    def _require_dense(self) -> None:
        if issparse(self._array):
            raise TypeError("`X` is sparse, so it can have no categories. Pass `X.toarray()`.")

    def _column(self, j: int) -> np.ndarray:
        self._require_dense()
        if self._frame is None:
            return move(self._array[:, j], host)
        series = self._series[j]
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

    def learn_categories(
        self, indices: list[int], declared: set[int]
    ) -> tuple[Categories, list[int]]:
        """Number each column's levels, and list the columns that are split by those numbers.

        These are the ordered ones that are not ``declared`` sets, and those with too many levels
        for a set.
        """
        categories, ordinal = {}, []
        for j in indices:
            order = None if j in declared else self._own_order(j)
            categories[j] = _numbered(self._column(j), self._levels(j)) if order is None else order
            if order is not None or max(categories[j].values(), default=0) >= MAX_CATEGORIES:
                ordinal.append(j)
        return categories, ordinal

    def _levels(self, j: int) -> dict[Any, int]:
        """Return the codes of a pandas categorical's or a polars enum's levels, seen or not."""
        levels = None if self._frame is None else category_order(self._series[j].to_native())
        return {plain_value(level): number for number, level in enumerate(levels or ())}

    def _own_order(self, j: int) -> dict[Any, int] | None:
        levels = self._levels(j)
        return (
            levels
            if levels and getattr(self._series[j].to_native().dtype, "ordered", True)
            else None
        )

    def require_order(self, names: list[str] | None) -> None:
        """scikit-learn compares only names that are strings."""
        if names and (own := self.text_names) and own != names and sorted(own) == sorted(names):
            raise ValueError(
                f"The columns of `X` are {own[:9]}, but they were {names[:9]} in the fit. Pass "
                "them in the same order."
            )

    @property
    def text_names(self) -> list[str] | None:
        return None if self._frame is None else list(map(str, self.names))

    def matrix(self, categories: Categories) -> Array:
        """Return numbers where the input lies. They may be its own memory."""
        if not categories and self._frame is None and not self._holds_objects():
            return self._array
        if not categories and self._frame is not None and self._is_all_numbers():
            return real_array(self._frame.to_native(), "`X`")
        if is_on_gpu(self._array):
            backend = home_of([self._array])
            with backend.activate():
                out = backend.xp.asarray(backend.to_float64(self._array), copy=True)
                for j, numbers in categories.items():
                    out[:, j] = backend.from_host(self._encoded(j, numbers))
                return out
        self._require_dense()
        out = np.empty(self.shape)
        for j, name in enumerate(self.names):
            out[:, j] = (
                self._encoded(j, categories[j])
                if j in categories
                else _numbers(self._column(j), name)
            )
        return out

    def _encoded(self, j: int, numbers: dict[Any, int]) -> np.ndarray:
        values, codes = _plain_levels(self._column(j))
        kinds = [{isinstance(v, str) for v in some if v is not None} for some in (values, numbers)]
        if all(kinds) and not kinds[0] & kinds[1]:
            raise TypeError(
                f"Column {self.names[j]!r} of `X` has strings where the forest was fitted on "
                "numbers, or the reverse, so no category would match. Give it the type it had."
            )
        if unknown := [value for value in values if value is not None and value not in numbers]:
            is_alone = len(unknown) == sum(value is not None for value in values)
            _warn_of_unknown(self.names[j], unknown, numbers, is_alone)
        return np.array([numbers.get(value, np.nan) for value in values], float)[codes]


def _naturally(value: Any) -> tuple[bool, Any]:
    """Sort numbers first, and "L9" before "L10"."""
    if isinstance(value, Real):
        return False, value
    return True, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(value))


def _numbered(column: np.ndarray, own_codes: dict[Any, int]) -> dict[Any, int]:
    """Number a column's levels in sorted order or, if they are many, in that of their own codes.

    In a column of names or ids, those that occur once share the last number. A split could use them
    only to pick out single rows.
    """
    values, codes = _plain_levels(column)
    counts = np.bincount(codes, minlength=len(values))
    known = sorted(
        (i for i, value in enumerate(values) if value is not None),
        key=lambda i: (False, values[i]) if isinstance(values[i], Real) else (True, str(values[i])),
    )
    if len(known) > MAX_CATEGORIES:
        known.sort(key=lambda i: own_codes[values[i]] if own_codes else _naturally(values[i]))
    once = counts[known] == 1
    if len(known) <= MAX_CATEGORIES or once.sum() < _NAMES_SHARE * counts[known].sum():
        return {values[i]: number for number, i in enumerate(known)}
    known.sort(key=lambda i: counts[i] == 1)
    last = len(known) - int(once.sum())
    return {values[i]: min(number, last) for number, i in enumerate(known)}


def _warn_of_unknown(
    name: Any, unknown: list[Any], numbers: dict[Any, int], is_alone: bool
) -> None:
    """New levels are normal, unless they are all that there is or are old ones spelt otherwise."""
    holds_names = len(numbers) > 1 + next(reversed(numbers.values()), 0)  # which are always new
    if holds_names and not is_alone:
        return
    spellings = {str(level).strip().casefold(): level for level in numbers}
    twins = ((new, spellings.get(str(new).strip().casefold())) for new in unknown)
    new, old = next((pair for pair in twins if pair[1] is not None), (unknown[0], None))
    if old is not None or (is_alone and numbers and not holds_names):
        found = (
            f"has the level {new!r:.60}, where the fit had {old!r:.60}"
            if old is not None
            else f"has none of the levels of the fit, but others such as {new!r:.60}"
        )
        warnings.warn(
            f"Column {name!r} of `X` {found}. Unknown levels count as missing.", stacklevel=2
        )


def _canonical(X: Any) -> Any:
    """Return a float64 copy by rows, with no cell listed twice and no zero listed at all."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"A sparse `X` must be a matrix of real numbers, not {X!r}.")
    matrix = csr_array(X, copy=True)
    matrix.check_format()  # kernels do not check its indices
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.astype(np.float64, copy=False)


def _as_matrix(X: Any) -> Array:
    if is_on_gpu(X):
        if X.ndim != 2:
            raise ValueError(
                f"`X` must have rows and columns, not shape {X.shape}. Reshape your data."
            )
        return real_array(X, "`X`")
    if issparse(X):
        return _canonical(X)
    if np.ma.is_masked(X):
        raise ValueError("`X` has masked values. Pass `X.filled(np.nan)` to treat them as missing.")
    array = np.asarray(X := on_host(X))
    if array.dtype.kind in "UT":
        array = np.array(X, object)  # keeps the numbers in a list's rows that also have strings
    if array.ndim != 2 or array.size == 0 or array.dtype.kind == "c":
        check_array(array, dtype=None, ensure_all_finite=False, input_name="X")  # raises
    return array if array.dtype.kind == "O" else real_array(array, "`X`")


def _has_strings(column: np.ndarray) -> bool:
    return column.dtype.kind in "UT" or any(
        issubclass(kind, str) for kind in set(map(type, column))
    )


def _numbers(column: np.ndarray, name: Any) -> np.ndarray:
    if column.dtype.kind in "OUT" and _has_strings(column):
        return parsed_numbers(*_plain_levels(column), name)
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


def _plain_levels(column: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, with None for missing ones, and each row's place among them."""
    distinct, codes = factorise(column)
    values = list(map(plain_value, distinct))
    return [
        None if missing else v for v, missing in zip(values, is_missing(distinct), strict=True)
    ], codes
