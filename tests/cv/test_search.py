"""Scores, results and the refit route."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UndefinedMetricWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import gpuresample as gr

from ..emulator import is_emulated
from ..helpers import dataset
from ..optional import pd, pl
from .oracle import GROUPS, SPLITTERS, N, logistic, make_data, refit

X, Y = make_data(0)
LABELS = np.array(["no", "yes", "maybe"])
X2, Y2 = make_data(1, 2)
X3, Y3 = make_data(1, 3)
MSE, LOO = "neg_mean_squared_error", sk.LeaveOneOut()
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, N)

REGRESSION = [MSE, "neg_root_mean_squared_error", "neg_mean_absolute_error", "r2"]
CLASSES = ["accuracy", "neg_log_loss", "f1_macro", "roc_auc_ovr"]


@pytest.mark.parametrize(
    ("estimator", "data", "names"),
    [
        (Ridge(), (X, Y), [*REGRESSION, "neg_median_absolute_error"]),
        (Ridge(), make_data(0, n_targets=2), REGRESSION),
        (logistic(), (X2, LABELS[Y2]), [*CLASSES, "roc_auc"]),
        (logistic(), (X3, LABELS[Y3]), CLASSES),
        (KNeighborsClassifier(), (X2, Y2), [*CLASSES, "roc_auc", "average_precision"]),
        (DecisionTreeClassifier(max_depth=2, random_state=0), (X3, Y3), CLASSES),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_fold_training_and_pooled_scores(device, estimator, data, names, weighted):
    weighted &= not isinstance(estimator, KNeighborsClassifier)
    params = {"sample_weight": WEIGHTS} if weighted else {}
    options = {"scoring": names, "refit": names[0], "cv": 3, "return_train_score": True}
    ours = gr.GridSearchCV(estimator, {}, device=device, **options).fit(*data, **params)
    theirs = refit(sk.GridSearchCV(estimator, {}, **options).fit, *data, **params)
    assert ours.cv_results_.keys() > theirs.cv_results_.keys()
    assert ours.scorer_.keys() == theirs.scorer_.keys()
    assert ours.score(*data) == pytest.approx(theirs.score(*data))
    for name in names:
        for key in (f"split1_test_{name}", f"mean_train_{name}", f"std_test_{name}"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], 1e-6, err_msg=key)
        scorer = metrics.get_scorer(name)
        method = next(m for m in np.atleast_1d(scorer._response_method) if hasattr(estimator, m))
        pooled = refit(sk.cross_val_predict, estimator, *data, cv=3, method=method, params=params)
        if method == "predict_proba" and pooled.shape[1] == 2:
            pooled = pooled[:, 1]
        expected = scorer._sign * scorer._score_func(data[1], pooled, **scorer._kwargs, **params)
        assert_allclose(ours.cv_results_[f"pooled_test_{name}"], expected, 1e-6, err_msg=name)


class Subclass(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("estimator", "data", "options", "reason"),
    [
        (Subclass(), (X, Y), {}, "Subclass"),
        (Ridge(positive=True), (X, Y), {}, "positive=True"),
        (Ridge(np.array([1.0, 9.0])), make_data(0, n_targets=2), {}, "alpha="),
        (LogisticRegression(class_weight={0: 0}), (X2, Y2), {}, "no positive weight"),
        (LogisticRegression(solver="liblinear"), (X2, Y2), {}, "liblinear"),
        (
            LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0),
            (X2, Y2),
            {},
            "l1_ratio",
        ),
        (KNeighborsRegressor(p=1), (X, Y), {}, "p=1"),
        (KNeighborsClassifier(), (X, np.c_[Y2, 1 - Y2]), {}, "several columns"),
        (make_pipeline(PCA(2), Ridge()), (X, Y), {}, "PCA"),
        (Ridge(), (sparse.coo_matrix(X), Y), {}, "sparse"),
        (Ridge(), (X, Y), {"scoring": lambda model, X, y: model.coef_[0]}, "needs the fitted"),
        (SVC(kernel="precomputed"), (X2 @ X2.T, Y2), {}, "SVC"),
        (KMeans(2, random_state=0), (X,), {}, "KMeans"),
        (SGDRegressor(random_state=0), (X.tolist(), Y), {"cv": SPLITTERS["validation set"]}, "SGD"),
    ],
)
@pytest.mark.filterwarnings("ignore:l1_ratio parameter is only used")  # scikit-learn before 1.8
def test_anything_else_is_refitted_with_scikit_learns_result(
    device, estimator, data, options, reason
):
    expected = sk.cross_val_score(estimator, *data, **options)
    assert_array_equal(gr.cross_val_score(estimator, *data, device=device, **options), expected)
    search = gr.GridSearchCV(estimator, {}, device=device, **options).fit(*data)
    assert search.route_.startswith("refit: ")
    assert reason in search.route_
    assert search.best_score_ == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
@pytest.mark.parametrize(
    "estimator", [logistic(), logistic(class_weight="balanced")], ids=["route", "refit"]
)
@pytest.mark.parametrize("data", [(X2, LABELS[Y2]), (X3, Y3 * 5.0)], ids=["two", "three"])
def test_each_method_predicts_in_row_order(device, method, estimator, data):
    options = {"cv": sk.GroupKFold(3), "groups": GROUPS, "method": method}
    actual = gr.cross_val_predict(estimator, *data, device=device, **options)
    expected = refit(sk.cross_val_predict, estimator, *data, **options)
    if method == "predict":
        assert_array_equal(actual, expected, strict=True)
    else:
        assert_allclose(actual, expected, atol=1e-6, strict=True)


def test_refits_in_workers_and_of_several_label_columns():
    tree, labels = DecisionTreeClassifier(random_state=0), np.c_[Y2, Y3]
    actual = gr.cross_val_predict(tree, X, labels, method="predict_proba", n_jobs=2)
    for ours, theirs in zip(
        actual, sk.cross_val_predict(tree, X, labels, method="predict_proba"), strict=True
    ):
        assert_array_equal(ours, theirs)


def test_a_mixed_grid_with_a_failing_candidate(device):
    grid = [{"alpha": [1.0, -1.0]}, {"positive": [True]}]
    with pytest.warns(FitFailedWarning, match="(?s)5 fits failed out of a total of 15.*alpha"):
        search = gr.GridSearchCV(Ridge(), grid, device=device).fit(X, Y)
    theirs = refit(sk.GridSearchCV(Ridge(), grid).fit, X, Y)
    assert search.route_.startswith("least squares; refit: ")
    assert_allclose(search.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    for key in ("rank_test_score", "param_alpha", "param_positive"):
        assert search.cv_results_[key].tolist() == theirs.cv_results_[key].tolist()
    assert np.isnan(search.cv_results_["pooled_test_score"][1])
    with pytest.raises(ValueError, match="All the 5 fits failed"):
        gr.cross_val_score(Ridge(-1.0), X, Y)


def auto_search(device, cv, **options):
    auto = dataset("ISLR", "Auto")
    estimator = make_pipeline(PolynomialFeatures(), LinearRegression())
    grid = {"polynomialfeatures__degree": range(1, 11)}
    search = gr.GridSearchCV(estimator, grid, cv=cv, scoring=MSE, device=device, **options)
    with pytest.warns(ConvergenceWarning, match="StandardScaler"):
        return search.fit(auto[["horsepower"]], auto.mpg), auto


def test_the_best_estimator_predicts_as_the_model_that_was_scored(device):
    search, auto = auto_search(device, LOO)
    assert search.cv_results_["mean_test_score"][4] == pytest.approx(-19.033214, abs=1e-6)
    assert list(search.best_params_.values()) == [7]
    assert list(search.one_se_params_.values()) == [2]
    expected = np.polynomial.Polynomial.fit(auto.horsepower, auto.mpg, 7)(auto.horsepower)
    restored = pickle.loads(pickle.dumps(search))
    assert_allclose(restored.predict(auto[["horsepower"]]), expected, 1e-8)
    assert len(search.best_estimator_) == 2
    assert search.feature_names_in_.tolist() == ["horsepower"]

    years = np.arange(1990, 2020)
    y = np.sin(years / 3)
    with pytest.warns(ConvergenceWarning):
        search.set_params(param_grid={"polynomialfeatures__degree": [6]}).fit(years[:, None], y)
    assert_allclose(
        search.predict(years[:, None]), np.polynomial.Polynomial.fit(years, y, 6)(years)
    )
    assert not hasattr(search, "feature_names_in_")


def test_standard_errors_are_within_repeats(device):
    cv = sk.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0)
    search, _auto = auto_search(device, list(cv.split(np.empty(392))))
    scores = np.array([search.cv_results_[f"split{i}_test_score"] for i in range(15)])
    expected = np.mean(
        [run.std(axis=0, ddof=1) / np.sqrt(5) for run in np.split(scores, 3)], axis=0
    )
    assert_allclose(search.to_frame().sem_test_score, expected)
    single, _ = auto_search(device, sk.ShuffleSplit(1, random_state=0))
    assert np.isnan(single.cv_results_["sem_test_score"]).all()
    assert not hasattr(single, "one_se_params_")


@pytest.mark.parametrize(
    ("estimator", "name", "values", "simplest", "complexity"),
    [
        (Ridge(), "alpha", [0.01, 0.1, 1.0], 1.0, None),
        (Ridge(), "alpha", [0.01, 0.1, 1.0], 0.01, lambda params: params["alpha"]),
        (LogisticRegression(), "C", [50, 100, 20], 20, None),
        (KNeighborsClassifier(), "n_neighbors", [13, 15, 11], 15, None),
    ],
)
def test_the_one_standard_error_choice(estimator, name, values, simplest, complexity):
    search = gr.GridSearchCV(estimator, {name: values}, complexity=complexity).fit(X2, Y2)
    assert search.one_se_params_ == {name: simplest}


def test_an_unknown_order_of_simplicity_is_an_error():
    search = gr.GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2]}).fit(X2, Y2)
    with pytest.raises(AttributeError, match="Pass `complexity`"):
        _ = search.one_se_params_


def test_undefined_fold_scores(device):
    x, y = np.arange(5)[:, None], [1, 3, 2, 5, 4]
    search = gr.GridSearchCV(Ridge(), {"alpha": [100, 0]}, cv=LOO, device=device).fit(x, y)
    assert (search.best_params_, search.best_score_) == (
        {"alpha": 0},
        pytest.approx(0.094260, abs=1e-6),
    )
    with pytest.warns(UndefinedMetricWarning, match="pooled"):
        assert np.isnan(gr.cross_val_score(Ridge(), x, y, cv=LOO, device=device)).all()
    with pytest.raises(ValueError, match=r"AUC is undefined.*stratified"):
        gr.GridSearchCV(LogisticRegression(), {}, cv=LOO, scoring="roc_auc", device=device).fit(
            X2, Y2
        )


def test_a_search_nests(device):
    grid = {"alpha": [0.1, 10.0, 100.0]}
    expected = sk.cross_val_score(sk.GridSearchCV(Ridge(), grid, cv=3), X, Y)
    assert_allclose(
        gr.cross_val_score(gr.GridSearchCV(Ridge(), grid, cv=3), X, Y, device=device), expected
    )


def test_device_input(emulated):
    data = emulated.from_host(X), emulated.from_host(Y)
    for estimator in (Ridge(), Subclass(), gr.GridSearchCV(Ridge(), {"alpha": [1, 2]})):
        for function in (gr.cross_val_score, gr.cross_val_predict):
            result = function(estimator, *data)
            assert is_emulated(result)
            assert_allclose(emulated.to_host(result), function(estimator, X, Y))


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = (
            Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        )
        options = {"cv": sk.GroupKFold(3), "params": {"sample_weight": WEIGHTS, "groups": GROUPS}}
        expected = sk.cross_val_score(estimator, X, Y, **options)
        assert_allclose(gr.cross_val_score(estimator, X, Y, **options), expected)


INTEGERS = np.random.default_rng(0).integers(0, 100, (N, 3))
FORMS = {
    "lists": (INTEGERS.tolist(), Y2.tolist()),
    "bytes": (INTEGERS.astype(np.uint8), Y2.astype(bool)),
    "Fortran": (np.asfortranarray(INTEGERS, float), np.repeat(Y2, 2)[::2]),
    "read-only": (np.broadcast_to(INTEGERS * 1.0, (N, 3)), np.broadcast_to(Y2 * 1.0, N)),
    "nullable": (
        pd.DataFrame(INTEGERS, dtype="Int64", index=range(N, 0, -1)),
        pd.Series(Y2, dtype="boolean"),
    ),
    "polars": (pl.DataFrame(INTEGERS), pl.Series(Y2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_scores(device, form):
    for estimator in (
        Ridge(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        KNeighborsClassifier(),
    ):
        actual = gr.GridSearchCV(estimator, {}, device=device).fit(*FORMS[form]).best_score_
        assert actual == pytest.approx(gr.cross_val_score(estimator, INTEGERS * 1.0, Y2).mean())


@pytest.mark.parametrize(
    ("estimator", "changes", "message"),
    [
        (Ridge(), {"cv": N + 1}, "greater than the number of samples"),
        (Ridge(), {"X": np.where(X > 3, np.nan, X)}, "`X` contains NaN"),
        (Ridge(), {"y": Y2 * np.nan}, "`y` contains NaN"),
        (Ridge(), {"y": Y[1:]}, "`X` has 48 rows"),
        (Ridge(), {"y": None}, "`y` is None"),
        (Ridge(), {"X": Y}, "Reshape"),
        (Ridge(), {"cv": sk.GroupKFold(), "groups": [1, 2]}, "`groups` has shape"),
        (Ridge(), {"cv": [([0, 1], [N])]}, "positions below 48"),
        (Ridge(), {"cv": [([], [1])]}, "no training rows"),
        (Ridge(), {"cv": iter([])}, "no splits"),
        (Ridge(), {"scoring": "best"}, "scoring"),
        (Ridge(), {"scoring": ["r2"]}, "cross_validate"),
        (Ridge, {}, "instance"),
        (LogisticRegression(), {"y": np.ones(N)}, "only one class"),
        (LogisticRegression(), {"y": Y}, "continuous"),
        (LogisticRegression(), {"y": [None, *LABELS[Y2][1:]], "cv": sk.KFold()}, "missing labels"),
        (KNeighborsRegressor(40), {}, "`n_neighbors` is 40.*only 38 rows"),
        (make_pipeline(PolynomialFeatures(9), Ridge()), {"X": np.ones((N, 99))}, "GB.*degree"),
        (make_pipeline(PolynomialFeatures(9), logistic()), {"X": np.ones((N, 99))}, "GB.*degree"),
    ],
)
def test_bad_input(device, estimator, changes, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        gr.cross_val_score(estimator, **({"X": X, "y": Y2, "device": device} | changes))


def test_predictions_need_a_partition():
    with pytest.raises(ValueError, match="exactly once"):
        gr.cross_val_predict(Ridge(), X, Y, cv=sk.TimeSeriesSplit())


def test_one_candidate_that_cannot_be_scored_does_not_change_the_others():
    for estimator, data, scoring in [
        (KNeighborsRegressor(p=1), (X, Y), "r2"),
        (KNeighborsClassifier(p=1), (X2, Y2), "roc_auc"),
    ]:
        ours, theirs = (
            refit(
                library.GridSearchCV(estimator, {"n_neighbors": [5, 400]}, scoring=scoring).fit,
                *data,
            )
            for library in (gr, sk)
        )
        assert ours.best_score_ == theirs.best_score_


def test_simplicity_is_read_from_whole_steps():
    pipeline = make_pipeline(PolynomialFeatures(), Ridge())
    steps = [PolynomialFeatures(2), "passthrough"]
    search = gr.GridSearchCV(pipeline, {"polynomialfeatures": steps}).fit(X, Y + X[:, 0])
    assert search.one_se_params_ == {"polynomialfeatures": "passthrough"}


def test_groups_in_params_reach_the_estimator():
    options = {"groups": GROUPS, "cv": sk.GroupKFold(3), "params": {"groups": GROUPS}}
    ours, theirs = (
        library.cross_val_score(
            library.GridSearchCV(Ridge(), {"alpha": [1, 99]}, cv=sk.GroupKFold(3)), X, Y, **options
        )
        for library in (gr, sk)
    )
    assert_allclose(ours, theirs)


def test_a_pipeline_subclass_keeps_its_own_score():
    class Scored(Pipeline):
        def score(self, X, y):
            return 7.0

    assert (gr.cross_val_score(Scored([("model", Ridge())]), X, Y) == 7).all()


def test_the_best_neighbours_survive_an_offset():
    wide, y = make_data(0, 2, p=20, n=200)
    near, far = (
        gr.GridSearchCV(KNeighborsClassifier(), {}).fit(wide + shift, y) for shift in (0, 1e9)
    )
    assert_array_equal(far.predict(wide + 1e9 + 0.25), near.predict(wide + 0.25))


def test_data_that_only_a_refit_can_read():
    frame = pd.DataFrame({"x": X[:, 0], "k": pd.Categorical(Y3)})
    assert_array_equal(gr.cross_val_score(Ridge(), frame, Y), sk.cross_val_score(Ridge(), frame, Y))
    grid = {"simpleimputer": ["passthrough", SimpleImputer()]}
    with pytest.warns(FitFailedWarning):
        search = gr.GridSearchCV(make_pipeline(SimpleImputer(), Ridge()), grid).fit(
            np.where(X > 3, np.nan, X), Y
        )
    assert search.best_index_ == 1


def test_huge_logistic_fits_run_on_threads_and_keep_the_warning_filters(monkeypatch):
    monkeypatch.setattr("gpuresample._cv.routes.linear.logistic._MAX_PARAMETERS", 300)
    wide, y = make_data(0, 2, p=310, n=320)
    estimator, filters = LogisticRegression(C=0.01), list(warnings.filters)
    options = {"cv": 20, "scoring": "neg_log_loss"}
    scores = gr.cross_val_score(estimator, wide, y, n_jobs=3, **options)
    assert warnings.filters == filters
    assert_allclose(scores, sk.cross_val_score(estimator, wide, y, **options), 1e-6)


def test_a_search_holds_neither_all_predictions_nor_all_features():
    tall = np.random.default_rng(0).normal(size=(200_000, 20))
    for estimator, grid in [
        (Ridge(), {"alpha": np.logspace(0, 4, 30)}),
        (make_pipeline(PolynomialFeatures(2), StandardScaler(), Ridge()), {}),
    ]:
        tracemalloc.start()
        gr.GridSearchCV(estimator, grid, cv=10 if grid else 2, n_jobs=2).fit(tall, tall[::-1, 0])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < tall.nbytes
