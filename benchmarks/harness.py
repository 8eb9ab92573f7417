"""Time gpuresample and its peers in turns, and print Markdown rows. Needs Linux."""

import ctypes
import gc
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

SUITES = [
    "bootstrap",
    "studies",
    "functions",
    "cv",
    "selection",
    "forest",
    "tables",
    "toolkit",
    "scaling",
]
HEADER = (
    "| Work | Our time | Peer | Its time | Ratio | Target | Peak MB: ours, its "
    "| Result: ours, its |\n|---|--:|---|--:|--:|--:|--:|--:|"
)


@dataclass
class Peer:
    name: str
    #: Does the work, and returns a figure by which to compare accuracy.
    run: Callable[[], float]
    target: float | None = None
    #: The id of the process that does the work.
    process: int | str = "self"
    #: False for a slow one that has nothing to compile.
    warms_up: bool = True


@dataclass
class Case:
    work: str
    run: Callable[[], float]
    peers: list[Peer] = field(default_factory=list)
    #: What the figure that `run` returns is.
    figure: str = ""


def let_peers_take_cupy_arrays():
    """SciPy reads this at its import. It slows calls on host arrays, so a CPU run leaves it."""
    assert "scipy" not in sys.modules
    os.environ["SCIPY_ARRAY_API"] = "1"


def is_small():
    return os.environ.get("BENCHMARKS_SMALL") == "1"


def sized(full, small):
    """Return a size of a GPU's case. The small ones show only that the benchmarks run."""
    return small if is_small() else full


def builders(device):
    """Return the function that builds each case, by its suite and name."""
    return {
        f"{suite}/{name}": build
        for suite in SUITES
        for name, build in import_module(f".{suite}", __package__).cases(device).items()
    }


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


def _status_bytes(name, process):
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", status)[1])


def _measured(run, device, process):
    """Return a run's figure, the most memory that it added to its device, and its seconds."""
    gc.collect()
    if device == "cpu":
        ctypes.CDLL(None).malloc_trim(0)
        Path(f"/proc/{process}/clear_refs").write_text("5")  # resets the high-water mark
        high_water = partial(_status_bytes, "VmHWM", process)
    else:
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        high_water = cupy.get_default_memory_pool().total_bytes
    before, started = high_water(), time.perf_counter()
    figure = float(run())
    taken = time.perf_counter() - started
    return figure, high_water() - before, taken


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def report(case, device):
    sides = [Peer("gpuresample", case.run), *case.peers]
    for side in sides:
        if side.warms_up:
            side.run()
    figures, peaks, first = zip(
        *(_measured(one.run, device, one.process) for one in sides), strict=True
    )
    # Slow runs are repeated less, and still less beside a GPU, whose time is dear.
    repeats = [3 if taken > 2 else 7 for taken in first]
    if device != "cpu":
        repeats = [1 if taken > 2 or is_small() else 3 if taken > 0.3 else 7 for taken in first]
    times = [[taken] for taken in first]
    for turn in range(1, max(repeats)):
        for side, count, taken in zip(sides, repeats, times, strict=True):
            if turn < count:
                time.sleep(0.15)  # the last run's idle threads still spin
                taken.extend(seconds(side.run) for _ in range(1 if min(taken) > 0.01 else 30))
    medians = [statistics.median(taken) for taken in times]
    for i in range(1, len(sides)) or [0]:
        peer, ratio, shown = sides[i], medians[i] / medians[0], sorted({0, i})
        target = f"{peer.target:g}x{' (missed)' * (ratio < peer.target)}" if peer.target else ""
        cells = [case.work, duration(medians[0])]
        cells += [peer.name, duration(medians[i]), f"{ratio:.1f}x", target] if i else [""] * 4
        cells += [", ".join(f"{peaks[j] / 1e6:,.0f}" for j in shown)]
        cells += [f"{case.figure} " + ", ".join(f"{figures[j]:.4g}" for j in shown)]
        print("| " + " | ".join(cells) + " |", flush=True)
