"""Draws of runs of consecutive rows, for time series."""

import math
from dataclasses import dataclass

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, i64, solo_kernel, team_kernel, u64

from .base import Draws
from .multipliers import log_uniforms
from .resampler import Resampler

_LENGTHS = 1


def _run_length(lengths: Array, block: int, room: int) -> int:
    """Return a block's rows. The last one fills the resample, if the others fell short of it."""
    return room if block == lengths.shape[0] - 1 else min(i64(lengths[u64(block)]), room)


@team_kernel()
def _write_runs(item: int, team: Team, starts: Array, lengths: Array, indices: Array) -> None:
    """Write one replicate's rows, block after block. A block may wrap round to row 0."""
    row = indices[item]
    n = i64(row.shape[0])
    done = 0
    block = 0
    while done < n:
        length = _run_length(lengths[item], block, n - done)
        start = starts[item, block]
        for step in range(team.lane, length, team.width):
            row[u64(done + step)] = start + step - (n if start + step >= n else 0)
        done += length
        block += 1


def _span_sum(running: Array, start: int, stop: int) -> float:
    coarse = running[u64(stop), 0] - running[u64(start), 0]
    return coarse + (running[u64(stop), 1] - running[u64(start), 1])


@solo_kernel()
def _sum_runs(
    item: int,
    team: Team,
    starts: Array,
    lengths: Array,
    running_sums: Array,
    totals: Array,
) -> None:
    """Sum one term over one replicate's blocks, as differences of its running sums."""
    term = item // totals.shape[1]
    place = item - term * totals.shape[1]
    running = running_sums[term]
    n = i64(running.shape[0]) - 1
    done = 0
    block = 0
    total = 0.0
    while done < n:
        length = _run_length(lengths[place], block, n - done)
        start = starts[place, block]
        total += _span_sum(running, start, min(start + length, n))
        if start + length > n:
            total += _span_sum(running, 0, start + length - n)
        done += length
        block += 1
    totals[term, place] = total


@dataclass(frozen=True)
class Blocks(Draws):
    length: float
    #: Whether a block may go on from the last row to the first.
    wraps: bool
    #: Whether lengths are geometric, with ``length`` as their mean.
    is_random: bool

    @property
    def n_blocks(self) -> int:
        mean = self.n / self.length
        return min(self.n, math.ceil(mean + self.is_random * (8 * math.sqrt(mean) + 16)))

    def _runs(self, replicates: Array) -> tuple[Array, Array]:
        """Return the blocks' first rows, and their lengths before they are rounded down."""
        n_starts = self.n if self.wraps else self.n - int(self.length) + 1
        first_rows = Resampler(self.backend, n_starts, self.key, self.stream)
        starts = first_rows.indices(replicates, self.n_blocks)
        if not self.is_random or self.length == 1:
            return starts, self.backend.zeros(starts.shape) + float(self.length)
        source = Draws(self.backend, self.n_blocks, self.other_key(_LENGTHS), self.stream)
        lengths = log_uniforms(source, replicates)
        lengths *= 1 / math.log1p(-1 / self.length)
        lengths += 1.0
        return starts, lengths

    def indices(self, replicates: Array) -> Array:
        out = self.backend.empty((replicates.shape[0], self.n), "int64")
        runs = self._runs(replicates)
        self.backend.launch(_write_runs, out.shape[0], *runs, out, lanes=int(self.length))
        return out

    def running_sums(self, table: Array) -> Array:
        """Return (terms, n + 1, 2): sums of the first rows, and what rounding took from them."""
        xp = self.backend.xp
        coarse = xp.cumulative_sum(table.mT, axis=1, include_initial=True)
        lost = table.mT - (coarse[:, 1:] - coarse[:, :-1])
        fine = xp.cumulative_sum(lost, axis=1, include_initial=True)
        return self.backend.contiguous(xp.stack([coarse, fine], axis=-1))

    def totals(self, running_sums: Array, replicates: Array) -> Array:
        """Return (terms, replicates) sums over the drawn rows, at a cost per block."""
        totals = self.backend.empty((running_sums.shape[0], replicates.shape[0]))
        self.backend.launch(_sum_runs, totals.size, *self._runs(replicates), running_sums, totals)
        return totals
