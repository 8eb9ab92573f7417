"""A stand-in for a pandas or polars data frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .scalars import StandIn, Untraceable
from .vectors import Vector


class _PolarsSeries(Vector):
    def quantile(self, q: Any = 0.5, axis: int | None = None, **options: Any) -> Any:
        if self._is_series:
            raise Untraceable("it takes polars' quantile, which does not interpolate")
        return super().quantile(q, axis, **options)

    def median(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return self.to_numpy().quantile(0.5, axis)


def series_stand_in(series: Any, rows: Vector) -> Vector:
    """Take a narwhals series, and a vector of the rows that it has."""
    import narwhals as nw

    values, is_pandas = series.to_numpy(), series.implementation.is_pandas()
    is_number = series.dtype.is_numeric() or series.dtype == nw.Boolean
    has_gaps = series.null_count() or (values != values).any()
    # Only NaN in a plain pandas column of floats behaves as it does here.
    if has_gaps and not (
        is_pandas and is_number and isinstance(series.to_native().dtype, np.dtype)
    ):
        raise Untraceable(f"it reads the column {series.name!r}, which has nulls")
    # A comparison with dates or other objects converts its operand, in ways that NumPy's does not.
    if not is_number and (
        series.dtype.is_temporal() or set(map(type, values.tolist())) - {str, int}
    ):
        raise Untraceable(
            f"it reads the column {series.name!r}, which has neither numbers nor words"
        )
    values = (values if is_number else values.astype(object))[:, None]
    return (Vector if is_pandas else _PolarsSeries)(
        rows._source, values, rows._selected, None, True
    )


@dataclass(frozen=True, eq=False, repr=False)
class Frame(StandIn):
    #: A narwhals frame, and a vector of the rows that were selected.
    _frame: Any
    _rows: Vector

    __array__ = Vector.__array__

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Vector):
            return replace(self, _rows=self._rows[key])
        if isinstance(key, list) and all(name in self._frame.columns for name in key):
            return replace(self, _frame=self._frame.select(key))
        if not isinstance(key, str):
            raise Untraceable(
                f"it indexes a frame by {type(key).__name__}, not by a name or a mask"
            )
        return series_stand_in(self._frame.get_column(key), self._rows)

    filter = __getitem__

    def __getattr__(self, name: str) -> Any:
        is_column = not name.startswith("_") and name in self._frame.columns
        if is_column and not hasattr(type(self._frame.to_native()), name):
            return self[name]
        return super().__getattr__(name)

    @property
    def loc(self) -> "_Locator":
        return _Locator(self)

    @property
    def shape(self) -> tuple[Any, int]:
        return self._rows.size, self._frame.shape[1]

    def _vectors(self) -> list[Vector]:
        return [self[name] for name in self._frame.columns]


@dataclass(frozen=True)
class _Locator:
    frame: Frame

    def __getitem__(self, key: Any) -> Any:
        flags, *columns = key if isinstance(key, tuple) else (key,)
        if not isinstance(flags, Vector):
            raise Untraceable("it looks rows up by their labels")
        return self.frame[flags][columns[0]] if columns else self.frame[flags]
