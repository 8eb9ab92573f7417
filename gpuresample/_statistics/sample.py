"""A sample, and checks of its values."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, home_of, on_host
from gpuresample._draws.philox import MAX_COUNT
from gpuresample._inputs.arrays import as_float64, finite_range, real_array
from gpuresample._inputs.frames import take_rows
from gpuresample._inputs.labels import is_missing

# A sparse matrix may have far more columns than could be made dense.
_SPARSE_COLUMNS = 64


class Reading(Enum):
    """How a statistic takes its samples."""

    #: As arrays of numbers that broadcast.
    COLUMNS = auto()
    #: The same, but a frame stays a frame.
    FRAMES = auto()
    #: As arrays of any shapes; a vector may hold labels.
    TABLES = auto()
    #: As they are.
    ROWS = auto()


@dataclass(frozen=True)
class Sample:
    """Observations on the first axis of an array, or the rows of what stays as the user gave it."""

    values: Any
    #: How errors refer to it.
    name: str
    is_whole: bool = False
    column_names: list[Any] | None = None
    #: Samples of the same stream are resampled together.
    stream: int = 0

    @property
    def n(self) -> int:
        return self.values.shape[0]

    @property
    def columns(self) -> tuple[int, ...]:
        return () if self.is_whole else tuple(self.values.shape[1:])

    @property
    def size(self) -> int:
        return prod(self.values.shape)

    @property
    def epsilon(self) -> float:
        """The relative rounding error of its least precise numbers."""
        dtypes = str(getattr(self.values, "schema", None) or self.values.dtype)
        return float(np.finfo(np.float32 if "float32" in dtypes.lower() else np.float64).eps)

    @property
    def vector(self) -> Array:
        if self.size != self.n:
            raise ValueError(
                f"{self.name} must hold one value per row, not have shape {self.values.shape}. "
                "Pass one column, such as `probabilities[:, 1]`."
            )
        return home_of([self.values]).xp.reshape(self.values, (-1,))

    @property
    def matrix(self) -> Array:
        if len(self.columns) > 1:
            raise ValueError(f"{self.name} must be a vector or a matrix, not {self.values.shape}.")
        return home_of([self.values]).xp.reshape(self.values, (self.n, -1))

    def take(self, rows: np.ndarray) -> Any:
        if hasattr(self.values, "to_native"):
            return take_rows(self.values, rows)
        with (home := home_of([self.values])).activate():
            return home.take_rows(self.values, rows)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows of the columns that hold numbers, as floats on the host."""
        values = self.take(rows)
        if hasattr(values, "to_native"):
            series = values.iter_columns() if hasattr(values, "iter_columns") else [values]
            columns = [one.to_numpy() for one in series]
            return (
                np.array([x for x in columns if x.dtype.kind in "biuf"], float)
                .reshape(-1, len(rows))
                .T
            )
        values = (
            values[:, :_SPARSE_COLUMNS].toarray() if hasattr(values, "toarray") else on_host(values)
        )
        values = values.reshape(len(rows), -1)
        return values.astype(float) if values.dtype.kind in "biuf" else np.empty((len(rows), 0))


def require_drawable(count: int, what: str) -> None:
    if count > MAX_COUNT:
        raise ValueError(f"{what} must be at most {MAX_COUNT:,}, not {count:,}.")


def missing_cells(sample: Sample) -> np.ndarray:
    """Return (rows, columns) flags on the host."""
    values = sample.values
    if hasattr(values, "to_native"):
        series = values.iter_columns() if hasattr(values, "iter_columns") else [values]
        return np.stack(
            [one.is_null().to_numpy() | is_missing(one.to_numpy()) for one in series], axis=1
        )
    if hasattr(values, "tocoo"):
        cells = values.tocoo()
        return np.isin(np.arange(sample.n), cells.row[is_missing(cells.data)])[:, None]
    values = np.asarray(on_host(values))
    return is_missing(values.ravel() if values.dtype.kind == "O" else values).reshape(sample.n, -1)


def present_cells(samples: list[Sample], backend: Backend) -> Array | None:
    """Return (rows, columns) flags, or None if there is no gap. All samples have the same gaps."""
    xp, sample = backend.xp, samples[0]
    present = ~xp.isnan(xp.reshape(as_float64(sample.values, backend), (sample.n, -1)))
    counts = backend.to_host(backend.reduce(xp.count_nonzero, present, 0))[0]
    if counts.min() < 2:
        column = (sample.column_names or range(len(counts)))[counts.argmin()]
        raise ValueError(f"Column {column!r} of {sample.name} has fewer than two values. Drop it.")
    return None if counts.min() == sample.n else present


def require_equal_lengths(samples: list[Sample]) -> None:
    if len({sample.n for sample in samples}) > 1:
        lengths = ", ".join(f"{sample.name} has {sample.n}" for sample in samples)
        raise ValueError(
            f"Paired samples must have the same length along `axis`, but {lengths}. "
            "Keep only the rows that all of them have."
        )


def checked_range(values: Array, name: str, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    return finite_range(values, name, backend, 'leave NaN out with `nan_policy="omit"`')


def finite_numbers(values: Any, name: str, backend: Backend) -> Array:
    """Return checked float64 values on the device. They may be the caller's own memory."""
    numbers = as_float64(real_array(values, name), backend)
    checked_range(numbers, name, backend)
    return numbers
