"""The pictures of a bootstrap result."""

from typing import Any

import numpy as np

from gpuresample._display import plots

# If one interval is so many times as wide as another, a common axis would hide the narrow one.
_OTHER_SCALE = 20


def histogram(ax: Any, replicates: np.ndarray, estimate: float, ends: Any, interval: str) -> None:
    line = plots.histogram(ax, replicates, estimate, ends)
    limits = ax.get_xlim()
    band = ax.axvspan(*np.clip(ends, *limits), color="C1", alpha=0.2, zorder=0)
    ax.set(xlim=limits, ylabel="replicates")
    plots.legend(ax, {"estimate": line, interval: band})


def intervals(ax: Any, names: list[Any], table: dict[str, np.ndarray], interval: str) -> None:
    columns = [table[name] for name in ("statistic", "low", "high")]
    finite = np.where(np.isfinite(columns), columns, np.nan)
    widths = np.fmax.reduce(finite) - np.fmin.reduce(finite)
    widths = widths[widths > 0]
    if len(names) <= plots.MAX_NAMES and (widths > _OTHER_SCALE * widths.min(initial=np.inf)).any():
        sizes = np.fmax.reduce(np.abs(finite))
        plots.ranges(ax, names, *np.divide(columns, np.where(sizes > 0, sizes, 1)))
        texts = list(map("{:.4g} [{:.4g}, {:.4g}]".format, *columns))
        ax.secondary_yaxis("right").set_yticks(range(len(names)), texts)
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.set(xticks=[0], xlabel=f"estimate and {interval},\neach on its own scale")
        ax.set_xlim(np.clip(ax.get_xlim(), [-np.inf, 0.05], [-0.05, np.inf]))
        return
    if len(names) <= plots.MAX_NAMES:
        plots.ranges(ax, names, *columns)
        ax.set_xlabel(f"estimate and {interval}")
        return
    centres, lows, highs = (column[np.argsort(columns[0])] for column in columns)
    band = ax.fill_between(range(len(names)), lows, highs, color="C1", alpha=0.4, linewidth=0)
    plots.legend(ax, {"estimate": ax.plot(centres, color="black")[0], interval: band})
    ax.set_xlabel("outputs, in order of their estimates")
