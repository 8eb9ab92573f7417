"""Arrange what has been read: split the arms, drop rows with gaps, and plan each stream's draws."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import on_host
from gpuresample._draws.grouping import Grouping
from gpuresample._inputs.labels import missing_labels

from ..plan import Plan
from ..sample import Reading, Sample, missing_cells
from ..schemes import with_block_length
from .block_length import block_length
from .streams import Arms, Stream


def arrange(
    streams: list[Stream], arms: Arms | None, *, paired: bool | None, omitting: Reading | None
) -> tuple[list[Sample], list[Plan]]:
    """Return the samples, and a plan for each stream that they name.

    ``omitting`` is how the statistic reads its samples, if rows with gaps are to be dropped.
    """
    if arms is not None:
        streams = _split(streams, arms, omitting)
    if omitting is not None:
        streams = [without_gaps(stream, omitting) for stream in streams]
    for stream in streams if omitting is not None else ():
        for role, (name, _) in stream.scheme._labels().items():
            if (stream.codes[role] < 0).any():
                raise missing_labels(name)
    if (
        arms is not None
        and _has_one_scheme(streams)
        and _share_clusters([one.codes.get("clusters") for one in streams])
    ):
        plans = [_joint_plan(streams)]
    else:
        plans = [
            _plan(stream, "`by`" if omitting is None else "`nan_policy`") for stream in streams
        ]
    if arms is not None and paired is not None and paired != (len(plans) == 1):
        raise ValueError(
            "The arms that `by` makes are paired just if clusters have rows in both. Remove "
            "`paired`, and name each row's person or unit by `scheme=gr.schemes.Clustered(ids)`."
        )
    return [
        replace(sample, stream=min(number, len(plans) - 1))
        for number, stream in enumerate(streams)
        for sample in stream.samples
    ], plans


def _split(streams: list[Stream], arms: Arms, omitting: Reading | None) -> list[Stream]:
    n = streams[0].samples[0].n
    if omitting is not None and sum(map(len, arms.rows)) < n:
        is_useless = _gaps(streams[0].samples, omitting).all(axis=1)
        if not np.delete(is_useless, np.concatenate(arms.rows)).all():
            raise missing_labels("`by`")
    for stream in () if _has_one_scheme(streams) else streams:
        clusters = stream.codes.get("clusters", np.empty(0))
        if len(clusters) == n and _share_clusters([clusters[rows] for rows in arms.rows]):
            raise ValueError(
                "A cluster in `groups` has rows in both arms of `by`, so the arms are not "
                "independent. Pass one scheme for both, which then draws them together."
            )
    return [stream.only(rows) for stream, rows in zip(streams, arms.rows, strict=True)]


def _has_one_scheme(streams: list[Stream]) -> bool:
    return all(stream.scheme is streams[0].scheme for stream in streams)


def _share_clusters(of_arms: list[Any]) -> bool:
    """Take each arm's codes of clusters, or None."""
    if of_arms[0] is None:
        return False
    n_arms = np.zeros(2 + max(own.max(initial=0) for own in of_arms), np.int16)
    for own in of_arms:
        n_arms[own + 1] += 1  # once, however often a code occurs
    return bool((n_arms[1:] > 1).any())


def _plan(stream: Stream, source: str) -> Plan:
    if (n := stream.samples[0].n) < 2:
        raise ValueError(f"{source} leaves {n} row(s) of a sample; resampling needs two.")
    scheme = with_block_length(stream.scheme, partial(block_length, stream.samples))
    return Plan.checked(scheme, n, stream.codes)


def _joint_plan(streams: list[Stream]) -> Plan:
    """Return the one plan that draws the clusters of all arms."""
    codes = {
        role: np.concatenate([one.codes[role] for one in streams]) for role in streams[0].codes
    }
    whole = Plan.checked(streams[0].scheme, len(codes["clusters"]), codes)
    assert whole.clusters is not None
    own_codes = np.split(
        whole.clusters.codes, np.cumsum([one.samples[0].n for one in streams[:-1]])
    )
    if min(len(np.unique(own)) for own in own_codes) < 2:
        raise ValueError("An arm of `by` has a single cluster; resampling needs two or more.")
    arms = (replace(whole, n=len(own), clusters=Grouping(own, whole.n_units)) for own in own_codes)
    return replace(whole, arms=tuple(arms))


def _gaps(samples: list[Sample], reading: Reading) -> np.ndarray:
    """Return (rows, columns) flags of the cells that a sample lacks; one column for whole rows."""
    gaps = [missing_cells(sample) for sample in samples]
    if reading in (Reading.TABLES, Reading.ROWS) or any(sample.is_whole for sample in samples):
        gaps = [np.asarray(own.any(axis=1, keepdims=True)) for own in gaps]
    return np.logical_or.reduce(gaps)


def without_gaps(stream: Stream, reading: Reading) -> Stream:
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
