"""A traced function against the same function, called for each resample."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuresample as gr

from ..optional import given, pd, pl, settings, st

RNG = np.random.default_rng(0)
X, Y = RNG.lognormal(size=(2, 60))
GROUPS = np.arange(60) // 4


def both(data, function, device="cpu", **options):
    options = {"n_resamples": 60, "rng": 0} | options
    with warnings.catch_warnings(action="ignore"):
        return (
            gr.bootstrap(data, function, device=device, **options),
            gr.bootstrap(data, function, trace=False, **options),
        )


def assert_traced_alike(data, function, device="cpu", **options):
    traced, plain = both(data, function, device, **options)
    assert traced.route.startswith("traced"), traced.route
    assert (traced.device, traced.method, traced._labels) == (device, plain.method, plain._labels)
    assert_array_equal(traced.statistic, plain.statistic)
    assert_allclose(traced.bootstrap_distribution, plain.bootstrap_distribution, 1e-8, 1e-11)
    assert_allclose(traced.confidence_interval, plain.confidence_interval, 1e-6)
    return traced


def portfolio(x, y):
    covariance = np.cov(x, y)[0, 1]
    return (np.var(y, ddof=1) - covariance) / (x.var(ddof=1) + y.var(ddof=1) - 2 * covariance)


def several(x, y):
    weights = np.array([0.3, 0.7])
    low, high = np.percentile(x, [25, 75])
    return {"risk": np.sqrt(weights @ np.cov(x, y) @ weights), "spread": high - low, "one": 1}


@pytest.mark.parametrize(
    "function",
    [
        portfolio,
        several,
        lambda x, y: (np.clip(x, 1, None).dot(y.clip(0.5, 2)), np.count_nonzero(x > y)),
        lambda x, y, axis: ((x - x.mean(axis)[..., None]) ** 3).mean(axis),
        lambda x, y, axis: np.std(x, axis=axis) / np.mean(y, axis=axis),
        lambda x, y: np.corrcoef(x, y),
        lambda x, y: np.mean(((x - x.mean()) / x.std()) ** 4) - ((y - np.median(y)) ** 3).mean(),
        lambda x, y: (np.average(x, weights=y), x @ y / x.size, np.where(x > y, x, 0).sum()),
        lambda x, y: np.median(y[x > 1]) - np.log(x[(y > 1) & ~(x < 0.5)] - 0.5).mean(),
        lambda x, y: np.where(x.mean() > y.mean(), x.sum(), np.exp(-y.std())),
        lambda x, y: np.sum(x * x) / len(x) - (np.sum(x) / len(x)) ** 2,
    ],
)
def test_functions(device, function):
    assert_traced_alike((X, Y), function, device, paired=True)


def test_equal_sums_are_computed_once():
    assert both((X, Y), portfolio, paired=True)[0].route == "traced: 5 sums"


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": gr.schemes.Clustered(GROUPS)},
        {"scheme": gr.schemes.Stratified(GROUPS % 3)},
        {"scheme": gr.schemes.MovingBlock(4)},
        {"scheme": gr.schemes.Poisson()},
        {"method": "studentized", "n_inner_resamples": 5},
    ],
)
def test_schemes(device, options):
    assert_traced_alike(X, lambda x: x.std() / np.median(x) + x.size, device, **options)


def test_independent_samples_columns_and_gaps(device):
    a, b = np.split(np.random.default_rng(0).normal(size=(50, 3)), [30])
    assert_traced_alike((a, b), lambda a, b: (a.mean() / b.var(), np.median(b)), device)
    a[::7, 1] = np.nan
    assert_traced_alike((a,), lambda a, axis: a.var(axis), device, nan_policy="omit")
    assert_traced_alike((a,), lambda a: np.nanstd(a) + np.nanmedian(a), device)
    lift = gr.stats.difference(lambda x: x.mean() / x.std(), relative=True)
    assert_traced_alike(X, lift, device, by=np.arange(60) % 2, scheme=gr.schemes.Clustered(GROUPS))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_dtypes_keep_their_arithmetic(dtype):
    x = (X * 50).astype(dtype) if dtype is not bool else X > 1
    traced, plain = both(x, lambda x: (x * x + x).mean() - x.std())
    assert traced.route.startswith("traced")
    assert_allclose(traced.bootstrap_distribution, plain.bootstrap_distribution, 1e-5)


def test_frames(device):
    columns = {"arm": np.array(["A", "B"])[GROUPS % 2], "v": X, "w": Y}
    table = pd.DataFrame(columns | {"w": np.where(X > 3, np.nan, Y)})
    for function in [
        lambda d: d[d.arm == "A"].v.mean() - d[d.arm == "B"].v.mean(),
        lambda d: pd.Series({"sd": d.loc[d["arm"] != "A", "w"].std(), "r": d.v.corr(d.w)}),
        lambda d: [d.w.quantile(0.3), d.w.count() / d.shape[0], np.std(d.w), (d.w > 1).mean()],
    ]:
        assert_traced_alike(table, function, device)
    polars = pl.DataFrame(columns)
    assert_traced_alike(
        polars, lambda d: d.filter(d["arm"] == "A")["v"].std() / d["w"].median(), device
    )


def test_dates_and_nulls_keep_their_meaning():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(GROUPS % 7, "D")
    arm = pd.array(np.where(GROUPS == 0, None, np.array(["A", "B"])[GROUPS % 2]), "string")
    table = pd.DataFrame({"day": days, "arm": arm, "stars": GROUPS % 3})
    for function, why in [
        (lambda d: d[d.day != "2024-01-01"].stars.median(), "neither numbers nor words"),
        (lambda d: d[~(d.arm == "A")].stars.median(), "nulls"),
    ]:
        found, plain = both(table, function)
        assert why in found.route
        assert_array_equal(found.bootstrap_distribution, plain.bootstrap_distribution)
    assert_traced_alike(
        table[["stars"]].assign(v=X), lambda d: d.v.loc[d.stars.isin([0, 2])].pow(2).mean()
    )


def test_a_function_may_keep_state():
    def cached(x, state):
        return np.abs(x - state.setdefault("centre", np.median(x))).mean()

    def warm(x, state):
        start, state["start"] = state.get("start", 0.0), x.mean()
        return np.sort(x - start)[9] + float(start)

    for function in (cached, warm):
        found = gr.bootstrap(X, partial(function, state={}), n_resamples=30, rng=0)
        plain = gr.bootstrap(X, partial(function, state={}), n_resamples=30, rng=0, trace=False)
        assert_allclose(found.bootstrap_distribution, plain.bootstrap_distribution)


def impatient(x):
    try:
        return np.sort(x)[3]
    except Exception:
        return x.mean()


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: np.polyfit(x, x**2, 1), "numpy.polyfit"),
        (lambda x: x[:30].mean(), "position"),
        (lambda x: (x * Y).mean(), "an array of its own"),
        (lambda x: x.mean() if x.mean() > 1.5 else 0.0, "branches"),
        (lambda x: np.abs(x - x.mean()).mean(), "numpy.absolute"),
        (lambda x: len(x[x > 1]), "len"),
        (lambda x: [np.mean(x <= value) for value in X], "too many"),
        (impatient, "numpy.sort"),
        (lambda x: x.mean() + isinstance(x, np.ndarray), "differ"),
    ],
)
def test_anything_else_runs_as_it_is(function, why):
    found, plain = both(X, function, method="basic")
    assert why in found.route
    assert_array_equal(found.bootstrap_distribution, plain.bootstrap_distribution)


def test_randomness_and_hidden_state_are_caught():
    calls, rng = [], np.random.default_rng(0)
    assert "differ" in both(X, lambda x: x.mean() + 1e-4 * rng.normal())[0].route
    assert "differ" in both(X, lambda x: calls.append(0) or x.mean() + (len(calls) > 3))[0].route


def test_a_trace_takes_few_calls_and_leaves_the_data_alone():
    calls, x = [], X.copy()

    def count(function):
        calls.clear()
        gr.bootstrap(x, lambda x: calls.append(0) or function(x), n_resamples=50, method="basic")
        return len(calls)

    assert count(lambda x: x.var()) <= 5
    assert count(lambda x: np.subtract(x, 1, out=x).mean()) == 1 + 1 + 50
    assert_array_equal(x, X)


ROWS = st.recursive(
    st.sampled_from(["x", "y", "(x > cut)"]),
    lambda rows: st.builds(
        str.format,
        st.sampled_from(
            ["({} * {} * 1.0)", "({} * 1.0 - {})", "np.where(y > 1, {}, {})", "np.maximum({}, {})"]
        ),
        rows,
        rows,
    ),
    max_leaves=3,
)
NUMBERS = st.builds(
    str.format,
    st.sampled_from(
        [
            *("{0}{1}.sum()", "np.mean({0}{1})", "{0}{1}.var()", "np.std({0}{1}, ddof=1)"),
            *(
                "np.median({0}{1} * 1.0)",
                "np.cov({0}{1}, y{1})[0, 1]",
                "np.corrcoef({0}{1}, x{1})[0, 1]",
            ),
            *("(({0}{1} - {0}{1}.mean()) ** 2).mean()", "(({0}{1} - {0}{1}.mean()) ** 4).sum()"),
        ]
    ),
    ROWS,
    st.sampled_from(["", "", "[y > 1]", "[y == 0]"]),
)


@settings(max_examples=120)
@given(
    first=NUMBERS,
    second=NUMBERS,
    n=st.integers(3, 14),
    offset=st.sampled_from([0, 0.1, 1e6]),
    outlier=st.sampled_from([0, 0, 1e5]),
    seed=st.integers(0, 999),
)
def test_random_expressions(device, first, second, n, offset, outlier, seed):
    rng = np.random.default_rng(seed)
    x, y = offset + rng.integers(0, 4, n) / 2, rng.integers(0, 4, n) * 1.0
    x[0] += outlier
    function = eval(f"lambda x, y: ({first}, {second})", {"np": np, "cut": offset + 0.7})
    with gr.use_device(device):  # which, unlike `device=`, leaves an untraced function its arrays
        traced, plain = both((x, y), function, None, paired=True, method="percentile")
    found, expected = traced.bootstrap_distribution, plain.bootstrap_distribution
    # A covariance near zero is as exact as the products that it is made of.
    scale = np.abs(expected).max(axis=1, keepdims=True, initial=0, where=np.isfinite(expected))
    slack = np.where(
        [["cov" in one or "corr" in one] for one in (first, second)], 1e-9 * scale + 1e-9, 0
    )
    assert_array_equal(np.isnan(found), np.isnan(expected))
    assert not (np.abs(found - expected) > 1e-7 * np.abs(expected) + slack).any()
