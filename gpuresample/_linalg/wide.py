"""Least squares and ridge with no fewer features than rows, through the rows' own products."""

from typing import Any

import numpy as np

from gpuresample._backend import Array, Rows

from .blocks import block_rows, for_blocks, reduce_blocks
from .design import Design
from .features import EPSILON
from .ridge import MAGNIFICATION, RidgeBasis


class Wide:
    """The singular vectors of a design's centred, weighted rows. Passes go by blocks of columns."""

    def __init__(self, design: Design, rows: Rows) -> None:
        self._design, self._backend, self._lead = design, design.backend, design.lead
        backend, xp, lead = design.backend, design.backend.xp, design.lead
        self._features, self._columns = design.features(rows), range(design.features.width)
        self._step = max(block_rows(backend, 2 * len(rows)), len(rows))
        weights = backend.zeros((len(rows), 1)) + 1.0
        if design.weights is not None:
            weights = backend.take_rows(design.weights, rows)
        self._shares, self._roots = weights.mT / xp.sum(weights), xp.sqrt(weights)
        self._weights = backend.to_host(weights)
        self._shift = backend.from_host(design.shift[lead : design.n_inputs])
        self._means = backend.zeros((1, len(self._columns)))

        targets = backend.to_host(design.ones_and_targets(rows))[:, lead:]
        self._target_means = lead * self._weights.T @ targets / self._weights.sum()
        self._targets = (targets - self._target_means) * np.sqrt(self._weights)

        def products(columns: Any) -> Array:
            block = self._centred(columns)
            return block @ block.mT

        (gram,) = reduce_blocks(design.runner, [self._columns], self._step, products)
        if not bool(xp.all(xp.isfinite(gram))):
            raise ValueError("The squares of the features overflow. Rescale them.")
        squares, left = xp.linalg.eigh(gram)
        squares = backend.to_host(squares)[lead:]  # centring removes one dimension
        self._right = None
        #: Whether every row adds a direction of about the others' size.
        self.is_well_conditioned = len(squares) > 0 and squares[0] * MAGNIFICATION > squares[-1]
        if self.is_well_conditioned:
            self.values, left = np.sqrt(squares), left[:, lead:]
        else:
            left, values, right = xp.linalg.svd(self._centred(self._columns), full_matrices=False)
            values = backend.to_host(values)
            tolerance = max(EPSILON * design.width, design.features.rounding.min())
            rank = int((values > tolerance * values[0]).sum())
            self.values, left, self._right = values[:rank], left[:, :rank], right[:rank, :]
        self._left, self.rank = backend.to_host(left), np.array([len(self.values)])

    def _centred(self, columns: range) -> Array:
        span = slice(columns.start, columns.stop)
        block = self._features[:, span] - self._shift[span]
        if self._lead:
            self._means[:, span] = means = self._shares @ block
            block -= means
        if self._design.weights is not None:
            block *= self._roots
        return block

    def _to_features(self, components: np.ndarray) -> np.ndarray:
        """Map (k, rank) multiples of the right singular vectors to (k, features)."""
        backend = self._backend
        if self._right is not None:
            return backend.to_host(backend.from_host(components) @ self._right)
        by_row = backend.from_host(components / self.values @ self._left.T)
        out = backend.empty((len(components), len(self._columns)))

        def store(columns: range, _: Rows) -> None:
            out[:, columns.start : columns.stop] = by_row @ self._centred(columns)

        for_blocks(self._design.runner, self._columns, self._step, store)
        return backend.to_host(out)

    def coordinates(self) -> np.ndarray:
        """Return the rows in an orthonormal basis of the space that they span."""
        return self._left * self.values

    def coefficients(self, alphas: np.ndarray, lead: int) -> np.ndarray:
        """As `RidgeBasis.coefficients`, without the cost of a basis."""
        gains = self.values / (self.values**2 + alphas[:, None])
        shrunk = gains[:, None, :] * (self._targets.T @ self._left)
        shape = (len(alphas), self._targets.shape[1])
        slopes = self._to_features(shrunk.reshape(shape[0] * shape[1], len(self.values)))
        slopes = slopes.reshape(*shape, -1)
        intercepts = self._target_means.T - slopes @ self._backend.to_host(self._means).T
        return np.concatenate([intercepts[..., :lead], slopes], axis=-1)[None]

    def basis(self, alpha: float) -> RidgeBasis:
        """Return a basis that serves every alpha."""
        stiffness = 1 / (self.values**2 + alpha)
        projection = (self.values * np.sqrt(stiffness))[:, None] * (self._left.T @ self._targets)
        return RidgeBasis(
            alpha,
            self._to_features(np.diag(np.sqrt(stiffness))).T[None],
            stiffness[None],
            projection[None],
            self._backend.to_host(self._means)[None],
            self._target_means[None],
            self._weights.sum(axis=0),
            self.rank,
        )

    def leave_one_out(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return held-out residuals and leverages, for positive weights.

        Residual and 1 - leverage both vanish with alpha here, so it is cancelled by hand.
        """
        left, components = self._left, self._left.T @ self._targets
        inverse = 1 / (self.values**2 + alpha)[:, None]
        residual, complement = left @ (inverse * components), left**2 @ inverse
        # Rows that depend on others keep a part outside the singular vectors.
        outside = 1 - self._lead * self._weights / self._weights.sum()
        outside -= (left**2).sum(axis=1, keepdims=True)
        depends = outside > 1e-11
        leverage = 1 - np.where(depends, outside, 0.0) - alpha * complement
        residual = np.where(depends, self._targets - left @ components + alpha * residual, residual)
        complement = np.where(depends, outside + alpha * complement, complement)
        return residual / complement / np.sqrt(self._weights), leverage
