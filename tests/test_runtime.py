import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import gpuresample as gr
from gpuresample._backend import host
from gpuresample._runtime import Runner, progress
from gpuresample._runtime.threads import thread_count

from .helpers import python_command
from .optional import given, st

X = np.random.default_rng(0).normal(size=100)


@given(
    n=st.integers(0, 300),
    batch=st.integers(1, 50),
    fits=st.integers(1, 60),
    n_jobs=st.integers(1, 4),
)
def test_each_item_is_done_once_whatever_fits(n, batch, fits, n_jobs):
    done = []

    def work(start, stop):
        assert 0 < stop - start <= batch
        if stop - start > fits:
            raise MemoryError
        done.extend(range(start, stop))

    Runner(host, n_jobs).run(work, n, batch)
    assert sorted(done) == list(range(n))


def test_a_gpu_out_of_memory_halves_the_batch(emulated, monkeypatch):
    expected = gr.bootstrap(X, "std", n_resamples=400, rng=0, device="cuda")
    launch, sizes, fits = emulated.launch, [], 150

    def limited(kernel, n_items, *arguments, **options):
        sizes.append(n_items)
        if n_items > fits:
            raise MemoryError("out of device memory")
        launch(kernel, n_items, *arguments, **options)

    monkeypatch.setattr(emulated, "launch", limited)
    result = gr.bootstrap(X, "std", n_resamples=400, rng=0, device="cuda")
    assert sizes[:4] == [800, 400, 200, 100]
    np.testing.assert_array_equal(result.bootstrap_distribution, expected.bootstrap_distribution)
    fits = 0
    with pytest.raises(MemoryError, match="out of device memory"):
        gr.bootstrap(X, "std", device="cuda")


def test_at_most_two_batches_are_queued(emulated, monkeypatch):
    queue, lengths = [], []
    monkeypatch.setattr(emulated, "mark", lambda: queue.pop)

    def work(start, stop):
        queue.append(start)
        lengths.append(len(queue))

    Runner(emulated).run(work, 10, 1)
    assert max(lengths) == 2


def test_an_error_in_one_thread_stops_all_and_leaks_nothing():
    before, calls = (threading.active_count(), threadpool_info()), []

    def work(start, stop):
        calls.append(start)
        time.sleep(0.001)
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        Runner(host, 3).run(work, 10_000, 1)
    assert len(calls) < 5000
    assert (threading.active_count(), threadpool_info()) == before


def test_concurrent_callers_agree_and_restore_blas():
    def run(_):
        return gr.bootstrap(X, "var", n_resamples=100_000, rng=1, n_jobs=2).confidence_interval

    expected, before = run(0), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(8))) == {expected}
    assert threadpool_info() == before


def test_thread_counts(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()
    assert [thread_count(n) for n in (None, -1, 3, -1000)] == [cores, cores, 3, 1]
    in_workers = joblib.Parallel(cores + 1)(joblib.delayed(thread_count)(None) for _ in range(2))
    assert in_workers == [1, 1]


@pytest.mark.parametrize(
    ("option", "terminal", "delay", "shown"),
    [
        (True, False, 60, True),
        (None, True, 0, True),
        (None, True, 60, False),
        (None, False, 0, False),
        (False, True, 0, False),
    ],
)
def test_progress(capsys, monkeypatch, option, terminal, delay, shown):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    gr.bootstrap(X, "mean", n_resamples=500, batch=100, progress=option)
    assert ("500/500" in capsys.readouterr().err) == shown


INTERRUPTED = """
import signal, time
import numpy as np, gpuresample as gr
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).normal(size=100_000)
def slow(x):
    time.sleep(0.02)
    return x[0]
def run(n): return gr.bootstrap(x, {}, n_resamples=n, method="basic", n_jobs=2)
run(2)
try:
    print("started", flush=True)
    run(10**7)
except KeyboardInterrupt:
    print("stopped", flush=True)
print(run(3).n_resamples)
"""


@pytest.mark.parametrize("statistic", ["'mean'", "slow"])
def test_ctrl_c_stops_a_run_within_a_second(statistic):
    command = python_command(INTERRUPTED.format(statistic))
    with subprocess.Popen(**command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(0.5)
            sent = time.monotonic()
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped\n"
            assert time.monotonic() - sent < 1
            assert process.stdout.readline() == "3\n"
        finally:
            process.kill()
