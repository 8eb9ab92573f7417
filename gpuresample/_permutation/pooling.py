"""Pool the samples, and say which of their units a permutation may exchange."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuresample._backend import Backend, home_of, is_on_gpu, move, on_host
from gpuresample._draws.base import Draws
from gpuresample._draws.grouping import Grouping
from gpuresample._draws.permutations import Dealing
from gpuresample._inputs.labels import as_labels, missing_labels, row_codes
from gpuresample._statistics.base import Statistic
from gpuresample._statistics.callables.statistic import CallableStatistic
from gpuresample._statistics.comparison import Comparison
from gpuresample._statistics.named import Member
from gpuresample._statistics.plan import Plan
from gpuresample._statistics.reading.arrangement import without_gaps
from gpuresample._statistics.reading.streams import Reader, Stream, label_column
from gpuresample._statistics.sample import Sample, require_drawable, require_equal_lengths
from gpuresample._statistics.schemes import INDEPENDENT_ROWS, Clustered, Stratified


@dataclass(frozen=True, eq=False)
class GroupPlan(Plan):
    """One stream's share of the ``n`` pooled rows."""

    dealing: Dealing = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)

    @property
    def n_drawn(self) -> int:
        return len(self.rows)

    @property
    def observed_rows(self) -> np.ndarray:
        return self.rows

    def draws(self, backend: Backend, key: np.uint64, stream: int) -> Draws:
        return self.dealing.draws(backend, key, stream)


@dataclass(frozen=True)
class Pooling:
    statistic: Statistic
    samples: list[Sample]
    plans: list[GroupPlan]
    arms: tuple[Any, ...] | None = None


def _pooled(samples: list[Sample]) -> Sample:
    first = samples[0]
    names = {tuple(x.column_names) for x in samples if x.column_names}
    if len(names) > 1 or len({tuple(x.values.shape[1:]) for x in samples}) > 1:
        raise ValueError(
            "Samples that exchange rows must have the same columns, in the same order."
        )
    if any(hasattr(x.values, "to_native") for x in samples):
        import narwhals

        frames = [x.values if hasattr(x.values, "columns") else None for x in samples]
        if any(frame is None or frame.columns != frames[0].columns for frame in frames):  # type: ignore[union-attr]
            raise ValueError(
                "Samples that exchange rows must be arrays, or frames with the same columns."
            )
        return replace(first, values=narwhals.concat(frames))  # type: ignore[type-var]
    with (home := home_of(x.values for x in samples)).activate():
        parts = [move(x.values, home) for x in samples]
        if is_on_gpu(parts[0]) and len({part.dtype for part in parts}) > 1:
            parts = list(map(home.to_float64, parts))
        return replace(first, values=home.xp.concat(parts))


def _negated(sample: Sample) -> Sample:
    if sample.is_whole:
        raise ValueError(
            f'`permutation_type="samples"` flips the signs of a lone sample, so {sample.name} must '
            "be an array of numbers."
        )
    with (home := home_of([sample.values])).activate():
        is_signed = home.xp.isdtype(sample.values.dtype, ("signed integer", "real floating"))
        return replace(
            sample, values=-(sample.values if is_signed else home.to_float64(sample.values))
        )


def _complete(
    samples: list[Sample], codes: dict[str, np.ndarray], reader: Reader, statistic: Statistic
) -> Stream:
    stream = Stream(samples, INDEPENDENT_ROWS, codes)
    stream = without_gaps(stream, statistic.reading) if reader.omits_nan else stream
    for role, own in stream.codes.items():
        if (own < 0).any():
            raise missing_labels("`by`" if role == "groups" else "`scheme`")
    require_drawable(2 * stream.samples[0].n, "Twice the number of rows")
    return stream


def _plans(
    codes: dict[str, np.ndarray], n_streams: int, *, shuffles: bool = False, swaps: bool = False
) -> list[GroupPlan]:
    groups, clusters = codes["groups"], None
    of_units = [groups, codes.get("strata", np.zeros_like(groups))]
    if "clusters" in codes:
        clusters = Grouping.by_first_row(codes["clusters"])
        by_row, of_units = of_units, [own[clusters.members[clusters.starts]] for own in of_units]
        for what, own, each in zip(("arms or samples", "`strata`"), of_units, by_row, strict=True):
            if (own[clusters.codes] != each).any():
                raise ValueError(
                    f"A cluster in `groups` spans two {what}, so it cannot move whole. To permute "
                    "within clusters, pass `gr.schemes.Stratified(groups)`."
                )
    dealing = Dealing(of_units[0], Grouping.by_first_row(of_units[1]).codes, n_streams, shuffles)
    if max(dealing.counts) == 1:
        raise ValueError("No stratum has units that could change places. Use coarser strata.")
    rows = [np.flatnonzero(groups == min(k, dealing.n_groups - 1)) for k in range(n_streams)]
    if min(map(len, rows)) < 2:
        raise ValueError("A sample or arm has fewer than two rows; resampling needs two or more.")
    return [
        GroupPlan(
            INDEPENDENT_ROWS, len(groups), clusters, swaps_pairs=swaps, dealing=dealing, rows=own
        )
        for own in rows
    ]


def _by_arm(samples: list[Sample], statistic: Statistic) -> list[list[Sample]]:
    """Each sample is an arm of its own, but for a difference, which takes A's and then B's."""
    if not isinstance(statistic, Comparison) or len(samples) == 1:
        return [[sample] for sample in samples]
    statistic.streams(samples, False)
    return [samples[: len(samples) // 2], samples[len(samples) // 2 :]]


def _pooled_codes(
    reader: Reader, arms: list[list[Sample]], frames: list[Any]
) -> dict[str, np.ndarray]:
    """Read labels of all the samples' rows in turn, or of each sample's own."""
    sizes, schemes = [arm[0].n for arm in arms], reader.schemes
    codes = {"groups": np.repeat(np.arange(len(arms)), sizes)}
    labels = [scheme._labels() for scheme in (schemes if reader.is_listed else schemes * len(arms))]
    if len(labels) != len(arms) or len({tuple(own) for own in labels}) > 1:
        raise ValueError(
            f"`scheme` must be one scheme, or one of the same kind for each of the {len(arms)} "
            "samples."
        )
    for role, (name, column) in labels[0].items():
        if reader.is_listed or isinstance(column, str):
            own = [
                as_labels(
                    label_column(
                        one[role][1], name, frames[k * len(arms[0]) :][: len(arms[0])], sizes[k]
                    )
                )
                for k, one in enumerate(labels)
            ]
            if list(map(len, own)) != sizes:
                raise ValueError(
                    f"{name} has {list(map(len, own))} labels for {sizes} rows. Give one per row."
                )
            column = np.concatenate(own)
        codes[role] = row_codes(on_host(column), name, sum(sizes), allow_missing=reader.omits_nan)[
            1
        ]
    if reader.is_listed and "clusters" in codes:  # each sample numbers its own
        codes["clusters"] = codes["clusters"] * len(arms) + codes["groups"]
    return codes


def _independent(reader: Reader, member: Member) -> Pooling:
    statistic, labels = member.statistic, None
    is_compared = isinstance(statistic, Comparison)
    if not (is_compared or type(statistic) is CallableStatistic):
        raise ValueError(
            f"{statistic!r} does not compare samples. Pass `gr.stats.difference` of it or, to test "
            'for association or flip signs, `permutation_type="pairings"` or "samples".'
        )
    if reader.by is None:
        samples, frames = reader.samples(statistic, member.columns)
        if len(arms := _by_arm(samples, statistic)) < 2:
            raise ValueError(
                "`data` has one sample. Pass two or more, or `by`; to flip its signs, "
                '`permutation_type="samples"`.'
            )
        codes, pooled = (
            _pooled_codes(reader, arms, frames),
            [_pooled(list(own)) for own in zip(*arms, strict=True)],
        )
        n_arms = len(arms)
    else:
        of_arm = statistic.statistic if isinstance(statistic, Comparison) else statistic
        pooled, frames = reader.samples(of_arm, member.columns)
        of_arm.streams(pooled, True)
        labels, rows = reader.arms(frames, n := pooled[0].n, needs_baseline=False)
        if is_compared and len(labels) > 2:
            raise ValueError(
                f"`by` has {len(labels)} values, and shuffling all of them cannot test one arm "
                "against another. Pass the rows of two arms, or a function of all the arms."
            )

        codes, n_arms = (
            reader.codes(_only_scheme(reader), frames, n) | {"groups": np.full(n, -1)},
            len(rows),
        )
        for number, own in enumerate(rows):
            codes["groups"][own] = number
    stream = _complete(pooled, codes, reader, statistic)
    samples = [replace(one, stream=k) for k in range(n_arms) for one in stream.samples]
    return Pooling(statistic, samples, _plans(stream.codes, n_arms, shuffles=True), labels)


def _only_scheme(reader: Reader) -> Any:
    if reader.is_listed:
        raise ValueError("All these rows are permuted together, so pass one `scheme`, not a tuple.")
    return reader.schemes[0]


def _paired(reader: Reader, member: Member, kind: str) -> Pooling:
    statistic = member.statistic
    if reader.by is not None:
        raise ValueError(
            '`by` is for `permutation_type="independent"`. For pairs in one long table, add '
            "`scheme=gr.schemes.Stratified(ids)` to that."
        )
    samples, frames = reader.samples(statistic, member.columns)
    require_equal_lengths(samples)
    statistic.streams(samples, True)
    stream = _complete(
        samples, reader.codes(_only_scheme(reader), frames, samples[0].n), reader, statistic
    )
    samples, codes, n = stream.samples, stream.codes, stream.samples[0].n
    if (
        statistic.row_weights is not None
        or ("clusters" if kind == "pairings" else "strata") in codes
    ):
        raise ValueError(
            f'`permutation_type="{kind}"` takes no `weights`, and no `scheme` but '
            f"{'Stratified' if kind == 'pairings' else 'Clustered without strata'}."
        )
    if kind == "pairings" and len(samples) == 1 and hasattr(samples[0].values, "columns"):
        raise ValueError(
            "A function gets a frame's rows whole, so shuffling them changes no pairing. Pass the "
            "columns as samples of their own: `(frame[x], frame[y])`."
        )
    if kind == "pairings":
        plans = _plans(codes | {"groups": np.zeros(n, np.int64)}, len(samples))
        return Pooling(statistic, [replace(one, stream=k) for k, one in enumerate(samples)], plans)
    arms = _by_arm(samples, statistic)
    arms += [[_negated(samples[0])]] * (len(samples) == 1)
    k, units = len(arms), codes.get("clusters", np.arange(n))
    codes = {"groups": np.repeat(np.arange(k), n), "strata": np.tile(units, k)} | {
        role: np.tile(units, k) * k + np.repeat(np.arange(k), n) for role in codes
    }
    if k == 2:  # one stream takes each pair either as it is or swapped, so its rows stay together
        swapped = [*arms[1], *arms[0]]
        pooled = [_pooled([one, other]) for one, other in zip(samples, swapped, strict=False)]
        return Pooling(statistic, pooled, _plans(codes, 1, swaps=True))
    if type(statistic) is not CallableStatistic:
        raise ValueError("Only a plain function can take more than two samples that change places.")
    return Pooling(
        statistic, [replace(_pooled(samples), stream=j) for j in range(k)], _plans(codes, k)
    )


def pooling_of(reader: Reader, member: Member, kind: str) -> Pooling:
    for scheme in reader.schemes:
        if scheme is not INDEPENDENT_ROWS and not isinstance(scheme, Clustered | Stratified):
            raise ValueError(
                f"A permutation test's `scheme` is Stratified or Clustered, not {scheme!r}."
            )
    with member.explaining():
        return (
            _independent(reader, member) if kind == "independent" else _paired(reader, member, kind)
        )
