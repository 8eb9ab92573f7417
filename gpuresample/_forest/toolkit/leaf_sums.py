"""Proximity-weighted sums, from each leaf's sums, so that no proximity is ever formed."""

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, i64, team_kernel, tile_of, u64
from gpuresample._runtime import Runner, checkpoint

from .leaf_index import FIRST, STOP, LeafIndex, LeafLists

_ROWS_PER_ITEM = 16
_MAX_COLUMNS = 64


@team_kernel()
def _sum_by_leaf(
    item: int,
    team: Team,
    lists: LeafLists,
    values: Array,
    table: Array,
) -> None:
    """Put each leaf's sums at its first place."""
    tree, start, stop = tile_of(item, i64(lists.leaves.shape[1]), _ROWS_PER_ITEM)
    for first in range(start, stop):
        span = lists.spans[
            u64(lists.roots[tree] + lists.leaves[tree, u64(lists.members[tree, first])])
        ]
        if span[FIRST] == first:
            sums = table[tree][first]
            for column in range(team.lane, values.shape[1], team.width):
                sums[u64(column)] = 0.0
            for place in range(first, i64(span[STOP])):
                row = values[u64(lists.members[tree, u64(place)])]
                for column in range(team.lane, values.shape[1], team.width):
                    sums[u64(column)] += row[u64(column)]


@team_kernel()
def _add_leaf_sums(
    item: int,
    team: Team,
    lists: LeafLists,
    table: Array,
    totals: Array,
) -> None:
    """Add up the sums of one query's leaves. ``lists.leaves`` are the queries' own."""
    total = totals[item]
    for tree in range(lists.leaves.shape[0]):
        span = lists.spans[u64(lists.roots[tree] + lists.leaves[tree, item])]
        if span[STOP] > span[FIRST]:
            sums = table[tree][u64(span[FIRST])]
            for column in range(team.lane, total.shape[0], team.width):
                total[u64(column)] += sums[u64(column)]


def neighbour_sums(index: LeafIndex, values: Array, leaves: Array, runner: Runner) -> Array:
    """Return, for each query, the sums over its (trees, queries) leaves of their rows' values."""
    backend, (n_trees, n), n_queries = index.backend, index.lists.leaves.shape, leaves.shape[1]
    out = backend.empty((n_queries, values.shape[1]))

    def sum_columns(start: int, stop: int) -> None:
        block, width = backend.contiguous(values[:, start:stop]), stop - start
        step = min(n_trees, backend.batch_size(n_bytes=8 * n * width))
        table, totals = backend.empty((step, n, width)), backend.zeros((n_queries, width))
        for first in range(0, n_trees, step):
            checkpoint()
            last = min(first + step, n_trees)
            lists, n_items = (
                index.lists.only(first, last),
                (last - first) * ceil_div(n, _ROWS_PER_ITEM),
            )
            backend.launch(_sum_by_leaf, n_items, lists, block, table, lanes=width)
            lists = lists._replace(leaves=leaves[first:last, :])
            backend.launch(_add_leaf_sums, n_queries, lists, table, totals, lanes=width)
        out[:, start:stop] = totals

    runner.run(sum_columns, values.shape[1], min(_MAX_COLUMNS, ceil_div(values.shape[1], 2)))
    return out
