"""The replicates, with all else that intervals and p-values need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gpuresample._backend import Array, Backend, home_of, move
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

    def __init__(self, compute: Callable[[], T] | None, value: T | None = None) -> None:
        self._compute, self.value = compute, value

    @property
    def is_available(self) -> bool:
        return self._compute is not None or self.value is not None

    def get(self) -> T:
        if (compute := self._compute) is not None:
            self.value = compute()
            self._compute = None
        if self.value is None:
            raise ValueError(
                "This interval needs the data, which a pickled or copied result does not keep. "
                "Ask for it once before you pickle the result, or repeat the call; for BCa, add "
                "`n_resamples=0, bootstrap_result=result`."
            )
        return self.value


class StandardErrors(NamedTuple):
    #: (size, 1) on the host; None where the replicates' deviation serves.
    of_estimate: np.ndarray | None
    #: (size, B)
    of_replicates: Array


_LAZY = ("acceleration", "errors", "widening", "restricted_radii")
_TUPLES: dict[str, Any] = {
    "errors": StandardErrors,
    "widening": Widening,
    "ranks": Ranks,
    "rank_widening": Widening,
}


@dataclass(frozen=True)
class IntervalInputs:
    #: One value per output, on the host.
    estimate: np.ndarray
    epsilon: float
    #: None where the scheme has no jackknife.
    acceleration: Lazy[np.ndarray] | None = None
    errors: Lazy[StandardErrors] | None = None
    widening: Lazy[Widening] | None = None
    #: (2 size, B), where the statistic and the scheme have them.
    restricted_radii: Lazy[Array] | None = None
    #: For quantiles, with the widening that their binomial interval needs.
    ranks: Ranks | None = None
    rank_widening: Widening | None = None
    #: As in `BoundStatistic`.
    beyond_sample: np.ndarray | None = None
    #: Why the scheme supports no interval on these data, if it does not.
    refusal: str = ""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    #: Whether a replicate is undefined only for lack of certain units, and not by the user's code.
    fails_by_structure: bool = False
    #: (size, B). A result holds them itself, and lends them for each interval.
    replicates: Array = None

    def to_plain(self) -> dict[str, Any]:
        """Return what a pickle keeps, in built-in types. None marks what was never computed."""
        known = {name: x for name, x in vars(self).items() if x is not None}
        known |= {name: x.value for name, x in known.items() if name in _LAZY}
        return {name: tuple(x) if isinstance(x, tuple) else x for name, x in known.items()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "IntervalInputs":
        known = plain | {
            name: kind(*plain[name]) for name, kind in _TUPLES.items() if plain.get(name)
        }
        known |= {name: Lazy(None, known[name]) for name in _LAZY if name in known}
        return cls(**known)

    @property
    def backend(self) -> Backend:
        return home_of([self.replicates])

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

    def least_tails(self, outputs: slice) -> np.ndarray | None:
        """Return each end's chance of missing that no interval of these data can get below."""
        if self.refusal:
            return np.ones((1, 2))
        return None if self.beyond_sample is None else self.beyond_sample[outputs]

    def radii(
        self, rule: IntervalRule, outputs: slice, deviation: np.ndarray
    ) -> tuple[Distribution, Distribution]:
        """Return how far below and above the estimate each replicate leaves the truth possible."""
        backend = self.backend
        if rule.method == "restricted":
            radii, size = self.radii_of_restricted(), len(self.estimate)
            below, above = (
                Distribution(move(side[outputs, :], backend), backend)
                for side in (radii[:size, :], radii[size:, :])
            )
            return below, above
        pivots, standard_error = self.pivots(outputs, deviation, LEAST_ERROR)
        both = Distribution(backend.xp.abs(pivots) * backend.from_host(standard_error), backend)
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
        self, outputs: slice, deviation: np.ndarray, floor: float = 0.0
    ) -> tuple[Array, np.ndarray]:
        """Return some outputs' studentized replicates, and their estimates' standard errors.

        ``floor`` is the least share of the latter that a replicate's own counts as.
        """
        backend, xp, errors = self.backend, self.backend.xp, self.standard_errors()
        standard_error = deviation if errors.of_estimate is None else errors.of_estimate[outputs]
        own = move(errors.of_replicates[outputs, :], backend)
        # Where a defined replicate has no standard error, the estimate's stands in.
        own = xp.where(xp.isfinite(own), own, backend.from_host(standard_error))
        if floor:
            own = xp.maximum(own, backend.from_host(floor * standard_error))
        return self.scaled(outputs, own), standard_error

    def scaled(self, outputs: slice, standard_error: Array) -> Array:
        """Return (replicate - estimate) / standard_error, and 0 where the two agree to rounding."""
        backend, xp, centre = self.backend, self.backend.xp, self.estimate[outputs, None]
        shifts = self.replicates[outputs, :] - backend.from_host(centre)
        is_tie = xp.abs(shifts) <= backend.from_host(8 * self.epsilon * np.abs(centre))
        return xp.where(is_tie, 0.0, xp.where(xp.isinf(shifts), shifts, shifts / standard_error))


def no_bca() -> ValueError:
    return ValueError(
        "BCa needs a jackknife of independent rows or clusters, which this `scheme` lacks. Leave "
        'out `method`, or pass "percentile", "basic" or "normal".'
    )
