"""`cross_validate`, `RandomizedSearchCV`, searches over forests, and refits on all cores."""

import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import loguniform
from sklearn import model_selection as sk
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr
from gpuresample._cv.refit import workers
from gpuresample._forest import training
from gpuresample._forest.grow.grower import Grower

from .oracle import SPLITTERS, make_data

X, Y = make_data(0)


@pytest.mark.parametrize("estimator", [Ridge(), DecisionTreeRegressor(random_state=0)])
@pytest.mark.parametrize(
    "scoring",
    [None, ["r2", "neg_max_error"], {"own": "r2"}, lambda model, X, y: {"n": len(X), "m": 1}],
)
@pytest.mark.parametrize("returns_estimator", [False, True])
def test_cross_validate_equals_scikit_learns(device, estimator, scoring, returns_estimator):
    options = {"cv": SPLITTERS["validation set"], "scoring": scoring, "return_indices": True}
    options |= {"return_train_score": True, "return_estimator": returns_estimator}
    ours = gr.cross_validate(estimator, X, Y, device=device, **options)
    theirs = sk.cross_validate(estimator, X, Y, **options)
    assert list(ours) == list(theirs)
    for name in theirs:
        if name.startswith(("test", "train")):
            assert_allclose(ours[name], theirs[name], atol=1e-12)
    for part in ("train", "test"):
        assert_array_equal(ours["indices"][part], theirs["indices"][part])
    for one, other in zip(ours.get("estimator", ()), theirs.get("estimator", ()), strict=True):
        assert_allclose(one.predict(X), other.predict(X))
    assert ours["fit_time"].shape == ours["score_time"].shape == (2,)


def test_a_randomized_search_equals_scikit_learns(device):
    arguments, options = (Ridge(), {"alpha": loguniform(0.1, 99)}), {"n_iter": 7, "random_state": 0}
    ours = gr.RandomizedSearchCV(*arguments, device=device, **options).fit(X, Y)
    theirs = sk.RandomizedSearchCV(*arguments, **options).fit(X, Y)
    assert (ours.route_, ours.best_params_) == ("least squares", theirs.best_params_)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.one_se_params_["alpha"] >= ours.best_params_["alpha"]
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("seed", [0, None])
def test_a_search_over_forests_bins_once_and_grows_each_tree_once(device, monkeypatch, seed):
    grown, binned, grow, bin_features = [], [], Grower.grow, training.bin_features
    monkeypatch.setattr(Grower, "grow", lambda *a: grown.extend(a[2]) or grow(*a))
    monkeypatch.setattr(training, "bin_features", lambda *a: binned.append(1) or bin_features(*a))
    model = make_pipeline(StandardScaler(), gr.RandomForestRegressor(random_state=seed))
    grid = {"n_estimators": [5, 2, 3], "min_samples_leaf": [1, 4]}
    grid = {f"randomforestregressor__{name}": values for name, values in grid.items()}
    ours = gr.GridSearchCV(model, grid, cv=2, refit=False, device=device).fit(X, Y).cv_results_
    assert (len(binned), len(grown)) == (2, 2 * 2 * 5)
    if seed is not None:
        theirs = sk.GridSearchCV(model, grid, cv=2).fit(X, Y).cv_results_
        assert_array_equal(ours["mean_test_score"], theirs["mean_test_score"])


def test_forests_share_nothing_if_their_data_differ():
    shift = FunctionTransformer(lambda X, by: np.round(X * by), kw_args={"by": 1})
    model = make_pipeline(shift, gr.RandomForestRegressor(random_state=0))
    grid = {"functiontransformer__kw_args": [{"by": 1}, {"by": 9}]}
    grid |= {"randomforestregressor__n_estimators": [2, 3]}
    ours, theirs = (kind.GridSearchCV(model, grid).fit(X, Y).cv_results_ for kind in (gr, sk))
    assert_array_equal(ours["mean_test_score"], theirs["mean_test_score"])


@pytest.fixture
def spread(monkeypatch):
    """Make every fit seem long enough, and list where the later ones were sent."""
    used, on_threads, by_joblib = [], workers._on_threads, workers._by_joblib
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("gpuresample._runtime.threads._usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "_THREADED_FIT", -1)
    monkeypatch.setattr(workers, "_BUSY", np.inf)
    monkeypatch.setattr(workers, "_on_threads", lambda *a: used.append("threads") or on_threads(*a))
    monkeypatch.setattr(workers, "_by_joblib", lambda *a: used.append(a[3]) or by_joblib(*a))
    return used


@pytest.mark.parametrize(("patience", "where"), [(np.inf, "threads"), (-1, 2)])
def test_refits_that_spread_keep_their_scores_and_warnings(spread, monkeypatch, patience, where):
    monkeypatch.setattr(workers, "_PROCESSES", patience)
    search = SGDRegressor(random_state=0), {"max_iter": [1000, 2]}
    with pytest.warns(ConvergenceWarning):
        ours = gr.GridSearchCV(*search, refit=False).fit(X, Y).cv_results_
    with pytest.warns(ConvergenceWarning):
        theirs = sk.GridSearchCV(*search, refit=False).fit(X, Y).cv_results_
    assert spread == [where]
    assert_array_equal(ours["mean_test_score"], theirs["mean_test_score"])


def test_users_code_and_a_seeded_global_stream_stay_in_order(spread):
    callers = set()
    note = FunctionTransformer(lambda X: callers.add((os.getpid(), threading.get_ident())) or X)
    gr.cross_val_score(make_pipeline(note, Ridge()), X, Y)
    assert callers == {(os.getpid(), threading.get_ident())}
    scores = []
    for library in (gr, sk):
        np.random.seed(0)  # noqa: NPY002
        scores.append(library.cross_val_score(DecisionTreeRegressor(splitter="random"), X, Y))
    assert_array_equal(*scores)
    assert spread == [None, None]


class OnlyArray:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


def test_inputs_that_only_define_array():
    groups = np.arange(len(Y)) % 30
    for run in [
        lambda X, y, groups: gr.cross_val_score(Ridge(), X, y, groups=groups, cv=sk.GroupKFold()),
        lambda X, y, _: gr.cross_val_predict(DecisionTreeRegressor(random_state=0), X, y),
        lambda X, y, groups: gr.bootstrap_score(Ridge(), X, y, groups=groups, rng=0).score,
        lambda X, y, g: gr.RandomForestRegressor(3, random_state=0).fit(X, y, groups=g).predict(X),
        lambda _, y, groups: gr.permutation_test((y, groups), "t", rng=0).statistic,
    ]:
        assert_array_equal(run(*map(OnlyArray, (X, Y, groups))), run(X, Y, groups))


def test_sparse_parameters_of_any_format_are_split_by_rows():
    class Offset(Ridge):
        def fit(self, X, y, offset):
            return super().fit(X, y - offset.toarray()[:, 0])

    offset = sparse.coo_matrix(X[:, :1])
    ours, theirs = (
        one.cross_val_score(Offset(), X, Y, params={"offset": offset}) for one in (gr, sk)
    )
    assert_array_equal(ours, theirs)


def test_multilabel_probabilities_take_any_two_labels():
    model, y = OneVsRestClassifier(LogisticRegression()), np.where(X[:, :2] > X[0, :2], "yes", "no")
    assert_allclose(
        *(one.cross_val_predict(model, X, y, method="predict_proba") for one in (gr, sk))
    )


def test_a_score_must_be_a_number():
    with pytest.raises(ValueError, match="must return a number"):
        gr.cross_val_score(Ridge(), X, Y, scoring=lambda model, X, y: y)
