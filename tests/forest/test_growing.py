"""Trees against exact splits, and across devices, routes and threads."""

import dataclasses
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr
from gpuresample._backend import host
from gpuresample._forest import layout
from gpuresample._forest.bags.bags import Bags
from gpuresample._forest.grow import binning, grower
from gpuresample._forest.grow.grower import Grower, Limits
from gpuresample._forest.inputs.targets import Targets
from gpuresample._forest.trees import Collector
from gpuresample._runtime import Runner

from ..conftest import CUDA
from ..optional import given, settings, st
from .oracle import check_tree

Classifier, Regressor = gr.RandomForestClassifier, gr.RandomForestRegressor
ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None, "random_state": 0}


def forest_for(criterion, **options):
    return (Regressor if criterion == "squared_error" else Classifier)(
        criterion=criterion, **options
    )


@settings(max_examples=60)
@given(
    task=st.sampled_from(
        [("squared_error", 0), ("gini", 2), ("gini", 5), ("entropy", 2), ("entropy", 4)]
    ),
    n=st.integers(2, 70),
    missing=st.sampled_from([0, 0.2]),
    weighted=st.booleans(),
    bootstrap=st.booleans(),
    limit=st.sampled_from(
        [
            {},
            {"max_depth": 2},
            {"min_weight_fraction_leaf": 0.1237},
            {"min_samples_leaf": 4},
            {"min_samples_split": 9},
            {"min_impurity_decrease": 0.0213},
        ]
    ),
    seed=st.integers(0, 10**6),
)
def test_each_split_is_an_exact_best_one(
    device, task, n, missing, weighted, bootstrap, limit, seed
):
    (criterion, n_classes), rng = task, np.random.default_rng(seed)
    X = np.c_[
        rng.normal(size=n), rng.integers(0, 4, n), rng.lognormal(size=n).round(1), np.arange(n) % 3
    ]
    y = X[:, 0] + X[:, 3] % 2 + rng.normal(size=n)
    if n_classes:
        y = np.unique(np.floor(y) % n_classes, return_inverse=True)[1]
    X[:, :3][rng.random((n, 3)) < missing] = np.nan
    X[5:, 3][rng.random(n)[5:] < missing] = np.nan
    # Ordering categories finds the best set only for two classes or a mean, and any leaf size.
    categorical = [3] if n_classes <= 2 and not any(name.endswith("leaf") for name in limit) else []
    weights = np.r_[1, rng.choice([0, 0.3, 1, 2.7], n - 1)] if weighted else np.ones(n)
    options = {"max_features": None, "categorical_features": categorical, "random_state": seed}
    forest = forest_for(
        criterion, n_estimators=2, bootstrap=bootstrap, device=device, **options, **limit
    )
    forest.fit(X, y, sample_weight=weights if weighted else None)

    weights = np.ones(n) if bootstrap else weights  # bags are drawn by them instead
    falls = [check_tree(forest, tree, X, y, weights, categorical) for tree in range(2)]
    expected = sum(fall / fall.sum() for fall in falls if fall.sum() > 1e-9) + np.zeros(4)
    assert_allclose(forest.feature_importances_, expected / (expected.sum() or 1), atol=1e-6)


def test_one_tree_predicts_as_scikit_learns(device):
    rng = np.random.default_rng(0)
    X, new = rng.integers(0, 250, (300, 3)), rng.uniform(-9, 260, (500, 3))
    y = np.sin(X[:, 0] / 30) + X[:, 1] / 100 + rng.normal(size=300)
    ours = Regressor(min_samples_leaf=15, device=device, **ONE_TREE).fit(X, y)
    theirs = DecisionTreeRegressor(min_samples_leaf=15).fit(X, y)
    assert_allclose(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, 1e-6)


def mixed_data(n_classes, n=700):
    rng = np.random.default_rng(1)
    X = np.c_[rng.lognormal(size=(n, 3)), rng.integers(0, 70, n), rng.random((n, 8)) < 0.004]
    y = np.log(X[:, 0]) + X[:, 3] % 3 + rng.normal(size=n)
    X[rng.random(X.shape) < [0.1, 0, 0, 0.1, *[0] * 8]] = np.nan
    return X, np.floor(y) % n_classes if n_classes else y


def assert_same_trees(one, other):
    for name in ("_nodes", "_roots", "_sets", "_shares", "feature_importances_"):
        assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)


@pytest.mark.parametrize("n_classes", [0, 2, 6])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_seed_gives_the_same_trees_everywhere(backend, monkeypatch, n_classes, weighted):
    X, y = mixed_data(n_classes)
    weights = np.random.default_rng(0).lognormal(size=len(y)) if weighted else None

    def fit(**options):
        options |= {"max_features": 2, "min_samples_split": 3, "categorical_features": [3]}
        forest = forest_for(
            "gini" if n_classes else "squared_error", n_estimators=3, random_state=5, **options
        )
        return forest.fit(X, y, weights)

    expected = fit(device="cpu", n_jobs=1)
    monkeypatch.setattr(
        host, "tuning", dataclasses.replace(host.tuning, subtree_rows=50, batch_cost=1e4)
    )
    forest = fit(device=backend.name, n_jobs=3)
    assert_same_trees(forest, expected)
    assert_array_equal(forest._means(X), expected._means(X))
    if hasattr(backend, "counts"):
        assert backend.counts["move_level"] > 0
        assert backend.counts["_grow_subtrees"] > 0


@pytest.mark.parametrize("n_columns", [3, 300])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_levels_give_the_trees_that_subtrees_do(monkeypatch, n_columns, n_classes):
    """Each route finds in its own way whether a node's rows crowd into a few slots."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_000 if n_columns == 3 else 900, 1))
    X = x + rng.normal(size=(len(x), n_columns)) * np.resize([0, 0.02, 1], n_columns)
    X[:, 1] = X[:, 1].round(2)
    y = np.sin(3 * x[:, 0]) + rng.normal(0, 0.01, len(x))
    X[rng.random(X.shape) < 0.03] = np.nan
    y = np.digitize(y, [-0.3, 0.3]) if n_classes else y
    criterion = "gini" if n_classes else "squared_error"
    forest = forest_for(criterion, n_estimators=2, max_features=2, random_state=0, device="cpu")
    expected = clone(forest).fit(X, y)
    monkeypatch.setattr(
        host, "tuning", dataclasses.replace(host.tuning, subtree_rows=2, teams=2, level_rows=100)
    )
    assert_same_trees(forest.fit(X, y), expected)


@pytest.mark.parametrize("n_values", [5, 5000])
def test_a_threshold_lies_midway_between_the_rows_beside_it(device, n_values):
    rng = np.random.default_rng(0)
    x = rng.choice(rng.lognormal(size=n_values), 3000 if device == "cpu" else 400)
    forest = Regressor(device=device, **ONE_TREE).fit(x[:, None], x)
    values, is_split = np.unique(x), forest._nodes[:, layout.LINK] & layout.IS_SPLIT > 0
    thresholds = np.sort(forest._nodes.view(float)[is_split, layout.VALUE])
    assert_allclose((thresholds - values[:-1]) / np.diff(values), 0.5, 1e-8)


@pytest.mark.parametrize("n", [300, 600])
def test_a_node_that_spans_255_values_is_split_exactly(device, n):
    x = np.arange(n * 1.0)
    is_inside = (x >= 30) & (x < 285)
    for cut in range(150, 156):
        X, y = np.c_[is_inside, x], is_inside * (1000.0 + (x > cut))
        forest = Regressor(max_depth=2, device=device, **ONE_TREE).fit(X, y)
        assert_array_equal(forest.predict(X), y)


def test_a_warm_start_gives_the_forest_of_one_fit(device):
    X, y = mixed_data(3, 90)
    options = {"categorical_features": [3], "min_samples_leaf": 3, "device": device}
    grown = Classifier(2, warm_start=True, random_state=np.random.RandomState(0), **options).fit(
        X, y
    )
    grown.predict(X)
    grown.set_params(n_estimators=5).fit(X, y)
    whole = Classifier(5, random_state=np.random.RandomState(0), **options).fit(X, y)
    assert_same_trees(grown, whole)
    assert_array_equal(grown.predict_proba(X), whole.predict_proba(X))
    with pytest.raises(ValueError, match="same data"):
        grown.set_params(n_estimators=6).fit(X[::-1], y[::-1])
    with pytest.raises(ValueError, match="cannot fall below 5"):
        grown.set_params(n_estimators=4).fit(X, y)
    assert_same_trees(grown, whole)


@pytest.mark.parametrize("x_power", [-1000, 1000])
@pytest.mark.parametrize("y_power", [-1000, 1015])
def test_scaling_by_powers_of_two_changes_nothing(device, x_power, y_power):
    X, y = mixed_data(0, 80)
    plain, scaled = (
        Regressor(3, min_samples_leaf=2, random_state=0, device=device).fit(
            np.ldexp(X, a), np.ldexp(y, b)
        )
        for a, b in ((0, 0), (x_power, y_power))
    )
    assert_allclose(
        np.ldexp(scaled.predict(np.ldexp(X, x_power)), -y_power), plain.predict(X), 1e-12
    )
    assert_array_equal(scaled.feature_importances_, plain.feature_importances_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_and_adjacent_values_are_told_apart(device, dtype):
    info = np.finfo(dtype)
    tiny = info.smallest_subnormal
    x = np.array(
        [info.min, -tiny, 0, tiny, 2 * tiny, 1, 1 + info.eps, np.nextafter(info.max, 0), info.max],
        dtype,
    )
    y = np.array([-1.7e308, 1, 2, 3, 4, 5, 6, 1.6e308, 1.7e308])
    forest = Regressor(device=device, **ONE_TREE | {"n_estimators": 2}).fit(x[:, None], y)
    assert np.isfinite(forest._nodes.view(float)).all()
    assert_array_equal(forest.predict(x[:, None]), y)


def test_column_order_favours_no_column(device):
    x = np.random.default_rng(0).normal(size=(24, 1))
    for max_features in (1, None):
        forest = Classifier(600, max_features=max_features, random_state=0, device=device)
        assert_allclose(
            forest.fit(np.tile(x, 3), x[:, 0] > 0).feature_importances_, 1 / 3, atol=0.06
        )


def test_a_very_deep_tree(device):
    n = 250 if device == "cpu" else 60
    X, y = np.arange(n)[:, None], np.arange(n) % 2
    assert Classifier(device=device, **ONE_TREE).fit(X, y).score(X, y) == 1
    wide = np.eye(3000 if device == "cpu" else 40, dtype=np.uint8)[::2]  # one row a level
    assert (
        Regressor(device=device, **ONE_TREE | {"max_features": 1})
        .fit(wide, np.arange(len(wide)))
        .score(wide, np.arange(len(wide)))
        == 1
    )


def test_constant_columns_are_passed_over(device):
    X, y = np.c_[np.ones((60, 30)), np.arange(60)], np.arange(60) // 10 % 2
    forest = Classifier(device=device, **ONE_TREE | {"max_features": 1}).fit(X, y)
    assert forest.score(X, y) == 1


def test_five_distinct_values_are_separable(device):
    X = np.array([[0.1], [0.2], [5], [5.01], [1e9]])
    assert_array_equal(
        Classifier(device=device, **ONE_TREE).fit(X, list("abcde")).predict(X), list("abcde")
    )


def test_a_constant_target_is_one_leaf(device):
    X = np.random.default_rng(0).normal(size=(30, 2))
    forest = Regressor(4, device=device).fit(X, np.full(30, 0.1))
    assert len(forest._nodes) == 4
    assert_array_equal(forest.feature_importances_, 0)
    assert_allclose(forest.predict(X), 0.1, 1e-15)


@pytest.mark.parametrize("outlier", [1e9, -1e100])
def test_an_extreme_target_costs_the_others_nothing(device, outlier):
    x = np.linspace(0, 1, 200)
    y = np.sin(9 * x)
    forest = Regressor(max_depth=6, device=device, **ONE_TREE).fit(
        np.r_[x, 2][:, None], np.r_[y, outlier]
    )
    without = Regressor(max_depth=5, **ONE_TREE).fit(x[:, None], y)
    assert_allclose(forest.predict(x[:, None]), without.predict(x[:, None]))


def test_missing_values_learn_a_side(device):
    X = np.array([[5], [5], [np.nan], [np.nan]])
    forest = Classifier(device=device, **ONE_TREE).fit(X, [0, 0, 1, 1])
    assert_array_equal(forest.predict([[5], [1e300], [np.nan]]), [0, 0, 1])
    for y, expected in [([0, 1, 1], 1), ([0, 0, 1], 0)]:  # never seen: the heavier side
        assert forest.fit([[1], [2], [3]], y).predict([[np.nan]]) == expected


@pytest.mark.parametrize("device", ["cpu", CUDA], indirect=True)  # the emulator adds only time
def test_more_values_than_16_bits_are_all_told_apart(device):
    n = 70_000
    x = np.random.default_rng(0).permutation(n) ** 2.0
    x[:50] = np.nan
    y = (x > (n - 9.5) ** 2) + 2 * (x > 30_000.3**2) + 4 * (x > 30_001.3**2)
    forest = Classifier(device=device, **ONE_TREE).fit(x[:, None], y)
    assert_array_equal(forest.predict(x[:, None]), y)


def test_the_best_set_of_many_categories_is_exact(device):
    rng = np.random.default_rng(0)
    X = (np.arange(60) % 7)[:, None] * 1.0
    y = rng.normal(size=60)
    forest = Regressor(categorical_features=[0], device=device, **ONE_TREE).fit(X, y)
    check_tree(forest, 0, X, y, np.ones(60), [0])


def test_hundreds_of_classes(device):
    y = np.arange(600) % 300
    X = np.c_[y // 20, y % 20]
    forest = Classifier(device=device, **ONE_TREE).fit(X, y * 7)
    assert_array_equal(forest.predict(X), y * 7)


def test_offsets_past_two_to_the_31():
    """Untouched zeros cost no memory, so a feature can lie past cell 2^31 of the ranks."""
    n, p = 4096, (1 << 19) + 2
    x = np.arange(n) % 7 * 1.0
    binned = binning.Binned(x[:, None], [], Runner(host))
    ranks, slots = np.zeros((p, n), np.uint16), np.zeros(p * n, np.uint8)
    ranks[-1], slots[-n:] = binned.features.ranks[0], binned.features.slots
    binned.features = binned.features._replace(
        ranks=ranks, slots=slots, row_stride=1, feature_stride=n, n_levels=np.full(p, 7)
    )
    binned.n_levels, binned.shape = binned.features.n_levels, (p, n)
    binned._X = np.broadcast_to(x[:, None], (n, p))
    growing = Grower(
        binned,
        Targets.of_numbers(1.0 * (x > 2), None),
        Bags(0, n, 20, None),
        Limits(False, p, 9, 2, 1, 0.0, 0.0),
    )
    growing.grow(Runner(host), range(1), (forest := Collector(1, p)).add)
    assert ranks.size > 2**31
    assert (
        forest.trees().nodes.view(float)[0, layout.VALUE],
        forest.facts().importances.argmax(),
    ) == (
        2.5,
        p - 1,
    )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("limit", [{}, {"min_samples_leaf": 3}, {"min_samples_split": 40}])
def test_merging_identical_rows_changes_no_tree(device, monkeypatch, n_classes, limit):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((400, 3)) < 0.05, np.nan, rng.integers(0, 3, (400, 3)))
    y = (np.nan_to_num(X[:, 0]) + rng.integers(0, 2, 400)) % (n_classes or 9)
    options = {"n_estimators": 2, "random_state": 0, "categorical_features": [2], **limit}
    forest = forest_for("gini" if n_classes else "squared_error", **options)
    found, identical_rows = [], grower.identical_rows
    monkeypatch.setattr(grower, "identical_rows", lambda *a: found.append(identical_rows(*a)))
    apart = clone(forest).fit(X, y)
    monkeypatch.setattr(grower, "identical_rows", identical_rows)
    assert len(found[0][0]) < 200
    merged = forest.set_params(device=device).fit(X, y)
    assert_array_equal(merged.apply(X), apart.apply(X))
    assert_allclose(merged._means(X), apart._means(X), 1e-14)


def test_one_tree_grows_on_every_thread(monkeypatch):
    X, y = mixed_data(0, 20_000)
    expected, run = Regressor(1, n_jobs=1, random_state=0).fit(X, y), host._run
    threads, both = set(), threading.Barrier(2, timeout=60)

    def noted(kernel, n_items, width, arguments):
        # Below the root, each thread's first launch waits for the other's.
        is_subtree = kernel.body.__name__ == "_grow_subtrees" and not len(arguments[0].children)
        if is_subtree and threading.current_thread() not in threads:
            threads.add(threading.current_thread())
            both.wait()
        run(kernel, n_items, width, arguments)

    monkeypatch.setattr(host, "_run", noted)
    assert_same_trees(Regressor(1, n_jobs=2, random_state=0).fit(X, y), expected)
    assert len(threads) == 2


def test_a_weak_category_beats_noise_among_many_identical_rows():
    rng, n = np.random.default_rng(0), 200_000
    X = np.c_[rng.integers(40, size=n), rng.integers(2, size=n)]
    forest = Classifier(3, categorical_features=[0], max_features=None, max_depth=1, random_state=0)
    assert_array_equal(
        forest.fit(X, rng.random(n) < 0.485 + 0.03 * (X[:, 0] % 2)).feature_importances_, [1, 0]
    )
