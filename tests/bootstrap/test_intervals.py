"""Intervals against R's boot, SciPy, theory and simulated coverage."""

import pickle
import tracemalloc

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.stats import DegenerateDataWarning

import gpuresample as gr

from ..helpers import dataset

METHODS = ["normal", "basic", "percentile", "BCa"]
X = np.random.default_rng(0).lognormal(size=40)


def test_portfolio(device):
    def share(mean, cov):
        return (cov[..., 1, 1] - cov[..., 0, 1]) / (
            cov[..., 0, 0] + cov[..., 1, 1] - 2 * cov[..., 0, 1]
        )

    table = dataset("ISLR", "Portfolio")
    statistic = gr.stats.from_moments(share)
    result = gr.bootstrap((table.X, table.Y), statistic, n_resamples=20_000, rng=0, device=device)
    assert result.statistic == pytest.approx(0.5758321, abs=1e-7)
    assert result.standard_error == pytest.approx(0.0913, rel=0.02)


AIRCONDIT = [34.4, 181.9, 25.3, 169.3, 46.8, 190.9, 56.8, 225.3]
CITY = [1.047, 1.915, 0.936, 1.789, 1.252, 2.105, 1.247, 2.086]


@pytest.mark.parametrize(
    ("name", "columns", "statistic", "estimate", "limits", "tolerance"),
    [
        ("aircondit", ["hours"], "mean", 108.083, AIRCONDIT, 1.5),
        ("city", ["x", "u"], "ratio", 1.52031, CITY, 0.01),
    ],
)
def test_values_from_r(device, name, columns, statistic, estimate, limits, tolerance):
    data = [dataset("boot", name)[column] for column in columns]
    result = gr.bootstrap(data, statistic, n_resamples=400_000, rng=0, device=device)
    assert result.statistic == pytest.approx(estimate, rel=1e-5)
    assert_allclose(
        [end for m in METHODS for end in result.interval(method=m)], limits, atol=tolerance
    )


@pytest.mark.parametrize("method", METHODS[1:])
def test_an_independent_scipy_run_agrees(method):
    options = {"n_resamples": 100_000, "method": method, "random_state": 0}
    ours, theirs = (library.bootstrap((X,), np.std, **options) for library in (gr, stats))
    assert_allclose(
        ours.confidence_interval, theirs.confidence_interval, atol=5 * ours.monte_carlo_error
    )
    assert ours.monte_carlo_error < 0.02 * ours.standard_error


def test_standard_error_and_bias_follow_theory():
    assert gr.bootstrap(X, "mean", n_resamples=10**6, rng=0).standard_error == pytest.approx(
        X.std() / 40**0.5, rel=0.003
    )
    assert gr.bootstrap(X, "var", n_resamples=10**6, rng=0).bias == pytest.approx(
        -X.var() / 40, rel=0.1
    )


def test_coverage_is_near_nominal():
    rng, covered = np.random.default_rng(1), dict.fromkeys(METHODS, 0)
    for x in rng.gamma(4.0, size=(1500, 100)):
        result = gr.bootstrap(x, "mean", n_resamples=1999, confidence_level=0.9, rng=rng)
        for method in METHODS:
            low, high = result.interval(method=method)
            covered[method] += low < 4 < high
    assert_allclose(np.array(list(covered.values())) / 1500, 0.9, atol=0.025)


@pytest.mark.parametrize("method", METHODS)
def test_monte_carlo_error_is_the_spread_over_seeds(method):
    x = np.random.default_rng(2).gamma(3.0, size=60)
    results = [gr.bootstrap(x, "mean", n_resamples=4000, method=method, rng=s) for s in range(400)]
    spread = np.std([result.confidence_interval for result in results], axis=0).max()
    assert np.mean([result.monte_carlo_error for result in results]) == pytest.approx(
        spread, rel=0.15
    )


def test_a_long_sample_needs_linear_memory_and_has_the_known_acceleration():
    x = np.random.default_rng(3).exponential(size=200_000)
    gr.bootstrap(X, "mean")
    tracemalloc.start()
    result = gr.bootstrap(x, "mean", n_resamples=999, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    d = x - x.mean()
    assert_allclose(
        result._inputs.acceleration.get(), (d**3).sum() / (6 * (d**2).sum() ** 1.5), 1e-7
    )
    assert peak < 12 * x.nbytes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [7, 0.1])
def test_constant_data_gives_zero_width_and_spares_other_columns(device, method, value):
    options = {"n_resamples": 200, "method": method, "rng": 0, "device": device}
    with pytest.warns(
        DegenerateDataWarning, match="equal for 1 of 2 outputs.*zero width"
    ) as caught:
        result = gr.bootstrap((np.c_[[value] * 12, X[:12]],), "mean", **options)
    assert [warning.filename for warning in caught] == [__file__]
    ends = np.array(result.confidence_interval)
    assert_array_equal(ends[:, 0], value)
    assert result.standard_error[0] == result.bias[0] == result.monte_carlo_error[0] == 0
    assert_allclose(ends[:, 1], gr.bootstrap(X[:12], "mean", **options).confidence_interval)


def minimum(x, axis):
    return array_namespace(x).min(x, axis=axis)


def middle(x, axis):
    ordered, n = array_namespace(x).sort(x, axis=axis), x.shape[-1]
    return (ordered[..., n // 2] + ordered[..., (n - 1) // 2]) / 2


@pytest.mark.parametrize(
    ("data", "statistic"), [(range(1, 11), minimum), ([1, 2, 2, 2, 2, 2, 3], middle)]
)
@pytest.mark.filterwarnings("ignore:The interval has zero width")
def test_statistics_with_many_ties(device, data, statistic):
    options = {"n_resamples": 2000, "method": "BCa", "rng": 0, "device": device}
    result = gr.bootstrap(np.array(data, float), statistic, **options)
    low, high = result.confidence_interval
    assert result.method == "BCa"
    assert 1 <= low <= result.statistic <= high <= 10


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.1, 0), (0.3, -0.021), (0.7, 1000.1)])
def test_rounding_does_not_break_ties(device, scale, offset):
    x = scale * np.repeat([1, 0], [7, 93]) + offset
    result = gr.bootstrap(x, "mean", method="BCa", rng=0, device=device)
    assert_allclose(
        (np.array(result.confidence_interval) - offset) / scale, [0.03, 0.13], atol=1e-9
    )


@pytest.mark.parametrize("method", METHODS)
def test_infinite_replicates_keep_their_rank(device, method):
    y = np.repeat([0.1, 0.0], [2, 38])
    result = gr.bootstrap((X, y), "ratio", n_resamples=3000, method=method, rng=0, device=device)
    low, high = result.confidence_interval
    assert np.isinf(result.bootstrap_distribution).mean() == pytest.approx(0.13, abs=0.02)
    assert (result.n_undefined, result.standard_error) == (0, np.inf)
    assert np.isneginf(low) if method in ("basic", "normal") else np.isfinite(low)
    assert np.isfinite(high) if method == "basic" else np.isposinf(high)


def test_undefined_replicates_are_counted_and_left_out(device):
    y = np.repeat([1.0, 0.0], [3, 37])
    with pytest.warns(DegenerateDataWarning, match=r"of 3,000 replicates \(4\.\d%\) are undefined"):
        result = gr.bootstrap((X * y, y), "ratio", n_resamples=3000, rng=0, device=device)
    values = result.bootstrap_distribution
    assert result.n_undefined == np.isnan(values).sum()
    assert_allclose(result.standard_error, np.nanstd(values, ddof=1))
    assert_allclose(result.bias, np.nanmean(values) - result.statistic)
    assert_allclose(result.interval(0.5, "percentile"), np.nanquantile(values, [0.25, 0.75]))


def test_bca_gives_way_when_the_jackknife_is_undefined(device):
    data = (X, np.repeat([1.0, 0.0], [1, 39]))
    with pytest.warns(DegenerateDataWarning, match="BCa is undefined"):
        result = gr.bootstrap(data, "ratio", n_resamples=500, rng=0, device=device)
    assert result.method == "expanded percentile"
    assert result.confidence_interval == result.interval(method="expanded percentile")


def test_a_statistic_that_is_never_defined(device):
    with pytest.warns(DegenerateDataWarning):
        result = gr.bootstrap((X, np.ones(40)), "correlation", n_resamples=50, device=device)
    assert result.n_undefined == 50
    assert np.isnan([*result.confidence_interval, result.standard_error, result.bias]).all()


def test_swapped_arms_mirror_each_other(device):
    a, b, contrast = X[:9], X[9:13], gr.stats.difference("mean")
    one, other = (
        gr.bootstrap(data, contrast, n_resamples=30_000, rng=0, device=device)
        for data in ((a, b), (b, a))
    )
    assert_allclose(one._inputs.acceleration.get(), -other._inputs.acceleration.get())
    mirrored = -np.array(other.confidence_interval[::-1])
    assert_allclose(one.confidence_interval, mirrored, atol=5 * one.monte_carlo_error)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_extreme_scales(device, scale):
    pytest.importorskip("pandas")
    plain, scaled = (
        gr.bootstrap(X * s, "mean", n_resamples=300, rng=0, device=device) for s in (1, scale)
    )
    assert_allclose(scaled.to_frame() / scale, plain.to_frame(), 1e-12)


@pytest.mark.parametrize("statistic", ["std", minimum])
@pytest.mark.filterwarnings("ignore:.*No replicate goes beyond the estimate")
def test_a_continued_run_equals_one_long_run(device, statistic):
    options = {"rng": 5, "device": device}
    first = gr.bootstrap(X, statistic, n_resamples=120, **options)
    both = gr.bootstrap(X, statistic, n_resamples=80, bootstrap_result=first, **options)
    whole = gr.bootstrap(X, statistic, n_resamples=200, **options)
    assert_array_equal(both.bootstrap_distribution, whole.bootstrap_distribution)
    assert both.confidence_interval == whole.confidence_interval
    assert first.n_resamples == 120
    again = gr.bootstrap(X, statistic, n_resamples=0, bootstrap_result=whole, confidence_level=0.8)
    assert_allclose(again.confidence_interval, whole.interval(0.8))


def test_a_scipy_run_can_be_continued_but_not_another_statistic():
    theirs = stats.bootstrap((X,), np.mean, n_resamples=100)
    ours = gr.bootstrap((X,), np.mean, n_resamples=50, bootstrap_result=theirs, random_state=0)
    assert_array_equal(ours.bootstrap_distribution[:100], theirs.bootstrap_distribution)
    for data, statistic in [
        (X, "std"),
        (X + 1, "mean"),
        ((np.c_[X, X],), "mean"),
        (9 * X, np.median),
    ]:
        with pytest.raises(ValueError, match="`bootstrap_result` comes from other data"):
            gr.bootstrap(data, statistic, bootstrap_result=ours)


def test_results_pickle():
    bca, basic = (
        gr.bootstrap(X, lambda x: x[0], n_resamples=99, method=m, rng=0) for m in ("bca", "basic")
    )
    assert pickle.loads(pickle.dumps(bca)).interval(0.8) == bca.interval(0.8)
    with pytest.raises(ValueError, match="n_resamples=0"):
        pickle.loads(pickle.dumps(basic)).interval(method="BCa")


def test_frames_and_reprs_carry_column_names():
    table = dataset("ISLR", "Auto")[["mpg", "weight"]]
    result = gr.bootstrap(table, "mean", rng=0)
    assert_allclose(result.to_frame().loc["weight", "statistic"], table.weight.mean())
    assert (
        repr(result)
        .splitlines()[0]
        .endswith("95% expanded BCa interval from 9,999 resamples on cpu")
    )
    assert repr(result).splitlines()[2].split()[:2] == ["mpg", "23.4459"]
    wide = gr.bootstrap((np.random.default_rng(0).random((9, 6, 5)),), "mean", n_resamples=99)
    assert wide.to_frame().loc[(3, 2), "low"] == wide.confidence_interval.low[3, 2]
    assert repr(wide).endswith("10 more; see to_frame()")


@pytest.mark.parametrize("n_jobs", [2, 7])
@pytest.mark.parametrize("odd_values", [[0.5], [np.nan, np.inf, -np.inf], [np.nan] * 9])
@pytest.mark.filterwarnings("ignore::scipy.stats.DegenerateDataWarning")
def test_many_replicates_are_sorted_alike_on_any_number_of_threads(n_jobs, odd_values):
    x = np.r_[odd_values, np.random.default_rng(0).normal(size=5)]
    options = {"n_resamples": 600_000, "method": "percentile", "confidence_level": 0.3, "rng": 0}
    result = gr.bootstrap(x, lambda x, axis: x[..., 0], n_jobs=n_jobs, **options)
    defined = result.bootstrap_distribution[~np.isnan(result.bootstrap_distribution)]
    assert result.n_undefined == 600_000 - len(defined)
    assert_allclose(result.confidence_interval, np.quantile(defined, [0.35, 0.65]))


def test_an_interval_of_zero_width_is_never_silent(device):
    counts = np.repeat([0, 1, 2], [36, 28, 36])
    with pytest.warns(DegenerateDataWarning, match="so many replicates are equal"):
        result = gr.bootstrap(counts, "median", method="percentile", rng=0, device=device)
    assert result.confidence_interval == (1, 1)
    assert result.standard_error > 0
