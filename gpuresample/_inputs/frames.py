"""Data frames of any library that narwhals knows."""

from typing import Any

import numpy as np


def as_frame(value: Any) -> Any:
    """Return a narwhals frame around a data frame, and None for anything else."""
    if hasattr(type(value), "collect"):
        raise TypeError("A lazy frame has no rows yet. Call `.collect()` on it first.")
    if not hasattr(value, "columns"):  # spares array users the import
        return None
    import narwhals

    try:
        frame = narwhals.from_native(value, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError("The data frame repeats a column name. Make the names unique.") from error
    return frame if isinstance(frame, narwhals.DataFrame) else None


def labels_of(value: Any) -> list[Any] | None:
    """Return a frame's column names or a pandas Series' index."""
    if (frame := as_frame(value)) is not None:
        return list(frame.columns)
    return list(value.index) if hasattr(value, "iloc") else None


def frame_values(frame: Any, name: str) -> np.ndarray:
    """Return a frame's cells, refusing columns that a joint dtype would turn into numbers."""
    import narwhals

    schema = frame.schema
    for column, dtype in schema.items():
        if not (dtype.is_numeric() or dtype in (narwhals.Boolean, narwhals.Object)):
            raise TypeError(
                f"{name} must hold real numbers, but its column {column!r} is {dtype}. "
                "Select the numeric columns, or convert this one."
            )
    # pandas would join booleans and numbers as Python objects, cell by cell.
    is_mixed = narwhals.Boolean in schema.values() and len(dtypes := set(schema.values())) > 1
    if is_mixed and narwhals.Object not in dtypes and frame.implementation.is_pandas():
        return frame.to_native().to_numpy(np.float64, na_value=np.nan)
    return np.asarray(frame.to_native())


def as_series(value: Any) -> Any:
    """Return a narwhals series around a pandas or polars one, and None for anything else."""
    if type(value).__name__ != "Series":
        return None
    import narwhals

    return narwhals.from_native(value, series_only=True)


def take_rows(frame: Any, rows: np.ndarray) -> Any:
    """Return these rows of a narwhals frame or series, with their dtypes and index labels."""
    return frame[rows]


def with_column(frame: Any, name: Any, values: Any) -> Any:
    import narwhals

    if frame.implementation.is_pandas():  # by position, since its index may repeat labels
        (native := frame.to_native().copy(deep=False))[name] = values
        return narwhals.from_native(native)
    return frame.with_columns(narwhals.new_series(name, values, backend=frame.implementation))
