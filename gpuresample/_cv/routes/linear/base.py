"""What the routes of linear models share: which features to use for which folds."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

from gpuresample._backend import Array, Rows, is_on_gpu, on_host
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import shape_of, spaced_rows
from gpuresample._linalg.design import Design, LinearModels
from gpuresample._linalg.features import Centre, Features, Magnify, Powers, Scale, Step
from gpuresample._linalg.ridge import Products
from gpuresample._linalg.wide import Wide
from gpuresample._sklearn import safe_indexing

from ...folds import Folds, as_index
from ...pipelines import steps_of
from ..base import Candidate, Dataset, FitError, PredictionConsumer, Route
from .cross_products import training_products
from .solver_check import why_solver_misses


def centred_form(candidate: Candidate, data: Dataset, folds: Folds) -> Candidate | None:
    """Return the same polynomial model in powers of centred inputs, if there is one.

    Raw powers are nearly dependent. Without a penalty, and with a constant and all lower powers,
    the fitted function does not depend on the basis.
    """
    powers = [step for step in candidate.steps if isinstance(step, Powers)]
    if (
        candidate.strength > 0
        or len(powers) != 1
        or powers[0].min_degree > 1
        or not powers[0].degree
    ):
        return None
    last = candidate.steps[-1]
    keeps_bias = powers[0].include_bias and not (isinstance(last, Scale) and last.with_mean)
    magnified = [step for step in candidate.steps if isinstance(step, Magnify)]
    plain = replace(powers[0], include_bias=False)
    centred = replace(candidate, steps=(*magnified, Centre(), plain), intercept=True)
    is_determined = centred.width(data) < folds.smallest_train
    return centred if is_determined and (candidate.intercept or keeps_bias) else None


class LinearModelRoute(Route):
    """Folds share one design where that is exact; any other fold gets its own."""

    takes_sample_weight = True
    #: Whether it can do a last scaler's work from the variances in `Products.penalty`.
    standardises: ClassVar[bool] = False
    #: Whether rotating the features changes no prediction, which makes wide data narrow.
    is_rotatable = False

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        super().__init__(data, folds, candidates)
        centred = [centred_form(candidate, data, folds) for candidate in candidates]
        self.is_centred = None not in centred
        #: The candidates as they are solved.
        self.solved = [c or literal for c, literal in zip(centred, candidates, strict=True)]
        self.all_rows = range(folds.n)
        #: Whether a fit so far has met nearly dependent columns, or could have in raw powers.
        self.is_ill_conditioned = self.is_centred
        #: The sizes of the shared design's features, once any cross-products have shown them.
        self.feature_sizes: np.ndarray | None = None

        # A last scaler only reweights the penalty, by variances that the cross-products give.
        top = self.solved[-1]
        self.shared_steps, self.standardise = top.steps, False
        if (
            self.standardises
            and top.steps
            and isinstance(top.steps[-1], Scale)
            and top.intercept
            and data.weights is None
        ):
            self.shared_steps, self.standardise = top.steps[:-1], top.steps[-1].with_std
        self.is_shareable = not any(isinstance(step, Scale) for step in self.shared_steps)

    @classmethod
    def prepared(cls, candidate: Candidate, data: Dataset) -> Candidate:
        """With no penalty, the fit does not depend on the columns' units."""
        if candidate.strength > 0 or data.magnification is None:
            return candidate
        return replace(candidate, steps=(data.magnification, *candidate.steps))

    def _working_bytes(self) -> int:
        return 8 * 12 * self.width * min(self.width, self.folds.n)

    @property
    def _targets(self) -> Array | None:
        return self.data.y

    @abstractmethod
    def _fit(
        self, design: Design, rows: Rows, candidates: list[Candidate], consumer: PredictionConsumer
    ) -> LinearModels:
        """Fit the candidates to these rows."""

    @abstractmethod
    def _fit_together(self, folds: list[int], products: Products) -> Iterator[LinearModels | None]:
        """Fit each fold on the shared design; None where that would not be exact."""

    def _set_attributes(self, estimator: Any, models: LinearModels) -> None:
        raise NotImplementedError

    def _design(self, steps: tuple[Step, ...], intercept: bool, rows: Rows) -> Design:
        features = self.data.features(steps, rows)
        return Design(features, self._targets, self.data.weights, intercept, self._weighted(rows))

    @cached_property
    def _host_weights(self) -> np.ndarray | None:
        weights = self.data.weights
        return None if weights is None else self.backend.to_host(weights)[:, 0]

    def total_weight(self, rows: Rows) -> float:
        return len(rows) if self._host_weights is None else self._host_weights[as_index(rows)].sum()

    def _weighted(self, rows: Rows) -> Rows:
        """Return the rows that have a weight."""
        if self._host_weights is None or (positive := self._host_weights[as_index(rows)] > 0).all():
            return rows
        if not positive.any():
            raise FitError("all its training rows have zero weight")
        return np.asarray(rows)[positive]

    @cached_property
    def design(self) -> Design:
        return self._design(self.shared_steps, self.solved[-1].intercept, self.all_rows)

    @cached_property
    def all_products(self) -> Products:
        return Products.of_rows(self.design, self.all_rows, self.standardise)

    def run(self, consumer: PredictionConsumer) -> None:
        rotated = self._in_row_space() if self.is_rotatable else None
        (rotated or self)._run_folds(range(len(self.folds)), consumer)

    def _in_row_space(self) -> "LinearModelRoute | None":
        """Return the same models of at most n features, if there are many more and no scaler.

        Rotating the features changes no prediction, so only the span of the rows matters.
        """
        data, first, is_scaled = self.data, self.candidates[0], Scale in map(type, self.steps)
        if is_scaled or first.width(data) != self.width or self.width < 2 * self.folds.n:
            return None
        features = data.features(self.steps, self.all_rows)
        wide = Wide(Design(features, None, None, first.intercept, self.all_rows), self.all_rows)
        if not wide.is_well_conditioned:  # else an extreme row could blur the others
            return None
        rotated = replace(data, X=self.backend.from_host(wide.coordinates()))
        return type(self)(rotated, self.folds, [replace(c, steps=()) for c in self.candidates])

    def _run_folds(self, folds: Iterable[int], consumer: PredictionConsumer) -> None:
        everyone = slice(0, len(self.candidates))
        is_tall = self.solved[-1].width(self.data) < self.folds.smallest_train
        for run in self.folds.groups(folds):
            alone = run
            if len(run) > 1 and self.is_shareable and is_tall and self._all_have_weight(run):
                alone = []
                for group, products in training_products(
                    self.design, self.folds, run, self.standardise
                ):
                    self.feature_sizes = products.feature_sizes
                    fits = zip(
                        group, self._fit_together(group, products), products.is_far, strict=True
                    )
                    for fold, models, is_far in fits:
                        if models is None or is_far or len(self._undetermined(models)):
                            alone.append(fold)
                        else:
                            consumer.put_fold(everyone, fold, models.predict)
            for fold in alone:
                try:
                    self._run_alone(fold, consumer)
                except FitError as error:
                    consumer.fail(fold, str(error))

    def _all_have_weight(self, run: list[int]) -> bool:
        """Tell whether every fold of a group trains on some weight."""
        if self._host_weights is None:
            return True
        if not self.folds.trains_on_rest(run[0]):
            return all(self._host_weights[self.folds.train(fold)].any() for fold in run)
        most = max(np.count_nonzero(self._host_weights[as_index(self.folds.test(f))]) for f in run)
        return bool(most < np.count_nonzero(self._host_weights))

    def fit_rows(
        self, candidates: list[Candidate], rows: Rows, consumer: PredictionConsumer
    ) -> LinearModels:
        design = self._design(candidates[-1].steps, candidates[-1].intercept, rows)
        return self._fit(design, self._weighted(rows), candidates, consumer)

    def _run_alone(self, fold: int, consumer: PredictionConsumer) -> None:
        train = self.folds.ordered_train(fold)
        models = self.fit_rows(self.solved, train, consumer)
        fits = [models] * len(self.candidates)
        for place in self._undetermined(models):
            literal = self.fit_rows([self.candidates[place]], train, consumer)
            if literal.ranks[0] >= models.ranks[place]:  # else rounding has spoilt the raw powers
                fits[place] = literal
        if all(fit is models for fit in fits):
            consumer.put_fold(slice(0, len(fits)), fold, models.predict)
            return
        for place, fit in enumerate(fits):
            one = replace(fit, coefficients=fit.coefficients[[place if fit is models else 0]])
            consumer.put_fold(slice(place, place + 1), fold, one.predict)

    @cached_property
    def _solved_widths(self) -> np.ndarray:
        return np.array([candidate.width(self.data) for candidate in self.solved])

    @cached_property
    def _full_ranks(self) -> np.ndarray:
        return np.array(
            [self.all_products.basis(width, 0).rank[0] for width in self._solved_widths]
        )

    def _undetermined(self, models: LinearModels) -> np.ndarray:
        """List the polynomials whose predictions on other rows the training rows do not determine.

        There the solution of least norm decides, and that does depend on the basis.
        """
        if not self.is_centred or (models.ranks == self._solved_widths).all():
            return np.empty(0, int)
        return np.flatnonzero(models.ranks < self._full_ranks)

    def fitted(self, estimator: Any, X: Any, consumer: PredictionConsumer) -> Any:
        (candidate,) = self.candidates
        if Magnify in map(type, candidate.steps):
            return None
        models = self.fit_rows([candidate], self.all_rows, consumer)
        if self.is_centred and not self._predicts_as_scored(models, consumer):
            estimator.steps = [("centre-inputs", StandardScaler()), *estimator.steps]
            scaled = replace(candidate, steps=(Scale(), *candidate.steps))
            models = self.fit_rows([scaled], self.all_rows, consumer)
        self._set_attributes(_prepared_final_step(estimator, X, models.design.features), models)
        return estimator

    def trusted_ratio(self, model: Any) -> float:
        """Return the ratio of the columns' sizes up to which the model's own solver is trusted."""
        is_stochastic = getattr(model, "solver", "").startswith("sag")
        return 0 if model.tol > 1e-4 or (model.max_iter or 100) < 100 or is_stochastic else 30

    def why_fit_differs(self, place: int, estimator: Any) -> str:
        return why_solver_misses(self, place, estimator)

    def _predicts_as_scored(self, models: LinearModels, consumer: PredictionConsumer) -> bool:
        """Tell whether coefficients of raw powers can express the model, despite rounding."""
        rows = spaced_rows(range(self.folds.n), 1000)
        expected = self.backend.to_host(
            self.fit_rows(self.solved, self.all_rows, consumer).predict(rows)
        )[0]
        slopes, intercepts = models.unshifted(0)
        actual = self.backend.to_host(models.design.features(rows)) @ slopes.T + intercepts
        return bool((np.abs(actual - expected) <= 1e-7 * expected.std(axis=0)).all())


def _prepared_final_step(estimator: Any, X: Any, features: Features) -> Any:
    """Fit a pipeline's transformers, and tell its last step what input to expect.

    One row of X shows them its columns. Scalers get the statistics that the device found.
    """
    *transformers, final = steps_of(estimator)
    row = on_host(X[:1, :]) if is_on_gpu(X) else safe_indexing(X, slice(0, 1))
    scalers = map(features.runner.backend.to_host, features.scalers)
    for step in transformers:
        if step in (None, "passthrough"):
            continue
        step.fit(row)
        if isinstance(step, StandardScaler):
            step.n_samples_seen_ *= shape_of(X)[0]
            for name, values in zip(("mean_", "var_", "scale_"), next(scalers), strict=True):
                setattr(step, name, None if getattr(step, name) is None else values)
        # A copy, since a scaler may be set to work in place, and the row may be the caller's own.
        row = step.transform(deepcopy(row))
    validate_data(final, row, skip_check_array=True)
    return final
