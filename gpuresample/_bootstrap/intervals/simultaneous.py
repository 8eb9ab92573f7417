"""Intervals and p-values that hold for all outputs at once."""

import threading
from typing import Self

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

    def __init__(self, inputs: IntervalInputs, rule: IntervalRule, runner: Runner) -> None:
        backend, xp = runner.backend, runner.backend.xp
        self._estimate, self._alternative = inputs.estimate, rule.alternative
        self._standard_error, lock = np.empty(len(inputs.estimate)), threading.Lock()
        errors = inputs.errors
        # Studentizing puts outputs on one footing. A pickled result of a single one can do without.
        is_studentized = errors is not None and (
            errors.is_available or len(self._standard_error) > 1
        )
        # Replicates that are not studentized need the widening that a single interval gets.
        is_widened = not is_studentized and rule.is_calibrated
        self._widening = inputs.widening_for(rule) if is_widened else None
        maxima = backend.zeros(inputs.replicates.shape[1]) - np.inf
        if is_studentized:
            inputs.standard_errors()

        def block(outputs: slice) -> None:
            standard_error = deviation = Distribution(
                inputs.replicates[outputs, :], backend
            ).mean_and_deviation()[1]
            if not is_studentized:
                pivots = inputs.scaled(outputs, backend.from_host(standard_error))
            else:
                pivots, standard_error = inputs.pivots(outputs, standard_error, LEAST_ERROR)
            # An output that diverges says nothing about the others.
            diverges = np.isinf(deviation)
            self._standard_error[outputs] = np.where(diverges, np.inf, standard_error)[:, 0]
            is_left_out = xp.isnan(pivots) | backend.from_host(diverges)
            largest = xp.max(xp.where(is_left_out, -np.inf, self._signed(pivots)), axis=0)
            with lock:
                maxima[...] = xp.maximum(maxima, largest)

        in_blocks(block, inputs.replicates, runner)
        self._maxima = backend.to_host(maxima)

    @classmethod
    def together(
        cls, rules: list[tuple[IntervalInputs, IntervalRule]], runner: Runner
    ) -> list[Self]:
        """Return one for each statistic, all with the maximum over the outputs of all."""
        parts = [cls(inputs, rule, runner) for inputs, rule in rules]
        maxima = np.sort(np.max([part._maxima for part in parts], axis=0))
        if not len(maxima := maxima[maxima > -np.inf]):
            raise ValueError("No replicate is defined, so there is no simultaneous inference.")
        for part in parts:
            part._maxima = maxima
        return parts

    def _signed(self, pivots: Array) -> Array:
        if self._alternative == "two-sided":
            return abs(pivots)
        return pivots if self._alternative == "greater" else -pivots

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        critical = self._maxima[min(int(level * (len(self._maxima) + 1)), len(self._maxima) - 1)]
        if self._widening is not None:
            critical = -self._widening.scores(ndtr(-critical))[:, 0]
        with np.errstate(invalid="ignore"):
            margin = np.where(self._standard_error == 0, 0.0, critical * self._standard_error)
        return (
            self._estimate - np.where(self._alternative == "less", np.inf, margin),
            self._estimate + np.where(self._alternative == "greater", np.inf, margin),
        )

    def pvalues(self, null: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            observed = self._signed(ratio(self._estimate - null, self._standard_error))
        if self._widening is not None:
            observed = -ndtri(self._widening.levels(-observed[:, None]))[:, 0]
        count = len(self._maxima)
        beyond = count - np.searchsorted(self._maxima, observed)
        return np.where(np.isnan(observed), np.nan, (beyond + 1) / (count + 1))
