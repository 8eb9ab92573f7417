"""What `bootstrap` returns."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpuresample._backend import (
    Array,
    Backend,
    from_tensors,
    home_of,
    host,
    move,
    on_host,
    takes_tensors,
)
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._inputs.arrays import real_array
from gpuresample._inputs.options import flag
from gpuresample._runtime import Runner
from gpuresample._statistics.degeneracy import warn_of

from . import pictures
from .intervals.ends import summarise
from .intervals.inputs import IntervalInputs
from .intervals.messages import interval_messages
from .intervals.pvalues import pvalues
from .intervals.rules import IntervalRule
from .intervals.simultaneous import MaximumStatistic


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Tabular):
    """The result of `bootstrap`. Arrays have the statistic's shape and the input's type.

    Attributes
    ----------
    statistic
        The statistic of the data themselves.
    standard_error
        The standard deviation of the replicates, with the divisor B - 1. Under ``Residual`` or
        small strata the replicates spread too little, and it is scaled up to match.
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
        What kind of interval it is. ``method`` names the one that the default chose.
    device
        Where the replicates were computed.
    arms
        With ``by``, the labels of A and of the baseline B; else None.
    block_length
        Under a block scheme, the length that was given or chosen; a tuple of them for independent
        samples. Else None.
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
    arms: tuple[Any, Any] | None
    block_length: Any = None
    _labels: list[Any] | None = field(kw_only=True)
    _inputs: IntervalInputs = field(kw_only=True)
    _plans: list[str] = field(kw_only=True)
    #: For a plot's axis.
    _name: str = field(kw_only=True)
    #: Of the data; results of the first release have none.
    _fingerprint: str | None = field(kw_only=True, default=None)

    # Pickles name the public classes, and hold plain data, so that they outlive the code's layout.
    __module__ = "gpuresample"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inputs": self._inputs.to_plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = state.pop("_evidence").to_plain() if "_evidence" in state else state["_inputs"]
        vars(self).update(state, _inputs=IntervalInputs.from_plain(plain))

    def __copy__(self) -> Self:
        return replace(self)  # which, unlike a pickle, keeps the data

    @property
    def n_resamples(self) -> int:
        """The number of replicates, with those of a continued run."""
        return self.bootstrap_distribution.shape[-1]

    @takes_tensors
    def interval(
        self,
        confidence_level: float | None = None,
        method: str | None = None,
        simultaneous: bool = False,
        *,
        alternative: str | None = None,
    ) -> ConfidenceInterval:
        """Return another interval from the same replicates. What is None stays as in the run.

        ``simultaneous`` intervals cover all outputs at once. They are the estimates plus and minus
        a common multiple of their standard errors and, under a default method, never narrower
        than each output's own.

        Examples
        --------
        >>> result = gr.bootstrap([1, 2, 4, 8, 16], "mean", rng=0)
        >>> bool(result.interval(0.8, "percentile").low > result.interval(0.99, "percentile").low)
        True
        """
        rule, home = self._rule(method, confidence_level, alternative), self._home
        with home.activate():
            found = []
            if simultaneous := flag(simultaneous, "simultaneous"):
                found.append(self._maximum(rule).interval(rule.confidence_level))
            if rule.is_calibrated or not simultaneous:
                summary = summarise(self._all_inputs, rule, Runner(home))
                warn_of(interval_messages(summary, self._inputs, rule), stacklevel=4)
                found.append((summary.low, summary.high))
        ends = np.min(found, axis=0)[0], np.max(found, axis=0)[1]
        return ConfidenceInterval(*(deliver(end, self.statistic.shape, home) for end in ends))

    @takes_tensors
    def pvalue(
        self,
        null: Any = 0.0,
        simultaneous: bool = False,
        *,
        method: str | None = None,
        alternative: str | None = None,
    ) -> Any:
        """Return 1 minus the confidence level at which `interval` first reaches ``null``.

        ``null`` is a number, or one per output. ``simultaneous`` p-values control the chance of
        any false rejection among the outputs.

        Examples
        --------
        >>> bool(gr.bootstrap([1, 2, 4, 3, 5, 2], "mean", rng=0).pvalue(null=1) < 0.05)
        True
        """
        rule, home, shape = self._rule(method, None, alternative), self._home, self.statistic.shape
        values = np.asarray(move(real_array(null, "`null`"), host), np.float64)
        if values.shape not in ((), tuple(shape)) or not np.isfinite(values).all():
            raise ValueError(f"`null` must be a finite number, or an array of shape {shape}.")
        values = np.broadcast_to(values, shape).ravel()
        with home.activate():
            found = []
            if simultaneous := flag(simultaneous, "simultaneous"):
                found.append(self._maximum(rule).pvalues(values))
            if rule.is_calibrated or not simultaneous:
                found.append(pvalues(values, self._all_inputs, rule, Runner(home)))
        return deliver(np.max(found, axis=0), shape, home)

    def _rule(self, method: Any, confidence_level: Any, alternative: Any) -> IntervalRule:
        return IntervalRule.checked(
            self.method if method is None else method,
            self.confidence_level if confidence_level is None else confidence_level,
            self.alternative if alternative is None else alternative,
        )

    @property
    def _home(self) -> Backend:
        return home_of([self.bootstrap_distribution])

    @property
    def _all_inputs(self) -> IntervalInputs:
        replicates = self._home.xp.reshape(self.bootstrap_distribution, (-1, self.n_resamples))
        return replace(self._inputs, replicates=replicates)

    def _maximum(self, rule: IntervalRule) -> MaximumStatistic:
        return MaximumStatistic(self._all_inputs, rule, Runner(self._home))

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per output, under the input's column names."""
        import pandas as pd

        shape = tuple(self.statistic.shape)
        index: Any = self._labels
        if len(shape) > 1:
            index = pd.MultiIndex.from_tuples(self._labels or list(np.ndindex(shape)))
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
        # Enough digits to show an interval that is narrow beside its offset.
        with np.errstate(all="ignore"):
            digits = np.log10(np.abs(table["statistic"]) / table["standard_error"]) + 4
        digits = np.where(np.isfinite(digits), digits, 6).clip(6, 15).astype(int)
        precise = {
            name: [f"{value:.{count}g}" for value, count in zip(table[name], digits, strict=True)]
            for name in ("statistic", "low", "high")
        }
        return {"": list(map(str, self._names)), **table, **precise}

    @property
    def _names(self) -> list[Any]:
        places = np.ndindex(*self.statistic.shape)
        return self._labels or [", ".join(map(str, place)) for place in places]

    @property
    def _interval_name(self) -> str:
        side = "" if self.alternative == "two-sided" else " one-sided"
        return f"{100 * self.confidence_level:g}%{side} {self.method} interval"

    def plot(self, ax: Any = None, *, output: Any = None) -> Any:
        """Draw the distribution with its interval, and return the matplotlib axes.

        Several outputs are drawn as intervals, unless ``output`` picks one by name or position.
        """
        names, table, plain = self._names, self._table(), from_tensors(self)
        if output is None and len(names) > 1:
            pictures.intervals(ax := plots.axes(ax), names, table, self._interval_name)
            return ax
        place = names.index(output) if output in names else output or 0
        if place not in range(len(names)):
            raise ValueError(f"`output` must be one of {names[:5]}, or a position; not {output!r}.")
        ends, replicates = (
            (table["low"][place], table["high"][place]),
            plain._all_inputs.replicates[place, :],
        )
        ax = plots.axes(ax)
        pictures.histogram(
            ax, on_host(replicates), table["statistic"][place], ends, self._interval_name
        )
        ax.set_xlabel(plots.short(names[place] if self._labels else self._name), **plots.PLAIN)
        return ax

    def _title(self) -> str:
        arms = "" if self.arms is None else " for {!r} against {!r}".format(*self.arms)
        return (
            f"BootstrapResult{arms}: {self._interval_name} from {self.n_resamples:,} resamples on "
            f"{self.device}"
        )


ConfidenceInterval.__module__ = "gpuresample"
ConfidenceInterval.__qualname__ = "BootstrapResult.ConfidenceInterval"
BootstrapResult.ConfidenceInterval = ConfidenceInterval  # type: ignore[attr-defined]


def _flat(array: Array) -> np.ndarray:
    return np.ravel(on_host(array))


def deliver(values: np.ndarray, shape: tuple[int, ...], home: Backend) -> Array:
    """Return host values in the statistic's shape and the input's array type."""
    return home.from_host(values.reshape(shape).copy())[() if not shape else ...]
