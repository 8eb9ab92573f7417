"""The matrix [1, features, targets] of a linear model, and its summaries over sets of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._backend import Array, Rows
from .._inputs.arrays import TYPICAL_ROWS, typical_values
from .blocks import block_rows, for_blocks, reduce_blocks
from .features import Features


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
        self.step = block_rows(self.backend, 2 * self.width)
        self._shift = self.backend.zeros((1, self.width))
        if intercept:
            self._shift[:, 1 : self.n_inputs] = features.typical(rows)
        if intercept and targets is not None:
            spaced = self.backend.take_rows(
                targets, np.asarray(rows[:: -(-len(rows) // TYPICAL_ROWS)])
            )
            self._shift[:, self.n_inputs :] = typical_values(spaced, self.backend)
        self.shift = self.backend.to_host(self._shift)[0]

    def block(self, rows: Rows) -> Array:
        block = self.backend.empty((len(rows), self.width))
        block[:, : self.lead] = 1.0
        block[:, self.lead : self.n_inputs] = self.features(rows)
        if self.targets is not None:
            block[:, self.n_inputs :] = self.backend.take_rows(self.targets, rows)
        if self.lead:
            block -= self._shift
        return block

    def weighted_block(self, rows: Rows) -> Array:
        block = self.block(rows)
        if self.weights is not None:
            block *= self.backend.xp.sqrt(self.backend.take_rows(self.weights, rows))
        return block

    def grams(self, row_sets: Sequence[Rows]) -> np.ndarray:
        """Return each set's weighted cross-products."""

        def gram(rows: Rows) -> Array:
            block = self.weighted_block(rows)
            return block.mT @ block

        grams = reduce_blocks(self.runner, row_sets, self.step, gram)
        result = self.backend.to_host(self.backend.xp.stack(grams))
        if not np.isfinite(result).all():
            raise ValueError("The squares of the features or of `y` overflow. Rescale them.")
        return result

    def roots(self, row_sets: Sequence[Rows]) -> list[np.ndarray]:
        """Return each set's R of a QR factorisation: its cross-products, with no digit lost."""
        backend = self.backend

        def root(rows: Rows) -> Array:
            return backend.triangular_factor(self.weighted_block(rows))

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

    def predict(self, rows: Rows) -> Array:
        """Return (models, rows, outputs)."""
        design, backend = self.design, self.design.backend
        n_models, n_outputs, n_inputs = self.coefficients.shape
        flat = backend.from_host(self.coefficients.reshape(-1, n_inputs))
        out = backend.empty((n_models * n_outputs, len(rows)))

        def store(places: range, block_of: Rows) -> None:
            out[:, places.start : places.stop] = flat @ design.block(block_of)[:, :n_inputs].mT

        for_blocks(design.runner, rows, design.step, store)
        by_model = backend.xp.reshape(out, (n_models, n_outputs, len(rows))).mT
        by_model += backend.from_host(self.offsets)
        return by_model

    def unshifted(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one model's (outputs, features) slopes and its intercepts, for plain features."""
        design, coefficients = self.design, self.coefficients[model]
        slopes = coefficients[:, design.lead :]
        constant = coefficients[:, : design.lead].sum(axis=1) + self.offsets
        return slopes, constant - slopes @ design.shift[design.lead : design.n_inputs]
