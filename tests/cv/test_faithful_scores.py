"""A score describes the model that the user ends up with, however the data are held."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as sk
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuresample as gr
from gpuresample._cv.routes.linear import solver_check

from ..helpers import on_host

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = X[:, 0] + 0.3 * RNG.normal(size=300)
STAMPED = np.c_[X, 1.7e9 + 1e7 * RNG.normal(size=300)]
MODELS = pytest.mark.parametrize(
    ("model", "y"),
    [(LinearRegression(), Y), (LogisticRegression(), Y > 0)],
    ids=["ols", "logistic"],
)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)


@MODELS
@pytest.mark.parametrize("name", ["cross_val_score", "cross_val_predict"])
def test_a_solver_that_misses_gives_its_own_results(device, model, y, name):
    expected = quietly(getattr(sk, name), model, STAMPED, y)
    if quietly(sk.cross_val_score, model, STAMPED, y).mean() > 0.8:
        pytest.skip("this version of scikit-learn finds the optimum")
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = getattr(gr, name)(model, STAMPED, y, device=device)
    assert_allclose(found, expected, 1e-9)
    assert any("StandardScaler" in str(w.message) for w in caught)


def hard_to_see(kind):
    rng = np.random.default_rng(1)
    X = np.c_[rng.normal(size=(30_000, 2)), 1.7e9 + 1e7 * rng.normal(size=30_000)]
    y = X[:, 0] + 0.3 * rng.normal(size=30_000)
    if kind == "a few huge values":
        X[np.arange(30_000) % 3001 != 1, 2] = 0
        return LinearRegression(), X, y
    if kind == "a small target":
        return LinearRegression(), X, np.c_[y, X[:, 2]]
    labels = {"a rare class": y > 3.4, "a weak signal": 0.3 * y > rng.logistic(size=30_000)}
    return LogisticRegression(), X, labels[kind]


@pytest.mark.parametrize("cv", [3, sk.ShuffleSplit(2, random_state=0)], ids=["shared", "alone"])
@pytest.mark.parametrize(
    "kind", ["a few huge values", "a small target", "a rare class", "a weak signal"]
)
def test_a_miss_is_found_where_a_plain_sample_hides_it(kind, cv):
    model, X, y = hard_to_see(kind)
    options = {"cv": cv, "scoring": "roc_auc" if y.dtype == bool else "r2"}
    found, expected = (
        quietly(f, model, X, y, **options) for f in (gr.cross_val_score, sk.cross_val_score)
    )
    assert_allclose(found, expected, atol=0.005)


def test_a_search_keeps_the_exact_model_and_says_so(device):
    search = gr.GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, device=device)
    with pytest.warns(ConvergenceWarning, match="a fresh `fit`"):
        search.fit(STAMPED, Y > 0)
    assert min(search.best_score_, search.score(STAMPED, Y > 0)) > 0.85


@MODELS
def test_well_scaled_data_pay_for_no_trial(monkeypatch, model, y):
    monkeypatch.setattr(solver_check, "_own_fit_misses", None)
    for estimator, data in [(model, X + 3), (make_pipeline(StandardScaler(), model), STAMPED)]:
        assert gr.cross_val_score(estimator, data, y).mean() > 0.85


def test_a_solver_that_copes_is_not_reported():
    assert gr.cross_val_score(Ridge(), STAMPED, Y).mean() > 0.85
    assert gr.loocv(STAMPED, Y).mse == pytest.approx(0.09, rel=0.2)


def test_a_score_depends_on_neither_the_grid_nor_the_form_of_weights():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(330, 310)), np.arange(330) % 2, np.arange(330) % 3 + 1
    train, test, repeated = np.arange(300), np.arange(300, 330), np.repeat(np.arange(330), weights)
    weights[test] = 1

    def score(grid, split, **params):
        options = {"cv": [split], "scoring": "neg_log_loss", "refit": False}
        search = gr.GridSearchCV(LogisticRegression(), {"C": grid}, **options)
        return search.fit(X, y, **params).cv_results_["mean_test_score"][0]

    alone = score([1], (train, test), sample_weight=weights)
    in_grid = score(np.geomspace(1, 1e-3, 40), (train, test), sample_weight=weights)
    assert_allclose([in_grid, score([1], (repeated[repeated < 300], test))], alone, 1e-6)


def test_float32_shares_that_sum_to_one(device):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(4), 400).astype(np.float32)
    y = shares @ [1, 2, 3, 4] + rng.normal(0, 0.08, 400)
    search = gr.GridSearchCV(LinearRegression(), {}, device=device).fit(shares[:200], y[:200])
    assert search.score(shares[200:].round(3), y[200:]) > 0.96
    with pytest.raises(ValueError, match=r"dependent|collinear"):
        gr.bootstrap((shares, y), "ols", n_resamples=20, device=device)


@pytest.mark.parametrize("form", [lambda y: y.astype(object), lambda y: y[:, None]])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), gr.RandomForestClassifier(9, random_state=0)], ids=str
)
def test_labels_in_any_form_get_stratified_folds(model, form):
    X, y = (part[50:] for part in load_iris(return_X_y=True))
    for function in (gr.cross_val_score, gr.cross_val_predict):
        assert_allclose(function(model, X, form(y == 2), cv=3), function(model, X, y == 2, cv=3))


def test_an_impossible_candidate_fails_alone(device):
    options = KNeighborsRegressor(), {"n_neighbors": [1, 5, 51]}
    found, expected = (
        quietly(search.fit, X[:60], Y[:60]).cv_results_["mean_test_score"]
        for search in (gr.GridSearchCV(*options, device=device), sk.GridSearchCV(*options))
    )
    assert np.isnan(found).tolist() == [False, False, True]
    assert_allclose(found, expected)


def test_an_undefined_side_metric_spares_the_search():
    options = {"scoring": ["accuracy", "roc_auc"], "refit": "accuracy", "cv": sk.KFold(3)}
    search = gr.GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, **options)
    y = (Y > 0) & (np.arange(300) >= 100)
    results = quietly(search.fit, X, y).cv_results_
    assert np.isnan(results["split0_test_roc_auc"]).all()
    assert np.isfinite(results["mean_test_accuracy"]).all()


def test_a_nested_search_gets_the_groups():
    groups, inner = np.arange(300) // 10, {"param_grid": {"alpha": [1, 99]}, "cv": sk.GroupKFold(3)}
    options = {"groups": groups, "cv": sk.GroupKFold(3)}
    assert_allclose(
        gr.cross_val_score(gr.GridSearchCV(Ridge(), **inner), X, Y, **options),
        sk.cross_val_score(
            sk.GridSearchCV(Ridge(), **inner), X, Y, params={"groups": groups}, **options
        ),
    )


def test_an_object_array_of_numeric_text(device):
    found = gr.cross_val_score(Ridge(), X.astype(str).astype(object), Y, device=device)
    assert_allclose(found, sk.cross_val_score(Ridge(), X, Y))


@pytest.mark.parametrize("degree", [1, 3])
def test_loocv_of_tiny_columns_is_as_of_unscaled_ones(device, degree):
    tiny, plain = (gr.loocv(X * s, Y, degree=degree, device=device) for s in (1e-300, 1))
    assert_allclose(on_host(tiny.mse), on_host(plain.mse), 1e-9)
    with pytest.raises(ValueError, match="`y`"):
        gr.loocv(X, Y * 1e-300, device=device)
