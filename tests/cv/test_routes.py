"""Every exact route equals an accurate refit."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn import model_selection as sk
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import gpuresample as gr
from gpuresample._cv import routes
from gpuresample._cv.routes.base import Candidate
from gpuresample._cv.routes.linear import cross_products
from gpuresample._cv.routes.linear.base import LinearModelRoute
from gpuresample._linalg.design import LinearModels

from ..helpers import dataset
from ..optional import given, settings, st
from .oracle import (
    PIPELINES,
    SPLITTERS,
    N,
    groups_for,
    least_squares,
    logistic,
    make_data,
    model,
    refit,
    ridge,
)

MSE, LOO = "neg_mean_squared_error", sk.LeaveOneOut()
cases = {
    "splitter": st.sampled_from(list(SPLITTERS)),
    "pipeline": st.sampled_from(list(PIPELINES)),
    "dtype": st.sampled_from([np.float64, np.float32]),
    "seed": st.integers(0, 1000),
}


def assert_same_search(device, estimator, grid, X, y, cv, scoring, tolerance, weights=None):
    prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
    grid = {name if "__" in name else prefix + name: values for name, values in grid.items()}
    params = groups_for(cv) | ({} if weights is None else {f"{prefix}sample_weight": weights})
    options = {
        "cv": cv,
        "scoring": scoring,
        "return_train_score": not isinstance(cv, sk.LeaveOneOut),
    }
    ours = gr.GridSearchCV(estimator, grid, device=device, **options).fit(X, y, **params)
    theirs = refit(sk.GridSearchCV(estimator, grid, **options).fit, X.astype(float), y, **params)
    assert "refit" not in ours.route_
    for name, expected in theirs.cv_results_.items():
        if name.endswith("_score") and not name.startswith("rank"):
            assert_allclose(ours.cv_results_[name], expected, tolerance, tolerance, err_msg=name)
    best = refit(
        clone(estimator).set_params(**ours.best_params_).fit,
        X.astype(float),
        y,
        **{k: v for k, v in params.items() if k != "groups"},
    )
    method = "predict_proba" if hasattr(best, "predict_proba") else "predict"
    X = X.astype(float)
    assert_allclose(getattr(ours, method)(X), getattr(best, method)(X), 1e-5, 1e-5, strict=True)


def weights_for(seed, weighted):
    return (
        np.random.default_rng(seed).choice([0, 0.5, 1, 3], N, p=[0.05, 0.3, 0.3, 0.35])
        if weighted
        else None
    )


@settings(max_examples=80)
@given(
    **cases,
    intercept=st.booleans(),
    penalised=st.booleans(),
    weighted=st.booleans(),
    n_targets=st.sampled_from([None, 1, 2]),
)
def test_least_squares(
    device, splitter, pipeline, dtype, seed, intercept, penalised, weighted, n_targets
):
    X, y = make_data(seed, n_targets=n_targets)
    final, grid = (ridge, {"alpha": [1e3, 1e-3, 2.0]}) if penalised else (least_squares, {})
    estimator = model(pipeline, final(fit_intercept=intercept))
    weights = weights_for(seed, weighted)
    if weighted and splitter == "leave one out":
        weights += 0.1  # a test set needs some weight
    assert_same_search(
        device, estimator, grid, X.astype(dtype), y, SPLITTERS[splitter], MSE, 1e-8, weights
    )


@given(**cases, intercept=st.booleans(), weighted=st.booleans(), n_classes=st.integers(2, 3))
def test_logistic(device, splitter, pipeline, dtype, seed, intercept, weighted, n_classes):
    X, y = make_data(seed, n_classes)
    estimator = model(pipeline, logistic(fit_intercept=intercept))
    weights = weights_for(seed, weighted)
    scoring = "neg_log_loss"
    if splitter == "leave one out":
        options = {"cv": LOO, "method": "predict_proba"}
        actual = gr.cross_val_predict(estimator, X.astype(dtype), y, device=device, **options)
        expected = refit(
            sk.cross_val_predict, estimator, X.astype(dtype).astype(float), y, **options
        )
        assert_allclose(actual, expected, atol=1e-6)
    else:
        assert_same_search(
            device,
            estimator,
            {"C": [3.0, 0.02]},
            X.astype(dtype),
            y,
            SPLITTERS[splitter],
            scoring,
            1e-5,
            weights,
        )


@given(
    **cases, n_classes=st.sampled_from([0, 2, 3]), weights=st.sampled_from(["uniform", "distance"])
)
def test_neighbours(device, splitter, pipeline, dtype, seed, n_classes, weights):
    X, y = make_data(seed, n_classes)
    kind, scoring = (KNeighborsClassifier, "accuracy") if n_classes else (KNeighborsRegressor, MSE)
    estimator = model(pipeline, kind(weights=weights, algorithm="kd_tree"))
    grid = {"n_neighbors": [7, 1, 4]}
    assert_same_search(
        device, estimator, grid, X.astype(dtype), y, SPLITTERS[splitter], scoring, 1e-9
    )


@pytest.mark.parametrize("cv", [5, LOO], ids=str)
@pytest.mark.parametrize("final", [least_squares(), ridge(0.5)], ids=["plain", "ridge"])
@pytest.mark.parametrize("scaler", [[], [StandardScaler()]], ids=["raw", "scaled"])
def test_a_grid_of_degrees(device, cv, final, scaler):
    estimator = make_pipeline(PolynomialFeatures(), *scaler, final)
    grid = {"polynomialfeatures__degree": [3, 0, 1, 2]}
    assert_same_search(device, estimator, grid, *make_data(1, p=2, n=30), cv, MSE, 1e-7)


def predictions(estimator, X, y, device, cv=4, **options):
    return gr.cross_val_predict(estimator, X, y, cv=cv, device=device, **options)


def awkward(kind):
    X, y = make_data(2, p=60 if kind.startswith("wide") else 4, n=24)
    if kind == "duplicated column":
        X[:, 3] = 2 * X[:, 0]
    elif kind == "constant in one training set":
        X[:, 3] = np.where(np.arange(24) < 3, X[:, 3], 0.1)
    elif kind == "dependent in one training set":
        X[6:, 3] = 100 * X[6:, 0]
    elif kind == "dummy in one row":
        X[:, 3] = np.arange(24) == 5
    elif kind == "wide with equal rows":
        X[7] = X[3]
    return X, y


AWKWARD = ["duplicated column", "constant in one training set", "dependent in one training set"]
AWKWARD += ["dummy in one row", "wide", "wide with equal rows"]


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("cv", [4, LOO], ids=str)
@pytest.mark.parametrize("pipeline", ["bare", "scaled"])
def test_deficient_designs_give_what_refitting_gives(device, kind, cv, pipeline):
    X, y = awkward(kind)
    for final in (least_squares(), least_squares(fit_intercept=False), ridge(0.01)):
        estimator = model(pipeline, final)
        expected = sk.cross_val_predict(estimator, X, y, cv=cv)
        assert_allclose(predictions(estimator, X, y, device, cv), expected, 1e-7, 1e-7)
    estimator, options = model(pipeline, logistic()), {"cv": cv, "method": "decision_function"}
    expected = refit(sk.cross_val_predict, estimator, X, np.arange(24) % 2, **options)
    assert_allclose(
        predictions(estimator, X, np.arange(24) % 2, device, **options), expected, 1e-5, 1e-5
    )


@pytest.mark.parametrize("cv", [3, LOO], ids=str)
def test_polynomials_that_training_leaves_open(device, cv):
    x, y = np.array([[2.0, 3, 5, 2, 3, 5, 2, 3, 4]]).T, np.sin(np.arange(9))
    for degree in (3, 9):
        estimator = make_pipeline(PolynomialFeatures(degree), least_squares())
        expected = sk.cross_val_predict(estimator, x, y, cv=cv)
        assert_allclose(predictions(estimator, x, y, device, cv), expected, 1e-6)


@pytest.fixture
def exact_solvers(monkeypatch):
    """Keep the routes' own fits, as a search does, where scikit-learn's solver would miss them."""
    monkeypatch.setattr(LinearModelRoute, "why_fit_differs", lambda *_: "")


@pytest.mark.usefixtures("exact_solvers")
@pytest.mark.parametrize("cv", [5, LOO], ids=str)
def test_hard_columns_cost_no_accuracy(device, cv):
    """The same model in a benign basis is the oracle; integers keep the change of basis exact."""
    rng = np.random.default_rng(3)
    benign = rng.integers(-1000, 1000, (60, 3)).astype(float)
    y = benign @ [0.001, 0.002, -0.003] + rng.normal(size=60)
    a, b, c = benign.T
    expected = sk.cross_val_predict(LinearRegression(), benign, y, cv=cv)
    for hard, tolerance in [
        (np.c_[a * 2.0**-100, b, c * 2.0**100], 1e-11),
        (np.c_[a + 1e12, b - 1e15, c], 1e-11),
        (np.c_[a, a + b * 2.0**-24, c], 1e-7),
        ((benign + 1e6).astype(np.float32), 1e-11),
    ]:
        assert_allclose(
            predictions(LinearRegression(), hard, y, device, cv), expected, atol=tolerance
        )
        options = {"cv": cv, "method": "predict_proba"}
        hard_fit, benign_fit = (
            predictions(logistic(np.inf), X, np.sin(9 * y) > 0, device, **options)
            for X in (hard, benign)
        )
        assert_allclose(hard_fit, benign_fit, atol=1e-6)


def test_ridge_over_many_magnitudes_of_scale_and_alpha(device):
    X, y = make_data(4)
    X, alphas = X * [1e-7, 1, 1e7], 10.0 ** np.arange(-16, 17, 4)

    def naive(alpha):
        errors = []
        for train, test in LOO.split(X):
            scale, mean = X[train].std(axis=0), X[train].mean(axis=0)
            stacked = np.r_[(X[train] - mean), np.sqrt(alpha) * np.eye(3)] / scale
            q, r = np.linalg.qr(stacked)
            slopes = np.linalg.solve(r, q[: N - 1].T @ (y[train] - y[train].mean())) / scale
            errors.append(y[test] - y[train].mean() - (X[test] - mean) @ slopes)
        return np.mean(np.square(errors))

    assert_allclose(gr.loocv(X, y, alpha=alphas, device=device).mse, list(map(naive, alphas)), 1e-9)


ROUTED = [
    make_pipeline(StandardScaler(), Ridge(5.0)),
    make_pipeline(PolynomialFeatures(2), LinearRegression()),
    make_pipeline(StandardScaler(), PolynomialFeatures(2), Ridge()),
    make_pipeline(StandardScaler(), KNeighborsRegressor()),
    make_pipeline(StandardScaler(), LogisticRegression()),
    LogisticRegression(C=np.inf),
]


@pytest.mark.usefixtures("exact_solvers")
@pytest.mark.parametrize("estimator", ROUTED, ids=range(len(ROUTED)))
@pytest.mark.parametrize("n_folds", [2, 4])
def test_held_out_rows_leave_no_trace_in_their_fit(device, estimator, n_folds):
    is_classifier = hasattr(estimator, "predict_proba")
    X, y = make_data(5, 2 * is_classifier, n=80)
    options = {
        "cv": sk.KFold(n_folds),
        "method": "decision_function" if is_classifier else "predict",
    }
    expected, size = predictions(estimator, X, y, device, **options), 80 // n_folds
    X[1:size] = 1e9 * np.random.default_rng(0).normal(1, 0.3, (size - 1, 3))
    y[:size] = 1 - y[:size] if is_classifier else 1e12
    assert_allclose(predictions(estimator, X, y, device, **options)[0], expected[0], 1e-7)


def test_many_folds_are_summed_in_halves(device, monkeypatch):
    monkeypatch.setattr(cross_products, "_MAX_FOLDS", 3)
    X, y = awkward("duplicated column")
    for estimator in (least_squares(), model("scaled", ridge())):
        assert_allclose(
            predictions(estimator, X, y, device, 11), sk.cross_val_predict(estimator, X, y, cv=11)
        )


def test_data_of_many_blocks(device):
    X, y = make_data(6, p=40, n=9000 if device == "cpu" else 1500)
    for estimator, target in [(Ridge(), y), (logistic(), y > 0), (KNeighborsRegressor(), y)]:
        method = "predict_proba" if target is not y else "predict"
        rows = slice(None) if device == "cpu" or target is not y else slice(700)
        arguments = (estimator, X[rows], target[rows])
        options = {"cv": SPLITTERS["shuffled"], "method": method}
        runs = [predictions(*arguments, device, n_jobs=n_jobs, **options) for n_jobs in (1, 3)]
        assert_allclose(runs[0], refit(sk.cross_val_predict, *arguments, **options), atol=1e-7)
        assert_allclose(*runs, atol=1e-12)


def test_weekly(device):
    weekly = dataset("ISLR", "Weekly")
    scores = gr.cross_val_score(
        LogisticRegression(C=np.inf),
        weekly[["Lag1", "Lag2"]],
        weekly.Direction,
        cv=LOO,
        device=device,
    )
    assert 1 - scores.mean() == pytest.approx(0.4499541, abs=1e-7)


@pytest.mark.parametrize("estimator", [LogisticRegression(), KNeighborsClassifier(1)], ids=str)
def test_folds_that_lack_a_class_share_one_label_map(device, estimator):
    X, y = np.arange(9.0)[:, None], np.repeat([0, 1, 2], 3)
    with pytest.warns(RuntimeWarning, match="lacks a class"):
        assert not gr.cross_val_score(estimator, X, y, cv=sk.KFold(3), device=device).any()
    options = {"cv": sk.KFold(3), "method": "predict_proba"}
    with pytest.warns(RuntimeWarning, match="lacks a class"):
        actual = predictions(estimator, X, y, device, **options)
    assert_allclose(actual, refit(sk.cross_val_predict, estimator, X, y, **options), atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("overlap", [False, True])
def test_separable_classes_give_finite_output_and_a_warning(device, n_classes, overlap):
    y = np.arange(30) % n_classes
    X = 10.0 * y[:, None] + np.random.default_rng(0).normal(size=(30, 1))
    if overlap:  # only a dummy separates a few rows
        X = np.c_[X % 1, (np.arange(30) < 15) & (y == 0)]
    with pytest.warns(ConvergenceWarning, match="separable"):
        actual = predictions(
            LogisticRegression(C=np.inf), X, y, device, 3, method="decision_function"
        )
    assert np.isfinite(actual).all()
    assert overlap or ((actual > 0 if n_classes == 2 else actual.argmax(axis=1)) == y).all()


def test_a_fold_with_one_class_is_reported(device):
    X, y = np.arange(12.0)[:, None], np.repeat([0, 1], [9, 3])
    options = {"cv": sk.KFold(4), "device": device}
    with pytest.warns(FitFailedWarning, match="(?s)1 fits failed.*only one class"):
        assert_array_equal(
            np.isnan(gr.cross_val_score(LogisticRegression(), X, y, **options)), [0, 0, 0, 1]
        )
    with pytest.raises(ValueError, match=r"Split 3.*only one class"):
        gr.cross_val_score(LogisticRegression(), X, y, error_score="raise", **options)


def naive_neighbours(X, y, k, cv):
    result = np.empty(len(y))
    for train, test in cv.split(X):
        distances = ((X[test, None] - X[train]) ** 2).sum(axis=2)
        result[test] = y[train][np.argsort(distances, axis=1, kind="stable")[:, :k]].mean(axis=1)
    return result


@pytest.mark.parametrize("cv", [sk.KFold(3), LOO], ids=str)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.1, 0), (1, 1e14)])
def test_ties_go_to_the_earlier_row_whatever_the_offset(device, cv, scale, offset):
    rng = np.random.default_rng(7)
    X = rng.integers(0, [60, 3], (1300 if device == "cpu" else 300, 2))
    y = rng.normal(size=len(X))
    actual = predictions(KNeighborsRegressor(9), X * scale + offset, y, device, cv)
    assert_allclose(actual, naive_neighbours(X, y, 9, cv), atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "cv", "shape"),
    [
        (Ridge(), 10, (100_000, 50)),
        (Ridge(), LOO, (100_000, 50)),
        (model("scaled", LogisticRegression()), 5, (100_000, 50)),
        (KNeighborsRegressor(), 2, (20_000, 300)),
    ],
    ids=str,
)
def test_memory_stays_under_one_copy_of_x(estimator, cv, shape):
    X = np.random.default_rng(0).normal(size=shape)
    arguments = {"scoring": MSE, "n_jobs": 2}
    gr.cross_val_score(estimator, X[:500], X[:500, 0] > X[::-1, 1][:500], cv=2, **arguments)
    tracemalloc.start()
    gr.cross_val_score(estimator, X, X[:, 0] > X[::-1, 1], cv=cv, **arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("decimals", [0, 9])
def test_a_tree_finds_the_neighbours_that_a_full_sort_does(device, decimals):
    rng = np.random.default_rng(0)
    X, y = (5 * rng.lognormal(size=(1100, 2))).round(decimals), rng.normal(size=1100)
    distances = ((X[:, None] - X) ** 2).sum(axis=2) + np.diag(np.full(1100, np.inf))
    expected = y[distances.argsort(kind="stable")[:, :20]].mean(axis=1)
    found = gr.cross_val_predict(KNeighborsRegressor(20), X, y, cv=sk.LeaveOneOut(), device=device)
    assert_allclose(found, expected)


@pytest.mark.skipif(not hasattr(LogisticRegression(), "alpha"), reason="needs scikit-learn 1.10")
def test_logistic_alpha_is_one_over_c():
    X = np.random.default_rng(0).normal(size=(80, 2))
    grid, y = {"alpha": [0.1, 10]}, X[:, 0] + np.sin(9 * X[:, 1]) > 0
    ours, theirs = (
        one.GridSearchCV(LogisticRegression(tol=1e-10), grid, scoring="neg_log_loss").fit(X, y)
        for one in (gr, sk)
    )
    assert ours.route_ == "logistic"
    assert_allclose(*(one.cv_results_["mean_test_score"] for one in (ours, theirs)), 1e-5)


@pytest.mark.parametrize("pipeline", ["bare", "scaled"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_far_more_columns_than_rows(device, pipeline, intercept, n_classes):
    X, y = make_data(0, n_classes, p=1500 if n_classes else 9000, n=30)
    final = (logistic if n_classes else ridge)(50.0, fit_intercept=intercept)
    estimator, method = model(pipeline, final), "predict_proba" if n_classes else "predict"
    params = {"sample_weight": np.arange(30) % 4} if pipeline == "bare" else {}
    options = {"cv": 3, "method": method, "params": params}
    assert_allclose(
        gr.cross_val_predict(estimator, X, y, device=device, **options),
        refit(sk.cross_val_predict, estimator, X, y, **options),
        atol=1e-6,
    )


@pytest.mark.parametrize("size", [1e2, 1e12])
def test_an_extreme_held_out_row_does_not_blur_a_wide_fit(device, size):
    X, y = make_data(0, p=200, n=20)
    X[0] *= size
    expected = ridge().fit(X[10:], y[10:]).predict(X[:10])
    assert_allclose(gr.cross_val_predict(ridge(), X, y, cv=2, device=device)[:10], expected, 1e-8)


def test_a_factor_large_enough_to_be_inverted_by_halves(device):
    X, y = make_data(0, p=150, n=400)
    assert_allclose(
        gr.cross_val_predict(ridge(), X, y, device=device),
        sk.cross_val_predict(ridge(), X, y),
        atol=1e-9,
    )


def test_a_new_linear_route_inherits_no_shortcut_that_needs_an_l2_penalty(monkeypatch):
    class LassoRoute(LinearModelRoute):
        name, estimators, _targets = "lasso", {Lasso: {"alpha", "tol"}}, None

        @classmethod
        def candidate(cls, model, steps):
            return Candidate(cls, steps, model.alpha, intercept=True)

        def _fit(self, design, rows, candidates, consumer):
            model = Lasso(candidates[0].strength, tol=1e-9)
            model.fit(design.shifted_features(rows), self.data.y[rows, 0])
            coefficients = np.r_[model.intercept_, model.coef_][None, None]
            return LinearModels(design, coefficients, np.zeros(1), np.zeros(1))

        def _fit_together(self, folds, products):
            raise AssertionError("the folds cannot share a design before a scaler, or a wide one")

        _set_attributes = None

    monkeypatch.setattr(routes, "ROUTES", [LassoRoute])
    rng, lasso = np.random.default_rng(0), Lasso(0.3, tol=1e-9)
    for estimator, p in [(lasso, 90), (make_pipeline(StandardScaler(), lasso), 5)]:
        X = rng.normal(size=(30, p)) * rng.uniform(1, 3, p)
        y = X[:, 0] + rng.normal(size=30)
        search = gr.GridSearchCV(estimator, {}, refit=False).fit(X, y)
        assert search.route_ == "lasso"
        assert_allclose(search.best_score_, sk.cross_val_score(estimator, X, y).mean(), 1e-6)


def test_a_new_route_changes_nothing_that_it_does_not_declare(monkeypatch):
    class Refusing(routes.Route):
        estimators = {Ridge: {"alpha"}, linear_model.RidgeClassifier: set()}  # noqa: RUF012

        @classmethod
        def candidate(cls, model, steps):
            raise routes.NoRouteError("never")

    class Elsewhere(Refusing):
        estimators, flexibility = {Lasso: set()}, {"alpha": 1}

    X = np.random.default_rng(0).normal(size=(40, 3))
    search = gr.GridSearchCV(Ridge(), {"alpha": [0.1, 0.2, 0.3]})
    expected = search.fit(X[:, 1:], X[:, 0]).one_se_params_
    monkeypatch.setattr(routes, "ROUTES", listed := [Refusing, *routes.ROUTES, Elsewhere])
    monkeypatch.setattr("gpuresample._cv.scoring.results.ROUTES", listed)
    assert search.fit(X[:, 1:], X[:, 0]).one_se_params_ == expected == {"alpha": 0.3}
    assert search.route_ == "least squares"
    assert (
        "decision function"
        in gr.GridSearchCV(linear_model.RidgeClassifier(), {}).fit(X, X[:, 0] > 0).route_
    )
