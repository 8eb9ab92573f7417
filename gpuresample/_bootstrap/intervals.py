"""Confidence intervals from a bootstrap distribution, with their Monte Carlo error."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from .._backend import Array
from .._inputs.options import fraction, one_of
from .._runtime import Runner
from .distribution import Distribution, in_blocks
from .evidence import Evidence

METHODS = ("BCa", "percentile", "basic", "normal", "studentized")
ALTERNATIVES = ("two-sided", "less", "greater")


@dataclass(frozen=True)
class IntervalRule:
    method: str
    confidence_level: float
    alternative: str

    @classmethod
    def checked(cls, method: Any, confidence_level: Any, alternative: Any) -> "IntervalRule":
        return cls(
            "BCa" if method is None else one_of(method, "method", METHODS),
            fraction(confidence_level, "confidence_level"),
            one_of(alternative, "alternative", ALTERNATIVES),
        )

    @property
    def levels(self) -> np.ndarray:
        """The probabilities of the lower and the upper end, as one row."""
        tail = (1 - self.confidence_level) / (2 if self.alternative == "two-sided" else 1)
        return np.array([[tail, 1 - tail]])


class Summary(NamedTuple):
    """Host arrays with one element per output."""

    low: np.ndarray
    high: np.ndarray
    monte_carlo_error: np.ndarray
    standard_error: np.ndarray
    bias: np.ndarray
    n_undefined: np.ndarray
    #: 1 where all defined replicates are equal.
    is_constant: np.ndarray
    #: 1 where BCa is undefined, and the interval is the percentile one.
    is_fallback: np.ndarray


def summarise(replicates: Array, evidence: Evidence, rule: IntervalRule, runner: Runner) -> Summary:
    """Summarise (outputs, B) replicates."""
    backend, (n_outputs, total) = runner.backend, replicates.shape
    table = np.zeros((n_outputs, len(Summary._fields)))
    evidence.prepare(rule.method)

    def summarise_block(outputs: slice) -> None:
        centre = evidence.estimate[outputs, None]
        distribution = Distribution(
            replicates[outputs, :], backend, runner if n_outputs == 1 else None
        )
        mean, deviation = distribution.mean_and_deviation()
        is_constant = distribution.minimum == distribution.maximum
        is_fallback = np.zeros_like(is_constant)
        if rule.method == "normal":
            ends, errors = _normal(rule.levels, 2 * centre - mean, deviation, distribution.count)
        elif rule.method == "BCa":
            below = distribution.share_below(centre, evidence.epsilon)
            accelerations = evidence.accelerations()[outputs]
            levels, variance, is_fallback = _bca(rule.levels, below, accelerations)
            ends, errors = _percentile(distribution, levels, variance)
        elif rule.method == "studentized":
            pivots, unit = evidence.pivots(replicates, outputs, deviation, backend)
            found = _percentile(Distribution(pivots, backend), rule.levels)
            shifts, errors = (np.where(unit == 0, 0.0, unit * part[:, ::-1]) for part in found)
            ends = centre - shifts
        else:
            ends, errors = _percentile(distribution, rule.levels)
        if rule.method == "basic":
            ends, errors = 2 * centre - ends[:, ::-1], errors[:, ::-1].copy()
        if rule.alternative != "two-sided":
            side, limit = (0, -np.inf) if rule.alternative == "less" else (1, np.inf)
            ends[:, side], errors[:, side] = limit, 0.0
        fields = [ends, errors.max(axis=1, keepdims=True), deviation, mean - centre]
        fields += [total - distribution.count, is_constant, is_fallback & ~is_constant]
        table[outputs] = np.concatenate(fields, axis=1)

    in_blocks(summarise_block, replicates, runner)
    return Summary(*table.T)


def _percentile(
    distribution: Distribution, levels: np.ndarray, variance: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles and their standard errors, given the variance of one replicate's rank."""
    variance = levels * (1 - levels) if variance is None else variance
    step = np.sqrt(variance / np.maximum(distribution.count, 1))
    # At least one order statistic, or an end at the extreme would seem exact.
    step = np.maximum(step, 1 / np.maximum(distribution.count, 1))
    lower, upper = np.maximum(levels - step, 0), np.minimum(levels + step, 1)
    values = distribution.quantiles(np.concatenate([levels + 0 * step, lower, upper], axis=1))
    ends, before, after = values[:, :2], values[:, 2:4], values[:, 4:]
    return ends, np.where(after == before, 0.0, (after - before) * step / (upper - lower))


def _bca(
    levels: np.ndarray, below: np.ndarray, acceleration: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adjust the levels by Efron and Tibshirani's (1993) eq. 14.10, where that is defined."""
    bias = ndtri(below)
    undefined = ~np.isfinite(bias + acceleration)
    shifted = bias + ndtri(levels)
    # Past the pole the formula would turn round; its limit there is the extreme replicate.
    stretch = 1 / np.maximum(1 - acceleration * shifted, 1e-9)
    z = bias + shifted * stretch
    adjusted = np.where(undefined, levels, ndtr(z))
    # The bias is estimated from the same replicates, which adds to the error (delta method).
    slope = np.where(undefined, 0.0, np.exp((bias * bias - z * z) / 2) * (1 + stretch * stretch))
    share = np.where(undefined, 0.0, below)
    covariance = np.minimum(adjusted, share) - adjusted * share
    variance = adjusted * (1 - adjusted) + slope * (slope * share * (1 - share) - 2 * covariance)
    return adjusted, np.maximum(variance, 0.0), undefined


def _normal(
    levels: np.ndarray, centre: np.ndarray, deviation: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    z = ndtri(levels)
    ends = np.where(np.isinf(deviation), 0.0, centre) + z * deviation
    return ends, deviation * np.sqrt(1 / count + z * z / (2 * (count - 1)))
