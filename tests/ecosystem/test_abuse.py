"""Odd input gives a result or one of our own errors. The tests' kernels check their bounds."""

import os
import traceback
from pathlib import Path

import numpy as np
import pytest

from ..optional import given, optional, settings, st
from .calls import CALLS, X, Y

arrays = optional("hypothesis.extra.numpy")

ODD = [0, 1, -1, 2, 3, 0.1, 1e-320, 1e150, -1e308, 1e308, np.nan, np.inf]


@st.composite
def odd_array(draw, shape):
    shape = draw(st.sampled_from([shape] * 8 + [shape[:1], (*shape, 1), (*shape, 2), (), (1,)]))
    values = st.sampled_from(ODD[: draw(st.sampled_from([1, 2, 5, 5, 5, 7, 8, 10, 12]))])
    array = draw(arrays.arrays(float, shape, elements=values, fill=st.nothing()))
    with np.errstate(all="ignore"):
        kinds = [float] * 6 + [
            np.float32,
            np.float16,
            np.int8,
            np.uint64,
            bool,
            object,
            complex,
            str,
        ]
        array = array.astype(draw(st.sampled_from(kinds)))
    return draw(
        st.sampled_from([array, np.flip(array), np.array(array, order="F"), array.tolist()])
    )


def is_deliberate(error):
    """Whether a `raise` of ours or of scikit-learn's checks made it, and not a slip further in."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return last.line.startswith("raise") and {"gpuresample", "sklearn"} & set(
        Path(last.filename).parts
    )


def outcome(name, X, y):
    """Return the call's result, or None if it is refused."""
    try:
        return np.asarray(CALLS[name](X, y))
    except (TypeError, ValueError) as error:
        if not is_deliberate(error):
            raise
        return None


@st.composite
def odd_tables(draw):
    n, p = (
        draw(st.sampled_from([0, 1, 2, 3, 7, 12, 12, 12])),
        draw(st.sampled_from([0, 1, 2, 2, 3])),
    )
    return draw(odd_array((n, p))), draw(odd_array((n,)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("kind", [np.float16, np.int8, np.uint64, object])
def test_good_data_in_odd_forms_are_accepted(name, kind):
    found = CALLS[name](np.array(X[:12], kind, order="F"), Y[:12].astype(kind).tolist())
    if name not in ("refit", "imputer"):  # scikit-learn's own dtypes, and an unseeded forest
        np.testing.assert_allclose(found, CALLS[name](X[:12], Y[:12]), 1e-3, 1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in CALLS if name != "refit"])  # not our code
@settings(max_examples=int(os.environ.get("ABUSE_EXAMPLES", 80)))
@given(odd_tables())
def test_odd_data_fare_as_their_clean_values_do(name, table):
    before, found = repr(table), outcome(name, *table)
    assert repr(table) == before
    if all(np.asarray(part).dtype.kind in "biufO" for part in table):
        expected = outcome(name, *(np.array(part, float) for part in table))
        assert (found is None) == (expected is None)
        if found is not None and found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 1e-3, 1e-5)
