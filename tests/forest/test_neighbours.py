"""Proximities, outliers and quantiles against plain NumPy."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_friedman1

import gpuresample as gr
from gpuresample._backend import host
from gpuresample._forest.toolkit import outliers

from ..helpers import dataset
from .naive import fitted

CASES = pytest.mark.parametrize("kind", [(0, False), (2, False), (4, True)], ids=str)


def naive_proximity(case, oob):
    counted = case.is_oob if oob else np.ones_like(case.is_oob)
    both = counted[:, :, None] & counted[:, None]
    shares = ((case.leaves[:, :, None] == case.leaves[:, None]) & both).sum(0)
    shares = shares / np.maximum(both.sum(0), 1)
    np.fill_diagonal(shares, 1)
    return shares


@CASES
@pytest.mark.parametrize("oob", [False, True])
def test_proximity(device, kind, oob):
    case = fitted(*kind)
    expected = naive_proximity(case, oob)
    assert_array_equal(gr.proximity(case.forest, case.X, oob=oob, device=device), expected)
    order = np.argsort(-expected - np.eye(len(expected)), axis=1, kind="stable")
    for k in (1, 7, 1000):
        sparse = gr.proximity(case.forest, case.X, oob=oob, top_k=k, device=device)
        assert_array_equal(sparse.toarray(), expected * (order.argsort(axis=1) < k))
        assert sparse.data.all()


def test_a_dense_matrix_that_cannot_fit_is_refused(monkeypatch):
    X = np.arange(30_000.0)[:, None]
    forest = gr.RandomForestClassifier(3, random_state=0).fit(X, X[:, 0] // 3 % 2)
    monkeypatch.setattr(type(host), "free_memory", lambda *_: 10**9)
    with pytest.raises(MemoryError, match=r"7\.20 GB.*`top_k`"):
        gr.proximity(forest, X)
    for run in (lambda: gr.proximity(forest, X, top_k=5), lambda: gr.outlier_scores(forest, X)):
        run()
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1000 * len(X)


@pytest.mark.parametrize("kind", [(2, False), (4, True)], ids=str)
@pytest.mark.parametrize("pair_cost", [0, 1e9], ids=["by trees", "by rows"])
def test_outlier_scores(device, monkeypatch, kind, pair_cost):
    monkeypatch.setattr(outliers, "_PAIR_COST", pair_cost or 1e-9)
    case = fitted(*kind)
    classes = case.y
    raw = len(classes) / (naive_proximity(case, False) ** 2 * (classes == classes[:, None])).sum(1)
    scores = gr.outlier_scores(case.forest, case.X, case.y, device=device)
    for label in set(classes):
        deviations = raw[classes == label] - np.median(raw[classes == label])
        expected = deviations / (1.4826 * np.median(abs(deviations)))
        assert_allclose(scores[classes == label], expected, atol=1e-9)


def test_a_regressor_finds_gross_outliers_in_the_target_and_in_the_features(device):
    X, y = make_friedman1(300, 5, noise=1, random_state=0)
    y[:5] += 30
    X[5], y[5] = 9, 2
    forest = gr.RandomForestRegressor(50, random_state=0).fit(X, y)
    scores = gr.outlier_scores(forest, X, y, device=device)
    assert set(np.argsort(scores)[-6:]) == set(range(6))
    with pytest.raises(ValueError, match="IsolationForest"):
        gr.outlier_scores(forest, X)


def test_proximity_of_new_rows(device):
    case = fitted(2, False)
    new = case.X[:7] + 0.3 * (np.arange(case.X.shape[1]) < 3)  # the others hold categories
    expected = (case.forest.apply(new)[:, None] == case.forest.apply(case.X)).mean(axis=2)
    assert_array_equal(gr.proximity(case.forest, new, case.X, device=device), expected)
    assert_array_equal(gr.proximity(case.forest, case.X, new, device=device), expected.T)
    ranks = np.argsort(-expected, axis=1, kind="stable").argsort(axis=1)
    nearest = gr.proximity(case.forest, new, case.X, top_k=3, device=device)
    assert_array_equal(nearest.toarray(), expected * (ranks < 3))
    with pytest.raises(ValueError, match="Omit `Y`"):
        gr.proximity(case.forest, new, case.X, oob=True)


def test_iris_outliers_equal_r():
    X, y = load_iris(return_X_y=True)
    scores = gr.outlier_scores(gr.RandomForestClassifier(5000, random_state=0).fit(X, y), X, y)
    assert set(scores.argsort()[-2:] + 1) == {107, 120}


def test_classes_of_equal_proximities_have_finite_scores(device):
    X, y = np.r_[np.zeros(9), np.ones(9), 2, 3][:, None], [*"a" * 9, *"b" * 9, "a", "c"]
    scores = gr.outlier_scores(
        gr.RandomForestClassifier(9, bootstrap=False).fit(X, y), X, y, device=device
    )
    assert_array_equal(np.delete(scores, 18), 0)
    assert 5 < scores[18] < np.inf


@pytest.mark.parametrize("is_weighted", [False, True])
def test_plain_quantiles(device, is_weighted):
    case, q = fitted(0, is_weighted), [0.5, 0, 0.031, 0.9, 1]
    new, order = case.X[::2] + np.array([0.3, 0, 0, 0, 0]), np.argsort(case.y)
    cumulative = case.neighbours(new).mean(axis=0)[:, order].cumsum(axis=1)
    places = [(cumulative >= max(level - 1e-12, 1e-12)).argmax(axis=1) for level in q]
    data = case.forest, case.X, case.y, new
    found = gr.predict_quantiles(*data, q, calibrate=False, device=device)
    assert_array_equal(found, case.y[order][np.transpose(places)])
    calibrated = gr.predict_quantiles(*data, 0.9, device=device)
    assert_array_equal(calibrated, gr.predict_quantiles(*data, [0.1, 0.9], device="cpu")[:, 1])


def test_a_quantile_forest_needs_no_training_data_even_when_saved(device, tmp_path):
    X, y = make_friedman1(80, 5, random_state=0)
    weights, levels = np.arange(80) % 3, [0.9, 0.1]
    plain, forest = (
        kind(15, random_state=0, device=device).fit(X, y, weights)
        for kind in (gr.RandomForestRegressor, gr.QuantileForestRegressor)
    )
    forest.save(tmp_path / "forest")
    for one in (forest, gr.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        for calibrate in (True, False):
            expected = gr.predict_quantiles(plain, X, y, X[:9] + 0.1, levels, calibrate=calibrate)
            assert_array_equal(one.predict(X[:9] + 0.1, levels, calibrate=calibrate), expected)
        assert_array_equal(one.predict(X), plain.predict(X))
    assert forest.fit(X, y + 100).predict(X[:1], quantiles=0.5) > 100
    forest._training_leaves[0, 0] = 10_000
    forest.save(tmp_path / "forest")
    with pytest.raises(ValueError, match="training rows are wrong"):
        gr.load(tmp_path / "forest")


def noisy_line():
    X = np.random.default_rng(0).random((6000, 2))
    return X, np.sin(6 * X[:, 0]) + X[:, 0] * np.random.default_rng(1).normal(size=6000)


def diamonds():
    table = dataset("ggplot2", "diamonds").sample(6000, random_state=0)
    return table.drop(columns="price"), table["price"].to_numpy()


@pytest.mark.parametrize("max_features", [1, 1 / 3, None])
@pytest.mark.parametrize(
    "load", [noisy_line, diamonds, lambda: make_friedman1(6000, random_state=0)]
)
def test_intervals_cover(load, max_features):
    X, y = load()
    forest = gr.RandomForestRegressor(max_features=max_features, random_state=0)
    forest.fit(X[:3000], y[:3000])
    low, high = gr.predict_quantiles(forest, X[:3000], y[:3000], X[3000:], [0.05, 0.95]).T
    assert 0.87 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.93


@pytest.mark.parametrize("q", [5, [0.1, np.nan], [], [[0.5]]])
def test_bad_levels(q):
    case = fitted(0, False)
    with pytest.raises(ValueError, match="`q` must be"):
        gr.predict_quantiles(case.forest, case.X, case.y, case.X, q)
