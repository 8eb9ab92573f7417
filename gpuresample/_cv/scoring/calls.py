"""Call a scorer, and decide what its failure means."""

import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuresample._backend import is_on_gpu, is_out_of_memory

from .scorers import Scorer


def _score(scorer: Scorer, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    try:
        return scorer.call(estimator, X, *([] if y is None else [y]), **params)
    except TypeError as error:
        if is_on_gpu(X) and not scorer.method:
            error.add_note("`scoring` got CuPy arrays, since `X` is one. `.get()` gives NumPy's.")
        raise


def _as_number(score: Any) -> Any:
    try:
        return score if isinstance(score, dict) else float(score)
    except TypeError as error:
        raise ValueError(f"`scoring` must return a number, not {score!r:.60}.") from error


def guarded_score(
    scorer: Scorer,
    estimator: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    error_score: Any,
    warn: Callable[[str], None] = warnings.warn,
) -> Any:
    try:
        score = _score(scorer, estimator, X, y, params)
    except Exception as error:
        if error_score == "raise" or is_out_of_memory(error):
            raise
        message = f"Scoring failed, so this split scores {error_score}.\n{traceback.format_exc()}"
        warn(message)
        return error_score
    return _as_number(score)


def quiet_score(scorer: Scorer, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Return a pooled score, or NaN: it is an extra, which must not stop a search."""
    try:
        return _as_number(_score(scorer, estimator, X, y, params))
    except (ValueError, TypeError):
        return np.nan
