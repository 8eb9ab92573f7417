"""What can be known of the headline jobs on a GPU without one."""

import dataclasses
import sys
from collections import defaultdict
from types import FunctionType

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuresample as gr
from gpuresample._backend import host
from gpuresample._backend.cuda import CudaBackend
from gpuresample._backend.cuda_compiler import SOLO_BLOCK
from gpuresample._backend.cuda_records import Expansion
from gpuresample._backend.kernel import flattened
from gpuresample._cv.folds import Folds

from ..emulator import is_emulated, strict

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
        ("median", 10_000, 10**6, "find_quantiles"),
        (gr.stats.trimmed_mean(0.1), 1_000_000, 1000, "find_trimmed_mean"),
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
def grids(monkeypatch):
    """Run on the CPU in a GPU's batches, and list each kernel's grids."""
    blocks, run = defaultdict(list), host._run

    def noted(kernel, n_items, width, arguments):
        blocks[kernel.body.__name__].append(n_items // SOLO_BLOCK if kernel.solo else n_items)
        run(kernel, n_items, width, arguments)

    monkeypatch.setattr(host, "tuning", CudaBackend.tuning)
    monkeypatch.setattr(host, "threaded", False)
    monkeypatch.setattr(host, "_run", noted)
    return blocks


def test_a_forest_has_a_block_for_every_multiprocessor(grids):
    X, y = data(100_000, 6)
    gr.RandomForestRegressor(50, min_samples_leaf=12, random_state=0, device="cpu").fit(
        X, y
    ).predict(X)
    over_rows = [f"{step}_level" for step in ("measure", "encode", "fill", "move")]
    for name in [*over_rows, "_write_ranks", "_grow_subtrees", "_link_nodes", "add_predictions"]:
        # The last levels have few large nodes left, and as little work.
        assert sum(n for n in grids[name] if n >= MULTIPROCESSORS) > 0.95 * sum(grids[name]), name


def test_cluster_sums_fill_the_device(grids):
    X, users = data(10**6)[0], np.random.default_rng(0).integers(0, 10**5, 10**6)
    scheme = gr.schemes.Clustered(users)
    gr.bootstrap(
        tuple(X.T[:2] + 9), "ratio", n_resamples=2, method="basic", scheme=scheme, device="cpu"
    )
    assert min(grids["_sum_segments"]) >= MULTIPROCESSORS
    assert "_add_to_groups" not in grids


def test_the_search_for_neighbours_fills_the_device(grids):
    gr.cross_val_score(KNeighborsRegressor(25), *data(20_000, 20), cv=5, device="cpu")
    assert min(grids["_keep_nearest"]) >= MULTIPROCESSORS


@pytest.fixture
def tuned(emulated, monkeypatch):
    """With all of a real GPU's tuning."""
    monkeypatch.setattr(emulated, "tuning", CudaBackend.tuning)
    return emulated


@pytest.fixture
def moved(tuned, monkeypatch):
    """List the bytes that each array call and kernel reads and writes. A view costs nothing."""
    calls, running = [], []

    def counted(function, name):
        def call(*arguments, **options):
            nested = (one if isinstance(one, list | tuple) else [one] for one in arguments)
            given = [x._array for some in nested for x in flattened(some) if is_emulated(x)]
            read = list({x.ctypes.data: x for x in given}.values())
            before = [x.tobytes() for x in read] if name == "_run" else []
            running.append(name)
            try:
                result = function(*arguments, **options)
                written = [x for x, old in zip(read, before, strict=False) if x.tobytes() != old]
                if name == "__setitem__":
                    read, written = given[1:], [arguments[0][arguments[1]]._array]
            finally:
                running.pop()
            if is_emulated(result):
                is_view = any(np.may_share_memory(result._array, x) for x in read)
                if name == "empty" or (is_view and name not in in_place):
                    return result
                written = [result._array]
                read = written if name in ("take", "__getitem__") else read
            if written and not running:
                calls.append(sum(x.nbytes for x in read + written))
            return result

        return call

    kind, operators = type(tuned.zeros(0)), "add sub mul truediv matmul pow"
    in_place = [f"__i{one}__" for one in operators.split()]
    methods = in_place + [f"__{form}{one}__" for one in operators.split() for form in ("", "r")]
    methods += [
        f"__{one}__"
        for one in ["getitem", "setitem", "eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"]
    ]
    functions = [name for name in strict.__all__ if isinstance(getattr(strict, name), FunctionType)]
    for owner, names in [(kind, methods), (sys.modules[kind.__module__.split(".")[0]], functions)]:
        for name in filter(lambda name: "strict" not in name and "info" not in name, names):
            monkeypatch.setattr(owner, name, counted(getattr(owner, name), name))
    for name in ("_run", "contiguous"):
        monkeypatch.setattr(tuned, name, counted(getattr(tuned, name), name))
    return calls


def test_leave_one_out_moves_little_memory(tuned, moved):
    def total(n):
        X, y = map(tuned.from_host, data(n, 100))
        moved.clear()
        gr.loocv(X, y, alpha=np.logspace(-2, 3, 50))
        return sum(moved)

    per_row = (total(14_336) - total(12_288)) / 2048
    assert 2 * 800 < per_row < 40e9 / 5e6


def test_array_calls_do_not_grow_with_the_values_of_k(tuned, moved):
    def n_calls(sizes):
        moved.clear()
        grid = {"n_neighbors": sizes}
        gr.GridSearchCV(KNeighborsRegressor(), grid, cv=2, device="cuda").fit(*data(200, 20))
        return len(moved)

    assert 0 < n_calls(range(1, 26)) <= n_calls([1, 2])


@pytest.mark.parametrize("statistic", ["median", "roc_auc"])
def test_scans_keep_a_byte_for_each_weight(tuned, moved, statistic):
    def total(count):
        moved.clear()
        options = {"n_resamples": count, "method": "percentile", "device": "cuda"}
        gr.bootstrap(samples(statistic, 1024), statistic, **options)
        return sum(moved)

    # Weights are written once and read once or twice. As float64 they would take 16 or more.
    assert 2 <= (total(40) - total(20)) / (20 * 1024) < 8


@pytest.mark.parametrize(
    ("model", "grid", "splitter"),
    [
        (Ridge(), {"alpha": [1, 9]}, KFold(shuffle=True)),
        (make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 9]}, KFold()),
        (LogisticRegression(), {"C": [1, 9]}, StratifiedKFold()),
    ],
)
def test_a_search_and_its_refit_leave_x_on_the_device(tuned, monkeypatch, model, grid, splitter):
    def fetched(n):
        (X, y), sizes, to_host = data(n, 40), [], tuned.to_host
        with monkeypatch.context() as patch:
            patch.setattr(tuned, "to_host", lambda a: sizes.append(a.size) or to_host(a))
            gr.GridSearchCV(model, grid, cv=splitter).fit(tuned.from_host(X), y > 0)
        return sum(sizes)

    for owner, name in [(type(splitter).__mro__[-4], "split"), (Folds, "train")]:
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("training rows were listed"))
    assert fetched(12_000) - fetched(6000) < 6000 * 4


def test_a_forest_comes_back_once_and_stays_for_predictions(tuned):
    X, y = data(150)
    X, forest = tuned.from_host(X), gr.RandomForestRegressor(random_state=0)

    def cost(n_trees):
        return traffic(tuned, lambda: forest.set_params(n_estimators=n_trees).fit(X, y))[2], len(
            forest._nodes
        )

    n_bytes, n_nodes = np.subtract(cost(6), cost(2))
    assert 16 <= n_bytes / n_nodes < 18  # with the leaves' sizes
    assert traffic(tuned, lambda: forest.predict(X))[2] == 0


@pytest.fixture
def requests(tuned, monkeypatch):
    """Sum what checks.cpp counts, for each kernel's arrays and for its "lanes"."""
    from ..softgpu import kernels

    counts, run = defaultdict(int), tuned._run

    def noted(kernel, n_items, width, arguments):
        run(kernel, n_items, width, arguments)
        names = zip(Expansion(kernel.body).parameters[5:], flattened(arguments), strict=True)
        arrays = [name.split("__")[-1] for name, value in names if is_emulated(value)]
        for name, pair in zip([*arrays, "lanes"], kernels.sector_log.pop(), strict=True):
            counts[kernel.body.__name__, name] += pair

    monkeypatch.setattr(kernels, "sector_log", [])
    monkeypatch.setattr(tuned, "_run", noted)
    return counts


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_forest_keeps_lanes_busy_and_histograms_in_shared_memory(requests, has_classes):
    X, y = data(1800 if has_classes else 500, 50)
    kind = gr.RandomForestClassifier if has_classes else gr.RandomForestRegressor
    kind(1, random_state=0, device="cuda").fit(X, y > 0 if has_classes else y)
    accesses, n_requests = requests["_grow_subtrees", "lanes"]
    assert accesses / n_requests >= 16
    assert not requests["_grow_subtrees", "histograms"].any()


def test_large_nodes_get_blocks_by_their_size(monkeypatch, grids):
    run, shares = host._run, []

    def noted(kernel, n_items, width, arguments):
        if kernel.body.__name__ == "fill_level":
            level = arguments[0]
            shares.extend((level.nodes[:, 1] - level.nodes[:, 0]) / np.bincount(level.owners))
        run(kernel, n_items, width, arguments)

    monkeypatch.setattr(host, "_run", noted)
    X, y = data(100_000)
    gr.RandomForestRegressor(2, max_depth=4, random_state=0, device="cpu").fit(X, np.exp(y))
    assert 1024 <= min(shares) < max(shares) <= 4096


def test_neighbouring_lanes_read_neighbouring_memory(tuned, requests, monkeypatch):
    monkeypatch.setattr(tuned, "tuning", dataclasses.replace(tuned.tuning, teams=4))
    X, y = data(2048)
    options = {"n_resamples": 32, "method": "basic", "rng": 0, "device": "cuda"}
    for statistic in ("mean", gr.stats.trimmed_mean(0.1), lambda x, axis: x[..., 0]):
        gr.bootstrap(y, statistic, **options)
    gr.bootstrap((y > 0, X[:, 0]), "roc_auc", **options)
    gr.resample_indices(2048, 2, rng=0, device="cuda")
    gr.RandomForestRegressor(1, max_depth=2, random_state=0, device="cuda").fit(X, y)
    gr.cross_val_score(KNeighborsRegressor(), X[:512], y[:512], cv=2, device="cuda")

    for stream in [
        ("sum_drawn_rows", "totals"),
        ("_write_indices", "indices"),
        ("_gather_rows", "gathered"),
        ("count_below", "counts"),
        ("find_trimmed_mean", "values"),
        ("_scan_scores", "units"),
        ("_scan_scores", "ends_step"),
        ("_write_ranks", "order"),
        ("measure_level", "entries"),
        ("encode_level", "entries"),
        ("fill_level", "entries"),
        ("_keep_nearest", "bounds"),
    ]:
        touched, needed = requests[stream]
        assert 0 < touched < 1.5 * needed, stream
    # Drawn rows lie anywhere, and each takes a sector of its own.
    touched, needed = requests["sum_drawn_rows", "table"]
    assert touched > 3.5 * needed
