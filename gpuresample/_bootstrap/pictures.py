"""The pictures of a bootstrap result."""

from typing import Any

import numpy as np

from gpuresample._display import plots


def histogram(ax: Any, replicates: np.ndarray, estimate: float, ends: Any, interval: str) -> None:
    finite = replicates[np.isfinite(replicates)]
    marks = [value for value in (estimate, *ends) if np.isfinite(value)]
    if len(finite):
        # A few wild replicates must not squeeze the rest into one bar.
        shown = [*np.quantile(finite, [0.0005, 0.9995]), *marks]
        low, high = min(shown), max(shown)
        margin = max((high - low) / 20, 1e-9 * abs(high)) or 0.5
        bins = int(np.clip(len(finite) ** 0.5, 10, 80))
        ax.hist(finite, bins, range=(low - margin, high + margin), color="C0", alpha=0.7)
    line = ax.axvline(estimate, color="black")
    limits = ax.get_xlim()
    band = ax.axvspan(*np.clip(ends, *limits), color="C1", alpha=0.2, zorder=0)
    ax.set(xlim=limits, ylabel="replicates")
    plots.legend(ax, {"estimate": line, interval: band})


def intervals(ax: Any, names: list[Any], table: dict[str, np.ndarray], interval: str) -> None:
    columns = [table[name] for name in ("statistic", "low", "high")]
    if len(names) <= plots.MAX_NAMES:
        plots.ranges(ax, names, *columns)
        ax.set_xlabel(f"estimate and {interval}")
        return
    centres, lows, highs = (column[np.argsort(columns[0])] for column in columns)
    band = ax.fill_between(range(len(names)), lows, highs, color="C1", alpha=0.4, linewidth=0)
    plots.legend(ax, {"estimate": ax.plot(centres, color="black")[0], interval: band})
    ax.set_xlabel("outputs, in order of their estimates")
