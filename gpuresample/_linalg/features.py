"""Standardised and polynomial features, computed for a block of rows when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

import numpy as np

from gpuresample._backend import Array, Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import TYPICAL_ROWS, evenly_spaced, spaced_rows, typical_values
from gpuresample._runtime import Runner

from .blocks import block_rows, reduce_blocks
from .precision import rounding_of

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Scale:
    """StandardScaler."""

    with_mean: bool = True
    with_std: bool = True


@dataclass(frozen=True)
class Centre:
    """Subtract a typical value. It is exact for large offsets, and outliers do not move it."""


@dataclass(frozen=True)
class Powers:
    """PolynomialFeatures, in its order: so a lower degree gives the leading columns."""

    degree: int
    min_degree: int = 0
    interaction_only: bool = False
    include_bias: bool = False

    def width(self, n_inputs: int) -> int:
        return self.include_bias + sum(
            comb(n_inputs if self.interaction_only else n_inputs + degree - 1, degree)
            for degree in range(max(self.min_degree, 1), self.degree + 1)
        )


@dataclass(frozen=True)
class Magnify:
    """Multiply each column by a power of two, since the squares of some would vanish."""

    exponents: tuple[int, ...]


Step = Scale | Centre | Powers | Magnify


def width_after(steps: tuple[Step, ...], n_inputs: int) -> int:
    for step in steps:
        n_inputs = step.width(n_inputs) if isinstance(step, Powers) else n_inputs
    return n_inputs


class Features:
    """The steps of a pipeline, fitted to some rows of X and to no others."""

    def __init__(self, runner: Runner, X: Array, steps: tuple[Step, ...], rows: Rows) -> None:
        self.runner, self._X = runner, X
        self.width: int = X.shape[1]
        #: Whether the features of a range of rows are X's own memory.
        self.is_view = not steps and X.dtype == runner.backend.xp.float64
        self._maps: list[Callable[[Array], Array]] = []
        #: For each scaler, rows of its means, variances and scales.
        self.scalers: list[Array] = []
        for step in steps:
            if isinstance(step, Powers):
                self._maps.append(self._expansion(step))
                self.width = step.width(self.width)
            elif isinstance(step, Scale):
                self._maps.append(self._standardiser(step, rows))
            elif isinstance(step, Magnify):
                self._maps.append(runner.backend.from_host(np.ldexp(1.0, step.exponents)).__mul__)
            else:
                self._maps.append(self._shifter(self.typical(rows)))

    def __call__(self, rows: Rows) -> Array:
        """Return the float64 features of these rows. They may be a view of X."""
        backend = self.runner.backend
        block = backend.xp.astype(backend.take_rows(self._X, rows), backend.xp.float64, copy=False)
        for apply in self._maps:
            block = apply(block)
        return block

    @cached_property
    def rounding(self) -> np.ndarray:
        """Each feature's relative error, if X came from float32."""
        sample = evenly_spaced(self._X)
        errors = rounding_of(self.runner.backend.to_host(sample).astype(np.float64))
        return errors if len(errors) == self.width else np.full(self.width, errors.max())

    def typical(self, rows: Rows) -> Array:
        spaced = spaced_rows(rows, TYPICAL_ROWS)
        return typical_values(self(spaced), self.runner.backend)

    @staticmethod
    def _shifter(centre: Array) -> Callable[[Array], Array]:
        return lambda block: block - centre

    def _standardiser(self, step: Scale, rows: Rows) -> Callable[[Array], Array]:
        backend, xp, n = self.runner.backend, self.runner.backend.xp, len(rows)
        centre = self.typical(rows)

        def sums(block_of: Rows) -> Array:
            deviations = self(block_of) - centre
            return xp.stack([xp.sum(deviations, axis=0), xp.sum(deviations * deviations, axis=0)])

        (totals,) = reduce_blocks(self.runner, [rows], block_rows(backend, 2 * self.width), sums)
        shift = totals[:1, :] / n
        mean, variance = centre + shift, totals[1:, :] / n - shift * shift
        # As in scikit-learn, a column that varies only by rounding is not blown up.
        scale = xp.sqrt(xp.where(variance > (n * EPSILON * mean) ** 2, variance, 1.0))

        self.scalers.append(xp.concat([mean, xp.maximum(variance, 0.0), scale]))

        def standardise(block: Array) -> Array:
            block = block - mean if step.with_mean else block
            return block / scale if step.with_std else block

        return standardise

    def _expansion(self, step: Powers) -> Callable[[Array], Array]:
        backend, xp = self.runner.backend, self.runner.backend.xp
        # Each monomial is one of the degree below times an input that is no earlier than its last.
        recipes, last = [], np.arange(self.width)
        for _ in range(1, step.degree):
            first = last + step.interaction_only
            parent = np.repeat(np.arange(len(last)), self.width - first)
            last = first[parent] + np.arange(len(parent)) - np.searchsorted(parent, parent)
            if len(parent):
                recipes.append((backend.from_host(parent), backend.from_host(last)))

        def expand(block: Array) -> Array:
            levels = [block]
            for parents, inputs in recipes:
                levels.append(xp.take(levels[-1], parents, axis=1) * xp.take(block, inputs, axis=1))
            bias = [xp.ones_like(block[:, :1])] * step.include_bias
            return xp.concat(bias + levels[max(step.min_degree, 1) - 1 : step.degree], axis=1)

        return expand
