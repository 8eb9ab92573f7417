"""Warnings about replicates and intervals that cannot be trusted."""

import warnings

import numpy as np

from .evidence import Evidence
from .intervals import Summary
from .rules import IntervalRule

_FEW_VALUES = (
    "So few values may all lie on one side of that quantile. Ask for a less extreme quantile or a "
    "lower `confidence_level`, or collect more rows."
)
_FEW_CLUSTERS = (
    "Too few clusters bear on the coefficient, as with four in all, or for a cluster's own dummy."
)


def _outputs(flags: np.ndarray) -> str:
    return "" if flags.size == 1 else f" for {np.count_nonzero(flags):,} of {flags.size:,} outputs"


def interval_messages(summary: Summary, evidence: Evidence, rule: IntervalRule) -> list[str]:
    messages = []
    if summary.is_unsupported.any():
        reason = evidence.refusal or (_FEW_CLUSTERS if rule.method == "restricted" else _FEW_VALUES)
        messages.append(
            f"These data cannot support an end of the interval{_outputs(summary.is_unsupported)}, "
            f"so it is unbounded. {reason}"
        )
    if summary.is_lost.any():
        messages.append(
            f"Most replicates are undefined{_outputs(summary.is_lost)}, and the rest are no fair "
            "sample, so the interval is NaN."
        )
    if summary.is_fallback.any():
        messages.append(
            f"BCa is undefined{_outputs(summary.is_fallback)}, so the {rule.without_bca} interval "
            "is given instead. Either the statistic is not finite once a row is left out, or all "
            "replicates lie on one side of it."
        )
    return messages


def degeneracy_messages(
    summary: Summary, estimate: np.ndarray, total: int, advice: str
) -> list[str]:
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
            + f" {advice}".rstrip()
        )
    is_constant = summary.is_constant > summary.is_lost + summary.is_unsupported
    if is_constant.any():
        messages.append(
            f"All replicates are equal{_outputs(is_constant)}, so the interval has zero "
            "width. These data cannot show how much the statistic varies."
        )
    if (is_point := (summary.low == summary.high) & (summary.is_constant == 0)).any():
        messages.append(
            f"The interval has zero width{_outputs(is_point)}, since so many replicates are equal. "
            "It understates the error of a statistic with few values, such as a median of counts."
        )
    return messages


def warn_of(messages: list[str], stacklevel: int = 3) -> None:
    for message in messages:
        from scipy.stats import DegenerateDataWarning  # slow to import, and seldom needed

        warnings.warn(message, DegenerateDataWarning, stacklevel=stacklevel)
