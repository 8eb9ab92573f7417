"""What intervals and p-values need besides the replicates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gpuresample._backend import Array, Backend, move
from gpuresample._statistics.quantiles.ranks import Ranks

from .distribution import Distribution
from .rules import IntervalRule
from .widening import Widening

T = TypeVar("T")

#: The least share of the estimate's standard error that a replicate's own counts as, in symmetric
#: and simultaneous intervals. Without it, resamples that miss an outlier would set their width.
LEAST_ERROR = 1 / 3


class Lazy(Generic[T]):
    """A value that is computed at most once. Until then it holds on to the data."""

    def __init__(self, compute: Callable[[], T], purpose: str) -> None:
        self._compute: Callable[[], T] | None = compute
        self._value: T | None = None
        self._purpose = purpose

    @classmethod
    def of(cls, value: T) -> "Lazy[T]":
        known = cls(lambda: value, "")
        known.get()
        return known

    @property
    def is_available(self) -> bool:
        return self._compute is not None or self._value is not None

    def get(self) -> T:
        if (compute := self._compute) is not None:
            self._value = compute()
            self._compute = None
        if self._value is None:
            raise ValueError(
                f"{self._purpose} needs the data, which a pickled or copied result does not keep. "
                "Ask for it once before you pickle the result, or repeat the call; for BCa, add "
                "`n_resamples=0, bootstrap_result=result`."
            )
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compute": None}


class StandardErrors(NamedTuple):
    #: (size, 1) on the host; None where the replicates' deviation serves.
    of_estimate: np.ndarray | None
    #: (size, B)
    of_replicates: Array


@dataclass(frozen=True)
class IntervalInputs:
    #: One value per output, on the host.
    estimate: np.ndarray
    epsilon: float
    #: None where the scheme has no jackknife.
    acceleration: Lazy[np.ndarray] | None
    errors: Lazy[StandardErrors] | None
    # Results of the first release were pickled without the rest, so these defaults must stay.
    widening: Lazy[Widening] | None = None
    #: (2 size, B), where the statistic and the scheme have them.
    restricted_radii: Lazy[Array] | None = None
    #: For quantiles, with the widening that their binomial interval needs.
    ranks: Ranks | None = None
    rank_widening: Widening | None = None
    #: (size, 2) chances that the truth lies below, and above, all that these data could give.
    beyond_sample: np.ndarray | None = None
    #: Why the scheme supports no interval on these data, if it does not.
    refusal: str = ""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    #: Whether a replicate is undefined only for lack of certain units, and not by the user's code.
    fails_by_structure: bool = False

    def prepare(self, rule: IntervalRule) -> None:
        """Compute what the method needs now, and not on each of several threads."""
        if rule.is_bca:
            self.accelerations()
        if rule.is_expanded:
            self.expansion()
        if rule.is_studentized:
            self.standard_errors()
        if rule.method == "restricted":
            self.radii_of_restricted()

    def expansion(self) -> Widening:
        if self.widening is None:
            raise ValueError(
                "This result was saved without what an expanded interval needs. Repeat the call "
                "with `n_resamples=0, bootstrap_result=result`."
            )
        return self.widening.get()

    def widening_for(self, rule: IntervalRule) -> Widening:
        if rule.method != "binomial":
            return self.expansion()
        self.quantile_ranks()
        assert self.rank_widening is not None
        return self.rank_widening

    def quantile_ranks(self) -> Ranks:
        if self.ranks is None:
            raise ValueError('`method="binomial"` is for `gr.stats.median()` and `quantile(q)`.')
        return self.ranks

    def radii_of_restricted(self) -> Array:
        if self.restricted_radii is None:
            raise ValueError(
                '`method="restricted"` is for `gr.stats.ols()` under `gr.schemes.Wild`.'
            )
        return self.restricted_radii.get()

    def blind_tails(self, outputs: slice) -> np.ndarray | None:
        """Return the least chance of missing that each end can promise, if there is a least."""
        if self.refusal:
            return np.ones((1, 2))
        return None if self.beyond_sample is None else self.beyond_sample[outputs]

    def radii(
        self,
        rule: IntervalRule,
        replicates: Array,
        outputs: slice,
        deviation: np.ndarray,
        backend: Backend,
    ) -> tuple[Distribution, Distribution]:
        """Return how far below and above the estimate each replicate leaves the truth possible."""
        if rule.method == "restricted":
            radii, size = self.radii_of_restricted(), len(self.estimate)
            below, above = (
                Distribution(move(side[outputs, :], backend), backend)
                for side in (radii[:size, :], radii[size:, :])
            )
            return below, above
        pivots, unit = self.pivots(replicates, outputs, deviation, backend, LEAST_ERROR)
        both = Distribution(backend.xp.abs(pivots) * backend.from_host(unit), backend)
        return both, both

    def accelerations(self) -> np.ndarray:
        if self.acceleration is None:
            raise no_bca()
        return self.acceleration.get()[:, None]

    def standard_errors(self) -> StandardErrors:
        if self.errors is None:
            raise ValueError(
                "For a studentized or symmetric interval, pass `method` to `bootstrap` itself."
            )
        return self.errors.get()

    def pivots(
        self,
        replicates: Array,
        outputs: slice,
        deviation: np.ndarray,
        backend: Backend,
        floor: float = 0.0,
    ) -> tuple[Array, np.ndarray]:
        """Return some outputs' studentized replicates, and their estimates' standard errors.

        ``floor`` is the least share of the latter that a replicate's own counts as.
        """
        xp, errors = backend.xp, self.standard_errors()
        unit = deviation if errors.of_estimate is None else errors.of_estimate[outputs]
        own = move(errors.of_replicates[outputs, :], backend)
        # Where a defined replicate has no standard error, the estimate's stands in.
        own = xp.where(xp.isfinite(own), own, backend.from_host(unit))
        if floor:
            own = xp.maximum(own, backend.from_host(floor * unit))
        return self.scaled(replicates, outputs, own, backend), unit

    def scaled(self, replicates: Array, outputs: slice, unit: Array, backend: Backend) -> Array:
        """Return (replicate - estimate) / unit, and 0 where the two agree to rounding."""
        xp, centre = backend.xp, self.estimate[outputs, None]
        shifts = replicates[outputs, :] - backend.from_host(centre)
        is_tie = xp.abs(shifts) <= backend.from_host(8 * self.epsilon * np.abs(centre))
        return xp.where(is_tie, 0.0, xp.where(xp.isinf(shifts), shifts, shifts / unit))


def no_bca() -> ValueError:
    return ValueError(
        "BCa needs a jackknife of independent rows or clusters, which this `scheme` lacks. Leave "
        'out `method`, or pass "percentile", "basic" or "normal".'
    )
