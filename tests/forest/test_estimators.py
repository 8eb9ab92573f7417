"""Bags, weights, categories, input and scikit-learn's conventions."""

import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as sk
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuresample as gr

from ..emulator import is_emulated
from ..optional import pd, pl
from .naive import counts_of
from .oracle import stored_leaves

Classifier, Regressor = gr.RandomForestClassifier, gr.RandomForestRegressor
RNG = np.random.default_rng(0)
X = RNG.integers(0, 100, (60, 4))
Y = X[:, 0] + RNG.normal(0, 20, 60)
LABELS = (Y // 40 % 3).astype(int)


def tree_predictions(forest, X):
    """Return (trees, rows, outputs) from `apply` and the leaves."""
    values = forest._nodes.view(float)[stored_leaves(forest, X) + forest._roots[:-1, None], 0]
    if not hasattr(forest, "classes_"):
        return values[..., None]
    return np.r_[np.eye(len(forest.classes_)), forest._shares][values.astype(int)]


@pytest.mark.parametrize("voting", ["soft", "HARD", None])
def test_predictions_and_out_of_bag_are_means_over_trees(device, voting):
    options = {"min_samples_leaf": 4, "oob_score": True, "random_state": 0, "device": device}
    forest = (
        Classifier(25, voting=voting, **options).fit(X, LABELS)
        if voting
        else Regressor(25, **options).fit(X, Y)
    )
    by_tree, is_out = tree_predictions(forest, X), (counts_of(forest) == 0)[..., None]
    if voting == "HARD":
        by_tree = np.eye(3)[by_tree.argmax(axis=2)]
    out_of_bag = (by_tree * is_out).sum(axis=0) / is_out.sum(axis=0)
    if voting:
        assert_allclose(forest.predict_proba(X), by_tree.mean(axis=0))
        assert_allclose(forest.oob_decision_function_, out_of_bag)
        assert forest.oob_score_ == np.mean(forest.oob_decision_function_.argmax(axis=1) == LABELS)
    else:
        assert_allclose(forest.predict(X), by_tree.mean(axis=0)[:, 0])
        assert_allclose(forest.oob_prediction_, out_of_bag[:, 0])
        assert forest.oob_score_ == pytest.approx(
            1 - np.mean((out_of_bag[:, 0] - Y) ** 2) / Y.var()
        )


def test_bags_are_uniform_over_rows_of_equal_weight():
    counts = counts_of(
        Regressor(500, max_depth=1, random_state=0).fit(X, Y, np.tile([0, 7, 7, 7], 15))
    )
    assert_array_equal(counts.sum(axis=1), 45)
    assert_allclose((counts > 0).reshape(-1, 4).mean(axis=0), [0, 0.636, 0.636, 0.636], atol=0.02)
    for max_samples, size in [(0.5, 30), (7, 7)]:
        assert_array_equal(
            counts_of(Regressor(3, max_samples=max_samples).fit(X, Y)).sum(axis=1), size
        )


def test_rows_never_out_of_bag_are_left_out(device):
    with pytest.warns(UserWarning, match="in every tree's bag"):
        forest = Regressor(
            2, oob_score=lambda a, b: np.mean((a - b) ** 2), random_state=0, device=device
        ).fit(X[:30], [100] * 30)
    assert_array_equal(np.isnan(forest.oob_prediction_), counts_of(forest).all(axis=0))
    assert forest.oob_score_ == 0


def scale(device, n):
    return n if device == "cpu" else n // 5


def test_many_categories_leak_no_labels(device):
    rng, n = np.random.default_rng(1), scale(device, 2000)
    frame = pd.DataFrame({"level": rng.integers(0, 200, n).astype(str)})
    forest = Classifier(30, oob_score=True, random_state=0, device=device).fit(
        frame, rng.random(n) < 0.5
    )
    assert forest.oob_score_ == pytest.approx(0.5, abs=2 / n**0.5)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balanced_rare_classes_are_still_out_of_bag(device, class_weight):
    rng, n = np.random.default_rng(2), scale(device, 5000)
    y = rng.random(n) < 0.02
    forest = Classifier(
        30, class_weight=class_weight, oob_score=True, random_state=0, device=device
    )
    chances = forest.fit(rng.normal(size=(n, 3)), y).oob_decision_function_[:, 1]
    assert roc_auc_score(y, chances) == pytest.approx(0.5, abs=5 / n**0.5)


def test_without_bagging_class_weights_multiply_the_rows(device):
    def root_shares(class_weight, weights=None):
        forest = Classifier(
            1,
            min_samples_split=99,
            bootstrap=False,
            class_weight=class_weight,
            random_state=0,
            device=device,
        )
        return forest.fit(X, LABELS, weights).predict_proba(X[:1])[0], counts_of(forest)[0]

    weights = np.linspace(1, 3, 60)
    for class_weight, factors in [
        ({0: 5, 2: 0.5}, [5, 1, 0.5]),
        ("Balanced", 1 / np.bincount(LABELS, weights)),
    ]:
        shares, counts = root_shares(class_weight, weights)
        totals = np.bincount(LABELS, counts * weights) * factors
        assert_allclose(shares, totals / totals.sum())
    assert_allclose(root_shares("balanced_subsample")[0], 1 / 3)


def test_groups_are_bagged_whole(device):
    rng, n = np.random.default_rng(3), scale(device, 500)
    groups = np.tile(np.arange(n), 3)
    features, y = rng.normal(size=(n, 3))[groups], (rng.random(n) < 0.5)[groups]
    forest = Classifier(30, oob_score=True, random_state=0, device=device)
    assert forest.fit(features, y).oob_score_ > 0.9
    assert forest.fit(features, y, groups=groups.astype(str)).oob_score_ == pytest.approx(
        0.5, abs=2 / n**0.5
    )
    assert not np.ptp(counts_of(forest).reshape(30, 3, n), axis=1).any()


COLOURS = np.array(["red", "green", "blue", "grey", "pink"], object)[np.arange(50) % 5]
STUMP = {"n_estimators": 1, "max_depth": 1, "bootstrap": False, "max_features": None}


@pytest.mark.parametrize(
    ("make", "choice"),
    [
        (lambda c: pd.DataFrame({"k": 1.0, "c": c}), "from_dtype"),
        (
            lambda c: pd.DataFrame(
                {"k": 1, "c": pd.Categorical(c, pd.Series(c).dropna().unique()[::-1])}
            ),
            "from_dtype",
        ),
        (
            lambda c: pl.DataFrame(
                {"k": [True] * len(c), "c": list(c)}, schema_overrides={"c": pl.Categorical}
            ),
            "from_dtype",
        ),
        (lambda c: [[1.0, value] for value in c], "from_dtype"),
        (lambda c: pd.DataFrame({"k": 1, "c": [v and sum(v.encode()) for v in c]}), ["c"]),
        (lambda c: np.array([[1, v and sum(v.encode())] for v in c], float), [1]),
        (lambda c: np.array([[1, v and sum(v.encode())] for v in c], float), [False, True]),
    ],
)
def test_categories_split_as_sets_and_match_by_value(device, make, choice):
    y = np.isin(COLOURS, ["green", "pink"])
    forest = Classifier(categorical_features=choice, device=device, **STUMP).fit(make(COLOURS), y)
    assert forest.score(make(COLOURS), y) == 1
    # Unseen levels go with missing ones: here to the heavier side.
    assert_array_equal(forest.predict(make(["pink", "mauve", None, "blue"])), [1, 0, 0, 0])
    forest.fit(make([*COLOURS, None]), [*y, True])
    assert_array_equal(forest.predict(make(["pink", "mauve", None, "blue"])), [1, 1, 1, 0])


FORMS = {
    "lists": (X.tolist(), LABELS.tolist()),
    "bytes": (X.astype(np.uint8), LABELS.astype(np.int8)),
    "float32": (np.asfortranarray(X, np.float32), LABELS * 1.0),
    "strided, read-only": (np.broadcast_to(np.repeat(X * 1.0, 2, axis=1)[:, ::2], X.shape), LABELS),
    "objects": (X.astype(object), LABELS.astype(object)),
    "nullable": (
        pd.DataFrame(X, dtype="Int64", index=range(60, 0, -1)),
        pd.Series(LABELS, dtype="Int64"),
    ),
    "polars": (pl.DataFrame(X), pl.Series(LABELS)),
    "categorical labels": (X, pd.Series(LABELS, dtype="category")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_forest(device, form):
    features, y = FORMS[form]
    forest = Classifier(
        2, criterion="GINI", max_features="SQRT", random_state=0, device=device
    ).fit(features, y)
    expected = Classifier(2, random_state=0).fit(X * 1.0, LABELS)
    assert_array_equal(forest.predict(features), expected.predict(X * 1.0))
    assert forest._checksum == expected._checksum


def test_nulls_are_missing_values():
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None, 3, None], "Int64"),
            "b": pd.array([True, None, False, True], "boolean"),
        }
    )
    forest = Regressor(9, random_state=0).fit(frame, [1, 2, 3, 4])
    plain = frame.astype(float)
    assert_array_equal(
        forest.predict(frame), Regressor(9, random_state=0).fit(plain, [1, 2, 3, 4]).predict(plain)
    )


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({}, {"X": np.where(X > 90, np.inf, X)}, "infinity"),
        ({}, {"X": pd.DataFrame({"when": pd.date_range("2020", periods=60)})}, "'when'.*dates"),
        ({}, {"X": sparse.coo_array(Y)}, "matrix of real"),
        ({}, {"X": Y}, "Reshape"),
        ({}, {"y": np.where(Y > 90, np.nan, LABELS)}, "`y` contains NaN"),
        ({}, {"y": LABELS[1:]}, "`X` has 60 rows"),
        ({}, {"y": X[..., None]}, "one target"),
        ({}, {"sample_weight": np.zeros(60)}, "all zero"),
        ({}, {"sample_weight": -Y}, "negative"),
        ({}, {"groups": [1, 2]}, "`groups`"),
        ({"n_estimators": 0}, {}, "`n_estimators`"),
        ({"criterion": "poisson"}, {}, "`criterion`"),
        ({"max_depth": 0}, {}, "`max_depth`"),
        ({"min_samples_split": 1}, {}, "`min_samples_split`"),
        ({"min_samples_leaf": 1.5}, {}, "`min_samples_leaf`"),
        ({"max_features": "auto"}, {}, "`max_features`"),
        ({"max_samples": 61}, {}, "`max_samples`"),
        ({"max_samples": 0.5, "bootstrap": False}, {}, "`max_samples`"),
        ({"oob_score": True, "bootstrap": False}, {}, "`oob_score`"),
        ({"categorical_features": ["size"]}, {}, "'size'"),
        ({"random_state": "x"}, {}, "`random_state`"),
        ({"max_leaf_nodes": 8}, {}, "`max_leaf_nodes`"),
        ({"ccp_alpha": 0.1}, {}, "`ccp_alpha`"),
    ],
)
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_bad_input_is_refused_before_any_kernel(
    backend, monkeypatch, kind, options, changes, message
):
    monkeypatch.setattr(type(backend), "launch", None)
    forest = kind(device=backend.name, **options)
    with pytest.raises((ValueError, TypeError), match=message):
        forest.fit(**({"X": X, "y": LABELS} | changes))
    with pytest.raises(NotFittedError):
        forest.predict(X)


def test_predictions_need_the_same_columns():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.resize(COLOURS, 60)})
    forest = Regressor(2).fit(frame, Y)
    for other, message in [
        (frame[["b", "a", "c"]], "same order"),
        (frame[["a", "b"]], "missing"),
        (frame.assign(a="one"), "'a'.*'one'"),
        (frame.assign(c=1), "'c'.*no category would match"),
        (frame.assign(b=np.inf), "infinity"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            forest.predict(other)
    with pytest.raises(ValueError, match="X has 3 features"):
        forest.fit(X, Y).predict(X[:, :3])


def test_fits_in_a_loop_hold_no_memory():
    def fit(count):
        for _ in range(count):
            Regressor(20).fit(X, Y).predict(X)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fit(1)
    tracemalloc.start()
    held = [fit(40) for _ in range(6)]
    tracemalloc.stop()
    assert np.diff(held).min() < 20_000  # Python's own caches grow now and then; a leak, always


def test_searches_and_pipelines(device):
    forest = Classifier(5, random_state=0, device=device)
    grid = {"randomforestclassifier__max_depth": [1, 3]}
    ours, theirs = (
        library.GridSearchCV(make_pipeline(StandardScaler(), forest), grid, cv=2).fit(X, LABELS)
        for library in (gr, sk)
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert np.isfinite(ours.cv_results_["pooled_test_score"]).all()
    scorer = forest.set_params(
        n_estimators=25, oob_score=lambda a, b: f1_score(a, b, average="macro")
    )
    assert 0 < scorer.fit(X, LABELS).oob_score_ < 1


def test_cross_validation_keeps_the_data_on_the_device(emulated, monkeypatch):
    uploads, from_host = [], emulated.from_host
    monkeypatch.setattr(
        emulated, "from_host", lambda a: uploads.append((a.shape, a.dtype)) or from_host(a)
    )
    features = X.astype(np.int16)
    expected = sk.cross_val_score(Regressor(3, random_state=0), features, Y, cv=3)
    assert_array_equal(
        gr.cross_val_score(Regressor(3, random_state=0), features, Y, cv=3, device="cuda"), expected
    )
    assert [shape for shape, dtype in uploads if dtype == np.int16 and shape[1] == 4] == [X.shape]
    search = gr.GridSearchCV(Classifier(3), {"max_depth": [1, 2]}, cv=2).fit(
        from_host(features), from_host(LABELS)
    )
    assert is_emulated(search.predict(from_host(features)))
    assert 0 < search.score(from_host(features), from_host(LABELS)) <= 1


def excused(forest):
    # scikit-learn's own forests are too: a weight is not a repeated row once rows are drawn.
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, "bags are drawn over rows")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(
    [Classifier(10), Regressor(10), gr.QuantileForestRegressor(10)], expected_failed_checks=excused
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_nulls_do_not_merge_large_ids():
    ids = [2**60 + 1, 2**60 + 2, 2**60 + 3]
    for column in (pd.Categorical([*ids, None] * 9), pd.array([*ids, None] * 9, "Int64")):
        X = pd.DataFrame({"id": column})
        forest = gr.RandomForestClassifier(9, categorical_features=["id"], random_state=0)
        assert forest.fit(X, np.arange(36) % 4).predict(X[:3]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("power", [-600, 0, 600])
def test_the_oob_score_is_weighted_and_has_no_scale(power):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(90, 2)), rng.integers(0, 3, 90)
    y = np.where(weights > 0, X[:, 0], 50)
    forest = gr.RandomForestRegressor(40, oob_score=True, random_state=0)
    forest.fit(X, np.ldexp(y, power), weights)
    errors = (np.ldexp(forest.oob_prediction_, -power) - y) ** 2
    expected = 1 - np.average(errors, weights=weights) / np.cov(y, aweights=weights, ddof=0)
    assert forest.oob_score_ == pytest.approx(expected)
    with pytest.raises(ValueError, match="same data, weights"):
        forest.set_params(warm_start=True, n_estimators=41).fit(X, np.ldexp(y, power), weights**2)


def test_labels_that_scikit_learn_cannot_score(tmp_path):
    x = np.arange(60.0)
    X = pd.DataFrame({"band": pd.cut(x, 3)})
    for y in (pd.cut(x, 3), (x // 20).astype(int).astype(object), (x // 20).astype("T")):
        forest = gr.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
        assert forest.score(X, y) == forest.oob_score_ == 1
    forest.save(tmp_path / "bands")
    assert gr.load(tmp_path / "bands").score(X, y) == 1
    with pytest.raises(ValueError, match="missing labels"):
        forest.fit(X[:3], ["a", np.nan, "b"])


def test_an_integer_that_is_both_name_and_position_is_refused():
    X = pd.DataFrame({1: [0, 1], 2: [0, 1]})
    with pytest.raises(ValueError, match="position and another's name"):
        gr.RandomForestRegressor(categorical_features=[1]).fit(X, [0, 1])


def test_a_few_rows_are_predicted_as_many_are(device):
    rng = np.random.default_rng(0)
    X, y = rng.integers(5, size=(40, 3)) * 1.0, rng.integers(3, size=40)
    X[rng.random(X.shape) < 0.2] = np.nan
    forest = gr.RandomForestClassifier(70, categorical_features=[0], device="cpu").fit(X, y)
    expected = forest.predict_proba(X)[:7]
    np.testing.assert_array_equal(forest.set_params(device=device).predict_proba(X[:7]), expected)
