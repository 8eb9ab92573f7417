"""The out-of-bag tools against plain NumPy on `apply` and `estimators_samples_`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuresample as gr
from gpuresample._forest.base import Where
from gpuresample._forest.layout import ROW_MASK
from gpuresample._forest.toolkit.on_device import on_device
from gpuresample._forest.toolkit.shuffling import Shuffler

from ..helpers import dataset, on_host
from ..optional import pd
from .naive import Fitted, fitted


@pytest.fixture(params=[(0, False), (0, True), (2, False), (4, True)], ids=str)
def case(request):
    return fitted(*request.param)


def test_the_curve(device, case):
    curve = gr.oob_curve(case.forest, case.X, case.y, device=device)
    expected = [case.error(case.oob_means(count)) for count in range(1, case.n_trees + 1)]
    assert_allclose(curve.error, expected)
    assert_array_equal(curve.n_estimators, np.arange(case.n_trees) + 1)
    slack = max(0.05 * expected[-1], bool(case.n_classes) / len(case.y)) + 1e-12
    is_near = abs(curve.error - expected[-1]) <= slack
    assert is_near[curve.stable_at - 1 :].all()
    assert not is_near[curve.stable_at - 2]


@pytest.mark.parametrize("scoring", ["ROC_AUC", "neg_log_loss"])
def test_the_curve_of_a_scorer(device, scoring):
    case = fitted(2, True)
    curve = gr.oob_curve(case.forest, case.X, case.y, scoring=scoring, device=device)
    for count in (1, 4, case.n_trees):
        shares = case.oob_means(count)[:, 1]
        rows = ~np.isnan(shares) & (case.weights > 0)
        columns, weights = (case.y[rows], shares[rows]), {"sample_weight": case.weights[rows]}
        expected = 1 - metrics.roc_auc_score(*columns, **weights)
        if scoring == "neg_log_loss":
            expected = metrics.log_loss(*columns, **weights)
        assert curve.error[count - 1] == pytest.approx(expected)


@pytest.mark.parametrize("groups", [None, {"a": [0, 3], "b": [3], "c": [1, 0]}])
def test_importance(device, case, groups):
    result = gr.oob_importance(case.forest, case.X, case.y, feature_groups=groups, device=device)
    with on_device(case.forest, case.X, Where("cpu")) as loaded:
        orders = Shuffler(loaded, case.y, [], np.uint64(case.forest._key)).orders(
            range(case.n_trees)
        )
    lists = list(groups.values()) if groups else [[j] for j in range(case.X.shape[1])]
    rises = np.empty((len(lists), max(case.n_classes, 1) + 1, case.n_trees))
    for tree in range(case.n_trees):
        rows = np.flatnonzero(case.is_oob[tree] & (case.weights > 0))
        donors = orders[1][tree, : len(rows)] & ROW_MASK
        assert_array_equal(np.sort(donors), rows)
        for number, columns in enumerate(lists):
            shuffled = case.X.copy()
            shuffled[np.ix_(rows, columns)] = case.X[np.ix_(donors, columns)]
            rise = case.losses(case.votes(shuffled)[tree]) - case.losses(case.votes()[tree])
            for k in range(-1, case.n_classes):
                some = rows if k < 0 else rows[case.y[rows] == k]
                rises[number, k, tree] = np.average(rise[some], weights=case.weights[some])
    mean, std = rises[:, -1].mean(axis=1), rises[:, -1].std(axis=1)
    assert_allclose(result.importances, rises[:, -1], atol=1e-12)
    assert_allclose([result.importances_mean, result.importances_std], [mean, std], atol=1e-12)
    assert_allclose(result.z_score * std, mean * np.sqrt(case.n_trees), atol=1e-9)
    if case.n_classes:
        assert_allclose(result.class_importances_mean, rises[:, :-1].mean(axis=2), atol=1e-12)
        assert_allclose(result.class_importances_std, rises[:, :-1].std(axis=2), atol=1e-9)


def test_importance_follows_its_seed_and_not_the_threads():
    case = fitted(0, True)
    one, same, other = (
        gr.oob_importance(case.forest, case.X, case.y, rng=seed, n_jobs=jobs).importances
        for seed, jobs in ((1, 1), (1, 2), (2, 1))
    )
    assert_array_equal(one, same)
    assert (one != other).any()


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("Boston", "medv", {"lstat": 60.8, "rm": 34.0, "nox": 10.6, "crim": 8.8, "chas": 0.7}),
        ("fgl", "type", {"Mg": 0.149, "Al": 0.116, "RI": 0.114, "Fe": 0.006}),
    ],
)
def test_importance_equals_r(name, target, expected):
    X = dataset("MASS", name)
    y = X.pop(target)
    kind = gr.RandomForestRegressor if name == "Boston" else gr.RandomForestClassifier
    result = gr.oob_importance(kind(3000, random_state=0).fit(X, y), X, y)
    means, top = result.to_frame()["importances_mean"], max(expected, key=expected.get)
    assert_allclose(means[list(expected)], list(expected.values()), 0.08, 0.01 * expected[top])
    assert repr(result).splitlines()[2].split()[0] == top


def test_strength_and_correlation(device, case):
    result = gr.strength_and_correlation(case.forest, case.X, case.y, device=device)
    votes, y, oob_weights = case.votes(), case.y, case.is_oob * case.weights
    errors = np.average(case.losses(votes), axis=1, weights=oob_weights)
    if case.n_classes:
        shares = np.stack([((votes == k) & case.is_oob).sum(0) for k in range(case.n_classes)], 1)
        shares = shares / case.is_oob.sum(0)[:, None]
        rivals = np.where(np.eye(case.n_classes)[y], -1, shares).argmax(axis=1)
        margins = shares[np.arange(len(y)), y] - shares[np.arange(len(y)), rivals]
        raw = 1.0 * (votes == y) - (votes == rivals)
        spreads = [
            np.cov(r, aweights=w, ddof=0) ** 0.5 for r, w in zip(raw, oob_weights, strict=True)
        ]
        strength = np.average(margins, weights=case.weights)
        shared = np.cov(margins, aweights=case.weights, ddof=0)
    else:
        strength = 1 - errors.mean() / np.cov(y, aweights=case.weights, ddof=0)
        shared, spreads = case.error(case.oob_means()), np.sqrt(errors)
    expected = strength, shared / np.mean(spreads) ** 2, errors.mean()
    assert_allclose([result.strength, result.correlation, result.tree_error], expected)


def test_tuning_equals_separate_fits(device, case):
    search = gr.tune_max_features(case.forest, case.X, case.y, candidates=[None, 1], device=device)
    for count, error in zip([1, 5], search.error, strict=True):
        forest = clone(case.forest).set_params(max_features=count)
        other = Fitted(forest, case.X, case.y, case.weights, case.groups)
        assert error == pytest.approx(other.error(other.oob_means()))
    assert search.best_max_features == search.max_features[on_host(search.error).argmin()]


def test_tuning_goes_on_while_it_gains_and_stops_at_zero():
    X = np.random.default_rng(0).normal(size=(300, 64))
    forest = gr.RandomForestRegressor(30, max_features=4, random_state=0)
    assert gr.tune_max_features(forest, X, X[:, 0]).max_features.tolist() == [2, 4, 8, 16, 32, 64]
    assert not hasattr(forest, "n_features_in_")
    y = np.arange(300) % 2
    search = gr.tune_max_features(gr.RandomForestClassifier(30), X + 50 * y[:, None], y)
    assert (search.max_features.tolist(), search.error.tolist()) == ([8], [0])


def quantiles(forest, X, y):
    return gr.predict_quantiles(forest, X, y, X, 0.5)


def oob_proximity(forest, X, y):
    return gr.proximity(forest, X, oob=True)


TOOLS = [gr.oob_curve, gr.oob_importance, gr.strength_and_correlation, quantiles, oob_proximity]


@pytest.mark.parametrize("tool", [*TOOLS, gr.tune_max_features])
def test_tools_refuse_what_has_no_out_of_bag_rows(tool):
    X = np.random.default_rng(0).integers(0, 9, (40, 2))
    y, forest = X[:, 0] * 2, gr.RandomForestRegressor(20)
    if tool in TOOLS:
        with pytest.raises(ValueError, match="not fitted"):
            tool(forest, X, y)
    tool(forest.fit(X, y), np.asfortranarray(X, np.float32), y.tolist())
    others = [(X[::-1], y[::-1]), (X[1:], y[1:]), (X + np.eye(40, 2), y)]
    for pair in others + [(X, y + 1)] * (tool is not oob_proximity):
        with pytest.raises(ValueError, match="not what the forest was fitted on"):
            tool(forest, *pair)
    with pytest.raises(ValueError, match="bootstrap="):
        tool(forest.set_params(bootstrap=False).fit(X, y), X, y)
    with pytest.raises(TypeError, match="not sklearn's"):
        tool(ensemble.RandomForestRegressor(), X, y)


def test_names_reach_results_as_text():
    X = pd.DataFrame({"<b>$x$": np.arange(30), "kind": list("ab") * 15})
    forest = gr.RandomForestClassifier(9).fit(X, X["kind"])
    result = gr.oob_importance(forest, X, X["kind"], feature_groups=[["<b>$x$", 1], "kind"])
    assert result.to_frame().index.tolist() == ["<b>$x$ + kind", "kind"]
    assert "class a" in result.to_frame()
    assert "&lt;b&gt;<span>$</span>x" in result._repr_html_()
    with pytest.raises(ValueError, match="`y` is not what"):
        gr.oob_importance(forest, X, X["kind"].str.upper())


def test_a_curve_settles_only_with_enough_trees():
    X = dataset("MASS", "Boston")
    y = X.pop("medv")
    for n_trees in (3, 20, 500):
        forest = gr.RandomForestRegressor(n_trees, random_state=0).fit(X, y)
        assert gr.oob_curve(forest, X, y).is_settled == (n_trees == 500)
    with pytest.raises(TypeError, match="make_scorer"):
        gr.oob_curve(forest, X, y, scoring=lambda model, X, y: model.score(X, y))
    with pytest.raises(ValueError, match="needs a classifier"):
        gr.oob_curve(forest, X, y, scoring="roc_auc")


@pytest.mark.parametrize(("n_classes", "scoring"), [(0, "neg_mean_squared_error"), (2, "accuracy")])
def test_importance_by_the_default_score_is_the_default(device, n_classes, scoring):
    case = fitted(n_classes, True)
    data, options = (case.forest, case.X, case.y), {"feature_groups": [[0, 1], [1], [4]]}
    expected = gr.oob_importance(*data, **options).importances
    found = gr.oob_importance(*data, scoring=scoring, device=device, **options).importances
    assert_allclose(found, expected, atol=1e-12)


def test_importance_by_auc_sees_a_rare_class_that_accuracy_misses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = rng.random(3000) < 0.2 * (X[:, 0] > 1)
    forest = gr.RandomForestClassifier(20, min_samples_leaf=50, random_state=0).fit(X, y)
    scorer = make_scorer(roc_auc_score, response_method="predict_proba")
    by_name, by_scorer = (gr.oob_importance(forest, X, y, scoring=s) for s in ("ROC_AUC", scorer))
    assert_allclose(by_name.importances, by_scorer.importances, atol=1e-12)
    assert by_name.importances_mean[0] > 0.2 > 5 * np.abs(by_name.importances_mean[1:]).max()
    assert gr.oob_importance(forest, X, y).importances_mean[0] < 0.01


class FunctionOfTraining(StandardScaler):
    """As with a target encoder, `fit_transform` is not `fit` and then `transform`."""

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X) + 1e-3


def test_the_toolkit_opens_searches_and_pipelines_that_treat_training_rows_apart():
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(200, 2))
    y = X[:, 0] % 2 + rng.normal(0, 0.1, 200)
    encoder = make_column_transformer((FunctionOfTraining(), [0, 1]))
    model = make_pipeline(encoder, gr.RandomForestRegressor(30, oob_score=True, random_state=0))
    search = gr.GridSearchCV(model, {}, cv=2).fit(X, y)
    error = gr.oob_curve(search, X, y).error[-1]
    assert 1 - error / y.var() == pytest.approx(search.best_estimator_[-1].oob_score_)
    assert gr.oob_importance(search, X, y).names == [
        "functionoftraining__x0",
        "functionoftraining__x1",
    ]
    rows = clone(encoder).fit_transform(X)
    alone = gr.strength_and_correlation(search.best_estimator_[-1], rows, y)
    assert gr.strength_and_correlation(search, X, y).strength == alone.strength
    assert gr.tune_max_features(model, X, y).best_max_features == 2
    assert gr.predict_quantiles(search, X, y, [[1, 1]], 0.5) == pytest.approx(1, abs=0.2)
    with pytest.raises(ValueError, match="not what the forest was fitted on"):
        gr.oob_curve(search, X[::-1], y)
    with pytest.raises(ValueError, match="best_estimator_"):
        gr.proximity(gr.GridSearchCV(model, {}), X)
