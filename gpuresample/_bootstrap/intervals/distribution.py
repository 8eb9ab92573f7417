"""Order statistics and moments of replicates, some of which may be NaN or infinite.

The replicates stay on their device; what comes back has one row per output, on the host.
"""

from collections.abc import Callable

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._runtime import Runner

_QUARTILES = np.array([[0.0, 0.25, 0.5, 0.75, 1.0]])
# Sorting a replicate, in the cost of draws.
_SORT_COST = 8
# One thread sorts a shorter row faster than several can.
_LONG = 1 << 19
_SAMPLE = 4096


def in_blocks(work: Callable[[slice], None], replicates: Array, runner: Runner) -> None:
    """Go through (outputs, B) replicates a few outputs at a time, which bounds their copies."""
    n_outputs, total = replicates.shape
    batch = runner.backend.batch_size(cost=_SORT_COST * total, n_bytes=24 * total, large=True)
    with np.errstate(all="ignore"):
        runner.run(lambda start, stop: work(slice(start, stop)), n_outputs, batch)


def _sorted_in_parts(replicates: Array, runner: Runner) -> Array:
    """Sort one long row, with a range of its values for each thread."""
    backend, xp, row, n_parts = runner.backend, runner.backend.xp, replicates[0, :], runner.threads
    sample = np.sort(backend.to_host(row[:_SAMPLE]))
    pivots = np.fmin(sample[np.arange(1, n_parts) * _SAMPLE // n_parts], np.inf)  # never NaN

    def sort_part(part: int) -> Array:
        is_own = ~(row < float(pivots[part - 1])) if part else row < float(pivots[0])
        if 0 < part < n_parts - 1:
            is_own &= row < float(pivots[part])
        return backend.sorted_rows(xp.take(row, xp.nonzero(is_own)[0])[None, :])

    return xp.concat(runner.map(sort_part, range(n_parts)), axis=1)


class Distribution:
    """The (outputs, replicates) block of a bootstrap distribution. NaN is left out."""

    def __init__(self, replicates: Array, backend: Backend, runner: Runner | None = None) -> None:
        """With a ``runner``, there is one output, and no other work for its threads."""
        self._backend, xp = backend, backend.xp
        if runner is not None and replicates.size >= _LONG and runner.threads > 1:
            self._ordered = ordered = _sorted_in_parts(replicates, runner)
        else:
            self._ordered = ordered = backend.sorted_rows(replicates)
        n_outputs, total = ordered.shape
        self._has_nan = bool(np.isnan(backend.to_host(ordered[:, -1])).any())
        self.count = np.full((n_outputs, 1), total)
        if self._has_nan:
            self.count -= self._count(xp.isnan(ordered))
        quartiles = self.quantiles(_QUARTILES)
        self.minimum, self.maximum = quartiles[:, :1], quartiles[:, 4:]
        self._median, self._quartile_range = (
            quartiles[:, 2:3],
            quartiles[:, 3:4] - quartiles[:, 1:2],
        )

    def _count(self, mask: Array) -> np.ndarray:
        return self._backend.to_host(self._backend.reduce(self._backend.xp.count_nonzero, mask, 1))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Interpolate linearly, as NumPy does, at (outputs, k) levels."""
        backend, last = self._backend, np.maximum(self.count - 1, 0)
        position = levels * last
        below = position.astype(np.int64)
        share = position - below
        places = np.concatenate([below, np.minimum(below + 1, last)], axis=1)
        outputs = backend.arange(0, len(places))[:, None]
        ends = backend.take_cells(self._ordered, outputs, backend.from_host(places))
        ends, k = backend.to_host(ends), below.shape[1]
        low, high = ends[:, :k], ends[:, k:]
        return np.where((share == 0) | np.isinf(low), low, low + share * (high - low))

    def mean_and_deviation(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean, and the standard deviation with the divisor count - 1."""
        backend, xp = self._backend, self._backend.xp
        # About the median nothing cancels, and in units of the range no square overflows.
        spread = self.maximum - self.minimum
        scale = np.where(spread > 1e-300, spread, 1.0)
        deviations = self._ordered - backend.from_host(self._median)
        deviations *= backend.from_host(1 / scale)
        if self._has_nan:
            deviations = xp.where(xp.isnan(self._ordered), 0.0, deviations)
        total = backend.to_host(backend.reduce(xp.sum, deviations, 1))
        deviations *= deviations
        squares = backend.to_host(backend.reduce(xp.sum, deviations, 1))
        mean = self._median + scale * total / self.count
        deviation = scale * np.sqrt((squares - total * total / self.count) / (self.count - 1))
        infinite = np.isinf(self.minimum) | np.isinf(self.maximum)
        return (
            np.where(infinite, self.minimum + self.maximum, mean),
            np.where(infinite, np.inf, deviation),
        )

    def _ranks(self, value: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
        """Count the replicates below a value, and those not above it, ignoring rounding."""
        # The second term covers a value that is a small difference of large sums.
        margins = np.array([8 * epsilon * np.abs(value), epsilon**0.5 * self._quartile_range])
        margin = np.where(np.isfinite(margins), margins, 0.0).sum(axis=0)
        below = self._count(self._ordered < self._backend.from_host(value - margin))
        return below, self._count(self._ordered <= self._backend.from_host(value + margin))

    def share_below(self, estimate: np.ndarray, epsilon: float) -> np.ndarray:
        """Return the share of replicates below the estimate; those within rounding count half."""
        return np.add(*self._ranks(estimate, epsilon)) / (2 * self.count)

    def tails(self, value: np.ndarray, epsilon: float) -> np.ndarray:
        """Return columns of the shares at or below a value and at or above it, itself included."""
        below, not_above = self._ranks(value, epsilon)
        return (np.hstack([not_above, self.count - below]) + 1) / (self.count + 1)
