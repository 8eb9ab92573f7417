"""The default interval: which it is, that it holds its level, and when there is none."""

import pickle
import tracemalloc

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.stats import DegenerateDataWarning

import gpuresample as gr
from benchmarks import coverage
from gpuresample._backend import host
from gpuresample._statistics.schemes import (
    Bayesian,
    CircularBlock,
    Clustered,
    MovingBlock,
    Poisson,
    Residual,
    StationaryBlock,
    Stratified,
    Wild,
)

from ..optional import given, st
from .test_schemes import CASES, GROUPS, TRUTH, N, X, Y

# Designs whose default is known to be wide, as docs/intervals.md shows.
KNOWN_WIDTHS = {
    "proportion of 0.95, n = 30": 1.8,
    "95th percentile, 10 tight clusters of 40": np.inf,
    "the same, `Bayesian()`": 1.35,
}
DIFFERENCE = gr.stats.difference("mean")
A, B = Y[:40], X[:25, 0]
# The data, the statistic, other options, and the method that they get.
DEFAULTS = [
    (Y, "mean", {}, "expanded BCa"),
    (Y[:4], "mean", {}, "expanded BCa"),
    (Y, "mean", {"scheme": Clustered(np.arange(N) % 5)}, "expanded BCa"),
    (Y, "var", {"scheme": Stratified(np.arange(N) // 3)}, "expanded BCa"),
    (Y, "mean", {"scheme": Poisson()}, "expanded percentile"),
    (Y, "mean", {"scheme": StationaryBlock()}, "expanded percentile"),
    ((A, B), DIFFERENCE, {}, "symmetric"),
    ((Y, X[:, 0]), DIFFERENCE, {"paired": True}, "expanded percentile"),
    ((A, B), gr.stats.difference(gr.stats.trimmed_mean(0.1)), {}, "expanded percentile"),
    ((X, Y), "ols", {}, "expanded percentile"),
    ((X, Y), "ols", {"scheme": Residual()}, "studentized"),
    ((X, Y), "ols", {"scheme": Wild()}, "restricted"),
    ((X, Y), "ols", {"scheme": Wild(np.arange(N) % 8)}, "restricted"),
]


@pytest.mark.parametrize(("data", "statistic", "options", "method"), DEFAULTS)
def test_the_default_is_named_and_its_pvalue_inverts_it(device, data, statistic, options, method):
    options = options | {"rng": 0, "device": device, "n_resamples": 1000}
    result = gr.bootstrap(data, statistic, **options)
    assert result.method == method
    more = gr.bootstrap(data, statistic, bootstrap_result=result, **options)
    whole = gr.bootstrap(data, statistic, **options | {"n_resamples": 2000, "method": method})
    assert_allclose(more.confidence_interval, whole.confidence_interval, 1e-7)
    loaded = pickle.loads(pickle.dumps(whole))
    for alternative, level in [("two-sided", 0.9), ("less", 0.95), ("greater", 0.3)]:
        for end in loaded.interval(level, alternative=alternative):
            if np.isfinite(end).all():
                assert_allclose(loaded.pvalue(end, alternative=alternative), 1 - level, atol=0.015)


@pytest.mark.parametrize("name", coverage.DESIGNS)
def test_coverage(name):
    """A slice of the benchmark, which allows for its own sampling error."""
    design, n_trials = coverage.DESIGNS[name], 100 if "logistic" in name else 250
    found = coverage.simulate(design, n_trials, 399)
    assert found.default >= design.target - 2 * np.sqrt(
        design.target * (100 - design.target) / n_trials
    )
    # Where the standard method itself falls short, it is too narrow to be a measure.
    most = coverage.MOST_WIDTH + (0.05 if found.standard > 90 else 0.3)
    assert not found.width > KNOWN_WIDTHS.get(name, most)


@pytest.mark.parametrize("n", [3, 6, 30])
def test_a_normal_mean_is_near_the_t_interval(n):
    x = stats.norm.ppf((np.arange(n) + 0.5) / n)
    result = gr.bootstrap(x, "mean", n_resamples=20_000, rng=0)
    assert_allclose(result.confidence_interval, stats.ttest_1samp(x, 0).confidence_interval(), 0.15)


def test_a_symmetric_interval_equals_a_naive_one(device):
    drawn = [x[gr.resample_indices(len(x), 300, rng=0, sample=i)] for i, x in enumerate((A, B))]
    estimate, error = A.mean() - B.mean(), np.hypot(stats.sem(A), stats.sem(B))
    errors = np.maximum(np.hypot(*(stats.sem(one, axis=1) for one in drawn)), error / 3)
    pivots = abs(drawn[0].mean(axis=1) - drawn[1].mean(axis=1) - estimate) / errors
    result = gr.bootstrap((A, B), DIFFERENCE, n_resamples=300, rng=0, device=device)
    margin = error * np.quantile(pivots, 0.95)
    assert_allclose(result.confidence_interval, [estimate - margin, estimate + margin])
    assert_allclose(result.pvalue(estimate + error), (1 + (pivots >= 1).sum()) / 301)
    plain = gr.bootstrap((A, B), DIFFERENCE, n_resamples=300, rng=0, method="basic", device=device)
    assert_allclose(result.bootstrap_distribution, plain.bootstrap_distribution, 1e-12)


@given(st.sampled_from([1e-200, 1e-9, 1, 1e200]), st.sampled_from([0, 1e6]))
def test_defaults_follow_a_change_of_units(scale, offset):
    for data, statistic, shift in [((Y,), "mean", offset), ((A, B), DIFFERENCE, 0)]:
        plain, moved = (
            np.array(gr.bootstrap(one, statistic, n_resamples=200, rng=0).confidence_interval)
            for one in (data, [scale * (x + offset) for x in data])
        )
        assert_allclose(moved / scale - shift, plain, 1e-6)


@pytest.mark.parametrize(
    ("statistic", "theirs", "count"),
    [
        ("mean", np.mean, 1),
        ("median", np.median, 1),
        (DIFFERENCE, lambda a, b, axis: a.mean(axis) - b.mean(axis), 2),
    ],
)
def test_large_samples_agree_with_scipy(statistic, theirs, count):
    data = tuple(np.random.default_rng(0).gamma(2.0, size=(count, 3000)))
    ours = gr.bootstrap(data, statistic, n_resamples=3999, rng=0, paired=False)
    expected = stats.bootstrap(data, theirs, n_resamples=3999, batch=200, random_state=0)
    assert_allclose(
        ours.confidence_interval, expected.confidence_interval, atol=0.15 * ours.standard_error
    )


@pytest.mark.parametrize(("n", "q"), [(11, 0.5), (21, 0.5), (41, 0.25), (101, 0.9)])
def test_a_quantile_gets_the_order_statistics_and_the_sign_test(device, n, q):
    x = np.random.default_rng(0).permutation(n) ** 2.0
    result = gr.bootstrap(x, gr.stats.quantile(q), n_resamples=20_000, rng=0, device=device)
    assert result.method == "binomial"
    assert result.confidence_interval == stats.quantile_test(x, p=q).confidence_interval()
    null = (result.confidence_interval.low**0.5 + 0.5) ** 2
    assert_allclose(result.pvalue(null), stats.quantile_test(x, q=null, p=q).pvalue)


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("skew", [-1, 1])
def test_a_null_beyond_all_replicates_of_many_rows_has_the_least_pvalue(n, skew):
    result = gr.bootstrap(skew * np.linspace(0, 1, n) ** 3, "mean", n_resamples=99, rng=0)
    assert result.pvalue(-2) == result.pvalue(2) == 0.02


def test_pvalues_reach_their_floor_under_every_method():
    arms = np.arange(100.0, 110), np.arange(9.0)
    for method in (None, "BCa", "percentile", "expanded BCa"):
        assert gr.bootstrap(arms, DIFFERENCE, n_resamples=99, rng=0, method=method).pvalue() == 0.02
    outlying = np.r_[50 + Y[:29], -60], X[:30, 0]
    for method in (None, "BCa"):
        assert (
            gr.bootstrap(outlying, DIFFERENCE, paired=False, rng=0, method=method).pvalue() < 0.001
        )


@pytest.mark.parametrize("statistic", ["mean", lambda x, axis: x.mean(axis)])
@pytest.mark.parametrize("method", [None, "percentile"])
def test_small_strata_give_the_survey_standard_error(statistic, method):
    sizes = np.r_[[2] * 15, 60]
    strata = np.repeat(np.arange(16), sizes)
    x = Y * np.where(strata < 15, 2, 1)
    clusters = Clustered(np.arange(3 * N) // 3, np.repeat(strata, 3))
    expected = np.sqrt(sum(k * x[strata == h].var(ddof=1) for h, k in enumerate(sizes))) / N
    for data, scheme in [(x, Stratified(strata)), (np.repeat(x, 3), clusters)]:
        result = gr.bootstrap(
            data, statistic, scheme=scheme, method=method, n_resamples=4000, rng=0
        )
        assert_allclose(result.standard_error, expected, 0.035)


def test_resampled_residuals_give_the_classical_standard_error():
    design = np.c_[np.ones(8), X[:8]]
    variance = np.linalg.lstsq(design, Y[:8])[1] / (8 - 3)
    result = gr.bootstrap((X[:8], Y[:8]), "ols", scheme=Residual(), n_resamples=50_000, rng=0)
    assert_allclose(
        result.standard_error**2, variance * np.linalg.inv(design.T @ design).diagonal(), 0.03
    )


@pytest.mark.parametrize(
    ("data", "statistic", "scheme", "is_finite", "reason"),
    [
        (Y, "mean", Stratified(np.arange(N).clip(9)), [False, False], "alone in their stratum"),
        (Y, "mean", MovingBlock(80), [False, False], "fewer than 4 blocks"),
        (Y, gr.stats.quantile(0.99), None, [True, False], "less extreme quantile"),
        (Y[:5], "median", None, [False, False], "more rows"),
        (
            (Y, np.tile(Y, 9)),
            gr.stats.difference(gr.stats.quantile(0.01)),
            None,
            [False, True],
            "quantile",
        ),
        ((X[:, 0], Y), gr.stats.ols(False), Wild(np.arange(N) % 4), [False, False], "few clusters"),
    ],
)
def test_no_end_is_given_that_the_data_cannot_support(
    device, data, statistic, scheme, is_finite, reason
):
    options = {"scheme": scheme, "n_resamples": 999, "rng": 0, "device": device}
    with pytest.warns(DegenerateDataWarning, match=f"cannot support.*{reason}"):
        result = gr.bootstrap(data, statistic, **options)
    assert np.isfinite(result.confidence_interval).ravel().tolist() == is_finite
    assert result.pvalue(-1e9 if is_finite[1] else 1e9) > 0.05
    assert np.isfinite(result.interval(method="percentile")).all()


@pytest.mark.parametrize("method", [None, "percentile"])
def test_a_handful_of_defined_replicates_gives_no_interval(method):
    def picky(x):
        return (
            x.mean()
            if (x[0] <= Y[0] <= x[1] and x[2] > np.quantile(Y, 0.9)) or x[5] == Y[5]
            else np.nan
        )

    with pytest.warns(DegenerateDataWarning) as caught:
        result = gr.bootstrap(Y, picky, n_resamples=300, rng=0, method=method)
    assert 2 < 300 - result.n_undefined < 30
    assert any("interval is NaN" in str(one.message) for one in caught)
    assert np.isnan([*result.confidence_interval, result.pvalue()]).all()


def test_an_extrapolated_end_stays_possible():
    x = np.array([1.0, 2, 3, 4, 5, 6, 7])
    options = {"rng": 0, "n_resamples": 2000}
    assert gr.bootstrap([1, 2, 9], "var", **options).confidence_interval.low == 0
    assert gr.bootstrap((x > 3, x > 2), "accuracy", **options).confidence_interval.high == 1


def test_a_simultaneous_interval_holds_each_outputs_own(device):
    for data, statistic, scheme in [
        ((X, Y), "ols", Wild(np.arange(N) % 10)),
        ((X,), "median", Clustered(np.arange(N) % 9)),
    ]:
        result = gr.bootstrap(data, statistic, scheme=scheme, n_resamples=500, rng=0, device=device)
        (low, high), (own_low, own_high) = result.interval(simultaneous=True), result.interval()
        assert (low <= own_low).all()
        assert (high >= own_high).all()
        assert (result.pvalue(simultaneous=True) >= result.pvalue()).all()
    once, twice = (gr.bootstrap((table,), "mean", rng=0) for table in (Y[:, None], np.c_[Y, Y]))
    assert_allclose(np.tile(once.interval(simultaneous=True), 2), twice.interval(simultaneous=True))


def test_replicates_without_pivots_can_be_continued_by_default():
    theirs = stats.bootstrap((A, B), lambda a, b: a.mean() - b.mean(), n_resamples=99)
    assert gr.bootstrap((A, B), DIFFERENCE, bootstrap_result=theirs).method == "expanded percentile"


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("mean", {"method": "restricted"}, "under `gr.schemes.Wild`"),
        ("mean", {"method": "binomial"}, "quantile"),
        ("mean", {"method": "Expanded_BCA", "scheme": Poisson()}, "needs a jackknife"),
    ],
)
def test_a_method_that_does_not_apply_is_refused(statistic, options, message):
    with pytest.raises(ValueError, match=message):
        gr.bootstrap(Y, statistic, **options)


@pytest.mark.parametrize(
    ("kind", "constant"), [(StationaryBlock, 1), (MovingBlock, 1.5), (CircularBlock, 1.5)]
)
def test_a_chosen_block_length_is_near_the_best_for_the_process(kind, constant):
    noise = np.random.default_rng(0).normal(size=20_000)
    x = signal.lfilter([1], [1, -0.9], noise)
    best = (constant * (2 * 0.9 / (1 - 0.81)) ** 2 * len(x)) ** (1 / 3)
    chosen = gr.bootstrap((np.c_[noise, x],), "mean", scheme=kind(), n_resamples=20, rng=0)
    assert chosen.block_length == pytest.approx(best, rel=0.25)
    named = gr.bootstrap(x, "mean", scheme=kind(chosen.block_length), n_resamples=20, rng=0)
    assert_allclose(named.bootstrap_distribution, chosen.bootstrap_distribution[1])
    assert gr.bootstrap(noise, "mean", scheme=kind(), n_resamples=20).block_length == 27
    with pytest.raises(ValueError, match="needs a length"):
        gr.resample_indices(9, 2, rng=0, scheme=kind())


SCHEMES = [
    None,
    Clustered(GROUPS),
    Stratified(TRUTH),
    MovingBlock(3),
    Poisson(),
    Bayesian(),
    Residual(),
    Wild(),
    Wild(GROUPS),
]


@pytest.mark.filterwarnings("ignore::scipy.stats.DegenerateDataWarning")
@pytest.mark.parametrize("name", CASES)
def test_memory_beyond_the_distribution_does_not_grow_with_the_replicates(name, monkeypatch):
    statistic, data, _ = CASES[name]
    few, many, tuning = 32, 96, host.tuning
    # Batches of one or two replicates, as a large sample has.
    monkeypatch.setattr(
        host, "tuning", type(tuning)(**vars(tuning) | {"cache_bytes": 4096, "batch_bytes": 4096})
    )

    monkeypatch.setattr("gpuresample._statistics.sums.totals._STREAMED_BATCH", 2)

    def peak(count, **options):
        tracemalloc.start()
        try:
            result = gr.bootstrap(
                data, statistic, n_resamples=count, n_inner_resamples=2, rng=0, n_jobs=1, **options
            )
            return tracemalloc.get_traced_memory()[1], result.statistic.size
        finally:
            tracemalloc.stop()

    n_run = 0
    for scheme in SCHEMES:
        for method in (None, "symmetric"):
            try:
                gr.bootstrap(
                    data,
                    statistic,
                    n_resamples=2,
                    n_inner_resamples=2,
                    rng=0,
                    scheme=scheme,
                    method=method,
                )
            except ValueError:  # the scheme or the method is not for this statistic
                continue
            before, size = peak(few, scheme=scheme, method=method)
            # A replicate's weights alone would take 8 N bytes.
            limit = before + (many - few) * (8 * 12 * size + 4 * N)
            # Python may enlarge a table of its own during one run, so a second run counts too.
            peaks = (peak(many, scheme=scheme, method=method)[0] for _ in range(3))
            assert any(after < limit for after in peaks), (scheme, method)
            n_run += 1
    assert n_run >= 8


def _largest(x, axis):
    return array_namespace(x).max(x, axis=axis)


@pytest.mark.parametrize(
    "scheme", [None, MovingBlock(4), Clustered(np.arange(1200) // 3), Poisson()]
)
def test_nothing_bounds_a_maximum_from_above(scheme, device):
    x = np.random.default_rng(0).random(1200)
    with pytest.warns(DegenerateDataWarning, match="No replicate goes beyond the estimate"):
        result = gr.bootstrap(x, _largest, scheme=scheme, n_resamples=200, rng=0, device=device)
    low, high = result.confidence_interval
    assert 0.98 < low <= x.max()
    assert high == np.inf
    assert result.pvalue(1) == pickle.loads(pickle.dumps(result)).pvalue(1) == 1
    assert result.pvalue(0.9) < 0.02
    assert result.interval(method="percentile").high == x.max()
    assert np.isfinite(result.interval(alternative="greater").low)  # with no warning


def test_each_output_is_open_only_on_the_side_of_its_extreme():
    x = np.random.default_rng(0).normal(size=40)
    with pytest.warns(DegenerateDataWarning, match="for 3 of 4 outputs"):
        result = gr.bootstrap(
            x, lambda x: [x.min(), x.max() * (1 + 1 / len(x)), np.ptp(x), x.mean()], rng=0
        )
    assert np.isinf(result.confidence_interval).tolist() == [[1, 0, 0, 0], [0, 1, 1, 0]]


@pytest.mark.parametrize("n_threes", [45, 50])
def test_a_median_of_ratings_may_end_at_its_estimate(n_threes):
    ratings = np.repeat([3, 4], [n_threes, 101 - n_threes])
    assert gr.bootstrap(ratings, np.median, rng=0).confidence_interval == (3, 4)
    with pytest.warns(DegenerateDataWarning, match="use the one in `gr.stats`"):
        unknown = gr.bootstrap(ratings, lambda x: np.median(x), rng=0)
    assert unknown.confidence_interval == (3, np.inf)


@pytest.mark.parametrize("statistic", [np.max, lambda x: np.ptp(x[x < 15]) + np.ptp(x[x >= 15])])
def test_extremes_that_are_tied_or_several_have_no_upper_end(statistic):
    with pytest.warns(DegenerateDataWarning, match="No replicate goes beyond the estimate"):
        result = gr.bootstrap(np.arange(60) // 2, statistic, rng=0)
    assert result.confidence_interval.high == np.inf
