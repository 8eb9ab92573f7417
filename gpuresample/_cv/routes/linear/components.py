"""The routes of regression on a few components: principal ones, or partial least squares."""

from abc import abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import lapack
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from gpuresample._backend import Rows, on_host
from gpuresample._linalg.design import Design, LinearModels, lengths_of
from gpuresample._linalg.features import Scale, Step
from gpuresample._linalg.ridge import Products

from ...folds import Folds
from ...pipelines import steps_of
from ..base import Candidate, Dataset, NoRouteError, PredictionConsumer
from ..parameters import unsupported
from .base import LinearModelRoute

# Cross-products lose the digits of a component whose variance is a smaller share of the largest.
_LEAST_VARIANCE = 1e-9
_TOO_SMALL = "a component has next to no variance"


class _ComponentsRoute(LinearModelRoute):
    """Each component adds to the slopes of those before, so the most serve all candidates.

    A candidate's options say whether the model itself standardises features and targets.
    """

    flexibility: ClassVar = {"n_components": 1}
    takes_sample_weight, standardises = False, True

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        super().__init__(data, folds, candidates)
        self._scales_itself = bool(candidates[0].options)
        self.is_rotatable = not self._scales_itself

    @classmethod
    def require_feasible(
        cls, candidate: Candidate, data: Dataset, folds: Folds, *, is_alone: bool
    ) -> None:
        if candidate.strength > min(candidate.width(data), folds.smallest_train - 1):
            raise NoRouteError("more components than features or training rows")

    @abstractmethod
    def _steps(self, scatter: np.ndarray, cross: np.ndarray, count: int) -> np.ndarray:
        """Return what each component adds to the slopes: (sets, count, targets, features)."""

    def _slopes(self, scatter: np.ndarray, cross: np.ndarray) -> np.ndarray:
        counts = self.strengths.astype(int)
        return np.cumsum(self._steps(scatter, cross, counts[-1]), axis=1)[:, counts - 1]

    def _from_products(self, design: Design, products: Products) -> Iterator[LinearModels]:
        (means, scatter), width = products.moments(), design.features.width
        squares = np.diagonal(scatter, axis1=1, axis2=2)
        if not self._scales_itself:
            squares = np.where(np.arange(design.width - 1) < width, products.penalty, 1.0)
        scales = lengths_of(squares)[:, None, :]
        scatter = scatter / scales / scales.mT
        slopes = self._slopes(scatter[:, :width, :width], scatter[:, :width, width:])
        slopes *= (scales[..., width:].mT / scales[..., :width])[:, None]
        return (LinearModels.through_means(design, *one) for one in zip(slopes, means, strict=True))

    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels]:
        return self._from_products(self.design, products)

    def _fit(
        self, design: Design, rows: Rows, candidates: list[Candidate], consumer: PredictionConsumer
    ) -> LinearModels:
        backend, width = self.backend, design.features.width
        if width < len(rows):
            return next(self._from_products(design, Products.of_rows(design, rows)))
        # With more features than rows, work in the span of the rows.
        means, columns = design.centred_columns(rows)
        scales = np.ones(width + design.n_targets)
        if self._scales_itself:
            scales = lengths_of(backend.to_host(backend.xp.vecdot(columns, columns)))
            columns /= backend.from_host(scales[:, None])
        features = columns[:width, :]
        squares, vectors = np.linalg.eigh(backend.to_host(features.mT @ features))
        is_kept = squares > _LEAST_VARIANCE**1.5 * squares[-1]
        if is_kept.sum() < self.strengths[-1]:
            raise NoRouteError(_TOO_SMALL)
        vectors, lengths = vectors[:, is_kept], np.sqrt(squares[is_kept])
        cross = (vectors * lengths).T @ backend.to_host(columns[width:, :]).T
        by_row = self._slopes(np.diag(lengths**2)[None], cross[None])[0] @ (vectors / lengths).T
        slopes = backend.to_host(backend.from_host(by_row.reshape(-1, len(rows))) @ features.mT)
        slopes = slopes.reshape(*by_row.shape[:2], width) * scales[width:, None] / scales[:width]
        return LinearModels.through_means(design, slopes, means)

    def why_fit_differs(self, place: int, estimator: Any) -> str:
        return ""

    def fitted(self, estimator: Any, X: Any, consumer: PredictionConsumer) -> Any:
        return None


class PrincipalComponentsRoute(_ComponentsRoute):
    name = "principal components"
    estimators: ClassVar = {LinearRegression: {"copy_X", "n_jobs"}}
    reducer = PCA, {"n_components", "copy", "whiten", "svd_solver", "random_state"}

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        pca = model[0]
        if not isinstance(pca.n_components, Integral) or pca.n_components < 1:
            raise unsupported(pca, "n_components")
        if pca.svd_solver in ("randomized", "arpack"):
            raise unsupported(pca, "svd_solver")
        return Candidate(cls, steps, float(pca.n_components), intercept=True)

    def _steps(self, scatter: np.ndarray, cross: np.ndarray, count: int) -> np.ndarray:
        squares, vectors = np.linalg.eigh(scatter)
        squares, vectors = squares[:, : -count - 1 : -1], vectors[..., : -count - 1 : -1].mT
        if not (squares[:, -1] > _LEAST_VARIANCE * squares[:, 0]).all():
            raise NoRouteError(_TOO_SMALL)
        return (vectors @ cross / squares[..., None])[..., None] * vectors[:, :, None, :]

    def fitted(self, estimator: Any, X: Any, consumer: PredictionConsumer) -> Any:
        """Left to itself, PCA might find random components, or lose digits to a large offset."""
        pca = next(step for step in steps_of(estimator) if isinstance(step, PCA))
        is_tall = self.folds.n >= 10 * self.width and self.data.X.dtype != self.backend.xp.float32
        is_near_zero = not self.design.is_shifted or self.steps[-1:] == (Scale(),)
        solver, y = pca.svd_solver, self.backend.to_host(self.data.y)
        pca.svd_solver = "covariance_eigh" if is_tall and is_near_zero else "full"
        estimator.fit(on_host(X), y if self.data.has_columns else y[:, 0])
        pca.svd_solver = solver
        return estimator


class PartialLeastSquaresRoute(_ComponentsRoute):
    name = "partial least squares"
    estimators: ClassVar = {PLSRegression: {"n_components", "scale", "copy", "tol", "max_iter"}}

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        if model.tol > 1e-6 or model.max_iter < 500:
            raise unsupported(model, "tol" if model.tol > 1e-6 else "max_iter")
        return Candidate(cls, steps, float(model.n_components), True, bool(model.scale))

    def _steps(self, scatter: np.ndarray, cross: np.ndarray, count: int) -> np.ndarray:
        """The kernel algorithm of Dayal and MacGregor (1997), for all training sets at once."""
        n_sets, width, n_targets = cross.shape
        # A component's score is its direction times the features, and has a length of 1.
        directions, loadings = np.zeros((2, n_sets, count, width))
        gains = np.zeros((n_sets, count, n_targets))
        largest = np.diagonal(scatter, axis1=1, axis2=2).max(axis=1)[:, None, None]
        # Once the targets are explained, what is left of their cross-products is rounding.
        noise, cross = 1e-26 * (cross**2).sum(axis=(1, 2), keepdims=True), cross.copy()
        for number in range(count):
            one = slice(number, number + 1)
            own = cross if n_targets == 1 else cross @ np.linalg.eigh(cross.mT @ cross)[1][..., -1:]
            is_live = own.mT @ own > noise
            for _ in range(2):
                own = own - directions[:, :number].mT @ (loadings[:, :number] @ own)
            loading = scatter @ own
            square = own.mT @ loading
            if (is_live & ~(square > _LEAST_VARIANCE * largest * (own.mT @ own))).any():
                raise NoRouteError(_TOO_SMALL)
            scale = is_live / lengths_of(square)
            directions[:, one], loadings[:, one] = scale * own.mT, scale * loading.mT
            gains[:, one] = directions[:, one] @ cross
            cross -= loadings[:, one].mT * gains[:, one]
        # Beyond the rank of X, scikit-learn's fit is rounding noise, and a score must show that.
        for own in scatter[~gains[:, -1].any(axis=1)]:
            if lapack.dpstrf(own, tol=_LEAST_VARIANCE * own.max())[2] < count:
                raise NoRouteError(_TOO_SMALL)
        return gains[..., None] * directions[:, :, None, :]
