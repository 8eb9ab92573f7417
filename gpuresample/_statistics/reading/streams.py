"""Read all that a call says about its data: the samples, their schemes' labels, and the arms."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import on_host
from gpuresample._inputs.arrays import shape_of
from gpuresample._inputs.labels import category_order, row_codes

from ..base import Statistic
from ..difference import Difference
from ..sample import Sample
from ..schemes import Scheme, checked_scheme
from .samples import read_samples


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
    """What ``by`` says of arm A and of the baseline B, in that order."""

    labels: tuple[Any, Any]
    rows: list[np.ndarray]


def read_streams(
    data: Any,
    statistic: Statistic,
    *,
    axis: int,
    paired: bool | None,
    scheme: Any,
    by: Any,
    omits_nan: bool,
) -> tuple[list[Stream], Arms | None]:
    """With ``by``, there is a stream for each arm, and both still have all the rows."""
    is_listed = isinstance(scheme, tuple | list)
    schemes = list(map(checked_scheme, scheme if is_listed else [scheme]))
    for one in schemes:
        statistic.require_scheme(one)
    if by is not None:
        if not isinstance(statistic, Difference):
            raise ValueError("`by` makes two arms to compare. Pass `gr.stats.difference(stat)`.")
        statistic = statistic.statistic
    labels = [(role, value) for one in schemes for role, (_, value) in one._labels().items()]
    names = {label: role for role, label in [*labels, ("by", by)] if isinstance(label, str)}
    samples, frames = read_samples(data, axis, statistic, names)
    numbers = statistic.streams(samples, paired if by is None else True)

    def stream(number: int, scheme: Scheme, arm_size: int | None = None) -> Stream:
        own = [place for place in range(len(samples)) if numbers[place] == number]
        n, codes = samples[own[0]].n, {}
        for role, (name, value) in scheme._labels().items():
            column = _column(value, name, [frames[place] for place in own], arm_size or n)
            length = arm_size if arm_size and shape_of(column)[:1] == (arm_size,) else n
            codes[role] = row_codes(column, name, length, allow_missing=omits_nan)[1]
        return Stream([samples[place] for place in own], scheme, codes)

    if by is None:
        if max(numbers) > 0 and not is_listed and schemes[0]._labels():
            raise ValueError(
                "`scheme` has labels for one sample, but `data` has independent ones. Pass a "
                "tuple with a scheme for each, or `paired=True` if their rows belong together."
            )
        schemes = _one_each(schemes, is_listed, max(numbers) + 1)
        return [stream(number, one) for number, one in enumerate(schemes)], None
    arms = _arms(_column(by, "`by`", frames, samples[0].n), samples[0].n, omits_nan)
    schemes = _one_each(schemes, is_listed, 2)
    if schemes[0] is schemes[1]:
        return [stream(0, schemes[0])] * 2, arms
    return [stream(0, one, len(rows)) for one, rows in zip(schemes, arms.rows, strict=True)], arms


def _one_each(schemes: list[Scheme], is_listed: bool, count: int) -> list[Scheme]:
    if is_listed and len(schemes) != count:
        raise ValueError(
            f"`scheme` lists {len(schemes)} scheme(s) for {count} independent sample(s) or arms."
        )
    return schemes if is_listed else schemes * count


def _column(labels: Any, name: str, frames: list[Any], n: int) -> Any:
    """Return labels on the host, looking a column's name up in the frames."""
    if isinstance(labels, str):
        for frame in frames:
            if frame is not None and labels in frame.columns:
                return frame.get_column(labels).to_native()
        raise ValueError(f"{name} is {labels!r}, but `data` has no data frame with that column.")
    shape = shape_of(labels := on_host(labels))
    is_short = isinstance(labels, list | tuple) and 1 < len(labels) < min(5, n)
    if shape[1:] > (1,) or (is_short and all(isinstance(x, str) or np.ndim(x) for x in labels)):
        raise ValueError(
            f"{name} takes one label per row, not several columns: two-way clusters are not "
            "supported. Cluster by the one that carries the dependence or, to treat each "
            "combination as a group, join the labels into one."
        )
    return labels


def _arms(by: Any, n: int, allow_missing: bool) -> Arms:
    distinct, codes = row_codes(by, "`by`", n, allow_missing=allow_missing)
    if len(labels := distinct.tolist()) != 2:
        raise ValueError(f"`by` must have two values, but has {len(labels)}: {labels[:5]}.")
    if getattr(getattr(by, "dtype", None), "kind", "") in ("i", "u"):  # nulls made them floats
        labels = list(map(int, labels))
    order = category_order(by) or labels
    baseline = int(order.index(labels[0]) > order.index(labels[1]))
    rows = [np.flatnonzero(codes == 1 - baseline), np.flatnonzero(codes == baseline)]
    return Arms((labels[1 - baseline], labels[baseline]), rows)
