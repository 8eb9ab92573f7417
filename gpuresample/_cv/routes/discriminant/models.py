"""A normal distribution for each class, and its logits with or without each row's own part."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from gpuresample._backend import Array, Backend
from gpuresample._linalg.design import lengths_of

from ..base import NoRouteError

# scikit-learn drops or refuses a direction whose variance is under its `tol`. We keep well clear.
_MARGIN = 4
# Without a row, at least this share of the variance must be left in its direction.
_MIN_COMPLEMENT = 1e-3
_LEAST_VARIANCE = 1e-8
# A smaller variance of standardised features is the rounding of their cross-products.
_NULL = 1e-13


class Assumptions(NamedTuple):
    kind: Any
    priors: tuple[float, ...] | None
    tol: float

    @property
    def is_linear(self) -> bool:
        return self.kind is LinearDiscriminantAnalysis


class ClassMoments(NamedTuple):
    """Of each class's training rows, on the host."""

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray


@cache
def _lost_degrees(kind: Any) -> int:
    """Find whether a class's scatter is divided by n or by n - 1, as older releases have it."""
    model = kind().fit([[-1.0], [1.0], [3.0], [5.0]], [0, 0, 1, 1])
    logit = model.decision_function([[3.0]])[0]  # 4 over the variance
    return round(4 / logit) - 1


@dataclass
class _Normal:
    """A covariance as the map that whitens it, and the logarithm of its determinant."""

    whitener: Array
    log_determinant: float
    #: The share of its variance that a direction can lose and still be of use.
    room: float

    @classmethod
    def of(cls, matrix: np.ndarray, least: float, is_relative: bool, backend: Backend) -> "_Normal":
        lengths = lengths_of(np.diagonal(matrix))
        squares, vectors = np.linalg.eigh(matrix / lengths / lengths[:, None])
        # LDA ignores directions with no variance, such as a constant or a full set of dummies.
        n_null = int((squares < min(_NULL, least / _MARGIN)).sum()) if is_relative else 0
        squares, vectors = squares[n_null:], vectors[:, n_null:]
        room = squares[0] / _LEAST_VARIANCE if len(squares) else 0
        if room > 1:
            whitener = vectors / np.sqrt(squares) / lengths[:, None]
            smallest = squares[0] if is_relative else np.linalg.norm(whitener, 2) ** -2
            room = min(room, smallest / (_MARGIN * least) if least else room)
        if not room > 1:
            raise NoRouteError("a class's covariance is singular, or nearly")
        log_determinant = np.log(squares).sum() + 2 * np.log(lengths).sum()
        # What it ignores depends on the scales, and so on every row: that leaves no room.
        room = 0.5 if n_null else room
        return cls(backend.from_host(whitener), float(log_determinant), float(room))


class Discriminant:
    """The model of some moments. ``shrinkage`` is ``reg_param``."""

    def __init__(
        self, moments: ClassMoments, settings: Assumptions, shrinkage: float, backend: Backend
    ) -> None:
        self._moments, self._settings, self._shrinkage = moments, settings, shrinkage
        self._backend, self._means = backend, backend.from_host(moments.means)
        self._degrees = moments.counts - _lost_degrees(settings.kind)
        if (moments.counts < 2 + (not settings.is_linear) * (moments.means.shape[1] - 1)).any():
            raise NoRouteError("a training set has too few rows of some class")
        self._priors = moments.counts / moments.counts.sum()
        if settings.priors is not None:
            self._priors = np.array(settings.priors)

    def _normal(self, code: int, n_less: int = 0) -> _Normal:
        """Return a class's covariance, divided as if there were so many rows less."""
        scatters, tol, backend = self._moments.scatters, self._settings.tol, self._backend
        if self._settings.is_linear:
            matrix = scatters.sum(axis=0) / (self._degrees.sum() - n_less)
            return _Normal.of(matrix, tol**2, True, backend)
        matrix = (1 - self._shrinkage) * scatters[code] / (self._degrees[code] - n_less)
        return _Normal.of(matrix + self._shrinkage * np.eye(len(matrix)), tol, False, backend)

    def _distances(self, features: Array, code: int, normal: _Normal) -> Array:
        white = (features - self._means[code, :]) @ normal.whitener
        return self._backend.xp.vecdot(white, white)

    def logits(self) -> Any:
        """Return a function from features to (rows, classes) logits, with scikit-learn's origin."""
        xp, log_priors = self._backend.xp, self._backend.from_host(np.log(self._priors))
        if self._settings.is_linear:
            centre = self._backend.from_host(self._priors) @ self._means
            whitener = self._normal(0).whitener
            means = (self._means - centre) @ whitener
            slopes, offsets = whitener @ means.mT, log_priors - xp.vecdot(means, means) / 2
            return lambda features: (features - centre) @ slopes + offsets
        normals = list(map(self._normal, range(len(self._priors))))

        def quadratic(features: Array) -> Array:
            costs = [
                self._distances(features, code, normal) + normal.log_determinant
                for code, normal in enumerate(normals)
            ]
            return log_priors - xp.stack(costs, axis=1) / 2

        return quadratic

    def held_out_logits(self, own: int) -> Any:
        """The same for training rows of one class, each without itself; NaN where that is unsafe.

        Without a row u away from its class's mean, the scatter falls by u u' n / (n - 1), so the
        inverse covariance follows by the formula of Sherman and Morrison.
        """
        backend, xp, (counts, _, _) = self._backend, self._backend.xp, self._moments
        is_own, stretch = np.arange(len(counts)) == own, float(counts[own] / (counts[own] - 1))
        priors = (counts - is_own) / (counts.sum() - 1)
        priors = priors if self._settings.priors is None else self._priors
        degrees = self._degrees.sum() if self._settings.is_linear else self._degrees[own]
        normal, fall = self._normal(own, 1), float((1 - self._shrinkage) * stretch / (degrees - 1))
        others = None if self._settings.is_linear else self.logits()
        flags, shares = backend.from_host(is_own), backend.from_host(priors)
        # Whitened, about the own class's mean.
        means = (self._means - self._means[own, :]) @ normal.whitener

        def logits(features: Array) -> Array:
            white = (features - self._means[own, :]) @ normal.whitener
            square = xp.vecdot(white, white)[:, None]
            complement = 1 - fall * square
            own_cost = stretch**2 * square / complement

            def cost(along: Array, squares: Array) -> Array:
                """Take the products of a row's gap from a point with the row, and with itself."""
                return squares + fall * along * along / complement

            if others is None:
                products = white @ means.mT
                costs = cost(square - products, square - 2 * products + xp.vecdot(means, means))
                centre = shares @ means
                gap = white * float(1 + priors[own] * (stretch - 1)) - centre
                origin = cost(xp.vecdot(gap, white)[:, None], xp.vecdot(gap, gap)[:, None])
                found = (origin - xp.where(flags, own_cost, costs)) / 2
            else:
                own_cost += normal.log_determinant + xp.log(complement)
                rest = others(features) - backend.from_host(np.log(self._priors))
                found = xp.where(flags, own_cost / -2, rest)
            is_safe = complement > max(_MIN_COMPLEMENT, 1 / normal.room)
            return xp.where(is_safe, found + xp.log(shares), np.nan)

        return logits
