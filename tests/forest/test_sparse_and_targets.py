"""Sparse X gives the trees of dense X, and several targets share trees."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr
from gpuresample._forest.grow import binning

from ..optional import given, pd, settings, st

Classifier, Regressor = gr.RandomForestClassifier, gr.RandomForestRegressor


def sparse_data(seed, n=60, p=12, has_missing=False):
    """Columns that are empty, rare, common and full; of few or many values, of either sign."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < np.resize([0.3, 0.05, 0, 1, 0.9], p))
    X[:, 1::2] = np.round(2 * X[:, 1::2])
    y = X[:, 0] + X[:, 3] + rng.normal(size=n)
    X[rng.random((n, p)) < 0.05 * has_missing] = np.nan
    return X, y


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr(binning, "_DENSE_ENOUGH", 2)
    monkeypatch.setattr(binning, "_NARROW", 3)


def assert_same_trees(first, second):
    for name in ("_nodes", "_shares", "_leaf_sizes", "_importance_sums", "_checksum"):
        assert_array_equal(getattr(first, name), getattr(second, name), name)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    task=st.sampled_from(["numbers", "several", "two", "five", "entropy"]),
    has_missing=st.booleans(),
    max_features=st.sampled_from([1, 4, None]),
    bootstrap=st.booleans(),
)
def test_sparse_data_give_the_same_trees(
    device, always_sparse, seed, task, has_missing, max_features, bootstrap
):
    n = 700 if device == "cpu" else 40  # enough for more values than slots
    X, y = sparse_data(seed, n, has_missing=has_missing)
    kind, y = {
        "numbers": (Regressor(), y),
        "several": (Regressor(), np.c_[y, y**2]),
        "two": (Classifier(), y > 0),
        "five": (Classifier(), np.digitize(y, [-2, -1, 0, 1])),
        "entropy": (Classifier(criterion="entropy"), np.digitize(y, [-1, 1])),
    }[task]
    options = {"max_features": max_features, "bootstrap": bootstrap, "random_state": seed}
    kind.set_params(n_estimators=2, device=device, **options)
    weights = np.arange(n) % 3 + 1 if seed % 2 else None
    dense, ours = (
        pickle.loads(pickle.dumps(kind)).fit(x, y, weights) for x in (X, sparse.csr_array(X))
    )
    assert_same_trees(ours, dense)
    assert_array_equal(ours.predict(sparse.csc_matrix(X)), dense.predict(X))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("p", [5, 400])
def test_any_sparse_form_is_read_and_left_as_it_is(form, p):
    rng = np.random.default_rng(0)
    cells = (
        rng.integers(3, size=600, dtype="int8"),
        (rng.integers(90, size=600), rng.integers(p, size=600)),
    )
    X = sparse.coo_array(cells, (99, p)).asformat(form)  # with zeros, repeats and empty rows
    before, y = pickle.dumps(X), rng.normal(size=99)
    ours = Regressor(3, random_state=0).fit(X, y)
    assert pickle.dumps(X) == before
    assert_same_trees(ours, Regressor(3, random_state=0).fit(X.toarray(), y))


def test_the_toolkit_gives_the_same_for_sparse_data(device, always_sparse):
    X, y = sparse_data(0, 40, has_missing=True)
    forest = Regressor(12, random_state=0, device=device).fit(sparse.csr_array(X), y)
    for tool in (
        lambda x: gr.oob_curve(forest, x, y).error,
        lambda x: gr.oob_importance(forest, x, y).importances,
        lambda x: gr.proximity(forest, x, x[:3]),
        lambda x: gr.outlier_scores(forest, x, y),
        lambda x: gr.predict_quantiles(forest, x, y, x[:3], 0.3),
        lambda x: gr.tune_max_features(forest, x, y, candidates=[2]).error,
    ):
        assert_array_equal(tool(sparse.csr_array(X)), tool(X))


def test_memory_follows_the_cells_and_not_the_shape():
    rng, shape = np.random.default_rng(0), (2000, 500_000)  # 8 GB if dense
    X = sparse.csr_array((rng.random(20_000), rng.integers(shape, size=(20_000, 2)).T), shape)
    y, forest = np.arange(2000) % 2, Classifier(2, n_jobs=1, random_state=0)
    forest.fit(X[:9], y[:9]).predict(X[:9])
    tracemalloc.start()
    assert forest.fit(X, y).score(X, y) > 0.7
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_text_and_one_hot_pipelines_run_through_the_toolkit():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    texts = [" ".join([*(f"w{i}" for i in rng.integers(900, size=9)), "good" * one]) for one in y]
    model = make_pipeline(TfidfVectorizer(), Classifier(30, random_state=0)).fit(texts, y)
    assert model.predict(["w1 good", "w1"]).tolist() == [1, 0]
    assert gr.oob_importance(model, texts, y).to_frame()["importances_mean"].idxmax() == "good"
    levels = np.c_[y, rng.integers(50, size=300)]
    search = gr.GridSearchCV(
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), Classifier(9, random_state=0)), {}
    )
    assert gr.oob_curve(search.fit(levels, y), levels, y).error[-1] < 0.1


def test_what_sparse_data_cannot_do_is_refused():
    X, y = sparse.csr_array(np.eye(4)), np.arange(4)
    with pytest.raises(TypeError, match="no categories"):
        Regressor(categorical_features=[0]).fit(X, y)
    with pytest.raises(ValueError, match="infinity"):
        Regressor().fit(X * np.inf, y)
    with pytest.raises(TypeError, match="dense"):
        gr.ProximityImputer().fit(X)
    X.indices[-1] = 9
    with pytest.raises(ValueError, match=r"indices|index values"):
        Regressor().fit(X, y)


@settings(max_examples=12)
@given(seed=st.integers(0, 1000), n_targets=st.sampled_from([2, 3, 17]), weighted=st.booleans())
def test_several_targets_give_scikit_learns_tree(device, seed, n_targets, weighted):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 3)).astype(np.float32)
    y = X @ rng.normal(size=(3, n_targets)) * rng.uniform(0.1, 9, n_targets) + 1e3
    weights = rng.uniform(1, 3, 120) if weighted else None
    options = {"min_samples_leaf": 6, "min_impurity_decrease": 0.05}
    ours = Regressor(1, bootstrap=False, max_features=None, device=device, **options)
    ours.fit(X, y, weights)
    theirs = DecisionTreeRegressor(**options).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-9)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)
    assert_allclose(
        np.sort(ours.estimators_[0].tree_.impurity), np.sort(theirs.tree_.impurity), 1e-5
    )


def test_several_targets_with_categories_out_of_bag_and_saved(device, tmp_path):
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(8, size=(2, 90))
    X = pd.DataFrame({"kind": np.array(list("abcdefgh"))[codes], "noise": noise})
    y = pd.DataFrame({"odd": codes % 2, "third": 2.0 * (codes % 3 == 0)})
    forest, on_cpu = (
        Regressor(25, max_features=None, oob_score=True, random_state=0, device=one).fit(X, y)
        for one in (device, "cpu")
    )
    assert_same_trees(forest, on_cpu)
    assert (forest.n_outputs_, forest.oob_prediction_.shape) == (2, (90, 2))
    assert min(forest.oob_score_, forest.score(X, y)) > 0.95
    forest.save(tmp_path / "forest")
    assert_array_equal(gr.load(tmp_path / "forest").predict(X[:1]), forest.predict(X)[:1])
    with pytest.raises(ValueError, match="one target"):
        gr.oob_importance(forest, X, y)


def test_several_targets_are_as_accurate_as_scikit_learns():
    X = np.random.default_rng(0).uniform(size=(3000, 5))
    y = np.c_[np.sin(6 * X[:, 0]), X[:, 1] * X[:, 2], X[:, 3] > 0.5]
    ours, theirs = (
        kind(30, max_features=2, random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        for kind in (Regressor, ensemble.RandomForestRegressor)
    )
    assert ours == pytest.approx(theirs, abs=0.02)
