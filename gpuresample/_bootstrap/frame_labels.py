"""Which labels of a data frame a function may have renewed in a resample, and which it reads.

A cluster that is drawn twice should count as two, so its copies need ids of their own. But a label
may also be data, as a year is. The function itself tells them apart: if other labels with the same
grouping leave its value unchanged, it uses them only to group by.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._draws.grouping import Grouping
from .._inputs.frames import with_column
from .._inputs.labels import encode


@dataclass(frozen=True)
class Renewal:
    """What a resample of one frame or series gets anew."""

    #: The columns of ids of clusters, or of units within them, with a code for each row.
    ids: dict[Any, np.ndarray]
    #: Whether a pandas index only numbers the rows.
    index: bool

    def apply(self, taken: Any, rows: np.ndarray, copies: np.ndarray | None) -> Any:
        """``copies`` numbers the drawn clusters, row by row."""
        import narwhals

        taken = narwhals.maybe_reset_index(taken) if self.index else taken
        if copies is None:
            return taken
        for name, codes in self.ids.items():
            pairs = copies * len(codes) + codes[rows]
            taken = with_column(taken, name, np.unique(pairs, return_inverse=True)[1])
        return taken


def _nested_ids(frame: Any, clusters: Grouping) -> dict[Any, np.ndarray]:
    """Return the codes of the columns each of whose values lies in a single cluster."""
    found = {}
    for column in frame.iter_columns() if hasattr(frame, "iter_columns") else ():
        try:
            distinct, codes = encode(column.to_native(), "")
        except (TypeError, ValueError):  # gaps, or values that cannot be sorted
            continue
        owners = np.empty(len(distinct), np.int64)
        owners[codes] = clusters.codes
        is_measured = distinct.dtype.kind == "f" and (distinct != distinct.round()).any()
        if (owners[codes] == clusters.codes).all() and not (
            is_measured and len(distinct) == len(codes)
        ):
            found[column.name] = codes
    return found


def renewal_for(
    values: Any, clusters: Grouping | None, is_unmoved: Callable[[Any], bool]
) -> Renewal:
    """``is_unmoved(other)`` says whether the statistic is the same with that as this sample."""
    import narwhals

    index, renews_index = narwhals.maybe_get_index(values), False
    if index is not None and index.dtype.kind in "iu" and index.name is None:
        other = values.to_native().set_axis(index[::-1])
        renews_index = is_unmoved(narwhals.from_native(other, allow_series=True))
    renewal = Renewal({}, renews_index)
    for name, codes in ({} if clusters is None else _nested_ids(values, clusters)).items():
        # Scrambled, so that neither their order nor their spacing survives.
        labels = np.random.default_rng(0).permutation(codes.max() + 1) ** 2 + 1
        if is_unmoved(with_column(values, name, labels[codes])):
            renewal = replace(renewal, ids=renewal.ids | {name: codes})
    return renewal
