"""What can be known of the headline jobs on a GPU without one."""

import dataclasses
from collections import Counter, defaultdict

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import gpuresample as gr
from gpuresample._backend import host
from gpuresample._backend.cuda import CudaBackend
from gpuresample._backend.cuda_compiler import SOLO_BLOCK
from gpuresample._backend.cuda_records import Expansion
from gpuresample._backend.kernel import flattened

MULTIPROCESSORS = 132  # an H100's


def data(n, p=3):
    X = np.random.default_rng(0).normal(size=(n, p))
    return X, X[:, 0] + np.random.default_rng(1).normal(size=n)


def samples(statistic, n, p=3):
    X, y = data(n, p)
    return {"roc_auc": (y > 0, X[:, 0]), "ols": (X, y)}.get(str(statistic), (y,))


def traffic(backend, job):
    """Return the launches, the waits for the device, and the bytes that cross to or from it."""
    backend.counts.clear()
    backend.transferred = 0
    job()
    return (
        backend.counts.total() - backend.counts["to_host"],
        backend.counts["to_host"],
        backend.transferred,
    )


@pytest.fixture
def gpu(emulated, monkeypatch):
    """With a real GPU's batches."""
    tuning = dataclasses.replace(emulated.tuning, batch_cost=CudaBackend.tuning.batch_cost)
    monkeypatch.setattr(emulated, "tuning", tuning)
    return emulated


@pytest.mark.parametrize("statistic", ["mean", "median", "roc_auc", "ols"])
def test_a_bootstrap_pays_per_batch(gpu, statistic):
    arrays = [gpu.from_host(array) for array in samples(statistic, 60)]

    def cost(count, batch=None):
        options = {"n_resamples": count, "batch": batch, "rng": 0, "method": "percentile"}
        return traffic(gpu, lambda: gr.bootstrap(arrays, statistic, **options))

    few, many, two, three = cost(30), cost(600), cost(600, 300), cost(600, 200)
    assert few[:2] == many[:2]
    assert many[2] - few[2] <= 8 * 570 * (statistic == "ols")  # it checks each one's conditioning
    assert 0 < two[0] - many[0] == three[0] - two[0] <= 3
    assert three[1] - two[1] <= 1


@pytest.mark.parametrize("kind", [gr.RandomForestClassifier, gr.RandomForestRegressor])
def test_a_forest_pays_per_level(gpu, kind):
    X, y = data(200)
    X, y = gpu.from_host(X), y > 0 if kind is gr.RandomForestClassifier else y

    def cost(n_trees, depth):
        return traffic(gpu, lambda: kind(n_trees, max_depth=depth, random_state=0).fit(X, y))

    few, many, deeper = cost(3, 2), cost(12, 2), cost(12, 3)
    assert few[:2] == many[:2]
    assert 0 < deeper[0] - many[0] <= 8
    assert deeper[1] - many[1] <= 1


def test_cross_validation_pays_nothing_per_candidate_or_row_of_x(gpu):
    def cost(n, count):
        X, y = data(n, 20)
        X, alphas = gpu.from_host(X), np.logspace(-1, 1, count)
        search = gr.GridSearchCV(LogisticRegression(), {"C": alphas}, cv=3, refit=False)
        loocv = traffic(gpu, lambda: gr.loocv(X, gpu.from_host(y), alpha=alphas))
        return np.array([loocv, traffic(gpu, lambda: search.fit(X, y > 0))])

    small, more, longer = cost(2000, 3), cost(2000, 30), cost(8000, 3)
    assert more[0, 1] == small[0, 1] == longer[0, 1]
    assert longer[1, 1] <= small[1, 1]
    assert ((longer - small)[:, 2] < 6000 * 20 * 8 / 2).all()


class FirstBatch(Exception):
    pass


@pytest.mark.parametrize(
    ("statistic", "n", "count", "last"),
    [
        ("mean", 10_000, 10**6, "sum_drawn_rows"),
        ("mean", 100, 10**7, "sum_drawn_rows"),
        ("mean", 5_000_000, 100, "sum_drawn_rows"),
        ("median", 10_000, 10**6, "_find_quantiles"),
        (gr.stats.trimmed_mean(0.1), 1_000_000, 1000, "_find_trimmed_mean"),
        ("roc_auc", 10_000, 10**6, "_scan_scores"),
        ("ols", 10_000, 10**6, "_count_rows"),
    ],
)
def test_a_batch_has_a_block_for_every_multiprocessor(
    emulated, monkeypatch, statistic, n, count, last
):
    def run(kernel, n_items, width, arguments):
        if n_items > 9:  # else it is the estimate
            assert (n_items // SOLO_BLOCK if kernel.solo else n_items) >= MULTIPROCESSORS
            if kernel.body.__name__ == last:
                raise FirstBatch

    # Large arrays are left unwritten, so they cost nothing here.
    monkeypatch.setattr(emulated, "empty", emulated.zeros)
    monkeypatch.setattr(emulated, "tuning", CudaBackend.tuning)
    monkeypatch.setattr(emulated, "memory", 16 << 30)
    monkeypatch.setattr(emulated, "_run", run)
    options = {"n_resamples": count, "method": "percentile"}  # no jackknife comes first
    with pytest.raises(FirstBatch), np.errstate(all="ignore"):
        gr.bootstrap(samples(statistic, n, 10), statistic, device="cuda", **options)


@pytest.fixture
def fewest_blocks(monkeypatch):
    """Run on the CPU in a GPU's batches, and note each kernel's smallest grid."""
    blocks, run = defaultdict(lambda: np.inf), host._run

    def noted(kernel, n_items, width, arguments):
        name = kernel.body.__name__
        blocks[name] = min(blocks[name], n_items // SOLO_BLOCK if kernel.solo else n_items)
        run(kernel, n_items, width, arguments)

    monkeypatch.setattr(host, "tuning", CudaBackend.tuning)
    monkeypatch.setattr(host, "threaded", False)
    monkeypatch.setattr(host, "_run", noted)
    return blocks


def test_a_forest_has_a_block_for_every_multiprocessor(fewest_blocks):
    X, y = data(100_000, 6)
    gr.RandomForestRegressor(50, min_samples_leaf=20, random_state=0, device="cpu").fit(
        X, y
    ).predict(X)
    over_rows = [f"{step}_level" for step in ("summarise", "encode", "fill", "move")]
    for name in [*over_rows, "_write_ranks", "grow_subtrees", "_link_nodes", "add_predictions"]:
        assert MULTIPROCESSORS <= fewest_blocks[name] < np.inf, name


def test_neighbouring_lanes_read_neighbouring_memory(emulated, monkeypatch):
    from ..softgpu import kernels

    touched, needed, run = Counter(), Counter(), emulated._run

    def noted(kernel, n_items, width, arguments):
        run(kernel, n_items, width, arguments)
        names = zip(Expansion(kernel.body).parameters[5:], flattened(arguments), strict=True)
        arrays = [
            name.split("__")[-1] for name, value in names if not isinstance(value, np.generic)
        ]
        for name, sectors in zip(arrays, kernels.sector_log.pop(), strict=True):
            touched[kernel.body.__name__, name] += sectors[0]
            needed[kernel.body.__name__, name] += sectors[1]

    monkeypatch.setattr(kernels, "sector_log", [])
    monkeypatch.setattr(emulated, "tuning", dataclasses.replace(CudaBackend.tuning, teams=4))
    monkeypatch.setattr(emulated, "_run", noted)
    X, y = data(2048)
    options = {"n_resamples": 32, "method": "basic", "rng": 0, "device": "cuda"}
    for statistic in ("mean", gr.stats.trimmed_mean(0.1), lambda x, axis: x[..., 0]):
        gr.bootstrap(y, statistic, **options)
    gr.resample_indices(2048, 2, rng=0, device="cuda")
    gr.RandomForestRegressor(1, max_depth=2, random_state=0, device="cuda").fit(X, y)
    gr.cross_val_score(KNeighborsRegressor(), X[:512], y[:512], cv=2, device="cuda")

    for stream in [
        ("sum_drawn_rows", "totals"),
        ("_write_indices", "indices"),
        ("_gather_rows", "gathered"),
        ("_find_trimmed_mean", "values"),
        ("_write_ranks", "order"),
        ("summarise_level", "entries"),
        ("encode_level", "entries"),
        ("fill_level", "entries"),
        ("_keep_nearest", "bounds"),
    ]:
        assert 0 < touched[stream] < 1.5 * needed[stream], stream
    # Drawn rows lie anywhere, and each takes a sector of its own.
    assert touched["sum_drawn_rows", "table"] > 3.5 * needed["sum_drawn_rows", "table"]
