"""Score an exact route's predictions: on the device, or by replaying them to any other scorer."""

import time
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from .. import _metrics
from .._backend import Array, Rows, host, move
from .._inputs.arrays import checked_weights
from .held_out import HeldOut
from .refit import guarded_score, quiet_score, rows_of
from .route import Route
from .score_sheet import ScoreSheet
from .scoring import Replay, Scorer
from .task import Task

_UNDEFINED = {
    "r2": "R^2 is undefined on a test set of one row. Score by mean squared error, or use "
    "`GridSearchCV`, which then ranks by the pooled R^2.",
    "roc_auc": "AUC is undefined on a test set with one class. Use stratified folds.",
}


class RouteScores:
    def __init__(
        self,
        task: Task,
        route: Route,
        numbers: list[int],
        estimator: Any,
        scorers: dict[str, Scorer],
        sheet: ScoreSheet,
    ) -> None:
        self._task, self._route, self._numbers = task, route, np.array(numbers)
        self._estimator, self._scorers, self._sheet = estimator, scorers, sheet
        self._backend = route.backend
        self._weights = {
            name: self._backend.from_host(checked_weights(params["sample_weight"], task.n)[:, None])
            for name, params in task.score_params.items()
            if "sample_weight" in params
        }
        methods = {scorer.method for scorer in scorers.values() if scorer.method}
        on_training = self._score_training if task.options.train_scores else None
        self._held_out = HeldOut(task, route, methods, on_training)

    def run(self, *, pool: bool) -> None:
        folds, sheet, numbers = self._task.folds, self._sheet, self._numbers
        started = time.perf_counter()
        self._held_out.run()
        fitted = time.perf_counter()
        for fold, reason in self._held_out.failures.items():
            sheet.failures |= {(number, fold): reason for number in numbers}
        for name, scorer in self._scorers.items():
            responses = self._held_out.responses[scorer.method or ""]
            sheet.test[name][numbers] = scores = self._fold_scores(name, responses)
            if scorer.name in _UNDEFINED and np.isnan(scores).any():
                self._task.warn(_UNDEFINED[scorer.name], UndefinedMetricWarning)
            if pool:
                sheet.pooled[name][numbers] = self._scores(
                    name, folds.test_rows, responses, quiet=True
                )
        # Candidates and folds share their work, so each gets an equal part of its time.
        sheet.fit_time[numbers, 0] = (fitted - started) / scores.size
        sheet.score_time[numbers, 0] = (time.perf_counter() - fitted) / scores.size

    def _score_training(
        self, candidates: slice, fold: int, rows: Rows, responses: dict[str, Array]
    ) -> None:
        for name, scorer in self._scorers.items():
            scores = self._scores(name, rows, responses[scorer.method or ""])
            self._sheet.train[name][self._numbers[candidates], fold] = scores

    def _metric(self, name: str) -> Any:
        if self._task.score_params[name].keys() - {"sample_weight"}:
            return None
        return self._scorers[name].on_device(self._route.table.n_classes)

    def _fold_scores(self, name: str, responses: Array) -> np.ndarray:
        folds, metric = self._task.folds, self._metric(name)
        sizes = np.diff(folds.offsets)
        if metric is not None and (sizes == 1).all() and metric[0] is _metrics.roc_auc:
            return np.full((responses.shape[0], len(folds)), np.nan)
        if metric is not None and (sizes == 1).all():
            return self._on_device(name, folds.test_rows, responses, each_row=True)
        scores = np.full((responses.shape[0], len(folds)), 0.0)
        for fold in sorted(set(range(len(folds))) - self._held_out.failures.keys()):
            scores[:, fold] = self._scores(
                name, folds.test(fold), responses[:, folds.places(fold), :]
            )
        return scores

    def _scores(
        self, name: str, rows: Rows, responses: Array, *, quiet: bool = False
    ) -> np.ndarray:
        """Return each candidate's score on these rows."""
        if self._metric(name) is not None:
            return self._on_device(name, rows, responses)
        task, scorer, index = self._task, self._scorers[name], np.asarray(rows)
        truth, params = (
            rows_of(task.y, index, task.n),
            rows_of(task.score_params[name], index, task.n),
        )
        method, scores = scorer.method or "", []
        for place in range(responses.shape[0]):
            response = self._held_out.as_estimator_would(
                self._estimator, method, responses[place, ...]
            )
            replay = Replay(
                self._estimator, self._route.table.classes, method, move(response, host)
            )
            arguments = (scorer, replay, None, truth, params)
            scores.append(
                quiet_score(*arguments)
                if quiet
                else guarded_score(*arguments, task.options.error_score)
            )
        return np.array(scores)

    def _on_device(
        self, name: str, rows: Rows, responses: Array, *, each_row: bool = False
    ) -> np.ndarray:
        backend, (metric, sign) = self._backend, self._metric(name)
        axes = (..., None, slice(None)) if each_row else (...,)
        truth = backend.take_rows(self._route.table.y, rows)[axes]
        weights = (
            backend.take_rows(self._weights[name], rows)[axes] if name in self._weights else None
        )
        count, cells = responses.shape[0], responses.shape[1] * responses.shape[2]
        step = backend.batch_size(cells, 16 * cells)
        with np.errstate(all="ignore"):
            parts = [
                metric(
                    backend.xp,
                    truth,
                    responses[first : min(first + step, count), ...][axes],
                    weights,
                )
                for first in range(0, count, step)
            ]
        return sign * backend.to_host(backend.xp.concat(parts))
