"""Take what the user's functions return, or raise."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
