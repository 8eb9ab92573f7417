"""Rows that belong together, as clusters or as strata."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._backend.kernel import Team, solo_kernel, u64
from gpuresample._backend.lazy import cached_property

_PIECE = 256


@solo_kernel()
def _add_to_groups(item: int, team: Team, codes: Array, terms: Array, sums: Array) -> None:
    """Add one column of one slice of the rows to that slice's own sums by group.

    Atomic additions to shared sums would come in any order, and so round differently each time.
    """
    part = item // terms.shape[1]
    column = item - part * terms.shape[1]
    own = sums[part]
    for row in range(part, codes.shape[0], sums.shape[0]):
        own[u64(codes[u64(row)]), u64(column)] += terms[u64(row), u64(column)]


@solo_kernel()
def _sum_segments(
    item: int, team: Team, bounds: Array, order: Array, terms: Array, sums: Array
) -> None:
    """Sum one column of the rows ``order[bounds[segment] : bounds[segment + 1]]``."""
    segment = item // terms.shape[1]
    column = item - segment * terms.shape[1]
    total = 0.0
    for place in range(bounds[segment], bounds[segment + 1]):
        total += terms[u64(order[u64(place)]), u64(column)]
    sums[segment, column] = total


def _add_by_sorting(backend: Backend, codes: Array, terms: Array, sums: Array) -> None:
    """Sum each group's rows in short pieces, so that no lane gets many, and then sum its pieces."""
    xp, order = backend.xp, backend.xp.argsort(codes, stable=True)
    codes = xp.take(codes, order)
    for longest in (_PIECE, codes.shape[0]):
        n = codes.shape[0]
        is_bound = ~backend.zeros(n + 1, "bool")
        is_bound[1:n] = (codes[1:] != codes[:-1]) | (backend.arange(1, n) % longest == 0)
        (bounds,) = xp.nonzero(is_bound)
        parts = backend.empty((bounds.shape[0] - 1, terms.shape[1]))
        backend.launch(_sum_segments, parts.size, bounds, order, terms, parts)
        codes, terms, order = xp.take(codes, bounds[:-1]), parts, backend.arange(0, parts.shape[0])
    backend.put(sums, codes, xp.take(sums, codes, axis=0) + terms)


# Apart from the groupings, which are pickled for a cluster's workers.
_on_devices: "WeakKeyDictionary[Grouping, dict[Backend, Array]]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Grouping:
    #: Each row's group, on the host. Every code below ``count`` occurs, but in one arm of two.
    codes: np.ndarray
    count: int

    @classmethod
    def by_first_row(cls, codes: np.ndarray) -> "Grouping":
        """Number the groups as they appear, so that renaming them changes no draw."""
        n = len(codes)
        first_rows = np.full(codes.max() + 1, n)
        np.minimum.at(first_rows, codes, np.arange(n))
        numbers = np.empty_like(first_rows)
        numbers[np.argsort(first_rows)] = np.arange(len(numbers))
        return cls(numbers[codes], int(np.count_nonzero(first_rows < n)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each group's first place in `members`."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def members(self) -> np.ndarray:
        """The rows, group by group."""
        return np.argsort(self.codes, kind="stable")

    def codes_on(self, backend: Backend) -> Array:
        """Return the codes on a device, to which they are sent only once."""
        copies = _on_devices.setdefault(self, {})
        if backend not in copies:
            copies[backend] = backend.from_host(self.codes)
        return copies[backend]

    def rows_of(self, groups: np.ndarray) -> np.ndarray:
        """Return the rows of these groups, one group after another."""
        sizes = self.sizes[groups]
        shifts = self.starts[groups] - (np.cumsum(sizes) - sizes)
        return self.members[np.repeat(shifts, sizes) + np.arange(sizes.sum())]

    def sums(self, backend: Backend, n_terms: int, terms: Callable[[int, int], Array]) -> Array:
        """Return (groups, terms) sums of ``terms(start, stop)``, which gives a block of rows."""
        n, step = len(self.codes), backend.batch_size(cost=n_terms, n_bytes=16 * n_terms)
        n_slices = max(1, min(min(n, step) // self.count, backend.tuning.solo_teams // n_terms))
        # With many groups there is room for only a few slices, which would leave a GPU idle.
        is_idle = 4 * n_slices * n_terms < backend.tuning.solo_teams
        sorts = is_idle and n > n_slices * backend.tuning.solo_rows
        n_slices = 1 if sorts else n_slices
        sums = backend.zeros((n_slices, self.count, n_terms))
        for start in range(0, n, step):
            stop = min(start + step, n)
            codes = self.codes_on(backend)[start:stop]
            if sorts:
                _add_by_sorting(backend, codes, terms(start, stop), sums[0, ...])
            else:
                backend.launch(_add_to_groups, n_slices * n_terms, codes, terms(start, stop), sums)
        return sums[0, ...] if n_slices == 1 else backend.xp.sum(sums, axis=0)
