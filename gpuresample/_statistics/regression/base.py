"""What linear and logistic coefficients share: a whitened design, and sandwich errors.

In the whitened basis the data's cross-products are the identity, so a resample's are near it and
lose no digits. A resample for which that fails is fitted again in a basis of its own. Where its
columns are dependent, only the coefficients that this leaves open are undefined.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.lazy import cached_property
from gpuresample._linalg.design import Design
from gpuresample._linalg.features import Features
from gpuresample._runtime import Runner, checkpoint

from ..base import BoundByWeights, Resampling
from ..sample import Sample, finite_numbers
from ..sums.table import TermTable

# A column that is this near the span of those before it, for its length, adds nothing.
_DEPENDENT = 1e-11
# An inverse with a larger entry has lost too many digits.
_ILL_CONDITIONED = 1e5
# A smaller eigenvalue of whitened cross-products counts as zero.
_NULL = 1e-12
# A coefficient is undetermined if it has a larger part in the direction of a zero eigenvalue.
_OPEN = 1e-7
# If a resample keeps less than this share of a column's sum of squares, it has missed an outlier.
# The column then only seems dependent, in a basis that the outlier set.
_SHRUNKEN = 1e-4
# Keeps a singular matrix from stopping the inversion of its batch.
_LIFT = 2e-14
#: A larger table of products is not kept.
TABLE_BYTES = 1 << 28


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which a design's weighted cross-products are the identity; on the host."""

    design: Design
    rows: range | np.ndarray
    #: From parameters to the coefficients of the design's shifted columns, and of the user's.
    directions: np.ndarray
    to_coefficients: np.ndarray
    #: The (parameters, targets) least-squares fit.
    projection: np.ndarray
    #: The coefficients that dependent columns leave open. There are then fewer parameters.
    is_open: np.ndarray

    @classmethod
    def of(cls, design: Design, rows: range | np.ndarray) -> "Whitening":
        k = design.n_inputs
        (root,) = design.roots([rows])
        root = np.pad(root, ((0, design.width - len(root)), (0, 0)))
        square, projection = root[:k, :k], root[:k, k:]
        sizes = np.abs(square).max(axis=0)
        unshift = np.eye(k)
        unshift[: design.lead] -= design.shift[:k]
        # If X came from float32, a combination of columns within its rounding counts as zero too.
        errors = np.r_[np.zeros(design.lead), design.features.rounding]
        if errors.any():
            errors *= np.hypot(np.hypot.reduce(square, axis=0), design.shift[:k] * square[0, 0])
        directions, is_open, sizes = None, np.zeros(k, bool), np.where(sizes > 0, sizes, 1)
        if errors.any() or not (np.abs(square.diagonal()) > _DEPENDENT * sizes).all():
            left, values, right = np.linalg.svd(square / sizes)
            noise = np.maximum(np.linalg.norm(right * (errors / sizes), axis=1), _DEPENDENT)
            if (rank := int(np.cumprod(values > noise).sum())) < k:
                directions, null = (right[:rank] / sizes).T / values[:rank], right[rank:].T
                projection, is_open = left[:, :rank].T @ projection, _moves(unshift / sizes, null)
        directions = np.linalg.inv(square) if directions is None else directions
        return cls(design, rows, directions, unshift @ directions, projection, is_open)


def _moves(to_coefficients: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Tell which coefficients change along any of these unit columns, which may be stacked."""
    rows = to_coefficients / np.abs(to_coefficients).max(axis=1, keepdims=True)
    return (np.abs(rows @ directions) > _OPEN).any(axis=-1)


class Inverses(NamedTuple):
    """Of a batch's cross-products; pseudo-inverses where columns are plainly dependent."""

    #: (count, k, k)
    matrices: Array
    #: On the host: the (count, k) coefficients left open, and the resamples to fit afresh.
    is_open: np.ndarray
    is_doubtful: np.ndarray


class BoundRegression(BoundByWeights):
    def __init__(
        self,
        X: Sample,
        targets: Array | None,
        weights: Array | None,
        intercept: bool,
        resampling: Resampling,
    ) -> None:
        super().__init__(X.stream, resampling)
        backend, xp, n = resampling.backend, resampling.backend.xp, X.n
        if len(X.columns) > 1:
            raise ValueError(f"{X.name} must be a matrix of features, not {X.values.shape}.")
        values = xp.reshape(finite_numbers(X.values, X.name, backend), (n, -1))
        # A copy, since a later interval may need it; on one thread, since batches are spread.
        values = xp.asarray(values, copy=True)
        self._features = Features(Runner(backend, 1), values, (), range(n))
        self._targets, self._intercept, self._row_weights = targets, intercept, weights
        #: A weighted fit is the plain one of rows that are multiplied by these.
        self._roots: Array = 1.0 if weights is None else xp.sqrt(weights)
        if (whitening := self._whitening_under(None)).is_open.any():
            raise ValueError(
                f"The columns of {X.name} are linearly dependent or outnumber its rows, so the "
                "coefficients are not defined. Drop a column; if one is constant, or dummies "
                "cover every level, pass `fit_intercept=False`."
            )
        self._whitening, k = whitening, whitening.design.n_inputs
        self._whitened = whitening.design.block(range(n))[:, :k] @ backend.from_host(
            whitening.directions
        )
        self._to_coefficients = backend.from_host(whitening.to_coefficients)
        upper = np.zeros((k, k), np.int64)
        upper[np.triu_indices(k)] = np.arange(k * (k + 1) // 2)
        self._n_products = k * (k + 1) // 2
        self._cells = backend.from_host(np.maximum(upper, upper.T).ravel())
        self._lift = backend.from_host(_LIFT * np.eye(k))
        self._whitened *= self._roots
        names = X.column_names or [f"x{j}" for j in range(values.shape[1])]
        self.shape, self.labels = (k,), ["intercept"] * intercept + names

    def _whitening_under(self, weights: Array | None) -> Whitening:
        rows: range | np.ndarray = range(self._plan.n)
        own = self._row_weights
        if weights is not None:
            own = weights[:, None] if own is None else weights[:, None] * own
            rows = np.flatnonzero(self._backend.to_host(own))
        return Whitening.of(Design(self._features, self._targets, own, self._intercept, rows), rows)

    def _products(self, start: int, stop: int) -> Iterator[Array]:
        """Yield the upper triangle of each row's outer product."""
        block = self._whitened[start:stop, :]
        return (block[:, j:] * block[:, j : j + 1] for j in range(self.shape[0]))

    @cached_property
    def _row_products(self) -> TermTable:
        shape = self._plan.n, self._n_products
        return TermTable(self._resampling.runner, shape, self._products, max_bytes=TABLE_BYTES)

    def _matrices(self, products: Array) -> Array:
        """Turn (products, count) triangles into (count, k, k)."""
        xp, (k,) = self._backend.xp, self.shape
        return xp.reshape(xp.take(products.mT, self._cells, axis=1), (-1, k, k))

    def _inverses(self, products: Array, weights: Array) -> Inverses:
        """Invert the (products, count) triangles that these weights of the units gave."""
        backend, xp, matrices = self._backend, self._backend.xp, self._matrices(products)
        inverses = xp.linalg.inv(matrices + self._lift)
        largest = backend.to_host(xp.max(xp.abs(xp.linalg.diagonal(inverses)), axis=1))
        is_open, is_doubtful = np.zeros(inverses.shape[:2], bool), ~(largest < _ILL_CONDITIONED)
        if len(places := np.flatnonzero(is_doubtful)):
            some = backend.to_host(backend.take_rows(matrices, places))
            values, vectors = np.linalg.eigh(np.nan_to_num(some))
            is_null = values < _NULL
            pseudo = vectors / np.where(is_null, np.inf, values)[:, None, :] @ vectors.mT
            backend.put(inverses, backend.from_host(places), backend.from_host(pseudo))
            is_open[places] = _moves(self._whitening.to_coefficients, vectors * is_null[:, None, :])
            shares = backend.to_host(
                self._column_shares.weighted(backend.take_rows(weights, places))
            )
            is_doubtful[places] = (~is_null & (values * _ILL_CONDITIONED < 1)).any(axis=1)
            is_doubtful[places] |= ((shares > 0) & (shares < _SHRUNKEN)).any(axis=0)
        return Inverses(inverses, is_open, is_doubtful)

    @cached_property
    def _column_shares(self) -> TermTable:
        """Each unit's share of each column's sum of squares."""
        design, (k,) = self._whitening.design, self.shape
        # The rows of the inverse of `directions` are those of R, whose columns keep their lengths.
        lengths = np.hypot.reduce(np.linalg.inv(self._whitening.directions), axis=0)
        lengths = self._backend.from_host(np.abs(lengths))

        def terms(start: int, stop: int) -> list[Array]:
            shares = (design.block(range(start, stop))[:, :k] / lengths) ** 2
            return [shares if design.weights is None else shares * design.weights[start:stop, :]]

        return TermTable(
            self._resampling.runner, (self._plan.n, k), terms, self._plan.clusters, TABLE_BYTES
        )

    @abstractmethod
    def _fit(self, whitening: Whitening) -> np.ndarray:
        """Return the coefficients for a whitening's own rows and weights."""

    def _refit(self, values: Array, weights: Array, which: np.ndarray) -> Array:
        """Replace these columns of the values by fits in bases of their own."""
        backend = self._backend
        for place in np.flatnonzero(which).tolist():
            checkpoint()
            own = self._plan.per_row(backend, weights[place : place + 1, :])[0, :]
            values[:, place] = np.nan
            if (
                bool(backend.xp.any(own[:, None] * self._roots > 0))
                and not (whitening := self._whitening_under(own)).is_open.all()
            ):
                fit = np.where(whitening.is_open, np.nan, self._fit(whitening))
                values[:, place] = backend.from_host(fit)
        return values

    def _row_meat(self, residuals: Array, weights: Array | None) -> Array:
        """Return the (count, k, k) middle of a sandwich, from (count, rows) residuals."""
        squares = residuals * residuals
        return self._matrices(
            self._row_products.weighted(squares if weights is None else squares * weights)
        )

    @staticmethod
    def _cluster_meat(scores: Array, weights: Array | None) -> Array:
        """The same from (count, clusters, k) sums of the scores."""
        return (scores if weights is None else scores * weights[:, :, None]).mT @ scores

    @cached_property
    def _row_sizes(self) -> Array:
        """Each row's largest entry in the map to coefficients, factored out before squaring."""
        return self._backend.xp.max(
            self._backend.xp.abs(self._to_coefficients), axis=1, keepdims=True
        )

    @cached_property
    def _scaled_rows(self) -> Array:
        return self._to_coefficients / self._row_sizes

    def _sandwich(self, inverses: Array, meat: Array) -> Array:
        """Return (k, count) robust standard errors."""
        xp, bread = self._backend.xp, self._scaled_rows @ inverses
        return self._row_sizes * xp.sqrt(xp.maximum(xp.sum((bread @ meat) * bread, axis=2), 0.0)).mT
