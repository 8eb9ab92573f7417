"""Fit and score one estimator on one fold, as a worker does."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from gpuresample._backend import is_out_of_memory, on_host, use_device
from gpuresample._scores.replay import Replay
from gpuresample._sklearn import safe_indexing

from ..folds import rows_of
from ..scoring.calls import guarded_score
from ..scoring.scorers import Scorer


@dataclass
class Outcome:
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    failure: str | None = None
    #: They travel with the outcome, since a worker's own would not reach the user.
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)
    classes: Any = None
    estimator: Any = None
    responses: dict[str, Any] = field(default_factory=dict)
    test: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)


@dataclass
class FoldFitter:
    """What a worker needs to fit and score on any fold."""

    X: Any
    y: Any
    n: int
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: Any
    train_scores: bool
    returns_estimators: bool
    device: str | None
    #: Given an estimator, the parameters that carry the groups to it.
    group_params: Callable[[Any], dict[str, Any]]

    def __call__(
        self,
        estimator: Any,
        scorers: dict[str, Scorer],
        method: str | None,
        train: np.ndarray,
        test: np.ndarray,
    ) -> Outcome:
        with nullcontext() if self.device is None else use_device(self.device):
            outcome, started = Outcome(), time.perf_counter()
            outcome.estimator = estimator if self.returns_estimators else None
            X_train, y_train = self._data(estimator, train, train)
            try:
                estimator.fit(
                    X_train,
                    *([] if y_train is None else [y_train]),
                    **rows_of(self.group_params(estimator) | self.fit_params, train, self.n),
                )
            except Exception as error:
                # A lack of memory says nothing of the candidate, and must not pick the winner.
                if self.error_score == "raise" or is_out_of_memory(error):
                    raise
                outcome.failure = f"{type(error).__name__}: {error}"
                return outcome
            outcome.fit_seconds = time.perf_counter() - started
            outcome.classes = (
                getattr(estimator, "classes_", None) if is_classifier(estimator) else None
            )
            X_test, y_test = self._data(estimator, test, train)
            if method is not None:
                outcome.responses[method] = on_host(getattr(estimator, method)(X_test))
            scores = partial(self._scores, estimator, scorers, outcome)
            outcome.test = scores(X_test, y_test, test, outcome.responses)
            outcome.score_seconds = time.perf_counter() - started - outcome.fit_seconds
            if self.train_scores:
                outcome.train = scores(X_train, y_train, train, {})
            return outcome

    def _data(self, estimator: Any, rows: np.ndarray, train: np.ndarray) -> tuple[Any, Any]:
        y = rows_of(self.y, rows, self.n)
        if not get_tags(estimator).input_tags.pairwise:
            return rows_of(self.X, rows, self.n), y
        if getattr(self.X, "shape", ()) != (self.n, self.n):
            raise ValueError("`X` must be a square array for a precomputed kernel or distance.")
        return safe_indexing(safe_indexing(self.X, rows), train, axis=1), y

    def _scores(
        self,
        estimator: Any,
        scorers: dict[str, Scorer],
        outcome: Outcome,
        X: Any,
        y: Any,
        rows: np.ndarray,
        responses: dict[str, Any],
    ) -> dict[str, Any]:
        def respond(method: str) -> Any:
            """Predict once for all scorers, and keep the answer for the pooled score."""
            if method not in responses:
                responses[method] = on_host(getattr(estimator, method)(X))
            return responses[method]

        scores: dict[str, Any] = {}
        for name, scorer in scorers.items():
            model = estimator
            if scorer.method:
                model = Replay(
                    estimator, outcome.classes, scorer.method, partial(respond, scorer.method)
                )
            params = rows_of(self.score_params[name], rows, self.n)
            score = guarded_score(
                scorer,
                model,
                X,
                y,
                params,
                self.error_score,
                lambda message: outcome.warnings.append((message, UserWarning)),
            )
            scores |= score if isinstance(score, dict) else {name: score}
        return scores
