"""The route of LinearRegression and Ridge."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge

from gpuresample._backend import Rows
from gpuresample._linalg.blocks import block_rows, for_blocks
from gpuresample._linalg.design import Design, LinearModels
from gpuresample._linalg.features import Powers, Step
from gpuresample._linalg.ridge import Products, RidgeBasis
from gpuresample._linalg.wide import Wide

from ...folds import Folds, as_index
from ..base import Candidate, Dataset, PredictionConsumer
from ..parameters import SOLVER_SETTINGS, unsupported
from .base import LinearModelRoute, centred_form
from .leave_one_out import Band, FittedRows, hold_out


class LeastSquaresRoute(LinearModelRoute):
    name = "least squares"
    estimators: ClassVar = {
        LinearRegression: {"fit_intercept", "copy_X", "tol", "n_jobs"},
        Ridge: {"alpha", "fit_intercept", "copy_X", *SOLVER_SETTINGS},
    }
    standardises = is_rotatable = True

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        if isinstance(model, LinearRegression):
            return Candidate(cls, steps, 0.0, bool(model.fit_intercept))
        if not isinstance(model.alpha, Real):
            raise unsupported(model, "alpha")
        if model.solver == "lbfgs":  # only valid with positive coefficients
            raise unsupported(model, "solver")
        return Candidate(cls, steps, float(model.alpha), bool(model.fit_intercept))

    @classmethod
    def family(cls, candidate: Candidate, data: Dataset, folds: Folds) -> Hashable:
        """Degrees share cross-products too, since a lower degree has the first columns."""
        centred = centred_form(candidate, data, folds)
        steps = candidate.steps
        if (centred or candidate).width(data) < folds.smallest_train:
            steps = tuple(replace(s, degree=-1) if isinstance(s, Powers) else s for s in steps)
        return steps, candidate.intercept, centred is None

    def _bases(
        self, products: Products, candidates: list[Candidate]
    ) -> Iterator[tuple[slice, RidgeBasis]]:
        first = 0
        for width, same in groupby(candidates, lambda candidate: candidate.width(self.data)):
            alphas = np.array([candidate.strength for candidate in same])
            for band, basis in products.bases(width, alphas):
                yield slice(first + band.start, first + band.stop), basis
            first += len(alphas)
        self.is_ill_conditioned |= products.is_ill_conditioned

    def _models(
        self,
        design: Design,
        bases: Sequence[tuple[slice, RidgeBasis | Wide]],
        candidates: list[Candidate],
    ) -> Iterator[LinearModels]:
        alphas = np.array([candidate.strength for candidate in candidates])
        shape = (len(bases[0][1].rank), len(candidates))
        coefficients, ranks = (
            np.zeros((*shape, design.n_targets, design.n_inputs)),
            np.zeros(shape, int),
        )
        for band, basis in bases:
            solved = basis.coefficients(alphas[band], design.lead)
            coefficients[:, band, :, : solved.shape[-1]] = solved
            ranks[:, band] = basis.rank[:, None]
        for one_set in zip(coefficients, ranks, strict=True):
            yield LinearModels(design, *one_set, design.shift[design.n_inputs :])

    def _fit(
        self, design: Design, rows: Rows, candidates: list[Candidate], consumer: PredictionConsumer
    ) -> LinearModels:
        is_one_width = candidates[0].width(self.data) == design.features.width
        if is_one_width and design.features.width >= len(rows):
            wide = Wide(design, rows)
            self.is_ill_conditioned |= not wide.is_well_conditioned
            return next(self._models(design, [(slice(None), wide)], candidates))
        bases = list(self._bases(Products.of_rows(design, rows), candidates))
        return next(self._models(design, bases, candidates))

    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels]:
        return self._models(self.design, list(self._bases(products, self.solved)), self.solved)

    def run(self, consumer: PredictionConsumer) -> None:
        if not self.folds.is_leave_one_out or consumer.needs_models or not self.is_shareable:
            super().run(consumer)
        elif self.design.features.width >= self.folds.n and not self.standardise:
            self._leave_one_out_wide(consumer)
        elif self.standardise and (self.strengths.any() or self.width >= self.folds.n):
            super().run(consumer)  # each row left out changes the scales, and so the penalty
        else:
            self._leave_one_out(consumer)

    def _leave_one_out(self, consumer: PredictionConsumer) -> None:
        design, backend, xp = self.design, self.backend, self.backend.xp
        bands = [
            Band(basis, self.strengths[band], design)
            for band, basis in self._bases(self.all_products, self.solved)
        ]
        needs_refit = xp.zeros(self.folds.n, dtype=xp.bool, device=backend.device)

        def emit(rows: range, _: Rows) -> None:
            features = design.shifted_features(rows)
            weights = None if design.weights is None else backend.take_rows(design.weights, rows).mT
            parts = [band.fits(features, weights) for band in bands]
            fits = (
                parts[0]
                if len(parts) == 1
                else FittedRows(*map(xp.concat, zip(*parts, strict=True)))
            )
            needs_refit[rows.start : rows.stop], sums = hold_out(fits, self.data, rows)
            everyone = slice(0, len(self.candidates))
            consumer.put_rows(everyone, rows, fits.predictions.mT, fits.leverage, sums)

        step = block_rows(backend, 2 * design.width + 2 * len(self.candidates) * design.n_targets)
        for_blocks(self.data.runner, self.all_rows, step, emit)
        self._run_folds(np.flatnonzero(backend.to_host(needs_refit)).tolist(), consumer)

    def _leave_one_out_wide(self, consumer: PredictionConsumer) -> None:
        backend, rows = self.backend, self._weighted(self.all_rows)
        if len(rows) < 2:
            super().run(consumer)
            return
        wide = Wide(self.design, rows)
        truth = backend.to_host(self.data.y)
        predictions = np.empty((len(self.strengths), *truth.shape))
        if len(rows) < self.folds.n:  # a row of zero weight is held out already
            bases = [(slice(None), wide)]
            fitted = next(self._models(self.design, bases, self.solved)).predict(self.all_rows)
            predictions[...] = backend.to_host(fitted)
        leverages = np.zeros(predictions.shape[:2])
        for place, alpha in enumerate(self.strengths):
            residuals, leverage = wide.leave_one_out(alpha)
            predictions[place, as_index(rows)] = truth[as_index(rows)] - residuals
            leverages[place, as_index(rows)] = leverage[:, 0]
        everyone = slice(0, len(self.candidates))
        consumer.put_rows(
            everyone, self.all_rows, *map(backend.from_host, (predictions, leverages))
        )

    def predicts_vector(self, model: Any) -> bool:
        """Ridge flattens a y of one column."""
        return super().predicts_vector(model) or (
            isinstance(model, Ridge) and self.data.y.shape[1] == 1
        )

    def trusted_ratio(self, model: Any) -> float:
        if isinstance(model, LinearRegression):
            # Its SVD drops the directions that are a million times smaller than the largest.
            return 0 if model.tol > 1e-6 or self.is_ill_conditioned else 1e3
        if model.solver not in ("auto", "cholesky", "svd"):
            return super().trusted_ratio(model)
        if self.is_ill_conditioned:
            return 0
        return 1e3 if self.data.X.dtype == self.backend.xp.float32 else 1e6

    def _set_attributes(self, estimator: Any, models: LinearModels) -> None:
        estimator.coef_, estimator.intercept_ = models.unshifted(0)
        if self.predicts_vector(estimator):
            estimator.coef_, estimator.intercept_ = estimator.coef_[0], estimator.intercept_[0]
        if isinstance(estimator, Ridge):
            estimator.n_iter_, estimator.solver_ = None, "exact"
        else:
            estimator.rank_ = int(models.ranks[0])
