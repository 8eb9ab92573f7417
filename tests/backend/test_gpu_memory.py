"""A small or busy GPU: jobs shrink to fit it, and "auto" finishes the others on the CPU."""

import gc
import sys
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

import gpuresample as gr
from gpuresample._backend import devices, host
from gpuresample._linalg.blocks import for_blocks, reduce_blocks
from gpuresample._runtime import Runner

from ..ecosystem.calls import CALLS, boot
from ..helpers import on_host

X = np.random.default_rng(0).normal(size=(4000, 8))
Y = np.round(X[:, 0] + np.random.default_rng(1).normal(size=len(X))).clip(-2, 2)
INPUT_BYTES = X.nbytes + Y.nbytes


def forest(X, y, rng=0):
    return gr.RandomForestRegressor(8, max_depth=4, random_state=rng).fit(X, y)


def logistic_search(X, y):
    search = gr.GridSearchCV(LogisticRegression(), {"C": np.logspace(-2, 2, 5)}, cv=4)
    return search.fit(X, y > 0).predict_proba(X[:9])


JOBS = CALLS | {
    "studentized": lambda X, y: boot((X,), "mean", method="studentized"),
    "auc": lambda X, y: boot((y > 0, X[:, 0]), "roc_auc"),
    "logistic": lambda X, y: boot((X, y > 0), "logistic", method="basic"),
    "polynomials": lambda X, y: gr.loocv(X, y, degree=3).mse,
    "logistic search": logistic_search,
    "nested search": lambda X, y: gr.cross_val_score(
        gr.GridSearchCV(gr.RandomForestRegressor(1, random_state=0), {"max_depth": [2]}, cv=2),
        X,
        y,
        cv=2,
    ),
    "predict": lambda X, y: forest(X, y).predict(X),
    "apply": lambda X, y: forest(X, y).apply(X),
    "oob_curve": lambda X, y: gr.oob_curve(forest(X, y), X, y).error,
    "oob_importance": lambda X, y: gr.oob_importance(forest(X, y), X, y).importances_mean,
    "strength": lambda X, y: gr.strength_and_correlation(forest(X, y), X, y).strength,
    "tune_max_features": lambda X, y: (
        gr.tune_max_features(forest(X, y), X, y, candidates=[1]).error
    ),
    "proximity": lambda X, y: gr.proximity(forest(X, y), X, top_k=3).sum(axis=1),
    "outlier_scores": lambda X, y: gr.outlier_scores(
        gr.RandomForestClassifier(3, random_state=0).fit(X, y > 0), X
    ),
    "predict_quantiles": lambda X, y: gr.predict_quantiles(forest(X, y), X, y, X[:99], 0.5),
    "imputer": lambda X, y: gr.ProximityImputer(forest(X, y), max_iter=1).fit_transform(
        np.where(X > 3, np.nan, X)
    ),
}


@cache
def on_cpu(name):
    with gr.use_device("cpu"):
        return JOBS[name](X, Y)


@contextmanager
def only_free(n_bytes):
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    # What is left of blocks that other tests still hold a part of must not count.
    pool.set_limit(pool.total_bytes() or 1)
    plugs, size = [], 1 << 30
    while pool.free_bytes():
        try:
            plugs.append(pool.malloc(size := min(size, pool.free_bytes())))
        except MemoryError:
            size //= 2
    pool.set_limit(pool.total_bytes() + n_bytes)
    try:
        yield
    finally:
        pool.set_limit(0)


@pytest.fixture
def eager_auto(monkeypatch):
    monkeypatch.setattr(devices, "_AUTO_GPU_COST", 0)


@pytest.mark.parametrize("name", JOBS)
def test_twenty_times_the_input_suffice(cuda, name):
    with only_free(20 * INPUT_BYTES), gr.use_device("cuda"):
        found = JOBS[name](X, Y)
    assert_allclose(found, on_cpu(name), 1e-6, 1e-9)


@pytest.mark.parametrize("lies_on", ["host", "gpu"])
@pytest.mark.parametrize("name", JOBS)
def test_auto_finishes_with_twice_the_input(cuda, eager_auto, name, lies_on):
    data = (X, Y) if lies_on == "host" else (cuda.from_host(X), cuda.from_host(Y))
    with only_free(2 * INPUT_BYTES):
        found = JOBS[name](*data)
    assert_allclose(on_host(found), on_cpu(name), 1e-6, 1e-9)


def test_a_named_gpu_is_not_swapped_for_the_cpu(cuda):
    with only_free(INPUT_BYTES // 2), pytest.raises(MemoryError, match='device="auto"'):
        gr.loocv(X, Y, device="cuda")


def test_a_fold_that_runs_out_of_memory_does_not_merely_lose(cuda):
    search = gr.GridSearchCV(gr.RandomForestRegressor(3), {"max_depth": [1, None]}, device="cuda")
    with only_free(3 * INPUT_BYTES), pytest.raises(MemoryError):
        search.fit(X, Y)


@pytest.mark.parametrize(
    "error",
    [
        cupy.cuda.runtime.CUDARuntimeError(2),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB"),
        RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"),
    ],
)
def test_other_words_for_a_full_gpu(cuda, eager_auto, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(cuda, "from_host", fail)
    assert gr.loocv(X, Y).device == "cpu"
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", fail)
    assert (cuda.free_memory(), gr.loocv(X, Y).device) == (0, "cpu")


def test_a_later_interval_is_computed_on_the_cpu_if_the_gpu_has_filled(cuda):
    def run(data, device):
        return gr.bootstrap((data,), "mean", n_resamples=30, method="basic", rng=0, device=device)

    table = X.copy()
    result, expected, stale = run(X, "cuda"), run(X, "cpu"), run(table, "cuda")
    table += 1
    with only_free(1):
        for options in ({"method": "BCa"}, {"simultaneous": True}):
            assert_allclose(result.interval(**options), expected.interval(**options))
        with pytest.raises(RuntimeError, match="Repeat the call"):
            stale.interval(method="BCa")


def test_a_second_try_uses_nothing_up(cuda, eager_auto, monkeypatch):
    """Generators of numbers and of splits give what they would have given to the CPU."""

    def run():
        rng = np.random.default_rng(0)
        model, result = forest(X, Y, rng), gr.bootstrap(Y, "mean", n_resamples=20, rng=rng)
        return result.device, [
            result.standard_error,
            model.predict(X),
            gr.oob_importance(model, X, Y, rng=rng).importances_mean,
            gr.tune_max_features(
                gr.RandomForestRegressor(3, max_depth=2, random_state=rng),
                X,
                Y,
                candidates=iter([1, 2]),
            ).error,
            gr.cross_val_score(Ridge(), X, Y, cv=KFold(3).split(X)),
        ]

    def full(array):
        raise MemoryError

    with gr.use_device("cpu"):
        _, expected = run()
    monkeypatch.setattr(cuda, "from_host", full)
    device, found = run()
    assert device == "cpu"
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize("fits", [1, 7, 100])
def test_blocks_shrink_until_they_fit(fits):
    def total(rows):
        if len(rows) > fits:
            raise MemoryError
        return sum(rows)

    sums, runner = [], Runner(host, 2)
    assert reduce_blocks(runner, [range(500), np.arange(9)], 64, total) == [124750, 36]
    for_blocks(runner, range(500), 64, lambda places, rows: sums.append(total(rows)))
    assert sum(sums) == 124750


@pytest.fixture
def small_gpu(software_gpu, cuda, monkeypatch):
    """Return the bytes that its driver has free."""
    from ..softgpu import device

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    monkeypatch.setattr(device, "MEMORY", device.MEMORY - cupy.cuda.runtime.memGetInfo()[0] + 2**26)
    return 2**26


def large_job():
    return gr.bootstrap((X,), "median", n_resamples=50, method="basic").device


def test_what_another_allocator_holds_cached_counts_as_free(small_gpu, cuda, eager_auto):
    pool = cupy.cuda.MemoryPool()  # as RMM's, which takes the memory once and hands it out
    with cupy.cuda.using_allocator(pool.malloc):
        cupy.empty(small_gpu, "uint8")
        assert cupy.cuda.runtime.memGetInfo()[0] == 0
        assert cuda.batch_size(cost=1, n_bytes=1000) > 1000
        assert large_job() == "cuda:0"
        with pytest.raises(MemoryError, match="MB free"):
            gr.resample_weights(10**5, 1000, rng=0, device="cuda")


def test_pytorch_gives_its_cache_back_only_when_it_is_needed(
    small_gpu, cuda, eager_auto, monkeypatch
):
    cached = [cupy.cuda.Memory(small_gpu // 2)]
    cache = SimpleNamespace(is_initialized=lambda: True, empty_cache=cached.clear)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cache, Tensor=type(cache)))
    cuda.require_memory(small_gpu // 4, "", "")
    assert cached
    cached.append(cupy.cuda.Memory(small_gpu // 2))
    assert large_job() == "cuda:0"
    assert not cached
