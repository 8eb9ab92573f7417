"""Least-squares coefficients under resampled rows, resampled residuals or random signs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.options import flag

from ..base import BoundStatistic, Resampling, Statistic
from ..sample import Sample, finite_numbers
from ..schemes import Bayesian, Residual, Scheme, Wild
from ..sums.table import TermTable
from ..sums.totals import weights_batch
from .base import TABLE_BYTES, BoundRegression, Inverses, Whitening
from .predictors import Regression
from .restricted import RestrictedWild


class _LeastSquares(Regression):
    label = "ols()"
    advice = (
        "Dependent columns leave those coefficients open, as when a rare dummy is not drawn. "
        "`Wild()` keeps X whole, as does `Wild(groups)` for clusters."
    )

    def require_scheme(self, scheme: Scheme) -> None:
        pass

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        (X, y), weights = samples[:2], self._weights(samples, resampling.backend)

        targets = finite_numbers(y.vector, y.name, resampling.backend)[:, None]
        kinds = {Residual: _ResampledResiduals, Wild: _WildResiduals}
        kind = kinds.get(type(resampling.plans[X.stream].scheme), _ResampledRows)
        if (
            kind is _ResampledResiduals
            and weights is not None
            and resampling.backend.xp.any(weights == 0)
        ):
            raise ValueError(
                "Under Residual() all `weights` must be positive. Drop the other rows."
            )
        return kind(
            X,
            resampling.backend.xp.asarray(targets, copy=True),
            weights,
            self.intercept,
            resampling,
        )


class _BoundLinear(BoundRegression):
    """A replicate is the estimate plus a fit to residuals, which are small beside y."""

    def __init__(
        self,
        X: Sample,
        targets: Array,
        weights: Array | None,
        intercept: bool,
        resampling: Resampling,
    ) -> None:
        super().__init__(X, targets, weights, intercept, resampling)
        backend, whitening, (k,) = resampling.backend, self._whitening, self.shape
        self.estimate = backend.from_host(self._fit(whitening)[:, None])
        fitted = self._whitened @ backend.from_host(whitening.projection)
        residuals = ((targets - float(whitening.design.shift[k])) * self._roots - fitted).mT
        # In units of the largest, so that their squares neither overflow nor vanish.
        scale = np.ldexp(1.0, np.frexp(float(backend.xp.max(backend.xp.abs(residuals))))[1])
        self._residuals, self._residual_scale = residuals / float(scale), float(scale)
        self._to_coefficients = self._to_coefficients * self._residual_scale
        self._prepare()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _fit(self, whitening: Whitening) -> np.ndarray:
        (k,) = self.shape
        coefficients = whitening.to_coefficients @ whitening.projection[:, 0]
        coefficients[: whitening.design.lead] += whitening.design.shift[k]
        return coefficients

    def _scores(self, start: int, stop: int) -> list[Array]:
        return [self._whitened[start:stop, :] * self._residuals[:, start:stop].mT]

    @cached_property
    def _unit_scores(self) -> TermTable:
        shape = self._plan.n, self.shape[0]
        return TermTable(self._resampling.runner, shape, self._scores, self._plan.clusters)

    @cached_property
    def _unit_products(self) -> TermTable:
        if self._plan.clusters is None:
            return self._row_products
        shape = self._plan.n, self._n_products
        return TermTable(self._resampling.runner, shape, self._products, self._plan.clusters)

    @cached_property
    def _cluster_matrices(self) -> Array:
        """The clusters' own cross-products side by side, as (k, clusters k)."""
        matrices = self._matrices(self._unit_products.rows(0, self._plan.n_units).mT)
        return self._backend.xp.reshape(matrices, (-1, self.shape[0])).mT

    def _meat(self, changes: Array, factors: Array | None, weights: Array | None) -> Array:
        """Return a sandwich's middle for residuals times ``factors``, moved by ``changes``."""
        if self._plan.clusters is None:
            residuals = self._residuals if factors is None else factors * self._residuals
            return self._row_meat(residuals - changes @ self._whitened.mT, weights)
        scores = self._unit_scores.rows(0, self._plan.n_units)
        moved = self._backend.xp.reshape(changes @ self._cluster_matrices, (-1, *scores.shape))
        scores = scores if factors is None else scores * factors[:, :, None]
        return self._cluster_meat(scores - moved, weights)

    def errors_batch(self) -> int:
        (k,), plan = self.shape, self._plan
        cells = (plan.n if plan.clusters is None else plan.n_units * k) + k * k
        return min(
            self.batch, self._backend.batch_size(cost=cells / 4, n_bytes=32 * cells, large=True)
        )


class _ResampledRows(_BoundLinear):
    # Rows of high leverage make the jackknife's skewness, and so BCa, unreliable.
    default_method = "expanded percentile"

    def _prepare(self) -> None:
        def terms(start: int, stop: int) -> Iterator[Array]:
            yield from self._products(start, stop)
            yield from self._scores(start, stop)

        shape = self._plan.n, self._n_products + self.shape[0]
        self._table = TermTable(
            self._resampling.runner, shape, terms, self._plan.clusters, TABLE_BYTES
        )
        self.batch, self.has_closed_form = weights_batch(self._table), self._plan.is_exchangeable
        if isinstance(self._plan.scheme, Bayesian):
            self.shortfall = self._hc3_over_hc0()

    def _hc3_over_hc0(self) -> np.ndarray:
        """Return HC3 errors over HC0's. Like HC0, Bayesian weights miss high leverage."""
        xp = self._backend.xp
        terms = (self._whitened @ self._scaled_rows.mT * self._residuals.mT) ** 2
        room = xp.maximum(1 - xp.sum(self._whitened**2, axis=1, keepdims=True), 0.01)
        hc0, hc3 = (self._backend.to_host(xp.sum(one, axis=0)) for one in (terms, terms / room**2))
        return np.sqrt(np.divide(hc3, hc0, out=np.ones_like(hc0), where=hc0 > 0))[:, None]

    def _solve(self, weights: Array) -> tuple[Array, Inverses, Array]:
        """Return the coefficients, the inverse cross-products and the parameters' changes."""
        backend, totals = self._backend, self._table.weighted(weights)
        inverses = self._inverses(totals[: self._n_products, :], weights)
        changes = (inverses.matrices @ totals[self._n_products :, :].mT[:, :, None])[:, :, 0]
        values = self.estimate + self._to_coefficients @ changes.mT
        if inverses.is_open.any():
            values = backend.xp.where(backend.from_host(inverses.is_open.T), np.nan, values)
        return self._refit(values, weights, inverses.is_doubtful), inverses, changes

    def _evaluate(self, weights: Array) -> Array:
        return self._solve(weights)[0]

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        values, inverses, changes = self._solve(weights := self._weights(replicates))
        return values, self._sandwich(inverses.matrices, self._meat(changes, None, weights))


class _WildResiduals(_BoundLinear):
    has_closed_form = has_restricted_radii = True
    default_method = "restricted"

    def _prepare(self) -> None:
        self.batch = weights_batch(self._unit_scores)

    def _evaluate(self, weights: Array) -> Array:
        return self.estimate + self._to_coefficients @ self._unit_scores.weighted(weights)

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        changes = self._unit_scores.weighted(factors := self._weights(replicates))
        identity = self._backend.from_host(np.eye(self.shape[0]))
        errors = self._sandwich(identity, self._meat(changes.mT, factors, None))
        return self.estimate + self._to_coefficients @ changes, errors

    @cached_property
    def _restricted(self) -> RestrictedWild:
        xp = self._backend.xp
        return RestrictedWild(
            self._resampling.runner,
            self._unit_scores.rows(0, self._plan.n_units),
            lambda start, stop: self._matrices(self._unit_products.rows(start, stop).mT),
            self._whitening.to_coefficients * self._residual_scale,
            float(xp.mean(xp.abs(self._residuals))),
        )

    def restricted_radii(self) -> tuple[Callable[[int, int], Array], int]:
        restricted, plan, (stream,) = self._restricted, self._plan, self.streams
        scheme = cast(Wild, plan.scheme)._for_tests(plan.n_units)
        draws = replace(plan, scheme=scheme).draws(self._backend, self._resampling.key, stream)

        def radii(start: int, stop: int) -> Array:
            return restricted.radii(draws.weights(self._backend.arange(start, stop)))

        return radii, restricted.batch


class _ResampledResiduals(_BoundLinear):
    has_closed_form = True
    default_method = "studentized"

    def _prepare(self) -> None:
        if (degrees := self._plan.n - self.shape[0]) == 0:
            raise ValueError(
                "With as many coefficients as rows, there are no residuals to resample."
            )
        # Residuals are smaller than the errors that they stand for.
        self.error_factor = self.shortfall = (self._plan.n / degrees) ** 0.5
        # Without an intercept their mean is not zero.
        self._centred = self._residuals[0, :] - self._backend.xp.mean(self._residuals)
        self.batch = self._backend.batch_size(cost=self._plan.n, n_bytes=2 * self._plan.n)

    def _weights(self, replicates: range | None) -> Array:
        """What stands in for weights here is the drawn residuals."""
        if replicates is None:
            return self._residuals
        numbers = self._backend.arange(replicates.start, replicates.stop)
        return self._draws.gather(self._centred, numbers)

    def _evaluate(self, weights: Array) -> Array:
        return self.estimate + self._to_coefficients @ (weights @ self._whitened).mT

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        xp, drawn = self._backend.xp, self._weights(replicates)
        residuals = drawn - (changes := drawn @ self._whitened) @ self._whitened.mT
        variance = xp.vecdot(residuals, residuals) / (self._plan.n - self.shape[0])
        errors = self._row_sizes * xp.sqrt(
            xp.sum(self._scaled_rows**2, axis=1, keepdims=True) * variance
        )
        return self.estimate + self._to_coefficients @ changes.mT, errors


def ols(fit_intercept: bool = True, *, weights: Any = None) -> Statistic:
    """The least-squares coefficients of ``(X, y)``, with the intercept first.

    A frame's columns of words or categories get a dummy for each level but the first.

    Parameters
    ----------
    fit_intercept : bool
    weights : one number per row, or the name of a frame's column; optional
        For weighted least squares. A row keeps its weight when it is drawn, and counts as one
        observation; for rows that stand for several, repeat them instead.



    Examples
    --------
    >>> x = np.arange(20.0)
    >>> result = gr.bootstrap((x, 3 * x + x % 2), "ols", scheme=gr.schemes.Wild(), rng=0)
    >>> result.statistic.round(2)
    array([0.43, 3.01])
    """
    return _LeastSquares(flag(fit_intercept, "fit_intercept"), weights)
