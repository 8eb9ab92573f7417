"""The error of out-of-bag predictions, by default or by any scikit-learn scorer."""

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from gpuresample._backend import Array
from gpuresample._scores import metrics
from gpuresample._scores.replay import Replay
from gpuresample._sklearn import negates_a_loss, response_method, scores_predictions


def default_errors(
    xp: Any, truth: Array, predicted: Array, weights: Array, are_classes: bool
) -> Array:
    """Return the error rate or MSE along the last axis, without the predictions that are NaN."""
    is_defined = ~xp.isnan(predicted)
    metric = metrics.error_rate if are_classes else metrics.mse
    columns = (truth, xp.where(is_defined, predicted, truth), xp.where(is_defined, weights, 0.0))
    with np.errstate(invalid="ignore"):
        return metric(xp, *(column[..., None] for column in columns))


class OobError:
    """Turns a (rows, outputs) host array of mean predictions into an error: lower is better."""

    def __init__(
        self, forest: Any, scoring: Any, classes: Any, truth: np.ndarray, weights: np.ndarray | None
    ) -> None:
        # A plain function would need X and a fitted model, where there are only predictions.
        if not (scoring is None or isinstance(scoring, str) or scores_predictions(scoring)):
            raise TypeError(
                "`scoring` must be one scorer's name, or come from `sklearn.metrics.make_scorer`; "
                f"not {scoring!r}."
            )
        self._forest, self._classes, self._truth, self._weights = forest, classes, truth, weights
        self.name = "error rate" if classes is not None else "mean squared error"
        self._scorer = self._metric = None
        if scoring is not None:
            scoring = scoring.lower() if isinstance(scoring, str) else scoring
            self._scorer = check_scoring(forest, scoring)
            self._method = response_method(self._scorer, forest) or ""
            if not self._method:
                raise ValueError(
                    f"`scoring` is {scoring!r}, which needs a classifier's probabilities."
                )
            # A loss is negated to make a score; other scores are 1 at best.
            self._best = 0 if negates_a_loss(self._scorer) else 1
            self._metric = metrics.by_name(
                scoring if isinstance(scoring, str) else None,
                0 if classes is None else len(classes),
            )
            self._n_present = len(np.unique(truth if weights is None else truth[weights > 0]))
            name = scoring if isinstance(scoring, str) else "score"
            self.name = f"1 - {name}" if self._best else name.removeprefix("neg_")

    def __call__(self, means: np.ndarray, rows: Any = slice(None)) -> float:
        """``means`` are those of these rows. Any that are NaN are left out."""
        classes, truth = self._classes, self._truth[rows]
        weights = np.ones(len(means)) if self._weights is None else self._weights[rows]
        if not (is_kept := ~np.isnan(means[:, 0]) & (weights > 0)).all():
            truth, means, weights = truth[is_kept], means[is_kept], weights[is_kept]
        predicted = means[:, 0] if classes is None else means.argmax(axis=1)
        if self._scorer is None:
            return float(default_errors(np, truth, predicted, weights, classes is not None))
        if classes is not None:
            truth = truth.astype(int)
            predicted = predicted if self._method == "predict" else means
        # Many scorers fail, or change their meaning, if a class is absent.
        if len(truth) < 2 or (
            classes is not None and np.count_nonzero(np.bincount(truth)) < self._n_present
        ):
            return np.nan
        if self._metric is not None:
            columns = (column.reshape(len(truth), -1) for column in (truth, predicted, weights))
            with np.errstate(all="ignore"):
                return self._best - self._metric[1] * float(self._metric[0](np, *columns))
        if classes is not None:
            truth = classes[truth]
            predicted = classes[predicted] if self._method == "predict" else predicted
        options = {} if self._weights is None else {"sample_weight": weights}
        replay = Replay(self._forest, classes, self._method, lambda: predicted)
        return self._best - float(self._scorer(replay, None, truth, **options))
