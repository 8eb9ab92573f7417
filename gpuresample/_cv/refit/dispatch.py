"""The plain route: fit a clone on each fold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, product
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import indexable

from gpuresample._backend import (
    choose_backend,
    home_of,
    host,
    is_on_gpu,
    move,
    on_host,
    worker_device,
)
from gpuresample._runtime import Progress, has_cluster
from gpuresample._scores.replay import Replay

from ..folds import rows_of
from ..groups import group_params, is_own_forest
from ..pipelines import final_step
from ..routes.base import MISSING_CLASS
from ..scoring.calls import quiet_score
from ..scoring.score_sheet import ScoreSheet
from ..scoring.scorers import Scorer
from ..task import Task, like_input, takes_device_arrays
from .fold_fit import FoldFitter, Outcome
from .workers import AllFits, Work, run_jobs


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


def _outcomes(
    task: Task, work: Work, on_threads: bool, method: str | None = None
) -> Iterator[tuple[int, list[Outcome]]]:
    """Yield each estimator's place in the work, and its outcome on each fold."""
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
        options.returns_estimators,
        worker_device(options.device, task.home) if is_remote else options.device,
        partial(group_params, groups=task.groups, keeps_model=options.keeps_model),
    )
    families = _families(estimators, is_spread=is_remote or options.n_jobs not in (None, 1))
    jobs = list(product(families, range(len(folds))))
    with (
        closing(run_jobs(AllFits(fitter, work, method, folds), jobs, options, on_threads)) as done,
        closing(Progress(len(work) * len(folds), "cross-validation", options.progress)) as progress,
    ):
        by_fold = []
        for outcomes, (family, _) in zip(done, jobs, strict=True):
            progress.advance(len(family))
            for message, category in chain.from_iterable(one.warnings for one in outcomes):
                task.warn(message, category)
            by_fold.append(outcomes)
            if len(by_fold) == len(folds):
                yield from zip(family, map(list, zip(*by_fold, strict=True)), strict=True)
                by_fold = []


def _families(estimators: list[Any], *, is_spread: bool) -> list[list[int]]:
    """List the estimators that are fitted in a row on each fold, so that they share their work.

    Our forests share their binning. Those that differ only in size follow each other, and grow on.
    """
    others, forests = [], defaultdict(list)
    for place, estimator in enumerate(estimators):
        size = getattr(final_step(estimator), "n_estimators", None)
        if not (is_own_forest(final_step(estimator)) and isinstance(size, Integral)):
            others.append([place])
            continue
        settings = [
            (name, value)
            for name, value in estimator.get_params().items()
            if not (name.endswith(("n_estimators", "steps")) or hasattr(value, "get_params"))
        ]
        forests[repr(settings)].append((size, place))
    alike = [[place for _, place in sorted(members)] for members in forests.values()]
    return others + (alike if is_spread or not alike else [list(chain.from_iterable(alike))])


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
    ((_, outcomes),) = _outcomes(task, [(estimator, {})], on_threads, method)
    return _joined(outcomes, method, task.warn, _all_classes(task, outcomes))


def refit_scores(
    task: Task,
    work: dict[int, tuple[Any, dict[str, Scorer]]],
    sheet: ScoreSheet,
    *,
    pool: bool,
    on_threads: bool,
) -> None:
    numbers = list(work)
    for place, outcomes in _outcomes(task, list(work.values()), on_threads):
        estimator, scorers = work[number := numbers[place]]
        sheet.estimators = [outcome.estimator for outcome in outcomes]
        for fold, outcome in enumerate(outcomes):
            if outcome.failure is not None:
                sheet.failures[number, fold] = outcome.failure
            for scores, arrays in ((outcome.test, sheet.test), (outcome.train, sheet.train)):
                for name, score in scores.items():
                    arrays[name][number, fold] = score
        seconds = np.array([(outcome.fit_seconds, outcome.score_seconds) for outcome in outcomes])
        sheet.fit_time[number], sheet.score_time[number] = seconds.T
        for name, scorer in scorers.items():
            if (
                pool
                and scorer.method
                and all(scorer.method in outcome.responses for outcome in outcomes)
            ):
                sheet.pooled[name][number] = _pooled(task, estimator, name, scorer, outcomes)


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
