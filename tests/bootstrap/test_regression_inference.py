"""The restricted wild bootstrap, clusters' sandwiches, and resamples with dependent columns."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import DegenerateDataWarning
from sklearn.linear_model import LogisticRegression

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Wild

from ..helpers import dataset
from .test_schemes import GROUPS, TRUTH, N, X, Y


def naive_restricted_pvalue(design, y, groups, weights, column, null):
    """Refit under the null, and then refit each wild sample."""
    inverse, members = np.linalg.pinv(design), np.eye(groups.max() + 1)[groups]

    def t(y):
        scores = (inverse[column] * (y - y @ inverse.T @ design.T)) @ members
        return abs(y @ inverse[column] - null) / np.linalg.norm(scores, axis=-1)

    others, shifted = np.delete(design, column, axis=1), y - null * design[:, column]
    residuals = shifted - others @ np.linalg.lstsq(others, shifted)[0]
    return (1 + (t(y - residuals + weights * residuals) >= t(y) * (1 - 1e-9)).sum()) / (
        1 + len(weights)
    )


@pytest.mark.parametrize(
    ("groups", "weights"),
    [(None, None), (GROUPS, None), (np.arange(N) % 6, "rademacher"), (np.arange(N) % 12, "Webb")],
)
def test_restricted_pvalues_equal_refitting(device, groups, weights):
    scheme, design = Wild(groups, weights), np.c_[np.ones(N), X]
    result = gr.bootstrap((X, Y), "ols", scheme=scheme, n_resamples=400, rng=0, device=device)
    factors = gr.resample_weights(N, 400, rng=0, scheme=scheme)
    assert_allclose(np.unique(factors**2), [0.5, 1, 1.5] if weights == "Webb" else 1)
    groups = np.arange(N) if groups is None else np.unique(groups, return_inverse=True)[1]
    for shift in (-2.5, -0.7, 1.3, 2):
        nulls = result.statistic + shift * result.standard_error
        expected = [
            naive_restricted_pvalue(design, Y, groups, factors, *pair) for pair in enumerate(nulls)
        ]
        assert_allclose(result.pvalue(nulls), np.maximum(expected, 2 / 401), atol=1e-9)


def test_grunfeld_with_firm_dummies():
    table = dataset("plm", "Grunfeld")
    design = np.c_[table.value, table.capital, np.eye(10)[table.firm - 1][:, 1:]]
    result = gr.bootstrap(
        (design, table.inv), "ols", scheme=Wild(table.firm), n_resamples=99_999, rng=0
    )
    # All 1,024 patterns of signs give 26 and 4.
    assert_allclose(result.pvalue()[1:3], [4 / 1024, 26 / 1024], atol=0.0015)


def test_four_clusters_cannot_give_a_small_pvalue():
    data, groups = (X, Y + 99 * X[:, 0]), np.arange(N) % 4
    with pytest.warns(DegenerateDataWarning, match="few clusters"):
        assert gr.bootstrap(data, "ols", scheme=Wild(groups), rng=0).pvalue()[1] == pytest.approx(
            2 / 16, abs=0.01
        )
    assert gr.bootstrap(data, "ols", scheme=Wild(np.arange(N) % 5), rng=0).pvalue()[1] < 0.05


def test_a_score_that_the_fit_cancels_gives_no_interval():
    groups = np.arange(N) % 12
    with pytest.warns(DegenerateDataWarning, match="cannot support"):
        result = gr.bootstrap(
            (np.eye(12)[groups], Y), gr.stats.ols(False), scheme=Wild(groups), rng=0
        )
    assert np.isinf(result.confidence_interval).all()


def test_bad_weights_are_refused():
    with pytest.raises(ValueError, match="`weights` must be one of 'rademacher', 'webb'"):
        Wild(weights="mammen")


@pytest.mark.parametrize("kind", [Clustered, Wild])
def test_studentizing_by_clusters_holds_nothing_per_row_and_replicate(kind):
    rng = np.random.default_rng(0)
    data, scheme = (
        (rng.normal(size=(20_000, 4)), rng.normal(size=20_000)),
        kind(np.arange(20_000) % 50),
    )
    gr.bootstrap(data, "ols", scheme=scheme, method="studentized", n_resamples=2)
    tracemalloc.start()
    gr.bootstrap(data, "ols", scheme=scheme, method="studentized", n_resamples=2000, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 20_000


def own_fit(name, design, y):
    if name == "ols":
        return np.linalg.lstsq(np.c_[np.ones(len(y)), design], y)[0][1:]
    return LogisticRegression(C=1e12, tol=1e-12, max_iter=9999).fit(design, y).coef_[0]


@pytest.mark.filterwarnings("ignore::scipy.stats.DegenerateDataWarning")
@pytest.mark.parametrize(("name", "outlier"), [("ols", 0), ("ols", 1e9), ("logistic", 0)])
def test_slopes_survive_cluster_dummies(device, name, outlier):
    groups = np.arange(N) % 5
    design, y = np.c_[X, np.eye(5)[groups][:, 1:]], Y if name == "ols" else TRUTH
    design[3, 0] += outlier
    options = {"scheme": Clustered(groups), "rng": 0}
    result = gr.bootstrap((design, y), name, n_resamples=12, device=device, **options)
    for values, rows in zip(
        result.bootstrap_distribution.T, gr.resample_indices(N, 12, **options), strict=True
    ):
        is_drawn = np.isin(np.arange(5), groups[rows])
        assert_array_equal(np.isnan(values[[0, 3, 4, 5, 6]]), ~(is_drawn & is_drawn[0]))
        assert_allclose(values[1:3], own_fit(name, design[rows], y[rows])[:2], 1e-4)
    assert (np.diff(result.confidence_interval, axis=0)[0, 1:3] > 0).all()
