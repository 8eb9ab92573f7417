"""The pictures of a bootstrap result."""

from typing import Any

import numpy as np

from gpuresample._display import plots

# A common axis would hide an interval that takes up a smaller share of it.
_VISIBLE = 1 / 50


def histogram(ax: Any, replicates: np.ndarray, estimate: float, ends: Any, interval: str) -> None:
    line = plots.histogram(ax, replicates, estimate, ends)
    limits = ax.get_xlim()
    band = ax.axvspan(*np.clip(ends, *limits), color="C1", alpha=0.2, zorder=0)
    ax.set(xlim=limits, ylabel="replicates")
    plots.legend(ax, {"estimate": line, interval: band})


def _with_numbers(ax: Any, columns: np.ndarray, widths: np.ndarray, sizes: np.ndarray) -> None:
    """Write each estimate and interval beside its row, with the digits that tell the ends apart."""
    with np.errstate(all="ignore"):
        digits = np.nan_to_num(np.log10(sizes / widths), posinf=0).clip(0, 12).astype(int) + 4
    texts = [
        "{:.{n}g} [{:.{n}g}, {:.{n}g}]".format(*row, n=n)
        for row, n in zip(columns.T, digits, strict=True)
    ]
    ax.secondary_yaxis("right").set_yticks(range(len(texts)), texts)


def _named_intervals(ax: Any, names: list[Any], columns: np.ndarray, interval: str) -> None:
    finite = np.where(np.isfinite(columns), columns, np.nan)
    lows, highs = np.fmin.reduce(finite), np.fmax.reduce(finite)
    widths, span = highs - lows, np.fmax.reduce(highs) - np.fmin.reduce(lows)
    if not (widths[widths > 0] < _VISIBLE * span).any():
        plots.ranges(ax, names, *columns)
        ax.set_xlabel(f"estimate and {interval}")
        return
    sizes = np.fmax(-lows, highs)
    ax.update_datalim([(-0.05, 0), (0.05, 0)])  # keeps zero in view
    plots.ranges(ax, names, *columns / np.where(sizes > 0, sizes, 1))
    _with_numbers(ax, columns, widths, sizes)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(xticks=[0], xlabel=f"estimate and {interval},\neach on its own scale")


def intervals(ax: Any, names: list[Any], table: dict[str, np.ndarray], interval: str) -> None:
    columns = np.array([table[name] for name in ("statistic", "low", "high")])
    if len(names) <= plots.MAX_NAMES:
        _named_intervals(ax, names, columns, interval)
        return
    centres, lows, highs = (column[np.argsort(columns[0])] for column in columns)
    band = ax.fill_between(range(len(names)), lows, highs, color="C1", alpha=0.4, linewidth=0)
    plots.legend(ax, {"estimate": ax.plot(centres, color="black")[0], interval: band})
    ax.set_xlabel("outputs, in order of their estimates")
