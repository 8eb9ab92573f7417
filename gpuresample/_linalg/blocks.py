"""Passes over rows in cache-sized blocks, so that no pass copies the data."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from gpuresample._backend import Backend, Rows, ceil_div, is_out_of_memory
from gpuresample._runtime import Runner

# Partial results of one pass. Their number fixes the order of a sum, so threads must not change it.
_PARTS = 16
# A matrix product of fewer rows runs far below its peak speed, however wide they are.
_MIN_ROWS = 256
# For fewer blocks, starting a thread costs more than it saves.
_THREADED_BLOCKS = 4


def block_rows(backend: Backend, cells_per_row: int) -> int:
    """Return the rows of a block, which may use a few float64 arrays of so many cells a row."""
    fitting = backend.affordable(8 * backend.tuning.cache_bytes) // (32 * cells_per_row)
    return max(_MIN_ROWS, min(backend.batch_size(cost=1, n_bytes=4 * cells_per_row), fitting))


def _shrinking(compute: Callable[[Rows], Any], merge: Callable[[Any, Any], Any], rows: Rows) -> Any:
    """Return a block's value, from its halves if it runs out of memory."""
    try:
        return compute(rows)
    except Exception as error:
        if len(rows) == 1 or not is_out_of_memory(error):
            raise
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return merge(*(_shrinking(compute, merge, half) for half in halves))


def split(rows: Rows, step: int) -> list[Rows]:
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def for_blocks(runner: Runner, rows: Rows, step: int, work: Callable[[range, Rows], None]) -> None:
    """Call ``work(places, rows[places])`` on each block. It is repeated if memory runs out."""

    def call(places: Any) -> None:
        work(places, rows[places.start : places.stop])

    blocks = split(range(len(rows)), step)
    runner.map(
        partial(_shrinking, call, lambda *_: None), blocks, batch=1 if len(blocks) > 3 else 3
    )


def add_lists(first: list[Any], second: list[Any]) -> list[Any]:
    return [a + b for a, b in zip(first, second, strict=True)]


def reduce_blocks(
    runner: Runner,
    row_sets: Sequence[Rows],
    step: int,
    compute: Callable[[Rows], Any],
    merge: Callable[[Any, Any], Any] = operator.add,
) -> list[Any]:
    """Return, for each non-empty set of rows, the merged values of its blocks."""
    parts = []
    for number, rows in enumerate(row_sets):
        blocks = split(rows, step)
        size = ceil_div(len(blocks), ceil_div(_PARTS, len(row_sets)))
        parts += [(number, blocks[first : first + size]) for first in range(0, len(blocks), size)]
    is_small = sum(map(len, row_sets)) < _THREADED_BLOCKS * step
    values = runner.map(
        lambda part: reduce(merge, map(partial(_shrinking, compute, merge), part[1])),
        parts,
        batch=len(parts) if is_small else 1,
    )
    merged: list[Any] = [None] * len(row_sets)
    for (number, _), value in zip(parts, values, strict=True):
        merged[number] = value if merged[number] is None else merge(merged[number], value)
    return merged
