"""`bootstrap_score` against a plain loop, and against the truth."""

import pickle
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import check_scoring
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import gpuresample as gr

from .oracle import GROUPS, N, logistic, make_data, refit

CASES = {
    "ridge": (Ridge(), 0, None, "least squares"),
    "lasso": (Lasso(0.1, tol=1e-12), 0, "neg_mean_absolute_error", "lasso"),
    "logistic": (make_pipeline(StandardScaler(), logistic()), 2, "neg_brier_score", "logistic"),
    "balanced": (logistic(class_weight="balanced"), 2, "neg_log_loss", "logistic"),
    "tree": (DecisionTreeClassifier(random_state=0), 3, None, "refit"),
    "own scorer": (Ridge(), 0, lambda model, X, y: model.score(X, y), "refit"),
}


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("name", CASES)
def test_it_equals_a_plain_loop(device, monkeypatch, name, groups):
    monkeypatch.setattr(import_module("gpuresample._cv.bootstrap_score"), "_HELD_ROWS", 3 * N)
    estimator, n_classes, scoring, route = CASES[name]
    (X, y), score = make_data(0, n_classes), check_scoring(estimator, scoring)
    units = np.arange(N) if groups is None else groups
    out_of_bag, optimism = [], []
    for counts in gr.resample_weights(units.max() + 1, 5, rng=0).astype(int)[:, units]:
        bag = np.arange(N).repeat(counts)
        model = refit(clone(estimator).fit, X[bag], y[bag])
        out_of_bag.append(score(model, X[counts == 0], y[counts == 0]))
        optimism.append(score(model, X[bag], y[bag]) - score(model, X, y))
    model = refit(clone(estimator).fit, X, y)
    apparent, missed = score(model, X, y), np.mean(out_of_bag)
    chance = score(model, X.repeat(N, axis=0), np.tile(y, N))
    # Efron and Tibshirani's weights. What the out-of-bag score lies below chance counts as in .632.
    capped = max(missed, chance)
    weight = 0.632 / (1 - 0.368 * (apparent - capped) / (apparent - chance))
    assert capped < apparent
    for method, expected in {
        "OOB": missed,
        ".632": 0.368 * apparent + 0.632 * missed,
        ".632+": (1 - weight) * apparent + weight * capped + 0.632 * (missed - capped),
        "optimism": apparent - np.mean(optimism),
    }.items():
        options = {"scoring": scoring, "n_resamples": 5, "groups": groups, "device": device}
        result = gr.bootstrap_score(estimator, X, y, method=method, rng=0, **options)
        assert_allclose([result.score, result.apparent], [expected, apparent], 1e-6)
        assert result.route.startswith(route)
        assert pickle.loads(pickle.dumps(result)).to_frame()["score"].iloc[0] == result.score


def test_the_default_is_not_fooled_by_a_model_that_learns_noise_by_heart():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 3)), rng.integers(2, size=600)
    default, plain = (
        gr.bootstrap_score(KNeighborsClassifier(1), X, y, n_resamples=30, rng=0, **options).score
        for options in ({}, {"method": ".632"})
    )
    assert default == pytest.approx(0.5, abs=0.05)
    assert plain == pytest.approx(0.684, abs=0.04)  # Efron and Tibshirani's figure


@pytest.mark.parametrize("method", [".632+", "optimism"])
def test_it_estimates_the_score_on_new_rows(method):
    rng, errors, flattery = np.random.default_rng(0), [], []
    for _ in range(40):
        X = rng.normal(size=(2080, 8))
        y = X[:, 0] + rng.logistic(size=2080) > 0
        truth = LogisticRegression().fit(X[:80], y[:80]).score(X[80:], y[80:])
        options = {"method": method, "n_resamples": 30, "rng": rng}
        result = gr.bootstrap_score(LogisticRegression(), X[:80], y[:80], **options)
        errors.append(result.score - truth)
        flattery.append(result.apparent - truth)
    assert abs(np.mean(errors)) < 0.03 < 0.06 < np.mean(flattery)


def test_resamples_without_a_score_are_left_out_and_bad_input_is_named():
    X, y = np.arange(12.0)[:, None], np.arange(12) % 5 == 0
    with pytest.warns(UndefinedMetricWarning, match="of 30 resamples"):
        result = gr.bootstrap_score(
            KNeighborsClassifier(3), X, y, scoring="roc_auc", n_resamples=30, rng=0
        )
    assert np.isfinite(result.score)
    for options, message in [
        ({"method": "jackknife"}, "`method`"),
        ({"n_resamples": 0}, "`n_resamples`"),
        ({"groups": np.zeros(12)}, "one group"),
        ({"groups": [1, 2]}, "`groups`"),
        ({"scoring": ["r2"]}, "one name"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            gr.bootstrap_score(Ridge(), X, y, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda copy: PLSRegression(copy=copy),
        lambda copy: make_pipeline(PCA(2, copy=copy), LinearRegression()),
        lambda copy: make_pipeline(StandardScaler(copy=copy), Ridge()),
    ],
)
def test_steps_that_work_in_place_leave_the_data_alone(make):
    X, y = make_data(0)
    scores = [gr.bootstrap_score(make(copy), X, y, rng=0).score for copy in (True, False)]
    assert_allclose(*scores)
    gr.GridSearchCV(make(False), {}).fit(X, y)
    assert_allclose(np.c_[X, y], np.c_[make_data(0)], 0)
