"""What the jackknife says of a statistic: its skewness, and where its variance comes from."""

from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._draws.grouping import Grouping

from .replicator import Replicator


class Influence(NamedTuple):
    """Sums over one sample's influence values, per output, on a scale that all samples share."""

    #: The values in the jackknife: one for each unit, or for each group of units.
    length: int
    squares: np.ndarray
    cubes: np.ndarray
    #: The sample's part of the bootstrap's variance.
    drawn: np.ndarray
    #: That part, with each stratum's share divided by (k - 1) / k for its k units.
    unbiased: np.ndarray
    #: The sum of those shares' squares over k + 1, which says how uncertain ``unbiased`` is.
    scatter: np.ndarray
    #: The fourth powers, beyond what normal values would give.
    excess: np.ndarray
    #: Of neighbouring values; 0 unless the sample is a time series.
    autocorrelation: np.ndarray


# The power of the scale in each sum of an `Influence`.
_POWERS = np.array([2, 3, 2, 2, 4, 4, 0])[:, None]


def _influence(values: Array, strata: Grouping | None, backend: Backend) -> Array:
    """Return how far each value lies below the mean of its stratum."""
    xp = backend.xp
    if strata is None:
        # Subtracting the first value makes equal values cancel exactly.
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
    sums = _by_stratum(below, strata, backend)
    influence = (below - xp.take(sums, codes, axis=1) / sizes) * (1 - 1 / sizes)
    return xp.where(sizes > 1, influence, 0.0)


def _by_stratum(values: Array, strata: Grouping | None, backend: Backend) -> Array:
    """Sum (outputs, count) values to (outputs, strata)."""
    if strata is None:
        return backend.reduce(backend.xp.sum, values, 1)
    return strata.sums(backend, values.shape[0], lambda start, stop: values[:, start:stop].mT).mT


def _sums(replicator: Replicator, stream: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return a stream's count, its largest influences, and its sums in units of those."""
    backend, plan = replicator.resampling.backend, replicator.resampling.plans[stream]
    xp = backend.xp
    count, strata = plan.n_units, plan.strata
    units = np.array([count]) if strata is None else strata.sizes
    if not replicator.bound.has_leave_one_out:
        groups = replicator.leave_outs[stream]
        count, strata, units = groups.count, groups.strata, groups.units
    influence = _influence(
        replicator.fill(stream, backend.empty((replicator.size, count))), strata, backend
    )
    # Scaled, since higher powers overflow and underflow early.
    scale = backend.reduce(xp.max, xp.abs(influence), 1)
    influence /= xp.where(scale > 0, scale, 1.0)
    second = influence * influence
    squares, cubes, fourths = (
        backend.to_host(_by_stratum(powers, strata, backend))
        for powers in (second, second * influence, second * second)
    )

    m = np.array([count]) if strata is None else strata.sizes
    # BCa's textbook weights suit strata that the statistic treats as samples of their own. A
    # statistic of the pooled rows moves more with a small stratum, and that is the safer guess.
    pooling = ((1 - 1 / m.sum()) * m / np.maximum(m - 1, 1)) ** 2
    drawn = pooling * squares
    unbiased = drawn * units / np.maximum(units - 1, 1)
    excess = pooling**2 * fourths - 3 * (m - 1) / (m * (m + 1.0)) * drawn**2
    by_stratum = [squares, cubes, drawn, unbiased, unbiased**2 / (units + 1), excess]
    sums = np.array([*by_stratum, 0 * drawn]).sum(axis=2)
    if plan.block_length is not None:
        lag = min(max(2, round(plan.block_length * count / plan.n / 2)), count - 1)
        near, far = (
            backend.to_host(backend.reduce(xp.sum, influence[:, k:] * influence[:, :-k], 1))[:, 0]
            / np.where(sums[0] > 0, sums[0], 1)
            for k in (1, lag)
        )
        # Noise on top of a slow process hides it at the first lag, but not further out.
        rho = np.maximum(near, np.where(far > 2 / count**0.5, np.abs(far) ** (1 / lag), -1))
        sums[-1] = rho + (1 + 3 * rho) / count  # this corrects its bias in a short series
    return count, backend.to_host(scale)[:, 0], sums


def influences(replicator: Replicator) -> list[Influence]:
    """Return each sample's. An output's are NaN if its jackknife is not finite."""
    with np.errstate(all="ignore"):
        parts = [_sums(replicator, stream) for stream in range(len(replicator.resampling.plans))]
        if len(parts) == 1:
            return [Influence(parts[0][0], *parts[0][2])]
        largest = np.max([scale for _, scale, _ in parts], axis=0)
        largest[largest == 0] = 1
        return [Influence(n, *sums * (scale / largest) ** _POWERS) for n, scale, sums in parts]


def acceleration(samples: list[Influence]) -> np.ndarray:
    """Return Efron and Tibshirani's (1993) eq. 15.36 per output; NaN where it is undefined."""
    squares, cubes = sum(one.squares for one in samples), sum(one.cubes for one in samples)
    return cubes / np.where(squares == 0, 1, squares) ** 1.5 / 6
