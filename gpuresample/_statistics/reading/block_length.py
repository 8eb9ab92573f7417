"""Choose a block's length from the data, by Politis and White's (2004) rule."""

import numpy as np

from gpuresample._backend import ceil_div

from ..sample import Sample

# More of the data would hardly change the choice.
_MAX_ROWS, _MAX_COLUMNS = 1 << 16, 16
# A correlogram has ended after so many lags in a row that are within noise of zero.
_QUIET_LAGS = 5
_FEWEST_BLOCKS = 10


def block_length(samples: list[Sample], is_geometric: bool) -> int:
    """Return the longest length that any column of these paired samples asks for."""
    n, ratio = samples[0].n, 0.0
    for column in (column for sample in samples for column in _numeric_columns(sample)):
        column = column[np.isfinite(column)]
        if len(column) and column.min() < column.max():
            column = column / np.abs(column).max()
            # A variance depends on the memory of the spread, which may outlast that of the level.
            ratio = max(ratio, _memory(column), _memory(np.abs(column - np.median(column))))
    # The constants are those of Patton, Politis and White's (2009) correction.
    length = ((1 if is_geometric else 1.5) * ratio**2 * n) ** (1 / 3)
    # A short correlogram misses weak dependence, so the cube root of n is the least.
    return max(1, round(min(max(length, n ** (1 / 3)), n // _FEWEST_BLOCKS)))


def _numeric_columns(sample: Sample) -> list[np.ndarray]:
    columns = sample.numbers(np.arange(min(sample.n, _MAX_ROWS))).T
    return list(columns[:: max(1, ceil_div(len(columns), _MAX_COLUMNS))])


def _memory(series: np.ndarray) -> float:
    """Return |sum of |k| rho(k)| over the sum of rho(k), both under a flat-top window."""
    n, centred = len(series), series - series.mean()
    n_lags = min(n - 1, int(n**0.5) + _QUIET_LAGS)
    spectrum = np.abs(np.fft.rfft(centred, 2 << n.bit_length())) ** 2
    covariances = np.fft.irfft(spectrum)[: n_lags + 1]
    if not covariances[0] > 0:
        return 0.0
    rho, lags = covariances[1:] / covariances[0], np.arange(1, n_lags + 1)
    is_loud = np.abs(rho) > 2 * np.sqrt(np.log10(n) / n)
    ends = (lag for lag in range(n_lags) if not is_loud[lag : lag + _QUIET_LAGS].any())
    window = np.clip(2 - lags / max(next(ends, n_lags), 0.5), 0, 1)
    return abs(2 * (window * rho) @ lags) / max(1 + 2 * window @ rho, 0.1)
