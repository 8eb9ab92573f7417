"""The team primitives for a thread block: shuffles within a warp, shared memory between warps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cupyx import jit

from . import kernel
from .kernel import MAX_WIDTH, WARP, Team, atomic_add, barrier, i64, u64

_ALL_LANES = 0xFFFFFFFF
_WARPS = MAX_WIDTH // WARP


def _combined(a: Any, b: Any, is_max: bool) -> Any:
    return max(a, b) if is_max else a + b


def _reduction(dtype: Any, is_max: bool) -> Callable[..., Any]:
    def reduce_lanes(team: Team, value: Any) -> Any:
        total = dtype(value)
        for level in range(5):
            if 1 << level < team.width:
                other = jit.shfl_xor_sync(_ALL_LANES, total, 1 << level, width=WARP)
                total = _combined(total, other, is_max)
        if team.width > WARP:
            of_warps = jit.shared_memory(dtype, _WARPS)
            barrier()
            if team.lane & (WARP - 1) == 0:
                of_warps[team.lane >> 5] = total
            barrier()
            total = of_warps[0]
            for warp in range(1, team.width >> 5):
                total = _combined(total, of_warps[warp], is_max)
        return total

    return reduce_lanes


def _scan(dtype: Any) -> Callable[..., Any]:
    def scan_lanes(team: Team, value: Any) -> Any:
        total = dtype(value)
        before = dtype(0)
        for level in range(5):
            if 1 << level < team.width:
                other = jit.shfl_xor_sync(_ALL_LANES, total, 1 << level, width=WARP)
                total += other
                if team.lane >> level & 1:
                    before += other
        if team.width > WARP:
            of_warps = jit.shared_memory(dtype, _WARPS)
            barrier()
            if team.lane & (WARP - 1) == 0:
                of_warps[team.lane >> 5] = total
            barrier()
            for warp in range(team.lane >> 5):
                before += of_warps[warp]
        return before

    return scan_lanes


def _tally(team: Team, cell: int, value: int) -> None:
    """A counter is two 32-bit words, since a 64-bit addition to shared memory is a spin loop."""
    low = u64(value) & u64(0xFFFFFFFF)
    high = u64(value) >> u64(32)
    if low != u64(0):
        high += (u64(atomic_add(team.tallies, 2 * cell, np.uint32(low))) + low) >> u64(32)
    if high != u64(0):
        atomic_add(team.tallies, 2 * cell + 1, np.uint32(high))


def _read_tally(team: Team, cell: int) -> int:
    return i64(u64(team.tallies[2 * cell + 1]) << u64(32) | u64(team.tallies[2 * cell]))


def _clear_tally(team: Team, cell: int) -> None:
    team.tallies[2 * cell] = np.uint32(0)
    team.tallies[2 * cell + 1] = np.uint32(0)


FORMS: dict[Any, Any] = {
    kernel.team_sum: _reduction(np.int64, is_max=False),
    kernel.team_max: _reduction(np.int64, is_max=True),
    kernel.team_scan: _scan(np.int64),
    kernel.team_sum_f64: _reduction(np.float64, is_max=False),
    kernel.team_scan_f64: _scan(np.float64),
    kernel.tally: _tally,
    kernel.read_tally: _read_tally,
    kernel.clear_tally: _clear_tally,
}
