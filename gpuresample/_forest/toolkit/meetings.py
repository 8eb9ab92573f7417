"""Count, for one row at a time, in how many trees each other row shares its leaf."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._runtime import Runner

from .leaf_index import FIRST, STOP, LeafIndex, LeafLists


class RowBatch(NamedTuple):
    """Rows ``start .. stop - 1``, of which a team takes every ``len(counts)``-th."""

    start: int
    stop: int
    #: Whether they are the listed rows themselves, and not others.
    are_listed: int
    #: (teams, rows + 1): the workspace of `count_meetings`.
    counts: Array
    met: Array


def count_meetings(row: int, lists: LeafLists, counts: Array, met: Array) -> int:
    """Add to ``counts``, which the caller zeroes again. List the rows met; return their number."""
    n = i64(lists.members.shape[1])
    total = 0
    for tree in range(lists.leaves.shape[0]):  # also brings all the spans into the cache at once
        leaf = i64(lists.leaves[tree, u64(row)])
        if leaf >= 0:
            total += (
                lists.spans[u64(lists.roots[tree] + leaf), STOP]
                - lists.spans[u64(lists.roots[tree] + leaf), FIRST]
            )
    n_met = 0
    for tree in range(lists.leaves.shape[0]):
        leaf = i64(lists.leaves[tree, u64(row)])
        if leaf >= 0:
            first = i64(lists.spans[u64(lists.roots[tree] + leaf), FIRST])
            stop = i64(lists.spans[u64(lists.roots[tree] + leaf), STOP])
            if total > 2 * n:  # so many that looking at every row afterwards is quicker
                for place in range(first, stop):
                    counts[u64(lists.members[tree, u64(place)])] += np.int32(1)
            else:
                for place in range(first, stop):
                    other = lists.members[tree, u64(place)]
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
    others: Array | None = None,
) -> None:
    """Run a solo kernel of a `RowBatch`, the `LeafLists`, and ``arguments(start, stop)``.

    It goes over the listed rows, or over those whose (trees, rows) leaves are ``others``.
    """
    lists = index.lists if others is None else index.lists._replace(leaves=others)
    backend, n = runner.backend, index.lists.leaves.shape[1]

    def run(start: int, stop: int) -> None:
        fitting = backend.batch_size(n_bytes=8 * n, large=True)
        teams = min(stop - start, backend.tuning.solo_teams, fitting)
        rows = RowBatch(
            start, stop, others is None, *(backend.zeros((teams, n + 1), "int32") for _ in range(2))
        )
        backend.launch(kernel, teams, rows, lists, *arguments(start, stop))

    # A batch must be large beside the cost of clearing its workspace.
    batch = max(backend.batch_size(cost=row_cost), int(8 * n / row_cost))
    runner.run(run, lists.leaves.shape[1], batch, label="rows")


def row_cost_of(index: LeafIndex) -> float:
    n_trees, n = index.lists.leaves.shape
    return 30 * n_trees + index.n_meetings() / n
