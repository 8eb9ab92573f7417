"""What `bootstrap` returns."""

from dataclasses import dataclass, field, replace
from math import prod
from operator import attrgetter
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
from gpuresample._display.outputs import ByOutput, deliver, flat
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
class BootstrapResult(ByOutput):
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
        What kind of interval it is. ``method`` names the one that the default chose or, for a
        dict of statistics, each of those.
    device, route
        Where the replicates were computed, and how: by a built-in, by tracing a function, or by
        calling it, and then why.
    arms
        With ``by``, the arms' labels, of which the last is the baseline; else None. With more than
        two, the statistic has a last axis for all but the baseline.
    block_length
        Under a block scheme, the length that was given or chosen; a tuple of them for independent
        samples. Else None.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, "mean", rng=0)
    >>> result.method
    'expanded BCa'
    >>> np.round(result.interval(0.9), 1)
    array([3.1, 5.8])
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
    arms: tuple[Any, ...] | None
    block_length: Any = None
    route: str = "not recorded"

    _labels: list[Any] | None = field(kw_only=True)
    _inputs: IntervalInputs = field(kw_only=True)
    _plans: list[str] = field(kw_only=True)
    #: For a plot's axis.
    _name: str = field(kw_only=True)
    #: Of the data; results of the first release have none.
    _fingerprint: str | None = field(kw_only=True, default=None)
    #: For a comparison, more columns of the table.
    _of_arms: dict[str, np.ndarray] | None = field(kw_only=True, default=None)
    #: For a dict of statistics, each one's own result without its replicates.
    _parts: "dict[Any, BootstrapResult] | None" = field(kw_only=True, default=None)

    # Pickles name the public classes, and hold plain data, so that they outlive the code's layout.
    __module__ = "gpuresample"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inputs": self._inputs.to_plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = state.pop("_evidence").to_plain() if "_evidence" in state else state["_inputs"]
        vars(self).update(state, _inputs=IntervalInputs.from_plain(plain))

    def __copy__(self) -> Self:
        return replace(self)  # which, unlike a pickle, keeps the data

    @classmethod
    def _joined(cls, parts: "dict[Any, BootstrapResult]") -> "BootstrapResult":
        first = (results := list(parts.values()))[0]
        xp, by_arm = first._home.xp, first.statistic.shape[-1:] if len(first.arms or ()) > 2 else ()

        def join(path: str, *last: int) -> Array:
            arrays = (move(attrgetter(path)(own), first._home) for own in results)
            return xp.concat([xp.reshape(own, (-1, *by_arm, *last)) for own in arrays])

        with first._home.activate():
            arrays = {
                name: join(name)
                for name in (
                    "statistic",
                    "standard_error",
                    "bias",
                    "monte_carlo_error",
                    "n_undefined",
                )
            }
            return replace(
                first,
                **arrays,
                confidence_interval=ConfidenceInterval(
                    join("confidence_interval.low"), join("confidence_interval.high")
                ),
                bootstrap_distribution=join("bootstrap_distribution", first.n_resamples),
                method=" / ".join(dict.fromkeys(own.method for own in results)),
                device=" / ".join(dict.fromkeys(own.device for own in results)),
                route="; ".join(f"{name}: {own.route}" for name, own in parts.items()),
                _labels=[label for own in results for label in own._names],
                _parts={
                    name: replace(own, bootstrap_distribution=None) for name, own in parts.items()
                },
            )

    @property
    def _members(self) -> "list[BootstrapResult]":
        """Each statistic's own result."""
        members, start = [], 0
        for part in (self._parts or {}).values():
            stop = start + part.statistic.size // prod(self.statistic.shape[1:])
            own = self._home.xp.reshape(
                self.bootstrap_distribution[start:stop, ...], (*part.statistic.shape, -1)
            )
            members.append(replace(part, bootstrap_distribution=own))
            start = stop
        return members or [self]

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
        rules, home, ends = self._rules(method, confidence_level, alternative), self._home, []
        with home.activate():
            for (inputs, rule), maximum in zip(
                rules, _maxima(rules, simultaneous, home), strict=True
            ):
                found = [] if maximum is None else [maximum.interval(rule.confidence_level)]
                if rule.is_calibrated or maximum is None:
                    summary = summarise(inputs, rule, Runner(home))
                    warn_of(interval_messages(summary, inputs, rule), stacklevel=4)
                    found.append((summary.low, summary.high))
                ends.append([np.min(found, axis=0)[0], np.max(found, axis=0)[1]])
        return ConfidenceInterval(
            *(deliver(end, self.statistic.shape, home) for end in np.hstack(ends))
        )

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
        rules, home, shape = (
            self._rules(method, None, alternative),
            self._home,
            self.statistic.shape,
        )
        values = np.asarray(move(real_array(null, "`null`"), host), np.float64)
        if values.shape not in ((), tuple(shape)) or not np.isfinite(values).all():
            raise ValueError(f"`null` must be a finite number, or an array of shape {shape}.")
        values, out = np.broadcast_to(values, shape).ravel(), []
        with home.activate():
            for (inputs, rule), maximum in zip(
                rules, _maxima(rules, simultaneous, home), strict=True
            ):
                own, values = np.split(values, [len(inputs.estimate)])
                found = [] if maximum is None else [maximum.pvalues(own)]
                if rule.is_calibrated or maximum is None:
                    found.append(pvalues(own, inputs, rule, Runner(home)))
                out.append(np.max(found, axis=0))
        return deliver(np.concatenate(out), shape, home)

    def _rules(
        self, method: Any, confidence_level: Any, alternative: Any
    ) -> list[tuple[IntervalInputs, IntervalRule]]:
        level = self.confidence_level if confidence_level is None else confidence_level
        side = self.alternative if alternative is None else alternative
        with self._home.activate():
            return [
                (
                    own._all_inputs,
                    IntervalRule.checked(own.method if method is None else method, level, side),
                )
                for own in self._members
            ]

    @property
    def _home(self) -> Backend:
        return home_of([self.bootstrap_distribution])

    @property
    def _all_inputs(self) -> IntervalInputs:
        replicates = self._home.xp.reshape(self.bootstrap_distribution, (-1, self.n_resamples))
        return replace(self._inputs, replicates=replicates)

    def _table(self) -> dict[str, np.ndarray]:
        return {
            "statistic": flat(self.statistic),
            "standard_error": flat(self.standard_error),
            "bias": flat(self.bias),
            "low": flat(self.confidence_interval.low),
            "high": flat(self.confidence_interval.high),
            "monte_carlo_error": flat(self.monte_carlo_error),
            "n_undefined": flat(self.n_undefined),
        } | from_tensors(self)._more_columns()

    def _more_columns(self) -> dict[str, np.ndarray]:
        members, columns = self._members, {}
        if all(own._of_arms for own in members):
            columns["pvalue"] = flat(self.pvalue())
            of_arms: list[Any] = [own._of_arms for own in members]
            columns |= {name: np.concatenate([own[name] for own in of_arms]) for name in of_arms[0]}
        if len({own.method for own in members}) > 1:
            columns["method"] = np.concatenate(
                [[own.method] * own.statistic.size for own in members]
            )
        return columns

    def _shown(self) -> dict[str, Any]:
        table = self._table()
        for name in {"monte_carlo_error", "n", "baseline_n"} & set(table):
            del table[name]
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
        return {"": self._texts, **table, **precise}

    @property
    def _interval_name(self) -> str:
        side = "" if self.alternative == "two-sided" else " one-sided"
        method = "" if " / " in self.method else f" {self.method}"
        return f"{100 * self.confidence_level:g}%{side}{method} interval"

    def plot(self, ax: Any = None, *, output: Any = None) -> Any:
        """Draw the distribution with its interval, and return the matplotlib axes.

        Several outputs are drawn as intervals, unless ``output`` picks one by name or position.
        """
        names, table, plain = self._texts, self._table(), from_tensors(self)
        if output is None and len(names) > 1:
            pictures.intervals(ax := plots.axes(ax), names, table, self._interval_name)
            return ax
        place = self._place(output)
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
        *others, baseline = map(repr, self.arms or [None])
        arms = f" for {', '.join(others)} against {baseline}" if others else ""
        return (
            f"BootstrapResult{arms}: {self._interval_name} from {self.n_resamples:,} resamples on "
            f"{self.device}"
        )


ConfidenceInterval.__module__ = "gpuresample"
ConfidenceInterval.__qualname__ = "BootstrapResult.ConfidenceInterval"
BootstrapResult.ConfidenceInterval = ConfidenceInterval  # type: ignore[attr-defined]


def _maxima(
    rules: list[tuple[IntervalInputs, IntervalRule]], simultaneous: Any, home: Backend
) -> list[MaximumStatistic] | list[None]:
    if not flag(simultaneous, "simultaneous"):
        return [None] * len(rules)
    return MaximumStatistic.together(rules, Runner(home))
