"""Write imputed values into a copy of the user's own kind of table."""

from typing import Any

import numpy as np

from gpuresample._inputs.frames import as_frame

from ..inputs.columns import Categories, plain_value


def boolean_columns(X: Any) -> list[int]:
    """Find them at fit, since a later batch may hold nothing but their gaps."""
    if (frame := as_frame(X)) is None:
        return []
    firsts = [next(iter(column.drop_nulls()[:1]), None) for column in frame.iter_columns()]
    return [j for j, first in enumerate(firsts) if isinstance(first, bool | np.bool_)]


def filled_like(
    X: Any, table: np.ndarray, is_missing: np.ndarray, categories: Categories, booleans: list[int]
) -> Any:
    """Return X with the table's values in its missing cells. No other cell passes through it."""
    fills = {}
    for j in np.flatnonzero(is_missing.any(axis=0)).tolist():
        (rows,) = np.nonzero(is_missing[:, j])
        values = table[rows, j]
        if j in categories and not categories[j]:
            continue  # the fit saw no level to fill in
        if j in categories:  # which are listed in the order of their numbers
            values = np.fromiter(categories[j], object)[values.astype(int)]
        elif j in booleans:
            values = values > 0.5
        fills[j] = rows, values
    if (frame := as_frame(X)) is None:
        array = np.array(X)
        if array.dtype.kind not in "biuf":
            array = np.array(X, object if categories or isinstance(X, np.ndarray) else float)
        for j, (rows, values) in fills.items():
            array[rows, j] = values
        return array
    if frame.implementation.is_pandas():
        out = X.copy()
        for j, (rows, values) in fills.items():
            out.isetitem(j, _filled_in_pandas(X.iloc[:, j], rows, values))
        return out
    columns = [
        _filled_series(one, *fills[j]) for j, one in enumerate(frame.iter_columns()) if j in fills
    ]
    return frame.with_columns(columns).to_native()


def _as_whole_or_not(values: np.ndarray, is_boolean: bool, largest_integer: int | None) -> Any:
    """Booleans get the majority. Integers become floats, unless that would change one of them."""
    if values.dtype.kind != "f":
        return values
    if is_boolean:
        return values > 0.5
    is_too_large = largest_integer is not None and largest_integer > 2**53
    return np.array([int(value) for value in values], object) if is_too_large else values


def _filled_in_pandas(column: Any, rows: np.ndarray, values: np.ndarray) -> Any:
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        own = {plain_value(level): level for level in column.cat.categories}
        column = column.cat.add_categories([v for v in dict.fromkeys(values) if v not in own])
        values = np.fromiter((own.get(value, value) for value in values), object)
    else:
        kind, present = pd.api.types.infer_dtype(column), column.dropna()
        largest = max(map(abs, present.tolist()), default=0) if kind == "integer" else None
        values = _as_whole_or_not(values, kind == "boolean", largest)
        if values.dtype.kind == "f" and column.dtype.kind in "iu":
            column = column.astype("Float64")
        elif values.dtype.kind == "f" and kind == "string":  # text that spells numbers
            values = values.astype(str)
        elif present.empty and isinstance(values[0], str | np.bool_):
            column = column.astype(object)
    column = column.copy()
    column.iloc[rows] = pd.array(values.tolist(), column.dtype)
    return column


def _filled_series(column: Any, rows: np.ndarray, values: np.ndarray) -> Any:
    import narwhals as nw

    cells, dtype = np.fromiter(column.to_list(), object), column.dtype
    largest = max(map(abs, column.drop_nulls()), default=0) if dtype.is_integer() else None
    cells[rows] = values = _as_whole_or_not(values, dtype == nw.Boolean, largest)
    if values.dtype.kind == "f" and dtype == nw.String and column.count():  # numbers as text
        cells[rows] = values.astype(str).tolist()
    elif values.dtype.kind == "f" and not dtype.is_float():
        cells, dtype = cells.astype(float), nw.Float64
    filled = nw.new_series(column.name, cells.tolist(), backend=column.implementation)
    return filled if dtype == nw.Unknown else filled.cast(dtype)
