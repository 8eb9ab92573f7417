"""The lasso, regression on components and discriminant analysis equal an accurate refit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as sk
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, lars_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuresample as gr
from gpuresample._linalg.lasso import lasso_paths
from gpuresample._runtime import Runner

from ..optional import given, settings, st
from .oracle import PIPELINES, SPLITTERS, groups_for, logistic, make_data, model, refit
from .test_routes import LOO, MSE, assert_same_search, cases, weights_for

EXACT = {"tol": 1e-14, "max_iter": 1_000_000}
TARGETS = st.sampled_from([None, 1, 2])
# Its 48 refits of every candidate take most of the time, and it has a shortcut only for classes.
FOLDED = cases | {"splitter": st.sampled_from(list(SPLITTERS)[:-1])}


@settings(max_examples=25)
@given(
    **FOLDED,
    intercept=st.booleans(),
    weighted=st.booleans(),
    share=st.sampled_from([1, 1, 0.5, 0.01]),
    n_targets=TARGETS,
)
def test_lasso(device, splitter, pipeline, dtype, seed, intercept, weighted, share, n_targets):
    X, y = make_data(seed, n_targets=n_targets)
    options = EXACT | {"fit_intercept": intercept}
    final = Lasso(**options) if share == 1 else ElasticNet(l1_ratio=share, **options)
    search = model(pipeline, final), {"alpha": [0.3, 0.01, 50.0]}, X.astype(dtype), y
    assert_same_search(device, *search, SPLITTERS[splitter], MSE, 1e-7, weights_for(seed, weighted))


@pytest.mark.parametrize(("pipeline", "share"), [("bare", 1), ("scaled", 1), ("bare", 0.3)])
def test_lasso_of_more_features_than_rows(device, pipeline, share):
    X, y = make_data(0, n_targets=2, p=150, n=24)
    grid = {"alpha": np.geomspace(2, 0.02, 13)}
    estimator = model(pipeline, ElasticNet(l1_ratio=share, **EXACT))
    assert_same_search(device, estimator, grid, X, y, 2, MSE, 1e-7)


@settings(max_examples=30)
@given(seed=st.integers(0, 1000), n=st.sampled_from([6, 40]), overlap=st.sampled_from([0, 1, 300]))
def test_lasso_paths_are_optimal_with_twin_and_dependent_columns(backend, seed, n, overlap):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(n, 12)) + overlap * rng.normal(size=(n, 1))
    X = np.c_[X, X[:, 0], -X[:, 1], X[:, 2] + X[:, 3], np.zeros(n)]
    y = X[:, :4] @ rng.normal(size=4) + rng.normal(size=n)
    y /= np.linalg.norm(y)
    l1 = np.abs(X.T @ y).max() * np.geomspace(1.1, 1e-6, 8)
    problem = (X.T @ X)[None], (X.T @ y)[None, None], l1[None, None], 0 * l1[None, None]
    fits, overlaps = lasso_paths(Runner(backend), *problem)
    assert overlaps.max() <= 1
    for weights, penalty in zip(fits[0, 0], l1, strict=True):
        gradient = X.T @ (y - X @ weights)
        assert (np.abs(gradient) <= penalty * (1 + 1e-4)).all()
        assert_allclose(gradient[weights != 0], penalty * np.sign(weights[weights != 0]), 1e-4)


def test_lasso_on_overlapping_columns_equals_lars_and_says_when_descent_would_not(device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + 1e-3 * rng.normal(size=(200, 6))
    y = 1e3 * (X[:, 0] - X[:, 1]) + 0.1 * rng.normal(size=200)
    with pytest.warns(ConvergenceWarning, match="Lasso's own solver"):
        search = gr.GridSearchCV(Lasso(), {"alpha": [1e-5]}, device=device).fit(X, y)
    path = refit(lars_path, X - X.mean(axis=0), y - y.mean(), method="lasso", alpha_min=1e-5)[2]
    assert_allclose(search.best_estimator_.coef_, path[:, -1], atol=10)
    with pytest.warns(ConvergenceWarning):
        scores = gr.cross_val_score(Lasso(1e-5), X, y, device=device)
    assert_allclose(scores, refit(sk.cross_val_score, Lasso(1e-5), X, y))


@settings(max_examples=25)
@given(**FOLDED, n_targets=TARGETS, whiten=st.booleans(), p=st.sampled_from([4, 4, 110]))
def test_principal_components(device, splitter, pipeline, dtype, seed, n_targets, whiten, p):
    X, y = make_data(seed, n_targets=n_targets, p=p)
    steps = PIPELINES[pipeline if p < 9 or pipeline == "bare" else "scaled"]
    estimator = make_pipeline(*steps, PCA(whiten=whiten, svd_solver="full"), LinearRegression())
    search = estimator, {"pca__n_components": [4, 1, 2]}, X.astype(dtype), y
    assert_same_search(device, *search, SPLITTERS[splitter], MSE, 1e-7)


@settings(max_examples=25)
@given(**FOLDED, n_targets=TARGETS, scale=st.booleans(), p=st.sampled_from([4, 4, 110]))
def test_partial_least_squares(device, splitter, pipeline, dtype, seed, n_targets, scale, p):
    X, y = make_data(seed, n_targets=n_targets, p=p)
    final = PLSRegression(scale=scale, tol=1e-26, max_iter=100_000)
    estimator = model(pipeline if p < 9 else "bare", final)
    search = estimator, {"n_components": [4, 1, 2]}, X.astype(dtype), y
    assert_same_search(device, *search, SPLITTERS[splitter], MSE, 1e-7)


def test_components_go_on_after_the_target_is_explained(device):
    X, y = make_data(0, p=30, n=3000)
    grid = {"n_components": [2, 20, 30]}
    assert_same_search(device, PLSRegression(), grid, X, y, 2, MSE, 1e-6)


@given(**cases, is_linear=st.booleans(), n_classes=st.integers(2, 3), has_priors=st.booleans())
def test_discriminants(device, splitter, pipeline, dtype, seed, is_linear, n_classes, has_priors):
    X, y = make_data(seed, n_classes, p=2)
    priors = [[0.25, 0.75], [0.25, 0.25, 0.5]][n_classes - 2] if has_priors else None
    final = LinearDiscriminantAnalysis() if is_linear else QuadraticDiscriminantAnalysis()
    final.set_params(priors=priors, **({} if is_linear else {"reg_param": 0.1 * (seed % 2)}))
    # A constant column would make it a refit.
    suitable = ("scaled", "scaled only", "scaled powers", "interactions")[: 4 if is_linear else 2]
    estimator = model(pipeline if pipeline in suitable else "bare", final)
    cv, X = SPLITTERS[splitter], X.astype(dtype)
    options = {"cv": cv, **groups_for(cv)}
    if splitter in ("k-fold", "shuffled", "grouped", "leave one out"):
        function, options = "cross_val_predict", options | {"method": "decision_function"}
    else:
        function, options = "cross_val_score", options | {"scoring": "neg_log_loss"}
    expected = refit(getattr(sk, function), estimator, X.astype(float), y, **options)
    actual = refit(getattr(gr, function), estimator, X, y, device=device, **options)
    assert_allclose(actual, expected, 1e-7, 1e-7)


@pytest.mark.parametrize("kind", [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis])
@pytest.mark.parametrize("cv", [3, LOO])
def test_discriminants_take_their_route_despite_an_offset_and_a_wild_row(device, kind, cv):
    X, y = make_data(0, 3)
    X[:, 1] += 1e6
    X[0, 2] = 500
    ours = gr.GridSearchCV(kind(), {}, cv=cv, device=device).fit(X, y)
    assert ours.route_ == "discriminant"
    assert ours.best_score_ == pytest.approx(sk.cross_val_score(kind(), X, y, cv=cv).mean())


@pytest.mark.parametrize("cv", [5, sk.LeaveOneOut()], ids=["folds", "rows"])
def test_lda_ignores_constants_and_dependent_dummies(device, cv):
    X, y = make_data(0, 3)
    X = np.c_[X, np.eye(3)[np.arange(len(y)) // 2 % 3], np.ones(len(y)), np.arange(len(y)) == 0]
    model = LinearDiscriminantAnalysis()
    assert gr.GridSearchCV(model, {}, cv=cv, device=device).fit(X, y).route_ == "discriminant"
    ours = gr.cross_val_predict(model, X, y, cv=cv, method="predict_proba", device=device)
    assert_allclose(ours, sk.cross_val_predict(model, X, y, cv=cv, method="predict_proba"), 1e-6)


def test_a_route_that_meets_singular_data_gives_way_to_refits(device):
    X, y = make_data(0, 3)
    X = np.c_[X, X[:, 0]]
    for estimator, grid in [
        (QuadraticDiscriminantAnalysis(reg_param=2e-4), {}),
        (make_pipeline(PCA(), LinearRegression()), {"pca__n_components": [1, 4]}),
    ]:
        ours = gr.GridSearchCV(estimator, grid, device=device).fit(X, y)
        theirs = sk.GridSearchCV(estimator, grid).fit(X, y)
        assert ours.route_.startswith("refit")
        assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    with pytest.warns(FitFailedWarning):
        gr.GridSearchCV(PLSRegression(), {"n_components": [1, 5]}, device=device).fit(X, y)
    scores = gr.cross_val_predict(PLSRegression(), X, y, method="transform", device=device)
    assert_allclose(scores[:10], PLSRegression().fit(X[10:], y[10:]).transform(X[:10]))


@settings(max_examples=20)
@given(
    **FOLDED,
    weighted=st.booleans(),
    by_class=st.sampled_from(["balanced", {0: 5}, {0: 0.1, 1: 2}]),
    n_classes=st.integers(2, 3),
)
def test_class_weights(device, splitter, pipeline, dtype, seed, weighted, by_class, n_classes):
    X, y = make_data(seed, n_classes)
    y[1::5] = 0
    search = model(pipeline, logistic(class_weight=by_class)), {"C": [0.1, 3]}, X.astype(dtype), y
    weights = weights_for(seed, weighted)
    assert_same_search(device, *search, SPLITTERS[splitter], "neg_log_loss", 1e-6, weights)


@pytest.mark.parametrize(
    ("estimator", "name", "from_simple"),
    [
        (Lasso(), "alpha", [2e-3, 1e-3]),
        (ElasticNet(1e-3), "l1_ratio", [0.9, 0.1]),
        (PLSRegression(), "n_components", [5, 6]),
        (make_pipeline(StandardScaler(), PCA(), LinearRegression()), "pca__n_components", [5, 6]),
        (QuadraticDiscriminantAnalysis(), "reg_param", [2e-3, 1e-3]),
    ],
)
def test_the_one_error_rule_knows_which_is_simpler(estimator, name, from_simple):
    X, y = make_data(0, 2, p=6)
    search = gr.GridSearchCV(estimator, {name: from_simple[::-1]}, cv=LOO, scoring=MSE).fit(X, y)
    assert search.one_se_params_ == {name: from_simple[0]}


def test_pls_beyond_the_rank_scores_what_its_fit_gives(device):
    rng = np.random.default_rng(6)
    X = np.c_[rng.normal(size=(200, 3)), np.eye(3)[rng.integers(3, size=200)]]
    y = X @ rng.normal(size=6) + 0.1 * rng.normal(size=200)
    routes = [
        gr.GridSearchCV(PLSRegression(count), {}, device=device).fit(X, y).route_
        for count in (5, 6)
    ]
    assert routes == ["partial least squares", "refit: a component has next to no variance"]
