"""Ordered categories whose levels are numbers, which other libraries read as those numbers.

The trees split such a column by its levels' codes. An exported tree must split it by the levels
themselves, or it would take a rating of 1 for the code 1, which is the rating 2.
"""

from typing import Any

import numpy as np

from gpuresample._backend import Array, home_of

from ..layout import ONLY_MISSING
from .nodes import Nodes


def levels_as_numbers(codes: dict[Any, int]) -> np.ndarray | None:
    """Return the levels in the order of their codes, if all of them can pass for numbers."""
    try:
        return np.array([float(level) for level in sorted(codes, key=codes.__getitem__)])
    except (TypeError, ValueError, OverflowError):
        return None


def _midpoints(levels: np.ndarray) -> np.ndarray:
    return (levels[:-1] + levels[1:]) / 2


def rising_levels(forest: Any) -> dict[int, np.ndarray]:
    """Return the levels of each ordered column in which a higher code is a higher number."""
    found = {}
    for j in forest._ordinal:
        levels = levels_as_numbers(codes := forest._categories[j])
        if levels is None or len(set(codes.values())) < len(codes):
            continue
        # scikit-learn rounds to float32, where a threshold must still lie between its levels.
        with np.errstate(all="ignore"):
            rounded, cuts = levels.astype(np.float32), _midpoints(levels).astype(np.float32)
        if ((rounded[:-1] < cuts) & (cuts < rounded[1:])).all():
            found[j] = levels
    return found


def decode(matrix: Array, rising: dict[int, np.ndarray]) -> Array:
    """Replace those columns' codes by their levels, in place."""
    with (backend := home_of([matrix])).activate():
        xp = backend.xp
        for j, levels in rising.items():
            codes = xp.where(xp.isnan(matrix[:, j]), float(len(levels)), matrix[:, j])
            table = backend.from_host(np.append(levels, np.nan))
            matrix[:, j] = xp.take(table, xp.astype(codes, xp.int64))
    return matrix


def move_thresholds(nodes: Nodes, rising: dict[int, np.ndarray]) -> None:
    """Put those columns' thresholds halfway between the levels that they part."""
    for j, levels in rising.items():
        is_own = nodes.is_split & (nodes.features == j) & (nodes.numbers < ONLY_MISSING)
        nodes.numbers[is_own] = _midpoints(levels)[nodes.numbers[is_own].astype(np.intp)]
