"""`by`, `nan_policy`, `on_error` and `tolerance`."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Stratified

from ..optional import pd, pl
from .test_schemes import CHANCES, GROUPS, TRUTH, N, X, Y

run = partial(gr.bootstrap, n_resamples=40, rng=0)
ARMS = np.array(["control", "treated"])[GROUPS % 2]
LIFT = gr.stats.difference("ratio", relative=True)


@pytest.mark.parametrize("library", [pd, pl])
def test_by_equals_separate_arms(device, library):
    table = library.DataFrame({"arm": ARMS, "top": Y, "user": GROUPS, "bottom": X[:, 1]})
    a, b = ARMS == "treated", ARMS == "control"
    schemes = Clustered(GROUPS[a]), Clustered(GROUPS[b])
    expected = run((Y[a], X[a, 1], Y[b], X[b, 1]), LIFT, scheme=schemes, paired=False)
    for data, by, scheme in [
        (table, "arm", Clustered("user")),
        ((Y, X[:, 1]), table["arm"], schemes),
        ((Y, X[:, 1]), list(ARMS), (Clustered(GROUPS), Clustered(GROUPS))),
    ]:
        result = run(data, LIFT, by=by, scheme=scheme, device=device)
        assert_allclose(result.bootstrap_distribution, expected.bootstrap_distribution)
        assert_allclose(result.confidence_interval, expected.confidence_interval)
    assert result.arms == ("treated", "control")
    assert "'treated' against 'control'" in repr(result)
    whole = gr.stats.difference(lambda t: t["top"].sum() / t["bottom"].sum(), relative=True)
    result = run(table, whole, by="arm", scheme=Clustered("user"))
    assert_allclose(result.confidence_interval, expected.interval(method=result.method))


def test_a_categorical_chooses_the_baseline():
    order = ["unused", "treated", "control"]
    for by in (pd.Series(pd.Categorical(ARMS, order)), pl.Series(ARMS, dtype=pl.Enum(order))):
        result = run(Y, gr.stats.difference("mean"), by=by)
        assert result.arms == ("control", "treated")
        assert result.statistic == pytest.approx(
            Y[GROUPS % 2 == 0].mean() - Y[GROUPS % 2 == 1].mean()
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "ratio"}, "gr.stats.difference"),
        ({"by": GROUPS % 3}, "baseline="),
        ({"by": ARMS[1:]}, "89 labels"),
        ({"by": np.arange(N) == 0}, "leaves 1 row"),
        ({"paired": True}, "Clustered"),
        ({"scheme": [Clustered(GROUPS // 2) for _ in "AB"]}, "both arms"),
        ({"nan_policy": "propagate"}, "`nan_policy` must be"),
        ({"on_error": True}, "`on_error` must be"),
        ({"tolerance": 0}, "positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        run(**{"data": (Y, Y), "statistic": LIFT, "by": ARMS} | options)


@pytest.mark.parametrize("scheme", [None, Clustered(GROUPS)], ids=repr)
@pytest.mark.parametrize(
    ("statistic", "oracle"),
    [
        ("mean", np.mean),
        ("sum", np.sum),
        ("std", np.std),
        ("median", np.median),
        (gr.stats.trimmed_mean(0.1), lambda x: stats.trim_mean(x, 0.1)),
    ],
)
def test_columns_omit_their_own_gaps(device, statistic, oracle, scheme):
    table = np.c_[np.where(np.random.default_rng(0).random((N, 2)) < 0.3, np.nan, X), Y]
    result = run((table,), statistic, nan_policy="OMIT", scheme=scheme, device=device)
    for b, counts in enumerate(gr.resample_weights(N, 40, rng=0, scheme=scheme).astype(int)):
        expected = [oracle(x[~np.isnan(x)]) for x in np.repeat(table, counts, axis=0).T]
        assert_allclose(result.bootstrap_distribution[:, b], expected)
    with pytest.raises(ValueError, match="NaN"):
        run((table,), statistic, device=device)


@pytest.mark.parametrize(
    ("data", "statistic"),
    [((Y,), "median"), ((Y, CHANCES), "correlation"), ((X, Y), "ols"), ((TRUTH, Y), "roc_auc")],
)
def test_rows_with_gaps_are_dropped(device, data, statistic):
    gappy, kept = [x.astype(float) for x in data], np.setdiff1d(np.arange(N), [0, N - 1])
    gappy[0].flat[0] = gappy[-1].flat[-1] = np.nan
    found = run(gappy, statistic, nan_policy="omit", scheme=Stratified(ARMS), device=device)
    expected = run([x[kept] for x in data], statistic, scheme=Stratified(ARMS[kept]))
    assert_allclose(found.confidence_interval, expected.confidence_interval)
    assert np.isnan(gappy[0].flat[0])


def test_paired_columns_omit_their_joint_gaps():
    a, b = X.copy(), X[::-1].copy()
    a[:9, 0] = b[20:40, 1] = np.nan
    result = run((a, b), gr.stats.difference("mean"), paired=True, nan_policy="omit")
    assert_allclose(result.statistic, np.nanmean(a - b, axis=0))
    with pytest.raises(ValueError, match=r"Column 1 .* fewer than two"):
        run((X * [1, np.nan],), "mean", nan_policy="omit")


def fragile(x):
    if (x == Y.max()).sum() > 1:
        raise RuntimeError("no convergence")
    return x.mean(axis=-1)


def fragile_weights(x, weights):
    if (weights[:, Y.argmax()] > 1).any():
        raise RuntimeError("no convergence")
    return weights @ x


@pytest.mark.parametrize(
    "statistic", [fragile, lambda x, axis: fragile(x), gr.stats.weighted(fragile_weights)]
)
def test_failures_count_as_undefined_only_on_request(statistic):
    with pytest.raises(RuntimeError, match="no convergence"):
        run(Y, statistic)
    with pytest.warns(stats.DegenerateDataWarning, match="undefined"):
        result = run(Y, statistic, on_error="omit")
    fails = gr.resample_weights(N, 40, rng=0)[:, Y.argmax()] > 1
    assert_array_equal(np.isnan(result.bootstrap_distribution), fails)
    with pytest.raises(ZeroDivisionError):
        run(Y, lambda x: 1 / 0, on_error="omit")


@pytest.mark.parametrize("method", ["BCa", "studentized"])
def test_tolerance_stops_a_run_early(device, method):
    options = {"rng": 0, "method": method, "device": device}
    result = gr.bootstrap(Y[:20], "mean", n_resamples=10**11, tolerance=0.02, **options)
    assert 0.005 < result.monte_carlo_error < 0.02
    assert 2000 < result.n_resamples < 10**5
    fixed = gr.bootstrap(Y[:20], "mean", n_resamples=result.n_resamples, **options)
    assert result.confidence_interval == fixed.confidence_interval
    with pytest.warns(stats.DegenerateDataWarning, match="above `tolerance`"):
        assert gr.bootstrap(Y, "mean", n_resamples=2500, tolerance=1e-9).n_resamples == 2500


def test_arms_keep_their_own_short_labels_and_their_type():
    x, by = np.r_[np.arange(8.0) ** 2, np.nan], pd.array([0, 1] * 4 + [None], "Int64")
    schemes = Clustered(list("aabb")), Clustered(list("ccdd"))
    options = {"scheme": schemes, "nan_policy": "omit", "method": "percentile"}
    result = run(x, gr.stats.difference("mean"), by=by, **options)
    assert (repr(result.arms), result.statistic) == ("(1, 0)", 7)
