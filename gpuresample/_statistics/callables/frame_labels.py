"""Which labels of a data frame a function may have renewed in a resample, and which it reads.

A cluster that is drawn twice should count as two, so its copies need ids of their own. But a label
may also be data, as a year is. The function itself tells them apart: if other labels with the same
grouping leave its value unchanged, it uses them only to group by. Likewise for an index.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._draws.grouping import Grouping
from gpuresample._inputs.frames import with_column
from gpuresample._inputs.labels import encode

from ..degeneracy import warn_of

#: Given a resampled frame, its rows and the copies of its clusters, return what the function gets.
Edit = Callable[[Any, np.ndarray, np.ndarray | None], Any]
#: Given a choice of rows out of n, and some samples' edits, return the statistic; None if it fails.
Trial = Callable[[Callable[[int], np.ndarray], dict[int, Edit]], np.ndarray | None]
_RANDOM_REPEATS = 4
_MERGED = (
    "`statistic` both groups by {!r} and reads its values, so the copies of a cluster that is "
    "drawn twice merge, and the interval may be wrong. Group by a copy of that column, and read "
    "the values from the original."
)


@dataclass(frozen=True)
class Renewal:
    """What a resample of one frame or series gets anew."""

    #: The columns of ids of clusters, or of units within them, with a code for each row.
    ids: dict[Any, np.ndarray]
    #: Whether a pandas index only numbers the rows.
    index: bool

    def __call__(self, taken: Any, rows: np.ndarray, copies: np.ndarray | None) -> Any:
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


def _shuffled(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)


def _twice(n: int) -> np.ndarray:
    return np.tile(np.arange(n), 2)


def _odd_rows_twice(n: int) -> np.ndarray:
    return np.minimum(np.arange(n) | 1, n - 1)


def _setting(name: Any, values: np.ndarray) -> Edit:
    return lambda taken, *_: with_column(taken, name, values)


class Probe:
    """Tries a function on altered data, to learn what it reads."""

    def __init__(self, trial: Trial, estimate: np.ndarray, epsilon: float) -> None:
        self._trial, self._estimate, self._epsilon = trial, estimate, epsilon
        self._noise: Any = 0.0

    def is_random(self) -> bool:
        return not self._is_unmoved(np.arange, {})

    def _allow_for_randomness(self) -> None:
        """Let later trials of a random function differ by as much as its repeats do."""
        if self.is_random():
            repeats = [self._trial(np.arange, {}) for _ in range(_RANDOM_REPEATS)]
            self._noise = 6 * np.ptp(
                [self._estimate, *(x for x in repeats if x is not None)], axis=0
            )

    def _agree(self, a: np.ndarray | None, b: np.ndarray | None) -> bool:
        if a is None or b is None:
            return False
        # Sums over groups that come in another order differ by rounding, even from zero.
        slack = self._noise + 1e3 * self._epsilon * np.abs(b).max(initial=0, where=np.isfinite(b))
        with np.errstate(invalid="ignore"):
            is_near = np.abs(a - b) <= slack + self._epsilon**0.6 * np.abs(b)
        return bool((is_near | (a == b) | (np.isnan(a) & np.isnan(b))).all())

    def _is_unmoved(self, rows: Callable[[int], np.ndarray], edits: dict[int, Edit]) -> bool:
        return self._agree(self._trial(rows, edits), self._estimate)

    def renewals(self, frames: dict[int, tuple[Any, Grouping | None]]) -> dict[int, Edit]:
        """Take each frame or series, with its clusters, by its place among the samples."""
        import narwhals

        indexed = [k for k, (one, _) in frames.items() if narwhals.maybe_get_index(one) is not None]
        nested = {k: _nested_ids(one, own) for k, (one, own) in frames.items() if own is not None}
        if not indexed and not any(nested.values()):
            return {}
        self._allow_for_randomness()
        renews_index = bool(indexed) and not self._reads_index(indexed)
        return {
            place: Renewal(self._mere_ids(place, one, nested.get(place, {})), renews_index)
            for place, (one, _) in frames.items()
        }

    def _reads_index(self, places: list[int]) -> bool:
        """Tell whether the function reads indices. It may align frames, so all change at once."""
        fresh: dict[int, Edit] = dict.fromkeys(places, Renewal({}, index=True))
        if self._is_unmoved(_shuffled, fresh):
            return False
        if not self._is_unmoved(np.arange, fresh):
            return True
        # The labels are the rows' numbers. A function that looks rows up by them needs them all.
        return self._is_unmoved(_shuffled, {}) and self._trial(_odd_rows_twice, {}) is not None

    def _mere_ids(
        self, place: int, frame: Any, ids: dict[Any, np.ndarray]
    ) -> dict[Any, np.ndarray]:
        found = {}
        for name, codes in ids.items():
            # Other ids with the same grouping: from 0, but shuffled and spaced apart.
            labels = _shuffled(codes.max() + 1) ** 2
            if self._is_unmoved(np.arange, {place: _setting(name, labels[codes])}):
                found[name] = codes
            elif frame[name].dtype.is_numeric() and self._groups_by(
                place, name, frame[name].to_numpy()
            ):
                warn_of([_MERGED.format(name)])
        return found

    def _groups_by(self, place: int, name: Any, values: np.ndarray) -> bool:
        """Tell whether it groups by a column: double the data, and nudge one copy's values."""
        near = np.nextafter(values.astype(float), np.inf)
        same, all_near, apart = (
            self._trial(_twice, {place: _setting(name, np.r_[first, second])})
            for first, second in [(values, values), (near, near), (values, near)]
        )
        return self._agree(all_near, same) and apart is not None and not self._agree(apart, same)
