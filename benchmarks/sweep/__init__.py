"""Every public function beside its best peer, on inputs that nothing is tuned to. Worst first.

A case builds its data and returns our call and a dict of peers' calls, of which the fastest counts.
"""

import statistics
import sys
import time
import warnings

from ..harness import duration
from . import bootstrap, models, selection


def _seconds(run):
    """The median of up to 25 calls in about a second, after one that warms up if it is short."""
    times = []
    while len(times) < 26 and sum(times) < 1.5:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times)


def report(words=()):
    rows = []
    for work, build in (bootstrap.CASES | models.CASES | selection.CASES).items():
        if words and not any(word in work for word in words):
            continue
        with warnings.catch_warnings(action="ignore"):
            run, peers = build()
            run()  # compiles
            ours, theirs = _seconds(run), {name: _seconds(peer) for name, peer in peers.items()}
        best = min(theirs, key=theirs.get)
        # We can only be level where the time is a call's overhead, or the user's own code.
        target = 1 if ours < 1e-3 or "user's" in work else 2
        ratio = theirs[best] / ours
        cells = [work, duration(ours), best.split(",")[0], duration(theirs[best]), f"{ratio:.1f}x"]
        rows.append((ratio / target, [*cells, f"{target}x{' (missed)' * (ratio < target)}"]))
        print(*rows[-1][1], sep=" | ", file=sys.stderr)
    print("| Work | Our time | Best peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
    for _, cells in sorted(rows):
        print("| " + " | ".join(cells) + " |")
