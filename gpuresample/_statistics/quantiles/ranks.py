"""The interval of a quantile that the binomial distribution of its rank gives.

The number of values below the true q-quantile is Binomial(n, q), whatever their distribution, and
that says which order statistics make the ends. A resample's quantile lies at or below the j-th
value with a known chance, so those ends can be read from the replicates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrik, betainc, betaincinv


class Ranks(NamedTuple):
    """Each output's quantile level and number of independent values, as columns."""

    q: np.ndarray
    n: np.ndarray

    def of(self, outputs: slice) -> "Ranks":
        return Ranks(self.q[outputs], self.n[outputs])

    @property
    def _sides(self) -> np.ndarray:
        """The upper end of a quantile is the lower end of its mirror image."""
        return np.hstack([self.q, 1 - self.q])

    @property
    def beyond_sample(self) -> np.ndarray:
        """The chances that the true quantile lies below all the values, and above them all."""
        return (1 - self._sides) ** self.n

    @property
    def _beta(self) -> tuple[np.ndarray, np.ndarray]:
        position = (self.n - 1) * self._sides + 1
        return position, self.n + 1 - position

    def to_shares(self, tails: np.ndarray) -> np.ndarray:
        """Turn the chances of missing at each end into the shares of replicates beyond it."""
        below = np.nan_to_num(np.floor(bdtrik(tails, self.n, self._sides) + 1e-9), nan=0.0)
        below = np.where(self._sides == 1, self.n - 1, np.minimum(below, self.n - 1))
        # The end is the value with `below` others under it. Many replicates equal that value, and
        # half a rank more picks the middle one.
        return betainc(*self._beta, (below + 0.5) / self.n)

    def to_tails(self, shares: np.ndarray) -> np.ndarray:
        """The reverse: the sign test, of the count of values that each share stands for."""
        below = np.maximum(np.ceil(self.n * betaincinv(*self._beta, shares) - 0.5), 0)
        return bdtr(below, self.n, self._sides)
