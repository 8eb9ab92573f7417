"""Read all that a call says about its data: the samples, their schemes' labels, and the arms."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import on_host, plain_option
from gpuresample._inputs.arrays import shape_of
from gpuresample._inputs.frames import as_frame
from gpuresample._inputs.labels import category_order, row_codes

from ..base import Statistic
from ..comparison import Comparison
from ..named import Member
from ..sample import Sample
from ..schemes import Scheme, checked_scheme
from .samples import named_column, read_samples

_MAX_ARMS = 256


@dataclass(frozen=True)
class Stream:
    """Samples that are resampled together."""

    samples: list[Sample]
    scheme: Scheme
    #: For "clusters" and "strata", if the scheme has them: a code per row, and -1 for no label.
    codes: dict[str, np.ndarray]

    def only(self, rows: np.ndarray) -> "Stream":
        """Keep some rows. Labels that were given for just those rows, as an arm's, stay whole."""
        n = self.samples[0].n
        samples = [replace(sample, values=sample.take(rows)) for sample in self.samples]
        codes = {role: own[rows] if len(own) == n else own for role, own in self.codes.items()}
        return Stream(samples, self.scheme, codes)


class Arms(NamedTuple):
    """What ``by`` says of each arm. The baseline comes last."""

    labels: tuple[Any, ...]
    rows: list[np.ndarray]


class Reader:
    """Reads a call's data for one statistic after another, and its labels only once."""

    def __init__(
        self, data: Any, axis: int, scheme: Any, by: Any, baseline: Any, omits_nan: bool
    ) -> None:
        self.data, self._axis, self.omits_nan = data, axis, omits_nan
        self.by, self._baseline = by, plain_option(baseline)
        if baseline is not None and by is None:
            raise ValueError("`baseline` names one of the labels in `by`. Pass `by` too.")
        self.is_listed = isinstance(scheme, tuple | list)
        self.schemes = list(map(checked_scheme, scheme if self.is_listed else [scheme]))
        self._codes: dict[tuple[Any, ...], np.ndarray] = {}
        self._arms: Arms | None = None

    def samples(self, statistic: Statistic, columns: Any) -> tuple[list[Sample], list[Any]]:
        labels = [
            (role, value) for one in self.schemes for role, (_, value) in one._labels().items()
        ]
        names = {
            label: role for role, label in [*labels, ("by", self.by)] if isinstance(label, str)
        }
        return read_samples(self.data, self._axis, statistic, names, columns)

    def codes(
        self, scheme: Scheme, frames: list[Any], n: int, arm_size: int | None = None
    ) -> dict[str, np.ndarray]:
        """Return `Stream.codes`. An arm's own scheme may label just that arm's rows."""
        found = {}
        for role, (name, value) in scheme._labels().items():
            column = label_column(value, name, frames, arm_size or n)
            length = arm_size if arm_size and shape_of(column)[:1] == (arm_size,) else n
            is_shared = not isinstance(value, str) or as_frame(self.data) is not None
            if (key := (id(value), length)) not in self._codes or not is_shared:
                self._codes[key] = row_codes(column, name, length, allow_missing=self.omits_nan)[1]
            found[role] = self._codes[key]
        return found

    def arms(self, frames: list[Any], n: int, needs_baseline: bool = True) -> Arms:
        if self._arms is None:
            by = label_column(self.by, "`by`", frames, n)
            self._arms = _arms(by, n, self._baseline, needs_baseline, self.omits_nan)
        return self._arms

    def streams(self, member: Member, paired: bool | None) -> tuple[list[Stream], Arms | None]:
        """With ``by``, there is a stream for each arm, and each still has all the rows."""
        statistic, schemes = member.statistic, self.schemes
        for one in schemes:
            statistic.require_scheme(one)
        if self.by is not None:
            if not isinstance(statistic, Comparison):
                raise ValueError("`by` makes arms to compare. Pass `gr.stats.difference(stat)`.")
            statistic = statistic.statistic
        samples, frames = self.samples(statistic, member.columns)
        is_one_table = self.by is not None or member.columns is not None
        numbers = statistic.streams(samples, True if is_one_table else paired)

        def stream(number: int, scheme: Scheme, arm_size: int | None = None) -> Stream:
            own = [place for place in range(len(samples)) if numbers[place] == number]
            codes = self.codes(
                scheme, [frames[place] for place in own], samples[own[0]].n, arm_size
            )
            return Stream([samples[place] for place in own], scheme, codes)

        if self.by is None:
            if max(numbers) > 0 and not self.is_listed and schemes[0]._labels():
                raise ValueError(
                    "`scheme` has labels for one sample, but `data` has independent ones. Pass a "
                    "tuple with a scheme for each, or `paired=True` if their rows belong together."
                )
            schemes = _one_each(schemes, self.is_listed, max(numbers) + 1)
            return [stream(number, one) for number, one in enumerate(schemes)], None
        arms = self.arms(frames, samples[0].n)
        schemes = _one_each(schemes, self.is_listed, len(arms.rows))
        if all(one is schemes[0] for one in schemes):
            return [stream(0, schemes[0])] * len(schemes), arms
        return [
            stream(0, one, len(rows)) for one, rows in zip(schemes, arms.rows, strict=True)
        ], arms


def _one_each(schemes: list[Scheme], is_listed: bool, count: int) -> list[Scheme]:
    if is_listed and len(schemes) != count:
        raise ValueError(
            f"`scheme` lists {len(schemes)} scheme(s) for {count} independent sample(s) or arms."
        )
    return schemes if is_listed else schemes * count


def label_column(labels: Any, name: str, frames: list[Any], n: int) -> Any:
    """Return labels on the host, looking a column's name up in the frames."""
    if isinstance(labels, str):
        return named_column(labels, name, frames)
    shape = shape_of(labels := on_host(labels))
    is_short = isinstance(labels, list | tuple) and 1 < len(labels) < min(5, n)
    if shape[1:] > (1,) or (is_short and all(isinstance(x, str) or np.ndim(x) for x in labels)):
        raise ValueError(
            f"{name} takes one label per row, not several columns: two-way clusters are not "
            "supported. Cluster by the one that carries the dependence or, to treat each "
            "combination as a group, join the labels into one."
        )
    return labels


def _arms(by: Any, n: int, baseline: Any, needs_baseline: bool, allow_missing: bool) -> Arms:
    distinct, codes = row_codes(by, "`by`", n, allow_missing=allow_missing)
    labels = distinct.tolist()
    if getattr(getattr(by, "dtype", None), "kind", "") in ("i", "u"):  # nulls made them floats
        labels = list(map(int, labels))
    if not 2 <= len(labels) <= _MAX_ARMS:
        raise ValueError(
            f"`by` must have 2 to {_MAX_ARMS} values, but has {len(labels):,}: {labels[:5]}."
        )
    if baseline is None and needs_baseline and len(labels) > 2:
        raise ValueError(
            f"`by` has {len(labels)} values: {labels[:5]}. Name the one to compare the others "
            "with: `baseline=`."
        )
    if baseline is not None and (np.ndim(baseline) or baseline not in labels):
        raise ValueError(f"`baseline` is {baseline!r}, but `by` has the values {labels[:9]}.")
    ranks = {label: place for place, label in enumerate(category_order(by) or labels)}
    order = sorted(range(len(labels)), key=lambda code: ranks[labels[code]])
    if baseline is not None or len(labels) == 2:
        order.append(order.pop(0 if baseline is None else order.index(labels.index(baseline))))
    return Arms(
        tuple(labels[code] for code in order), [np.flatnonzero(codes == code) for code in order]
    )
