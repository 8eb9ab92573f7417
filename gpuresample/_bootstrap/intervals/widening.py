"""How much wider than the bootstrap distribution an interval must be to hold its level.

The bootstrap of k units understates a variance by the factor (k - 1) / k, and takes that variance
as known, where a t interval does not. An expanded interval (Hesterberg 2015) makes up for both by
reading the distribution further out.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from gpuresample._statistics.plan import Plan

from ..replicates.jackknife import Influence

# Heavy tails lower the degrees of freedom only to this. Otherwise one outlier would leave two.
_FEWEST_FOR_TAILS = 7
# The bootstrap mean of k units is near normal up to this share of sqrt(k) standard errors.
_REACH = 0.9
_FEWEST_BLOCKS = 4
_MAX_AUTOCORRELATION = 0.97


class Widening(NamedTuple):
    """Arrays have a row for each output."""

    #: The true standard error over the replicates' deviation.
    factor: np.ndarray
    degrees_of_freedom: np.ndarray
    #: Beyond this normal score the distribution of few units ends too soon, and is extrapolated.
    reach: np.ndarray

    def of(self, outputs: slice) -> "Widening":
        return Widening(self.factor[outputs], self.degrees_of_freedom[outputs], self.reach[outputs])

    def scores(self, levels: np.ndarray) -> np.ndarray:
        """Return the normal scores at which to read the distribution for these levels."""
        return self.factor * stdtrit(self.degrees_of_freedom, levels)

    def levels(self, scores: np.ndarray) -> np.ndarray:
        return stdtr(self.degrees_of_freedom, scores / self.factor)


def no_widening(n_outputs: int) -> Widening:
    ones = np.ones((n_outputs, 1))
    return Widening(ones, np.inf * ones, np.inf * ones)


def by_counts(plans: list[Plan], n_outputs: int, shortfall: Any = 1.0) -> Widening:
    """Widen by the number of units alone. Of several samples, the smallest counts."""
    factor = max(_variance_factor(plan) * _singleton_factor(plan) for plan in plans) ** 0.5
    degrees = min(plan.degrees_of_freedom for plan in plans)
    rows = np.ones((n_outputs, 1))
    return Widening(factor * shortfall * rows, degrees * rows, _reach(degrees * rows))


def by_influence(plans: list[Plan], influences: list[Influence]) -> Widening:
    """Weigh samples and strata by their shares of the variance, as Welch's test does."""
    drawn, true, scatter, excess, cap = np.zeros((5, len(influences[0].squares)))
    with np.errstate(all="ignore"):
        for plan, own in zip(plans, influences, strict=True):
            share, part, part_scatter = own.drawn, own.unbiased, own.scatter
            degrees: Any = plan.degrees_of_freedom
            if plan.block_length is not None:
                rho = np.clip(own.autocorrelation, 0, _MAX_AUTOCORRELATION)
                share = share * _seen_by_blocks(plan, rho, plan.n / own.length)
                part = own.drawn * (1 + rho) / (1 - rho) * _variance_factor(plan)
                # The autocorrelation is itself estimated, from fewer values the stronger it is.
                degrees = np.clip(own.length * (1 - rho) / 2, 1, degrees)
                part_scatter = part**2 / (degrees + 2)
            drawn += share
            true += part * _singleton_factor(plan)
            scatter += part_scatter * _singleton_factor(plan) ** 2
            excess += own.excess
            cap += degrees
        # Welch's (1947) form, which allows for the noise in each part, as small strata need.
        welch = np.minimum(np.maximum(true**2 / scatter - 2, 1), cap)
        # A variance from heavy tails is less certain still.
        squares = sum(own.drawn for own in influences)
        degrees = 2 / (2 / welch + np.maximum(excess, 0) / squares**2)
        degrees = np.maximum(degrees, np.minimum(welch, _FEWEST_FOR_TAILS))
        factor = np.sqrt(true / drawn)
    if not (is_known := np.isfinite(factor + degrees)).all():
        plain = by_counts(plans, 1)
        factor[~is_known], degrees[~is_known] = plain.factor[0], plain.degrees_of_freedom[0]
        welch[~is_known] = plain.degrees_of_freedom[0]
    return Widening(factor[:, None], degrees[:, None], _reach(welch[:, None]))


def _reach(degrees_of_freedom: np.ndarray) -> np.ndarray:
    return _REACH * np.sqrt(degrees_of_freedom + 1)


def _variance_factor(plan: Plan) -> float:
    if plan.block_length is not None:
        # Geometric blocks take in twice the span of rows that fixed ones do.
        span = plan.block_length * (2 if plan.has_geometric_blocks else 1)
        return 1 / max(1 - span / plan.n, 1 / _FEWEST_BLOCKS)
    n = plan.n_units - plan.n_singletons
    return (n + plan.scheme._extra_units) / plan.degrees_of_freedom


def _singleton_factor(plan: Plan) -> float:
    """A stratum of one unit shows no spread, so it is taken to vary as the average unit does."""
    return plan.n_units / (plan.n_units - plan.n_singletons)


def _seen_by_blocks(plan: Plan, rho: np.ndarray, step: float) -> np.ndarray:
    """Return the blocks' variance over single draws', for an AR(1) that steps by so many rows."""
    assert plan.block_length is not None
    length = max(plan.block_length / step, 1)
    if plan.has_geometric_blocks:
        kept = rho * (1 - 1 / length)
        return (1 + kept) / (1 - kept)
    return (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**length) / (length * (1 - rho) ** 2)


def why_no_interval(plan: Plan) -> str:
    """Say why a sample's resamples cannot show how much a statistic varies, if they cannot."""
    if 2 * plan.n_singletons > plan.n_units:
        return (
            f"{plan.n_singletons:,} of {plan.n_units:,} rows or clusters are alone in their "
            "stratum, and never vary. Use coarser strata."
        )
    if plan.block_length is not None and plan.n < _FEWEST_BLOCKS * plan.block_length:
        return (
            f"The series of {plan.n:,} rows holds fewer than {_FEWEST_BLOCKS} blocks, so every "
            "resample is much like it. Use shorter blocks, or leave the length out."
        )
    return ""
