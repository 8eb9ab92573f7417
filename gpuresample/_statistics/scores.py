"""Scores of a model's predictions, as statistics of ``(y_true, y_pred)``."""

from dataclasses import dataclass
from math import frexp, inf, ldexp
from typing import Any

from gpuresample._backend import Array, Backend
from gpuresample._scores import metrics
from gpuresample._scores.ranking import Ranking

from .base import BoundByWeights, BoundStatistic, Resampling, Statistic
from .classes import GREATER, STRATIFY, class_codes, positives
from .sample import Reading, Sample, finite_numbers
from .sums.builtins import MEAN, RATIO
from .sums.moments import BoundMoments, Formula, Moments


def _share_explained(moments: Moments) -> Array:
    score = (moments.scatter(0, 0) - moments.sum(1)) / moments.scatter(0, 0)
    return score + 0.0 * score  # NaN, not infinite, where the truth is constant


@dataclass(repr=False)
class _Score(Statistic):
    name: str
    pos_label: Any = None
    n_samples = 2
    reading = Reading.TABLES

    def __post_init__(self) -> None:
        self.label = f"{self.name}()"
        self.advice = STRATIFY if self.name in ("roc_auc", "recall") else ""
        is_loss = self.name in ("log_loss", "mse", "mae")
        self.bounds = (-inf if self.name == "r2" else 0, inf if is_loss else 1)

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        formula, *columns = self._terms(samples, resampling.backend)
        derived = [Sample(resampling.backend.xp.reshape(x, (-1,)), "`data`") for x in columns]
        return BoundMoments(formula, derived, samples[0].stream, resampling)

    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        """Return a formula, and the values per row that it reads."""
        truth, predicted = (finite_numbers(one.vector, one.name, backend) for one in samples)
        xp = backend.xp
        if self.name != "r2":
            return MEAN, getattr(metrics, self.name).terms(xp, truth, predicted)
        # R^2 does not depend on the scale, and on that of the truth no square vanishes.
        scale = ldexp(1.0, frexp(float(xp.max(xp.abs(truth))))[1] - 1)
        truth, predicted = truth / scale, predicted / scale
        return Formula(_share_explained, 2), truth, metrics.r2.terms(xp, truth, predicted)


class _Accuracy(_Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        codes = map(backend.from_host, class_codes(samples)[1])
        return MEAN, metrics.accuracy.terms(backend.xp, *codes)


class _ShareOfHits(_Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        truth, predicted = map(backend.from_host, positives(samples, self.pos_label, self.label))
        among = {"precision": predicted, "recall": truth, "f1": (truth + predicted) / 2}
        return RATIO, truth * predicted, among[self.name]


class _LogLoss(_Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        xp, (classes, (codes,)), given = backend.xp, class_codes(samples[:1]), samples[1]
        chances = xp.reshape(finite_numbers(given.values, given.name, backend), (given.n, -1))
        if chances.shape[1] == 1:
            chances = xp.concat([1 - chances, chances], axis=1)
        if chances.shape[1] != len(classes):
            raise ValueError(
                f"`y_true` has {len(classes)} class(es), but {given.name} gives probabilities of "
                f"{chances.shape[1]}. Pass a column for each class, in sorted order."
            )
        if xp.any(chances < 0) or xp.any(xp.abs(xp.sum(chances, axis=1) - 1) > 1e-3):
            raise ValueError(f"{given.name} must hold probabilities: from 0 to 1, with a sum of 1.")
        return MEAN, metrics.log_loss.terms(xp, backend.from_host(codes[:, None]), chances)


class _RankingScore(_Score):
    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        is_auc, backend = self.name == "roc_auc", resampling.backend
        (truth,) = positives(samples[:1], GREATER if is_auc else self.pos_label, self.label)
        scores = finite_numbers(samples[1].vector, samples[1].name, backend)
        return _BoundRanking(
            backend.from_host(truth), scores, is_auc, samples[0].stream, resampling
        )


class _BoundRanking(BoundByWeights):
    takes_narrow_weights = True

    def __init__(
        self, is_positive: Array, scores: Array, is_auc: bool, stream: int, resampling: Resampling
    ) -> None:
        super().__init__(stream, resampling)
        backend, plan = resampling.backend, self._plan
        self.batch = backend.batch_size(cost=2 * plan.n, n_bytes=4 * plan.n_units)
        units = None if plan.clusters is None else plan.clusters.codes_on(backend)
        self._ranking = Ranking(backend, is_positive, scores, is_auc=is_auc, units=units)
        self.shape, self.estimate = (), self._evaluate(self._weights(None))

    def _evaluate(self, weights: Array) -> Array:
        return self._ranking(weights)


def roc_auc() -> Statistic:
    """The area under the ROC curve of ``(y_true, scores)``. The greater class is the positive one.

    Examples
    --------
    >>> truth, scores = [0, 0, 1, 0, 1, 1], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    >>> scheme = gr.schemes.Stratified(truth)
    >>> float(gr.bootstrap((truth, scores), "roc_auc", scheme=scheme, rng=0).statistic.round(3))
    0.889
    """
    return _RankingScore("roc_auc")


def average_precision(pos_label: Any = None) -> Statistic:
    """The average precision of ``(y_true, scores)``. Classes other than 0 and 1 need pos_label."""
    return _RankingScore("average_precision", pos_label)


def accuracy() -> Statistic:
    """The share of ``(y_true, y_pred)`` that agree, for any number of classes."""
    return _Accuracy("accuracy")


def precision(pos_label: Any = None) -> Statistic:
    """The precision of ``(y_true, y_pred)``. Two classes other than 0 and 1 need ``pos_label``."""
    return _ShareOfHits("precision", pos_label)


def recall(pos_label: Any = None) -> Statistic:
    """The recall of ``(y_true, y_pred)``. Two classes other than 0 and 1 need ``pos_label``."""
    return _ShareOfHits("recall", pos_label)


def f1(pos_label: Any = None) -> Statistic:
    """The F1 score of ``(y_true, y_pred)``. Two classes other than 0 and 1 need ``pos_label``."""
    return _ShareOfHits("f1", pos_label)


def log_loss() -> Statistic:
    """The log loss of ``(y_true, probabilities)``: of the greater class, or a column per class."""
    return _LogLoss("log_loss")


def mse() -> Statistic:
    """The mean squared error of ``(y_true, y_pred)``."""
    return _Score("mse")


def mae() -> Statistic:
    """The mean absolute error of ``(y_true, y_pred)``."""
    return _Score("mae")


def r2() -> Statistic:
    """The R^2 of ``(y_true, y_pred)``; undefined where ``y_true`` is constant."""
    return _Score("r2")
