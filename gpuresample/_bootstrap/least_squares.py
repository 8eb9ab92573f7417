"""Least-squares coefficients under resampled rows, resampled residuals or random signs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._backend import Array
from .._inputs.options import flag
from .estimator import Estimator, Job, Statistic
from .regression import TABLE_BYTES, Basis, RegressionEstimator
from .samples import Reading, Sample, finite_numbers
from .schemes import Residual, Scheme, Wild
from .table import Table
from .totals import weights_batch


@dataclass(repr=False)
class _LeastSquares(Statistic):
    intercept: bool
    label = "ols()"
    n_samples = 2
    reading = Reading.TABLES
    advice = (
        "Their columns are dependent, as when a rare dummy is not drawn. `Wild()` keeps X whole, "
        "as does `Wild(groups)` for clusters."
    )

    def require_scheme(self, scheme: Scheme) -> None:
        pass

    def bind(self, samples: list[Sample], streams: list[int], job: Job) -> Estimator:
        X, y = samples
        targets = finite_numbers(y.vector, y.name, job.backend)[:, None]
        kinds = {Residual: _ResampledResiduals, Wild: _SignedResiduals}
        kind = kinds.get(type(job.plans[streams[0]].scheme), _ResampledRows)
        return kind(X, job.backend.xp.asarray(targets, copy=True), self.intercept, streams[0], job)


class _LinearEstimator(RegressionEstimator):
    """A replicate is the estimate plus a fit to residuals, which are small beside y."""

    def __init__(self, X: Sample, targets: Array, intercept: bool, stream: int, job: Job) -> None:
        super().__init__(X, targets, intercept, stream, job)
        backend, basis, (k,) = job.backend, self._basis, self.shape
        self.estimate = backend.from_host(self._fit(basis)[:, None])
        fitted = self._whitened @ backend.from_host(basis.root[:k, k:])
        self._residuals = (targets - float(basis.design.shift[k]) - fitted).mT
        self._prepare()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _fit(self, basis: Basis) -> np.ndarray:
        (k,) = self.shape
        coefficients = basis.to_coefficients @ basis.root[:k, k]
        coefficients[: basis.design.lead] += basis.design.shift[k]
        return coefficients

    def _scores(self, start: int, stop: int) -> list[Array]:
        return [self._whitened[start:stop, :] * self._residuals[:, start:stop].mT]


class _ResampledRows(_LinearEstimator):
    def _prepare(self) -> None:
        def terms(start: int, stop: int) -> Iterator[Array]:
            yield from self._products(start, stop)
            yield from self._scores(start, stop)

        shape = self._plan.n, self._n_products + self.shape[0]
        self._table = Table(self._job.runner, shape, terms, self._plan.clusters, TABLE_BYTES)
        self.batch, self.has_closed_form = weights_batch(self._table), self._plan.is_exchangeable

    def _solve(self, weights: Array) -> tuple[Array, Array]:
        """Return the inverse cross-products, and the (count, k) changes of the parameters."""
        totals = self._table.weighted(weights)
        inverses = self._inverses(totals[: self._n_products, :])
        return inverses, (inverses @ totals[self._n_products :, :].mT[:, :, None])[:, :, 0]

    def _evaluate(self, weights: Array) -> Array:
        inverses, changes = self._solve(weights)
        values = self.estimate + self._to_coefficients @ changes.mT
        return self._refit(values, weights, self._is_doubtful(inverses))

    def standard_errors(self, replicates: range | None) -> Array:
        inverses, changes = self._solve(weights := self._weights(replicates))
        return self._sandwich(inverses, self._residuals - changes @ self._whitened.mT, weights)


class _SignedResiduals(_LinearEstimator):
    has_closed_form = True

    def _prepare(self) -> None:
        shape = self._plan.n, self.shape[0]
        self._table = Table(self._job.runner, shape, self._scores, self._plan.clusters)
        self.batch = weights_batch(self._table)

    def _evaluate(self, weights: Array) -> Array:
        return self.estimate + self._to_coefficients @ self._table.weighted(weights)

    def standard_errors(self, replicates: range | None) -> Array:
        backend, signs = self._backend, self._weights(replicates)
        residuals = self._plan.per_row(backend, signs) * self._residuals
        residuals -= self._table.weighted(signs).mT @ self._whitened.mT
        return self._sandwich(backend.from_host(np.eye(self.shape[0])), residuals, None)


class _ResampledResiduals(_LinearEstimator):
    has_closed_form = True

    def _prepare(self) -> None:
        # Without an intercept their mean is not zero.
        self._centred = self._residuals[0, :] - self._backend.xp.mean(self._residuals)
        self.batch = self._backend.batch_size(self._plan.n, 2 * self._plan.n)

    def _weights(self, replicates: range | None) -> Array:
        """What stands in for weights here is the drawn residuals."""
        if replicates is None:
            return self._residuals
        numbers = self._backend.arange(replicates.start, replicates.stop)
        return self._draws.gather(self._centred, numbers)

    def _evaluate(self, weights: Array) -> Array:
        return self.estimate + self._to_coefficients @ (weights @ self._whitened).mT

    def standard_errors(self, replicates: range | None) -> Array:
        xp, drawn = self._backend.xp, self._weights(replicates)
        residuals = drawn - (drawn @ self._whitened) @ self._whitened.mT
        variance = xp.vecdot(residuals, residuals) / max(1, self._plan.n - self.shape[0])
        return xp.sqrt(xp.sum(self._to_coefficients**2, axis=1, keepdims=True) * variance)


def ols(fit_intercept: bool = True) -> Statistic:
    """The least-squares coefficients of ``(X, y)``, with the intercept first.

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> result = gr.bootstrap((x, 3 * x + x % 2), "ols", scheme=gr.schemes.Wild(), rng=0)
    >>> result.statistic.round(2)
    array([0.43, 3.01])
    """
    return _LeastSquares(flag(fit_intercept, "fit_intercept"))
