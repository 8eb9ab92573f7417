"""The cross-products of many training sets from one pass over their test sets.

A training set is the sum of the other folds, never a total minus its own: so no held-out row,
however extreme, leaves a trace in its training fit.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuresample._backend import Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._linalg.design import Design
from gpuresample._linalg.ridge import Products

from ...folds import Folds, as_index

_MAX_FOLDS = 64
_BUDGET_BYTES = 32 << 20


class _Cells:
    """Sets of rows whose summaries are computed when first needed."""

    def __init__(self, design: Design, row_sets: list[Rows], is_kept: np.ndarray | None) -> None:
        if is_kept is not None:
            row_sets = [np.asarray(rows)[is_kept[as_index(rows)]] for rows in row_sets]
        self._design, self._row_sets = design, row_sets

    @cached_property
    def grams(self) -> np.ndarray:
        return self._design.grams(self._row_sets)

    @cached_property
    def roots(self) -> list[np.ndarray]:
        return self._design.roots(self._row_sets)


def training_products(
    design: Design,
    folds: Folds,
    run: list[int],
    standardise: bool,
    is_kept: np.ndarray | None = None,
) -> Iterator[tuple[list[int], Products]]:
    """Yield one of `Folds.groups`, a few folds at a time, with their training cross-products.

    ``is_kept`` marks the rows that count, such as those of one class.
    """
    budget = max(_BUDGET_BYTES, 2 * folds.n * design.width)
    capacity = min(_MAX_FOLDS, max(2, budget // (32 * design.width**2)))
    cells_of = partial(_Cells, design, is_kept=is_kept)

    def descend(group: list[int], outside: list[_Cells]) -> Iterator[tuple[list[int], Products]]:
        # Halving keeps few summaries in memory, at the price of log(folds) passes.
        if len(group) > capacity:
            halves = group[: len(group) // 2], group[len(group) // 2 :]
            for half, other in (halves, halves[::-1]):
                yield from descend(half, [*outside, cells_of([folds.tests(other)])])
            return
        cells = cells_of([folds.test(fold) for fold in group])
        grams = np.tensordot(1 - np.eye(len(group)), cells.grams, axes=1)
        grams += sum(rest.grams[0] for rest in outside)

        def roots() -> list[list[np.ndarray]]:
            shared = [rest.roots[0] for rest in outside]
            return [shared + cells.roots[:i] + cells.roots[i + 1 :] for i in range(len(group))]

        yield group, Products(design, grams, roots, folds.n, standardise)

    def each_apart(group: list[int]) -> tuple[list[int], Products]:
        cells = cells_of([folds.ordered_train(fold) for fold in group])
        return group, Products(
            design, cells.grams, lambda: [[root] for root in cells.roots], folds.n, standardise
        )

    if not folds.trains_on_rest(run[0]):
        step = min(capacity, max(1, _BUDGET_BYTES // (8 * folds.n)))
        return (each_apart(run[first : first + step]) for first in range(0, len(run), step))
    untested = folds.untested(run)
    return descend(run, [cells_of([untested])] if len(untested) else [])
