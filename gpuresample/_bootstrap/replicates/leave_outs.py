"""Which units a jackknife leaves out when each of its values costs as much as a replicate."""

import numpy as np

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._draws.grouping import Grouping
from gpuresample._statistics.plan import Plan

# More units than this go in groups, which keeps the jackknife linear in n. The error that this
# adds to an interval is far below its Monte Carlo error.
_MAX_GROUPS = 1000
# A stratum gets at least so many groups, or its jackknife could not show its skewness.
_LEAST_GROUPS = 30


class LeaveOuts:
    """Groups of units, from one stratum or a few. They depend on no seed of the user's."""

    def __init__(self, plan: Plan, n_resamples: int, backend: Backend) -> None:
        n = plan.n_units
        strata = plan.strata or Grouping(np.zeros(n, np.int64), 1)
        usual = 1 if n <= _MAX_GROUPS else ceil_div(n, min(_MAX_GROUPS, n_resamples))
        # Equal groups within a stratum, so that a statistic that grows with n seems no more skewed.
        widths = np.clip(strata.sizes // _LEAST_GROUPS, 1, usual)
        counts = ceil_div(strata.sizes, widths) * (strata.sizes > 1)
        leaders = _leaders(counts, widths < usual)
        own_counts = counts * (leaders == np.arange(strata.count))

        # A series leaves out runs of rows, whose influences form a series too.
        order = (
            np.random.default_rng(0).permutation(n) if plan.block_length is None else np.arange(n)
        )
        places = np.empty(n, np.int64)
        places[order[np.argsort(strata.codes[order], kind="stable")]] = np.arange(n)
        first, start, size, width, count = (
            values[strata.codes]
            for values in (
                (np.cumsum(own_counts) - own_counts)[leaders],
                strata.starts,
                strata.sizes,
                widths,
                counts,
            )
        )
        groups = np.where(count > 0, first + (places - start) // width, -1)
        # The last group overlaps the one before, so that it is as large as the others.
        overlaps = np.where((count > 0) & (places - start >= size - width), first + count - 1, -1)
        self._backend = backend
        self._groups, self._overlaps = backend.from_host(groups), backend.from_host(overlaps)
        self.count = int(own_counts.sum())
        owners = np.repeat(np.arange(strata.count), own_counts)
        #: Each group's stratum.
        self.strata = None if plan.strata is None else Grouping.by_first_row(owners)
        #: The units in each of those strata.
        self.units = strata.sizes[own_counts > 0]

    def kept(self, start: int, stop: int) -> Array:
        """Return (stop - start, units) flags of what remains without each of these groups."""
        numbers = self._backend.arange(start, stop)[:, None]
        return (self._groups != numbers) & (self._overlaps != numbers)


def _leaders(counts: np.ndarray, is_small: np.ndarray) -> np.ndarray:
    """Return for each stratum the one whose groups it joins, which is itself if strata are few.

    Very many small strata go a few at a time. Their influences add up, and so do the variances and
    third moments of those, whereas a sample of the strata would miss the outliers.
    """
    leaders = np.arange(len(counts))
    step = int(counts[is_small].sum()) // _MAX_GROUPS
    for count in np.unique(counts[is_small]) if step > 1 else ():
        (alike,) = np.nonzero(is_small & (counts == count))
        leaders[alike] = alike[np.arange(len(alike)) // step * step]
    return leaders
