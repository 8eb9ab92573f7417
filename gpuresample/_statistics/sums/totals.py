"""Column totals of a table over resampled units, by the quickest route for the draws."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import PRODUCT_COST, Array, ceil_div
from gpuresample._backend.kernel import Kernel, Team, f64, prefetch, solo_kernel, u64
from gpuresample._draws.base import Draws
from gpuresample._draws.blocks import Blocks
from gpuresample._draws.multipliers import PoissonCounts
from gpuresample._draws.permutations import TWO_GROUP_TERMS, Group
from gpuresample._draws.philox import DrawKey, draw_tile, drawn_row
from gpuresample._draws.resampler import Resampler

from .table import TermTable

# The fused kernel keeps this many totals in registers; beyond it, the weights route is faster.
_FUSED_TERMS = 5
# Loads from a table this small are too quick to be worth overlapping with draws.
_FIRST_CACHE_CELLS = 1 << 12
# A larger table misses the caches, and its rows are worth asking for ahead.
_CACHED_CELLS = 1 << 20
# Rows that are summed by themselves, while they are in the cache.
_RUN = 1024
# Replicates that share one pass over streamed rows.
_STREAMED_BATCH = 128


def _sum_block(team: Team, tile: int, block: int, table: Array, n_terms: int, term: int) -> Any:
    """Sum one term over the four rows of a block, in pairs so that the additions overlap."""
    a = table[u64(drawn_row(team, tile, block, 0) * n_terms + term)]
    b = table[u64(drawn_row(team, tile, block, 1) * n_terms + term)]
    c = table[u64(drawn_row(team, tile, block, 2) * n_terms + term)]
    d = table[u64(drawn_row(team, tile, block, 3) * n_terms + term)]
    return (a + b) + (c + d)


@cache
def _fused_kernel(tile: int, n_terms: int) -> Kernel:
    @solo_kernel(4 * tile, np.uint64)
    def sum_drawn_rows(
        item: int,
        team: Team,
        first_replicate: int,
        slice_rows: int,
        draw: DrawKey,
        table: Array,
        totals: Array,
    ) -> None:
        """Sum one slice of one replicate into ``totals[term, slice, replicate]``."""
        part = item // totals.shape[2]
        place = item - part * totals.shape[2]
        replicate = first_replicate + place
        stop = min((part + 1) * slice_rows, draw.n)
        length = 0
        t0 = 0.0
        t1 = 0.0
        t2 = 0.0
        t3 = 0.0
        t4 = 0.0
        for start in range(part * slice_rows, stop, 4 * tile):
            length = min(4 * tile, stop - start)
            # Rounding up to whole vectors is quicker than drawing the last blocks one by one.
            n_blocks = min(((length + 31) >> 5) << 3, tile)
            draw_tile(team, tile, start >> 2, n_blocks, replicate, draw)
            if draw.n * n_terms > _CACHED_CELLS:
                for word in range(4):
                    for block in range(n_blocks):
                        cell = drawn_row(team, tile, block, word) * n_terms
                        prefetch(table, cell)
                        if n_terms > 2:
                            prefetch(table, cell + n_terms - 1)
            for block in range(length >> 2):
                t0 += _sum_block(team, tile, block, table, n_terms, 0)
                if n_terms > 1:
                    t1 += _sum_block(team, tile, block, table, n_terms, 1)
                if n_terms > 2:
                    t2 += _sum_block(team, tile, block, table, n_terms, 2)
                if n_terms > 3:
                    t3 += _sum_block(team, tile, block, table, n_terms, 3)
                if n_terms > 4:
                    t4 += _sum_block(team, tile, block, table, n_terms, 4)
        for term in range(n_terms):
            total = t0 if term == 0 else t1 if term == 1 else t2 if term == 2 else t3
            total = t4 if term == 4 else total
            for word in range(length & 3):  # the sample's last block may be short
                total += table[drawn_row(team, tile, length >> 2, word) * n_terms + term]
            totals[term, part, place] = total

    return sum_drawn_rows


@cache
def _counting_kernel(tile: int) -> Kernel:
    @solo_kernel(4 * tile, np.uint64)
    def sum_counted_rows(
        item: int,
        team: Team,
        first_replicate: int,
        draw: DrawKey,
        table: Array,
        counts: Array,
        totals: Array,
    ) -> None:
        """Count one replicate's draws of each row in a byte, and then read the table in order.

        The chance that any row is drawn 256 times is below 1e-490.
        """
        n = draw.n
        own = counts[item]
        replicate = first_replicate + item
        for start in range(0, n, 4 * tile):
            length = min(4 * tile, n - start)
            n_blocks = (length + 3) >> 2
            draw_tile(team, tile, start >> 2, n_blocks, replicate, draw)
            for word in range(4):
                for block in range((length + 3 - word) >> 2):
                    own[u64(drawn_row(team, tile, block, word))] += np.uint8(1)
        for start in range(0, n, _RUN):
            stop = min(start + _RUN, n)
            for term in range(table.shape[1]):
                even = 0.0
                odd = 0.0
                for row in range(start, stop - 1, 2):
                    even += f64(own[u64(row)]) * table[u64(row), u64(term)]
                    odd += f64(own[u64(row + 1)]) * table[u64(row + 1), u64(term)]
                if (stop - start) & 1:
                    even += f64(own[stop - 1]) * table[stop - 1, term]
                totals[term, item] += even + odd

    return sum_counted_rows


@solo_kernel()
def _add_slices(item: int, team: Team, slices: Array, totals: Array) -> None:
    """Add up one replicate's slices in a fixed order, which an array library does not promise."""
    term = item // totals.shape[1]
    place = item - term * totals.shape[1]
    total = 0.0
    for part in range(slices.shape[1]):
        total += slices[term, part, place]
    totals[term, place] = total


def weights_batch(table: TermTable) -> int:
    """Return how many replicates' weights to multiply the table by at once."""
    n, n_terms = table.n, table.n_terms
    # Callers make a few more arrays of the size of the totals.
    n_bytes = 8 * (n + 4 * n_terms)
    if n_terms <= _FUSED_TERMS:
        return table.backend.batch_size(cost=n, n_bytes=n_bytes / 2)
    # Each product reads the whole table, so a large batch is cheaper for each replicate.
    cost = n * min(1 + n_terms * PRODUCT_COST / 2, 4) / 4
    return table.backend.batch_size(cost=cost, n_bytes=n_bytes, large=True)


class ResampledTotals(NamedTuple):
    #: Gives the (terms, stop - start) sums of a table over resamples ``start .. stop - 1``.
    compute: Callable[[int, int], Array]
    batch: int


def resampled_totals(table: TermTable, draws: Draws) -> ResampledTotals:
    backend, n, n_terms = draws.backend, table.n, table.n_terms
    is_narrow = n_terms <= _FUSED_TERMS and table.values is not None
    if is_narrow and isinstance(draws, Resampler):
        route = _counted if n * n_terms > backend.tuning.gathered_cells else _fused
        batch = backend.batch_size(
            cost=n, n_bytes=8 * n_terms * (n // backend.tuning.solo_rows + 4)
        )
        return ResampledTotals(partial(route, table, draws), batch)
    if (
        is_narrow
        and isinstance(draws, Group)
        and draws.dealer.sums_two_groups
        and n_terms <= TWO_GROUP_TERMS
    ):
        batch = backend.batch_size(cost=n, n_bytes=48 * n_terms)
        return ResampledTotals(draws.dealer.summing(table.values, draws.stream), batch)
    if is_narrow and isinstance(draws, Blocks):
        of_blocks = partial(draws.totals, draws.running_sums(table.values))
        batch = backend.batch_size(cost=8 * draws.n_blocks, n_bytes=12 * draws.n_blocks)
        return ResampledTotals(lambda *span: of_blocks(backend.arange(*span)), batch)
    if isinstance(draws, PoissonCounts):
        batch = max(weights_batch(table), _STREAMED_BATCH)
        step = max(256, backend.batch_size(cost=batch, n_bytes=4 * (batch + n_terms)))
        return ResampledTotals(
            lambda *span: table.streamed(partial(draws.weights, backend.arange(*span)), step), batch
        )
    return ResampledTotals(
        lambda *span: table.weighted(draws.weights(backend.arange(*span))), weights_batch(table)
    )


def _counted(table: TermTable, draws: Resampler, start: int, stop: int) -> Array:
    backend, count = draws.backend, stop - start
    counts, totals = backend.zeros((count, draws.n), "uint8"), backend.zeros((table.n_terms, count))
    arguments = start, draws.draw_key(draws.n), table.values, counts, totals
    backend.launch(_counting_kernel(backend.tuning.short_tile), count, *arguments)
    return totals


def _fused(table: TermTable, draws: Resampler, start: int, stop: int) -> Array:
    backend, n_terms, count = draws.backend, table.n_terms, stop - start
    n_slices = ceil_div(table.n, backend.tuning.solo_rows)
    overlaps = _FIRST_CACHE_CELLS < table.n * n_terms <= _CACHED_CELLS // 2
    slices = backend.empty((n_terms, n_slices, count))
    backend.launch(
        _fused_kernel(backend.tuning.short_tile if overlaps else backend.tuning.solo_tile, n_terms),
        n_slices * count,
        start,
        backend.tuning.solo_rows,
        draws.draw_key(draws.n),
        backend.xp.reshape(table.values, (-1,)),
        slices,
    )
    if n_slices == 1:
        return slices[:, 0, :]
    totals = backend.empty((n_terms, count))
    backend.launch(_add_slices, n_terms * count, slices, totals)
    return totals
