"""The pictures that results draw. Users' names stay text: none is read as mathematics or TeX."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

PLAIN = {"parse_math": False, "usetex": False}
#: More names than this cannot be read along an axis.
MAX_NAMES = 30
_LONGEST_NAME = 40
_MAX_LINES = 6


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def short(name: Any) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."


def legend(ax: Any, entries: dict[str, Any]) -> None:
    # Labels are set afterwards, since matplotlib hides those that start with an underscore.
    box = ax.legend(list(entries.values()), ["."] * len(entries), fontsize="small")
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN)


def ranges(ax: Any, names: Sequence[Any], centres: Any, lows: Any, highs: Any) -> None:
    """Draw a dot and a line for each name, from the top down. An infinite end is an arrow."""
    places = np.arange(len(names))
    ax.plot(centres, places, "o", color="C0")
    ends = np.array([lows, highs], float)
    finite = np.isfinite(ends)
    ax.update_datalim(np.c_[ends[finite], np.zeros(finite.sum())])
    ax.autoscale_view()
    limits = ax.get_xlim()
    ax.hlines(places, *np.clip(ends, *limits), color="C0")
    for end, limit, arrow in zip(ends, limits, "<>", strict=True):
        if len(open_ended := places[np.isinf(end)]):
            ax.plot([limit] * len(open_ended), open_ended, arrow, color="C0", clip_on=False)
    ax.set_yticks(places, list(map(short, names)), **PLAIN)
    ax.set(xlim=limits, ylim=(len(names) - 0.5, -0.5))


def candidates(
    ax: Any,
    params: list[dict[str, Any]],
    scores: np.ndarray,
    errors: np.ndarray,
    best: int | None,
    one_se: int | None,
    worse: int,
) -> None:
    """Draw scores along the parameter with most values; ``worse`` is the sign of a loss."""
    names = list(dict.fromkeys(name for one in params for name in one))
    counts = {name: len({repr(one.get(name)) for one in params}) for name in names}
    along = max(names, key=counts.__getitem__, default="")
    values = [one.get(along) for one in params]
    if (
        all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
        and np.isfinite(x := np.array(values, float)).all()
    ):
        least = x[x > 0].min(initial=np.inf)
        if x.min() >= 0 and x.max() >= 100 * least:
            ax.set_xscale(
                "log" if x.min() > 0 else "symlog", **{} if x.min() > 0 else {"linthresh": least}
            )
        elif (x == x.round()).all():
            ax.locator_params(axis="x", integer=True)
    else:
        levels = list(dict.fromkeys(map(str, values)))
        x = np.array([levels.index(str(value)) for value in values])
        ax.set_xticks(range(len(levels)), list(map(short, levels)), **PLAIN)
    others = [name for name in names if name != along and counts[name] > 1]
    labels = [", ".join(f"{name}={short(one.get(name))}" for name in others) for one in params]
    entries, lines = {}, dict.fromkeys(labels)
    chosen = {labels[place] for place in (best, one_se) if place is not None}
    for label in lines:
        own = np.array([i for i in np.argsort(x) if labels[i] == label])
        if len(lines) > _MAX_LINES and label not in chosen:
            (entries["other settings"],) = ax.plot(x[own], scores[own], ".-", color="0.8", zorder=1)
            continue
        line = ax.errorbar(x[own], scores[own], errors[own], marker="o", markersize=4, capsize=2)
        entries[label or "mean and standard error"] = line
    marks = {"color": "black", "linestyle": "", "fillstyle": "none", "zorder": 3}
    if best is not None:
        (entries["best"],) = ax.plot(x[best], scores[best], marker="o", markersize=11, **marks)
    if best is not None and one_se is not None:
        ax.axhline(scores[best] + worse * errors[best], color="grey", linestyle=":")
        (entries["simplest within one standard error"],) = ax.plot(
            x[one_se], scores[one_se], marker="s", markersize=14, **marks
        )
    ax.set_xlabel(along, **PLAIN)
    legend(ax, entries)


def histogram(ax: Any, replicates: np.ndarray, estimate: float, ends: Any) -> Any:
    """Draw replicates over a range that takes in the ends too. Return the estimate's line."""
    finite = replicates[np.isfinite(replicates)]
    marks = [value for value in (estimate, *ends) if np.isfinite(value)]
    if len(finite):
        # A few wild replicates must not squeeze the rest into one bar.
        shown = [*np.quantile(finite, [0.0005, 0.9995]), *marks]
        low, high = min(shown), max(shown)
        margin = max((high - low) / 20, 1e-9 * abs(high)) or 0.5
        bins = int(np.clip(len(finite) ** 0.5, 10, 80))
        ax.hist(finite, bins, range=(low - margin, high + margin), color="C0", alpha=0.7)
    return ax.axvline(estimate, color="black")
