"""A statistic sees the data as the user holds them, and ambiguous calls name their cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.stats import DegenerateDataWarning
from sklearn.metrics import f1_score, roc_auc_score

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Stratified

from ..helpers import dataset
from ..optional import pd, pl

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 60))
YEARS, FEW = 2000 + np.arange(60) // 5, {"n_resamples": 60, "rng": 0}
LIBRARIES = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def replicates(data, statistic, **options):
    return gr.bootstrap(data, statistic, **FEW | options).bootstrap_distribution


def drawn_years():
    """Return each resample's rows, by hand."""
    blocks = np.arange(60).reshape(12, 5)
    return blocks[gr.resample_indices(12, 60, rng=0)].reshape(60, -1)


@LIBRARIES
def test_cluster_labels_that_are_data_are_kept(library):
    v = 0.5 * YEARS + X
    found = replicates(
        library.DataFrame({"year": YEARS, "v": v}),
        lambda d: np.polyfit(d["year"], d["v"], 1)[0],
        scheme=Clustered("year"),
    )
    assert_allclose(found, [np.polyfit(YEARS[rows], v[rows], 1)[0] for rows in drawn_years()])


@pytest.mark.parametrize("unit", ["state", "county"])
def test_copies_of_units_stay_apart(unit):
    frame = pd.DataFrame(
        {"state": YEARS, "county": 2 * YEARS + (np.arange(60) % 5 < 2), "v": X + 9}
    )
    found = replicates(frame, lambda d: d.groupby(unit).v.sum().mean(), scheme=Clustered("state"))
    assert_allclose(found, (X + 9)[drawn_years()].sum(axis=1) / frame[unit].nunique())


def test_an_index_that_is_data_is_kept():
    rows = gr.resample_indices(60, 60, rng=0)
    for index in (YEARS, pd.Index(YEARS, name="year"), YEARS.astype(float)):
        frame = pd.DataFrame({"v": X}, index=index)
        result = gr.bootstrap(frame, lambda d: np.mean(d.index * d.v), **FEW)
        assert result.statistic == pytest.approx(np.mean(YEARS * X))
        assert_allclose(result.bootstrap_distribution, (YEARS * X)[rows].mean(axis=1))


def test_an_index_that_only_numbers_the_rows_stays_unique():
    found = replicates(pd.DataFrame({"v": X}), lambda d: d.loc[d.index[d.v > 0], "v"].sum())
    assert_allclose(found, np.maximum(X, 0)[gr.resample_indices(60, 60, rng=0)].sum(axis=1))


@pytest.mark.parametrize(
    "index", [range(60), [f"row {i}" for i in range(60)]], ids=["plain", "names"]
)
def test_a_function_that_aligns_by_index_gets_a_unique_one(index):
    def aligned(d):
        other = pd.Series(d.v.to_numpy()) if isinstance(index, range) else d.v
        return (d.v * other).mean() + d[["v"]].join(d.v.rename("w")).w.sum()

    rows = gr.resample_indices(60, 60, rng=0)
    found = replicates(pd.DataFrame({"v": X}, index=index), aligned)
    assert_allclose(found, (X**2)[rows].mean(axis=1) + X[rows].sum(axis=1))


def test_a_plain_index_may_stand_for_time():
    found = replicates(pd.DataFrame({"v": X}), lambda d: np.mean(d.index * d.v))
    assert_allclose(found, (np.arange(60) * X)[gr.resample_indices(60, 60, rng=0)].mean(axis=1))


def test_a_plain_index_may_stand_for_position():
    found = replicates(pd.DataFrame({"v": X}), lambda d: d.v[0] + d.loc[1, "v"], method="basic")
    assert_allclose(found, X[gr.resample_indices(60, 60, rng=0)[:, :2]].sum(axis=1))


def test_copies_stay_apart_for_a_random_function_and_beside_a_zero():
    def statistic(d):
        means = d.groupby("year").v.mean()
        return (
            means.mean() + np.random.default_rng(0).uniform(0, 1e-4),
            (means - means.mean()).mean() * 1e-3,
            len(means) + d.v.mean(),
        )

    found = replicates(
        pd.DataFrame({"year": YEARS, "v": X}), statistic, scheme=Clustered("year"), method="normal"
    )
    assert_allclose(found[2], 12 + X[drawn_years()].mean(axis=1))


def test_a_clusters_own_measure_is_not_taken_for_its_id():
    frame = pd.DataFrame({"year": YEARS, "people": 7 * YEARS, "v": X})
    found = replicates(frame, lambda d: d[d.people > 0].v.sum(), scheme=Clustered("year"))
    assert_allclose(found, X[drawn_years()].sum(axis=1))


def test_labels_that_both_group_and_count_are_reported():
    def trend(d, key="year"):
        totals = d.groupby(key).agg({"year": "first", "v": "sum"})
        return np.polyfit(totals["year"], totals["v"], 1)[0]

    frame, years = pd.DataFrame({"year": YEARS, "id": YEARS, "v": X}), Clustered("year")
    with pytest.warns(DegenerateDataWarning, match=r"groups by 'year'.*merge"):
        replicates(frame, trend, scheme=years)
    by_hand = [
        np.polyfit(YEARS[r][::5], X[r].reshape(12, 5).sum(axis=1), 1)[0] for r in drawn_years()
    ]
    assert_allclose(replicates(frame, lambda d: trend(d, "id"), scheme=years), by_hand)


def test_rows_lost_to_an_unread_column_are_reported():
    frame = pd.DataFrame({"v": X, "w": np.where(X > 1, np.nan, Y)})
    assert np.isfinite(replicates(frame, lambda d: d.w.mean(), nan_policy="omit")).all()
    with pytest.warns(DegenerateDataWarning, match=f"dropped {(X > 1).sum()} rows"):
        replicates(frame, lambda d: d.v.mean(), nan_policy="omit")


def test_replicates_far_from_the_estimate_are_reported():
    with pytest.warns(DegenerateDataWarning, match="lie far"):
        gr.bootstrap(X, lambda x: len(set(x)), method="percentile", rng=0, n_resamples=200)


def test_a_column_called_name():
    auto = dataset("ISLR", "Auto")
    result = gr.bootstrap(auto, lambda d: d.mpg.mean(), **FEW)
    assert_allclose(result.bootstrap_distribution, replicates(auto.mpg, "mean"))
    assert len(result.to_frame()) == 1


@pytest.mark.parametrize("statistic", [stats.skew, lambda x: stats.skew(x)])
def test_callables_omit_missing_values(statistic):
    x = np.r_[1, np.nan, 3, 8, 4, 6, X]
    assert_allclose(
        replicates(x, statistic, nan_policy="Omit"), replicates(np.delete(x, 1), statistic)
    )
    table = np.c_[x, np.r_[x[2:], np.nan, 5]]
    result = gr.bootstrap((table,), statistic, nan_policy="omit", **FEW)
    assert_allclose(result.statistic, stats.skew(table, nan_policy="omit"))


@pytest.mark.parametrize("statistic", ["mean", lambda x, axis: (x[..., 0] + x[..., 1]) / 2])
@pytest.mark.parametrize("other", [1.7e9 + X + 600, 1.7e9 + X[::-1]], ids=["moved", "reordered"])
def test_a_run_is_continued_only_on_its_own_data(device, statistic, other):
    first = gr.bootstrap(1.7e9 + X, statistic, **FEW)
    with pytest.raises(ValueError, match="other data"):
        gr.bootstrap(other, statistic, bootstrap_result=first, device=device, **FEW)
    more = gr.bootstrap(list(1.7e9 + X), statistic, bootstrap_result=first, device=device, **FEW)
    assert more.n_resamples == 120


@pytest.mark.parametrize("statistic", ["correlation", "std", "ols"])
def test_tiny_values_give_what_unscaled_ones_do(device, statistic):
    data, unit = {
        "correlation": (lambda s: (X * s, Y), 1),
        "std": (lambda s: X * s, 1e-170),
        "ols": (lambda s: (X * s, Y * s), [1e-170, 1]),
    }[statistic]
    tiny, plain = (gr.bootstrap(data(s), statistic, device=device, **FEW) for s in (1e-170, 1))
    assert_allclose(np.divide(tiny.confidence_interval, unit), plain.confidence_interval, 1e-7)
    assert_allclose(np.divide(tiny.standard_error, unit), plain.standard_error, 1e-7)


def test_string_labels_for_a_paired_callable():
    truth, guess = np.array(list("abc"))[np.random.default_rng(0).integers(3, size=(2, 30))]
    found = replicates(
        (truth, list(guess)), lambda t, g: f1_score(t, g, average="macro"), paired=True
    )
    rows = gr.resample_indices(30, 60, rng=0)
    assert_allclose(found, [f1_score(truth[own], guess[own], average="macro") for own in rows])


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_before_and_after_in_long_format(device, statistic):
    before, after, order = 9 * X, 9 * X + Y, np.r_[np.random.default_rng(0).permutation(60), 60:120]
    ids, when = np.tile(np.arange(60), 2)[order], np.repeat([0, 1], 60)[order]
    options = {"statistic": gr.stats.difference(statistic), "device": device}
    long = replicates(np.r_[before, after][order], by=when, scheme=Clustered(ids), **options)
    assert_allclose(long, replicates((after, before), paired=True, **options), atol=1e-12)


def test_an_omitted_row_needs_no_label(device):
    x, labels = np.r_[np.nan, X], np.r_[np.nan, YEARS]
    options = {"nan_policy": "omit", "device": device}
    assert_allclose(
        replicates(x, "mean", scheme=Clustered(labels), **options),
        replicates(X, "mean", scheme=Clustered(YEARS), **options),
    )
    with pytest.raises(ValueError, match="missing"):
        replicates(x[::-1], "mean", scheme=Clustered(labels), **options)


@LIBRARIES
def test_frames_stand_for_their_columns(library):
    frame = library.DataFrame({"x": X, "y": Y})
    expected = replicates((X, Y), "correlation")
    assert_allclose(replicates((frame[["x"]], frame["y"]), "correlation"), expected)
    statistic = gr.stats.from_moments(
        lambda m, c: c[..., 0, 1] / (c[..., 0, 0] * c[..., 1, 1]) ** 0.5
    )
    assert_allclose(replicates(frame, statistic), expected)


def test_a_forgotten_paired_is_named_before_any_resampling():
    calls = []
    with pytest.raises(ValueError, match="paired=True"):
        gr.bootstrap((X > 0, Y), lambda t, s: calls.append(0) or roc_auc_score(t, s))
    assert len(calls) < 5


def test_two_way_clusters_are_refused_by_name():
    frame = pd.DataFrame({"firm": np.arange(60) % 5, "year": YEARS, "v": X})
    for labels in (["firm", "year"], frame[["firm", "year"]]):
        with pytest.raises(ValueError, match="two-way"):
            gr.bootstrap(frame, lambda d: d.v.mean(), scheme=Clustered(labels))


def test_a_callables_bca_over_many_strata_is_the_exact_one():
    x = np.random.default_rng(1).lognormal(sigma=2.5, size=6000)
    options = {"scheme": Stratified(np.arange(6000) // 4), "method": "BCa", "rng": 0}
    exact, found = (
        gr.bootstrap(x, statistic, n_resamples=3000, **options)
        for statistic in ("mean", lambda x, axis: x.mean(axis=axis))
    )
    assert_allclose(
        found.confidence_interval, exact.confidence_interval, 0, exact.monte_carlo_error
    )
