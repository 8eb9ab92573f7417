"""Regression coefficients and scores."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import DegenerateDataWarning
from sklearn import metrics

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Residual, Stratified, Wild

from ..helpers import dataset, on_host
from ..optional import optional, pd
from .test_schemes import CHANCES, GROUPS, TRUTH, N, X, Y

pytestmark = pytest.mark.usefixtures("untraced")

sm = optional("statsmodels.api")


def test_auto_equals_r():
    auto = dataset("ISLR", "Auto")
    result = gr.bootstrap((auto[["horsepower"]], auto.mpg), "ols", n_resamples=100_000, rng=0)
    assert_allclose(result.statistic, [39.935861, -0.1578447], 1e-6)
    assert_allclose(result.standard_error, [0.859, 0.00744], 0.01)
    assert list(result.to_frame().index) == ["intercept", "horsepower"]


def test_default_equals_r():
    table = dataset("ISLR", "Default")
    data = table[["income", "balance"]], table.default
    result = gr.bootstrap(data, "logistic", n_resamples=1000, rng=0)
    assert_allclose(result.statistic, [-11.540468, 2.08090e-5, 5.64710e-3], 1e-5)
    assert_allclose(result.standard_error, [0.439, 4.80e-6, 2.30e-4], 0.07)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "scheme", [None, Clustered(GROUPS), Residual(), Wild(), Wild(GROUPS)], ids=repr
)
def test_linear_fits_and_errors_equal_statsmodels(device, scheme, intercept):
    design, groups = sm.add_constant(X) if intercept else X, getattr(scheme, "groups", None)
    fit, kind = sm.OLS(Y, design).fit(), "nonrobust" if isinstance(scheme, Residual) else "HC0"
    options = {"n_resamples": 4, "rng": 0, "scheme": scheme}
    result = gr.bootstrap(
        (X, Y), gr.stats.ols(intercept), method="studentized", device=device, **options
    )
    errors = np.asarray(on_host(result._inputs.errors.get().of_replicates))
    for b, weights in enumerate(gr.resample_weights(N, **options)):
        rows, y, ids = np.arange(N), fit.fittedvalues + weights * fit.resid, groups
        if isinstance(scheme, Residual):
            drawn = gr.resample_indices(N, **options)[b]
            y = fit.fittedvalues + fit.resid[drawn] - fit.resid.mean()
        elif not isinstance(scheme, Wild):
            copies, rows = np.nonzero(np.arange(20)[:, None] < weights)
            y, ids = Y, None if groups is None else 100 * copies + groups[rows]
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": ids, "use_correction": False}}
        refit = sm.OLS(y[rows], design[rows]).fit(**{"cov_type": kind} if ids is None else robust)
        assert_allclose(result.bootstrap_distribution[:, b], refit.params, 1e-8)
        assert_allclose(errors[:, b], refit.bse, 1e-7)


def test_logistic_errors_equal_statsmodels(device):
    result = gr.bootstrap(
        (X, TRUTH), "logistic", n_resamples=3, rng=0, method="studentized", device=device
    )
    errors = result._inputs.errors.get()
    found = np.c_[errors.of_estimate, on_host(errors.of_replicates)]
    for b, rows in enumerate([np.arange(N), *gr.resample_indices(N, 3, rng=0)]):
        fit = sm.Logit(TRUTH[rows], sm.add_constant(X[rows])).fit(disp=0, cov_type="HC0")
        assert_allclose(found[:, b], fit.bse, 1e-6)


def test_a_singular_resample_loses_only_what_it_leaves_open(device):
    design = np.c_[X, np.arange(N) == 7]
    with pytest.warns(DegenerateDataWarning, match="undefined") as caught:
        result = gr.bootstrap((design, Y), "ols", n_resamples=20, rng=0, device=device)
    assert "rare dummy" in str(caught[0].message)
    lacks_row = gr.resample_weights(N, 20, rng=0)[:, 7] == 0
    assert_array_equal(np.isnan(result.bootstrap_distribution), np.outer([0, 0, 0, 1], lacks_row))


@pytest.mark.parametrize("name", ["ols", "logistic"])
def test_one_row_of_huge_leverage_costs_other_resamples_nothing(device, name):
    x, y = X[:, 0].copy(), Y if name == "ols" else TRUTH
    x[TRUTH.argmax()] = 1e9 if name == "ols" else 1e5
    result = gr.bootstrap((x, y), name, n_resamples=12, rng=0, method="basic", device=device)
    kept = [rows for rows in enumerate(gr.resample_indices(N, 12, rng=0)) if x[rows[1]].max() < 9]
    assert len(kept) > 2
    for b, rows in kept:
        fit = (sm.OLS if name == "ols" else sm.GLM)(
            y[rows],
            sm.add_constant(x[rows]),
            **{"family": sm.families.Binomial()} if name != "ols" else {},
        ).fit()
        assert_allclose(result.bootstrap_distribution[:, b], fit.params, 1e-6)


def test_a_wide_design_is_streamed(device, monkeypatch):
    run = partial(gr.bootstrap, (X, Y), "ols", n_resamples=9, rng=0, method="basic", device=device)
    kept = run().bootstrap_distribution
    monkeypatch.setattr("gpuresample._statistics.regression.least_squares.TABLE_BYTES", 0)
    assert_allclose(run().bootstrap_distribution, kept, 1e-10)


def test_separable_resamples_diverge_and_keep_their_rank(device):
    dummy = np.zeros(N)
    dummy[np.r_[np.flatnonzero(TRUTH)[:12], (lone := TRUTH.argmin())]] = 1
    result = gr.bootstrap(
        (np.c_[X[:, 0], dummy], TRUTH),
        "logistic",
        n_resamples=15,
        rng=0,
        method="percentile",
        device=device,
    )
    is_separable = gr.resample_weights(N, 15, rng=0)[:, lone] == 0
    assert_array_equal(result.bootstrap_distribution[2] == np.inf, is_separable)
    assert np.isfinite(result.bootstrap_distribution[:2]).all()
    assert result.confidence_interval.high[2] == np.inf
    assert not result.n_undefined.any()
    assert_array_equal(np.isfinite(result.interval(simultaneous=True).low), [True, True, False])


def test_auc_with_one_positive(device):
    truth, scores = np.arange(20) == 13, np.arange(20)
    with pytest.warns(DegenerateDataWarning) as caught:
        result = gr.bootstrap((truth, scores), "roc_auc", n_resamples=3000, rng=0, device=device)
    assert "Stratified" in str(caught[0].message)
    assert "one or two rows" in str(caught[1].message)
    assert np.isnan(result.confidence_interval).all()
    assert result.n_undefined / 3000 == pytest.approx(0.358, abs=0.03)
    result = gr.bootstrap((truth, scores), "roc_auc", n_resamples=99, scheme=Stratified(truth))
    assert (result.n_undefined, result.method) == (0, "expanded BCa")
    with pytest.warns(DegenerateDataWarning, match="All replicates are equal"):
        perfect = gr.bootstrap((scores > 9, scores), "roc_auc", n_resamples=99, rng=0)
    assert perfect.confidence_interval == (0, 1)


def test_classes_may_be_strings():
    words, run = np.array(["ham", "spam"]), partial(gr.bootstrap, n_resamples=99, rng=0)
    truth, guess = pd.Series(words[TRUTH], dtype="category"), (CHANCES > 0.5).astype(int)
    for data, statistic, plain, name in [
        ((truth, CHANCES), "roc_auc", (TRUTH, CHANCES), "roc_auc"),
        ((truth, list(words[guess])), gr.stats.f1("ham"), (1 - TRUTH, 1 - guess), "F1"),
        ((truth, words[guess]), "accuracy", (TRUTH, guess), "accuracy"),
    ]:
        assert run(data, statistic).confidence_interval == run(plain, name).confidence_interval
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], N)
    found = run((GROUPS % 3, chances), "log_loss").statistic
    assert found == pytest.approx(metrics.log_loss(GROUPS % 3, chances))


def test_rows_keep_their_kind():
    data = pd.DataFrame(X), pd.Series(GROUPS.astype(str)), sparse.csr_array(X), list("ab") * 45
    seen = []
    statistic = gr.stats.rows(lambda *parts: seen.append(parts) or parts[2].sum())
    gr.bootstrap(data, statistic, n_resamples=2, rng=0, method="basic")
    rows = gr.resample_indices(N, 2, rng=0)[1]
    pd.testing.assert_frame_equal(seen[-1][0], pd.DataFrame(X[rows]))
    pd.testing.assert_series_equal(seen[-1][1], pd.Series(GROUPS.astype(str)[rows]))
    assert_array_equal(seen[-1][2].toarray(), X[rows])
    assert_array_equal(seen[-1][3], np.array(data[3])[rows])


@pytest.mark.parametrize(
    ("data", "statistic", "message"),
    [
        ((np.c_[X, X.sum(axis=1)], Y), "ols", "linearly dependent"),
        ((np.c_[X, np.ones(N)], Y), "ols", "fit_intercept=False"),
        ((X[:2], Y[:2]), "ols", "outnumber"),
        ((X, X), "ols", "one value per row"),
        ((X, Y * np.nan), "ols", "NaN"),
        ((X, X[:, 0] > 0), "logistic", "separate the classes"),
        ((X, GROUPS), "logistic", "two classes"),
        ((0 * TRUTH, CHANCES), "roc_auc", "two classes"),
        ((CHANCES, TRUTH), "roc_auc", "true classes first"),
        ((TRUTH, np.c_[CHANCES, 1 - CHANCES]), "roc_auc", "one column"),
        ((TRUTH, CHANCES), "f1", "p > 0.5"),
        ((TRUTH + 1, TRUTH + 1), "recall", "pos_label"),
        ((TRUTH, TRUTH.astype(str)), "accuracy", "mix strings and numbers"),
        ((TRUTH, Y), "log_loss", "probabilities"),
        ((Y,), gr.stats.weighted(lambda x, w: x.sum()), "each row of weights"),
        ((Y,), gr.stats.weighted(lambda x, w: w @ x / w.sum()), "mixes the rows"),
    ],
)
def test_bad_data(data, statistic, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gr.bootstrap(data, statistic)


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_ranking_scores_of_many_rows_with_long_ties(device, name):
    rng = np.random.default_rng(0)
    truth = rng.random(70_000) < 0.3
    scores, rows = (
        (truth + rng.normal(size=70_000)).round(1).clip(0),
        gr.resample_indices(70_000, 2, rng=0),
    )
    result = gr.bootstrap(
        (truth, scores), name, n_resamples=2, rng=0, method="basic", device=device
    )
    expected = [getattr(metrics, f"{name}_score")(truth[own], scores[own]) for own in rows]
    assert_allclose(result.bootstrap_distribution, expected)
