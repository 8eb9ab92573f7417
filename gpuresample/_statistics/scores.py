"""Scores of a model's predictions, as statistics of ``(y_true, y_pred)``."""

from dataclasses import dataclass
from functools import partial
from math import frexp, inf, ldexp
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._inputs.options import one_of
from gpuresample._scores import metrics

from .base import BoundStatistic, Resampling, Statistic
from .classes import GREATER, ONE_AGAINST_REST, STRATIFY, class_codes, positives
from .sample import Reading, Sample, finite_numbers
from .sums.builtins import MEAN, RATIO
from .sums.moments import BoundMoments, Formula, Moments

_AVERAGES = ("binary", "macro", "weighted", "micro")


def _share_explained(moments: Moments) -> Array:
    score = (moments.scatter(0, 0) - moments.sum(1)) / moments.scatter(0, 0)
    return score + 0.0 * score  # NaN, not infinite, where the truth is constant


def _among(name: str, truth: Array, predicted: Array) -> Array:
    """Return the rows, or their count, among which a score takes the share of hits."""
    return {"precision": predicted, "recall": truth, "f1": (truth + predicted) / 2}[name]


def _over_classes(name: str, average: str, moments: Moments) -> Array:
    """As in scikit-learn, an undefined score is 0, and a class that is absent drops out."""
    xp, count = moments.backend.xp, len(moments.centres)
    hits, truth, predicted = (
        xp.stack([moments.sum(i) for i in range(k, count, 3)]) for k in range(3)
    )
    among = _among(name, truth, predicted)
    weights = truth if average == "weighted" else moments.backend.to_float64(truth + predicted > 0)
    scores = xp.where(among > 0, hits / among, 0.0)
    return xp.sum(scores * weights, axis=0) / xp.sum(weights, axis=0)


@dataclass(repr=False)
class Score(Statistic):
    name: str
    pos_label: Any = None
    average: str = "binary"
    n_samples = 2
    reading, takes_classes = Reading.TABLES, True

    def __post_init__(self) -> None:
        self.label = f"{self.name}()"
        self.advice = STRATIFY if self.name in ("roc_auc", "recall") else ""
        highest = {"log_loss": inf, "mse": inf, "mae": inf, "brier": 2}.get(self.name, 1)
        self.bounds = (-inf if self.name == "r2" else 0, highest)

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        xp, (formula, *terms) = resampling.backend.xp, self._terms(samples, resampling.backend)
        derived = [
            Sample(x if x.shape[1] > 1 else x[:, 0], "`data`", column_names=samples[1].column_names)
            for x in xp.broadcast_arrays(*terms)
        ]
        bound = BoundMoments(formula, derived, samples[0].stream, resampling)
        bound.labels = bound.labels if bound.shape else None
        return bound

    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        """Return a formula, and the (rows, models) values that it reads."""
        truth = finite_numbers(samples[0].vector, samples[0].name, backend)[:, None]
        xp, predicted = backend.xp, finite_numbers(samples[1].matrix, samples[1].name, backend)
        if self.name != "r2":
            return MEAN, getattr(metrics, self.name).terms(xp, truth, predicted)
        # R^2 does not depend on the scale, and on that of the truth no square vanishes.
        scale = ldexp(1.0, frexp(float(xp.max(xp.abs(truth))))[1] - 1)
        truth, predicted = truth / scale, predicted / scale
        return Formula(_share_explained, 2), truth, metrics.r2.terms(xp, truth, predicted)


class _Accuracy(Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        codes = map(backend.from_host, class_codes(samples)[1])
        return MEAN, metrics.accuracy.terms(backend.xp, *codes)


class _ShareOfHits(Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        if self.average == "binary":
            advice = f'Pass `average="macro"`, or c{ONE_AGAINST_REST[1:]}'
            truth, predicted = map(
                backend.from_host, positives(samples, self.pos_label, self.label, advice)
            )
            return RATIO, truth * predicted, _among(self.name, truth, predicted)
        classes, codes = class_codes(samples)
        backend.require_memory(
            48 * codes[1].size * len(classes),
            f"A score of {len(classes):,} classes",
            "Merge rare classes.",
        )
        terms, (truth, predicted) = [], map(backend.from_host, codes)
        for code in range(len(classes)):
            terms += [(truth == code) & (predicted == code), truth == code, predicted == code]
        formula = Formula(
            partial(_over_classes, self.name, self.average), needs_count=False, is_smooth=False
        )
        return formula, *map(backend.to_float64, terms)


def _share_of_hits(name: str, pos_label: Any, average: Any) -> Statistic:
    if (average := one_of(average, "average", _AVERAGES)) != "binary" and pos_label is not None:
        raise ValueError('`pos_label` is for `average="binary"`. Leave one of them out.')
    # With one label for each row, all three scores of the pooled classes are the accuracy.
    return (_Accuracy if average == "micro" else _ShareOfHits)(name, pos_label, average)


def is_by_class(chances: Array, n_classes: int, backend: Backend, slack: float = 0.03) -> bool:
    """Tell a column for each class, whose rows sum to about 1, from a column for each model."""
    xp, is_square = backend.xp, chances.shape[1] == n_classes > 1
    return is_square and bool(xp.all(xp.abs(xp.sum(chances, axis=1) - 1) <= slack))


class _OfProbabilities(Score):
    def _terms(self, samples: list[Sample], backend: Backend) -> tuple[Any, ...]:
        xp, (classes, (codes,)), given = backend.xp, class_codes(samples[:1]), samples[1]
        chances = finite_numbers(given.matrix, given.name, backend)
        by_class = is_by_class(chances, len(classes), backend)
        is_inexact = by_class and not is_by_class(chances, len(classes), backend, 1e-3)

        if len(classes) < 2 or (len(classes) > 2 and chances.shape[1] != len(classes)):
            raise ValueError(
                f"`y_true` has {len(classes)} class(es), but {given.name} gives probabilities of "
                f"{max(chances.shape[1], 2)}. Pass a column for each class, in sorted order."
            )
        if (
            xp.any((chances < 0) | (chances > 1 + 1e-3))
            or is_inexact
            or not (by_class or len(classes) == 2)
        ):
            raise ValueError(f"{given.name} must hold probabilities: from 0 to 1, with a sum of 1.")
        if by_class:
            chances = chances[None, ...]
        else:
            codes = positives(samples[:1], self.pos_label, self.label)[0].astype(np.int64)
            chances = xp.stack([1 - chances.mT, chances.mT], axis=-1)
        truth = backend.from_host(codes)
        if self.name == "log_loss":
            return MEAN, metrics.log_loss.terms(xp, truth, chances)[..., 0].mT
        misses = chances - backend.to_float64(truth == backend.arange(0, len(classes)))
        return MEAN, xp.sum(misses * misses, axis=-1).mT / (2 if len(classes) == 2 else 1)


def accuracy() -> Statistic:
    """The share of ``(y_true, y_pred)`` that agree, for any number of classes.

    Examples
    --------
    >>> truth, predicted = [0, 0, 1, 1, 1] * 20, [0, 1, 0, 1, 1] * 20
    >>> result = gr.bootstrap((truth, predicted), gr.stats.accuracy(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.6 , 0.5 , 0.69])
    """
    return _Accuracy("accuracy")


def precision(pos_label: Any = None, *, average: str = "binary") -> Statistic:
    """The precision of ``(y_true, y_pred)``. The arguments are as in `f1`.

    Examples
    --------
    >>> truth, predicted = [0, 0, 1, 1, 1] * 20, [0, 1, 0, 1, 1] * 20
    >>> result = gr.bootstrap((truth, predicted), gr.stats.precision(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.67, 0.54, 0.78])
    """
    return _share_of_hits("precision", pos_label, average)


def recall(pos_label: Any = None, *, average: str = "binary") -> Statistic:
    """The recall of ``(y_true, y_pred)``. The arguments are as in `f1`.

    Examples
    --------
    >>> truth, predicted = [0, 0, 1, 1, 1] * 20, [0, 1, 0, 1, 1] * 20
    >>> result = gr.bootstrap((truth, predicted), gr.stats.recall(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.67, 0.54, 0.78])
    """
    return _share_of_hits("recall", pos_label, average)


def f1(pos_label: Any = None, *, average: str = "binary") -> Statistic:
    """The F1 score of ``(y_true, y_pred)``.

    As in all scores, ``y_pred`` may have a column per model.

    Parameters
    ----------
    pos_label : label, optional
        The positive one of two classes. It is needed unless they are 0 and 1, or -1 and 1.
    average : {"binary", "macro", "weighted", "micro"}
        As in scikit-learn. All but the first take any number of classes.

    Examples
    --------
    >>> truth, predicted = list("aabbcc") * 5, list("abbbcc") * 5
    >>> float(gr.bootstrap((truth, predicted), gr.stats.f1(average="macro")).statistic.round(3))
    0.822
    """
    return _share_of_hits("f1", pos_label, average)


def brier(pos_label: Any = None) -> Statistic:
    """The Brier score of ``(y_true, probabilities)``: of the positive class, or of each.

    Examples
    --------
    >>> truth, chances = [0, 0, 1, 1, 1] * 20, [0.1, 0.6, 0.4, 0.7, 0.9] * 20
    >>> result = gr.bootstrap((truth, chances), gr.stats.brier(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.17, 0.14, 0.2 ])
    """
    return _OfProbabilities("brier", pos_label)


def log_loss() -> Statistic:
    """The log loss of ``(y_true, probabilities)``: of the greater class, or a column per class.

    Examples
    --------
    >>> truth, chances = [0, 0, 1, 1, 1] * 20, [0.1, 0.6, 0.4, 0.7, 0.9] * 20
    >>> result = gr.bootstrap((truth, chances), gr.stats.log_loss(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.48, 0.41, 0.56])
    """
    return _OfProbabilities("log_loss", GREATER)


def mse() -> Statistic:
    """The mean squared error of ``(y_true, y_pred)``.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.mse(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([1.4, 0.6, 2.8])
    """
    return Score("mse")


def mae() -> Statistic:
    """The mean absolute error of ``(y_true, y_pred)``.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.mae(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([1. , 0.5, 1.5])
    """
    return Score("mae")


def r2() -> Statistic:
    """The R^2 of ``(y_true, y_pred)``; undefined where ``y_true`` is constant.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.r2(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.74, 0.11, 0.96])
    """
    return Score("r2")
