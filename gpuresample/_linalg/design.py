"""The matrix [1, features, targets] of a linear model, and its summaries over sets of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array, Rows
from gpuresample._inputs.arrays import TYPICAL_ROWS, spaced_rows

from .blocks import add_lists, block_rows, for_blocks, reduce_blocks
from .features import Features

# Few rows of many columns would take longer to sort than to fit.
_TYPICAL_WIDE_ROWS = 9


def lengths_of(squares: np.ndarray) -> np.ndarray:
    """Return what to divide columns by to give them a length of 1. Zeros stay as they are."""
    return np.sqrt(np.where(squares > 0, squares, 1.0))


class Design:
    """With an intercept, columns are shifted by typical values of ``rows``; no fit depends on it.

    Without one there is no column of ones, and no shift.
    """

    def __init__(
        self,
        features: Features,
        targets: Array | None,
        weights: Array | None,
        intercept: bool,
        rows: Rows,
    ) -> None:
        self.features, self.targets, self.weights = features, targets, weights
        self.runner, self.backend = features.runner, features.runner.backend
        #: The first feature's column.
        self.lead = int(intercept)
        self.n_inputs = self.lead + features.width
        self.n_targets = 0 if targets is None else targets.shape[1]
        self.width = self.n_inputs + self.n_targets
        self.step = block_rows(self.backend, self.width)
        self.shift = np.zeros(self.width)
        if intercept:
            n_typical = TYPICAL_ROWS if self.width < len(rows) else _TYPICAL_WIDE_ROWS
            spaced = spaced_rows(rows, n_typical)
            columns = [features(spaced)]
            columns += [] if targets is None else [self.backend.take_rows(targets, spaced)]
            ordered = np.sort(np.hstack(list(map(self.backend.to_host, columns))), axis=0)
            low, self.shift[1:], high = ordered[np.arange(1, 4) * len(ordered) // 4]
            # Features that lie about zero already are used where they are, which saves a copy.
            if (np.abs(self.shift[1:]) <= 2 * (high - low))[: features.width].all():
                self.shift[: self.n_inputs] = 0
        self.is_shifted = self.shift[: self.n_inputs].any()
        self._shift = self.backend.from_host(self.shift)

    def shifted_features(self, rows: Rows) -> Array:
        """They may be a view of X."""
        block = self.features(rows)
        return block - self._shift[self.lead : self.n_inputs] if self.is_shifted else block

    def ones_and_targets(self, rows: Rows) -> Array:
        block = self.backend.empty((len(rows), self.lead + self.n_targets))
        block[:, : self.lead] = 1.0
        if self.targets is not None:
            targets = self.backend.take_rows(self.targets, rows)
            block[:, self.lead :] = targets - self._shift[self.n_inputs :]
        return block

    def block(self, rows: Rows) -> Array:
        ends = self.ones_and_targets(rows)
        parts = [ends[:, : self.lead], self.shifted_features(rows), ends[:, self.lead :]]
        return self.backend.xp.concat(parts, axis=1)

    def _weighted(self, block: Array, rows: Rows) -> Array:
        if self.weights is None:
            return block
        return block * self.backend.xp.sqrt(self.backend.take_rows(self.weights, rows))

    def centred_columns(self, rows: Rows) -> tuple[np.ndarray, Array]:
        """Return the (1, columns) means of features and targets, and their weighted deviations.

        Those are (columns, rows), on the device. Without an intercept the means are zero.
        """
        backend, xp = self.backend, self.backend.xp
        block = self.block(rows)[:, self.lead :]
        weights = backend.zeros((1, len(rows))) + 1.0
        if self.weights is not None:
            weights = backend.take_rows(self.weights, rows).mT
        means = weights * (self.lead / xp.sum(weights)) @ block
        block -= means
        return backend.to_host(means), self._weighted(block, rows).mT

    def linear_map(self, matrix: Array, features: Array) -> Array:
        """Return (k, inputs) times the transpose of [1, shifted features], without building it."""
        product = matrix[:, self.lead :] @ features[:, : matrix.shape[1] - self.lead].mT
        if self.lead:
            product += matrix[:, :1]
        return product

    def grams(self, row_sets: Sequence[Rows]) -> np.ndarray:
        """Return each set's weighted cross-products."""
        xp, features = self.backend.xp, slice(self.lead, self.n_inputs)

        def products(rows: Rows) -> list[Array]:
            middle = self._weighted(self.shifted_features(rows), rows)
            ends = self._weighted(self.ones_and_targets(rows), rows)
            # A matrix product first repacks its operands, which is slower than two vector products.
            # A block beyond the caches should be read only once, though.
            if 0 < ends.shape[1] <= 2 and middle.size < 1 << 20:
                cross = xp.stack([ends[:, j] @ middle for j in range(ends.shape[1])])
            else:
                cross = ends.mT @ middle
            return [middle.mT @ middle, cross, ends.mT @ ends]

        # Adding up the products of fewer rows than columns would cost as much as forming them.
        step = max(self.step, self.width)
        used = [place for place, rows in enumerate(row_sets) if len(rows)]
        if len(used) < len(row_sets):
            grams = np.zeros((len(row_sets), self.width, self.width))
            grams[used] = self.grams([row_sets[i] for i in used]) if used else 0
            return grams
        sums = reduce_blocks(self.runner, row_sets, step, products, add_lists)
        middle, cross, corners = (
            self.backend.to_host(xp.stack(p)) for p in zip(*sums, strict=True)
        )
        ends = np.r_[: self.lead, self.n_inputs : self.width]
        grams = np.empty((len(row_sets), self.width, self.width))
        grams[:, features, features], grams[:, ends[:, None], ends] = middle, corners
        grams[:, ends, features], grams[:, features, ends] = cross, cross.mT
        if not np.isfinite(grams).all():
            raise ValueError("The squares of the features or of `y` overflow. Rescale them.")
        return grams

    def roots(self, row_sets: Sequence[Rows]) -> list[np.ndarray]:
        """Return each set's R of a QR factorisation: its cross-products, with no digit lost."""
        backend = self.backend

        def root(rows: Rows) -> Array:
            return backend.triangular_factor(self._weighted(self.block(rows), rows))

        def merge(first: Array, second: Array) -> Array:
            return backend.triangular_factor(backend.xp.concat([first, second]))

        step = max(self.step, 8 * self.width)
        return list(map(backend.to_host, reduce_blocks(self.runner, row_sets, step, root, merge)))


@dataclass
class LinearModels:
    """Several models on one design."""

    design: Design
    #: (models, outputs, inputs), for the design's shifted columns; on the host.
    coefficients: np.ndarray
    #: For each model, the rank of its centred training features.
    ranks: np.ndarray
    #: (outputs,) added to all predictions; minus infinity marks a class that training lacked.
    offsets: np.ndarray

    @classmethod
    def through_means(cls, design: Design, slopes: np.ndarray, means: np.ndarray) -> "LinearModels":
        """Give (models, targets, features) slopes the intercepts that fit the design's means."""
        width = design.features.width
        intercepts = means[:, width:].T - slopes @ means[:, :width].T
        coefficients = np.concatenate([intercepts[..., : design.lead], slopes], axis=-1)
        ranks = np.full(len(slopes), width)
        return cls(design, coefficients, ranks, design.shift[design.n_inputs :])

    def predict(self, rows: Rows) -> Array:
        """Return (models, rows, outputs)."""
        design, backend = self.design, self.design.backend
        n_models, n_outputs, n_inputs = self.coefficients.shape
        flat = backend.from_host(self.coefficients.reshape(-1, n_inputs))
        out = backend.empty((n_models * n_outputs, len(rows)))

        def store(places: range, block_of: Rows) -> None:
            out[:, places.start : places.stop] = design.linear_map(
                flat, design.shifted_features(block_of)
            )

        # A view needs no cache-sized block.
        is_view = isinstance(rows, range) and not design.is_shifted and design.features.is_view
        for_blocks(design.runner, rows, design.step * (8 if is_view else 1), store)
        by_model = backend.xp.reshape(out, (n_models, n_outputs, len(rows))).mT
        by_model += backend.from_host(self.offsets)
        return by_model

    def unshifted(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one model's (outputs, features) slopes and its intercepts, for plain features."""
        design, coefficients = self.design, self.coefficients[model]
        slopes = coefficients[:, design.lead :]
        constant = coefficients[:, : design.lead].sum(axis=1) + self.offsets
        return slopes, constant - slopes @ design.shift[design.lead : design.n_inputs]
