"""Exported forests predict the same in the real libraries."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.datasets import load_diabetes
from sklearn.tree import export_text, plot_tree

import gpuresample as gr

from ..optional import given, optional, pd, settings, st

treelite = optional("treelite")
Classifier, Regressor = gr.RandomForestClassifier, gr.RandomForestRegressor
TASKS = st.sampled_from(["numbers", "several", "two", "three", "votes"])


def for_paths(X):
    """scikit-learn 1.7's `decision_path` sends every NaN right, unlike its `predict`."""
    return np.nan_to_num(X) if sklearn.__version__.startswith("1.7.") else X


def problem(task, seed, n=60, **options):
    """Decimals on a grid put many new values right on a threshold."""
    rng = np.random.default_rng(seed)
    X = np.round(rng.normal(size=(n + 300, 3)), 2).astype([float, np.float32][seed % 2])
    y = X[:n, 0] + rng.normal(size=n)
    X[rng.random(X.shape) < 0.1] = np.nan
    classes = np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])]
    y = {"numbers": y, "several": np.c_[y, y**2], "two": y > 0}.get(task, classes)
    forest = Regressor() if task in ("numbers", "several") else Classifier()
    options |= {"voting": "hard"} if task == "votes" else {}
    return forest.set_params(n_estimators=3, random_state=seed, **options), X[:n], y, X[n:]


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@settings(max_examples=12)
@given(task=TASKS, seed=st.integers(0, 1000), leaf=st.sampled_from([1, 4]))
def test_scikit_learn_and_treelite_predict_the_same(device, task, seed, leaf):
    forest, X, y, new = problem(task, seed, min_samples_leaf=leaf, device=device)
    model = pickle.loads(pickle.dumps(forest.fit(X, y).to_sklearn()))
    assert type(model) in (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor)
    assert_allclose(outputs(model, new), expected := outputs(forest, new))
    assert_array_equal(model.apply(new), forest.apply(new))
    assert_allclose(model.feature_importances_, forest.feature_importances_, atol=1e-6)
    rows = for_paths(new)
    for ours, theirs in zip(forest.decision_path(rows), model.decision_path(rows), strict=True):
        assert (ours != theirs).sum() == 0
    served = treelite.Model.deserialize_bytes(forest.to_treelite().serialize_bytes())
    assert_allclose(
        treelite.gtil.predict(served, forest.encode(new)).reshape(expected.shape), expected
    )


@settings(max_examples=12)
@given(task=TASKS, seed=st.integers(0, 1000), how=st.sampled_from(["bags", "weights", "repeats"]))
def test_every_node_has_the_size_value_and_impurity_of_its_rows(device, task, seed, how):
    options = {"min_samples_leaf": 2, "bootstrap": how != "weights", "device": device}
    forest, X, y, _ = problem(task.replace("votes", "three"), seed, **options)
    X = for_paths(X)
    if how == "repeats":  # which are merged, into more than an entry can count
        rows = np.r_[np.arange(20), np.zeros(300, int)]
        X, y = X[rows], y[rows]
    weights = np.linspace(0.5, 7, len(y)) if how == "weights" else np.ones(len(y))
    forest.fit(X, y, weights if how == "weights" else None)
    targets = (
        y[:, None] == forest.classes_ if hasattr(forest, "classes_") else y.reshape(len(y), -1)
    )
    for one, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        members = one.decision_path(X).toarray().T * np.bincount(bag, minlength=len(y)) * weights
        tree, shares = one.tree_, members / members.sum(axis=1, keepdims=True)
        assert_array_equal(tree.n_node_samples, (members > 0).sum(axis=1))
        assert_allclose(tree.weighted_n_node_samples, members.sum(axis=1), 1e-6)
        assert_allclose(tree.value.reshape(len(shares), -1), shares @ targets, atol=1e-6)
        variances = shares @ targets**2 - (shares @ targets) ** 2
        combine = np.sum if hasattr(forest, "classes_") else np.mean
        assert_allclose(tree.impurity, combine(variances, axis=1), 1e-5, 1e-5)


@pytest.mark.filterwarnings("ignore")  # the tools' own
@pytest.mark.parametrize("task", ["numbers", "three"])
def test_shap_plot_tree_and_onnx_open_it(task):
    forest, X, y, new = problem(task, 1)
    X, new = np.nan_to_num(X), np.nan_to_num(new)
    model, expected = forest.fit(X, y).to_sklearn(), outputs(forest, new)
    explainer = optional("shap").TreeExplainer(model)
    assert_allclose(
        explainer.shap_values(new).sum(axis=1) + explainer.expected_value, expected, atol=1e-9
    )
    ax = optional("matplotlib.figure").Figure().subplots()
    optional("matplotlib.backends.backend_agg").FigureCanvasAgg(ax.figure)
    texts = [box.get_text() for box in plot_tree(forest.estimators_[0], max_depth=1, ax=ax)]
    assert f"samples = {len(set(forest.estimators_samples_[0]))}" in texts[0]
    assert "feature_0" in export_text(forest.estimators_[0])
    # skl2onnx 1.20 is installed but cannot be imported beside scikit-learn 1.10.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    options = {"zipmap": False} if task == "three" else None
    session = optional("onnxruntime").InferenceSession(
        skl2onnx.to_onnx(model, X, options=options).SerializeToString()
    )
    assert_allclose(session.run(None, {"X": new})[-1].reshape(expected.shape), expected, atol=1e-5)


def test_categories_go_to_treelite_and_only_ordered_ones_to_scikit_learn():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=(2, 900))
    X = pd.DataFrame({"town": [f"t{c}" if c else None for c in codes[0]], "size": codes[1]})
    X["size"], y = pd.Categorical(X["size"], ordered=True), codes[0] % 3 + codes[1] / 50
    forest = Regressor(5, random_state=0).fit(X[:300], y[:300])
    served = treelite.gtil.predict(forest.to_treelite(), forest.encode(X))
    assert_allclose(served.ravel(), forest.predict(X))
    with pytest.raises(ValueError, match=r"'town'.*to_treelite"):
        forest.to_sklearn()
    assert not hasattr(forest, "estimators_")
    assert forest.decision_path(X)[0].shape[0] == 900
    X = X[["size"]]
    exported = forest.fit(X, y).to_sklearn()
    assert_allclose(exported.predict(X), forest.predict(X))
    X = X.assign(size=X["size"].cat.rename_categories("size {}".format))
    exported = forest.fit(X, y).to_sklearn()
    assert_allclose(exported.predict(forest.encode(X)), forest.predict(X))


def test_a_column_too_fine_for_float32_is_named():
    X = pd.DataFrame(
        {"noise": np.random.default_rng(0).normal(size=500), "stamp": 1.7e9 + np.arange(500)}
    )
    with pytest.warns(UserWarning, match="too coarse for column 'stamp'"):
        Regressor(2, random_state=0).fit(X, np.arange(500)).to_sklearn()


def test_estimators_follow_the_fit_and_survive_saving_and_warm_starts(tmp_path):
    forest, X, y, _ = problem("numbers", 0, min_samples_leaf=2, warm_start=True)
    assert not hasattr(forest, "estimators_")
    assert forest.fit(X, y).estimators_ is forest.estimators_
    forest.set_params(n_estimators=5).fit(X, y).save(tmp_path / "forest")
    whole = Regressor(5, min_samples_leaf=2, random_state=0).fit(X, y)
    for other in (forest, gr.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        for ours, theirs in zip(other.estimators_, whole.estimators_, strict=True):
            assert_array_equal(ours.tree_.impurity, theirs.tree_.impurity)


def test_a_standardised_grid_predicts_the_same():
    X, y = load_diabetes(return_X_y=True)
    forest = gr.RandomForestRegressor(30, random_state=0).fit(X[:300], y[:300])
    assert_allclose(forest.to_sklearn().predict(X), forest.predict(X))


@pytest.mark.parametrize(
    "levels", [[1, 2, 3, 4, 5], [-7, 0.1, 0.3, 2, 90], ["1", "2", "5", "10", "20"]]
)
def test_ordered_levels_that_are_numbers_need_no_encoding(levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 5, 300)  # -1 is missing
    rating = pd.Categorical.from_codes(codes, levels, ordered=True)
    X, y = pd.DataFrame({"rating": rating, "age": rng.integers(9, size=300) / 2}), codes % 3 + codes
    forest = Regressor(5, max_features=1, random_state=0).fit(X[codes != 2], y[codes != 2])
    assert_allclose(forest.to_sklearn().predict(X), forest.predict(X))
    assert_array_equal(forest.encode(X), X.astype(float))
    served = treelite.gtil.predict(forest.to_treelite(), forest.encode(X))
    assert_allclose(served.ravel(), forest.predict(X))


def test_many_numbered_levels_are_encoded_where_they_lie(cuda):
    X = np.c_[np.arange(900) % 300 * 10.0 + 5, np.arange(900) % 7]
    forest = Regressor(3, categorical_features=[0], random_state=0).fit(X, np.sin(X.sum(axis=1)))
    assert_allclose(forest.to_sklearn().predict(X), forest.predict(X))
    X[0, 0] = 6
    encoded = cuda.to_host(forest.encode(cuda.from_host(X)))
    assert_array_equal(encoded, np.where(X == [6, -1], np.nan, X))


@pytest.mark.parametrize("levels", [[3, 2, 1], [10**9, 10**9 + 1, 10**9 + 2], [0, 0.3, 0.1 + 0.2]])
def test_numbered_levels_that_fall_or_blur_go_only_to_treelite(levels):
    codes = np.arange(200) % 3
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, levels, ordered=True)})
    forest = Regressor(3, random_state=0).fit(X, codes)
    with pytest.raises(ValueError, match="'grade' are numbers"):
        forest.to_sklearn()
    assert_allclose(treelite.gtil.predict(forest.to_treelite(), forest.encode(X)).ravel(), codes)


def test_levels_that_are_pairs_of_numbers_are_encoded_as_words_are():
    codes, levels = np.arange(60) % 3, pd.Index([(0, 1), (1, 2), (2, 3)], tupleize_cols=False)
    X = pd.DataFrame({"band": pd.Categorical.from_codes(codes, levels, ordered=True)})
    forest = Regressor(3, random_state=0).fit(X, codes)
    assert_allclose(forest.to_sklearn().predict(forest.encode(X)), codes)


def test_treelite_takes_the_zeros_of_sparse_rows_as_zeros():
    X = sparse.csr_array(np.random.default_rng(0).normal(size=(200, 4)).round())
    forest = gr.RandomForestRegressor(5, random_state=0).fit(X, X.sum(axis=1))
    served = treelite.gtil.predict(forest.to_treelite(), forest.encode(X))
    assert_allclose(served.ravel(), forest.predict(X))
