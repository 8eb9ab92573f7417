"""Targets and weights in the forms that the grower sums."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array, Backend, host


@dataclass(frozen=True)
class Targets:
    """On the host."""

    #: Each row's class, or its value's place in ``values``.
    codes: np.ndarray
    #: The distinct targets, in increasing order. With several, their distinct rows.
    values: np.ndarray
    n_classes: int = 0
    weights: np.ndarray | None = None
    #: Weight the classes equally within each bag.
    balances_bags: bool = False

    @classmethod
    def of_numbers(cls, y: np.ndarray, weights: np.ndarray | None) -> "Targets":
        if y.ndim > 1:
            values, codes = np.unique(y + 0.0, axis=0, return_inverse=True)
            return cls(codes.ravel(), values, 0, weights)
        (order,), (ordered,) = host.sort_rows(np.asarray(y, np.float64)[None])
        is_new, codes = np.r_[True, ordered[1:] > ordered[:-1]], np.empty_like(order)
        codes[order] = np.cumsum(is_new) - 1
        return cls(codes, ordered[is_new], 0, weights)

    @property
    def n_targets(self) -> int:
        """0 unless there are several."""
        return self.values.shape[1] if self.values.ndim > 1 else 0

    @property
    def vectors(self) -> np.ndarray:
        """Several targets' rise over their lowest, in units of `exponent`; else empty."""
        if not self.n_targets:
            return np.empty((0, 0))
        return np.ldexp(self.values / 2 - self.values.min(axis=0) / 2, 1 - self.exponent)

    @property
    def exponent(self) -> int:
        """The power of two above all targets. In its units, no difference or square overflows.

        With several it lies above their ranges, so that an offset costs no resolution.
        """
        if self.n_targets:
            return 1 + int(np.frexp(np.ptp(self.values / 2, axis=0).max())[1])
        return int(np.frexp(np.abs(self.values[[0, -1]]).max())[1])

    @property
    def checksum(self) -> str:
        return hashlib.sha256((self.values[self.codes] + 0.0).tobytes()).hexdigest()

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.balances_bags


class FixedWeights:
    """Counts times weights as integers, whose sum over a tree stays below 2^62."""

    def __init__(self, targets: Targets, backend: Backend) -> None:
        self._targets, self._backend = targets, backend
        weights = np.ones(len(targets.codes)) if targets.weights is None else targets.weights
        exponent = int(np.frexp(weights.max())[1])
        self._weights = backend.from_host(np.ldexp(weights, -exponent))
        # A bag's counts sum to about its rows, or to 127 times that at worst with groups.
        self._scale = 2.0 ** (55 - len(weights).bit_length())
        #: The user's weight for each unit of ours, as far as float32 can hold it.
        self.unit = 2.0 ** min(max(exponent, -60), 60) / self._scale
        self._codes = backend.from_host(targets.codes)

    def __call__(self, counts: Array) -> Array:
        xp = self._backend.xp
        weighted = counts * self._weights
        if self._targets.balances_bags:
            classes = range(self._targets.n_classes)
            sizes = xp.stack(
                [xp.sum(xp.where(self._codes == k, counts, 0.0), axis=1) for k in classes], axis=1
            )
            weighted /= xp.maximum(xp.take(sizes, self._codes, axis=1), 1.0)
        return xp.astype(xp.ceil(weighted * self._scale), xp.int64)
