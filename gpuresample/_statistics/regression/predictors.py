"""What `ols` and `logistic` read: numbers, categories as dummies, and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, host
from gpuresample._inputs.arrays import real_array
from gpuresample._inputs.frames import as_frame, as_series
from gpuresample._inputs.labels import category_order, encode

from ..base import Statistic
from ..sample import Reading, Sample, finite_numbers


@dataclass(repr=False)
class Regression(Statistic):
    intercept: bool
    row_weights: Any
    n_samples = 2
    reading = Reading.TABLES

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        n_data = len(samples) - (self.row_weights is not None)
        return super().streams(samples[:n_data], paired)[:1] * len(samples)

    def encoded(self, first: Any, name: str) -> tuple[Any, list[Any] | None]:
        """Give each level of a column of words or categories a dummy, but for the first."""
        series = as_series(first)
        if (
            frame := as_frame(first)
            if series is None
            else series.alias(series.name or "x0").to_frame()
        ) is None:
            return first, None
        levels = {
            own.name: _levels(own, name) for own in frame.iter_columns() if _is_categorical(own)
        }
        if not levels:
            return first, None
        width = frame.shape[1] + sum(len(labels) for labels, _ in levels.values())
        host.require_memory(16 * len(frame) * width, f"The dummies of {name}", "Merge rare levels.")
        columns, names = [], []
        for own in frame.iter_columns():
            if own.name not in levels:
                columns.append(real_array(own.to_frame().to_native(), name))
                names.append(own.name)
                continue
            labels, codes = levels[own.name]
            # With no intercept, the first such column's dummies take its place.
            skipped = int(self.intercept or own.name != next(iter(levels)))
            dummies = codes[:, None] == np.arange(skipped, len(labels))
            columns.append(np.where(codes[:, None] < 0, np.nan, dummies))
            names += [f"{own.name}[{label}]" for label in labels[skipped:]]
        return np.hstack(columns), names

    def _weights(self, samples: list[Sample], backend: Backend) -> Array | None:
        """Return the rows' weights as a column with the mean 1, if there are any."""
        if self.row_weights is None:
            return None
        xp, weights = backend.xp, finite_numbers(samples[2].vector, "`weights`", backend)
        if xp.any(weights < 0) or not xp.any(weights > 0):
            raise ValueError("`weights` must not be negative, or all zero.")
        weights = weights / xp.max(weights)
        return (weights / xp.mean(weights))[:, None]


def _is_categorical(series: Any) -> bool:
    import narwhals as nw

    if series.dtype == nw.Object:
        return any(isinstance(cell, str) for cell in series.to_list())
    return series.dtype in (nw.String, nw.Categorical, nw.Enum)


def _levels(series: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """Return the levels that occur, in a categorical's own order or else sorted, and the codes."""
    name, cells = f"Column {series.name!r} of {name}", np.array(series.to_list(), object)
    distinct, codes = encode(cells, name, allow_missing=True)
    if 2 * len(distinct) > max(len(codes), 40):
        raise ValueError(
            f"{name} has {len(distinct):,} levels in {len(codes):,} rows, and each would get a "
            "coefficient. Convert it to numbers, or drop it."
        )
    places = {
        level: place for place, level in enumerate(category_order(series.to_native()) or distinct)
    }
    order = np.argsort([places[level] for level in distinct])
    return distinct[order].tolist(), np.where(codes < 0, -1, np.argsort(order)[codes])
