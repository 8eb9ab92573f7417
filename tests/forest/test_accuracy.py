"""Accuracy against R's randomForest and scikit-learn. Trees are the same on every device."""

import numpy as np
import pytest
from sklearn import ensemble

import gpuresample as gr

from ..helpers import dataset


def test_boston_equals_r():
    table = dataset("MASS", "Boston")
    y = table.pop("medv")
    forests = [
        gr.RandomForestRegressor(500, oob_score=True, random_state=s).fit(table, y)
        for s in range(4)
    ]
    assert np.mean([(f.oob_prediction_ - y) ** 2 for f in forests]) == pytest.approx(9.57, abs=0.4)


def test_fgl_equals_r():
    table = dataset("MASS", "fgl")
    y = table.pop("type")
    forests = [
        gr.RandomForestClassifier(500, oob_score=True, random_state=s).fit(table, y)
        for s in range(4)
    ]
    assert np.mean([1 - f.oob_score_ for f in forests]) == pytest.approx(0.201, abs=0.02)


def test_a_rare_class_in_a_tail():
    X, new = np.random.default_rng(0).normal(size=(2, 100_000, 4))
    forest = gr.RandomForestClassifier(30, random_state=0).fit(X, X[:, 0] > 3.2)
    assert forest.predict(new[new[:, 0] > 3.2]).mean() > 0.95


@pytest.mark.parametrize("kind", ["heavy tails", "smooth", "wide"])
def test_errors_are_level_with_scikit_learns(kind):
    rng = np.random.default_rng(1)
    if kind == "heavy tails":
        X = rng.lognormal(sigma=1.5, size=(2, 50_000, 3))
        y = X[..., 0] + rng.normal(0, 0.1, X.shape[:2])
    elif kind == "smooth":
        X = rng.random((2, 20_000, 2))
        y = np.sin(6 * X[..., 0]) * X[..., 1]
    else:
        X = rng.normal(size=(2, 400, 300))
        y = X[..., :3].sum(axis=-1)
    # A few rows beyond the training range would decide the mean of squares by luck alone.
    errors = [
        np.abs(
            library.RandomForestRegressor(12, max_features=None, random_state=0)
            .fit(X[0], y[0])
            .predict(X[1])
            - y[1]
        ).mean()
        for library in (gr, ensemble)
    ]
    assert errors[0] < 1.08 * errors[1]


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_column_of_ids_costs_no_accuracy(criterion, n_classes):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(6000, 3)), rng.integers(0, 200, 6000)]
    y = X[:, 0] + X[:, 1] + rng.normal(0, 0.5, 6000)
    kind = gr.RandomForestRegressor
    if criterion != "squared_error":
        kind, y = gr.RandomForestClassifier, y.argsort().argsort() * n_classes // 6000
    as_sets, as_numbers = (
        kind(criterion=criterion, max_features=2, categorical_features=choice, random_state=0)
        .fit(X[:600], y[:600])
        .score(X[600:], y[600:])
        for choice in ([3], None)
    )
    assert as_sets > as_numbers - 0.02
