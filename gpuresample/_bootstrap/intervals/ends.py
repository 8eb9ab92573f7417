"""Confidence intervals from a bootstrap distribution, with their Monte Carlo error."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gpuresample._runtime import Runner

from .distribution import Distribution, in_blocks
from .inputs import IntervalInputs
from .rules import IntervalRule

# An output gets no interval from so few defined replicates, if most are undefined.
_HANDFUL = 100
# If a larger share of replicates is undefined, the statistic rests on two units or one: a resample
# misses two given units 13% of the time, and three 5%.
_TWO_UNITS = 0.08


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
    #: 1 where an end is infinite because the data cannot support one.
    is_unsupported: np.ndarray
    #: 1 where the ends are NaN because too few replicates are defined.
    is_lost: np.ndarray


def has_too_few(
    count: np.ndarray, total: int, inputs: IntervalInputs, rule: IntervalRule
) -> np.ndarray:
    """Tell which outputs have so many undefined replicates that the rest are no fair sample."""
    if not rule.is_calibrated:
        return count < min(total / 2, _HANDFUL)
    chance = total * _TWO_UNITS + 2 * (total * _TWO_UNITS) ** 0.5
    return total - count > (min(chance, total / 2) if inputs.fails_by_structure else total / 2)


def shows_no_spread(
    distribution: Distribution, inputs: IntervalInputs, outputs: slice, rule: IntervalRule
) -> np.ndarray:
    """Tell on which sides the replicates do not vary. That bounds a quantile, but nothing else.

    The user's function may be an extreme, such as a maximum, which no resample can go beyond. So
    its replicates must pass the estimate, and not only reach it.
    """
    is_flat = distribution.minimum == distribution.maximum
    if not inputs.fails_by_structure:
        farthest = np.hstack([distribution.minimum, distribution.maximum])
        centre = inputs.estimate[outputs, None]
        is_flat = is_flat | np.isclose(farthest, centre, 8 * inputs.epsilon, 0)
    return is_flat & (rule.method != "binomial")


def summarise(inputs: IntervalInputs, rule: IntervalRule, runner: Runner) -> Summary:
    """Summarise (outputs, B) replicates."""
    backend, (n_outputs, total) = runner.backend, inputs.replicates.shape
    table = np.zeros((n_outputs, len(Summary._fields)))
    inputs.prepare(rule)

    def summarise_block(outputs: slice) -> None:
        centre = inputs.estimate[outputs, None]
        distribution = Distribution(
            inputs.replicates[outputs, :], backend, runner if n_outputs == 1 else None
        )
        mean, deviation = distribution.mean_and_deviation()
        is_constant = distribution.minimum == distribution.maximum
        is_fallback = np.zeros_like(is_constant)
        if rule.method == "normal":
            ends, errors = _normal(rule.levels, 2 * centre - mean, deviation, distribution.count)
        elif rule.method == "basic":
            ends, errors = _percentile(distribution, rule.levels[:, ::-1])
            ends = 2 * centre - ends
        elif rule.method == "studentized":
            pivots, standard_error = inputs.pivots(outputs, deviation)
            found = _percentile(Distribution(pivots, backend), rule.levels[:, ::-1])
            shifts, errors = (
                np.where(standard_error == 0, 0.0, standard_error * part) for part in found
            )
            ends = centre - shifts
        elif rule.is_radial:
            radii = inputs.radii(rule, outputs, deviation)
            ends, errors = _radial(radii, centre, rule.levels[0, 1])
        else:
            ends, errors, is_fallback = read_off(distribution, inputs, outputs, rule)

        is_unsupported = np.zeros(ends.shape, bool)
        if rule.method == "restricted":
            is_unsupported = np.isinf(ends)
        if rule.is_calibrated:
            is_unsupported |= shows_no_spread(distribution, inputs, outputs, rule)
            if (least := inputs.least_tails(outputs)) is not None:
                is_unsupported |= least > rule.levels[0, 0]
            ends = np.where(is_unsupported, [-np.inf, np.inf], ends)
            ends = np.minimum(np.maximum(ends, inputs.bounds[0]), inputs.bounds[1])
            errors[is_unsupported] = 0.0
        is_lost = has_too_few(distribution.count, total, inputs, rule)
        ends[is_lost[:, 0]] = errors[is_lost[:, 0]] = np.nan
        if rule.alternative != "two-sided":
            side, limit = (0, -np.inf) if rule.alternative == "less" else (1, np.inf)
            ends[:, side], errors[:, side], is_unsupported[:, side] = limit, 0.0, False
        fields = [ends, errors.max(axis=1, keepdims=True), deviation, mean - centre]
        fields += [total - distribution.count, is_constant, is_fallback & ~is_constant & ~is_lost]
        fields += [is_unsupported.any(axis=1, keepdims=True) & ~is_lost, is_lost]
        table[outputs] = np.concatenate(fields, axis=1)

    in_blocks(summarise_block, inputs.replicates, runner)
    return Summary(*table.T)


def read_off(
    distribution: Distribution,
    inputs: IntervalInputs,
    outputs: slice,
    rule: IntervalRule,
    scores: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ends that are quantiles of the replicates, their errors, and where BCa is undefined.

    ``scores`` are the ends' normal scores, if they are not those of the rule's widened levels.
    """
    centre, levels, variance = inputs.estimate[outputs, None], rule.levels, None
    is_fallback, stretch = np.zeros(centre.shape, bool), None
    if rule.is_calibrated:
        widening = inputs.widening_for(rule).of(outputs)
        scores = widening.scores(levels) if scores is None else scores
        stretch = np.maximum(np.abs(scores) / widening.reach, 1)
        levels = ndtr(scores / stretch)
    if rule.is_bca:
        below = distribution.share_below(centre, inputs.epsilon)
        levels, variance, is_fallback = _bca(levels, below, inputs.accelerations()[outputs])
    if rule.method == "binomial":
        levels = _mirrored(inputs.quantile_ranks().of(outputs).to_shares(_mirrored(levels)))
    if rule.is_calibrated:
        # Replicate k of B stands for the level k / (B + 1), not NumPy's (k - 1) / (B - 1).
        count = distribution.count
        levels = np.minimum(np.maximum(levels * (count + 1) - 1, 0) / np.maximum(count - 1, 1), 1)
    ends, errors = _percentile(distribution, levels, variance)
    if stretch is not None:
        is_stretched = (stretch > 1) & np.isfinite(centre)
        ends = np.where(is_stretched, centre + (ends - centre) * stretch, ends)
        errors = errors * stretch
    return ends, errors, is_fallback


def _mirrored(levels: np.ndarray) -> np.ndarray:
    """Turn the levels of two ends into the chances beyond each, or back."""
    return np.abs(levels - [0, 1])


def _radial(
    radii: tuple[Distribution, Distribution], centre: np.ndarray, upper_level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Go down and up by a quantile of the radii. One end misses half as often as either does."""
    level = np.array([[2 * upper_level - 1]])
    found = [_percentile(side, np.abs(level)) for side in radii]
    lengths, errors = map(np.hstack, zip(*found, strict=True))
    # A one-sided level below a half puts each end on the other's side.
    order = slice(None, None, 1 if level >= 0 else -1)
    return (centre + lengths * [-1, 1])[:, order], errors[:, order]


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
    k = levels.shape[1]
    ends, before, after = values[:, :k], values[:, k : 2 * k], values[:, 2 * k :]
    return ends, np.where(after == before, 0.0, (after - before) * step / (upper - lower))


def _bca(
    levels: np.ndarray, below: np.ndarray, acceleration: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adjust the levels by Efron and Tibshirani's (1993) eq. 14.10, where that is defined."""
    bias = ndtri(below)
    undefined = ~np.isfinite(bias + acceleration)
    # Levels of exactly 0 and 1, as a p-value of many rows asks for, have no finite normal score.
    shifted = bias + ndtri(np.clip(levels, 1e-300, 1 - 1e-16))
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
