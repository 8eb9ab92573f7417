"""Results that have a row for each output of a statistic."""

from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, on_host

from .tables import Tabular


class ByOutput(Tabular):
    statistic: Any
    _labels: list[Any] | None

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per output, under the outputs' names."""
        import pandas as pd

        shape = tuple(self.statistic.shape)
        index: Any = self._labels
        if len(shape) > 1:
            index = pd.MultiIndex.from_tuples(self._labels or list(np.ndindex(shape)))
        return pd.DataFrame(self._table(), index=index)

    @property
    def _names(self) -> list[Any]:
        places = np.ndindex(*self.statistic.shape)
        return self._labels or [", ".join(map(str, place)) for place in places]

    @property
    def _texts(self) -> list[str]:
        return [", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in self._names]

    def _place(self, output: Any) -> int:
        """Find an output by its name or its position."""
        names = self._names
        place = names.index(output) if output in names else output or 0
        if place not in range(len(names)):
            raise ValueError(f"`output` must be one of {names[:5]}, or a position; not {output!r}.")
        return place


def flat(array: Array) -> np.ndarray:
    return np.ravel(on_host(array))


def deliver(values: np.ndarray, shape: tuple[int, ...], home: Backend) -> Array:
    """Return host values in the statistic's shape and the input's array type."""
    return home.from_host(values.reshape(shape).copy())[() if not shape else ...]
