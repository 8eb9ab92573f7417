"""Decide which rows form each stream, and by which plan they are drawn."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._backend import Backend, home_of, on_host
from .._inputs.labels import as_labels, category_order, row_codes
from .block_length import block_length
from .difference import Difference
from .estimator import Statistic
from .reading import read_samples
from .samples import Reading, Sample, missing_cells
from .schemes import Plan, Scheme, checked_scheme, with_block_length


@dataclass(frozen=True)
class Arrangement:
    samples: list[Sample]
    streams: list[int]
    #: One for each stream.
    plans: list[Plan]
    #: The labels in ``by`` of arms A and B.
    arms: tuple[Any, Any] | None
    #: Where the input lay.
    home: Backend


@dataclass(frozen=True)
class _Stream:
    """Samples that are resampled together, with a code per row for the scheme's labels."""

    samples: list[Sample]
    scheme: Scheme
    codes: dict[str, np.ndarray]

    def only(self, rows: np.ndarray) -> "_Stream":
        samples = [replace(sample, values=sample.take(rows)) for sample in self.samples]
        return _Stream(samples, self.scheme, {role: c[rows] for role, c in self.codes.items()})

    def plan(self, source: str) -> Plan:
        if (n := self.samples[0].n) < 2:
            raise ValueError(f"{source} leaves {n} row(s) of a sample; the bootstrap needs two.")
        scheme = with_block_length(self.scheme, partial(block_length, self.samples))
        return Plan.checked(scheme, n, self.codes)


def arrange(
    data: Any,
    statistic: Statistic,
    *,
    axis: int,
    paired: bool | None,
    scheme: Any,
    by: Any,
    omits_nan: bool,
) -> Arrangement:
    is_listed = isinstance(scheme, tuple | list)
    schemes = list(map(checked_scheme, scheme if is_listed else [scheme]))
    for one in schemes:
        statistic.require_scheme(one)
    labels = [(role, value) for one in schemes for role, (_, value) in one._labels().items()]
    n_samples = statistic.n_samples
    if by is not None:
        if not isinstance(statistic, Difference):
            raise ValueError("`by` makes two arms to compare. Pass `gr.stats.difference(stat)`.")
        if paired:
            raise ValueError("The arms that `by` makes are independent. Remove `paired=True`.")
        n_samples = statistic.statistic.n_samples
    names = {label: role for role, label in [*labels, ("by", by)] if isinstance(label, str)}
    samples = read_samples(data, axis, statistic.reading, names, n_samples)

    arms = None
    if by is not None and isinstance(statistic, Difference):
        statistic.statistic.streams(samples, paired=True)
        arms, rows = _arms(_column(by, "`by`", samples), samples[0].n)
        schemes = _one_each(schemes, is_listed, 2)
        parts = _split(samples, schemes, rows)
        streams = [0] * len(samples) + [1] * len(samples)
    else:
        streams = statistic.streams(samples, paired)
        n_streams = max(streams) + 1
        if n_streams > 1 and not is_listed and schemes[0]._labels():
            raise ValueError(
                "`scheme` has labels for one sample, but `data` has independent ones. Pass a "
                "tuple with a scheme for each, or `paired=True` if their rows belong together."
            )
        parts = [
            _labelled([s for s, own in zip(samples, streams, strict=True) if own == stream], one)
            for stream, one in enumerate(_one_each(schemes, is_listed, n_streams))
        ]
    if omits_nan:
        parts = [_without_gaps(part, statistic.reading) for part in parts]
    plans = [part.plan("`nan_policy`" if omits_nan else "`by`") for part in parts]
    home = home_of(sample.values for sample in samples)
    return Arrangement([s for part in parts for s in part.samples], streams, plans, arms, home)


def _one_each(schemes: list[Scheme], is_listed: bool, count: int) -> list[Scheme]:
    if is_listed and len(schemes) != count:
        raise ValueError(
            f"`scheme` lists {len(schemes)} scheme(s) for {count} independent sample(s) or arms."
        )
    return schemes if is_listed else schemes * count


def _column(labels: Any, name: str, samples: list[Sample]) -> Any:
    """Look a column's name up in the samples' frames."""
    if not isinstance(labels, str):
        return on_host(labels)
    for sample in samples:
        if sample.frame is not None and labels in sample.frame.columns:
            return sample.frame.get_column(labels).to_native()
    raise ValueError(f"{name} is {labels!r}, but `data` has no data frame with that column.")


def _labelled(samples: list[Sample], scheme: Scheme) -> _Stream:
    codes = {
        role: row_codes(_column(labels, name, samples), name, samples[0].n)[1]
        for role, (name, labels) in scheme._labels().items()
    }
    if "clusters" in codes and any(one.is_whole for one in samples):
        ids = _column(scheme._labels()["clusters"][1], "`groups`", samples)
        samples = [replace(one, id_columns=_id_columns(ids, one)) for one in samples]
    return _Stream(samples, scheme, codes)


def _id_columns(ids: Any, sample: Sample) -> tuple[Any, ...]:
    """Find the clusters' own column in a frame, whether it was given by name or by value."""
    columns = sample.values.iter_columns() if sample.is_whole and sample.frame is not None else ()
    equal = [
        column.name
        for column in columns
        if not column.null_count() and np.array_equal(column.to_numpy(), as_labels(ids))
    ]
    return (ids.name,) if getattr(ids, "name", None) in equal else tuple(equal[:1])


def _arms(by: Any, n: int) -> tuple[tuple[Any, Any], list[np.ndarray]]:
    """Return the labels and the rows of A and of the baseline B."""
    distinct, codes = row_codes(by, "`by`", n)
    if len(labels := distinct.tolist()) != 2:
        raise ValueError(f"`by` must have two values, but has {len(labels)}: {labels[:5]}.")
    order = category_order(by) or labels
    baseline = int(order.index(labels[0]) > order.index(labels[1]))
    rows = [np.flatnonzero(codes != baseline), np.flatnonzero(codes == baseline)]
    return (labels[1 - baseline], labels[baseline]), rows


def _split(samples: list[Sample], schemes: list[Scheme], rows: list[np.ndarray]) -> list[_Stream]:
    """A scheme's labels cover the whole table or, in a tuple of schemes, may cover its arm."""
    parts, is_shared = [], schemes[0] is schemes[1]
    whole = _labelled(samples, schemes[0]) if is_shared else None
    for scheme, own in zip(schemes, rows, strict=True):
        labels = [value for _, value in scheme._labels().values()]
        if whole is None and any(not isinstance(x, str) and len(x) == len(own) for x in labels):
            parts.append(_labelled(_Stream(samples, scheme, {}).only(own).samples, scheme))
            continue
        stream = whole or _labelled(samples, scheme)
        parts.append(stream.only(own))
        if (clusters := stream.codes.get("clusters")) is not None:
            inside = np.bincount(parts[-1].codes["clusters"])
            if ((inside > 0) & (inside < np.bincount(clusters)[: len(inside)])).any():
                raise ValueError(
                    "A cluster in `groups` has rows in both arms of `by`, so the arms are not "
                    "independent. Drop such clusters, or cluster by the unit that was randomised."
                )
    return parts


def _without_gaps(stream: _Stream, reading: Reading) -> _Stream:
    """Drop the rows that no output can use. Columns' other gaps stay, alike in all samples."""
    gaps: list[Any] = [missing_cells(sample) for sample in stream.samples]
    if reading is not Reading.COLUMNS:
        gaps = [own.any(axis=1, keepdims=True) for own in gaps]
    joint = np.logical_or.reduce(gaps)
    is_useless = joint.all(axis=1)
    if len(gaps) > 1 and joint[~is_useless].any():
        samples = [
            replace(s, values=np.where(joint.reshape(s.values.shape), np.nan, on_host(s.values)))
            for s in stream.samples
        ]
        stream = replace(stream, samples=samples)
    return stream.only(np.flatnonzero(~is_useless)) if is_useless.any() else stream
