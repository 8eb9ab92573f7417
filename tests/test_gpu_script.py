"""What `scripts/gpu` does when a case goes wrong. `.ci/run` runs the script itself."""

import sys
import time

from benchmarks import gpu, harness


def test_results_are_kept_and_cases_go_on_after_a_crash_or_a_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "GRACE", 0.5)
    monkeypatch.setattr(gpu, "CASE_SLACK", 1)
    path = tmp_path / "report.md"
    cases = {
        "hangs": "import signal, time; print('early', flush=True);"
        "signal.signal(2, signal.SIG_IGN); time.sleep(99)",
        "raises": "1 / 0",
        "crashes": "import os; os.abort()",
        "sees": f"print('early' in open({str(path)!r}).read())",
    }
    commands, started = {n: [sys.executable, "-c", c] for n, c in cases.items()}, time.monotonic()
    with path.open("a", buffering=1) as report:
        failures = gpu.run_cases(commands, started + 12, report)
    assert time.monotonic() - started < 12
    assert list(failures) == ["hangs", "raises", "crashes"]
    early, hang, error, crash, last = path.read_text().splitlines()
    assert (early, last) == ("early", "True")
    assert "stopped after 3 s" in hang
    assert "ZeroDivisionError" in error
    assert crash.count("|") == harness.HEADER.splitlines()[0].count("|")


def test_no_case_starts_after_the_deadline(tmp_path):
    with (tmp_path / "report.md").open("a") as report:
        failures = gpu.run_cases({"late": ["false"]}, time.monotonic(), report)
    assert failures == {"late": "not run, for lack of time"}
