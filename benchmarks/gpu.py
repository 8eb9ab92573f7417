"""Check a GPU, run the CUDA tests and time the GPU's benchmarks, all within a time limit.

Every step is a process of its own that appends to the report, so a crash or a hang loses only that
step.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from . import harness

# The self-check and the tests, which mostly compile, run side by side for at most this share of the
# time. The benchmarks get the rest.
CHECKS_SHARE = 0.55
# A case may take so many times its equal share of the time that is left.
CASE_SLACK = 3
# Seconds for an interrupted step to say how far it came.
GRACE = 5


def run_step(command, seconds, report):
    """Run a command with its output going to the report; return "" or what went wrong."""
    if seconds <= GRACE:
        return "not run, for lack of time"
    options = {
        "cwd": Path(__file__).parents[1],
        "stdout": report,
        "stderr": subprocess.PIPE,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, **options) as process:
        try:
            errors = process.communicate(timeout=seconds - GRACE)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                print(process.communicate(timeout=GRACE)[1], end="", file=sys.stderr)
            return f"stopped after {seconds:.0f} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    print(errors, end="", file=sys.stderr)
    last_line = "".join(errors.strip().splitlines()[-1:])
    return f"exit status {process.returncode}. {last_line}".strip() if process.returncode else ""


def run_cases(commands, deadline, report):
    """Run each named case in turn, and return the failures by name."""
    failures = {}
    for number, (name, command) in enumerate(commands.items()):
        share = min(1, CASE_SLACK / (len(commands) - number))
        if failure := run_step(command, share * (deadline - time.monotonic()), report):
            failures[name] = failure
            print(f"| {name} | FAILED: {failure.replace('|', '/')} |{' |' * 6}", file=report)
        print(f"{name}: {failure or 'done'}", flush=True)
    return failures


def time_case(name):
    """Print our own row first, so that it is kept whatever becomes of the peers."""
    case, failure = harness.builders("cuda")[name](), None
    for peers in [[], *([peer] for peer in case.peers)]:
        try:
            harness.report(replace(case, peers=peers), "cuda")
        except Exception as error:
            if not peers:
                raise
            failure = RuntimeError(f"{peers[0].name}: {type(error).__name__}: {error}")
    if failure:
        raise failure


def write_report(report, seconds):
    import gpuresample as gr
    from gpuresample._backend import choose_backend, host

    started, python = time.monotonic(), [sys.executable, "-m"]
    gpu, sizes = choose_backend("cuda", host, 0, 0), "small" if harness.is_small() else "full"
    print(f"# gpuresample {gr.__version__} on {gpu.description}\n", file=report)
    print(f"{time.strftime('%Y-%m-%d')}, {os.cpu_count()} cores, {sizes} sizes.", file=report)
    tests = [*python, "pytest", "-q", "-m", "cuda", "--tb=short", "-p", "no:cacheprovider"]
    tests += ["--numprocesses=auto", "--maxprocesses=12"] if find_spec("xdist") else []
    log = Path(report.name).with_suffix(".tests.txt")
    with ThreadPoolExecutor() as pool, log.open("w") as file:
        testing = pool.submit(run_step, tests, CHECKS_SHARE * seconds, file)
        print("\n## Self-check\n\n```", file=report)
        verdicts = {
            "Self-check": run_step([*python, "gpuresample"], CHECKS_SHARE * seconds, report)
        }
        print("```\n\n## CUDA tests\n", file=report)
        verdicts["CUDA tests"] = testing.result()
    print(f"```\n{log.read_text()}\n```", file=report)
    log.unlink()
    for title, failure in verdicts.items():
        print(f"\n{title}: {failure or 'passed'}", file=report)
        print(f"{title}: {failure or 'passed'}", flush=True)
    failures = {title: failure for title, failure in verdicts.items() if failure}

    print(f"\n## Benchmarks\n\n{harness.HEADER}", file=report)
    commands = {name: [*python, __spec__.name, "--case", name] for name in harness.builders("cuda")}
    failures |= run_cases(commands, started + seconds, report)
    verdict = f"Failed: {', '.join(failures)}" if failures else "All steps passed"
    for file in (report, sys.stdout):
        print(
            f"\n{verdict}, in {time.monotonic() - started:.0f} s on {gpu.description}.", file=file
        )
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(prog="scripts/gpu", description=__doc__)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("report", nargs="?", type=Path, help="the Markdown file to write")
    target.add_argument("--case", help="time only this case, and print its rows")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to test this script")
    parser.add_argument("--seconds", type=float, default=460, help="the time limit")
    options = parser.parse_args()
    harness.let_peers_take_cupy_arrays()
    if options.small:
        os.environ["BENCHMARKS_SMALL"] = "1"
    if options.case:
        return time_case(options.case)
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("")
    with options.report.open("a", buffering=1) as report:
        return write_report(report, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
