"""Warnings about replicates and intervals that cannot be trusted."""

import numpy as np

from .ends import Summary
from .inputs import IntervalInputs
from .rules import IntervalRule

_ENOUGH_TO_JUDGE = 20
_FEW_VALUES = (
    "So few values may all lie on one side of that quantile. Ask for a less extreme quantile or a "
    "lower `confidence_level`, or collect more rows."
)
_FEW_CLUSTERS = (
    "Too few clusters bear on the coefficient, as with four in all, or for a cluster's own dummy."
)
_EXTREME = (
    "No replicate goes beyond the estimate, as with a maximum or another extreme value. For a "
    "median or a quantile of few distinct values, use the one in `gr.stats`."
)


def _outputs(flags: np.ndarray) -> str:
    return "" if flags.size == 1 else f" for {np.count_nonzero(flags):,} of {flags.size:,} outputs"


def interval_messages(summary: Summary, inputs: IntervalInputs, rule: IntervalRule) -> list[str]:
    messages = []
    if summary.is_unsupported.any():
        reason = _FEW_CLUSTERS if rule.method == "restricted" else _FEW_VALUES
        if (summary.is_unsupported <= summary.is_constant).all() and rule.method != "binomial":
            reason = "All replicates are equal, which does not show how much the statistic varies."
        elif not inputs.fails_by_structure:  # the user's own function
            reason = _EXTREME
        messages.append(
            f"These data cannot support an end of the interval{_outputs(summary.is_unsupported)}, "
            f"so it is the farthest value possible. {inputs.refusal or reason}"
        )
    if summary.is_lost.any():
        messages.append(
            f"So many replicates are undefined{_outputs(summary.is_lost)} that the interval is "
            "NaN. The statistic rests on one or two rows or clusters, or fails on most "
            "resamples."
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
    with np.errstate(invalid="ignore"):
        is_far = np.abs(summary.bias) > 2 * summary.standard_error + 1e-6 * np.abs(estimate)
    if is_far.any() and total >= _ENOUGH_TO_JUDGE:
        messages.append(
            f"The replicates lie far from the statistic of the data themselves{_outputs(is_far)}, "
            "so the interval may be misplaced. That happens if the statistic reacts to repeated "
            "rows, as when it merges them, counts distinct values, or scores a model on its own "
            "training rows."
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
