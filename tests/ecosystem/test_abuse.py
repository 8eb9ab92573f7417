"""Odd input gives a result or one of our own errors. The tests' kernels check their bounds."""

import os
import traceback
from pathlib import Path

import numpy as np
import pytest

from ..optional import given, optional, settings, st
from .calls import CALLS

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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=int(os.environ.get("ABUSE_EXAMPLES", 80)))
@given(st.data(), st.sampled_from([0, 1, 2, 3, 7, 12, 12, 12]), st.sampled_from([0, 1, 2, 2, 3]))
def test_odd_data(name, data, n, p):
    X, y = data.draw(odd_array((n, p))), data.draw(odd_array((n,)))
    before = repr(X), repr(y)
    try:
        found = np.asarray(CALLS[name](X, y))
    except (TypeError, ValueError) as error:
        if not is_deliberate(error):
            raise
    else:
        if found.dtype.kind == "f" and name != "refit":  # the same values, as clean arrays
            try:
                clean = np.array(X, float), np.array(y, float)
            except (TypeError, ValueError):
                return
            if all(np.asarray(part).dtype.kind != "U" for part in (X, y)):
                np.testing.assert_allclose(found, CALLS[name](*clean), 1e-3, 1e-5)
    assert (repr(X), repr(y)) == before
