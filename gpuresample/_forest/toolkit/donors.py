"""The imputer's training rows, the trees that group them, and what they give to other rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..base import Forest, Where
from ..columns import Categories
from ..estimators import RandomForestRegressor
from ..layout import MAX_CATEGORIES
from .leaf_index import LeafIndex
from .leaf_sums import neighbour_sums
from .study import studying

_COMPONENTS = 6
# Levels of a categorical column, and standard deviations of a numeric one, that shape components.
_SHAPING_LEVELS = 16
_SHAPING_RANGE = 4
_SETTINGS = ["max_depth", "min_samples_split", "min_samples_leaf", "max_features", "max_samples"]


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
    forests: list[Forest] = field(default_factory=list)

    @classmethod
    def of(cls, observed: np.ndarray, categories: Categories) -> "Donors":
        is_missing, exponents = np.isnan(observed), np.frexp(np.nanmax(abs(observed), axis=0))[1]
        starts = np.ldexp(np.nanmedian(np.ldexp(observed, -exponents), axis=0), exponents)
        for j, numbers in categories.items():
            counts = np.bincount(observed[~is_missing[:, j], j].astype(int))
            starts[j] = counts[: _n_candidates(numbers)].argmax()
        return cls(
            np.where(is_missing, starts, observed), is_missing, categories, starts, exponents
        )

    def _components(self, seeds: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' leading principal components, and their variances."""
        numbers = np.delete(np.ldexp(self.table, -self.exponents), list(self.categories), axis=1)
        numbers -= numbers[0]  # so that a constant column becomes exactly zero
        numbers -= numbers.mean(axis=0)
        spreads = numbers.std(axis=0)
        blocks = [np.clip(numbers / np.where(spreads, spreads, 1), -_SHAPING_RANGE, _SHAPING_RANGE)]
        for j in self.categories:
            counts = np.bincount(self.table[:, j].astype(int))
            flags = self.table[:, [j]] == np.argsort(-counts, kind="stable")[:_SHAPING_LEVELS]
            blocks.append((flags - flags.mean(axis=0)) / np.sqrt(flags.var(axis=0).sum() or 1))
        design = np.hstack(blocks)
        seed = int(seeds.integers(2**31))
        _, sizes, axes = randomized_svd(design, min(_COMPONENTS, *design.shape), random_state=seed)
        # Rounded, so that equal rows stay equal whatever the order of BLAS's sums.
        return (design @ axes.T).astype(np.float32).T, sizes**2

    def grown(self, template: Any, seeds: np.random.Generator, where: Where) -> "Donors":
        """Share the trees among the components, by their variances."""
        components, variances = self._components(seeds)
        total = np.cumsum(variances + 1e-300)
        counts = np.diff(np.round(template.n_estimators * total / total[-1]), prepend=0)
        settings = {name: getattr(template, name) for name in [*_SETTINGS, "bootstrap"]}
        settings |= where._asdict() | {"categorical_features": list(self.categories)}
        forests = [
            RandomForestRegressor(int(count), random_state=seeds, **settings)
            .fit(self.table, component)
            .set_params(random_state=None, device=None)
            for count, component in zip(counts, components, strict=True)
            if count
        ]
        return replace(self, forests=forests)

    def refilled(self, table: np.ndarray, is_missing: np.ndarray, where: Where) -> np.ndarray:
        """Return a copy of the table in which these cells come from their rows' neighbours."""
        table, (rows,) = table.copy(), np.nonzero(is_missing.any(axis=1))
        if not len(rows):
            return table
        neighbours = [
            _Neighbours(forest, self.table, table[rows], where) for forest in self.forests
        ]

        def sums(values: np.ndarray) -> np.ndarray:
            return np.sum(
                [one.sums(values.astype(float, copy=False)) for one in neighbours], axis=0
            )

        needed, new = np.flatnonzero(is_missing.any(axis=0)).tolist(), table[rows]
        if numeric := [j for j in needed if j not in self.categories]:
            is_observed, exponents = ~self.is_missing[:, numeric], self.exponents[numeric]
            numbers = np.ldexp(self.table[:, numeric], -exponents) * is_observed
            totals, counts = np.hsplit(sums(np.hstack([numbers, is_observed])), 2)
            means = np.ldexp(totals / np.maximum(counts, 1), exponents)
            new[:, numeric] = np.where(counts > 0, means, new[:, numeric])
        for j in set(needed) & set(self.categories):
            flags = self.table[:, [j]] == np.arange(_n_candidates(self.categories[j]))
            votes = sums(flags & ~self.is_missing[:, [j]])
            new[:, j] = np.where(votes.any(axis=1), votes.argmax(axis=1), new[:, j])
        table[rows] = np.where(is_missing[rows], new, table[rows])
        return table


def _n_candidates(numbers: dict[Any, int]) -> int:
    """Count the levels that can win a vote: all but the one that pools the rarest."""
    return len(numbers) if len(numbers) <= MAX_CATEGORIES else MAX_CATEGORIES - 1


class _Neighbours:
    """One forest's donors by leaf, and the leaves of the rows to fill."""

    def __init__(self, forest: Forest, donors: np.ndarray, rows: np.ndarray, where: Where) -> None:
        with studying(forest, np.vstack([donors, rows]), where) as study:
            leaves, self._runner = study.trees.leaves(study.runner, study.X), study.runner
            of_donors = study.backend.contiguous(leaves[:, : len(donors)])
            self._index = LeafIndex(of_donors, study.trees, study.runner)
            self._leaves = study.backend.contiguous(leaves[:, len(donors) :])

    def sums(self, values: np.ndarray) -> np.ndarray:
        with (backend := self._runner.backend).activate():
            sums = neighbour_sums(
                self._index, backend.from_host(values), self._leaves, self._runner
            )
            return backend.to_host(sums)
