"""The route of LogisticRegression."""

from collections.abc import Hashable, Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from gpuresample._backend import Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._linalg.design import Design, LinearModels
from gpuresample._linalg.features import Step
from gpuresample._linalg.logistic import Likelihood, Problems, inverted, newton, quasi_newton
from gpuresample._linalg.ridge import Products, RidgeBasis
from gpuresample._linalg.wide import Wide

from ...folds import Folds, as_index
from ..base import MISSING_CLASS, Candidate, Dataset, FitError, NoRouteError, PredictionConsumer
from ..parameters import SOLVER_SETTINGS, unsupported
from .base import LinearModelRoute

# Newton's method holds and solves a matrix of this order at most.
_MAX_PARAMETERS = 2000
# A start needs no more accuracy than the difference between two training sets' optima.
_START_TOLERANCE = 0.05
_MAX_STRETCH = 10
_HESSIAN_BYTES = 32 << 20


class _Path:
    """Fits to a loose tolerance along the penalties, as starts for fits to similar rows."""

    def __init__(
        self, likelihood: Likelihood, strengths: np.ndarray, penalty: np.ndarray, rank: int
    ) -> None:
        self.likelihood, self.rank, self._strengths = likelihood, rank, strengths
        self._starts = np.zeros((len(strengths), likelihood.size))
        self._inverses = np.empty((len(strengths), likelihood.size, likelihood.size))
        per_strength = likelihood.penalty_hessians(Problems(penalty[None], np.array([-1])))
        start, hessian, drift = self._starts[:1], np.zeros_like(per_strength), np.inf
        for place in reversed(range(len(strengths))):  # the strongest penalty is the easiest
            if place + 1 < len(strengths):
                # The last Hessian predicts where the optimum moves, with no pass over the rows.
                relief = (strengths[place + 1] - strengths[place]) * per_strength
                hessian = hessian - relief
                step = (inverted(hessian) @ relief @ start[..., None])[..., 0]
                drift += (length := np.abs(step).max())
                start = start + step / max(length, 1)
            if drift > _START_TOLERANCE:
                problem = Problems(strengths[place] * penalty[None], np.array([-1]))
                start, _, hessian = newton(likelihood, problem, start, _START_TOLERANCE)
                drift = 0.0
            self._starts[place], self._inverses[place] = start[0], inverted(hessian)[0]

    def solve(
        self, penalties: np.ndarray, cells: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Fit each strength without each cell, which leaves ``shares`` of the rows.

        Return (cells, strengths, logits, inputs) coefficients, and which cells all have an optimum.
        """
        likelihood, shape = self.likelihood, (len(cells), len(self._strengths))
        scaled = self._strengths[:, None] * penalties[:, None, :]
        problems = Problems(scaled.reshape(-1, scaled.shape[-1]), np.repeat(cells, shape[1]))

        def precondition(gradients: np.ndarray) -> np.ndarray:
            by_strength = gradients.reshape(*shape, -1).swapaxes(0, 1) / shares[:, None]
            return (by_strength @ self._inverses).swapaxes(0, 1).reshape(gradients.shape)

        starts = np.tile(self._starts, (len(cells), 1))
        parameters, converged = quasi_newton(likelihood, problems, starts, precondition)
        hard, step = (
            np.flatnonzero(~converged),
            max(1, _HESSIAN_BYTES // (128 * likelihood.size**2)),
        )
        for first in range(0, len(hard), step):
            some = hard[first : first + step]
            parameters[some], converged[some], _ = newton(
                likelihood, problems[some], parameters[some]
            )
        coefficients = likelihood.coefficients(parameters)
        return coefficients.reshape(*shape, *coefficients.shape[1:]), converged.reshape(shape).all(
            axis=1
        )


class LogisticRoute(LinearModelRoute):
    name = "logistic"
    estimators: ClassVar = {
        LogisticRegression: {"C", "alpha", "penalty", "fit_intercept", "warm_start", "n_jobs"}
        | SOLVER_SETTINGS
    }
    gives_logits = has_l2_penalty = True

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
        return Candidate(cls, steps, strength, bool(model.fit_intercept))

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

    @classmethod
    def family(cls, candidate: Candidate, data: Dataset, folds: Folds) -> Hashable:
        return candidate.steps, candidate.intercept, candidate.strength > 0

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

    def _path(
        self,
        design: Design,
        rows: Rows,
        present: np.ndarray,
        basis: RidgeBasis,
        penalty: np.ndarray,
    ) -> _Path:
        directions = basis.directions(design.lead)
        total = self._total_weight(rows)
        constant = np.eye(len(directions), design.lead)
        directions = np.c_[constant, np.sqrt(total) * directions[:, directions.any(axis=0)]]
        if directions.shape[1] == 0:  # no intercept, and only zeros
            directions = np.zeros((len(directions), 1))
        codes = self.backend.from_host((np.cumsum(present) - 1)[self._codes])
        likelihood = Likelihood(design, rows, codes, int(present.sum()), directions)
        return _Path(
            likelihood, self.strengths, _with_intercept(penalty, design), int(basis.rank[0])
        )

    def _total_weight(self, rows: Rows) -> float:
        return len(rows) if self._host_weights is None else self._host_weights[as_index(rows)].sum()

    @property
    def _whitening_penalty(self) -> float:
        # A row's curvature is at most a quarter of that in least squares.
        return 4 * self.strengths[0]

    def _models(
        self, path: _Path, design: Design, coefficients: np.ndarray, present: np.ndarray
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
    def _shared_path(self) -> _Path:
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

    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels | None]:
        """Start from the fit to all rows, if the fold has one optimum. Else test rows leak in."""
        design, tests = self.design, [self.folds.test(fold) for fold in folds]
        counts = self._all_class_counts - [self._class_counts(test) for test in tests]
        is_unique = (counts > 0).all(axis=1) & ~products.is_far
        is_unique &= self._resembles_all_rows(products.basis(design.features.width, 0))
        cells, solved = np.flatnonzero(is_unique), {}
        if len(cells):
            path, row_cells = self._shared_path, np.full(self.folds.n, len(folds))
            for cell, test in enumerate(tests):
                row_cells[as_index(test)] = cell
            backend, left_out_by = self.backend, self.backend.from_host(row_cells)
            path.likelihood.cell_weights = lambda cells, rows: backend.to_float64(
                backend.take_rows(left_out_by, rows) != cells[:, None]
            )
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


def _with_intercept(penalty: np.ndarray, design: Design) -> np.ndarray:
    """Put an unpenalised intercept before the features' penalties."""
    return np.concatenate([np.zeros_like(penalty[..., : design.lead]), penalty], axis=-1)
