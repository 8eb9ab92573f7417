"""Two threads against one, and two one-thread Dask workers against one."""

import atexit
from functools import cache, partial

import gpuresample as gr

from .bootstrap import RNG, standard_error
from .forest import synthetic
from .harness import Case, Peer


@cache
def client_of(n_workers):
    from distributed import Client

    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    client = Client(n_workers=n_workers, set_as_default=False, **options)
    atexit.register(client.close)
    return client


def bootstrap_job(n_resamples):
    run = partial(standard_error, gr, (RNG.lognormal(size=100_000),), "mean", n_resamples)
    return f"mean, n = 100,000, B = {n_resamples:,}", run


def forest_job(n_trees):
    X, y = synthetic(100_000, 50)

    def run(**options):
        forest = gr.RandomForestClassifier(n_trees, random_state=0, **options)
        return forest.fit(X, y).feature_importances_.max()

    return f"forest, 102,000 x 50, {n_trees} trees", run


def threads_case(job, size):
    work, run = job(size)
    peers = [Peer("one thread", partial(run, n_jobs=1), 1.8)]
    return Case(f"{work}, two threads", partial(run, n_jobs=2), peers)


def workers_case(job, size):
    work, run = job(size)

    def on(n_workers):
        with gr.use_cluster(client_of(n_workers)):
            return run()

    return Case(f"{work}, two workers", partial(on, 2), [Peer("one worker", partial(on, 1), 1.7)])


def cases(device):
    if device != "cpu":
        return {}
    return {
        "threads-bootstrap": partial(threads_case, bootstrap_job, 10_000),
        "threads-forest": partial(threads_case, forest_job, 60),
        "workers-bootstrap": partial(workers_case, bootstrap_job, 250_000),
        "workers-forest": partial(workers_case, forest_job, 500),
    }
