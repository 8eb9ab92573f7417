"""Read `data` as SciPy does: samples that broadcast, apart from the axis of observations."""

from collections.abc import ValuesView
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from .._backend import home_of
from .._inputs.arrays import real_array
from .._inputs.frames import as_frame
from .resamples import require_drawable


@dataclass(frozen=True)
class Sample:
    """An array with observations on its first axis, or a frame that stays one."""

    values: Any
    #: How errors refer to it.
    name: str
    is_frame: bool = False
    column_names: list[Any] | None = None

    @property
    def n(self) -> int:
        return self.values.shape[0]

    @property
    def columns(self) -> tuple[int, ...]:
        return () if self.is_frame else tuple(self.values.shape[1:])

    @property
    def size(self) -> int:
        return prod(self.values.shape)


def read_samples(data: Any, axis: int, *, keep_frames: bool) -> list[Sample]:
    """Check the samples, and leave them on the devices where they lie."""
    parts = _split(data)
    frames = {name: as_frame(part) for name, part in parts.items()}
    names = [frame.columns for frame in frames.values() if frame is not None and not keep_frames]
    if any(other != names[0] and set(other) == set(names[0]) for other in names):
        raise ValueError(
            "The frames in `data` have the same columns in different orders, and columns are "
            "matched by position. Reorder them alike."
        )
    arrays = {
        name: real_array(part, name)
        for name, part in parts.items()
        if frames[name] is None or not keep_frames
    }
    arrays = _aligned(arrays, axis) if arrays else {}

    samples = []
    for name, frame in frames.items():
        if name in arrays:
            values = arrays[name]
            by_column = frame is not None and values.shape[1:] == frame.shape[1:] and axis % 2 == 0
            sample = Sample(values, name, column_names=frame.columns if by_column else None)
        elif axis in (0, -2):
            sample = Sample(frame, name, is_frame=True)
        else:
            raise ValueError(f"`axis` must be 0 when `statistic` gets a data frame, not {axis}.")
        if sample.n < 2:
            raise ValueError(
                f"{name} has {sample.n} observation(s) along axis {axis}; the bootstrap needs two "
                "or more. Check the data and `axis`."
            )
        if sample.size == 0:
            raise ValueError(f"{name} has no columns. Pass at least one.")
        require_drawable(sample.n, f"The length of {name}")
        samples.append(sample)
    return samples


def _split(data: Any) -> dict[str, Any]:
    """Name each sample in ``data``."""
    if isinstance(data, list | tuple | ValuesView):
        data = list(data)
        if data and np.iterable(data[0]) and not isinstance(data[0], str | bytes):
            return {f"`data[{i}]`": part for i, part in enumerate(data)}
    elif as_frame(data) is None and getattr(data, "ndim", 1) > 1:
        raise ValueError(
            f"`data` is a bare array of shape {tuple(data.shape)}, which is ambiguous. Pass "
            "`(x,)` to treat it as one sample, or `tuple(x)` to treat each row as a sample."
        )
    return {"`data`": data}


def _aligned(arrays: dict[str, Any], axis: int) -> dict[str, Any]:
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(f"{name} is a single number. Pass an array of observations.")
    ndim = max(array.ndim for array in arrays.values())
    if not -ndim <= axis < ndim:
        raise ValueError(f"`axis` is {axis}, but `data` has only {ndim} dimension(s).")
    if ndim == 1:
        return arrays

    spaces = {name: home_of([array]).xp for name, array in arrays.items()}
    moved = {
        name: spaces[name].moveaxis(array[(None,) * (ndim - array.ndim) + (...,)], axis, 0)
        for name, array in arrays.items()
    }
    try:
        columns = np.broadcast_shapes(*(array.shape[1:] for array in moved.values()))
    except ValueError as error:
        shapes = ", ".join(str(tuple(array.shape)) for array in arrays.values())
        raise ValueError(
            f"The samples in `data` have shapes {shapes}, which must broadcast apart from `axis`."
        ) from error
    return {
        name: spaces[name].broadcast_to(array, (array.shape[0], *columns))
        for name, array in moved.items()
    }


def require_equal_lengths(samples: list[Sample]) -> None:
    if len({sample.n for sample in samples}) > 1:
        lengths = ", ".join(f"{sample.name} has {sample.n}" for sample in samples)
        raise ValueError(
            f"Paired samples must have the same length along `axis`, but {lengths}. "
            "Keep only the rows that all of them have."
        )
