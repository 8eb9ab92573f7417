"""BCa's acceleration, from the skewness of the jackknife."""

from typing import Any

import numpy as np

from .._backend import Array, Backend
from .._draws.grouping import Grouping
from .series import Series


def _influence(values: Array, strata: Grouping | None, backend: Backend) -> Array:
    """Return how far each value lies below the mean of its stratum."""
    xp = backend.xp
    if strata is None:
        # Going by the first value makes equal values cancel exactly.
        influence = values[:, :1] - values
        influence -= backend.reduce(xp.mean, influence, 1)
        influence *= 1 - 1 / values.shape[1]
        return influence
    firsts, codes, sizes = map(
        backend.from_host,
        (
            strata.members[strata.starts][strata.codes],
            strata.codes,
            strata.sizes[strata.codes] * 1.0,
        ),
    )
    below = xp.take(values, firsts, axis=1) - values
    sums = strata.sums(backend, values.shape[0], lambda start, stop: below[:, start:stop].mT)
    influence = (below - xp.take(sums.mT, codes, axis=1) / sizes) * (1 - 1 / sizes)
    return xp.where(sizes > 1, influence, 0.0)


def acceleration(series: Series) -> np.ndarray:
    """Return Efron and Tibshirani's (1993) eq. 15.36 per output; NaN where it is undefined."""
    job, backend, xp = series.job, series.job.backend, series.job.backend.xp
    scales, squares, cubes = [], [], []
    with backend.activate():
        for stream, plan in enumerate(job.plans):
            count, strata = plan.n_units, plan.strata
            stands_for: Any = None
            if not series.estimator.has_whole_jackknife:
                groups = job.leave_outs[stream]
                count, strata = groups.count, groups.strata
                stands_for = backend.from_host(groups.stands_for)
            values = series.fill(stream, backend.empty((series.size, count)))
            with np.errstate(all="ignore"):
                influence = _influence(values, strata, backend)
                # Scaled, since cubes overflow and underflow early.
                scale = backend.reduce(xp.max, xp.abs(influence), 1)
                influence /= xp.where(scale > 0, scale, 1.0)
                powers = influence * influence
                if stands_for is not None:
                    powers *= stands_for
                squares.append(backend.to_host(backend.reduce(xp.sum, powers, 1))[:, 0])
                powers *= influence
                cubes.append(backend.to_host(backend.reduce(xp.sum, powers, 1))[:, 0])
            scales.append(backend.to_host(scale[:, 0]))

    with np.errstate(all="ignore"):
        largest = np.max(scales, axis=0)
        shares = np.array(scales) / largest
        skew = (shares**3 * cubes).sum(axis=0) / (shares**2 * squares).sum(axis=0) ** 1.5
    return np.where(largest == 0, 0.0, skew / 6)
