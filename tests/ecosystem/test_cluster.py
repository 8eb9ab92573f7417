"""A real cluster of two processes on loopback."""

import os
import signal
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr
from gpuresample._backend import devices

from .. import softgpu
from ..optional import optional, pd
from .calls import X, Y

distributed = optional("distributed")

# One cluster serves all these tests.
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def both(client, run):
    with gr.use_cluster(client):
        spread = run()
    assert not any("gpuresample" in str(names) for names in client.run(_plugins).values())
    return spread, run()


def _plugins(dask_worker):
    return list(dask_worker.plugins)


@pytest.mark.parametrize(
    ("data", "statistic", "options"),
    [
        (Y, "var", {"tolerance": 0.02, "n_resamples": 10**6}),
        ((X, Y), "ols", {"scheme": gr.schemes.Wild(), "method": "studentized"}),
        (Y, gr.stats.difference(gr.stats.trimmed_mean(0.1)), {"by": X[:, 1] > 20}),
        (Y, lambda x: np.std(x), {"method": "studentized", "n_inner_resamples": 5}),
        (Y, lambda x: np.sort(x)[9], {"method": "studentized", "n_inner_resamples": 5}),
        (
            pd.DataFrame({"id": X[:, 0], "y": Y}),
            lambda t: t.y.mean(),
            {"scheme": gr.schemes.Clustered("id")},
        ),
    ],
)
def test_replicates_equal_those_of_one_process(client, data, statistic, options):
    options = {"n_resamples": 200, "rng": 0} | options
    spread, local = both(client, lambda: gr.bootstrap(data, statistic, **options))
    assert_allclose(spread.bootstrap_distribution, local.bootstrap_distribution, 1e-12)
    assert_allclose(spread.confidence_interval, local.confidence_interval, 1e-12)
    assert_allclose(spread.interval(simultaneous=True), local.interval(simultaneous=True), 1e-12)


def test_trees_equal_those_of_one_process(client):
    def run():
        options = {"categorical_features": [1], "min_samples_leaf": 3, "warm_start": True}
        forest = gr.RandomForestClassifier(9, random_state=0, **options).fit(X, Y)
        return forest.set_params(n_estimators=70, oob_score=True).fit(X, Y)

    spread, local = both(client, run)
    assert_array_equal(spread.oob_decision_function_, local.oob_decision_function_)
    assert_array_equal(spread.feature_importances_, local.feature_importances_)


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, gr.RandomForestRegressor])
def test_folds_equal_those_of_one_process(client, kind):
    def run():
        return gr.GridSearchCV(kind(random_state=0), {"max_depth": [1, 4]}).fit(X, Y).to_frame()

    spread, local = both(client, run)
    assert spread.filter(like="test").equals(local.filter(like="test"))


class Witness(BaseEstimator):
    """Notes each process that unpickles it, and gives that process's id as its statistic."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        self.log = state["log"]
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, x):
        time.sleep(0.01)
        return os.getpid()


@pytest.mark.filterwarnings("ignore::scipy.stats.DegenerateDataWarning")
def test_each_worker_gets_the_job_once_and_does_a_share(client, tmp_path):
    with gr.use_cluster(client):
        result = gr.bootstrap(Y, Witness(tmp_path / "log"), n_resamples=200)
    workers, arrivals = set(client.run(os.getpid).values()), (tmp_path / "log").read_text().split()
    assert set(result.bootstrap_distribution) == workers
    assert {Counter(map(int, arrivals))[worker] for worker in workers} == {1}


def test_errors_reach_the_caller_and_leave_the_cluster_usable(client):
    caller = os.getpid()
    with gr.use_cluster(client):
        with pytest.raises(ZeroDivisionError):
            gr.bootstrap(Y, lambda x: 1 // (os.getpid() == caller))
        assert gr.bootstrap(Y, "mean").n_resamples == 9999
    with pytest.raises(TypeError, match="Client"), gr.use_cluster("localhost"):
        pass


class Unimportable:
    def __call__(self, x):
        return x[0]

    def __reduce__(self):
        return __import__, ("a_module_that_workers_lack",)


def test_a_job_that_cannot_arrive_is_not_kept(client):
    with gr.use_cluster(client), pytest.raises(Exception, match="importable on every worker"):
        gr.bootstrap(Y, Unimportable())
    assert not any("gpuresample" in name for name in client.cluster.scheduler.worker_plugins)


def test_a_failed_score_warns_the_caller(client):
    with gr.use_cluster(client), pytest.warns(UserWarning, match="Scoring failed"):
        gr.cross_val_score(DecisionTreeRegressor(), X, Y, scoring="neg_log_loss")


@pytest.mark.parametrize("statistic", ["t", lambda a, b: np.sort(a)[9] - b.mean()])
@pytest.mark.parametrize("options", [{}, {"adjust": "max-t", "keep_distribution": False}])
def test_permutations_equal_those_of_one_process(client, statistic, options):
    data = X[:30], X[30:70]
    spread, local = both(
        client, lambda: gr.permutation_test(data, statistic, n_resamples=99, rng=0, **options)
    )
    assert_array_equal(spread.pvalue, local.pvalue)
    assert_array_equal(spread.null_distribution, local.null_distribution)


def test_a_worker_that_dies_changes_nothing(client, tmp_path):
    victim, calls = next(iter(client.run(os.getpid).values())), []

    def statistic(x):
        calls.append(0)
        if os.getpid() == victim and len(calls) == 40:
            os.kill(victim, signal.SIGKILL)
        time.sleep(0.002)
        return np.std(x)

    with gr.use_cluster(client):
        spread = gr.bootstrap(Y, statistic, n_resamples=600, rng=0, trace=False)
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid).values()
    local = gr.bootstrap(Y, lambda x: np.std(x), n_resamples=600, rng=0, trace=False)
    assert_array_equal(spread.bootstrap_distribution, local.bootstrap_distribution)


def _note_launches():
    """Give this worker one software GPU, and have it note which kernels it launches there."""
    softgpu.install()
    from gpuresample._backend.cuda import CudaBackend

    run, CudaBackend.launched = CudaBackend._run, set()

    def noted(self, kernel, *arguments):
        self.launched.add((self.name, kernel.body.__name__))
        time.sleep(0.01)  # so that neither worker takes all the tasks
        run(self, kernel, *arguments)

    CudaBackend._run = noted


def _launches():
    return devices.all_backends()[1].launched


def test_workers_use_their_own_gpu(client, software_gpu, cuda, monkeypatch):
    # The caller names its second GPU. As under dask-cuda, each worker sees only one.
    monkeypatch.setattr(devices, "_survey", lambda: ([cuda, cuda], ""))
    client.run(_note_launches)
    spread, local = both(client, lambda: gr.bootstrap(Y, "mean", rng=0, device="cuda:1"))
    assert list(client.run(_launches).values()) == [{("cuda:0", "sum_drawn_rows")}] * 2
    assert_array_equal(spread.bootstrap_distribution, local.bootstrap_distribution)
