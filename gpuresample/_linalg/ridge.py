"""Least squares and ridge for several training sets and penalties, from one factorisation each.

Cross-products serve where they are well conditioned, and a QR root where they are not. Without a
penalty, dependent columns get the solution of least norm.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Rows
from gpuresample._backend.lazy import cached_property

from .design import Design
from .features import EPSILON

# The most by which a shortcut may magnify rounding errors.
MAGNIFICATION = 1e5


@dataclass
class RidgeBasis:
    """Directions in which the fit at ``alpha`` is a projection, and other penalties only shrink.

    With scatter S and penalty P, ``W' (S + alpha P) W = I`` and ``W' P W = diag(stiffness)``.
    Arrays have a first axis for the training sets. Directions without data are zero.
    """

    alpha: float
    whitener: np.ndarray  # (sets, features, directions)
    stiffness: np.ndarray  # (sets, directions)
    projection: np.ndarray  # (sets, directions, targets)
    feature_means: np.ndarray  # (sets, 1, features)
    target_means: np.ndarray  # (sets, 1, targets)
    weight: np.ndarray  # (sets,)
    rank: np.ndarray  # (sets,)

    def shrinkage(self, alphas: np.ndarray) -> np.ndarray:
        """Return (sets, alphas, directions)."""
        return 1 / (1 + (alphas - self.alpha)[:, None] * self.stiffness[:, None, :])

    def coefficients(self, alphas: np.ndarray, lead: int) -> np.ndarray:
        """Return (sets, alphas, targets, lead + features)."""
        shrunk = self.shrinkage(alphas)[:, :, None, :] * self.projection.mT[:, None]
        slopes = shrunk @ self.whitener.mT[:, None]
        intercepts = self.target_means[..., None] - slopes @ self.feature_means.mT[:, None]
        return np.concatenate([intercepts[..., :lead], slopes], axis=-1)

    def directions(self, lead: int) -> np.ndarray:
        """Return the first set's map from design columns to centred, whitened ones."""
        return np.concatenate(
            [-(self.feature_means[0] @ self.whitener[0])[:lead], self.whitener[0]]
        )


def _inverse_of_lower(matrices: np.ndarray) -> np.ndarray:
    """Invert by halves. NumPy ignores the zeros, and SciPy's BLAS threads would fight NumPy's."""
    half = matrices.shape[-1] // 2
    if half < 32:
        return np.linalg.inv(matrices)
    inverse = np.zeros_like(matrices)
    inverse[:, :half, :half] = first = _inverse_of_lower(matrices[:, :half, :half])
    inverse[:, half:, half:] = second = _inverse_of_lower(matrices[:, half:, half:])
    inverse[:, half:, :half] = -second @ (matrices[:, half:, :half] @ first)
    return inverse


class Products:
    """The cross-products of a design over several training sets.

    ``standardise`` measures the penalty as if each set's features had unit variance.
    """

    def __init__(
        self,
        design: Design,
        grams: np.ndarray,
        roots: Callable[[], list[list[np.ndarray]]],
        n_rows: int,
        standardise: bool = False,
    ) -> None:
        self._design, self._list_roots = design, roots
        #: Whether any basis so far was too ill-conditioned for Cholesky's method.
        self.is_ill_conditioned = False
        self._tolerance = EPSILON * max(n_rows, design.width)
        lead = design.lead
        self.weight = grams[:, 0, 0] if lead else np.ones(len(grams))
        self._scatter = grams[:, lead:, lead:]
        self._squares = np.diagonal(self._scatter, axis1=1, axis2=2)
        self._n_rows, self._means = n_rows, np.zeros_like(self._scatter[:, :1])
        if lead:
            self._means = grams[:, :1, 1:] / self.weight[:, None, None]
            self._scatter = self._scatter - grams[:, 1:, :1] * self._means
        spread = np.diagonal(self._scatter, axis1=1, axis2=2)
        # A column that varies only in its last bits counts as constant.
        self._noise = (4 * EPSILON * design.shift[lead:]) ** 2 * self.weight[:, None]
        self._varies = self._squares > self._noise
        #: Sets whose means lie so far from the design's shift that centring them lost digits.
        self.is_far = (self._varies & (spread * MAGNIFICATION < self._squares)).any(axis=1)
        #: (sets, features and targets): the weight of each squared coefficient in the penalty.
        self.penalty = np.ones_like(spread)
        if standardise:
            self.penalty = np.where(self._varies & (spread > 0), spread / self.weight[:, None], 1.0)

    @property
    def feature_sizes(self) -> np.ndarray:
        """Return each feature's root mean square about the design's shift, in the widest set."""
        count = self.weight[:, None] if self._design.lead else self._n_rows
        return np.sqrt(self._squares[:, : self._design.features.width] / count).max(axis=0)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (sets, 1, columns) means, and the scatter about them, of features and targets.

        A constant column's scatter is exactly zero.
        """
        varies = np.diagonal(self._scatter, axis1=1, axis2=2) > self._noise
        varies &= self._varies
        return self._means, self._scatter * (varies[:, :, None] & varies[:, None, :])

    @classmethod
    def of_rows(cls, design: Design, rows: Rows, standardise: bool = False) -> "Products":
        return cls(
            design, design.grams([rows]), lambda: [design.roots([rows])], len(rows), standardise
        )

    def bases(self, width: int, alphas: np.ndarray) -> Iterator[tuple[slice, RidgeBasis]]:
        """Cover increasing alphas, for the first ``width`` features, with the fewest bases."""
        start = 0
        while start < len(alphas):
            basis = self.basis(width, alphas[start])
            extra = alphas[start:] - basis.alpha
            if extra[-1] > 0:
                self._diagonalise(basis)
            # Eigenvalues are accurate only beside the largest, so a far alpha needs a new basis.
            softest, stiffest = basis.stiffness[:, :1], basis.stiffness[:, -1:]
            is_safe = (extra * stiffest <= MAGNIFICATION * (1 + extra * softest)).all(axis=0)
            stop = start + int(np.cumprod(is_safe).sum())
            yield slice(start, stop), basis
            start = stop

    def basis(self, width: int, alpha: float) -> RidgeBasis:
        """Return a basis for this alpha alone."""
        by_cholesky = self._by_cholesky(width, alpha)
        self.is_ill_conditioned |= by_cholesky is None
        whitener, projection, rank = by_cholesky or self._by_svd(width, alpha)
        target_means = self._means[..., self._design.features.width :]
        stiffness = np.zeros(projection.shape[:2])
        means = self._means[..., :width]
        return RidgeBasis(
            alpha, whitener, stiffness, projection, means, target_means, self.weight, rank
        )

    def _diagonalise(self, basis: RidgeBasis) -> None:
        penalty = self.penalty[:, : basis.whitener.shape[1], None]
        stiffness, rotation = np.linalg.eigh(basis.whitener.mT @ (penalty * basis.whitener))
        basis.stiffness = np.maximum(stiffness, 0)
        basis.whitener = basis.whitener @ rotation
        basis.projection = rotation.mT @ basis.projection

    def _scales(self, width: int, alpha: float) -> np.ndarray:
        """Return (sets, 1, features) factors that make rounding errors equal; 0 for a constant."""
        squares = (self._squares + alpha * self.penalty)[:, None, :width]
        varies = self._varies[:, None, :width]
        return varies / np.sqrt(np.where(varies, squares, 1.0))

    def _by_cholesky(self, width: int, alpha: float) -> tuple[np.ndarray, ...] | None:
        scales, diagonal = self._scales(width, alpha), np.arange(width)
        matrix = self._scatter[:, :width, :width] * scales * scales.mT
        matrix[:, diagonal, diagonal] += alpha * self.penalty[:, :width] * scales[:, 0] ** 2 + (
            scales[:, 0] == 0
        )
        try:
            inverse = _inverse_of_lower(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            return None
        inflation = (inverse * inverse).sum(axis=(1, 2)).max()
        if not inflation < MAGNIFICATION + 10 * width:
            return None
        whitener = scales.mT * inverse.mT
        cross = self._scatter[:, :width, self._design.features.width :]
        return whitener, whitener.mT @ cross, np.count_nonzero(scales, axis=(1, 2))

    @cached_property
    def _root(self) -> np.ndarray:
        """Return (sets, columns, columns) triangular roots of the scatter."""
        width, lead = self._design.width, self._design.lead
        padding = np.zeros((width, width))
        roots = [
            np.linalg.qr(np.concatenate([*parts, padding]), "r") for parts in self._list_roots()
        ]
        return np.stack(roots)[:, lead:, lead:]

    def _by_svd(self, width: int, alpha: float) -> tuple[np.ndarray, ...]:
        scales, metric = self._scales(width, alpha), np.sqrt(self.penalty[:, :width, None])
        matrix = self._root[:, :width, :width]
        if alpha > 0:
            matrix = np.concatenate([matrix, np.sqrt(alpha) * metric * np.eye(width)], axis=1)
        left, values, right = np.linalg.svd(matrix * scales, full_matrices=False)
        # A singular value below the data's own rounding error counts as zero.
        rounding = self._design.features.rounding[:width] * (alpha == 0)
        shifts = self._design.shift[self._design.lead :][:width] ** 2 * self.weight[:, None]
        errors = rounding * np.sqrt(self._squares[:, :width] + shifts) * scales[:, 0]
        noise = np.linalg.norm(right * errors[:, None, :], axis=2)
        noise = np.maximum(noise, self._tolerance * np.maximum(values[:, :1], 1))
        kept = np.logical_and.accumulate(values > noise, axis=1)[:, None, :]
        whitener = scales.mT * right.mT * (kept / np.where(kept, values[:, None, :], 1.0))
        targets = self._root[:, :width, self._design.features.width :]
        projection = (left[:, :width] * kept).mT @ targets
        rank = kept.sum(axis=(1, 2))
        if (rank < np.count_nonzero(scales, axis=(1, 2))).any():
            # Scaling columns changed which solution is shortest: remove its part in the null space.
            null = (right.mT * ~kept)[..., ::-1]
            # Such entries are rounding errors, which the unequal scales would magnify.
            null[np.abs(null) < max(self._tolerance, 4 * rounding.max())] = 0
            unscaled = metric * np.where(scales > 0, scales, 1.0).mT * null
            span = np.linalg.qr(unscaled).Q * ~kept[..., ::-1]
            whitener -= span @ (span.mT @ (metric * whitener)) / metric
        return whitener, projection, rank
