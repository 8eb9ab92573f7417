"""Time gpuresample and its peers in turns, and print Markdown rows. Needs Linux."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HEADER = (
    "| Work | Device | gpuresample | Peer | Peer's time | Ratio | Target "
    "| Peak memory: ours, peer's | Result: ours, peer's |\n|---|---|--:|---|--:|--:|--:|--:|--:|"
)


@dataclass
class Peer:
    name: str
    #: Does the work, and returns a figure by which to compare accuracy.
    run: Callable[[], float]
    target: float | None = None


@dataclass
class Case:
    work: str
    run: Callable[[], float]
    peers: list[Peer] = field(default_factory=list)
    #: What the figure that `run` returns is.
    figure: str = ""


def seconds(run):
    """Time one call. `float` waits for a GPU's result."""
    started = time.perf_counter()
    float(run())
    return time.perf_counter() - started


def fastest(runs):
    """Return the key of the quickest run. Short ones get a second try, since the first warms up."""

    def best(key):
        first = seconds(runs[key])
        return first if first > 8 else min(first, seconds(runs[key]))

    return min(runs, key=best)


def _status_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _figure_and_peak(run, device):
    """Return a run's figure, and the most memory that it added to its device."""
    gc.collect()
    if device != "cpu":
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        return float(run()), pool.total_bytes() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    return float(run()), _status_bytes("VmHWM") - before


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def report(case, device):
    runs = [case.run, *(peer.run for peer in case.peers)]
    # The first call compiles and warms up. Slow runs are repeated less.
    first = [seconds(run) for run in runs]
    repeats = [3 if taken > 2 else 7 if taken > 0.01 else 201 for taken in first]
    figures, peaks = zip(*(_figure_and_peak(run, device) for run in runs), strict=True)
    times = [[] for _ in runs]
    for turn in range(max(repeats)):
        for run, count, taken in zip(runs, repeats, times, strict=True):
            if turn < count:
                time.sleep(0.15 if count < 201 else 0)  # the last run's idle threads still spin
                taken.append(seconds(run))
    ours, *theirs = map(statistics.median, times)
    for i, (peer, median) in enumerate(zip(case.peers, theirs, strict=True), 1):
        ratio = median / ours
        target = f"{peer.target:g}x{' (missed)' * (ratio < peer.target)}" if peer.target else ""
        cells = [case.work, device, duration(ours), peer.name, duration(median), f"{ratio:.1f}x"]
        cells += [target, f"{peaks[0] / 1e6:,.0f}, {peaks[i] / 1e6:,.0f} MB"]
        cells += [f"{case.figure} {figures[0]:.4g}, {figures[i]:.4g}"]
        print("| " + " | ".join(cells) + " |", flush=True)
