"""Many logistic regressions on one design at once: they share each pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, Rows

from .blocks import add_lists, block_rows, reduce_blocks
from .design import Design

#: A fit ends at this step size, which is about the change of a typical row's log odds.
TOLERANCE = 1e-8
_MAX_NEWTON_STEPS = 200
_MAX_QUASI_NEWTON_STEPS = 40


@dataclass(frozen=True)
class Problems:
    """Fits that differ in their penalty, and in their rows' weights: by fold, or by resample."""

    penalties: np.ndarray  # (problems, inputs), on each squared coefficient
    cells: np.ndarray  # (problems,); each one's fold or resample; all -1 if there is none

    def __getitem__(self, which: Any) -> "Problems":
        return Problems(self.penalties[which], self.cells[which])


class Likelihood:
    """The penalised negative log likelihood, over whitened parameters.

    Two classes have one log odds. More have one less than their number: orthonormal contrasts,
    since the optimum's coefficients sum to zero over the classes.
    """

    def __init__(
        self, design: Design, rows: Rows, codes: Array, n_classes: int, directions: np.ndarray
    ) -> None:
        self._design, self._rows, self._codes, self._directions = design, rows, codes, directions
        self._backend, self._xp = design.backend, design.backend.xp
        self._is_binary = n_classes == 2
        centring = np.eye(n_classes)[:, 1:] - 1 / n_classes
        self._contrasts = np.ones((1, 1)) if self._is_binary else np.linalg.qr(centring).Q
        self._classes = self._backend.arange(int(self._is_binary), n_classes)[:, None]
        self.size = (n_classes - 1) * directions.shape[1]
        #: The weight of a typical row.
        self.typical_weight = 1.0
        if design.weights is not None:
            self.typical_weight = float(
                self._xp.mean(self._backend.take_rows(design.weights, rows))
            )
        #: About the curvature at zero, in every whitened direction.
        self.first_curvature = (
            len(rows) * self.typical_weight / (4 if self._is_binary else n_classes)
        )
        #: Given problems' cells on the device and some rows, their (problems, rows) weights.
        self.cell_weights: Any = None

    def coefficients(self, parameters: np.ndarray) -> np.ndarray:
        """Return (problems, logits, inputs)."""
        shaped = parameters.reshape(len(parameters), self._contrasts.shape[1], -1)
        return self._contrasts @ shaped @ self._directions.T

    def gradient(self, problems: Problems, parameters: np.ndarray) -> np.ndarray:
        return self._evaluate(problems, parameters, second_order=False)[0]

    def expansion(self, problems: Problems, parameters: np.ndarray) -> list[np.ndarray]:
        """Return the gradients, the losses and the Hessians."""
        return self._evaluate(problems, parameters, second_order=True)

    def penalty_hessians(self, problems: Problems) -> np.ndarray:
        within = self._directions.T @ (problems.penalties[:, :, None] * self._directions)
        return np.kron(np.eye(self._contrasts.shape[1]), within)

    def _evaluate(
        self, problems: Problems, parameters: np.ndarray, *, second_order: bool
    ) -> list[np.ndarray]:
        backend, xp, design = self._backend, self._xp, self._design
        coefficients = self.coefficients(parameters)
        count, n_logits, n_inputs = coefficients.shape
        negated = backend.from_host(-coefficients.reshape(-1, n_inputs))
        cells = backend.from_host(problems.cells)
        has_cells = (problems.cells >= 0).any()
        directions, contrasts = map(backend.from_host, (self._directions, self._contrasts))

        def block_sums(rows: Rows) -> list[Array]:
            block = design.block(rows)
            costs = xp.reshape(negated @ block.mT, (count, n_logits, -1))  # minus the logits
            observed = xp.astype(backend.take_rows(self._codes, rows) == self._classes, xp.float64)
            weights = None if design.weights is None else backend.take_rows(design.weights, rows).mT
            if has_cells:
                own = self.cell_weights(cells, rows)[:, None, :]
                weights = own if weights is None else weights * own
            chances, losses = self._link(costs, observed, with_losses=second_order)
            residuals = chances - observed
            if weights is not None:
                residuals *= weights
            sums = [xp.reshape(residuals, (count * n_logits, -1)) @ block]
            if second_order:
                weights = 1.0 if weights is None else weights
                sums.append(xp.sum(losses * weights, axis=(1, 2)))
                sums.append(self._curvature(block @ directions, chances, weights, contrasts))
            return sums

        cells_per_row = n_inputs + count * (self.size if second_order else 2 * n_logits)
        (sums,) = reduce_blocks(
            design.runner,
            [self._rows],
            block_rows(backend, cells_per_row),
            block_sums,
            add_lists,
        )
        slopes, *rest = map(backend.to_host, sums)
        pull = problems.penalties[:, None, :] * coefficients
        gradients = self._contrasts.T @ (slopes.reshape(pull.shape) + pull) @ self._directions
        if not second_order:
            return [gradients.reshape(count, -1)]
        losses = rest[0] + (pull * coefficients).sum(axis=(1, 2)) / 2
        hessians = np.triu(rest[1]) + np.triu(rest[1], 1).mT + self.penalty_hessians(problems)
        return [gradients.reshape(count, -1), losses, hessians]

    def _link(self, costs: Array, observed: Array, *, with_losses: bool) -> tuple[Array, Any]:
        """Return the probabilities and, if asked, each row's loss."""
        xp = self._xp
        if self._is_binary:
            odds = xp.exp(costs)
            odds += 1.0
            if not with_losses:
                return 1 / odds, None
            margins = costs * (2 * observed - 1)
            return 1 / odds, xp.maximum(margins, 0.0) + xp.log1p(xp.exp(-xp.abs(margins)))
        logits = xp.min(costs, axis=1, keepdims=True) - costs
        powers = xp.exp(logits)
        total = xp.sum(powers, axis=1, keepdims=True)
        if not with_losses:
            return powers / total, None
        return powers / total, xp.log(total) - xp.sum(logits * observed, axis=1, keepdims=True)

    def _curvature(self, whitened: Array, chances: Array, weights: Any, contrasts: Array) -> Array:
        """Return the upper triangles of a block's Hessians."""
        xp, count = self._xp, chances.shape[0]
        if self._is_binary:
            scaled = whitened * xp.sqrt(chances * (1 - chances) * weights).mT
            return scaled.mT @ scaled
        n_rows, width = whitened.shape
        means, columns = contrasts.mT @ chances, self._backend.contiguous(whitened.mT)
        hessians = self._backend.zeros((count, self.size, self.size))
        for first in range(contrasts.shape[1]):
            products = (contrasts[:, first:] * contrasts[:, first : first + 1]).mT @ chances
            covariances = (
                products - means[:, first:, :] * means[:, first : first + 1, :]
            ) * weights
            scaled = xp.reshape(covariances[:, :, None, :] * columns, (-1, n_rows))
            strip = xp.reshape(scaled @ whitened, (count, -1, width))
            hessians[:, first * width : (first + 1) * width, first * width :] = strip.mT
        return hessians


def _regular(hessians: np.ndarray) -> np.ndarray:
    """Add a tiny ridge, so that a direction with no curvature does not make a solve fail."""
    lift = 1e-15 * np.trace(hessians, axis1=1, axis2=2) + 1e-200
    return hessians + lift[:, None, None] * np.eye(hessians.shape[1])


def inverted(hessians: np.ndarray) -> np.ndarray:
    return np.linalg.inv(_regular(hessians))


def newton(
    likelihood: Likelihood, problems: Problems, start: np.ndarray, tolerance: float = TOLERANCE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take damped Newton steps; return the parameters, whether each has an optimum, and Hessians.

    Without an optimum (separable classes) the parameters stop where the loss no longer moves.
    """
    parameters, steps = start.copy(), np.zeros_like(start)
    losses, converged = np.full(len(start), np.inf), np.zeros(len(start), bool)
    hessians = np.empty((len(start), likelihood.size, likelihood.size))
    is_penalised: Any = problems.penalties.any(axis=1)
    active = np.arange(len(start))
    for _ in range(_MAX_NEWTON_STEPS):
        gradient, loss, hessian = likelihood.expansion(
            problems[active], (parameters + steps)[active]
        )
        fell = loss <= losses[active] * (1 + 1e-10)
        steps[active[~fell]] /= 2
        moved, gradient, loss = active[fell], gradient[fell], loss[fell]
        parameters[moved] += steps[moved]
        losses[moved], hessians[moved] = loss, hessian[fell]
        steps[moved] = -np.linalg.solve(_regular(hessian[fell]), gradient[..., None])[..., 0]

        length = np.abs(steps[active]).max(axis=1)
        is_done = length < tolerance
        is_done[fell] |= -(gradient * steps[moved]).sum(axis=1) < 1e-13 * loss
        is_done[fell] |= ~is_penalised[moved] & (loss < 1e-10 * likelihood.typical_weight)
        converged[active] = is_done & (is_penalised[active] | (length < max(tolerance, 1e-4)))
        active = active[~is_done]
        if not len(active):
            break
    return parameters + steps * converged[:, None], converged, hessians


def quasi_newton(
    likelihood: Likelihood,
    problems: Problems,
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    tolerance: float = TOLERANCE,
) -> tuple[np.ndarray, np.ndarray]:
    """Polish good starts by BFGS, which needs no Hessians; also return which ones converged.

    ``precondition`` multiplies (problems, parameters) by approximate inverse Hessians. A problem
    whose steps do not shrink is given up, and keeps its start.
    """
    parameters, gradients = start.copy(), likelihood.gradient(problems, start)
    is_active, converged = np.ones(len(start), bool), np.zeros(len(start), bool)
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    longest = np.full(len(start), np.inf)
    for _ in range(_MAX_QUASI_NEWTON_STEPS):
        steps, shares = -gradients, []
        for moves, changes, factors in reversed(history):
            shares.append(factors * (moves * steps).sum(axis=1, keepdims=True))
            steps = steps - shares[-1] * changes
        steps = precondition(steps)
        for (moves, changes, factors), share in zip(history, reversed(shares), strict=True):
            steps = steps + moves * (share - factors * (changes * steps).sum(axis=1, keepdims=True))

        length = np.abs(steps).max(axis=1)
        longest = longest if history else 4 * length
        is_active &= length <= longest
        steps[~is_active] = 0
        parameters += steps
        converged |= is_active & (length < tolerance)
        is_active &= ~converged
        if not is_active.any():
            break
        changes = np.zeros_like(gradients)
        changes[is_active] = likelihood.gradient(problems[is_active], parameters[is_active])
        changes[is_active] -= gradients[is_active]
        gradients = gradients + changes
        curvature = (steps * changes).sum(axis=1, keepdims=True)
        history.append((steps, changes, (curvature > 0) / np.where(curvature > 0, curvature, 1.0)))
    return np.where(converged[:, None], parameters, start), converged
