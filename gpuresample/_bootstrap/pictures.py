"""The pictures of a bootstrap result."""

from typing import Any

import numpy as np

from gpuresample._display import plots


def histogram(ax: Any, replicates: np.ndarray, estimate: float, ends: Any, interval: str) -> None:
    line = plots.histogram(ax, replicates, estimate, ends)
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
