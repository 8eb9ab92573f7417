"""Kernels: plain Python functions that both Numba and CuPy's JIT can compile.

A kernel is ``body(item, team, *arguments)``, and runs once for each work item. Its arguments are
arrays, numbers and records: named tuples of those. Any plain function that it calls is compiled
with it. docs/architecture.md lists the rules of the dialect.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

#: Lanes in the widest team of any device.
MAX_WIDTH = 256
#: A team of no more lanes combines their values with no barrier.
WARP = 32

# Casts. Typed loosely because inside a kernel their results mix freely with Python's numbers.
i64: Any = np.int64
u8: Any = np.uint8
u64: Any = np.uint64
f64: Any = np.float64


def barrier() -> None:
    """Wait for the whole team; what its lanes wrote is then visible to all of them."""
    raise RuntimeError("barrier() runs only inside a kernel")


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add to an element that other lanes or teams of this launch add to; return its old value."""
    raise RuntimeError("atomic_add() runs only inside a kernel")


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise an element to at least ``value``, as `atomic_add` adds to it."""
    raise RuntimeError("atomic_max() runs only inside a kernel")


def log(value: Any) -> Any:
    raise RuntimeError("log() runs only inside a kernel")


def sqrt(value: Any) -> Any:
    raise RuntimeError("sqrt() runs only inside a kernel")


def trailing_zeros(word: Any) -> Any:
    """Return the place of the lowest set bit of a non-zero int64."""
    raise RuntimeError("trailing_zeros() runs only inside a kernel")


def bit_count(word: int) -> int:
    """Return the number of set bits in a number below 2^32."""
    word -= word >> 1 & 0x55555555
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    return ((word + (word >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24) & 0xFF


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element of a 1-D array. A GPU hides latency by itself, and ignores this."""


def ceil_div(numerator: Any, denominator: Any) -> Any:
    """Divide whole numbers and round up, inside a kernel or outside."""
    return (numerator + denominator - 1) // denominator


def tile_of(item: int, size: int, tile: int) -> tuple[int, int, int]:
    """With rows of ``size`` cells cut into tiles, return an item's row, first cell and end."""
    n_tiles = ceil_div(size, tile)
    row = item // n_tiles
    start = (item - row * n_tiles) * tile
    return row, start, min(start + tile, size)


class Team(NamedTuple):
    """The lanes that share a work item. Each loops over ``range(team.lane, n, team.width)``."""

    lane: int
    width: int
    #: Memory that only this team sees. It starts undefined.
    scratch: Any
    #: Its own int64 counters, for `tally`. They start at zero, and a kernel must leave them so.
    tallies: Any


# What follows is written for a team of one lane. cuda_teams.py has the forms for many. All lanes
# of a team must reach a `team_` function together.


def team_sum(team: Team, value: int) -> int:
    """Return the sum of all lanes' int64 values."""
    return value


def team_max(team: Team, value: int) -> int:
    """Return the largest of all lanes' int64 values."""
    return value


def team_scan(team: Team, value: int) -> int:
    """Return the sum of the earlier lanes' int64 values."""
    return 0


def team_sum_f64(team: Team, value: float) -> float:
    return value


def team_scan_f64(team: Team, value: float) -> float:
    return 0.0


def tally(team: Team, cell: int, value: int) -> None:
    """Add to one of the team's counters, to which its other lanes may add at the same time."""
    team.tallies[u64(cell)] += value


def tally_pair(team: Team, cell: int, first: int, second: int) -> None:
    """Add to two neighbouring counters. A CPU does both at once."""
    tally(team, cell, first)
    tally(team, cell + 1, second)


def read_tally(team: Team, cell: int) -> int:
    return team.tallies[u64(cell)]


def clear_tally(team: Team, cell: int) -> None:
    team.tallies[u64(cell)] = 0


@dataclass(frozen=True, eq=False)
class Kernel:
    body: Callable[..., None]
    scratch_size: int = 1
    scratch_dtype: type[np.generic] = np.float64
    #: Whether its teams have one lane on every device.
    solo: bool = False
    n_tallies: int = 0
    max_width: int = MAX_WIDTH


def team_kernel(
    scratch_size: int = 1,
    dtype: Any = np.float64,
    *,
    n_tallies: int = 0,
    max_width: int = MAX_WIDTH,
) -> Callable[[Any], Kernel]:
    """Make a kernel whose team is a thread block on a GPU, and one lane on a CPU."""
    return lambda body: Kernel(body, scratch_size, dtype, False, n_tallies, max_width)


def solo_kernel(scratch_size: int = 1, dtype: Any = np.float64) -> Callable[[Any], Kernel]:
    """Make a kernel with one lane for each item, for tiny or purely sequential items."""
    return partial(Kernel, scratch_size=scratch_size, scratch_dtype=dtype, solo=True)


def flattened(arguments: Iterable[Any]) -> list[Any]:
    """List a launch's arguments with each record's fields in its place."""
    return [part for one in arguments for part in (one if isinstance(one, tuple) else (one,))]


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the module-level helpers and constants that a function names."""
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def port(
    function: Callable[..., Any],
    ported: dict[Any, Any],
    compiler: Callable[[Any, dict[str, Any]], Any],
) -> Any:
    """Wrap a function and all its helpers for one target.

    ``ported`` starts with the target's primitives, and gains each helper so that it is built once.
    ``compiler`` gets a function, and the ported values of the names in it.
    """
    if function not in ported:
        scope = {
            name: port(value, ported, compiler) if isinstance(value, FunctionType) else value
            for name, value in globals_of(function).items()
        }
        scope |= {own.__name__: ported[own] for own in (min, max) if own in ported}
        ported[function] = compiler(function, scope)
    return ported[function]
