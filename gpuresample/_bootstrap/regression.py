"""What linear and logistic coefficients share: a whitened design, and sandwich errors.

In the whitened basis the data's cross-products are the identity, so a resample's are near it and
lose no digits. A resample for which that fails is fitted again in a basis of its own.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._backend import Array
from .._linalg.design import Design
from .._linalg.features import Features
from .._runtime import Runner, checkpoint
from .estimator import Job, WeightsEstimator
from .samples import Sample, finite_numbers
from .table import Table

# A column that is this near the span of those before it, for its length, adds nothing.
_DEPENDENT = 1e-11
# An inverse with a larger entry has lost too many digits.
_ILL_CONDITIONED = 1e5
# Keeps a singular matrix from stopping the inversion of its batch.
_LIFT = 2e-14
#: A larger table of products is not kept.
TABLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Basis:
    """Coordinates in which a design's weighted cross-products are the identity; on the host."""

    design: Design
    rows: range | np.ndarray
    #: From parameters to the coefficients of the design's shifted columns, and of the user's.
    directions: np.ndarray
    to_coefficients: np.ndarray
    #: R of the design's QR factorisation.
    root: np.ndarray

    @classmethod
    def of(cls, design: Design, rows: range | np.ndarray) -> "Basis | None":
        """Return None if the columns are linearly dependent."""
        k = design.n_inputs
        if len(rows) < k:
            return None
        (root,) = design.roots([rows])
        square = root[:k, :k]
        if not (np.abs(square.diagonal()) > _DEPENDENT * np.abs(square).max(axis=0)).all():
            return None
        directions = np.linalg.inv(square)
        to_coefficients = directions.copy()
        to_coefficients[: design.lead] -= design.shift[:k] @ directions
        return cls(design, rows, directions, to_coefficients, root)


class RegressionEstimator(WeightsEstimator):
    def __init__(
        self, X: Sample, targets: Array | None, intercept: bool, stream: int, job: Job
    ) -> None:
        super().__init__(stream, job)
        backend, xp, n = job.backend, job.backend.xp, X.n
        if len(X.columns) > 1:
            raise ValueError(f"{X.name} must be a matrix of features, not {X.values.shape}.")
        values = xp.reshape(finite_numbers(X.values, X.name, backend), (n, -1))
        # A copy, since a later interval may need it; on one thread, since batches are spread.
        values = xp.asarray(values, copy=True)
        self._features = Features(Runner(backend, 1), values, (), range(n))
        self._targets, self._intercept = targets, intercept
        if (basis := self._basis_under(None)) is None:
            raise ValueError(
                f"The columns of {X.name} are linearly dependent or outnumber its rows, so the "
                "coefficients are not defined. Drop a column; if one is constant, or dummies "
                "cover every level, pass `fit_intercept=False`."
            )
        self._basis, k = basis, basis.design.n_inputs
        self._whitened = basis.design.block(range(n))[:, :k] @ backend.from_host(basis.directions)
        self._to_coefficients = backend.from_host(basis.to_coefficients)
        upper = np.zeros((k, k), np.int64)
        upper[np.triu_indices(k)] = np.arange(k * (k + 1) // 2)
        self._n_products = k * (k + 1) // 2
        self._cells = backend.from_host(np.maximum(upper, upper.T).ravel())
        self._lift = backend.from_host(_LIFT * np.eye(k))
        names = X.column_names or [f"x{j}" for j in range(values.shape[1])]
        self.shape, self.labels = (k,), ["intercept"] * intercept + names

    def _basis_under(self, weights: Array | None) -> Basis | None:
        rows: range | np.ndarray = range(self._plan.n)
        if weights is not None:
            rows, weights = np.flatnonzero(self._backend.to_host(weights)), weights[:, None]
        if not len(rows):
            return None
        return Basis.of(Design(self._features, self._targets, weights, self._intercept, rows), rows)

    def _products(self, start: int, stop: int) -> Iterator[Array]:
        """Yield the upper triangle of each row's outer product."""
        block = self._whitened[start:stop, :]
        return (block[:, j:] * block[:, j : j + 1] for j in range(self.shape[0]))

    @cached_property
    def _row_products(self) -> Table:
        shape = self._plan.n, self._n_products
        return Table(self._job.runner, shape, self._products, most_bytes=TABLE_BYTES)

    def _matrices(self, products: Array) -> Array:
        """Turn (products, count) triangles into (count, k, k)."""
        xp, (k,) = self._backend.xp, self.shape
        return xp.reshape(xp.take(products.mT, self._cells, axis=1), (-1, k, k))

    def _inverses(self, products: Array) -> Array:
        return self._backend.xp.linalg.inv(self._matrices(products) + self._lift)

    def _is_doubtful(self, inverses: Array) -> np.ndarray:
        xp = self._backend.xp
        largest = xp.max(xp.abs(xp.linalg.diagonal(inverses)), axis=1)
        return ~(self._backend.to_host(largest) < _ILL_CONDITIONED)

    @abstractmethod
    def _fit(self, basis: Basis) -> np.ndarray:
        """Return the coefficients for a basis's own rows and weights."""

    def _refit(self, values: Array, weights: Array, which: np.ndarray) -> Array:
        """Replace these columns of the values; a singular design gives NaN."""
        backend = self._backend
        for place in np.flatnonzero(which).tolist():
            checkpoint()
            basis = self._basis_under(
                self._plan.per_row(backend, weights[place : place + 1, :])[0, :]
            )
            values[:, place] = np.nan if basis is None else backend.from_host(self._fit(basis))
        return values

    def _sandwich(self, inverses: Array, residuals: Array, weights: Array | None) -> Array:
        """Return (k, count) robust errors from (count, rows) residuals and the units' weights."""
        backend, xp, (k,) = self._backend, self._backend.xp, self.shape
        count, clusters = residuals.shape[0], self._plan.clusters
        if clusters is None:
            squares = residuals * residuals
            squares = squares if weights is None else squares * weights
            meat = self._matrices(self._row_products.weighted(squares))
        else:

            def scores(start: int, stop: int) -> Array:
                block = residuals.mT[start:stop, :, None] * self._whitened[start:stop, None, :]
                return xp.reshape(block, (stop - start, -1))

            sums = xp.reshape(clusters.sums(backend, count * k, scores), (-1, count, k))
            sums = xp.permute_dims(sums, (1, 2, 0))
            meat = (sums if weights is None else sums * weights[:, None, :]) @ sums.mT
        bread = self._to_coefficients @ inverses
        return xp.sqrt(xp.maximum(xp.sum((bread @ meat) * bread, axis=2), 0.0)).mT
