"""Areas under the curves of ranked scores, as statistics of ``(y_true, scores)``."""

from itertools import permutations
from typing import Any

import numpy as np

from gpuresample._backend import Array
from gpuresample._inputs.options import one_of
from gpuresample._scores.ranking import Ranking

from .base import BoundByWeights, BoundStatistic, Resampling, Statistic
from .classes import GREATER, class_codes, positives
from .sample import Sample, finite_numbers
from .scores import Score, is_by_class
from .sums.table import TermTable

#: A curve's rows (None for all), which of those are positive, and its column of the scores.
Curve = tuple[np.ndarray | None, np.ndarray, int]


class _Area(Score):
    multi_class = "ovr"

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        backend, given, is_auc = resampling.backend, samples[1], self.name == "roc_auc"
        (classes, (codes,)), scores = (
            class_codes(samples[:1]),
            finite_numbers(given.matrix, given.name, backend),
        )
        k, width, codes = len(classes), scores.shape[1], codes[:, 0]
        if k <= 2 or width == 1:
            if is_by_class(scores, 2, backend):
                raise ValueError(
                    f"The two columns of {given.name} sum to 1, so they are the classes of one "
                    "model. "
                    "Pass one column, such as `probabilities[:, 1]`."
                )
            truth = positives(
                samples[:1], self.pos_label, self.label, "Pass a column of scores for each class."
            )[0][:, 0]
            bound = _BoundAreas(
                [(None, truth, j) for j in range(width)], scores, is_auc, None, given, resampling
            )
            bound.labels = given.column_names if width > 1 else None
            return bound
        if width != k or self.pos_label not in (None, GREATER):
            raise ValueError(
                f"`y_true` has {k} classes, so {given.name} needs a column for each, in sorted "
                f"order, and no `pos_label`. It has {width}."
            )
        pairs = (
            list(permutations(range(k), 2))
            if self.multi_class == "ovo"
            else [(j,) for j in range(k)]
        )
        backend.require_memory(
            32 * len(codes) * 2 * k, f"The curves of {k:,} classes", "Merge rare classes."
        )
        rows = [np.flatnonzero(np.isin(codes, pair)) if len(pair) > 1 else None for pair in pairs]
        curves: list[Curve] = [
            (own, 1.0 * ((codes if own is None else codes[own]) == pair[0]), pair[0])
            for own, pair in zip(rows, pairs, strict=True)
        ]
        # A curve counts once or, if weighted, by the rows of its class or its pair of classes.
        shares = np.array([np.isin(range(k), pair) for pair in pairs], float)
        averaging = (codes, shares) if self.average == "weighted" else ()
        return _BoundAreas(curves, scores, is_auc, averaging, given, resampling)


class _BoundAreas(BoundByWeights):
    """``averaging`` is None for an output per curve, empty for their mean, or else weights."""

    def __init__(
        self,
        curves: list[Curve],
        scores: Array,
        is_auc: bool,
        averaging: tuple[np.ndarray, ...] | None,
        sample: Sample,
        resampling: Resampling,
    ) -> None:
        super().__init__(sample.stream, resampling)
        backend, plan, self._averaging = resampling.backend, self._plan, averaging
        self.takes_narrow_weights, self._rankings = not averaging, []
        for rows, truth, column in curves:
            units, own = (
                None if plan.clusters is None else plan.clusters.codes_on(backend),
                scores[:, column],
            )
            if rows is not None:
                units = backend.from_host(rows) if units is None else backend.take_rows(units, rows)
                own = backend.take_rows(own, rows)
            self._rankings.append(
                Ranking(backend, backend.from_host(truth), own, is_auc=is_auc, units=units)
            )
        if averaging:
            codes, shares = averaging
            self._shares, classes = backend.from_host(shares), np.arange(shares.shape[1])
            self._sizes = TermTable(
                resampling.runner,
                (plan.n, len(classes)),
                lambda start, stop: [backend.from_host(1.0 * (codes[start:stop, None] == classes))],
                plan.clusters,
            )
        cost = 2 * sum(len(truth) for _, truth, _ in curves)
        self.batch = backend.batch_size(cost=cost, n_bytes=4 * plan.n_units + 8 * len(curves))
        self.estimate = self._evaluate(self._weights(None))
        self.shape = (len(curves),) if averaging is None and len(curves) > 1 else ()

    def _evaluate(self, weights: Array) -> Array:
        xp = self._backend.xp
        areas = xp.concat([ranking(weights) for ranking in self._rankings])
        if not self._averaging:
            return areas if self._averaging is None else xp.mean(areas, axis=0, keepdims=True)
        sizes = self._shares @ self._sizes.weighted(weights)
        return xp.sum(areas * sizes, axis=0, keepdims=True) / xp.sum(sizes, axis=0)


def roc_auc(
    pos_label: Any = None, *, average: str = "macro", multi_class: str = "ovr"
) -> Statistic:
    """The area under the ROC curve of ``(y_true, scores)``.

    With two classes, ``scores`` may have a column per model. With more, it has one per class.

    Parameters
    ----------
    pos_label : label, optional
        The class that high scores stand for; by default the greater of the two.
    average : {"macro", "weighted"}
    multi_class : {"ovr", "ovo"}
        For more than two classes, as in scikit-learn: each against the rest, or against each other.

    Examples
    --------
    >>> truth, scores = [0, 0, 1, 0, 1, 1], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    >>> scheme = gr.schemes.Stratified(truth)
    >>> float(gr.bootstrap((truth, scores), "roc_auc", scheme=scheme, rng=0).statistic.round(3))
    0.889
    """
    average = one_of(average, "average", ("macro", "weighted"))
    area = _Area("roc_auc", GREATER if pos_label is None else pos_label, average)
    area.multi_class = one_of(multi_class, "multi_class", ("ovr", "ovo"))
    return area


def average_precision(pos_label: Any = None, *, average: str = "macro") -> Statistic:
    """The average precision of ``(y_true, scores)``, which are as in `roc_auc`.

    Two classes other than 0 and 1 need ``pos_label``.

    Examples
    --------
    >>> truth, chances = [0, 0, 1, 1, 1] * 20, [0.1, 0.6, 0.4, 0.7, 0.9] * 20
    >>> result = gr.bootstrap((truth, chances), gr.stats.average_precision(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.92, 0.86, 0.95])
    """
    return _Area("average_precision", pos_label, one_of(average, "average", ("macro", "weighted")))
