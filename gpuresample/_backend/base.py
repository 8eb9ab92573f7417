"""What the rest of the library may ask of a device."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .kernel import Kernel

Array: TypeAlias = Any
#: Row numbers on the host; a range has step 1.
Rows: TypeAlias = range | np.ndarray

#: A multiply-add in a matrix product, as a share of the cost of a draw.
PRODUCT_COST = 0.02
# With this much free, batches are large enough that other libraries may keep their caches.
_AMPLE = 1 << 30


def is_out_of_memory(error: Exception) -> bool:
    """CUDA's libraries, and PyTorch's allocator under CuPy, say so only in their messages."""
    signs = "cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|_ALLOC_FAILED|CUDA out of memory"
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search(signs, str(error)))
    )


@dataclass(frozen=True)
class Tuning:
    """The numbers by which one algorithm suits different hardware. A cost of 1 is one draw."""

    #: Cost of one batch: enough to hide Python's overhead, but short enough for a prompt Ctrl-C.
    batch_cost: float
    #: Temporaries of a batch of elementwise array calls.
    cache_bytes: int
    #: Temporaries of a batch that gains from being large, such as a matrix product.
    batch_bytes: int
    #: Bytes that are taken without asking for the free memory, which would slow a small job.
    always_fits: int
    #: Lanes in the narrowest and the widest team.
    min_width: int
    max_width: int
    #: A tile: the blocks of four rows that a solo team draws before it reads any of them.
    solo_tile: int
    #: A smaller tile, so that memory loads overlap the next draws.
    short_tile: int
    #: Rows that a solo team sums. It is a multiple of the rows in either tile.
    solo_rows: int
    #: A table of more cells misses the cache, so draws are counted first and it is read in order.
    gathered_cells: float
    #: Teams, and solo teams, that keep the device busy.
    teams: int
    solo_teams: int
    #: Most rows of a tree's node whose whole subtree goes to one team.
    subtree_rows: int
    #: Rows of a larger node that one team takes.
    level_rows: int
    #: Cells of the histograms that a subtree's team fills in one pass.
    histogram_cells: int
    #: Rows that a team sends down a tree together.
    descent_rows: int
    #: Queries whose neighbours one team searches for.
    query_rows: int


class Backend(ABC):
    """A device: its array namespace, transfers, kernel launch and memory."""

    name: str
    description: str
    xp: Any
    #: The array API's ``device=`` argument.
    device: Any
    tuning: Tuning
    #: Whether batches gain from running on several host threads.
    threaded: bool

    @abstractmethod
    def from_host(self, array: np.ndarray) -> Array:
        """Return the array on this device. It may share memory, so do not write to it."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """Return the array as NumPy's, waiting for the device."""

    @abstractmethod
    def contiguous(self, array: Array) -> Array:
        """Return the array in C order, copied only if it must be."""

    @abstractmethod
    def free_memory(self, wanted: int = 0) -> int:
        """Return the bytes that can still be allocated.

        If they seem fewer than ``wanted``, what other libraries hold cached is looked into too.
        """

    @abstractmethod
    def activate(self) -> AbstractContextManager[Any]:
        """Make this the current device. Every public entry point does so."""

    @abstractmethod
    def mark(self) -> Callable[[], None]:
        """Return a function that waits for the work queued so far."""

    @abstractmethod
    def _run(self, kernel: Kernel, n_items: int, width: int, arguments: Sequence[Any]) -> None: ...

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any, lanes: int = 1) -> None:
        """Run a kernel on items ``0 .. n_items - 1``, each with work for ``lanes`` lanes.

        Strided arrays are copied, so outputs must be contiguous already.
        """
        if n_items > 0:
            typed = [self._typed(argument) for argument in arguments]
            self._run(kernel, n_items, min(self.team_width(lanes), kernel.max_width), typed)

    def _typed(self, argument: Any) -> Any:
        if isinstance(argument, np.generic):
            return argument
        if isinstance(argument, tuple):
            return type(argument)(*map(self._typed, argument))
        if isinstance(argument, int):
            return np.int64(argument)
        if isinstance(argument, float):
            return np.float64(argument)
        return self.contiguous(argument)

    def team_width(self, lanes: int) -> int:
        """Return the power of two that this device uses for an item with so much parallel work."""
        width = 1 << max(lanes - 1, 0).bit_length()
        return min(max(width, self.tuning.min_width), self.tuning.max_width)

    def empty(self, shape: int | tuple[int, ...], dtype: str = "float64") -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def zeros(self, shape: int | tuple[int, ...], dtype: str = "float64") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    def take_rows(self, array: Array, rows: Rows) -> Array:
        """Return these rows; for a range, as a view."""
        if isinstance(rows, range):
            return array[rows.start : rows.stop, ...]
        return self._take(array, self.from_host(rows))

    def _take(self, array: Array, rows: Array) -> Array:
        return self.xp.take(array, rows, axis=0)

    def take_cells(self, matrix: Array, rows: Array, columns: Array) -> Array:
        return matrix[rows, columns]

    def put(self, array: Array, rows: Array, values: Array) -> None:
        """Assign to distinct rows, for which the array API has no spelling."""
        array[rows] = values

    def view(self, array: Array, dtype: str) -> Array:
        """Read an array's bytes as another type."""
        return array.view(dtype)

    def to_float64(self, array: Array) -> Array:
        """Convert exactly; a float64 array is returned as it is."""
        return self.xp.astype(array, self.xp.float64, copy=False)

    def reduce(self, function: Callable[..., Array], array: Array, axis: int) -> Array:
        """Reduce a long axis, and keep it. CuPy spreads only a flat reduction over the GPU."""
        if array.size == array.shape[axis]:
            return function(array, keepdims=True)
        return function(array, axis=axis, keepdims=True)

    @abstractmethod
    def sort_rows(self, matrix: Array) -> tuple[Array, Array]:
        """Return each float64 row's order, and its values in that order. NaN goes last."""

    @abstractmethod
    def sorted_rows(self, matrix: Array) -> Array:
        """Return each float64 row's values in order. NaN goes last."""

    @abstractmethod
    def triangular_factor(self, matrix: Array) -> Array:
        """Return R of a QR factorisation. The array API would also form Q, at twice the cost."""

    def batch_size(self, *, cost: float = 0, n_bytes: float = 0, large: bool = False) -> int:
        """Return how many items make one batch, given an item's cost, its temporaries or both."""
        limits = [self.tuning.batch_cost / cost] if cost else []
        if n_bytes:
            budget = self.tuning.batch_bytes if large else self.tuning.cache_bytes
            limits.append(self.affordable(budget) / n_bytes)
        return max(1, int(min(limits)))

    def affordable(self, n_bytes: int) -> int:
        """Return how much of an optional amount of memory to use, leaving room for the rest."""
        if n_bytes <= self.tuning.always_fits:
            return n_bytes
        return min(n_bytes, self.free_memory(min(n_bytes, _AMPLE)) // 8)

    def require_memory(self, n_bytes: int, what: str, hint: str) -> None:
        """Refuse at once what would fail, or swap, only after the work is done."""
        if n_bytes > self.tuning.always_fits and n_bytes > (free := self.free_memory(n_bytes)):
            raise MemoryError(
                f"{what} needs {_readable(n_bytes)}, but {self.name} has "
                f"{_readable(free)} free. {hint}"
            )


def _readable(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.2f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.2f} MB"
