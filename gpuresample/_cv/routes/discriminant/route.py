"""The route of LinearDiscriminantAnalysis and QuadraticDiscriminantAnalysis."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from gpuresample._backend import Array, Rows
from gpuresample._linalg.blocks import block_rows, for_blocks
from gpuresample._linalg.design import Design
from gpuresample._linalg.features import Features, Scale, Step
from gpuresample._linalg.ridge import Products

from ...folds import Folds, as_index
from ..base import Candidate, Dataset, NoRouteError, PredictionConsumer, Route
from ..linear.cross_products import training_products
from ..parameters import unsupported
from .models import Assumptions, ClassMoments, Discriminant

_SETTINGS = {"priors", "tol", "store_covariance"}


class DiscriminantRoute(Route):
    name = "discriminant"
    estimators: ClassVar = {
        LinearDiscriminantAnalysis: _SETTINGS,
        QuadraticDiscriminantAnalysis: _SETTINGS | {"reg_param"},
    }
    flexibility: ClassVar = {"reg_param": -1}
    gives_logits = True

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        super().__init__(data, folds, candidates)
        self._codes, self._everyone = self.backend.to_host(data.y)[:, 0], slice(0, len(candidates))
        self._is_shareable = Scale not in map(type, self.steps)

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        priors = None if model.priors is None else np.asarray(model.priors)
        if priors is not None and not (
            priors.ndim == 1
            and priors.dtype.kind == "f"
            and priors.min() > 0
            and abs(priors.sum() - 1) < 1e-12
        ):
            raise unsupported(model, "priors")
        settings = Assumptions(type(model), None if priors is None else tuple(priors), model.tol)
        while settings.is_linear and steps and isinstance(steps[-1], Scale):  # it changes nothing
            steps = steps[:-1]
        return Candidate(cls, steps, float(getattr(model, "reg_param", 0)), options=settings)

    @classmethod
    def require_feasible(
        cls, candidate: Candidate, data: Dataset, folds: Folds, *, is_alone: bool
    ) -> None:
        settings: Any = candidate.options
        if settings.priors is not None and len(settings.priors) != data.n_classes:
            raise NoRouteError("`priors` does not match the classes")
        if candidate.width(data) >= folds.smallest_train:
            raise NoRouteError("a class's covariance is singular")

    def _working_bytes(self) -> int:
        return 8 * 12 * self.data.n_classes * self.width**2

    def run(self, consumer: PredictionConsumer) -> None:
        folds: Iterable[int] = range(len(self.folds))
        if self._is_shareable:
            features = self.data.features(self.steps, range(self.folds.n))
            designs = self._designs(features, range(self.folds.n))
            is_shortcut = self.folds.is_leave_one_out and not consumer.needs_models
            folds = (self._leave_one_out if is_shortcut else self._together)(designs, consumer)
        for fold in folds:
            train = self.folds.ordered_train(fold)
            designs = self._designs(self.data.features(self.steps, train), train)
            self._put(designs[0].features, self._moments_of(designs, train), fold, consumer)

    def _by_class(self, rows: Rows) -> list[np.ndarray]:
        codes = self._codes[as_index(rows)]
        return [np.asarray(rows)[codes == code] for code in range(self.data.n_classes)]

    def _designs(self, features: Features, rows: Rows) -> list[Design]:
        """Give each class its own origin, since classes may lie far apart."""
        if min(map(len, by_class := self._by_class(rows))) < 2:
            raise NoRouteError("a training set has too few rows of some class")
        return [Design(features, None, None, True, own) for own in by_class]

    def _moments_of(self, designs: list[Design], rows: Rows) -> ClassMoments:
        return _moments(designs, list(map(Products.of_rows, designs, self._by_class(rows))))[0]

    def _models(self, moments: ClassMoments) -> list[Discriminant]:
        settings: Any = self.candidates[0].options
        return [Discriminant(moments, settings, own, self.backend) for own in self.strengths]

    def _outputs(self, features: Features, models: list[Callable[..., Array]], rows: Rows) -> Array:
        """Return (candidates, rows, classes) logits. Of two classes, the first has the logit 0."""
        n_classes = self.data.n_classes
        out = self.backend.empty((len(models), len(rows), n_classes))

        def store(places: range, block_of: Rows) -> None:
            block = features(block_of)
            for number, model in enumerate(models):
                logits = model(block)
                logits = logits - logits[:, :1] if n_classes == 2 else logits
                out[number, places.start : places.stop, :] = logits

        step = block_rows(self.backend, 2 * (self.width + n_classes))
        for_blocks(self.data.runner, rows, step, store)
        return out

    def _put(
        self, features: Features, moments: ClassMoments, fold: int, consumer: PredictionConsumer
    ) -> None:
        models = [model.logits() for model in self._models(moments)]
        consumer.put_fold(self._everyone, fold, lambda rows: self._outputs(features, models, rows))

    def _together(self, designs: list[Design], consumer: PredictionConsumer) -> list[int]:
        """Fit the folds from shared cross-products, and return those that must be fitted alone."""
        alone = []
        for run in self.folds.groups(range(len(self.folds))):
            by_class = [
                training_products(design, self.folds, run, False, self._codes == code)
                for code, design in enumerate(designs)
            ]
            for parts in zip(*by_class, strict=True):
                products = [own for _, own in parts]
                is_far = np.any([own.is_far for own in products], axis=0)
                for place, moments in enumerate(_moments(designs, products)):
                    if is_far[place]:
                        alone.append(parts[0][0][place])
                    else:
                        self._put(designs[0].features, moments, parts[0][0][place], consumer)
        return alone

    def _leave_one_out(self, designs: list[Design], consumer: PredictionConsumer) -> list[int]:
        backend, rows = self.backend, range(self.folds.n)
        moments = self._moments_of(designs, rows)
        if moments.counts.min() < 3:
            return list(rows)
        models = self._models(moments)
        parts, by_class = [], self._by_class(rows)
        for code, own in enumerate(by_class):
            held_out = [model.held_out_logits(code) for model in models]
            parts.append(self._outputs(designs[0].features, held_out, own))
        places = backend.from_host(np.argsort(np.concatenate(by_class)))
        logits = backend.xp.take(backend.xp.concat(parts, axis=1), places, axis=1)
        consumer.put_rows(self._everyone, rows, logits)
        is_unsafe = backend.xp.any(backend.xp.isnan(logits), axis=(0, 2))
        return np.flatnonzero(backend.to_host(is_unsafe)).tolist()


def _moments(designs: list[Design], products: list[Products]) -> list[ClassMoments]:
    """Turn each class's products over some training sets into each set's moments."""
    means, scatters = zip(*(own.moments() for own in products), strict=True)
    shifts = np.stack([design.shift[1:] for design in designs])
    counts = np.stack([own.weight for own in products], axis=1)
    return list(
        map(
            ClassMoments, counts, np.concatenate(means, axis=1) + shifts, np.stack(scatters, axis=1)
        )
    )
