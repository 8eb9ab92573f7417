"""What a resampling method asks of a statistic, and of a statistic bound to its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuresample._backend import Array, Backend, to_tensors
from gpuresample._draws.base import Draws
from gpuresample._draws.nested import Nested
from gpuresample._runtime import Runner

from .plan import Plan
from .quantiles.ranks import Ranks
from .sample import Reading, Sample, require_equal_lengths
from .schemes import Scheme


@dataclass(frozen=True)
class Resampling:
    """How one call resamples: all that a statistic needs besides its samples."""

    runner: Runner
    #: The device whose arrays the user's own functions get.
    callback_backend: Backend
    key: np.uint64
    #: Replicates in the finished distribution.
    n_resamples: int
    #: The user's cap on a batch.
    batch: int | None
    #: One for each stream.
    plans: list[Plan]
    #: Whether NaN left in a column marks a cell to leave out.
    omits_nan: bool
    omits_errors: bool
    #: The module of the tensors that the user's own functions get, if any.
    library: str | None
    #: If not 0, each resample is itself resampled so many times.
    n_inner: int = 0
    #: Whether to try running the user's functions as built-ins.
    traces: bool = False

    @property
    def backend(self) -> Backend:
        return self.runner.backend

    def on(self, backend: Backend) -> "Resampling":
        return replace(self, runner=replace(self.runner, backend=backend))

    def draws(self, stream: int) -> Draws:
        draws = self.plans[stream].draws(self.backend, self.key, stream)
        if self.n_inner:
            return Nested(self.backend, draws.n, self.key, stream, draws, self.n_inner)
        return draws

    def for_user(self, array: Any) -> Any:
        return to_tensors(array, self.library)

    def capped(self, batch: int) -> int:
        return min(self.batch or batch, batch)


class BoundStatistic(ABC):
    """A statistic bound to data. Its values are float64 arrays of shape (size, count)."""

    #: The shape that users see; its product is ``size``.
    shape: tuple[int, ...]
    #: The statistic of the data themselves, (size, 1).
    estimate: Array
    #: The independent streams of draws that it uses.
    streams: frozenset[int]
    #: Replicates in a batch.
    batch: int
    labels: list[Any] | None = None
    #: What computes it, for the user to read, and whether that is the user's own code.
    route: str = "built-in"
    calls_user: bool = False
    #: The relative rounding error of one operation in the statistic.
    epsilon: float = float(np.finfo(np.float64).eps)
    #: Whether it has `leave_one_out`, at little cost for each unit. If not, it has `on_subsets`.
    has_leave_one_out: bool = False
    #: Whether it has `with_errors`, and `restricted_radii`.
    has_closed_form: bool = False
    has_restricted_radii: bool = False

    # What it knows about its own bootstrap distribution.
    #: The interval that holds its level best, by the simulations in benchmarks/coverage.
    default_method: str = "expanded BCa"
    #: What turns the replicates' deviation into a standard error.
    error_factor: float = 1.0
    #: The same factor for an expanded interval under a scheme with no jackknife, by output.
    shortfall: Any = 1.0
    #: For quantiles, what their binomial interval needs.
    ranks: Ranks | None = None
    #: (size, 2) chances that the truth lies below, and above, all that these data could give.
    beyond_sample: np.ndarray | None = None

    @abstractmethod
    def replicates(self, start: int, stop: int) -> Array:
        """Return the statistic of resamples ``start .. stop - 1``."""

    def ranked_alike(self, start: int, stop: int) -> Array:
        """Return `replicates`, or an odd increasing function of them that is quicker to compute."""
        return self.replicates(start, stop)

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        """Return the statistic of each subset of one stream's units, given (count, units) flags."""
        raise NotImplementedError

    def leave_one_out(self, stream: int, start: int, stop: int) -> Array:
        """Return the statistic without each of one stream's units ``start .. stop - 1``."""
        raise NotImplementedError

    def subsets_batch(self, stream: int) -> int:
        """Return how many values to ask of either of those at once."""
        return self.batch

    def with_errors(self, replicates: range | None) -> tuple[Array, Array]:
        """Return the statistic and its standard error in each resample or, for None, the data."""
        raise NotImplementedError

    def is_random(self) -> bool:
        """Tell whether the statistic of the same data varies from call to call."""
        return False

    def refuse_if_paired(self) -> None:  # noqa: B027
        """Refuse to resample the samples apart if the statistic shows that they are paired."""

    def errors_batch(self) -> int:
        return max(1, self.batch // 4)

    def restricted_radii(self) -> tuple[Callable[[int, int], Array], int]:
        """Return what gives `RestrictedWild.radii` for a span of replicates, and its batch."""
        raise NotImplementedError


class BoundByWeights(BoundStatistic):
    """The weights route: a statistic that needs only each unit's weight in a resample."""

    #: Whether `_evaluate` takes `Draws.narrow_weights`, which only kernels read well.
    takes_narrow_weights = False

    def __init__(self, stream: int, resampling: Resampling) -> None:
        self._resampling, self._backend = resampling, resampling.backend
        self._plan, self._draws = resampling.plans[stream], resampling.draws(stream)
        self.streams = frozenset([stream])

    @abstractmethod
    def _evaluate(self, weights: Array) -> Array:
        """Return the statistic under each row of (count, units) weights."""

    def _weights(self, replicates: range | None) -> Array:
        if replicates is None:
            return self._backend.zeros((1, self._plan.n_units)) + 1.0
        draw = self._draws.narrow_weights if self.takes_narrow_weights else self._draws.weights
        return draw(self._backend.arange(replicates.start, replicates.stop))

    def replicates(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            return self._evaluate(self._weights(range(start, stop)))

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._evaluate(self._backend.to_float64(is_kept))


class Statistic(ABC):
    """A statistic to resample; make one with the functions in `gpuresample.stats`."""

    label: str
    #: None for any number.
    n_samples: int | None = None
    reading: Reading = Reading.COLUMNS
    #: Whether the user's code computes it from the data.
    is_callable: bool = False
    #: Whether a matrix may hold the names of classes.
    takes_classes: bool = False
    #: Whether it is handed each resample's rows, so that any rows may be paired.
    gathers_rows: bool = False
    #: An array, or a column's name, that it takes as a last sample.
    row_weights: Any = None
    #: What may prevent undefined replicates.
    advice: str = ""
    #: The values that it can take, beyond which no default interval is extrapolated.
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def __repr__(self) -> str:
        return f"gpuresample.stats.{self.label}"

    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        """Check the samples, and give those that are resampled together the same stream."""
        if self.n_samples not in (None, len(samples)):
            hint = (
                "Pass `(x, y)`."
                if self.n_samples == 2
                else "Pass `(x,)`, or compare two with `gr.stats.difference`."
            )
            raise ValueError(
                f"{self.label} takes {self.n_samples} sample(s), but `data` gives it "
                f"{len(samples)}. {hint}"
            )
        if paired is False and len(samples) > 1:
            raise ValueError(f"{self.label} resamples whole rows. Remove `paired=False`.")
        require_equal_lengths(samples)
        return [0] * len(samples)

    def samples_in_a_frame(self, n_columns: int) -> int | None:
        """Return how many samples a lone data frame with so many columns stands for."""
        return self.n_samples

    def encoded(self, first: Any, name: str) -> tuple[Any, list[Any] | None]:
        """Return its first sample as it is to be read, and any new names of its columns."""
        return first, None

    def require_scheme(self, scheme: Scheme) -> None:
        if scheme._keeps_rows:
            raise ValueError(
                f"{scheme!r} changes the residuals of a linear fit, so it needs `gr.stats.ols()`. "
                "For other statistics, leave out `scheme` or use `Clustered`."
            )

    @abstractmethod
    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic: ...
