"""Check that an earlier run, which a call is to add to, is of the same data and statistic."""

import hashlib
from typing import Any

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._inputs.arrays import real_array
from gpuresample._statistics.sample import Sample

from .replicates.replicator import Replicator
from .result import BootstrapResult

# A digest of so many cells, together with the estimate, tells one data set from another.
_CELLS = 4096


def fingerprint(samples: list[Sample]) -> str:
    """Return a digest of evenly spaced rows, the same for any dtype and device."""
    digest = hashlib.sha256()
    for sample in samples:
        step = ceil_div(sample.size, _CELLS)
        digest.update(
            np.append(sample.n, sample.numbers(np.arange(0, sample.n, step)) + 0.0).tobytes()
        )
    return digest.hexdigest()


def earlier_replicates(result: Any, n_resamples: int) -> Array | None:
    if result is None:
        return None
    if not hasattr(result, "bootstrap_distribution"):
        raise TypeError(f"`bootstrap_result` must come from an earlier call, not be {result!r}.")
    earlier = real_array(result.bootstrap_distribution, "`bootstrap_result`")
    if earlier.ndim == 0 or earlier.shape[-1] + n_resamples < 2:
        raise ValueError("`bootstrap_result` and `n_resamples` must make two replicates or more.")
    return earlier


def require_same_call(
    result: Any, replicates: np.ndarray, replicator: Replicator, of_data: str
) -> None:
    """``replicates`` are the earlier run's, on the host."""
    estimate, is_ours = replicator.estimate, isinstance(result, BootstrapResult)
    is_same = replicates.shape[:-1] == replicator.bound.shape
    if is_same:
        rows = replicates.reshape(replicator.size, -1)
        low, high = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
        rounding = 1e3 * replicator.bound.epsilon * np.abs(estimate)
        with np.errstate(invalid="ignore"):
            # SciPy's result has only replicates to go by, and a random function no steady estimate.
            centre, slack = (low + high) / 2, (high - low) * (2 if rows.shape[1] > 20 else np.inf)
            if is_ours and not replicator.bound.is_random():
                centre, slack = result._table()["statistic"], 1e-7 * (high - low)
            is_same = not (np.abs(centre - estimate) > slack + rounding).any()
    if not is_same or (is_ours and result._fingerprint not in (None, of_data)):
        raise ValueError(
            "`bootstrap_result` comes from other data or another statistic. Pass the same ones "
            "again, or leave it out."
        )
    if is_ours and result._plans != [plan.summary for plan in replicator.resampling.plans]:
        raise ValueError(
            f"`bootstrap_result` was drawn as {result._plans}. Pass the same `scheme` and `paired` "
            "again."
        )
