"""P-values, and inference on all outputs at once."""

import threading

import numpy as np
from scipy.special import ndtr, ndtri

from .._backend import Array
from .._runtime import Runner
from .distribution import Distribution, in_blocks
from .evidence import Evidence
from .intervals import IntervalRule

# Without a floor, one sparse or outlying column would widen the intervals of all the others.
_LEAST_ERROR = 1 / 3


def pvalues(
    replicates: Array, null: np.ndarray, evidence: Evidence, rule: IntervalRule, runner: Runner
) -> np.ndarray:
    """Return, per output, the tail probability at which the rule's interval reaches the null."""
    backend, out = runner.backend, np.empty(len(null))
    evidence.prepare(rule.method)

    def block(outputs: slice) -> None:
        centre, value = evidence.estimate[outputs, None], null[outputs, None]
        distribution = Distribution(replicates[outputs, :], backend)
        mean, deviation = distribution.mean_and_deviation()
        # The chances that the parameter is at most the null, and at least the null.
        if rule.method == "normal":
            z = _ratio(value - (2 * centre - mean), deviation)
            tails = np.array([ndtr(z), ndtr(-z)])
        elif rule.method == "basic":
            tails = distribution.tails(2 * centre - value, evidence.epsilon)[::-1]
        elif rule.method == "studentized":
            pivots, unit = evidence.pivots(replicates, outputs, deviation, backend)
            observed = _ratio(centre - value, unit)
            tails = Distribution(pivots, backend).tails(observed, evidence.epsilon)[::-1]
        else:
            tails = distribution.tails(value, evidence.epsilon)
        if rule.method == "BCa":
            bias = ndtri(distribution.share_below(centre, evidence.epsilon))
            tails = _undo_bca(tails, bias, evidence.accelerations()[outputs], distribution.count)
        sides = {"greater": tails[0], "less": tails[1], "two-sided": 2 * tails.min(axis=0)}
        chances = np.where(distribution.count > 0, np.minimum(sides[rule.alternative], 1), np.nan)
        out[outputs] = chances[:, 0]

    in_blocks(block, replicates, runner)
    return out


def _ratio(shift: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.where(shift == 0, 0.0, shift / unit)


def _undo_bca(
    tails: np.ndarray, bias: np.ndarray, acceleration: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Return the levels that BCa would adjust to these. The upper tail mirrors the lower."""
    signs = np.array([1, -1])[:, None, None]
    shifted = ndtri(np.minimum(tails, 1 - 1e-16)) - signs * bias
    z = shifted / np.maximum(1 + signs * acceleration * shifted, 1e-9) - signs * bias
    return np.where(np.isfinite(bias + acceleration), np.maximum(ndtr(z), 1 / (count + 1)), tails)


class MaximumStatistic:
    """The distribution of the largest standardised replicate (Westfall and Young 1993)."""

    def __init__(
        self,
        replicates: Array,
        deviation: np.ndarray,
        evidence: Evidence,
        alternative: str,
        runner: Runner,
    ) -> None:
        backend, xp = runner.backend, runner.backend.xp
        self._estimate, self._alternative = evidence.estimate, alternative
        self._unit, lock = deviation.copy(), threading.Lock()
        maxima = backend.zeros(replicates.shape[1]) - np.inf
        if evidence.errors is not None:
            evidence.prepare("studentized")

        def block(outputs: slice) -> None:
            unit = deviation[outputs, None]
            if evidence.errors is None:
                pivots = evidence.scaled(replicates, outputs, backend.from_host(unit), backend)
            else:
                pivots, unit = evidence.pivots(replicates, outputs, unit, backend, _LEAST_ERROR)
            # An output that diverges says nothing about the others.
            diverges = np.isinf(deviation[outputs, None])
            self._unit[outputs] = np.where(diverges, np.inf, unit)[:, 0]
            is_left_out = xp.isnan(pivots) | backend.from_host(diverges)
            largest = xp.max(xp.where(is_left_out, -np.inf, self._signed(pivots)), axis=0)
            with lock:
                maxima[...] = xp.maximum(maxima, largest)

        in_blocks(block, replicates, runner)
        self._maxima = np.sort(backend.to_host(maxima))
        self._maxima = self._maxima[self._maxima > -np.inf]
        if not len(self._maxima):
            raise ValueError("No replicate is defined, so there is no simultaneous inference.")

    def _signed(self, pivots: Array) -> Array:
        if self._alternative == "two-sided":
            return abs(pivots)
        return pivots if self._alternative == "greater" else -pivots

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        critical = self._maxima[min(int(level * (len(self._maxima) + 1)), len(self._maxima) - 1)]
        with np.errstate(invalid="ignore"):
            margin = np.where(self._unit == 0, 0.0, critical * self._unit)
        return (
            self._estimate - np.where(self._alternative == "less", np.inf, margin),
            self._estimate + np.where(self._alternative == "greater", np.inf, margin),
        )

    def pvalues(self, null: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            observed = self._signed(_ratio(self._estimate - null, self._unit))
        count = len(self._maxima)
        beyond = count - np.searchsorted(self._maxima, observed)
        return np.where(np.isnan(observed), np.nan, (beyond + 1) / (count + 1))
