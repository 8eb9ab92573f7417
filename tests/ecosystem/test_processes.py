"""Threads, child processes, lack of memory, and installed copies."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuresample as gr

from ..conftest import ROOT
from ..helpers import python_command, run_python
from .calls import CALLS, X, Y, forest

MAIN_JOB = (
    "import gpuresample as gr; print(gr.bootstrap([1, 2, 4, 9], 'mean', rng=0).standard_error)"
)


def test_all_methods_from_many_threads_at_once():
    expected = [call(X, Y) for call in CALLS.values()]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda call: call(X, Y), [*CALLS.values()] * 3))
    for one, other in zip(found, expected * 3, strict=True):
        assert_allclose(one, other, 1e-10)


CHILDREN = """
import multiprocessing, numpy as np, gpuresample as gr

def work(_=None):
    X = np.random.default_rng(0).normal(size=(3000, 4))
    error = gr.bootstrap(X[:, 0], "mean", rng=0, n_jobs=2).standard_error
    forest = gr.RandomForestRegressor(9, random_state=0, n_jobs=2).fit(X, X[:, 0])
    return error, forest.predict(X)[0]

if __name__ == "__main__":
    first = work()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(set(pool.map(work, range(2))) == {first})
"""


def test_children_after_a_first_call(tmp_path):
    (script := tmp_path / "children.py").write_text(CHILDREN)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["True", "True"], done.stderr


def threads_used():
    seen = set()
    statistic = gr.stats.from_moments(lambda mean, cov: seen.add(threading.get_ident()) or mean)
    gr.bootstrap(np.arange(3000), statistic, method="basic")
    return len(seen)


def test_joblib_workers_start_no_threads():
    workers = joblib.Parallel(joblib.cpu_count() + 1)
    assert workers(joblib.delayed(threads_used)() for _ in range(2)) == [1, 1]


def test_processes_fill_an_empty_cache_together(tmp_path):
    command = python_command(MAIN_JOB, NUMBA_CACHE_DIR=str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        printed = set(pool.map(lambda _: subprocess.check_output(**command), range(3)))
    assert list(tmp_path.rglob("*.nbc"))
    assert printed == {subprocess.check_output(**command)}


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, ZeroDivisionError])
@pytest.mark.parametrize("name", ["clustered", "cross_val_score", "oob_importance"])
def test_a_failure_leaks_no_thread_or_array(backend, monkeypatch, name, error):
    data, threads = (backend.from_host(X[:30]), backend.from_host(Y[:30])), threading.active_count()
    arrays, empty = [], backend.empty

    def allocate(*arguments):
        arrays.append(weakref.ref(array := empty(*arguments)))
        return array

    def fail(*arguments, **options):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(backend, "empty", allocate)
        patch.setattr(backend, "launch", fail)
        with pytest.raises(error), gr.use_device(backend.name):
            CALLS[name](*data)
    gc.collect()
    assert arrays
    assert all(array() is None for array in arrays)
    assert threading.active_count() == threads
    assert CALLS[name](*data).shape[0] > 0


def test_a_failed_fit_leaves_the_earlier_model(monkeypatch):
    model, search = forest(X, Y), gr.GridSearchCV(gr.RandomForestRegressor(3), {"max_depth": [2]})
    before = model.predict(X), search.fit(X, Y).predict(X)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpuresample._forest.grow.grower.Finisher.__call__", interrupt)
    for estimator, expected in zip((model, search), before, strict=True):
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X[:, :2], -Y)
        assert_array_equal(estimator.predict(X), expected)


TOO_LARGE = """
import resource, time, numpy as np, gpuresample as gr
X = np.random.default_rng(0).normal(size=(300_000, 2))
forest = gr.RandomForestRegressor(1, max_depth=2).fit(X, X[:, 0])
forest.predict(X), gr.bootstrap(X[:9, 0], "mean"), gr.loocv(X[:9], X[:9, 0])
with open("/proc/self/statm") as file:
    used = int(file.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
for call in (
    lambda: gr.bootstrap(X[:, 0], "mean", n_resamples=10**8),  # whose replicates alone would fit
    lambda: gr.bootstrap(X[:, 0], "mean", n_resamples=10**12),
    lambda: gr.resample_indices(10**5, 2000, rng=0),
    lambda: gr.proximity(forest, X[:15_000]),
    lambda: gr.proximity(forest, X),
    lambda: gr.loocv(X.reshape(-1, 100), X[:6000, 0], degree=9),
):
    started = time.monotonic()
    try:
        call()
    except (MemoryError, ValueError) as error:
        print(time.monotonic() - started < 5 and ("GB" in str(error) or "GiB" in str(error)))
print(gr.bootstrap(X[:9, 0], "mean").n_resamples)
"""


def test_what_is_too_large_is_refused_quickly_under_a_cap():
    printed = subprocess.check_output([sys.executable, "-c", TOO_LARGE], text=True, timeout=300)
    assert printed.split() == ["True"] * 6 + ["9999"]


@pytest.mark.parametrize("name", ["mean", "quantile", "ols", "loocv", "cross_val_score", "predict"])
def test_memory_grows_no_faster_than_the_rows(name):
    def peak(n):
        X = np.random.default_rng(0).normal(size=(n, 3))
        tracemalloc.start()
        CALLS[name](X, X[:, 0] + X[:, 1] ** 2)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(2000), peak(20_000)  # either size may compile a kernel
    assert peak(20_000) < 12 * peak(2000)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "gpuresample", folder / "gpuresample", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_where_nothing_can_be_written(source, tmp_path, route):
    def run(*command):
        subprocess.run(command, cwd=source, check=True, capture_output=True)

    if route == "wheel":  # which `build` makes from the sdist
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        run("git", "init")
        run("git", "add", ".")
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all")
        package = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    options = "--no-deps", "--no-build-isolation", "--no-compile", "--target", site
    run(sys.executable, "-m", "pip", "install", *options, package)
    assert (site / "gpuresample/py.typed").exists()
    # A file in a directory's place stops even root, which ignores permissions.
    for folder in list(site.glob("gpuresample/**/")):
        (folder / "__pycache__").touch()
    nowhere = str(Path(os.devnull, "home"))
    environment = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    code = f"import sys; sys.path.insert(0, {str(site)!r}); {MAIN_JOB}; print(gr.__file__)"
    error, location = run_python(code, **environment).split()
    assert Path(location).is_relative_to(site)
    assert float(error) == gr.bootstrap([1, 2, 4, 9], "mean", rng=0).standard_error
