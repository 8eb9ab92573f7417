"""Proximity-weighted sums, from each leaf's sums, so that no proximity is ever formed."""

from gpuresample._backend import Array
from gpuresample._backend.kernel import Kernel, i64, u64
from gpuresample._runtime import Runner, checkpoint

from .leaf_index import FIRST, STOP, LeafIndex

_ROWS_PER_ITEM = 16
_MAX_COLUMNS = 64


def _sum_by_leaf(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    leaves: Array,
    roots: Array,
    spans: Array,
    members: Array,
    values: Array,
    table: Array,
) -> None:
    """Put each leaf's sums at its first place."""
    n = i64(leaves.shape[1])
    n_parts = (n + _ROWS_PER_ITEM - 1) // _ROWS_PER_ITEM
    tree = item // n_parts
    start = (item - tree * n_parts) * _ROWS_PER_ITEM
    for first in range(start, min(start + _ROWS_PER_ITEM, n)):
        span = spans[u64(roots[tree] + leaves[tree, u64(members[tree, first])])]
        if span[FIRST] == first:
            sums = table[tree][first]
            for column in range(lane, values.shape[1], width):
                sums[u64(column)] = 0.0
            for place in range(first, i64(span[STOP])):
                row = values[u64(members[tree, u64(place)])]
                for column in range(lane, values.shape[1], width):
                    sums[u64(column)] += row[u64(column)]


def _add_leaf_sums(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    leaves: Array,
    roots: Array,
    spans: Array,
    table: Array,
    totals: Array,
) -> None:
    total = totals[item]
    for tree in range(leaves.shape[0]):
        span = spans[u64(roots[tree] + leaves[tree, item])]
        if span[STOP] > span[FIRST]:
            sums = table[tree][u64(span[FIRST])]
            for column in range(lane, total.shape[0], width):
                total[u64(column)] += sums[u64(column)]


_SUM_BY_LEAF = Kernel(_sum_by_leaf)
_ADD_LEAF_SUMS = Kernel(_add_leaf_sums)


def neighbour_sums(index: LeafIndex, values: Array, leaves: Array, runner: Runner) -> Array:
    """Return, for each query, the sums over its (trees, queries) leaves of their rows' values."""
    backend, (n_trees, n), n_queries = index.backend, index.leaves.shape, leaves.shape[1]
    out = backend.empty((n_queries, values.shape[1]))

    def sum_columns(start: int, stop: int) -> None:
        block, width = backend.contiguous(values[:, start:stop]), stop - start
        step = min(n_trees, backend.batch_size(1e-9, 8 * n * width))
        table, totals = backend.empty((step, n, width)), backend.zeros((n_queries, width))
        for first in range(0, n_trees, step):
            checkpoint()
            some = slice(first, min(first + step, n_trees))
            places = index.roots[some], index.spans
            n_items = (some.stop - first) * -(-n // _ROWS_PER_ITEM)
            inputs = index.leaves[some, :], *places, index.members[some, :], block
            backend.launch(_SUM_BY_LEAF, n_items, *inputs, table, lanes=width)
            backend.launch(
                _ADD_LEAF_SUMS, n_queries, leaves[some, :], *places, table, totals, lanes=width
            )
        out[:, start:stop] = totals

    runner.run(sum_columns, values.shape[1], min(_MAX_COLUMNS, -(-values.shape[1] // 2)))
    return out
