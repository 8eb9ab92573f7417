"""A process outlives forks, Ctrl-C, a damaged cache and limits on its memory."""

import errno
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor
from threadpoolctl import threadpool_info, threadpool_limits

import gpuresample as gr
from gpuresample._backend import cpu_cache, host, host_memory
from gpuresample._runtime import threads

from ..helpers import run_python

SMALL_JOB = "import gpuresample as gr; print(gr.resample_indices(9, 1, rng=0).tolist())"

FORKS = """
import os, signal, threading, time, numpy as np, gpuresample as gr
from threadpoolctl import threadpool_info, threadpool_limits

X, is_done = np.random.default_rng(0).normal(size=(50, 3)), False
work = lambda: gr.loocv(X, X[:, 0] ** 2, n_jobs=2)
work(), threadpool_limits(3, "blas")

def keep_busy():
    while not is_done:
        work()

(thread := threading.Thread(target=keep_busy)).start()
codes = set()
for _ in range(40):
    time.sleep(0.002)
    if not (child := os.fork()):
        signal.alarm(5)
        work()
        os._exit(min(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"))
    codes.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
is_done = True
print(codes)
"""


def test_children_forked_during_a_job_run_with_the_users_blas_threads():
    assert run_python(FORKS).strip() == "{3}"


@pytest.mark.parametrize("step", ["limit", "restore"])
def test_an_interrupt_never_leaves_blas_serial(monkeypatch, step):
    pools = threads._thread_pools()
    limit = pools.limit

    def interrupted_limit(**options):
        limiter = limit(**options)
        restore = limiter.restore_original_limits
        if step == "limit":
            signal.raise_signal(signal.SIGINT)
        else:
            limiter.restore_original_limits = lambda: (
                signal.raise_signal(signal.SIGINT),
                restore(),
            )
        return limiter

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    with threadpool_limits(3, "blas"):
        monkeypatch.setattr(pools, "limit", interrupted_limit)
        with pytest.raises(KeyboardInterrupt), threads.serial_blas():
            pass
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {3}


COMPILING = """
import os, signal, threading, time, gpuresample as gr

def interrupt(delay):
    while "gpuresample compiler" not in [thread.name for thread in threading.enumerate()]:
        time.sleep(0.001)
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGINT)

for delay in (0, 0.05, 0.2):
    threading.Thread(target=interrupt, args=[delay]).start()
    try:
        gr.resample_indices(9, 1, rng=0)
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_ctrl_c_during_a_compile_and_a_damaged_cache(tmp_path):
    expected = str(gr.resample_indices(9, 1, rng=0).tolist())
    printed = run_python(COMPILING + SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path)).splitlines()
    assert printed == ["interrupted"] * 3 + [expected]
    (path,) = tmp_path.rglob("*.nbc")
    damaged = bytearray(path.read_bytes())
    damaged[2000:2400] = bytes(400)
    path.write_bytes(damaged)
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path)).strip() == expected
    assert path.read_bytes() != damaged


def test_an_empty_file_or_a_full_disk_costs_only_a_compile(tmp_path, monkeypatch):
    import numba

    def doubled():
        cpu_cache.keep_on_disk(dispatcher := numba.njit(lambda x: 2 * x))
        return dispatcher(4), sum(dispatcher.stats.cache_hits.values())

    def fail(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [doubled(), doubled()] == [(8, 0), (8, 1)]
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(b"")
    monkeypatch.setattr(Path, "write_bytes", fail)
    assert doubled() == (8, 0)
    assert list(path.parent.iterdir()) == [path]


def test_a_launch_shrinks_as_k_grows(monkeypatch):
    """Ctrl-C waits for a launch, whose time is its queries times k."""
    X, counts, launch = np.random.default_rng(0).normal(size=(12_000, 2)), [], host.launch

    def count(kernel, n_items, *arguments, **options):
        if kernel.body.__name__ == "sort_heaps":
            counts.append(arguments[0].distances.size)
        launch(kernel, n_items, *arguments, **options)

    monkeypatch.setattr(host, "launch", count)
    split = [(np.arange(6000), np.arange(6000, 7000))]
    gr.cross_val_score(KNeighborsRegressor(5000), X, X[:, 0], cv=split)
    assert max(counts) < 2e6


@pytest.mark.parametrize(
    ("line", "folder", "limit", "use", "cached"),
    [
        ("0::/pod/box", "pod", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/hidden",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, folder, limit, use, cached):
    (tmp_path / folder / "box").mkdir(parents=True)
    for name, text in {
        "cgroup": line,
        f"{folder}/box/{limit}": "max",
        f"{folder}/{limit}": "900000000",
        f"{folder}/{use}": "800000000",
        f"{folder}/memory.stat": f"anon 5\n{cached} 50000000\n",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host_memory, "_PROC", tmp_path)
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"has 0\.15 GB free"):
        gr.bootstrap([1, 2, 4], "mean", n_resamples=10**8)
