"""Logistic fits to all rows along a path of penalties, from which the folds' fits start."""

from functools import partial
from typing import Any

import numpy as np

from .logistic import Likelihood, Problems, inverted, newton, quasi_newton

# A start needs no more accuracy than the difference between two training sets' optima.
_START_TOLERANCE = 0.05
# From so many on, a Hessian costs more than the gradient steps that can stand in for it.
_MANY_PARAMETERS = 64
_HESSIAN_BYTES = 32 << 20


class LogisticPath:
    """Fits to a loose tolerance along the penalties, as starts for fits to similar rows."""

    def __init__(
        self, likelihood: Likelihood, strengths: np.ndarray, penalty: np.ndarray, rank: int
    ) -> None:
        self.likelihood, self.rank, self._strengths = likelihood, rank, strengths
        self._starts = np.zeros((len(strengths), likelihood.size))
        self._inverses = np.empty((len(strengths), likelihood.size, likelihood.size))
        per_strength = likelihood.penalty_hessians(Problems(penalty[None], np.array([-1])))
        start, hessian, drift = self._starts[:1], np.zeros_like(per_strength), np.inf
        if likelihood.size >= _MANY_PARAMETERS:
            problem = Problems(strengths[-1] * penalty[None], np.array([-1]))
            scaled = partial(np.multiply, 1 / likelihood.first_curvature)
            start, _ = quasi_newton(likelihood, problem, start, scaled, _START_TOLERANCE / 5)
        for place in reversed(range(len(strengths))):  # the strongest penalty is the easiest
            if place + 1 < len(strengths):
                # The last Hessian predicts where the optimum moves, with no pass over the rows.
                relief = (strengths[place + 1] - strengths[place]) * per_strength
                hessian = hessian - relief
                step = (inverted(hessian) @ relief @ start[..., None])[..., 0]
                drift += (length := np.abs(step).max())
                start = start + step / max(length, 1)
            if drift > _START_TOLERANCE:
                problem = Problems(strengths[place] * penalty[None], np.array([-1]))
                start, _, hessian = newton(likelihood, problem, start, _START_TOLERANCE)
                drift = 0.0
            self._starts[place], self._inverses[place] = start[0], inverted(hessian)[0]

    def solve(
        self, penalties: np.ndarray, cells: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Fit each strength without each cell, which leaves ``shares`` of the rows.

        Return (cells, strengths, logits, inputs) coefficients, and which cells all have an optimum.
        """
        likelihood, shape = self.likelihood, (len(cells), len(self._strengths))
        scaled = self._strengths[:, None] * penalties[:, None, :]
        problems = Problems(scaled.reshape(-1, scaled.shape[-1]), np.repeat(cells, shape[1]))

        def precondition(gradients: np.ndarray) -> np.ndarray:
            by_strength = gradients.reshape(*shape, -1).swapaxes(0, 1) / shares[:, None]
            return (by_strength @ self._inverses).swapaxes(0, 1).reshape(gradients.shape)

        starts = np.tile(self._starts, (len(cells), 1))
        parameters, converged = quasi_newton(likelihood, problems, starts, precondition)
        hard, step = (
            np.flatnonzero(~converged),
            max(1, _HESSIAN_BYTES // (128 * likelihood.size**2)),
        )
        for first in range(0, len(hard), step):
            some = hard[first : first + step]
            parameters[some], converged[some], _ = newton(
                likelihood, problems[some], parameters[some]
            )
        coefficients = likelihood.coefficients(parameters)
        return coefficients.reshape(*shape, *coefficients.shape[1:]), converged.reshape(shape).all(
            axis=1
        )
