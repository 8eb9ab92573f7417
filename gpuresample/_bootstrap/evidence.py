"""What intervals and p-values need besides the replicates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, Backend, move

T = TypeVar("T")


class Lazy(Generic[T]):
    """A value that is computed at most once. Until then it holds on to the data."""

    def __init__(self, compute: Callable[[], T], purpose: str) -> None:
        self._compute: Callable[[], T] | None = compute
        self._value: T | None = None
        self._purpose = purpose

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


class Errors(NamedTuple):
    #: (size, 1) on the host; None where the replicates' deviation serves.
    of_estimate: np.ndarray | None
    #: (size, B)
    of_replicates: Array


@dataclass(frozen=True)
class Evidence:
    #: One value per output, on the host.
    estimate: np.ndarray
    epsilon: float
    #: None where the scheme has no jackknife.
    acceleration: Lazy[np.ndarray] | None
    errors: Lazy[Errors] | None

    def prepare(self, method: str) -> None:
        """Compute what the method needs now, and not on each of several threads."""
        if method == "BCa":
            self.accelerations()
        if method == "studentized":
            self.standard_errors()

    def accelerations(self) -> np.ndarray:
        if self.acceleration is None:
            raise no_bca()
        return self.acceleration.get()[:, None]

    def standard_errors(self) -> Errors:
        if self.errors is None:
            raise ValueError('Pass `method="studentized"` to `bootstrap` itself for that interval.')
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
