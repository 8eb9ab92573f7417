"""BCa's acceleration, from the skewness of the jackknife."""

import numpy as np

from .._backend import Backend
from .estimator import Estimator


def acceleration(estimator: Estimator, backend: Backend) -> np.ndarray:
    """Return Efron and Tibshirani's (1993) eq. 15.36 per output; NaN where it is undefined."""
    xp = backend.xp
    scales, squares, cubes = [], [], []
    with backend.activate():
        for stream in sorted(estimator.streams):
            values = estimator.jackknife(stream)
            with np.errstate(all="ignore"):
                # Going by the first value makes equal values cancel exactly.
                influence = values[:, :1] - values
                influence -= backend.reduce(xp.mean, influence, 1)
                # Scaled, since cubes overflow and underflow early.
                scale = backend.reduce(xp.max, xp.abs(influence), 1)
                influence /= xp.where(scale > 0, scale, 1.0)
                powers = influence * influence
                squares.append(backend.to_host(backend.reduce(xp.sum, powers, 1))[:, 0])
                powers *= influence
                cubes.append(backend.to_host(backend.reduce(xp.sum, powers, 1))[:, 0])
            scales.append(backend.to_host(scale[:, 0]) * (1 - 1 / values.shape[1]))

    with np.errstate(all="ignore"):
        largest = np.max(scales, axis=0)
        shares = np.array(scales) / largest
        skew = (shares**3 * cubes).sum(axis=0) / (shares**2 * squares).sum(axis=0) ** 1.5
    return np.where(largest == 0, 0.0, skew / 6)
