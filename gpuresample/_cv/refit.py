"""The plain route: fit a clone on each fold."""

import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from .._backend import choose_backend, home_of, is_on_gpu, move, on_host, use_device, worker_device
from .._replay import Replay
from .._runtime import Crew, Progress, has_cluster
from .folds import Folds
from .route import MISSING_CLASS
from .score_sheet import ScoreSheet
from .scoring import Scorer
from .task import Task, takes_device_arrays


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
    score = scorer.call(estimator, X, *([] if y is None else [y]), **params)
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
    except Exception:
        if error_score == "raise":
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
class _Outcome:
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
class _FoldJob:
    """What a worker needs to fit and score on any fold."""

    X: Any
    y: Any
    n: int
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: Any
    train_scores: bool
    device: str | None

    def __call__(
        self,
        estimator: Any,
        scorers: dict[str, Scorer],
        method: str | None,
        train: np.ndarray,
        test: np.ndarray,
    ) -> _Outcome:
        with nullcontext() if self.device is None else use_device(self.device):
            outcome, started = _Outcome(), time.perf_counter()
            X_train, y_train = self._data(estimator, train, train)
            try:
                estimator.fit(
                    X_train,
                    *([] if y_train is None else [y_train]),
                    **rows_of(self.fit_params, train, self.n),
                )
            except Exception as error:
                if self.error_score == "raise":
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


@dataclass
class _Share:
    """All the fits of a call, by the numbers of an estimator and of a fold."""

    job: _FoldJob
    work: list[tuple[Any, dict[str, Scorer]]]
    method: str | None
    folds: Folds
    config: dict[str, Any]

    def arguments(self, number: int, fold: int) -> tuple[Any, ...]:
        (estimator, scorers), folds = self.work[number], self.folds
        return (
            clone(estimator),
            scorers,
            self.method,
            folds.train(fold),
            np.asarray(folds.test(fold)),
        )

    def outcome(self, number: int, fold: int) -> _Outcome:
        with config_context(**self.config):
            return self.job(*self.arguments(number, fold))


def data_for(task: Task, estimators: list[Any]) -> Any:
    """Return X where the estimators want it: gpuresample's own take it on their device."""
    if not all(map(takes_device_arrays, estimators)):
        return indexable(on_host(task.X))[0]
    if is_on_gpu(task.X) or (type(task.X) is np.ndarray and task.X.dtype.kind in "biuf"):
        device = task.options.device or estimators[0].device
        return move(task.X, choose_backend(device, task.home, 0, 0))
    return indexable(task.X)[0]


def _outcomes(
    task: Task, work: list[tuple[Any, dict[str, Scorer]]], method: str | None = None
) -> Iterator[_Outcome]:
    """Yield each estimator's outcome on each fold. Only ``n_jobs`` starts local workers."""
    options, folds, estimators = task.options, task.folds, [estimator for estimator, _ in work]
    is_remote = has_cluster()
    job = _FoldJob(
        indexable(on_host(task.X))[0] if is_remote else data_for(task, estimators),
        indexable(task.y)[0],
        task.n,
        task.fit_params,
        task.score_params,
        options.error_score,
        options.train_scores,
        worker_device(options.device, task.home) if is_remote else options.device,
    )
    share = _Share(job, work, method, folds, get_config())
    pairs = product(range(len(work)), range(len(folds)))
    with ExitStack() as stack:
        if is_remote:
            crew = stack.enter_context(closing(Crew(lambda: share)))
            outcomes: Any = crew.map(_Share.outcome, pairs)
            stack.callback(outcomes.close)
        else:
            parallel = Parallel(
                options.n_jobs,
                return_as="generator",
                verbose=options.verbose,
                pre_dispatch=options.pre_dispatch,
            )
            outcomes = parallel(
                delayed(_FoldJob.__call__)(job, *share.arguments(*p)) for p in pairs
            )
        progress = Progress(len(work) * len(folds), "cross-validation", options.progress)
        stack.callback(progress.close)
        for outcome in outcomes:
            progress.advance(1)
            for message in outcome.warnings:
                task.warn(message, UserWarning)
            yield outcome


def _joined(
    outcomes: list[_Outcome], method: str, warn: Callable[[str, type[Warning]], None], classes: Any
) -> Any:
    """Concatenate the folds' responses, with a column for every class."""
    parts = [outcome.responses[method] for outcome in outcomes]
    if isinstance(parts[0], list) and method != "predict":  # one array for each column of labels
        return [
            _joined(
                [
                    _Outcome(classes=o.classes[i], responses={method: o.responses[method][i]})
                    for o in outcomes
                ],
                method,
                warn,
                classes[i],
            )
            for i in range(len(parts[0]))
        ]
    if hasattr(parts[0], "toarray"):
        from scipy import sparse

        return sparse.vstack(parts, format=parts[0].format)
    if (
        method in ("predict_proba", "predict_log_proba", "decision_function")
        and classes is not None
    ):
        for place, outcome in enumerate(outcomes):
            if len(outcome.classes) == len(classes):
                continue
            warn(MISSING_CLASS, RuntimeWarning)
            if np.shape(parts[place])[1:] != (len(outcome.classes),):
                raise ValueError(f"{method} has no column per class to fill in. {MISSING_CLASS}")
            padded = np.full(
                (len(parts[place]), len(classes)),
                0.0 if method == "predict_proba" else np.finfo(float).min,
            )
            padded[:, np.searchsorted(classes, outcome.classes)] = parts[place]
            parts[place] = padded
    return np.concatenate(parts)


def _all_classes(task: Task, outcomes: list[_Outcome]) -> Any:
    if outcomes[0].classes is None:
        return None
    if isinstance(outcomes[0].classes, list):
        return [np.unique(column) for column in np.asarray(task.y).T]
    return np.unique(task.y) if np.ndim(task.y) == 1 else outcomes[0].classes


def refit_predictions(task: Task, estimator: Any, method: str) -> Any:
    """Return the responses on all folds' test rows, fold after fold."""
    outcomes = list(_outcomes(task, [(estimator, {})], method))
    return _joined(outcomes, method, task.warn, _all_classes(task, outcomes))


def refit_scores(
    task: Task, work: dict[int, tuple[Any, dict[str, Scorer]]], sheet: ScoreSheet, *, pool: bool
) -> None:
    stream = _outcomes(task, list(work.values()))
    for number, (estimator, scorers) in work.items():
        outcomes = list(islice(stream, len(task.folds)))
        for fold, outcome in enumerate(outcomes):
            if outcome.failure is not None:
                sheet.failures[number, fold] = outcome.failure
            for scores, arrays in ((outcome.test, sheet.test), (outcome.train, sheet.train)):
                for name, score in scores.items():
                    arrays[name][number, fold] = score
        seconds = np.array([(outcome.fit_seconds, outcome.score_seconds) for outcome in outcomes])
        sheet.fit_time[number], sheet.score_time[number] = np.c_[
            seconds.mean(axis=0), seconds.std(axis=0)
        ]
        for name, scorer in scorers.items():
            if (
                pool
                and scorer.method
                and all(scorer.method in outcome.responses for outcome in outcomes)
            ):
                sheet.pooled[name][number] = _pooled(task, estimator, name, scorer, outcomes)
    next(stream, None)  # lets the workers and the progress bar finish


def _pooled(task: Task, estimator: Any, name: str, scorer: Scorer, outcomes: list[_Outcome]) -> Any:
    method, classes, rows = (
        scorer.method or "",
        _all_classes(task, outcomes),
        np.asarray(task.folds.test_rows),
    )
    try:
        response = _joined(outcomes, method, lambda *_: None, classes)
    except ValueError:
        return np.nan
    truth, params = (
        rows_of(indexable(task.y)[0], rows, task.n),
        rows_of(task.score_params[name], rows, task.n),
    )
    return quiet_score(scorer, Replay(estimator, classes, {method: response}), None, truth, params)
