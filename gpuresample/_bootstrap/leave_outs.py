"""Which units a jackknife leaves out when each of its values costs as much as a replicate."""

import numpy as np

from .._backend import Array, Backend
from .._draws.grouping import Grouping
from .schemes import Plan

# More units than this go in groups, which keeps the jackknife linear in n. The error that this
# adds to an interval is far below its Monte Carlo error.
_MOST_GROUPS = 1000
# Fewer groups cannot show a stratum's skewness.
_LEAST_GROUPS = 30


class LeaveOuts:
    """Groups of units, each within one stratum. They depend on no seed of the user's."""

    def __init__(self, plan: Plan, n_resamples: int, backend: Backend) -> None:
        n, rng = plan.n_units, np.random.default_rng(0)
        strata = plan.strata or Grouping(np.zeros(n, np.int64), 1)
        usual = 1 if n <= _MOST_GROUPS else -(-n // min(_MOST_GROUPS, n_resamples))
        # Equal groups within a stratum, so that a statistic that grows with n seems no more skewed.
        widths = np.clip(strata.sizes // _LEAST_GROUPS, 1, usual)
        counts = -(-strata.sizes // widths) * (strata.sizes > 1)
        # Of very many small strata, a random few stand for all.
        (small,) = np.nonzero((widths < usual) & (counts > 0))
        step = max(1, int(counts[small].sum()) // _MOST_GROUPS)
        stands_for = np.ones(strata.count)
        stands_for[small] = 0
        stands_for[rng.permutation(small)[::step]] = step
        counts *= stands_for > 0

        owners = np.repeat(np.arange(strata.count), counts)
        numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        # The last group overlaps the one before, so that every unit is left out at some point.
        offsets = np.minimum(numbers * widths[owners], (strata.sizes - widths)[owners])
        starts, order = strata.starts[owners] + offsets, rng.permutation(n)
        if plan.block_length is not None:  # runs of rows, whose influences form a series too
            order = np.arange(n)
        places = np.empty(n, np.int64)
        places[order[np.argsort(strata.codes[order], kind="stable")]] = np.arange(n)
        self._places, self._starts, self._stops = map(
            backend.from_host, (places, starts[:, None], (starts + widths[owners])[:, None])
        )
        self.count = len(owners)
        #: Each group's stratum.
        self.strata = None if plan.strata is None else Grouping.by_first_row(owners)
        #: For each of those strata, its units and the number of strata that it stands for.
        self.units, self.stands_for = strata.sizes[counts > 0], stands_for[counts > 0]

    def kept(self, start: int, stop: int) -> Array:
        """Return (stop - start, units) flags of what remains without each of these groups."""
        starts, stops = self._starts[start:stop, :], self._stops[start:stop, :]
        return (self._places < starts) | (self._places >= stops)
