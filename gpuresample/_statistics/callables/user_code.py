"""Take what the user's functions return, or raise."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, from_tensors, host, is_on_gpu, is_out_of_memory
from gpuresample._inputs.arrays import as_float64, real_array

from ..base import BoundStatistic, Resampling


@contextmanager
def explaining_device(source: str, backend: Backend) -> Iterator[None]:
    """Around the first call of a user's function: say so if it fails on a GPU's arrays."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        if backend is host:
            raise
        advice = (
            f"{source} got CuPy arrays, since the data lie on a GPU or the call's `device` names "
            'one. If it works only on NumPy arrays, pass `device="cpu"`.'
        )
        if type(error) is TypeError and re.search("cupy|NumPy array|ndarray", str(error)):
            raise TypeError(f"{advice} It raised: {error}") from error
        error.add_note(advice)
        raise


def returned_array(value: Any, backend: Backend, source: str) -> Array:
    """Return what a user's function returned as float64 on the backend."""
    if value is None:
        raise TypeError(f"{source} returned None. It must return a number or an array.")
    if _holds_gpu_arrays(value := from_tensors(value)):
        return backend.xp.stack([returned_array(part, backend, source) for part in value])
    return as_float64(real_array(value, f"What {source} returns"), backend)


class Keys:
    """Turns the dicts that a function returns into tuples, in the order of the first one's keys."""

    names: list[Any] | None = None

    def unpacked(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        self.names = self.names or list(value)
        if value.keys() != set(self.names):
            raise ValueError(
                f"`statistic` returned the keys {self.names} for the data, but {list(value)} for "
                "a resample. Return the same ones every time."
            )
        return tuple(value[name] for name in self.names)

    def labels(self, shape: tuple[int, ...], columns: list[Any] | None) -> list[Any] | None:
        if self.names is None or len(shape) == 1:
            return self.names
        inner = (
            [(name,) for name in columns] if columns and len(shape) == 2 else np.ndindex(shape[1:])
        )
        return [(name, *place) for name, place in product(self.names, inner)]


def _holds_gpu_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        is_on_gpu(part) or _holds_gpu_arrays(part) for part in value if not isinstance(part, float)
    )


def forgiving(
    compute: Callable[[int, int], Array],
    start: int,
    stop: int,
    bound: BoundStatistic,
    resampling: Resampling,
) -> Array:
    """Return ``compute(start, stop)``; with ``on_error="omit"``, NaN for each one that fails."""
    try:
        return compute(start, stop)
    except Exception as error:
        if not resampling.omits_errors or is_out_of_memory(error):
            raise
    if stop - start == 1:
        return resampling.backend.zeros((prod(bound.shape), 1)) + np.nan
    parts = [forgiving(compute, one, one + 1, bound, resampling) for one in range(start, stop)]
    return resampling.backend.xp.concat(parts, axis=1)
