"""The restricted wild bootstrap (Cameron, Gelbach and Miller 2008), for all nulls at once.

To test that a coefficient lies u standard errors from its estimate, the residuals are those of the
fit under that null. They are linear in u, so a replicate's t statistic is

    t(u) = (n0 + n1 u) / sqrt(q0 + q1 u + q2 u^2)

(Roodman et al. 2019). It counts against a rejection while |t(u)| >= |u|. Its radii are the farthest
such nulls below and above the estimate, and their quantiles are the ends of the interval.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gpuresample._backend import Array
from gpuresample._backend.kernel import Team, solo_kernel, u64
from gpuresample._runtime import Runner

from ..sums.table import TermTable
from ..sums.totals import weights_batch
from .base import TABLE_BYTES

# Equal weights give back the observed t itself, which must count in spite of rounding.
_TIE = 1 + 1e-9
# A radius of more standard errors is infinite.
_FARTHEST = 1e6
_INFINITY = np.inf
# A sum below this share of its terms is rounding.
_NOISE = 1e-12


def _shortfall(u: float, n0: float, n1: float, q0: float, q1: float, q2: float) -> float:
    """Positive where |t(u)| < u."""
    top = n0 + n1 * u
    return u * u * (q0 + u * (q1 + u * q2)) - _TIE * top * top


def _radius(n0: float, n1: float, q0: float, q1: float, q2: float) -> float:
    """Return the quartic's largest root. Newton's method from above cannot step over it."""
    low = 0.0
    high = _FARTHEST
    determinant = q0 * q2 - 0.25 * q1 * q1
    if determinant > 0:  # then |t| has a maximum, which is a near start
        start = 1.001 * ((n0 * n0 * q2 - n0 * n1 * q1 + n1 * n1 * q0) / determinant) ** 0.5
        if start < high and _shortfall(start, n0, n1, q0, q1, q2) > 0:
            high = start
    u = high
    for _ in range(200):
        value = _shortfall(u, n0, n1, q0, q1, q2)
        if value > 0:
            high = u
        else:
            low = u
        slope = u * (2 * q0 + u * (3 * q1 + 4 * u * q2)) - 2 * _TIE * n1 * (n0 + n1 * u)
        following = u - value / slope
        if not (slope > 0 and low <= following and following <= high):
            following = 0.5 * (low + high)
        step = max(following - u, u - following)
        u = following
        if step < 1e-9 * (1 + u):
            break
    return u if low < _FARTHEST else _INFINITY


@solo_kernel()
def _find_radii(
    item: int,
    team: Team,
    directions: Array,
    errors: Array,
    sums: Array,
    squares: Array,
    radii: Array,
) -> None:
    """Write one replicate's two radii for one coefficient, in standard errors."""
    k = directions.shape[0]
    j = item // radii.shape[2]
    place = u64(item - j * radii.shape[2])
    n0 = 0.0
    n1 = 0.0
    q0 = squares[0, j, place]
    q1 = 2 * squares[1, j, place]
    q2 = squares[2, j, place]
    for i in range(k):
        shift0 = sums[0, u64(i), place]
        shift1 = sums[u64(1 + j), u64(i), place]
        pull0 = sums[u64(1 + k + j), u64(i), place]
        pull1 = sums[u64(1 + 2 * k + j), u64(i), place]
        n0 += directions[u64(j), u64(i)] * shift0
        n1 += directions[u64(j), u64(i)] * shift1
        q0 += shift0 * pull0
        q1 += shift0 * pull1 + shift1 * pull0
        q2 += shift1 * pull1
    n0 /= errors[j]
    q0 = max(q0, 0.0) / (errors[j] * errors[j])
    q1 /= errors[j]
    if q2 < _NOISE * squares[2, j, place]:
        q1 = 0.0
        q2 = 0.0
    radii[0, j, place] = _radius(n0, n1, q0, q1, q2)
    radii[1, j, place] = _radius(n0, -n1, q0, -q1, q2)


class RestrictedWild:
    """Works from each unit's sums in the whitened basis.

    ``scores`` holds the (units, k) sums of row times residual, and ``products(start, stop)`` gives
    (units, k, k) sums of outer products. ``scale`` is the size of a typical residual.
    """

    def __init__(
        self,
        runner: Runner,
        scores: Array,
        products: Callable[[int, int], Array],
        to_coefficients: np.ndarray,
        scale: float,
    ) -> None:
        self._backend, xp, (n, k) = runner.backend, runner.backend.xp, scores.shape
        backend, self._products = runner.backend, products
        sizes = np.abs(to_coefficients).max(axis=1, keepdims=True)
        lengths = sizes * np.linalg.norm(to_coefficients / sizes, axis=1, keepdims=True)
        self._directions = backend.from_host(to_coefficients / lengths)
        self._scores = scores / (scale or 1.0)
        self._squares = TermTable(runner, (n, 3 * k), self._square_terms)
        errors = np.sqrt(backend.to_host(self._squares.total())[0, :k, None])
        # Where the fit itself cancels every cluster's score, the data say nothing of the error.
        is_blind = errors < 1e-9
        self._errors = backend.from_host(np.where(is_blind, 1.0, errors)[:, 0])
        self._standard_errors = backend.from_host(errors * lengths * scale)
        self._is_blind = backend.from_host(is_blind)
        self._blind_radius = np.inf if scale else 0.0

        step = backend.batch_size(cost=k**3, n_bytes=16 * k * k)
        self._outer = backend.zeros((k, k, k))
        for span in self._squares.spans(step):
            loadings = xp.permute_dims(self._loadings(*span), (1, 0, 2))
            self._outer += loadings.mT @ loadings
        self._sums = TermTable(runner, (n, k + 3 * k * k), self._terms, max_bytes=TABLE_BYTES)
        self.batch = weights_batch(self._sums)
        if self._sums.values is None:  # each batch then builds the terms anew
            self.batch = max(
                self.batch, backend.affordable(TABLE_BYTES) // (8 * (2 * n + self._sums.n_terms))
            )

    def _loadings(self, start: int, stop: int) -> Array:
        """Return (units, coefficients, k): how a shift of the fit changes each unit's score."""
        xp, k = self._backend.xp, self._directions.shape[0]
        flat = xp.reshape(self._products(start, stop), (-1, k)) @ self._directions.mT
        return xp.reshape(flat, (-1, k, k)).mT

    def _own_scores(self, start: int, stop: int, loadings: Array) -> tuple[Array, Array]:
        """Return each unit's score for each coefficient, and its change per unit of the null."""
        at_estimate = self._scores[start:stop, :] @ self._directions.mT
        return at_estimate, self._backend.xp.sum(loadings * self._directions, axis=2)

    def _square_terms(self, start: int, stop: int) -> Iterator[Array]:
        step = self._backend.batch_size(cost=1, n_bytes=16 * self._directions.size)
        spans = ((first, min(first + step, stop)) for first in range(start, stop, step))
        parts = [self._own_scores(*span, self._loadings(*span)) for span in spans]
        own0, own1 = map(self._backend.xp.concat, zip(*parts, strict=True))
        yield from (own0 * own0, own0 * own1, own1 * own1)

    def _terms(self, start: int, stop: int) -> Iterator[Array]:
        """Yield each unit's part in the shift of the fit, and in its effect on q0, q1 and q2."""
        xp, scores, loadings = (
            self._backend.xp,
            self._scores[start:stop, :],
            self._loadings(start, stop),
        )
        yield scores
        yield xp.reshape(loadings, (stop - start, -1))
        shifts = scores[None, ...], xp.permute_dims(loadings, (1, 0, 2))
        for shift, own in zip(shifts, self._own_scores(start, stop, loadings), strict=True):
            pulls = xp.permute_dims(shift @ self._outer, (1, 0, 2)) - 2 * own[..., None] * loadings
            yield xp.reshape(pulls, (stop - start, -1))

    def radii(self, weights: Array) -> Array:
        """Return (2 k, count): the coefficients' radii below their estimates, and then above."""
        backend, xp, k, count = (
            self._backend,
            self._backend.xp,
            self._errors.shape[0],
            weights.shape[0],
        )
        sums = xp.reshape(self._sums.weighted(weights), (-1, k, count))
        squares = xp.reshape(self._squares.weighted(weights * weights), (3, k, count))
        radii = backend.empty((2, k, count))
        backend.launch(_find_radii, k * count, self._directions, self._errors, sums, squares, radii)
        return xp.reshape(
            xp.where(self._is_blind, self._blind_radius, radii * self._standard_errors), (-1, count)
        )
