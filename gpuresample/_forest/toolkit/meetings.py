"""Count, for one row at a time, in how many trees each other row shares its leaf."""

from collections.abc import Callable

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._runtime import Runner

from .leaf_index import FIRST, STOP, LeafIndex


def count_meetings(
    row: int, leaves: Array, roots: Array, spans: Array, members: Array, counts: Array, met: Array
) -> int:
    """Add to ``counts``, which the caller zeroes again. List the rows met; return their number."""
    n = i64(leaves.shape[1])
    total = 0
    for tree in range(leaves.shape[0]):  # also brings all the spans into the cache at once
        leaf = i64(leaves[tree, u64(row)])
        if leaf >= 0:
            total += spans[u64(roots[tree] + leaf), STOP] - spans[u64(roots[tree] + leaf), FIRST]
    n_met = 0
    for tree in range(leaves.shape[0]):
        leaf = i64(leaves[tree, u64(row)])
        if leaf >= 0:
            first = i64(spans[u64(roots[tree] + leaf), FIRST])
            stop = i64(spans[u64(roots[tree] + leaf), STOP])
            if total > 2 * n:  # so many that looking at every row afterwards is quicker
                for place in range(first, stop):
                    counts[u64(members[tree, u64(place)])] += np.int32(1)
            else:
                for place in range(first, stop):
                    other = members[tree, u64(place)]
                    met[u64(n_met)] = other
                    n_met += i64(counts[u64(other)] == 0)
                    counts[u64(other)] += np.int32(1)
    if total > 2 * n:
        for candidate in range(n):
            met[u64(n_met)] = np.int32(candidate)
            n_met += i64(counts[u64(candidate)] > 0)
    return n_met


def over_rows(
    kernel: Kernel,
    index: LeafIndex,
    runner: Runner,
    row_cost: float,
    arguments: Callable[[int, int], tuple[Array, ...]],
) -> None:
    """Run a solo kernel whose team takes every ``workspace.shape[0]``-th row of a batch.

    It gets the batch's first row and end, `count_meetings`' arrays, and the batch's arguments.
    """
    backend, n = runner.backend, index.leaves.shape[1]

    def run(start: int, stop: int) -> None:
        fitting = backend.batch_size(1e-9, 8 * n, large=True)
        teams = min(stop - start, backend.tuning.solo_teams, fitting)
        workspace = backend.zeros((teams, 2, n + 1), "int32")
        arrays = (index.leaves, *index.arrays, workspace, *arguments(start, stop))
        backend.launch(kernel, teams, start, stop, *arrays)

    # A batch must repay the clearing of its workspace.
    batch = max(backend.batch_size(row_cost, 1e-9), int(8 * n / row_cost))
    runner.run(run, n, batch, label="rows")


def row_cost_of(index: LeafIndex) -> float:
    n_trees, n = index.leaves.shape
    return 30 * n_trees + index.n_meetings() / n
