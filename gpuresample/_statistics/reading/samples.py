"""Read `data` as SciPy does: samples that broadcast, apart from the axis of observations."""

from collections.abc import ValuesView
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import home_of, is_on_gpu, on_host
from gpuresample._inputs.arrays import real_array
from gpuresample._inputs.frames import as_frame, as_series
from gpuresample._inputs.labels import as_labels

from ..base import Statistic
from ..sample import Reading, Sample, require_drawable


def read_samples(
    data: Any, axis: int, statistic: Statistic, label_columns: dict[str, str], columns: Any = None
) -> tuple[list[Sample], list[Any]]:
    """Return the checked samples, left on their devices, and the frame or None behind each.

    ``columns`` picks the samples from a lone frame, as `Member.columns` does.
    """
    parts, reading, weights = _split(data), statistic.reading, statistic.row_weights
    sources = {name: as_frame(part) for name, part in parts.items()}
    if isinstance(weights, str):
        label_columns = label_columns | {weights: "weights"}
        weights = named_column(weights, "`weights`", list(sources.values()))
    if columns is not None:
        parts, label_columns = _picked(list(sources.values()), columns), {}
        (whole,), sources = sources.values(), {name: as_frame(part) for name, part in parts.items()}
    keeps_frames = reading in (Reading.FRAMES, Reading.ROWS)
    if not keeps_frames:
        parts, sources = _data_columns(parts, sources, label_columns, statistic)
    new_names, own = {}, getattr(statistic, "statistic", statistic)
    for name in list(parts)[:: own.n_samples or len(parts)]:
        parts[name], new_names[name] = own.encoded(parts[name], name)
    frames = {name: as_frame(part) for name, part in parts.items()}
    names = [frame.columns for frame in frames.values() if frame is not None and not keeps_frames]
    if any(other != names[0] and set(other) == set(names[0]) for other in names):
        raise ValueError(
            "The frames in `data` have the same columns in different orders, and columns are "
            "matched by position. Reorder them alike."
        )
    arrays = {}
    if reading in (Reading.COLUMNS, Reading.FRAMES):
        plain = [name for name in parts if frames[name] is None or not keeps_frames]
        # The user's own function may take a vector of labels, which stays as it is.
        read = _table if statistic.is_callable else real_array
        arrays = {name: read(parts[name], name) for name in plain}
        arrays = {name: x for name, x in arrays.items() if is_on_gpu(x) or x.dtype.kind in "biuf"}
        if any(array.ndim == 1 for array in arrays.values()):  # so is a frame of one column
            lone = [
                name for name in arrays if frames[name] is not None and frames[name].shape[1] == 1
            ]
            arrays |= {name: arrays[name][:, 0] for name in lone}
        arrays = _aligned(arrays, axis)

    samples = []
    for name, frame in frames.items():
        if name in arrays:
            values = arrays[name]
        else:
            is_table = reading is Reading.TABLES
            values = (
                _table(parts[name], name, own.takes_classes)
                if is_table
                else _whole(parts[name], name)
            )
            if axis not in (0, -len(values.shape)):
                raise ValueError(f"`axis` must be 0 when `statistic` gets whole rows, not {axis}.")
        is_whole = reading is not Reading.TABLES and name not in arrays
        is_named = frame is not None and values.shape[1:] == frame.shape[1:] and axis % 2 == 0
        column_names = frame.columns if is_named and not is_whole else new_names.get(name)
        sample = Sample(values, name, is_whole, column_names)
        if not values.shape or sample.n < 2:
            raise ValueError(
                f"{name} has {prod(values.shape[:1])} observation(s) along axis {axis}; "
                "resampling needs two or more. Check the data and `axis`."
            )
        if sample.size == 0:
            raise ValueError(f"{name} has no columns. Pass at least one.")
        require_drawable(sample.n, f"The length of {name}")
        samples.append(sample)
    behind = list(sources.values()) if columns is None else [whole] * len(samples)
    if weights is None:
        return samples, behind
    if (weights := real_array(weights, "`weights`")).shape != (samples[0].n,):
        raise ValueError(
            f"`weights` has shape {weights.shape}. Give one for each of the {samples[0].n:,} rows."
        )
    return [*samples, Sample(weights, "`weights`")], [*behind, None]


def named_column(column: Any, argument: str, frames: list[Any]) -> Any:
    for frame in frames:
        if frame is not None and column in frame.columns:
            return frame.get_column(column).to_native()
    raise ValueError(f"{argument} is {column!r}, but `data` has no data frame with that column.")


def _picked(frames: list[Any], columns: Any) -> dict[str, Any]:
    if len(frames) > 1 or frames[0] is None:
        raise ValueError(f"`statistic` names the columns {columns!r}, so `data` must be one frame.")
    parts, several = {}, isinstance(columns, tuple)
    for place, own in enumerate(columns if several else [columns]):
        listed = isinstance(own, list)
        found = [
            named_column(name, "A column of `statistic`", frames)
            for name in (own if listed else [own])
        ]
        name = f"Sample {place} ({own!r})" if several else f"`data[{own!r}]`"
        parts[name] = frames[0].select(own).to_native() if listed else found[0]
    return parts


def _data_columns(
    parts: dict[str, Any],
    frames: dict[str, Any],
    label_columns: dict[str, str],
    statistic: Statistic,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Drop the columns that have a role as labels. A lone frame's may be several samples."""
    kept = dict(parts)
    for name, frame in frames.items():
        if frame is None:
            continue
        names = [column for column in frame.columns if column not in label_columns]
        n_samples = statistic.samples_in_a_frame(len(names)) if len(parts) == 1 else None
        if n_samples is not None and n_samples > 1:
            # Strata, such as true classes, may be data too. Ids never are.
            pair = [c for c in frame.columns if label_columns.get(c, "strata") == "strata"]
            if len(pair := names if len(names) == n_samples else pair) != n_samples:
                raise ValueError(
                    f"`statistic` takes 2 samples, but the data columns of {name} are "
                    f"{names[:9]}. Keep exactly two, or pass `(x, y)`."
                )
            split = {f"Column {c!r} of {name}": frame.get_column(c).to_native() for c in pair}
            return split, dict.fromkeys(split, frame)
        if not names:
            raise ValueError(f"{name} has no columns but the labels. Pass at least one.")
        if len(names) < len(frame.columns):
            kept[name] = frame.drop(set(label_columns) & set(frame.columns)).to_native()
    return kept, frames


def _table(part: Any, name: str, takes_matrix: bool = False) -> Any:
    """Return numbers, or else strings."""
    try:
        return real_array(part, name)
    except TypeError:
        labels = as_labels(on_host(part))
        is_plain = labels.ndim == 1 or (takes_matrix and labels.ndim == 2)
        if not is_plain or not any(isinstance(x, str | bytes) for x in labels.flat):
            raise
        return labels


def _whole(part: Any, name: str) -> Any:
    if (wrapped := as_frame(part)) is not None or (wrapped := as_series(part)) is not None:
        return wrapped
    if hasattr(part, "tocsr"):
        return part.tocsr()
    return part if is_on_gpu(part) else as_labels(part)


def _split(data: Any) -> dict[str, Any]:
    """Name each sample in ``data``."""
    if isinstance(data, list | tuple | ValuesView):
        data = list(data)
        first = data[0] if data else 0
        first = first if is_on_gpu(first) else on_host(first)
        if getattr(first, "ndim", 0) or (np.iterable(first) and not isinstance(first, str | bytes)):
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
    if not arrays:
        return arrays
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
