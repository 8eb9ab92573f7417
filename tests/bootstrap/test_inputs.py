from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuresample as gr

from ..optional import pd, pl

VALUES = [3, 100, 4, 127, 5, 9, 2, 60]
X = np.array(VALUES, float)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "list": VALUES,
    "tuple of numbers": tuple(VALUES),
    "list of one list": [VALUES],
    "int8": X.astype(np.int8),
    "uint64": X.astype(np.uint64),
    "float16": X.astype(np.float16),
    "float32": X.astype(np.float32),
    "long double": X.astype(np.longdouble),
    "big-endian": X.astype(">f8"),
    "strided": np.repeat(X, 3)[::3],
    "reversed": X[::-1].copy()[::-1],
    "read-only": read_only(X),
    "objects": np.array(VALUES, object),
    "decimals": [Decimal(v) for v in VALUES],
    "nothing masked": np.ma.array(X),
    "series": pd.Series(X, index=list("hgfedcba")),
    "nullable": pd.Series(VALUES, dtype="Int64"),
    "nullable frame": pd.DataFrame({"a": VALUES}, dtype="Int64"),
    "polars series": pl.Series(VALUES),
    "polars frame": pl.DataFrame({"a": VALUES}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("statistic", ["mean", "var"])
def test_every_form_gives_the_same_result(device, form, statistic):
    options = {"n_resamples": 50, "rng": 0, "device": device}
    result, expected = (gr.bootstrap(data, statistic, **options) for data in (FORMS[form], X))
    assert_array_equal(result.bootstrap_distribution.ravel(), expected.bootstrap_distribution)
    assert_array_equal(np.ravel(result.confidence_interval), expected.confidence_interval)


def test_mixed_columns_and_booleans():
    frame = pd.DataFrame({"x": X, "big": X > 8, "n": pd.array(VALUES, "Int16")})
    frame["flag"] = frame["big"].astype("boolean")
    assert_allclose(gr.bootstrap(frame, "mean", rng=0).statistic, [X.mean(), 0.5, X.mean(), 0.5])
    assert gr.bootstrap(X > 8, "sum", rng=0).statistic == 4


def test_options_in_any_case_and_whole_floats():
    result = gr.bootstrap(X, "Mean", n_resamples=1e3, method="PERCENTILE", alternative="Less")
    assert (result.n_resamples, result.method, result.alternative) == (1000, "percentile", "less")


DIFFERENCE = gr.stats.difference("mean")
DATES = pd.date_range("2020", periods=8)
BAD_DATA = [
    ([], "mean", "`data` has 0 observation"),
    ((), "mean", "`data` has 0 observation"),
    ([5.0], "mean", "`data` has 1 observation.*two or more"),
    (5.0, "mean", "`data` is a single number"),
    (None, "mean", "`data` is a single number"),
    ((np.ones((5, 0)),), "mean", "no columns"),
    (np.ones((3, 4)), "mean", r"`\(x,\)`.*`tuple\(x\)`"),
    ((X, X[:5]), "ratio", r"`data\[0\]` has 8, `data\[1\]` has 5"),
    ([1, np.nan, 2], "mean", "`data` contains NaN.*Drop"),
    ([1, None, 2], np.mean, "`data` contains NaN"),
    (pd.Series([True, None, False], dtype="boolean"), "mean", "`data` contains NaN"),
    (pl.Series([1, None, 2]), "mean", "`data` contains NaN"),
    ((X, [*X[1:], -np.inf]), "correlation", r"`data\[1\]` contains infinite"),
    (X * 1e200, "var", "overflow.*Rescale"),
    (["1.5", "2"], "mean", "not strings.*Convert"),
    (pd.Series(["1.5", "2"]), "mean", "not strings"),
    (pd.DataFrame({"x": X, "name": "a"}), "mean", "column 'name'"),
    (pl.DataFrame({"x": X, "day": DATES.values}), "mean", "column 'day'"),
    (DATES.values, "mean", "not dates"),
    (X + 1j, "mean", "not complex"),
    (X + 1j, np.median, "not complex"),
    (np.ma.masked_greater(X, 50), "mean", "masked values.*compressed"),
    ((sparse.eye(3),), "mean", "sparse"),
    ({"a": X}, "mean", "type dict"),
    (([[1, 2], [3]],), "mean", "not rectangular"),
    ((np.ones((4, 2)), np.ones((4, 3))), "ratio", "must broadcast"),
    ((X, X), "mean", "takes 1 sample.*difference"),
    (X, "ratio", r"takes 2 sample.*\(x, y\)"),
    (X, DIFFERENCE, r"Pass `\(a, b\)`"),
    ((X, X), DIFFERENCE, "`paired=True`.*`paired=False`"),
    (
        (pd.DataFrame({"a": X, "b": X}), pd.DataFrame({"b": X, "a": X})[1:]),
        DIFFERENCE,
        "different orders",
    ),
    ((pd.DataFrame({"a": X}), pd.DataFrame({"b": X})[1:]), DIFFERENCE, "different columns"),
    (([np.ma.masked_greater(X, 50)] * 2,), "mean", "masked values"),
    (pd.DataFrame(np.c_[X, X], columns=["a", "a"]), "mean", "repeats a column name"),
    (pl.LazyFrame({"a": X}), "mean", "collect"),
    ((X, X), gr.stats.from_moments(lambda m, c: m[..., 0] / (m[0, 0, 0] * m.shape[0])), "mixes"),
    (X, gr.stats.from_moments(lambda m, c: c[..., 0, 1]), "one sample"),
    (X, gr.stats.var(ddof=8), "`ddof` must be below"),
    (X, "average", "`statistic` must be one of .*'mean'"),
    (X, 3, "`statistic` must be a function"),
    (X, gr.stats.mean, r"gr.stats.mean\(\.\.\.\)"),
    ((X, X), gr.stats.from_moments(lambda mean, cov: cov[0, 0, ...]), "keep the leading axes"),
]


@pytest.mark.parametrize(
    ("data", "statistic", "message"), BAD_DATA, ids=[row[2] for row in BAD_DATA]
)
def test_bad_data_is_refused_before_any_kernel(backend, monkeypatch, data, statistic, message):
    monkeypatch.setattr(type(backend), "launch", None)
    with pytest.raises((TypeError, ValueError), match=message):
        gr.bootstrap(data, statistic, device=backend.name)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("confidence_level", [0, 1, 95, np.nan, "0.9", None]),
        ("n_resamples", [0, 1, -5, 10.5, np.inf, np.nan, "99", True, None]),
        ("batch", [0, 2.5]),
        ("axis", [1, -2, 0.5, None]),
        ("method", ["t", 3]),
        ("alternative", ["both", None]),
        ("paired", ["yes", 2]),
        ("vectorized", ["no"]),
        ("rng", [-1, 1.5, "seed"]),
        ("n_jobs", [0, 1.5]),
        ("progress", ["on"]),
        ("device", ["tpu"]),
        ("bootstrap_result", [X]),
    ],
)
def test_bad_options_are_named(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
            gr.bootstrap(X, "mean", **{name: value})


def test_contradictory_options():
    with pytest.raises(TypeError, match="only one"):
        gr.bootstrap(X, "mean", rng=0, random_state=0)
    with pytest.raises(ValueError, match="Remove `paired=False`"):
        gr.bootstrap((X, X), "correlation", paired=False)
    for statistic in (DIFFERENCE, lambda x, y: 0):
        with pytest.raises(ValueError, match="Paired samples must have the same length"):
            gr.bootstrap((X, X[1:]), statistic, paired=True)


def test_a_result_too_big_is_refused_at_once(backend, monkeypatch):
    monkeypatch.setattr(type(backend), "launch", None)
    with pytest.raises(MemoryError, match=r"needs 8,040.00 GB.*Lower `n_resamples`"):
        gr.bootstrap(
            (np.ones((5, 1000)),), "mean", n_resamples=10**9, method="basic", device=backend.name
        )
