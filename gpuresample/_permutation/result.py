"""What `permutation_test` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuresample._backend import from_tensors, on_host
from gpuresample._display import plots
from gpuresample._display.outputs import ByOutput, flat


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTestResult(ByOutput):
    """The result of `permutation_test`. Arrays have the statistic's shape and the input's type.

    Attributes
    ----------
    statistic
        The statistic of the data themselves.
    pvalue
        The share of the permutations, with the data's own, that are at least as extreme. With
        ``adjust``, it bounds the chance of any false rejection among the outputs.
    null_distribution
        The permutations' statistics on the first axis, as in SciPy; None if they were not kept.
    n_resamples
        The number of permutations.
    is_exact
        Whether those are all that there are.
    n_undefined
        The number of them whose statistic is NaN. They count as not extreme.
    alternative, adjust
        What kind of p-value it is.
    device, route
        Where the statistics were computed, and how.
    arms
        With ``by``, the labels in the order in which the statistic takes them; else None.

    Examples
    --------
    >>> result = gr.permutation_test(([5, 6, 7, 9], [1, 2, 3, 4]), "t")
    >>> result.is_exact, result.n_resamples, round(float(result.pvalue), 3)
    (True, 70, 0.029)
    """

    __module__ = "gpuresample"

    statistic: Any
    pvalue: Any
    null_distribution: Any
    n_resamples: int
    is_exact: bool
    n_undefined: Any
    alternative: str
    adjust: str | None
    device: str
    route: str
    arms: tuple[Any, ...] | None
    _labels: list[Any] | None = field(kw_only=True)

    def _title(self) -> str:
        arms = "" if self.arms is None else f" for {' against '.join(map(repr, self.arms))}"
        kind = self.alternative + ", step-down max-T" * bool(self.adjust)
        count = f"all {self.n_resamples:,}" if self.is_exact else f"{self.n_resamples:,} random"
        return f"PermutationTestResult{arms}: {kind}, from {count} permutations on {self.device}"

    def _table(self) -> dict[str, Any]:
        return {name: flat(getattr(self, name)) for name in ("statistic", "pvalue", "n_undefined")}

    def _shown(self) -> dict[str, Any]:
        table = self._table()
        if not table["n_undefined"].any():
            del table["n_undefined"]
        return {"": self._texts, **table}

    def plot(self, ax: Any = None, *, output: Any = None) -> Any:
        """Draw the null distribution with the observed statistic, and return the matplotlib axes.

        Several outputs are drawn as p-values against statistics, unless ``output`` picks one by
        name or position.
        """
        table, null = self._table(), from_tensors(self).null_distribution
        if output is None and len(self._names) > 1:
            (ax := plots.axes(ax)).plot(table["statistic"], table["pvalue"], ".")
            ax.set(
                xlabel="statistic",
                ylabel="familywise " * bool(self.adjust) + "p-value",
                yscale="log",
            )
            return ax
        place = self._place(output)
        if null is None:
            raise ValueError("The null distribution was not kept. Pass `keep_distribution=True`.")
        values, observed = (
            np.reshape(on_host(null), (self.n_resamples, -1))[:, place],
            table["statistic"][place],
        )
        line = plots.histogram(ax := plots.axes(ax), values, observed, ())
        plots.legend(ax, {f"observed, p = {table['pvalue'][place]:.3g}": line})
        ax.set_xlabel(
            plots.short(self._texts[place] if self._labels else "statistic"), **plots.PLAIN
        )
        ax.set_ylabel("permutations")
        return ax
