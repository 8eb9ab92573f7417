"""Intervals and p-values that hold for all outputs at once."""

import threading

import numpy as np
from scipy.special import ndtr, ndtri

from gpuresample._backend import Array
from gpuresample._runtime import Runner

from .distribution import Distribution, in_blocks
from .inputs import LEAST_ERROR, IntervalInputs
from .pvalues import ratio
from .rules import IntervalRule


class MaximumStatistic:
    """The distribution of the largest standardised replicate (Westfall and Young 1993)."""

    def __init__(
        self, replicates: Array, inputs: IntervalInputs, rule: IntervalRule, runner: Runner
    ) -> None:
        backend, xp = runner.backend, runner.backend.xp
        self._estimate, self._alternative = inputs.estimate, rule.alternative
        self._unit, lock = np.empty(len(inputs.estimate)), threading.Lock()
        errors = inputs.errors
        # A pickle of one output may lack them, and has no others to be fair to.
        is_studentized = errors is not None and (errors.is_available or len(self._unit) > 1)
        # Replicates that are not studentized need the widening that a single interval gets.
        is_widened = not is_studentized and rule.is_calibrated
        self._widening = inputs.widening_for(rule) if is_widened else None
        maxima = backend.zeros(replicates.shape[1]) - np.inf
        if is_studentized:
            inputs.standard_errors()

        def block(outputs: slice) -> None:
            unit = deviation = Distribution(replicates[outputs, :], backend).mean_and_deviation()[1]
            if not is_studentized:
                pivots = inputs.scaled(replicates, outputs, backend.from_host(unit), backend)
            else:
                pivots, unit = inputs.pivots(replicates, outputs, unit, backend, LEAST_ERROR)
            # An output that diverges says nothing about the others.
            diverges = np.isinf(deviation)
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
        if self._widening is not None:
            critical = -self._widening.scores(ndtr(-critical))[:, 0]
        with np.errstate(invalid="ignore"):
            margin = np.where(self._unit == 0, 0.0, critical * self._unit)
        return (
            self._estimate - np.where(self._alternative == "less", np.inf, margin),
            self._estimate + np.where(self._alternative == "greater", np.inf, margin),
        )

    def pvalues(self, null: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            observed = self._signed(ratio(self._estimate - null, self._unit))
        if self._widening is not None:
            observed = -ndtri(self._widening.levels(-observed[:, None]))[:, 0]
        count = len(self._maxima)
        beyond = count - np.searchsorted(self._maxima, observed)
        return np.where(np.isnan(observed), np.nan, (beyond + 1) / (count + 1))
