"""Unpenalised logistic coefficients. A batch of resamples shares each pass over the rows."""

from typing import Any

import numpy as np

from gpuresample._backend import Array, Rows
from gpuresample._inputs.options import flag
from gpuresample._linalg.logistic import Likelihood, Problems, inverted, newton, quasi_newton

from ..base import BoundStatistic, Resampling, Statistic
from ..classes import GREATER, positives
from ..sample import Sample
from .base import BoundRegression, Whitening
from .predictors import Regression

# A coefficient that still moves typical log odds by this much a step has no limit.
_DIVERGING = 1e-3


class _Logistic(Regression):
    label = "logistic()"
    advice = "They have one class, or dependent columns, as when a rare dummy is not drawn."

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        (truth,) = positives(samples[1:2], GREATER, self.label)
        weights = self._weights(samples, resampling.backend)
        return _BoundLogistic(samples[0], truth[:, 0], weights, self.intercept, resampling)


class _BoundLogistic(BoundRegression):
    def __init__(
        self,
        X: Sample,
        truth: np.ndarray,
        weights: Array | None,
        intercept: bool,
        resampling: Resampling,
    ) -> None:
        super().__init__(X, None, weights, intercept, resampling)
        backend, n, (k,) = resampling.backend, X.n, self.shape
        self._classes = backend.from_host(np.stack([1 - truth, truth], axis=1))
        self._rooted_classes = self._classes * self._roots
        self._codes = backend.from_host(truth.astype(np.int64))
        self._scale = n**0.5  # puts the solver's parameters on the scale of log odds
        with np.errstate(all="ignore"):
            self._start, converged, hessians = newton(
                self._likelihood(self._whitening), self._problems(np.array([-1])), np.zeros((1, k))
            )
        if not converged[0]:
            raise ValueError(
                f"The columns of {X.name} separate the classes, so some coefficient is infinite. "
                "Drop the column that does, or bootstrap a penalised fit with `gr.stats.rows`."
            )
        self._preconditioner = inverted(hessians)[0]
        self.estimate = backend.from_host(self._coefficients(self._whitening, self._start))
        self.batch = backend.batch_size(cost=n, n_bytes=8 * (n + 4 * k * k) * 8, large=True)
        self.has_closed_form = self._plan.is_exchangeable

    def _likelihood(self, whitening: Whitening, weights: Array | None = None) -> Likelihood:
        directions = whitening.directions * self._scale
        likelihood = Likelihood(whitening.design, whitening.rows, self._codes, 2, directions)

        def weights_of(cells: Array, rows: Rows) -> Array:
            block: Any = weights
            assert isinstance(rows, range)
            return self._backend.xp.take(block[:, rows.start : rows.stop], cells, axis=0)

        likelihood.cell_weights = weights_of
        return likelihood

    def _problems(self, cells: np.ndarray) -> Problems:
        return Problems(np.zeros((len(cells), self.shape[0])), cells)

    def _coefficients(self, whitening: Whitening, parameters: np.ndarray) -> np.ndarray:
        return self._scale * whitening.to_coefficients @ parameters.T

    def _fit(self, whitening: Whitening) -> np.ndarray:
        likelihood, problem = self._likelihood(whitening), self._problems(np.array([-1]))
        parameters, converged, hessians = newton(
            likelihood, problem, np.zeros((1, likelihood.size))
        )
        coefficients = self._coefficients(whitening, parameters)[:, 0]
        if converged[0]:
            return coefficients
        step = -likelihood.gradient(problem, parameters) @ inverted(hessians)[0]
        drift = self._coefficients(whitening, step / np.abs(step).max())[:, 0]
        lengths = self._scale * np.linalg.norm(whitening.to_coefficients, axis=1)
        return np.where(np.abs(drift) > _DIVERGING * lengths, np.sign(drift) * np.inf, coefficients)

    def _solve(self, weights: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the parameters, which resamples have both classes, and which were solved."""
        backend, xp = self._backend, self._backend.xp
        of_units, weights = weights, self._plan.per_row(backend, weights)
        has_both = backend.to_host(xp.all(weights @ self._rooted_classes > 0, axis=1))
        inverses = self._inverses(self._row_products.weighted(weights), of_units)
        (usable,) = np.nonzero(has_both & ~inverses.is_doubtful & ~inverses.is_open.any(axis=1))
        parameters = np.repeat(self._start, len(has_both), axis=0)
        is_solved, likelihood = np.zeros_like(has_both), self._likelihood(self._whitening, weights)
        if len(usable):
            parameters[usable], is_solved[usable] = quasi_newton(
                likelihood,
                self._problems(usable),
                parameters[usable],
                lambda gradients: gradients @ self._preconditioner,
            )
        if len(hard := usable[~is_solved[usable]]):
            found = newton(likelihood, self._problems(hard), parameters[hard])
            parameters[hard], is_solved[hard] = found[:2]
        return parameters, has_both, is_solved

    def _fits(self, weights: Array) -> tuple[Array, np.ndarray]:
        """Return the coefficients, and the parameters of the fits in the common basis."""
        parameters, has_both, is_solved = self._solve(weights)
        values = np.where(has_both, self._coefficients(self._whitening, parameters), np.nan)
        return self._refit(
            self._backend.from_host(values), weights, has_both & ~is_solved
        ), parameters

    def _evaluate(self, weights: Array) -> Array:
        return self._fits(weights)[0]

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        backend, xp, weights = self._backend, self._backend.xp, self._weights(replicates)
        values, parameters = self._fits(weights)
        roots = 1.0 if self._row_weights is None else self._roots.mT
        logits = backend.from_host(self._scale * parameters) @ self._whitened.mT / (roots + 1e-300)
        chances = 1 / (1 + xp.exp(-logits))
        curvature = self._plan.per_row(backend, weights) * chances * (1 - chances)
        inverses = self._inverses(self._row_products.weighted(curvature), weights).matrices
        return values, self._sandwich(
            inverses, self._meat((self._classes[:, 1] - chances) * roots, weights)
        )

    def _meat(self, residuals: Array, weights: Array) -> Array:
        xp, (k,), count = self._backend.xp, self.shape, residuals.shape[0]
        if (clusters := self._plan.clusters) is None:
            return self._row_meat(residuals, weights)

        def scores(start: int, stop: int) -> Array:
            block = residuals.mT[start:stop, :, None] * self._whitened[start:stop, None, :]
            return xp.reshape(block, (stop - start, -1))

        sums = xp.reshape(clusters.sums(self._backend, count * k, scores), (-1, count, k))
        return self._cluster_meat(xp.permute_dims(sums, (1, 0, 2)), weights)


def logistic(fit_intercept: bool = True, *, weights: Any = None) -> Statistic:
    """The unpenalised logistic coefficients of ``(X, y)``, with the intercept first.

    The greater of y's two classes is the positive one. Where a resample's classes are separable,
    the coefficients that diverge are infinite. Categories and ``weights`` are as in `ols`.

    Examples
    --------
    >>> dose, responds = [1, 2, 3, 4, 5] * 20, [0, 1, 0, 1, 1] * 20
    >>> gr.bootstrap((dose, responds), gr.stats.logistic(), rng=0).statistic.round(2)
    array([-2.65,  1.09])
    """
    return _Logistic(flag(fit_intercept, "fit_intercept"), weights)
