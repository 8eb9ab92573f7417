"""The imputer's training rows, the trees that group them, and what they give to other rows."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpuresample._backend import ceil_div, finishes_on_cpu

from ..base import Forest, Where
from ..estimators import RandomForestRegressor
from ..inputs.columns import Categories, split_as_sets
from ..layout import MAX_CATEGORIES
from .leaf_index import LeafIndex
from .leaf_sums import neighbour_sums
from .on_device import on_device

_COMPONENTS = 6
_BLOCKS = 10
# Levels of a categorical column, and standard deviations of a numeric one, that shape components.
_SHAPING_LEVELS = 16
_SHAPING_RANGE = 4
_SETTINGS = [
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "max_features",
    "max_samples",
    "bootstrap",
]


@dataclass
class Donors:
    """One iteration. Its fields are plain data and forests, which can be pickled."""

    #: The training rows as filled so far, with categories as numbers.
    table: np.ndarray
    is_missing: np.ndarray
    categories: Categories
    #: Each column's median or mode, and the power of two above its values.
    starts: np.ndarray
    exponents: np.ndarray
    #: Columns to fill, the columns that their trees read, and those trees.
    parts: list[tuple[list[int], list[int], list[Forest]]] = field(default_factory=list)
    #: The categorical columns that trees split by their levels' numbers.
    ordinal: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, observed: np.ndarray, categories: Categories, ordinal: list[int]) -> "Donors":
        """A column with no value has no donor, and is filled with its first level or with 0."""
        is_missing = np.isnan(observed)
        known = np.where(is_missing.all(axis=0), 0.0, observed)
        exponents = np.frexp(np.nanmax(abs(known), axis=0))[1]
        starts = np.ldexp(np.nanmedian(np.ldexp(known, -exponents), axis=0), exponents)
        for j, numbers in categories.items():
            counts = np.bincount(observed[~is_missing[:, j], j].astype(int), minlength=1)
            starts[j] = counts[: _n_candidates(numbers)].argmax()
        table = np.where(is_missing, starts, observed)
        return cls(table, is_missing, categories, starts, exponents, ordinal=ordinal)

    def _components(
        self, columns: list[int], seeds: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the leading principal components of these columns, and their variances."""
        numeric = [j for j in columns if j not in self.categories]
        numbers = np.ldexp(self.table[:, numeric], -self.exponents[numeric])
        numbers -= numbers[0]  # so that a constant column becomes exactly zero
        numbers -= numbers.mean(axis=0)
        spreads = numbers.std(axis=0)
        blocks = [np.clip(numbers / np.where(spreads, spreads, 1), -_SHAPING_RANGE, _SHAPING_RANGE)]
        for j in sorted(set(columns) - set(numeric)):
            counts = np.bincount(self.table[:, j].astype(int))
            flags = self.table[:, [j]] == np.argsort(-counts, kind="stable")[:_SHAPING_LEVELS]
            blocks.append((flags - flags.mean(axis=0)) / np.sqrt(flags.var(axis=0).sum() or 1))
        design = np.hstack(blocks)
        seed = int(seeds.integers(2**31))
        _, sizes, axes = randomized_svd(design, min(_COMPONENTS, *design.shape), random_state=seed)
        # Rounded, so that equal rows stay equal whatever the order of BLAS's sums.
        return (design @ axes.T).astype(np.float32).T, sizes**2

    def grown(
        self, template: Any, seeds: np.random.Generator, where: Where, *, is_blind: bool
    ) -> "Donors":
        """Grow the trees. Blind ones fill a block of columns that they cannot read.

        A tree that reads a gap's placeholder finds donors that resemble the placeholder.
        """
        every = list(range(self.table.shape[1]))
        plans = [(every, every)]
        if is_blind and len(every) > 1:
            blocks = np.array_split(seeds.permutation(every), min(_BLOCKS, len(every)))
            plans = [(block.tolist(), np.delete(every, block).tolist()) for block in blocks]
        n_trees = ceil_div(template.n_estimators, len(plans))
        settings = {name: getattr(template, name) for name in _SETTINGS} | where._asdict()
        parts = [
            (filled, read, self._forests(filled, read, n_trees, settings, seeds))
            for filled, read in plans
        ]
        return replace(self, parts=parts)

    def _forests(
        self,
        filled: list[int],
        read: list[int],
        n_trees: int,
        settings: dict[str, Any],
        seeds: np.random.Generator,
    ) -> list[Forest]:
        """Share the trees among the filled columns' components, by their variances."""
        components, variances = self._components(filled, seeds)
        total = np.cumsum(variances + 1e-300)
        counts = np.diff(np.round(n_trees * total / total[-1]), prepend=0)
        sets = split_as_sets(self.categories, self.ordinal)
        categorical = [place for place, j in enumerate(read) if j in sets]
        settings = settings | {"categorical_features": categorical, "random_state": seeds}
        if isinstance(settings["max_features"], Integral):
            settings["max_features"] = min(int(settings["max_features"]), len(read))
        return [
            RandomForestRegressor(int(count), **settings)
            .fit(self.table[:, read], component)
            .set_params(random_state=None, device=None)
            for count, component in zip(counts, components, strict=True)
            if count
        ]

    @finishes_on_cpu
    def refilled(self, table: np.ndarray, is_missing: np.ndarray, where: Where) -> np.ndarray:
        """Return a copy of the table in which these cells come from their rows' neighbours."""
        table = table.copy()
        for filled, read, forests in self.parts:
            needed = [j for j in filled if is_missing[:, j].any()]
            (rows,) = np.nonzero(is_missing[:, needed].any(axis=1))
            if needed:
                stacked = np.vstack([self.table[:, read], table[rows][:, read]])
                neighbours = [_DonorLeaves(one, stacked, len(self.table), where) for one in forests]
                new = self._estimates(table[rows], needed, neighbours)
                table[rows] = np.where(is_missing[rows], new, table[rows])
        return table

    def _estimates(
        self, rows: np.ndarray, needed: list[int], neighbours: list["_DonorLeaves"]
    ) -> np.ndarray:
        """Overwrite these columns of the rows with their neighbours' means and votes."""

        def sums(values: np.ndarray) -> np.ndarray:
            floats = values.astype(float, copy=False)
            return np.sum([one.sums(floats) for one in neighbours], axis=0)

        if numeric := [j for j in needed if j not in self.categories]:
            is_observed, exponents = ~self.is_missing[:, numeric], self.exponents[numeric]
            numbers = np.ldexp(self.table[:, numeric], -exponents) * is_observed
            totals, counts = np.hsplit(sums(np.hstack([numbers, is_observed])), 2)
            means = np.ldexp(totals / np.maximum(counts, 1), exponents)
            rows[:, numeric] = np.where(counts > 0, means, rows[:, numeric])
        for j in set(needed) & set(self.categories):
            most, count = np.zeros(len(rows)), _n_candidates(self.categories[j])
            for first in range(0, count, MAX_CATEGORIES):  # a few levels at a time, to bound memory
                flags = self.table[:, [j]] == np.arange(first, min(first + MAX_CATEGORIES, count))
                votes = sums(flags & ~self.is_missing[:, [j]])
                rows[:, j] = np.where(
                    votes.max(axis=1) > most, first + votes.argmax(axis=1), rows[:, j]
                )
                most = np.maximum(most, votes.max(axis=1))
        return rows


def _n_candidates(numbers: dict[Any, int]) -> int:
    """Count the levels that can win a vote: all but the rare ones that share the last number."""
    last = max(numbers.values(), default=0)
    return last + 1 if len(numbers) <= last + 1 else max(last, 1)


class _DonorLeaves:
    """One forest's donors by leaf, and the leaves of the rows to fill."""

    def __init__(self, forest: Forest, rows: np.ndarray, n_donors: int, where: Where) -> None:
        with on_device(forest, rows, where) as loaded:
            leaves, self._runner = loaded.leaves(), loaded.runner
            of_donors = loaded.backend.contiguous(leaves[:, :n_donors])
            self._index = LeafIndex(of_donors, loaded.trees, loaded.runner)
            self._leaves = loaded.backend.contiguous(leaves[:, n_donors:])

    def sums(self, values: np.ndarray) -> np.ndarray:
        with (backend := self._runner.backend).activate():
            sums = neighbour_sums(
                self._index, backend.from_host(values), self._leaves, self._runner
            )
            return backend.to_host(sums)
