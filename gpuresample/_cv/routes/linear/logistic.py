"""The route of LogisticRegression."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight

from gpuresample._backend import Array, Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._linalg.design import Design, LinearModels
from gpuresample._linalg.features import Step
from gpuresample._linalg.logistic import Likelihood
from gpuresample._linalg.logistic_path import LogisticPath
from gpuresample._linalg.ridge import Products, RidgeBasis
from gpuresample._linalg.wide import Wide

from ...folds import Folds, as_index
from ..base import MISSING_CLASS, Candidate, Dataset, FitError, NoRouteError, PredictionConsumer
from ..parameters import SOLVER_SETTINGS, unsupported
from .base import LinearModelRoute

# Newton's method holds and solves a matrix of this order at most.
_MAX_PARAMETERS = 2000
_MAX_STRETCH = 10


class LogisticRoute(LinearModelRoute):
    name = "logistic"
    estimators: ClassVar = {
        LogisticRegression: {"C", "alpha", "penalty", "fit_intercept", "warm_start", "n_jobs"}
        | {"class_weight", *SOLVER_SETTINGS}
    }
    gives_logits = standardises = is_rotatable = True

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        penalty = getattr(model, "penalty", "l2")
        if penalty not in ("deprecated", "l2", None):
            raise unsupported(model, "penalty")
        if model.solver == "liblinear":  # penalises the intercept
            raise unsupported(model, "solver")
        # From scikit-learn 1.10 on, alpha = 1 / C, and only one of them may be set.
        alpha, has_c = getattr(model, "alpha", 1.0), isinstance(model.C, Real)
        if has_c and alpha != 1:
            raise unsupported(model, "alpha")
        strength = 0.0 if penalty is None else 1 / float(model.C) if has_c else float(alpha)
        by_class = model.class_weight
        by_class = tuple(by_class.items()) if isinstance(by_class, dict) else by_class
        return Candidate(cls, steps, strength, bool(model.fit_intercept), by_class)

    @classmethod
    def products_per_cell(cls, n: int, width: int, n_fits: int) -> float:
        return 20 * n_fits

    @classmethod
    def require_feasible(
        cls, candidate: Candidate, data: Dataset, folds: Folds, *, is_alone: bool
    ) -> None:
        if (data.n_classes - 1) * min(candidate.width(data), folds.n) > _MAX_PARAMETERS:
            cls(data, folds, [candidate])  # refuses what no solver could hold in memory
            reason = NoRouteError(f"more than {_MAX_PARAMETERS:,} logistic coefficients")
            reason.suits_threads = True
            raise reason
        if isinstance(candidate.options, tuple):
            _given_class_weights(candidate.options, data)

    @classmethod
    def family(cls, candidate: Candidate, data: Dataset, folds: Folds) -> Hashable:
        return candidate.steps, candidate.intercept, candidate.strength > 0, candidate.options

    @property
    def _targets(self) -> None:
        return None

    @cached_property
    def _codes(self) -> np.ndarray:
        return self.backend.to_host(self.data.y)[:, 0]

    def _class_counts(self, rows: Rows) -> np.ndarray:
        """Count each class's rows of positive weight."""
        codes = self._codes[as_index(rows)]
        if self._host_weights is not None:
            codes = codes[self._host_weights[as_index(rows)] > 0]
        return np.bincount(codes, minlength=self.data.n_classes)

    def _class_weights(self, rows: Rows) -> np.ndarray:
        """Return the weight of each class's rows in a fit to these rows."""
        choice: Any = self.candidates[0].options
        if choice != "balanced":
            return _given_class_weights(choice, self.data)
        index, weights = as_index(rows), self._host_weights
        totals = np.bincount(
            self._codes[index], None if weights is None else weights[index], self.data.n_classes
        )
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)

    def _path(
        self,
        design: Design,
        rows: Rows,
        present: np.ndarray,
        basis: RidgeBasis,
        penalty: np.ndarray,
    ) -> LogisticPath:
        directions = basis.directions(design.lead)
        total = self.total_weight(rows)
        constant = np.eye(len(directions), design.lead)
        directions = np.c_[constant, np.sqrt(total) * directions[:, directions.any(axis=0)]]
        if directions.shape[1] == 0:  # no intercept, and only zeros
            directions = np.zeros((len(directions), 1))
        codes = self.backend.from_host((np.cumsum(present) - 1)[self._codes])
        if self.candidates[0].options is not None:
            # Only the likelihood has them, since a scaler's variances are not weighted.
            design, weights = copy(design), self._class_weights(rows)[self._codes, None]
            design.weights = self.backend.from_host(weights) * (
                1.0 if design.weights is None else design.weights
            )
        likelihood = Likelihood(design, rows, codes, int(present.sum()), directions)
        return LogisticPath(
            likelihood, self.strengths, _with_intercept(penalty, design), int(basis.rank[0])
        )

    @property
    def _whitening_penalty(self) -> float:
        # A row's curvature is at most a quarter of that in least squares.
        return 4 * self.strengths[0]

    def _models(
        self, path: LogisticPath, design: Design, coefficients: np.ndarray, present: np.ndarray
    ) -> LinearModels:
        by_class = np.zeros((len(coefficients), len(present), design.n_inputs))
        # Of two classes, the first has the logit 0.
        by_class[:, np.flatnonzero(present)[-coefficients.shape[1] :]] = coefficients
        ranks = np.full(len(coefficients), path.rank)
        return LinearModels(design, by_class, ranks, np.where(present, 0.0, -np.inf))

    def _fit(
        self, design: Design, rows: Rows, candidates: list[Candidate], consumer: PredictionConsumer
    ) -> LinearModels:
        present, width = self._class_counts(rows) > 0, design.features.width
        if present.sum() < 2:
            raise FitError("its training rows have only one class. Use stratified folds")
        if not present.all():
            consumer.warn(MISSING_CLASS, RuntimeWarning)
        if width >= len(rows):
            basis = Wide(design, rows).basis(self._whitening_penalty)
        else:
            basis = Products.of_rows(design, rows).basis(width, self._whitening_penalty)
        path = self._path(design, rows, present, basis, np.ones(width))
        penalties = _with_intercept(np.ones((1, width)), design)
        coefficients, converged = path.solve(penalties, np.array([-1]), np.ones(1))
        if not converged[0]:
            consumer.warn(
                "The classes are separable in some training set, so the unpenalised logistic "
                "regression has no optimum, and its probabilities are arbitrary. Use a finite `C`.",
                ConvergenceWarning,
            )
        return self._models(path, design, coefficients[0], present)

    @cached_property
    def _shared_path(self) -> LogisticPath:
        products, width = self.all_products, self.design.features.width
        basis = products.basis(width, self._whitening_penalty)
        present = np.ones(self.data.n_classes, bool)
        return self._path(self.design, self.all_rows, present, basis, products.penalty[0])

    @cached_property
    def _all_class_counts(self) -> np.ndarray:
        return self._class_counts(self.all_rows)

    @cached_property
    def _all_rows_basis(self) -> RidgeBasis:
        return self.all_products.basis(self.design.features.width, 0)

    @cached_property
    def _unwhitener(self) -> np.ndarray:
        """Return the matrix that undoes the whitening of all rows."""
        basis = self._all_rows_basis
        sizes = np.abs(basis.whitener[0]).max(axis=1, keepdims=True)
        sizes[sizes == 0] = 1
        invert: Any = np.linalg.inv if basis.rank[0] == len(sizes) else np.linalg.pinv
        return invert(basis.whitener[0] / sizes) / sizes.T

    def _resembles_all_rows(self, training: RidgeBasis) -> np.ndarray:
        """Tell which training sets keep a fair share of the spread in every direction.

        In any other, steps that are scaled by all rows would seem small far from the optimum.
        """
        stretch = self._unwhitener @ training.whitener
        # The largest row sum bounds the largest eigenvalue, and mostly spares an SVD.
        is_near = np.abs(stretch.mT @ stretch).sum(axis=2).max(axis=1) < _MAX_STRETCH**2
        is_near[~is_near] = np.linalg.norm(stretch[~is_near], 2, axis=(1, 2)) < _MAX_STRETCH
        return is_near & (training.rank == self._all_rows_basis.rank)

    def _fold_weights(self, folds: list[int]) -> Callable[[Array, Rows], Array]:
        """Return `Likelihood.cell_weights`: each fold's weights over those of a fit to all rows."""
        backend, xp, n = self.backend, self.backend.xp, self.folds.n
        if is_partition := self.folds.trains_on_rest(folds[0]):
            table = np.full(n, len(folds))  # the fold that leaves each row out
            for cell, fold in enumerate(folds):
                table[as_index(self.folds.test(fold))] = cell
        else:
            table = np.stack([np.bincount(self.folds.train(f), minlength=n) for f in folds], axis=1)
        by_row, by_class = backend.from_host(table), None
        if self.candidates[0].options == "balanced":
            own = np.stack([self._class_weights(self.folds.train(fold)) for fold in folds])
            by_class = backend.from_host(own / self._class_weights(self.all_rows))

        def weights(cells: Array, rows: Rows) -> Array:
            some = backend.take_rows(by_row, rows)
            counts = some != cells[:, None] if is_partition else xp.take(some.mT, cells, axis=0)
            if by_class is None:
                return backend.to_float64(counts)
            codes = backend.take_rows(self.data.y, rows)[:, 0]
            factors = xp.take(xp.take(by_class, cells, axis=0), codes, axis=1)
            return backend.to_float64(counts) * factors

        return weights

    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels | None]:
        """Start from the fit to all rows, if the fold has one optimum. Else test rows leak in."""
        design = self.design
        if self.folds.trains_on_rest(folds[0]):
            counts = self._all_class_counts - [
                self._class_counts(self.folds.test(fold)) for fold in folds
            ]
        else:
            counts = np.array([self._class_counts(self.folds.train(fold)) for fold in folds])
        is_unique = (counts > 0).all(axis=1) & ~products.is_far
        is_unique &= self._resembles_all_rows(products.basis(design.features.width, 0))
        cells, solved = np.flatnonzero(is_unique), {}
        if len(cells):
            path = self._shared_path
            path.likelihood.cell_weights = self._fold_weights(folds)
            shares = counts[cells].sum(axis=1) / self._all_class_counts.sum()
            coefficients, converged = path.solve(
                _with_intercept(products.penalty[cells], design), cells, shares
            )
            for cell, fit in zip(cells[converged], coefficients[converged], strict=True):
                solved[cell] = self._models(path, design, fit, counts[cell] > 0)
        return map(solved.get, range(len(folds)))

    def _set_attributes(self, estimator: Any, models: LinearModels) -> None:
        logits = slice(int(self.data.n_classes == 2), None)
        estimator.coef_, estimator.intercept_ = (part[logits] for part in models.unshifted(0))
        estimator.classes_ = self.data.classes


def _given_class_weights(pairs: Any, data: Dataset) -> np.ndarray:
    try:
        weights = compute_class_weight(dict(pairs), classes=data.classes, y=data.classes)
    except (TypeError, ValueError) as error:
        raise NoRouteError("`class_weight` does not match the classes") from error
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise NoRouteError("a class has no positive weight")
    return weights


def _with_intercept(penalty: np.ndarray, design: Design) -> np.ndarray:
    """Put an unpenalised intercept before the features' penalties."""
    return np.concatenate([np.zeros_like(penalty[..., : design.lead]), penalty], axis=-1)
