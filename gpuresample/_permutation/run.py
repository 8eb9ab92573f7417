"""Go through the permutations, on threads or on a cluster, and count the extreme ones."""

import math
import threading
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import (
    Array,
    Backend,
    move,
)
from gpuresample._runtime import ClusterWorkers, Progress, has_cluster

from .counting import StepDown, Ties, by_output, count_extremes
from .permuted import Permuted

# So many replicates come first, to show the statistic's range.
FIRST = 16


def count_permutations(
    permuted: Permuted, total: int, keeps: bool, step_down: str | None, home: Backend, twin: Any
) -> tuple[np.ndarray, Ties | StepDown, np.ndarray, Array | None]:
    """Return the observed statistics, the rule, its counts, and any (total, outputs) values."""
    resampling, size = permuted.resampling, math.prod(permuted.shape)
    backend, runner, batch = (
        resampling.backend,
        resampling.runner,
        resampling.capped(permuted.batch),
    )
    for place in {backend, home} if keeps else ():
        place.require_memory(
            8 * size * total,
            f"A distribution of {total:,} permutations of {size:,} value(s)",
            "Pass `keep_distribution=False`.",
        )
    out, lock, n_first = (
        backend.empty((total, size)) if keeps else None,
        threading.Lock(),
        min(FIRST, total),
    )
    compute = permuted.replicates if keeps else permuted.ranked_alike
    first = backend.xp.concat(
        [compute(i, min(i + batch, n_first)) for i in range(0, n_first, batch)], axis=1
    )
    ties = Ties.of(on_cpu := backend.to_host(first), permuted.epsilon, permuted.samples)
    rule = StepDown.of(ties, step_down) if step_down else ties
    counts = np.zeros((size, 3), np.uint64)

    def add(start: int, own: np.ndarray, values: Array | None) -> None:
        if out is not None and values is not None:
            out[start : start + values.shape[1], :] = move(values, backend).mT
        with lock:
            counts[...] += own

    add(0, count_extremes(first, rule, backend), first)
    if has_cluster():
        with closing(
            ClusterWorkers(twin(), serial=permuted.calls_user and runner.n_jobs is None)
        ) as workers:
            for part, found in workers.spans(
                partial(_on_worker, rule=rule, keeps=keeps),
                range(n_first, total),
                batch,
                Progress(total - n_first, "permutations", runner.progress),
                n_values=size if keeps else 0,
            ):
                add(part.start, *found)
    else:

        def work(start: int, stop: int) -> None:
            values = compute(n_first + start, n_first + stop)
            add(n_first + start, count_extremes(values, rule, backend), values)

        runner.run(work, total - n_first, batch, label="permutations", serial=permuted.calls_user)
    observed = on_cpu if keeps else backend.to_host(permuted.replicates(0, 1))
    return observed[:, 0], rule, by_output(counts, rule), out


def _on_worker(
    permuted: Permuted, start: int, stop: int, rule: Ties | StepDown, keeps: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    counts: Any = 0
    compute = permuted.replicates if keeps else permuted.ranked_alike

    kept, batch = [], permuted.resampling.capped(permuted.batch)
    with (backend := permuted.resampling.backend).activate():
        for first in range(start, stop, batch):
            counts += count_extremes(
                values := compute(first, min(first + batch, stop)), rule, backend
            )
            kept += [backend.to_host(values)] if keeps else []
    return counts, np.hstack(kept) if keeps else None
