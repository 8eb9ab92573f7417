"""What each scheme draws, and that every statistic follows those draws."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import linear_model, metrics

import gpuresample as gr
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

from ..helpers import on_host
from ..optional import given, pd, pl, st

pytestmark = pytest.mark.usefixtures("untraced")

N = 90
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2)) + np.array([0, 50])
Y = (X[:, 0] + RNG.lognormal(size=N)).round(1)
CHANCES = (1 / (1 + np.exp(-X[:, 0]))).round(1).clip(0.05, 0.95)
TRUTH = (RNG.random(N) < CHANCES).astype(int)
GROUPS = RNG.integers(30, size=N)
SCHEMES = [
    None,
    Stratified(GROUPS % 4),
    Clustered(GROUPS),
    Clustered(GROUPS, GROUPS % 3),
    MovingBlock(4),
    CircularBlock(7),
    StationaryBlock(3.5),
    Poisson(),
]


def coefficients(model, X, y, sample_weight=None):
    model.fit(X - [0, 50], y, sample_weight)
    slopes = model.coef_.ravel()
    return np.r_[model.intercept_ - 50 * slopes[1], slopes]


LOGISTIC = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
SCORES = {
    "roc_auc": ((TRUTH, CHANCES), metrics.roc_auc_score),
    "average_precision": ((TRUTH, CHANCES), metrics.average_precision_score),
    "accuracy": ((GROUPS % 3, GROUPS % 2), metrics.accuracy_score),
    "precision": ((TRUTH, CHANCES > 0.5), metrics.precision_score),
    "recall": ((TRUTH, CHANCES > 0.5), metrics.recall_score),
    "f1": ((TRUTH, CHANCES > 0.5), metrics.f1_score),
    "log_loss": ((TRUTH, CHANCES), metrics.log_loss),
    "mse": ((Y, X[:, 0]), metrics.mean_squared_error),
    "mae": ((Y, X[:, 0]), metrics.mean_absolute_error),
    "r2": ((Y, X[:, 0]), metrics.r2_score),
    "ols": ((X, Y), partial(coefficients, linear_model.LinearRegression())),
    "logistic": ((X, TRUTH), partial(coefficients, LOGISTIC)),
}
LEVELS = [0.9, 0, 0.25, 0.31, 0.5, 1]
CASES = {name: (name, *case) for name, case in SCORES.items()} | {
    "mean": ("mean", (X,), partial(np.mean, axis=0)),
    "sum": ("sum", (X,), partial(np.sum, axis=0)),
    "var": (gr.stats.var(1), (X,), partial(np.var, axis=0, ddof=1)),
    "ratio": ("ratio", (Y, X[:, 1]), lambda a, b: a.sum() / b.sum()),
    "correlation": ("correlation", (Y, X[:, 1]), lambda a, b: np.corrcoef(a, b)[0, 1]),
    "median": (np.median, (Y,), np.median),
    "quantile": (gr.stats.quantile(LEVELS), (X,), partial(np.quantile, q=LEVELS, axis=0)),
    "trimmed_mean": (gr.stats.trimmed_mean(0.2), (X,), lambda x: stats.trim_mean(x, 0.2)),
    "weighted": (gr.stats.weighted(lambda x, w: w @ x), (X,), partial(np.sum, axis=0)),
    "rows": (gr.stats.rows(lambda x, y: y @ x), (X, Y), lambda x, y: y @ x),
    "vectorised": (lambda x, axis: array_namespace(x).sum(x, axis=axis), (Y,), np.sum),
}


@pytest.mark.parametrize("scheme", SCHEMES, ids=repr)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:All replicates are equal")
def test_each_replicate_equals_the_oracle_on_its_rows(device, name, scheme):
    statistic, data, oracle = CASES[name]
    options = {"rng": 3, "scheme": scheme, "device": device}
    result = gr.bootstrap(data, statistic, n_resamples=9, method="basic", batch=4, **options)
    counts = on_host(gr.resample_weights(N, 9, **options)).astype(int)
    expected = [oracle(*(np.repeat(x, own, axis=0) for x in data)) for own in counts]
    assert_allclose(result.bootstrap_distribution, np.moveaxis(expected, 0, -1), 1e-6, 1e-7)
    assert_allclose(result.statistic, oracle(*data), 1e-7)


@pytest.mark.parametrize("name", [*SCORES, "mean", "median", "trimmed_mean"])
def test_bayesian_replicates_equal_weighted_ones(device, name):
    statistic, data, oracle = CASES[name]
    result = gr.bootstrap(data, statistic, n_resamples=5, rng=0, scheme=Bayesian(), device=device)

    def trimmed(x, w):
        edges = np.r_[0, np.cumsum(w[x.argsort()])].clip(0.2 * N, 0.8 * N)
        return np.average(np.sort(x), weights=np.diff(edges))

    weighted = {
        "mean": lambda w: np.average(X, 0, w),
        "median": lambda w: np.quantile(Y, 0.5, weights=w, method="inverted_cdf"),
        "trimmed_mean": lambda w: [trimmed(x, w) for x in X.T],
    }.get(name, lambda w: oracle(*data, sample_weight=w))
    expected = list(map(weighted, gr.resample_weights(N, 5, rng=0, scheme=Bayesian())))
    assert_allclose(result.bootstrap_distribution.T, expected, 1e-6, 1e-7)
    assert result.method == ("binomial" if name == "median" else "expanded percentile")


@given(
    st.lists(st.sampled_from([-3.0, 0.0, 0.1, 2.0, 1e12]), min_size=2, max_size=40),
    st.floats(0, 1),
    st.floats(0, 0.49),
)
@pytest.mark.filterwarnings("ignore::scipy.stats.DegenerateDataWarning")
def test_order_statistics_with_ties_and_outliers(device, values, q, proportion):
    drawn = np.array(values)[gr.resample_indices(len(values), 12, rng=0)]
    run = partial(gr.bootstrap, values, n_resamples=12, rng=0, device=device)
    found = run(gr.stats.quantile(q)).bootstrap_distribution
    assert_allclose(found, np.quantile(drawn, q, axis=1), 1e-12, 1e-15 * np.ptp(values))
    found = run(gr.stats.trimmed_mean(proportion)).bootstrap_distribution
    assert_allclose(found, stats.trim_mean(drawn, proportion, axis=1), 1e-12, 1e-12)


@pytest.mark.parametrize("scheme", [*SCHEMES[1:], Bayesian(), Wild(GROUPS), Residual()], ids=repr)
def test_draws_depend_on_nothing_but_the_seed(device, scheme):
    weights = gr.resample_weights(N, 7, rng=5, scheme=scheme, sample=1)
    later = gr.resample_weights(N, 4, rng=5, scheme=scheme, sample=1, start=3, device=device)
    assert_allclose(on_host(later), weights[3:], 1e-12)
    assert (weights != gr.resample_weights(N, 7, rng=5, scheme=scheme)).any()


def test_draws_do_not_drift_between_releases():
    schemes = [Stratified([0, 1] * 4), StationaryBlock(3), Poisson(), Wild(), Bayesian()]
    drawn = [gr.resample_weights(8, 1, rng=0, scheme=one)[0].round(2).tolist() for one in schemes]
    assert drawn == [
        [0, 0, 1, 2, 0, 1, 3, 1],
        [1, 1, 2, 1, 1, 0, 1, 1],
        [2, 0, 0, 0, 4, 2, 2, 1],
        [1, -1, -1, -1, 1, 1, 1, 1],
        [0.31, 1.84, 2.22, 2.29, 0.02, 0.36, 0.33, 0.63],
    ]


def test_strata_and_clusters_stay_whole():
    rows = gr.resample_indices(N, 3000, rng=0, scheme=Stratified(GROUPS % 4))
    assert (GROUPS[rows] % 4 == GROUPS % 4).all()
    assert stats.chisquare(np.bincount(rows.ravel())).pvalue > 0.01
    weights = gr.resample_weights(N, 50, rng=0, scheme=Clustered(GROUPS, GROUPS % 3))
    present, first_rows, codes = np.unique(GROUPS, return_index=True, return_inverse=True)
    assert_array_equal(weights, weights[:, first_rows][:, codes])
    for stratum in range(3):
        own = first_rows[present % 3 == stratum]
        assert_array_equal(weights[:, own].sum(axis=1), len(own))
    pairs = gr.resample_indices(6, 9, rng=0, scheme=Clustered([0, 1, 2, 0, 1, 2]))
    assert_array_equal(pairs[:, ::2] + 3, pairs[:, 1::2])


def test_a_huge_stratum_rejects_as_independent_rows_do():
    n = 3_000_001  # about 1,500 of its words are redrawn
    one = gr.resample_indices(n, 1, rng=0, scheme=Stratified(np.zeros(n, int)))
    assert_array_equal(one, gr.resample_indices(n, 1, rng=0))


def test_blocks_are_runs_of_the_stated_length():
    moving, circular, stationary = (
        gr.resample_indices(100, 2000, rng=0, scheme=kind(8))
        for kind in (MovingBlock, CircularBlock, StationaryBlock)
    )
    offsets = np.arange(100) % 8
    assert_array_equal(moving, moving[:, np.arange(100) - offsets] + offsets)
    assert_array_equal(circular, (circular[:, np.arange(100) - offsets] + offsets) % 100)
    assert (moving[:, ::8].min(), moving[:, ::8].max(), circular[:, ::8].max()) == (0, 92, 99)
    jumps = np.diff(stationary) % 100 != 1
    assert_allclose(jumps.mean(axis=0), 0.99 / 8, atol=0.03)
    assert_allclose((jumps[:, 1:] & jumps[:, :-1]).mean(), (0.99 / 8) ** 2, 0.06)


def test_multipliers_have_their_distributions():
    counts, shares, signs = (
        gr.resample_weights(1001, 300, rng=0, scheme=one) for one in (Poisson(), Bayesian(), Wild())
    )
    observed = np.bincount(counts.astype(int).ravel().clip(0, 6))
    chances = np.r_[stats.poisson.pmf(range(6), 1), stats.poisson.sf(5, 1)]
    assert stats.chisquare(observed, chances * counts.size).pvalue > 0.01
    assert stats.kstest(shares[:, ::9].ravel() / 1001, stats.beta(1, 1000).cdf).pvalue > 0.01
    assert_allclose(shares.sum(axis=1), 1001)
    assert set(signs.flat) == {-1, 1}
    assert abs(signs.mean()) < 0.01


@pytest.mark.parametrize("scheme", [CircularBlock(3), Clustered(GROUPS), Poisson()], ids=repr)
@pytest.mark.parametrize(("offset", "outlier"), [(1e9, 0), (0, 1e12)])
def test_variance_survives_offsets_and_outliers(device, scheme, offset, outlier):
    x = X[:, 0] + offset + outlier * (np.arange(N) == 5)
    result = gr.bootstrap(x, "var", n_resamples=30, rng=0, scheme=scheme, device=device)
    counts = gr.resample_weights(N, 30, rng=0, scheme=scheme).astype(int)
    assert_allclose(result.bootstrap_distribution, [np.repeat(x, w).var() for w in counts], 1e-6)


@pytest.mark.parametrize("statistic", ["mean", "sum", "median", gr.stats.rows(len)], ids=str)
def test_empty_poisson_replicates_are_undefined(statistic):
    options = {"n_resamples": 999, "rng": 0, "scheme": Poisson(), "method": "percentile"}
    with pytest.warns(stats.DegenerateDataWarning, match="undefined"):
        result = gr.bootstrap([1.0, 2.0], statistic, **options)
    is_empty = gr.resample_weights(2, 999, rng=0, scheme=Poisson()).sum(axis=1) == 0
    assert_array_equal(np.isnan(result.bootstrap_distribution), is_empty)
    assert result.n_undefined / 999 == pytest.approx(0.135, abs=0.03)


def test_poisson_streams_through_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random(6_000_001, np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    run = partial(gr.bootstrap, statistic="var", n_resamples=3, rng=0, scheme=Poisson())
    run(x[:99])
    tracemalloc.start()
    result, peak = run(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    weights = gr.resample_weights(len(x), 1, rng=0, scheme=Poisson(), start=2)[0]
    assert result.bootstrap_distribution[2] == pytest.approx(np.cov(x, aweights=weights, ddof=0))


@pytest.mark.parametrize("scheme", SCHEMES[:4], ids=repr)
@pytest.mark.parametrize("name", ["ratio", "trimmed_mean", "roc_auc", "ols", "rows"])
def test_the_jackknife_respects_clusters_and_strata(device, name, scheme):
    statistic, data, oracle = CASES[name]
    units = getattr(scheme, "groups", np.arange(N))
    strata = getattr(scheme, "labels", getattr(scheme, "strata", None))
    strata, influences = np.zeros(N) if strata is None else strata, []
    for stratum in np.unique(strata):
        own = np.unique(units[strata == stratum])
        values = np.array([oracle(*(x[units != unit] for x in data)) for unit in own])
        influences.extend((values.mean(axis=0) - values) * (1 - 1 / len(own)))
    cubes, squares = (np.power(influences, power).sum(axis=0) for power in (3, 2))
    result = gr.bootstrap(data, statistic, n_resamples=30, rng=0, scheme=scheme, device=device)
    assert_allclose(result._inputs.acceleration.get(), cubes / squares**1.5 / 6, 1e-6)


@pytest.mark.parametrize("n_strata", [3, 2000])
def test_a_grouped_jackknife_of_strata_is_near_the_exact_one(n_strata):
    rng, labels, calls = np.random.default_rng(0), np.arange(12_000) % n_strata, []
    x = rng.exponential(size=12_000) + 100 * labels
    run = partial(gr.bootstrap, x, n_resamples=1000, rng=0, scheme=Stratified(labels))
    found = run(lambda x: calls.append(0) or x.mean())._inputs.acceleration.get()
    assert_allclose(found, run("mean")._inputs.acceleration.get(), atol=0.0015)
    assert len(calls) < 3100


@pytest.mark.parametrize(
    "convert",
    [
        lambda groups: [f"user {g}" for g in groups],
        lambda groups: pd.Series(groups.astype(str), index=np.arange(N)[::-1]),
        lambda groups: pd.Series(groups, dtype="category"),
        lambda groups: pd.Series(groups, dtype="Int8"),
        lambda groups: pl.Series(groups.astype(str)),
        lambda groups: (8 * groups - 120).astype(np.int8),
        lambda groups: np.datetime64("2020-01-01") + groups,
        lambda groups: -1e12 * groups,
    ],
)
def test_the_type_of_labels_changes_nothing(convert):
    for kind in (Clustered, Stratified):
        one, other = (
            gr.bootstrap(Y, "mean", n_resamples=99, rng=0, scheme=kind(labels))
            for labels in (GROUPS, convert(GROUPS))
        )
        assert one.confidence_interval == other.confidence_interval


@pytest.mark.parametrize("library", [pd, pl])
def test_a_callable_sees_each_copy_of_a_cluster_apart(library):
    table = library.DataFrame({"user": [f"u{g}" for g in GROUPS], "y": Y})
    with pytest.warns(stats.DegenerateDataWarning, match="All replicates are equal"):
        result = gr.bootstrap(
            table, lambda t: len(set(t["user"])), n_resamples=20, scheme=Clustered("user")
        )
    assert_array_equal(result.bootstrap_distribution, len(set(GROUPS)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": Stratified(GROUPS[1:])}, "89 labels for 90 rows"),
        ({"scheme": Stratified(np.arange(N))}, "single row"),
        ({"scheme": Clustered(["a"] * N)}, "single cluster"),
        ({"scheme": Clustered([None] + ["a"] * 89)}, "missing labels"),
        ({"scheme": Clustered(pd.Series([None] + ["a"] * 89))}, "missing labels"),
        ({"scheme": Clustered(GROUPS, TRUTH)}, "spans two"),
        ({"scheme": Clustered("user")}, "no data frame with that column"),
        ({"scheme": MovingBlock(91)}, "longer than the series"),
        ({"scheme": StationaryBlock(90.5)}, "longer than the series"),
        ({"scheme": CircularBlock(3), "method": "bca"}, "BCa needs a jackknife"),
        ({"scheme": Poisson(), "method": "studentized"}, "not defined under Poisson"),
        ({"scheme": Wild()}, "needs `gr.stats.ols"),
        ({"scheme": Bayesian(), "statistic": max}, "gr.stats.weighted"),
        ({"scheme": Poisson}, "must be an object from"),
        ({"scheme": (Poisson(), Poisson())}, "lists 2"),
        ({"scheme": Clustered(GROUPS), "data": (Y, Y), "statistic": np.dot}, "paired=True"),
    ],
)
def test_bad_schemes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gr.bootstrap(**{"data": Y, "statistic": "mean"} | options)


def test_bad_draws():
    for scheme in (Poisson(), Clustered(GROUPS)):
        with pytest.raises(ValueError, match="resample_weights"):
            gr.resample_indices(N, 2, rng=0, scheme=scheme)
    for kind, length in ((MovingBlock, 0), (CircularBlock, 2.5), (StationaryBlock, np.nan)):
        with pytest.raises(ValueError, match="length"):
            kind(length)


def test_clusters_given_by_value_are_renumbered_too():
    table = pd.DataFrame({"user": GROUPS, "y": Y})
    run = partial(
        gr.bootstrap, table, lambda t: t.groupby("user").y.sum().mean(), n_resamples=20, rng=0
    )
    ends = {
        run(scheme=Clustered(ids)).confidence_interval for ids in ("user", table.user, list(GROUPS))
    }
    assert len(ends) == 1
    with pytest.raises(ValueError, match="Keep exactly two"):
        gr.bootstrap(table, "ratio", scheme=Clustered("user"))


def test_a_run_continues_only_under_its_scheme():
    first = gr.bootstrap(Y, "mean", scheme=Clustered(GROUPS))
    with pytest.raises(ValueError, match="same `scheme`"):
        gr.bootstrap(Y, "mean", bootstrap_result=first)
