"""The cross-products of many training sets from one pass over their test sets.

A training set is the sum of the other folds, never a total minus its own: so no held-out row,
however extreme, leaves a trace in its training fit.
"""

from collections.abc import Iterator

import numpy as np

from gpuresample._backend import Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._linalg.design import Design
from gpuresample._linalg.ridge import Products

from ...folds import Folds

_MAX_FOLDS = 64
_BUDGET_BYTES = 32 << 20


class _Cells:
    """Sets of rows whose summaries are computed when first needed."""

    def __init__(self, design: Design, row_sets: list[Rows]) -> None:
        self._design, self._row_sets = design, row_sets

    @cached_property
    def grams(self) -> np.ndarray:
        return self._design.grams(self._row_sets)

    @cached_property
    def roots(self) -> list[np.ndarray]:
        return self._design.roots(self._row_sets)


def training_products(
    design: Design, folds: Folds, run: list[int], standardise: bool
) -> Iterator[tuple[list[int], Products]]:
    """Yield the folds of one partition, a few at a time, with their training cross-products."""
    budget = max(_BUDGET_BYTES, 2 * folds.n * design.width)
    capacity = min(_MAX_FOLDS, max(2, budget // (32 * design.width**2)))

    def descend(group: list[int], outside: list[_Cells]) -> Iterator[tuple[list[int], Products]]:
        # Halving keeps few summaries in memory, at the price of log(folds) passes.
        if len(group) > capacity:
            halves = group[: len(group) // 2], group[len(group) // 2 :]
            for half, other in (halves, halves[::-1]):
                yield from descend(half, [*outside, _Cells(design, [folds.tests(other)])])
            return
        cells = _Cells(design, [folds.test(fold) for fold in group])
        grams = np.tensordot(1 - np.eye(len(group)), cells.grams, axes=1)
        grams += sum(rest.grams[0] for rest in outside)

        def roots() -> list[list[np.ndarray]]:
            shared = [rest.roots[0] for rest in outside]
            return [shared + cells.roots[:i] + cells.roots[i + 1 :] for i in range(len(group))]

        yield group, Products(design, grams, roots, folds.n, standardise)

    untested = folds.untested(run)
    return descend(run, [_Cells(design, [untested])] if len(untested) else [])
