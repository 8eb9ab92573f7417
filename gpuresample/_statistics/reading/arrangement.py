"""Decide which rows form each stream, and by which plan they are drawn."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import Backend, home_of, on_host
from gpuresample._draws.grouping import Grouping
from gpuresample._inputs.arrays import shape_of
from gpuresample._inputs.frames import as_series
from gpuresample._inputs.labels import as_labels, category_order, is_missing, row_codes

from ..base import Statistic
from ..difference import Difference
from ..sample import Reading, Sample, missing_cells
from ..schemes import Plan, Scheme, checked_scheme, with_block_length
from .block_length import block_length
from .samples import read_samples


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
    #: As in `Resampling`.
    arm_plans: list[Plan] | None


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
    if by is not None and not isinstance(statistic, Difference):
        raise ValueError("`by` makes two arms to compare. Pass `gr.stats.difference(stat)`.")
    names = {label: role for role, label in [*labels, ("by", by)] if isinstance(label, str)}
    of_one_arm = (
        statistic.statistic if by is not None and isinstance(statistic, Difference) else statistic
    )
    samples = read_samples(data, axis, of_one_arm, names)
    reader = _LabelReader(statistic.reading if omits_nan else None)

    arms = None
    if by is not None:
        of_one_arm.streams(samples, paired=True)
        arms, rows = _arms(reader.column(by, "`by`", samples), samples[0].n)
        schemes = _one_each(schemes, is_listed, 2)
        parts = _split(samples, schemes, rows, reader)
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
            reader.labelled(
                [s for s, own in zip(samples, streams, strict=True) if own == stream], one
            )
            for stream, one in enumerate(_one_each(schemes, is_listed, n_streams))
        ]
    if omits_nan:
        parts = [_without_gaps(part, statistic.reading) for part in parts]
    arm_plans = None
    if by is not None and schemes[0] is schemes[1] and _share_clusters(*parts):
        plans, arm_plans = _joined(*parts)
        streams = [0] * len(streams)
    else:
        plans = [part.plan("`nan_policy`" if omits_nan else "`by`") for part in parts]
    if by is not None and paired is not None and paired != (arm_plans is not None):
        raise ValueError(
            "The arms that `by` makes are paired just if clusters have rows in both. Remove "
            "`paired`, and name each row's person or unit by `scheme=gr.schemes.Clustered(ids)`."
        )
    samples = [sample for part in parts for sample in part.samples]
    return Arrangement(samples, streams, plans, arms, home_of(s.values for s in samples), arm_plans)


def _share_clusters(a: _Stream, b: _Stream) -> bool:
    return "clusters" in a.codes and bool(np.isin(a.codes["clusters"], b.codes["clusters"]).any())


def _joined(a: _Stream, b: _Stream) -> tuple[list[Plan], list[Plan]]:
    """Return the one plan that draws the clusters of both arms, and each arm's rows under it."""
    codes, n = {role: np.r_[a.codes[role], b.codes[role]] for role in a.codes}, a.samples[0].n
    whole = Plan.checked(a.scheme, len(codes["clusters"]), codes)
    assert whole.clusters is not None
    own_codes = np.split(whole.clusters.codes, [n])
    if min(len(np.unique(own)) for own in own_codes) < 2:
        raise ValueError("An arm of `by` has a single cluster; resampling needs two or more.")
    return [whole], [
        replace(whole, n=len(own), clusters=Grouping(own, whole.n_units)) for own in own_codes
    ]


def _one_each(schemes: list[Scheme], is_listed: bool, count: int) -> list[Scheme]:
    if is_listed and len(schemes) != count:
        raise ValueError(
            f"`scheme` lists {len(schemes)} scheme(s) for {count} independent sample(s) or arms."
        )
    return schemes if is_listed else schemes * count


@dataclass(frozen=True)
class _LabelReader:
    #: How the statistic reads its samples, if rows with gaps are to be dropped.
    omitting: Reading | None

    def column(self, labels: Any, name: str, samples: list[Sample]) -> Any:
        """Look a column's name up in the samples' frames. A row to be dropped needs no label."""
        labels = _column(labels, name, samples)
        if self.omitting is None or shape_of(labels) != (samples[0].n,):
            return labels
        is_gap = is_missing(array := as_labels(labels))
        if (
            is_gap.all()
            or not is_gap.any()
            or (is_gap > _gaps(samples, self.omitting).all(axis=1)).any()
        ):
            return labels
        rows = np.where(is_gap, is_gap.argmin(), np.arange(len(array)))
        return array[rows] if (series := as_series(labels)) is None else series[rows].to_native()

    def labelled(self, samples: list[Sample], scheme: Scheme) -> _Stream:
        codes = {
            role: row_codes(self.column(labels, name, samples), name, samples[0].n)[1]
            for role, (name, labels) in scheme._labels().items()
        }
        return _Stream(samples, scheme, codes)


def _column(labels: Any, name: str, samples: list[Sample]) -> Any:
    frames = [sample.frame for sample in samples if sample.frame is not None]
    if isinstance(labels, str):
        for frame in frames:
            if labels in frame.columns:
                return frame.get_column(labels).to_native()
        raise ValueError(f"{name} is {labels!r}, but `data` has no data frame with that column.")
    shape = shape_of(labels := on_host(labels))
    is_short = isinstance(labels, list | tuple) and 1 < len(labels) < min(5, samples[0].n)
    if shape[1:] > (1,) or (is_short and all(isinstance(x, str) or np.ndim(x) for x in labels)):
        raise ValueError(
            f"{name} takes one label per row, not several columns: two-way clusters are not "
            "supported. Cluster by the one that carries the dependence or, to treat each "
            "combination as a group, join the labels into one."
        )
    return labels


def _arms(by: Any, n: int) -> tuple[tuple[Any, Any], list[np.ndarray]]:
    """Return the labels and the rows of A and of the baseline B."""
    distinct, codes = row_codes(by, "`by`", n)
    if len(labels := distinct.tolist()) != 2:
        raise ValueError(f"`by` must have two values, but has {len(labels)}: {labels[:5]}.")
    order = category_order(by) or labels
    baseline = int(order.index(labels[0]) > order.index(labels[1]))
    rows = [np.flatnonzero(codes != baseline), np.flatnonzero(codes == baseline)]
    return (labels[1 - baseline], labels[baseline]), rows


def _split(
    samples: list[Sample], schemes: list[Scheme], rows: list[np.ndarray], reader: _LabelReader
) -> list[_Stream]:
    """A scheme's labels cover the whole table or, in a tuple of schemes, may cover its arm."""
    if schemes[0] is schemes[1]:
        return list(map(reader.labelled(samples, schemes[0]).only, rows))
    parts = []
    for scheme, own in zip(schemes, rows, strict=True):
        labels = [value for _, value in scheme._labels().values()]
        if any(not isinstance(x, str) and len(x) == len(own) for x in labels):
            parts.append(reader.labelled(_Stream(samples, scheme, {}).only(own).samples, scheme))
            continue
        stream = reader.labelled(samples, scheme)
        parts.append(stream.only(own))
        others = np.delete(np.arange(samples[0].n), own)
        if _share_clusters(parts[-1], replace(stream, samples=[]).only(others)):
            raise ValueError(
                "A cluster in `groups` has rows in both arms of `by`, so the arms are not "
                "independent. Pass one scheme for both, which then draws them together."
            )
    return parts


def _gaps(samples: list[Sample], reading: Reading) -> np.ndarray:
    """Return (rows, columns) flags of the cells that a sample lacks; one column for whole rows."""
    gaps = [missing_cells(sample) for sample in samples]
    if reading in (Reading.TABLES, Reading.ROWS) or any(sample.is_whole for sample in samples):
        gaps = [np.asarray(own.any(axis=1, keepdims=True)) for own in gaps]
    return np.logical_or.reduce(gaps)


def _without_gaps(stream: _Stream, reading: Reading) -> _Stream:
    """Drop the rows that no output can use. Columns' other gaps stay, alike in all samples."""
    joint = _gaps(stream.samples, reading)
    is_useless = joint.all(axis=1)
    if len(stream.samples) > 1 and joint[~is_useless].any():
        samples = [
            replace(s, values=np.where(joint.reshape(s.values.shape), np.nan, on_host(s.values)))
            for s in stream.samples
        ]
        stream = replace(stream, samples=samples)
    return stream.only(np.flatnonzero(~is_useless)) if is_useless.any() else stream
