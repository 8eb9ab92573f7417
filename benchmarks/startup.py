"""Import and first-call times, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile

from .harness import duration

TIMED = """
import time
started = time.perf_counter()
import gpuresample as gr
{}
print(time.perf_counter() - started)
"""
BOOTSTRAP = "gr.bootstrap([i % 17 for i in range(2000)], 'mean', device='cpu')"
FOREST = """
X = [[i % 1001] for i in range(300_000)]
gr.RandomForestRegressor(1, device="cpu").fit(X, range(300_000)).predict(X[:1])
"""


def _median_seconds(statement, cache=None, repeats=3):
    def once():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache or empty}
            command = [sys.executable, "-c", TIMED.format(statement)]
            return float(subprocess.check_output(command, env=environment))

    return statistics.median(once() for _ in range(repeats))


def report():
    print("| Start-up | Time | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        _median_seconds(BOOTSTRAP, cache, 1)
        for label, statement, folder, target in [
            ("`import gpuresample`", "pass", cache, 0.3),
            ("import and first bootstrap ever", BOOTSTRAP, None, 10),
            ("the same in a later process", BOOTSTRAP, cache, 1.5),
            ("import and first forest ever, of 300,000 rows", FOREST, None, 30),
        ]:
            taken = _median_seconds(statement, folder)
            print(f"| {label} | {duration(taken)} | {target} s{' (missed)' * (taken > target)} |")
