"""Recognise data that were once rounded to float32, whatever their type is now."""

import numpy as np

# Storing a value costs half of float32's epsilon, and computing it in float32 a little more.
_SINGLE_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# Smaller whole numbers are exact in float32.
_WHOLE = 2**24


def rounding_of(sample: np.ndarray) -> np.ndarray:
    """Return each column's relative error beyond float64's own, from some of its rows."""
    with np.errstate(over="ignore"):
        is_single = (sample.astype(np.float32) == sample).all(axis=0)
    is_whole = ((sample == np.round(sample)) & (np.abs(sample) < _WHOLE)).all(axis=0)
    return _SINGLE_ROUNDING * (is_single & ~is_whole)
