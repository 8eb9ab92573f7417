"""Fit and score one estimator on one fold, as a worker does."""

import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, get_tags

from gpuresample._backend import home_of, is_on_gpu, is_out_of_memory, on_host, use_device

from ..scoring.scorers import Scorer


def rows_of(value: Any, rows: np.ndarray, n: int) -> Any:
    """Select rows of whatever has one entry per row, and of each such value in a dict."""
    if isinstance(value, dict):
        return {
            name: part if isinstance(part, dict) else rows_of(part, rows, n)
            for name, part in value.items()
        }
    if is_on_gpu(value):
        with (backend := home_of([value])).activate():
            return backend.take_rows(value, rows)
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    if tuple(shape[:1]) != (n,):
        return value
    return value[rows] if type(value) is np.ndarray else _safe_indexing(value, rows)


def _score(scorer: Scorer, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    try:
        score = scorer.call(estimator, X, *([] if y is None else [y]), **params)
    except TypeError as error:
        if is_on_gpu(X) and not scorer.method:
            error.add_note("`scoring` got CuPy arrays, since `X` is one. `.get()` gives NumPy's.")
        raise
    return score if isinstance(score, dict) else float(score)


def guarded_score(
    scorer: Scorer,
    estimator: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    error_score: Any,
    warn: Callable[[str], None] = warnings.warn,
) -> Any:
    try:
        return _score(scorer, estimator, X, y, params)
    except Exception as error:
        if error_score == "raise" or is_out_of_memory(error):
            raise
        message = f"Scoring failed, so this split scores {error_score}.\n{traceback.format_exc()}"
        warn(message)
        return error_score


def quiet_score(scorer: Scorer, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Return a pooled score, or NaN: it is an extra, which must not stop a search."""
    try:
        return _score(scorer, estimator, X, y, params)
    except (ValueError, TypeError):
        return np.nan


@dataclass
class Outcome:
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    failure: str | None = None
    #: They travel with the outcome, since a worker's own would not reach the user.
    warnings: list[str] = field(default_factory=list)
    classes: Any = None
    responses: dict[str, Any] = field(default_factory=dict)
    test: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)


class _Lazy:
    """Lets a scorer call an estimator, and remembers the answers, which pooling needs again."""

    def __init__(self, estimator: Any, responses: dict[str, Any]) -> None:
        self._estimator, self._responses = estimator, responses

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._estimator)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._estimator, name)
        if not callable(value):
            return value

        def respond(X: Any) -> Any:
            if name not in self._responses:
                self._responses[name] = on_host(value(X))
            return self._responses[name]

        respond.__name__ = name
        return respond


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
            scores = partial(self._scores, estimator, scorers, outcome.warnings.append)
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
        return _safe_indexing(_safe_indexing(self.X, rows), train, axis=1), y

    def _scores(
        self,
        estimator: Any,
        scorers: dict[str, Scorer],
        warn: Callable[[str], None],
        X: Any,
        y: Any,
        rows: np.ndarray,
        responses: dict[str, Any],
    ) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name, scorer in scorers.items():
            model = _Lazy(estimator, responses) if scorer.method else estimator
            params = rows_of(self.score_params[name], rows, self.n)
            score = guarded_score(scorer, model, X, y, params, self.error_score, warn)
            scores |= score if isinstance(score, dict) else {name: score}
        return scores
