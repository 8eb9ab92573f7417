"""The share of each headline job that more threads cannot shorten, and the bound that it sets."""

import statistics
import time
from functools import partial
from unittest.mock import patch

import gpuresample as gr
from gpuresample._forest.trees import Collector
from gpuresample._runtime import Runner

from . import forest
from .bootstrap import RNG
from .cv import regression

CORES = 16


def _bound(run):
    """Time one thread, and shorten each outermost run by as many cores as it has batches."""
    saved, depth, run_batches, append = [0.0], [0], Runner.run, Collector._append
    locked = []

    def timed_run(self, work, n_items, batch, **options):
        started, depth[0] = time.perf_counter(), depth[0] + 1
        locked.clear()
        run_batches(self, work, n_items, batch, **options)
        taken, depth[0] = time.perf_counter() - started, depth[0] - 1
        n_batches = -(-n_items // batch)
        if depth[0] == 0 and n_batches:
            rounds = -(-n_batches // CORES)
            saved[0] += (taken - sum(locked)) * (1 - rounds / n_batches)

    def timed_append(*arguments):
        started = time.perf_counter()
        append(*arguments)
        locked.append(time.perf_counter() - started)

    with patch.object(Runner, "run", timed_run), patch.object(Collector, "_append", timed_append):
        started = time.perf_counter()
        run()
        taken = time.perf_counter() - started
    return taken / (taken - saved[0])


def _fit(X, y):
    return forest.forest_of("gpuresample", y, 96, device="cpu").set_params(n_jobs=1).fit(X, y)


def report():
    alone = {"device": "cpu", "n_jobs": 1}
    mean = partial(gr.bootstrap, statistic="mean", method="percentile", **alone)
    jobs = {
        "mean, n = 1,000, B = 500,000": partial(mean, RNG.random(1000), n_resamples=500_000),
        "mean, n = 100,000, B = 10,000": partial(mean, RNG.random(10**5), n_resamples=10_000),
        "LOOCV, 1,000,000 x 100": partial(gr.loocv, *regression(10**6, 100), **alone),
        "forest, classes, 96 trees": partial(_fit, *forest.synthetic(100_000, 50)),
        "forest, diamonds, 96 trees": partial(_fit, *forest.diamonds()),
    }
    print(f"| Work | Most that {CORES} threads could gain |\n|---|--:|")
    for work, run in jobs.items():
        run()
        print(f"| {work} | {statistics.median(_bound(run) for _ in range(3)):.1f}x |")
