"""P-values, each from the interval that it inverts."""

import numpy as np
from scipy.special import ndtr, ndtri

from gpuresample._runtime import Runner

from .distribution import Distribution, in_blocks
from .ends import has_too_few, read_off, shows_no_spread
from .inputs import IntervalInputs
from .rules import IntervalRule


def pvalues(
    null: np.ndarray, inputs: IntervalInputs, rule: IntervalRule, runner: Runner
) -> np.ndarray:
    """Return, per output, the tail probability at which the rule's interval reaches the null."""
    backend, out = runner.backend, np.empty(len(null))
    inputs.prepare(rule)

    def block(outputs: slice) -> None:
        centre, value = inputs.estimate[outputs, None], null[outputs, None]
        distribution = Distribution(inputs.replicates[outputs, :], backend)
        mean, deviation = distribution.mean_and_deviation()
        # Two columns: the chances that the parameter is at most the null, and at least the null.
        if rule.method == "normal":
            tails = ndtr(ratio(value - (2 * centre - mean), deviation) * [1, -1])
        elif rule.method == "basic":
            tails = distribution.tails(2 * centre - value, inputs.epsilon)[:, ::-1]
        elif rule.method == "studentized":
            pivots, standard_error = inputs.pivots(outputs, deviation)
            observed = ratio(centre - value, standard_error)
            tails = Distribution(pivots, backend).tails(observed, inputs.epsilon)[:, ::-1]
        elif rule.is_radial:
            radii = inputs.radii(rule, outputs, deviation)
            beyond = [side.tails(abs(centre - value), inputs.epsilon)[:, 1:] for side in radii]
            tails = np.where(centre > value, beyond[0] / 2, 1 - beyond[1] / 2) * [1, -1] + [0, 1]
        else:
            tails = _undo_levels(distribution, inputs, outputs, rule, value)
        if rule.method != "normal":
            tails = np.maximum(tails, 1 / (distribution.count + 1))
        if rule.is_calibrated:
            tails = np.maximum(tails, shows_no_spread(distribution, inputs, outputs, rule))
            if (least := inputs.least_tails(outputs)) is not None:
                tails = np.maximum(tails, least)
        sides = {"greater": tails[:, 0], "less": tails[:, 1], "two-sided": 2 * tails.min(axis=1)}
        is_lost = has_too_few(distribution.count[:, 0], inputs.replicates.shape[1], inputs, rule)
        out[outputs] = np.where(is_lost, np.nan, np.minimum(sides[rule.alternative], 1))

    in_blocks(block, inputs.replicates, runner)
    return out


def _undo_levels(
    distribution: Distribution,
    inputs: IntervalInputs,
    outputs: slice,
    rule: IntervalRule,
    null: np.ndarray,
) -> np.ndarray:
    """Take the steps of `read_off` backwards, from the shares of replicates beyond the null."""
    centre, tails = inputs.estimate[outputs, None], distribution.tails(null, inputs.epsilon)
    # No quantile reaches a null that lies beyond all replicates, however the levels are adjusted.
    is_beyond = tails <= 1 / (distribution.count + 1)
    if rule.method == "binomial":
        tails = inputs.quantile_ranks().of(outputs).to_tails(tails - 1 / (distribution.count + 1))
    if rule.is_bca:
        bias = ndtri(distribution.share_below(centre, inputs.epsilon))
        tails = _undo_bca(tails, bias, inputs.accelerations()[outputs])
    tails = np.where(is_beyond, 0.0, tails)
    if not rule.is_calibrated:
        return tails
    widening, scores = inputs.widening_for(rule).of(outputs), ndtri(tails)
    if (np.abs(scores) > widening.reach).any():
        edges = read_off(distribution, inputs, outputs, rule, widening.reach * np.array([[-1, 1]]))[
            0
        ]
        edge = np.where(null < centre, edges[:, :1], edges[:, 1:])
        stretch = np.maximum(np.abs(ratio(null - centre, edge - centre)), 1)
        is_far = (np.abs(scores) > widening.reach) & np.isfinite(centre) & (null != centre)
        scores = np.where(is_far, np.sign(scores) * widening.reach * stretch, scores)
    return widening.levels(scores)


def ratio(shift: np.ndarray, standard_error: np.ndarray) -> np.ndarray:
    return np.where(shift == 0, 0.0, shift / standard_error)


def _undo_bca(tails: np.ndarray, bias: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """Return the levels that BCa would adjust to these. The upper tail mirrors the lower."""
    signs = np.array([1, -1])
    shifted = ndtri(np.minimum(tails, 1 - 1e-16)) - signs * bias
    z = shifted / np.maximum(1 + signs * acceleration * shifted, 1e-9) - signs * bias
    return np.where(np.isfinite(bias + acceleration), ndtr(z), tails)
