"""The plain route: fit a clone on each fold."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from gpuresample._backend import (
    choose_backend,
    home_of,
    host,
    is_on_gpu,
    move,
    on_host,
    worker_device,
)
from gpuresample._runtime import ClusterWorkers, Progress, Runner, has_cluster
from gpuresample._scores.replay import Replay

from ..folds import Folds, rows_of
from ..groups import group_params
from ..routes.base import MISSING_CLASS
from ..scoring.calls import quiet_score
from ..scoring.score_sheet import ScoreSheet
from ..scoring.scorers import Scorer
from ..task import Task, like_input, takes_device_arrays
from .fold_fit import FoldFitter, Outcome

_MAX_THREADED_CELLS = 1 << 24
_FITS_PER_REPORT = 16


@dataclass
class _AllFits:
    """All the fits of a call, by the numbers of an estimator and of a fold."""

    fitter: FoldFitter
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

    def outcome(self, number: int, fold: int) -> Outcome:
        with config_context(**self.config):
            return self.fitter(*self.arguments(number, fold))


def data_for(task: Task, estimators: list[Any], *, is_shown: bool = False) -> Any:
    """Return X where the estimators want it: gpuresample's own take it on their device.

    If it ``is_shown`` to the user's own scorer, it keeps its type.
    """
    if not all(map(takes_device_arrays, estimators)):
        return indexable(on_host(task.X))[0]
    is_plain = is_on_gpu(task.X) or (type(task.X) is np.ndarray and task.X.dtype.kind in "biuf")
    if not is_plain or is_shown:
        return indexable(task.X)[0]
    backend = choose_backend(task.options.device or estimators[0].device, task.home, 0, 0)
    # A nested search may have such a scorer, and uploads its own rows.
    is_nested = any(hasattr(estimator, "scoring") for estimator in estimators)
    return task.X if is_nested and backend is not host else move(task.X, backend)


def _suits_threads(task: Task, work: list[tuple[Any, dict[str, Scorer]]]) -> bool:
    """The user's own scorers run one at a time, and each thread copies its training rows."""
    are_named = all(scorer.name for _, scorers in work for scorer in scorers.values())
    return are_named and prod(np.shape(task.X)) <= _MAX_THREADED_CELLS


def _on_threads(share: _AllFits, pairs: list[tuple[int, int]], runner: Runner) -> Iterator[Outcome]:
    for first in range(0, len(pairs), _FITS_PER_REPORT):
        with warnings.catch_warnings():  # scikit-learn's checks edit the filters, on every thread
            some = runner.map(lambda one: share.outcome(*one), pairs[first:][:_FITS_PER_REPORT])
        yield from some


def _outcomes(
    task: Task,
    work: list[tuple[Any, dict[str, Scorer]]],
    on_threads: bool,
    method: str | None = None,
) -> Iterator[Outcome]:
    """Yield each estimator's outcome on each fold. Only ``n_jobs`` starts local processes."""
    options, folds, estimators = task.options, task.folds, [estimator for estimator, _ in work]
    is_remote = has_cluster()
    is_shown = any(not scorer.method for _, scorers in work for scorer in scorers.values())
    X = (
        indexable(on_host(task.X))[0]
        if is_remote
        else data_for(task, estimators, is_shown=is_shown)
    )
    beside_x = partial(like_input, home=home_of([X] if is_shown else []))
    y = beside_x(task.y)
    fitter = FoldFitter(
        X,
        y if is_on_gpu(y) else indexable(y)[0],
        task.n,
        task.fit_params,
        {name: {k: beside_x(v) for k, v in own.items()} for name, own in task.score_params.items()},
        options.error_score,
        options.train_scores,
        worker_device(options.device, task.home) if is_remote else options.device,
        partial(group_params, groups=task.groups, keeps_model=options.keeps_model),
    )
    share = _AllFits(fitter, work, method, folds, get_config())
    pairs = product(range(len(work)), range(len(folds)))
    with ExitStack() as stack:
        if is_remote:
            workers = stack.enter_context(closing(ClusterWorkers(lambda: share)))
            outcomes: Any = workers.map(_AllFits.outcome, pairs)
            stack.callback(outcomes.close)
        elif on_threads and _suits_threads(task, work):
            outcomes = _on_threads(share, list(pairs), Runner(host, options.n_jobs))
        else:
            parallel = Parallel(
                options.n_jobs,
                return_as="generator",
                verbose=options.verbose,
                pre_dispatch=options.pre_dispatch,
            )
            outcomes = parallel(
                delayed(FoldFitter.__call__)(fitter, *share.arguments(*p)) for p in pairs
            )
        progress = Progress(len(work) * len(folds), "cross-validation", options.progress)
        stack.callback(progress.close)
        for outcome in outcomes:
            progress.advance(1)
            for message in outcome.warnings:
                task.warn(message, UserWarning)
            yield outcome


def _joined(
    outcomes: list[Outcome], method: str, warn: Callable[[str, type[Warning]], None], classes: Any
) -> Any:
    """Concatenate the folds' responses, with a column for every class."""
    parts = [outcome.responses[method] for outcome in outcomes]
    if isinstance(parts[0], list) and method != "predict":  # one array for each column of labels
        return [
            _joined(
                [
                    Outcome(classes=o.classes[i], responses={method: o.responses[method][i]})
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


def _all_classes(task: Task, outcomes: list[Outcome]) -> Any:
    if outcomes[0].classes is None:
        return None
    if isinstance(outcomes[0].classes, list):
        return [np.unique(column) for column in np.asarray(task.y).T]
    return np.unique(task.y) if np.size(task.y) == task.n else outcomes[0].classes


def refit_predictions(task: Task, estimator: Any, method: str, *, on_threads: bool) -> Any:
    """Return the responses on all folds' test rows, fold after fold."""
    outcomes = list(_outcomes(task, [(estimator, {})], on_threads, method))
    return _joined(outcomes, method, task.warn, _all_classes(task, outcomes))


def refit_scores(
    task: Task,
    work: dict[int, tuple[Any, dict[str, Scorer]]],
    sheet: ScoreSheet,
    *,
    pool: bool,
    on_threads: bool,
) -> None:
    stream = _outcomes(task, list(work.values()), on_threads)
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


def _pooled(task: Task, estimator: Any, name: str, scorer: Scorer, outcomes: list[Outcome]) -> Any:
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
    return quiet_score(
        scorer, Replay(estimator, classes, method, lambda: response), None, truth, params
    )
