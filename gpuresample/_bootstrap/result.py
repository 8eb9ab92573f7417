"""What `bootstrap` returns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Backend, home_of, host, move
from .._runtime import Runner
from .._text import Tabular
from .intervals import IntervalRule, Summary, summarise


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


class LazyAcceleration:
    """BCa's acceleration, computed at most once. Until then it holds on to the data."""

    def __init__(self, compute: Callable[[], np.ndarray]) -> None:
        self._compute: Callable[[], np.ndarray] | None = compute
        self._value: np.ndarray | None = None

    def for_rule(self, rule: IntervalRule) -> np.ndarray | None:
        if rule.method != "BCa":
            return None
        if (compute := self._compute) is not None:
            self._value = compute()
            self._compute = None
        if self._value is None:
            raise ValueError(
                "BCa needs the data, which a pickled or copied result does not keep. Call "
                "`bootstrap(data, statistic, n_resamples=0, bootstrap_result=result)`."
            )
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_compute": None, "_value": self._value}


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Tabular):
    """The result of `bootstrap`. Arrays have the statistic's shape and the input's type.

    Attributes
    ----------
    statistic
        The statistic of the data themselves.
    standard_error
        The standard deviation of the replicates, with the divisor B - 1.
    bias
        The mean of the replicates minus ``statistic``.
    confidence_interval
        A named tuple of ``low`` and ``high``.
    bootstrap_distribution
        The replicates, on the last axis.
    monte_carlo_error
        How far an end of the interval varies from seed to seed: the larger of the two standard
        errors. It shrinks with the square root of ``n_resamples``.
    n_undefined
        The number of NaN replicates. They are left out of everything else.
    method, confidence_level, alternative
        What kind of interval it is.
    device
        Where the replicates were computed.
    """

    statistic: Any
    standard_error: Any
    bias: Any
    confidence_interval: ConfidenceInterval
    bootstrap_distribution: Any
    monte_carlo_error: Any
    n_undefined: Any
    method: str
    confidence_level: float
    alternative: str
    device: str
    _labels: list[Any] | None = field(kw_only=True)
    _acceleration: LazyAcceleration = field(kw_only=True)
    _epsilon: float = field(kw_only=True)

    @property
    def n_resamples(self) -> int:
        """The number of replicates, with those of a continued run."""
        return self.bootstrap_distribution.shape[-1]

    def interval(
        self,
        confidence_level: float | None = None,
        method: str | None = None,
        *,
        alternative: str | None = None,
    ) -> ConfidenceInterval:
        """Return another interval from the same replicates. What is None stays as in the run.

        Examples
        --------
        >>> result = gr.bootstrap([1, 2, 4, 8, 16], "mean", rng=0)
        >>> bool(result.interval(0.8, "percentile").low > result.interval(0.99, "percentile").low)
        True
        """
        rule = IntervalRule.checked(
            self.method if method is None else method,
            self.confidence_level if confidence_level is None else confidence_level,
            self.alternative if alternative is None else alternative,
        )
        home = home_of([self.bootstrap_distribution])
        acceleration = self._acceleration.for_rule(rule)
        with home.activate():
            replicates = home.xp.reshape(self.bootstrap_distribution, (-1, self.n_resamples))
            summary = summarise(
                replicates, _flat(self.statistic), acceleration, self._epsilon, rule, Runner(home)
            )
        warn_of(fallback_messages(summary))
        shape = tuple(self.statistic.shape)
        return ConfidenceInterval(*(deliver(x, shape, home) for x in (summary.low, summary.high)))

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per output, under the input's column names."""
        import pandas as pd

        shape = tuple(self.statistic.shape)
        index = pd.MultiIndex.from_product(map(range, shape)) if len(shape) > 1 else self._labels
        return pd.DataFrame(self._table(), index=index)

    def _table(self) -> dict[str, np.ndarray]:
        return {
            "statistic": _flat(self.statistic),
            "standard_error": _flat(self.standard_error),
            "bias": _flat(self.bias),
            "low": _flat(self.confidence_interval.low),
            "high": _flat(self.confidence_interval.high),
            "monte_carlo_error": _flat(self.monte_carlo_error),
            "n_undefined": _flat(self.n_undefined),
        }

    def _shown(self) -> dict[str, Any]:
        table = self._table()
        del table["monte_carlo_error"]
        if not table["n_undefined"].any():
            del table["n_undefined"]
        places = np.ndindex(*self.statistic.shape)
        names = self._labels or [", ".join(map(str, place)) for place in places]
        return {"": list(map(str, names)), **table}

    def _title(self) -> str:
        side = "" if self.alternative == "two-sided" else " one-sided"
        return (
            f"BootstrapResult: {100 * self.confidence_level:g}%{side} {self.method} interval from "
            f"{self.n_resamples:,} resamples on {self.device}"
        )


def _flat(array: Array) -> np.ndarray:
    return np.ravel(move(array, host))


def deliver(values: np.ndarray, shape: tuple[int, ...], home: Backend) -> Array:
    """Return host values in the statistic's shape and the input's array type."""
    return home.from_host(values.reshape(shape).copy())[() if not shape else ...]


def _outputs(flags: np.ndarray) -> str:
    return "" if flags.size == 1 else f" for {np.count_nonzero(flags):,} of {flags.size:,} outputs"


def fallback_messages(summary: Summary) -> list[str]:
    if not summary.is_fallback.any():
        return []
    return [
        f"BCa is undefined{_outputs(summary.is_fallback)}, so the percentile interval is given "
        "instead. Either the statistic is not finite once a row is left out, or all replicates "
        "lie on one side of it."
    ]


def degeneracy_messages(summary: Summary, estimate: np.ndarray, total: int) -> list[str]:
    messages = []
    if (is_lost := ~np.isfinite(estimate)).any():
        messages.append(
            f"The statistic of the data themselves is NaN or infinite{_outputs(is_lost)}, so its "
            "bias and any basic or normal interval mean nothing."
        )
    if most := int(summary.n_undefined.max()):
        bound = "" if summary.n_undefined.size == 1 else "Up to "
        messages.append(
            f"{bound}{most:,} of {total:,} replicates ({most / total:.1%}) are undefined (NaN)"
            f"{_outputs(summary.n_undefined)}, and were left out. See `n_undefined`."
        )
    if summary.is_constant.any():
        messages.append(
            f"All replicates are equal{_outputs(summary.is_constant)}, so the interval has zero "
            "width. These data cannot show how much the statistic varies."
        )
    return messages


def warn_of(messages: list[str]) -> None:
    """Warn in the name of whoever called this function's caller."""
    for message in messages:
        from scipy.stats import DegenerateDataWarning  # slow to import, and seldom needed

        warnings.warn(message, DegenerateDataWarning, stacklevel=3)
