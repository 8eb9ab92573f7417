"""Score an exact route's predictions: on the device, or by replaying them to any other scorer."""

import time
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from gpuresample._backend import Array, Rows, host, move
from gpuresample._inputs.arrays import checked_weights
from gpuresample._scores.metrics import MeanScore
from gpuresample._scores.replay import Replay

from ..folds import rows_of
from ..routes.base import Route
from ..task import Task
from .calls import guarded_score, quiet_score
from .held_out import HeldOut, Respond
from .score_sheet import ScoreSheet
from .scorers import Scorer

_UNDEFINED = {
    "r2": "R^2 is undefined on a test set of one row. Score by mean squared error, or use "
    "`GridSearchCV`, which then ranks by the pooled R^2.",
    "roc_auc": "AUC is undefined on a test set with one class. Use stratified folds.",
}


class RouteScores:
    """Scores that are means are taken as predictions arrive; only others need them all kept."""

    def __init__(
        self,
        task: Task,
        route: Route,
        estimators: dict[int, Any],
        scorers: dict[str, Scorer],
        sheet: ScoreSheet,
    ) -> None:
        self._task, self._route, self._numbers = task, route, np.array(list(estimators))
        self._estimators, self._scorers, self._sheet = list(estimators.values()), scorers, sheet
        self._backend, self._everyone = route.backend, slice(0, len(estimators))
        self._weights = {
            name: self._backend.from_host(checked_weights(params["sample_weight"], task.n)[:, None])
            for name, params in task.score_params.items()
            if "sample_weight" in params
        }
        self._metrics = {
            name: metric
            for name, scorer in scorers.items()
            if task.score_params[name].keys() <= {"sample_weight"}
            and (metric := scorer.on_device(route.data.n_classes))
        }
        shape = (len(estimators), len(task.folds), route.data.y.shape[1])
        self._means = {
            name: self._backend.zeros(shape)
            for name, (metric, _) in self._metrics.items()
            if isinstance(metric, MeanScore)
        }
        kept = {scorer.method or "" for name, scorer in scorers.items() if name not in self._means}
        on_training = self._score_training if task.options.train_scores else None
        self._held_out = HeldOut(task, route, kept, self._take_means, on_training)

    def run(self, *, pool: bool) -> None:
        sheet, numbers = self._sheet, self._numbers
        started = time.perf_counter()
        self._held_out.run()
        fitted = time.perf_counter()
        for fold, reason in self._held_out.failures.items():
            sheet.failures |= {(number, fold): reason for number in numbers}
        for name, scorer in self._scorers.items():
            with np.errstate(all="ignore"):
                score = self._from_means if name in self._means else self._from_kept
                scores, pooled = score(name, pool)
            sheet.test[name][numbers], sheet.pooled[name][numbers] = scores, pooled
            if scorer.name in _UNDEFINED and np.isnan(scores).any():
                self._task.warn(_UNDEFINED[scorer.name], UndefinedMetricWarning)
        # Candidates and folds share their work, so each gets an equal part of its time.
        sheet.fit_time[numbers] = (fitted - started) / scores.size
        sheet.score_time[numbers] = (time.perf_counter() - fitted) / scores.size

    def _truth(
        self, name: str, rows: Rows, n_folds: int | None = None
    ) -> tuple[Array, Array | None]:
        """Return the rows' targets and weights; with ``n_folds``, split evenly on a first axis."""
        backend = self._backend

        def part(array: Array) -> Array:
            taken = backend.take_rows(array, rows)
            return (
                taken
                if n_folds is None
                else backend.xp.reshape(taken, (n_folds, -1, array.shape[1]))
            )

        weights = self._weights.get(name)
        return part(self._route.data.y), None if weights is None else part(weights)

    def _take_means(self, candidates: slice, folds: range, respond: Respond) -> None:
        xp = self._backend.xp
        for name, means in self._means.items():
            truth, weights = self._truth(name, self._task.folds.tests(folds), len(folds))
            response = respond(self._scorers[name].method or "")
            response = response[:, None, ...] if len(folds) == 1 else response[:, :, None, :]
            metric: Any = self._metrics[name][0]
            means[candidates, folds.start : folds.stop, :] = metric.means(
                xp, truth, response, weights
            )

    def _from_means(self, name: str, pool: bool) -> tuple[np.ndarray, np.ndarray]:
        backend, xp, folds = self._backend, self._backend.xp, self._task.folds
        means, sizes = self._means[name], np.diff(folds.offsets)
        metric, sign = cast(tuple[MeanScore, int], self._metrics[name])
        if (sizes == sizes[0]).all():
            scores = metric.from_means(xp, means, *self._truth(name, folds.test_rows, len(folds)))
        else:
            by_fold = [
                metric.from_means(xp, means[:, f, :], *self._truth(name, folds.test(f)))
                for f in range(len(folds))
            ]
            scores = xp.stack(by_fold, axis=1)
        truth, weights = self._truth(name, folds.test_rows)
        if weights is not None:
            sizes = np.add.reduceat(backend.to_host(weights)[:, 0], folds.offsets[:-1])
        shares = backend.from_host(sizes[:, None] / sizes.sum())
        overall = xp.sum(xp.where(shares > 0, means * shares, 0.0), axis=1)
        pooled = metric.from_means(xp, overall, truth, weights)
        return sign * backend.to_host(scores), sign * backend.to_host(pooled)

    def _from_kept(self, name: str, pool: bool) -> tuple[np.ndarray, Any]:
        folds = self._task.folds
        responses = self._held_out.responses[self._scorers[name].method or ""]
        scores = np.zeros((responses.shape[0], len(folds)))
        if name in self._metrics and (np.diff(folds.offsets) == 1).all():
            return scores * np.nan, np.nan  # an AUC of one row
        for fold in sorted(set(range(len(folds))) - self._held_out.failures.keys()):
            scores[:, fold] = self._scores(
                name, self._everyone, folds.test(fold), responses[:, folds.places(fold), :]
            )
        if not pool:
            return scores, np.nan
        return scores, self._scores(name, self._everyone, folds.test_rows, responses, quiet=True)

    def _score_training(self, candidates: slice, fold: int, respond: Respond) -> None:
        for name, scorer in self._scorers.items():
            scores = self._scores(
                name, candidates, self._task.folds.train(fold), respond(scorer.method or "")
            )
            self._sheet.train[name][self._numbers[candidates], fold] = scores

    def _scores(
        self, name: str, candidates: slice, rows: Rows, responses: Array, *, quiet: bool = False
    ) -> np.ndarray:
        """Return each candidate's score on these rows."""
        if name in self._metrics:
            (metric, sign), (truth, weights) = self._metrics[name], self._truth(name, rows)
            return sign * self._backend.to_host(metric(self._backend.xp, truth, responses, weights))
        task, scorer, index = self._task, self._scorers[name], np.asarray(rows)
        truth, params = (
            rows_of(task.y, index, task.n),
            rows_of(task.score_params[name], index, task.n),
        )
        method, scores = scorer.method or "", []
        for place, estimator in enumerate(self._estimators[candidates]):
            response = self._held_out.as_estimator_would(estimator, method, responses[place, ...])
            replay = Replay(
                estimator, self._route.data.classes, method, partial(move, response, host)
            )
            arguments = (scorer, replay, None, truth, params)
            scores.append(
                quiet_score(*arguments)
                if quiet
                else guarded_score(*arguments, task.options.error_score)
            )
        return np.array(scores)
