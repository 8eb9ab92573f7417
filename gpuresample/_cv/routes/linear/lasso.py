"""The route of Lasso and ElasticNet."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import ElasticNet, Lasso

from gpuresample._backend import Array, Rows
from gpuresample._linalg.design import Design, LinearModels, lengths_of
from gpuresample._linalg.features import Step
from gpuresample._linalg.lasso import TOLERANCE, lasso_paths
from gpuresample._linalg.ridge import Products

from ...folds import Folds
from ..base import Candidate, Dataset, NoRouteError, PredictionConsumer
from ..parameters import unsupported
from .base import LinearModelRoute

_SETTINGS = {"alpha", "fit_intercept", "precompute", "copy_X", "warm_start", "selection"}
_SETTINGS |= {"tol", "max_iter", "random_state"}
# Wide data: the penalties that are solved between two looks at all the features.
_STRETCH = 10
# Beyond this overlap, scikit-learn's coordinate descent may be too slow to arrive.
_SLOW_OVERLAP = 0.99


class LassoRoute(LinearModelRoute):
    name = "lasso"
    estimators: ClassVar = {Lasso: _SETTINGS, ElasticNet: _SETTINGS | {"l1_ratio"}}
    flexibility: ClassVar = {"l1_ratio": -1}
    standardises = True

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        super().__init__(data, folds, candidates)
        self._overlaps = np.zeros(len(candidates))

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        if not isinstance(model.precompute, bool):
            raise unsupported(model, "precompute")
        if model.alpha == 0:
            raise unsupported(model, "alpha")
        strength, intercept = float(model.alpha), bool(model.fit_intercept)
        return Candidate(cls, steps, strength, intercept, float(model.l1_ratio))

    def _penalties(self, weights: Any, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return falling l1 and l2, for targets divided by their (sets, targets) lengths."""
        share: Any = self.candidates[0].options
        alphas = np.reshape(weights, (-1, 1, 1)) * self.strengths[::-1]
        return share * alphas / lengths[..., None], (1 - share) * alphas + 0 * lengths[..., None]

    def _models(
        self, design: Design, slopes: np.ndarray, overlaps: np.ndarray, means: np.ndarray
    ) -> LinearModels:
        """Take one training set's (targets, falling penalties, features) slopes."""
        if overlaps.max() > 1 or not np.isfinite(slopes).all():
            raise NoRouteError("the lasso's columns are too nearly dependent")
        self._overlaps = np.maximum(self._overlaps, overlaps.max(axis=0)[::-1])
        return LinearModels.through_means(design, slopes[:, ::-1].swapaxes(0, 1), means)

    def _from_products(
        self, design: Design, products: Products, weights: Any
    ) -> Iterator[LinearModels]:
        (means, scatter), width = products.moments(), design.features.width
        scales = np.sqrt(products.penalty[:, None, :width])
        lengths = lengths_of(np.diagonal(scatter, axis1=1, axis2=2)[:, width:])
        slopes, overlaps = lasso_paths(
            self.data.runner,
            scatter[:, :width, :width] / scales / scales.mT,
            scatter[:, width:, :width] / scales / lengths[..., None],
            *self._penalties(weights, lengths),
        )
        slopes *= (lengths[..., None] / scales)[:, :, None]
        return (self._models(design, *one) for one in zip(slopes, overlaps, means, strict=True))

    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels]:
        weights = products.weight
        if not self.design.lead:
            weights = np.array([self.total_weight(self.folds.train(fold)) for fold in folds])
        return self._from_products(self.design, products, weights)

    def _fit(
        self, design: Design, rows: Rows, candidates: list[Candidate], consumer: PredictionConsumer
    ) -> LinearModels:
        weight, width = self.total_weight(rows), design.features.width
        if width < len(rows):
            return next(self._from_products(design, Products.of_rows(design, rows), weight))
        backend, (means, columns) = self.backend, design.centred_columns(rows)
        squares = backend.to_host(backend.xp.vecdot(columns, columns))
        lengths = lengths_of(squares[width:])
        l1, l2 = self._penalties(weight, lengths[None])
        paths = [
            self._wide_path(
                columns[:width, :],
                columns[width + j, :] / float(length),
                np.sqrt(squares[:width]),
                l1[0, j],
                l2[0, j],
            )
            for j, length in enumerate(lengths)
        ]
        slopes, overlaps = map(np.stack, zip(*paths, strict=True))
        return self._models(design, slopes * lengths[:, None, None], overlaps, means)

    def _wide_path(
        self, features: Array, target: Array, sizes: np.ndarray, l1: np.ndarray, l2: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve a stretch of penalties on the likely features, and then see if any was missed."""
        backend, width = self.backend, len(sizes)
        slopes, overlaps = np.zeros((len(l1), width)), np.zeros(len(l1))
        start, pulls = np.zeros(width), np.abs(backend.to_host(features @ target))
        first, is_listed = 0, np.zeros(width, bool)
        while first < len(l1):
            some, is_listed = slice(first, first + _STRETCH), is_listed | (start != 0)
            count = min(width, 32 + int(is_listed.sum()))
            is_listed[np.argpartition(-np.where(is_listed, -1, pulls), count - 1)[:count]] = True
            (listed,) = np.nonzero(is_listed)
            block = backend.take_rows(features, listed)
            gram, cross = map(backend.to_host, (block @ block.mT, block @ target))
            fits, found = lasso_paths(
                self.data.runner,
                gram[None],
                cross[None, None],
                l1[None, None, some],
                l2[None, None, some],
                start[listed],
            )
            residuals = target - backend.from_host(fits[0, 0]) @ block
            every = np.abs(backend.to_host(residuals @ features.mT))
            is_missed = (every - l1[some, None] > TOLERANCE * sizes) & ~is_listed
            n_right = int(np.cumprod(~is_missed.any(axis=1)).sum())
            done = slice(first, first + n_right)
            slopes[done, listed], overlaps[done] = fits[0, 0, :n_right], found[0, 0, :n_right]
            # The next try starts from the first fit that missed a feature, or else from the last.
            last = min(n_right, len(every) - 1)
            start[listed], pulls, first = fits[0, 0, last], every[last], done.stop
            is_listed &= n_right == 0  # which makes sure of progress
        return slopes, overlaps

    def trusted_ratio(self, model: Any) -> float:
        """Coordinate descent does not mind the columns' sizes, but crawls if they overlap."""
        overlap = self._overlaps[self.strengths == model.alpha].max()
        return 0 if model.tol > 1e-4 or model.max_iter < 1000 or overlap > _SLOW_OVERLAP else 1e6

    def _set_attributes(self, estimator: Any, models: LinearModels) -> None:
        estimator.coef_, estimator.intercept_ = models.unshifted(0)
        if self.data.y.shape[1] == 1:
            estimator.coef_ = estimator.coef_[0]
            estimator.intercept_ = estimator.intercept_[slice(None) if self.data.has_columns else 0]

    def predicts_vector(self, model: Any) -> bool:
        return self.data.y.shape[1] == 1
