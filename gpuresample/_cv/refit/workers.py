"""Where refits run: one at a time, on threads, in worker processes, or on a cluster."""

import time
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from gpuresample._backend import host
from gpuresample._inputs.arrays import shape_of
from gpuresample._runtime import ClusterWorkers, Runner, has_cluster, serial_blas, sharing_work
from gpuresample._sklearn import score_function

from ..folds import Folds
from ..scoring.scorers import Scorer
from ..task import Options
from .fold_fit import FoldFitter, Outcome

#: Estimators, each with its scorers; and some places in that list, with a fold.
Work = list[tuple[Any, dict[str, Scorer]]]
Job = tuple[list[int], int]

# Every thread or process copies its training rows.
_MAX_SPREAD_CELLS = 1 << 24
_FITS_PER_REPORT = 8
# Seconds: a shorter fit holds the GIL for most of its time, and workers take this long to pay.
_THREADED_FIT, _PROCESSES = 0.004, 4.0
# A fit that keeps this share of the cores busy has threads of its own.
_BUSY = 0.7
_LIBRARIES = ("sklearn", "numpy", "scipy", "builtins")


@dataclass
class AllFits:
    fitter: FoldFitter
    work: Work
    method: str | None
    folds: Folds
    config: dict[str, Any] = field(default_factory=get_config)

    def arguments(self, places: list[int], fold: int) -> tuple[Any, ...]:
        work = [(clone(self.work[place][0]), self.work[place][1]) for place in places]
        rows = self.folds.train(fold), np.asarray(self.folds.test(fold))
        return self.fitter, work, self.method, *rows

    def outcomes(self, places: list[int], fold: int) -> list[Outcome]:
        with config_context(**self.config):
            return _fit_each(*self.arguments(places, fold))


def _fit_each(fitter: FoldFitter, work: Work, *arguments: Any) -> list[Outcome]:
    with sharing_work() if len(work) > 1 else nullcontext():
        return [fitter(estimator, scorers, *arguments) for estimator, scorers in work]


def _fit_and_keep_warnings(*arguments: Any) -> list[Outcome]:
    """For a worker that the user did not ask for, whose warnings would be lost to them."""
    with warnings.catch_warnings(record=True) as caught:
        outcomes = _fit_each(*arguments)
    outcomes[0].warnings += [(str(one.message), one.category) for one in caught]
    return outcomes


def _by_joblib(
    fits: AllFits, jobs: list[Job], options: Options, n_jobs: int | None, fit: Any = _fit_each
) -> Iterator[list[Outcome]]:
    settings = {"verbose": options.verbose, "pre_dispatch": options.pre_dispatch}
    parallel = Parallel(n_jobs, return_as="generator", **settings)
    return parallel(delayed(fit)(*fits.arguments(*job)) for job in jobs)


def _on_threads(fits: AllFits, jobs: list[Job], runner: Runner) -> Iterator[list[Outcome]]:
    step = _FITS_PER_REPORT * runner.threads
    for first in range(0, len(jobs), step):
        with warnings.catch_warnings():  # scikit-learn's checks edit the filters, on every thread
            some = runner.map(lambda job: fits.outcomes(*job), jobs[first : first + step])
        yield from some


def _is_from_libraries(value: Any) -> bool:
    """Tell whether an estimator or a parameter holds none of the user's own code."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_from_libraries, value.values() if isinstance(value, dict) else value))
    module = getattr(value, "__module__", None) or type(value).__module__
    has_parts = hasattr(value, "get_params") and not isinstance(value, type)
    return module.partition(".")[0] in _LIBRARIES and (
        not has_parts or _is_from_libraries(value.get_params(deep=False))
    )


def _settings(work: Work) -> Iterator[tuple[str, Any]]:
    for estimator, _ in work:
        yield "", estimator
        for name, value in estimator.get_params().items():
            yield name.rpartition("__")[2], value


def _may_spread(fits: AllFits) -> bool:
    """Tell whether the fits may run side by side though the user did not ask for that."""
    functions = [score_function(one.call) for _, own in fits.work for one in own.values()]
    if None in functions or not _is_from_libraries([functions, [one for one, _ in fits.work]]):
        return False
    # After `numpy.random.seed`, fits that draw from the global stream must do so in order.
    is_seeded = np.random.get_bit_generator().seed_seq is None  # type: ignore[attr-defined]
    return prod(shape_of(fits.fitter.X)) <= _MAX_SPREAD_CELLS and not any(
        (name == "random_state" and value is None and is_seeded)
        or (name in ("verbose", "memory") and value)
        for name, value in _settings(fits.work)
    )


def _shares_a_generator(work: Work) -> bool:
    """libsvm and liblinear have one random generator for all the threads of a process."""
    return any(
        type(value).__module__.startswith("sklearn.svm")
        or (name == "solver" and value == "liblinear")
        for name, value in _settings(work)
    )


def _as_it_pays(
    fits: AllFits, jobs: list[Job], options: Options, runner: Runner
) -> Iterator[list[Outcome]]:
    """Fit one at a time, until the times so far show that threads or processes would gain."""
    before, suits_threads = np.inf, not _shares_a_generator(fits.work)
    for number, job in enumerate(jobs, 1):
        started = np.array([time.perf_counter(), time.process_time()])
        with serial_blas():
            outcomes = fits.outcomes(*job)
        taken, busy = [time.perf_counter(), time.process_time()] - started
        yield outcomes
        # A first fit may spend a moment on imports.
        typical, before = (taken - 0.05 if number == 1 else min(taken, before)), taken
        if len(jobs) - number < 2 or busy > _BUSY * runner.threads * taken:
            continue
        if typical * (len(jobs) - number) > _PROCESSES:
            n_jobs = min(runner.threads, len(jobs) - number)
            yield from _by_joblib(fits, jobs[number:], options, n_jobs, _fit_and_keep_warnings)
            return
        if typical > _THREADED_FIT and suits_threads:
            yield from _on_threads(fits, jobs[number:], runner)
            return


def run_jobs(
    fits: AllFits, jobs: list[Job], options: Options, on_threads: bool
) -> Generator[list[Outcome], None, None]:
    """Yield the jobs' outcomes in order. ``on_threads`` says that the fits free the GIL."""
    runner = Runner(host, options.n_jobs)
    if has_cluster():
        with (
            closing(ClusterWorkers(lambda: fits)) as workers,
            closing(workers.map(AllFits.outcomes, jobs)) as outcomes,
        ):
            yield from outcomes
    elif on_threads and _may_spread(fits):
        yield from _on_threads(fits, jobs, runner)
    elif options.n_jobs is None and runner.threads > 1 and _may_spread(fits):
        yield from _as_it_pays(fits, jobs, options, runner)
    else:
        yield from _by_joblib(fits, jobs, options, options.n_jobs)
