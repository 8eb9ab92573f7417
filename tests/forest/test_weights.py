"""Weights move predictions as they do in scikit-learn, and out-of-bag figures stay honest."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuresample as gr
from gpuresample import RandomForestClassifier as Classifier
from gpuresample import RandomForestRegressor as Regressor

from ..helpers import dataset
from .naive import counts_of

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(60, 3)), np.repeat([0, 1, 2], [30, 20, 10])
STUMPS = {"min_samples_split": 999, "random_state": 0}


def test_rows_are_drawn_in_proportion_to_their_weights(device):
    weights = np.tile([0, 1, 2, 5], 15)
    counts = counts_of(Regressor(300, device=device, **STUMPS).fit(X, X[:, 0], weights))
    shares = counts.reshape(-1, 4).sum(axis=0) / counts.sum()
    assert shares[0] == 0
    assert_allclose(shares, [0, 1 / 8, 2 / 8, 5 / 8], atol=0.015)
    on_cpu = Regressor(300, device="cpu", **STUMPS).fit(X, X[:, 0], 1e-200 * weights)
    assert_array_equal(counts, counts_of(on_cpu))


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_heavy_class_wins_on_noise(kind):
    """scikit-learn 1.9 gives 0.975 for both."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 5)), rng.integers(2, size=2000)
    forest = kind(40, max_features=2, random_state=0).fit(X[:2000], y, np.where(y, 100, 1))
    found = forest.predict(X[2000:]) if kind is Regressor else forest.predict_proba(X[2000:])[:, 1]
    assert found.mean() == pytest.approx(0.975, abs=0.015)


def test_recall_rises_with_the_weight_of_a_rare_class():
    X, y = make_classification(9000, n_informative=6, weights=[0.95], random_state=0)
    none, balanced, heavy, by_class = (
        recall_score(
            y[3000:],
            Classifier(60, random_state=0, **options).fit(X[:3000], y[:3000]).predict(X[3000:]),
        )
        for options in (
            {},
            {"class_weight": "balanced"},
            {"class_weight": {0: 1, 1: 100}},
            {"max_samples": "Balanced"},
        )
    )
    assert none + 0.03 < balanced < min(heavy, by_class) - 0.05


def test_caravan():
    """scikit-learn 1.9 gives 0.52."""
    X = dataset("ISLR", "Caravan")
    y = X.pop("Purchase") == "Yes"
    forest = Classifier(200, class_weight="balanced", max_samples=0.1, random_state=0)
    found = recall_score(y[:1500], forest.fit(X[1500:], y[1500:]).predict(X[:1500]))
    assert found == pytest.approx(0.52, abs=0.07)


@pytest.mark.parametrize(
    "options",
    [{"class_weight": "balanced"}, {"class_weight": {True: 1000}}, {"max_samples": "balanced"}],
    ids=str,
)
def test_noise_scores_at_chance_out_of_bag(options):
    rng, areas = np.random.default_rng(0), []
    for seed in range(60):
        X, y = rng.normal(size=(1500, 3)), rng.random(1500) < 0.02
        forest = Classifier(48, oob_score=True, random_state=seed, **options).fit(X, y)
        areas.append(roc_auc_score(y, forest.oob_decision_function_[:, 1]))  # refuses any NaN
    assert np.mean(areas) == pytest.approx(0.5, abs=0.035)


def test_the_heaviest_row_is_out_of_bag_for_its_fair_share(device):
    y, weights = np.r_[1e6, X[1:, 0]], np.r_[1e9, np.ones(59)]
    forest = Regressor(200, oob_score=True, device=device, **STUMPS).fit(X, y, weights)
    assert np.mean(counts_of(forest)[:, 0] == 0) == pytest.approx(0.25, abs=0.02)
    assert abs(forest.oob_prediction_[0]) < 1
    assert np.isfinite(forest.oob_prediction_).all()


def test_bag_sizes_by_class(device):
    for max_samples, sizes in [("balanced", [10, 10, 10]), ({0: 3, 1: 9, 2: 20}, [3, 9, 20])]:
        forest = Classifier(6, max_samples=max_samples, device=device, **STUMPS).fit(X, LABELS)
        assert_array_equal(counts_of(forest) @ np.eye(3)[LABELS], [sizes] * 6)
        assert_allclose(forest.predict_proba(X[:1])[0], np.divide(sizes, sum(sizes)))


@pytest.mark.parametrize(
    ("forest", "message"),
    [
        (Classifier(max_samples={0: 3, 1: 3}), r"lacks \[2"),
        (Classifier(max_samples={0: 3, 1: 3, 2: 0}), "max_samples"),
        (Classifier(max_samples={0: 30, 1: 30, 2: 30}), "only 60"),
        (Classifier(max_samples="even"), "'balanced'"),
        (Classifier(max_samples="balanced", class_weight="balanced"), "could do nothing"),
        (Classifier(max_samples="balanced", bootstrap=False), "bootstrap"),
        (Regressor(max_samples="balanced"), "must be a number"),
    ],
)
def test_bad_bag_sizes(forest, message):
    with pytest.raises(ValueError, match=message):
        forest.fit(X, LABELS)


@pytest.mark.parametrize("groups", [None, np.arange(60) // 2], ids=["rows", "groups"])
@pytest.mark.parametrize(
    "options", [{"class_weight": {0: 9}}, {"max_samples": {0: 5, 1: 9, 2: 7}}], ids=str
)
def test_weighted_bags_survive_saving_and_warm_starts(tmp_path, options, groups):
    def grown(n_trees):
        forest = Classifier(n_trees, warm_start=True, random_state=0, **options)
        return forest.fit(X, LABELS, groups=groups)

    whole, part = grown(30), grown(13)
    part.save(tmp_path / "forest")
    for restored in (gr.load(tmp_path / "forest"), pickle.loads(pickle.dumps(part))):
        restored.set_params(n_estimators=30).fit(X, LABELS, groups=groups)
        assert_array_equal(counts_of(restored), counts_of(whole))
        assert_array_equal(gr.proximity(restored, X, oob=True), gr.proximity(whole, X, oob=True))


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_search_by_groups_bags_its_best_forest_by_them(in_pipeline):
    rng, groups = np.random.default_rng(0), np.arange(1000) // 10
    X, y = rng.normal(size=(100, 3))[groups], rng.integers(2, size=100)[groups]
    forest = Classifier(40, oob_score=True, random_state=0)
    search = gr.GridSearchCV(
        make_pipeline(make_pipeline(StandardScaler(), forest)) if in_pipeline else forest,
        {},
        cv=GroupKFold(2),
    )
    best = search.fit(X, y, groups=groups).best_estimator_
    assert (best[-1][-1] if in_pipeline else best).oob_score_ < 0.65


def test_a_search_over_few_groups_bags_rows(tmp_path):
    y, groups = X[:, 0], np.arange(60) % 3
    forest, cv = Regressor(9, max_samples=30, random_state=0), GroupKFold(3)
    search = gr.GridSearchCV(forest, {}, cv=cv).fit(X, y, groups=groups)
    assert_allclose(
        search.best_score_, gr.cross_val_score(forest, X, y, groups=groups, cv=cv).mean()
    )
    assert_array_equal(search.predict(X), forest.fit(X, y).predict(X))
    (best := search.best_estimator_).save(tmp_path / "forest")
    for one in (best, gr.load(tmp_path / "forest"), pickle.loads(pickle.dumps(best))):
        for tool in (gr.oob_importance, gr.oob_curve, gr.tune_max_features):
            with pytest.raises(ValueError, match="search by groups"):
                tool(one, X, y)
    assert gr.oob_importance(best.fit(X, y), X, y).importances_mean.argmax() == 0
    with pytest.warns(UserWarning, match="only 3 its trees are alike"):
        gr.GridSearchCV(Regressor(60, oob_score=True), {}, cv=cv).fit(X, y, groups=groups)
