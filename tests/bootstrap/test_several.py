"""Several statistics, arms, models and classes in one call."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Residual, Wild

from ..optional import pd, pl

RNG = np.random.default_rng(0)
N = 120
USERS = np.arange(N) // 2
COLUMNS = {"arm": np.array(["A", "B", "control"])[USERS % 3], "user": USERS}
COLUMNS |= dict(zip("vwz", RNG.lognormal(size=(3, N)), strict=True))
ARM, _, V, W, Z = COLUMNS.values()
METRICS = {
    "v": ("v", "mean"),
    "rate": (["w", "z"], "ratio"),
    "q": ("z", gr.stats.quantile([0.4, 0.6])),
}
run = partial(gr.bootstrap, n_resamples=40, rng=0)


def by_hand(function, *samples, n=N):
    return np.transpose(
        [function(*(x[rows] for x in samples)) for rows in gr.resample_indices(n, 40, rng=0)]
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_each_named_statistic_gets_what_it_would_alone(device, library):
    cv = {"cv": (("w", "v"), lambda w, v: {"w": w.std() / w.mean(), "v": v.std()})}
    result = run(library.DataFrame(COLUMNS), METRICS | cv, scheme=Clustered("user"), device=device)
    calls = [(V, "mean"), ((W, Z), "ratio"), (Z, METRICS["q"][1]), ((W, V), cv["cv"][1])]
    alone = [run(*call, scheme=Clustered(USERS), paired=True) for call in calls]
    table = result.to_frame()
    assert list(table.index) == ["v", "rate", "q[0.4]", "q[0.6]", "cv[w]", "cv[v]"]
    assert list(table.method[:3]) == ["expanded BCa", "expanded BCa", "binomial"]
    assert_allclose(
        result.bootstrap_distribution, np.vstack([x.bootstrap_distribution for x in alone])
    )
    for restored in (result, pickle.loads(pickle.dumps(result))):
        assert_allclose(restored.interval(0.8), np.column_stack([x.interval(0.8) for x in alone]))
        assert_allclose(
            restored.pvalue(np.arange(6)),
            np.hstack(
                [x.pvalue(null) for x, null in zip(alone, [0, 1, [2, 3], [4, 5]], strict=True)]
            ),
        )


def test_simultaneous_intervals_cover_all_of_a_dict():
    table = pd.DataFrame(COLUMNS)[["v", "w", "z"]]
    named = run(table, {name: (name, "mean") for name in table}, n_resamples=400)
    assert_allclose(
        named.interval(simultaneous=True),
        run(table, "mean", n_resamples=400).interval(simultaneous=True),
    )
    rng, hits = np.random.default_rng(0), []
    for _ in range(150):
        table = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc")).assign(
            arm=np.arange(90) % 3
        )
        gaps = gr.stats.difference({"a": ("a", "mean"), "b": ("b", "median"), "c": ("c", "std")})
        result = gr.bootstrap(table, gaps, by="arm", baseline=0, n_resamples=199, rng=rng)
        hits.append([(result.pvalue(simultaneous=joint) > 0.1).all() for joint in (False, True)])
    apart, together = np.mean(hits, axis=0)
    assert apart < 0.75 < 0.85 < together < 0.99


def test_a_dict_continues_and_meets_a_tolerance():
    table = pd.DataFrame(COLUMNS)
    more = run(table, METRICS, bootstrap_result=run(table, METRICS))
    assert_array_equal(
        more.bootstrap_distribution, run(table, METRICS, n_resamples=80).bootstrap_distribution
    )
    with pytest.raises(ValueError, match="same names"):
        run(table, {"v": METRICS["v"]}, bootstrap_result=more)
    two = {"small": ("v", lambda v: v.mean() / 100), "large": ("v", "mean")}
    result = run(table, two, tolerance=0.004, n_resamples=10**6)
    assert result.n_resamples > 2000
    assert_allclose(*result.bootstrap_distribution * [[100], [1]])


@pytest.mark.parametrize("statistic", ["mean", "median", lambda x: np.sort(x)[9]])
def test_each_arm_is_compared_with_the_baseline(device, statistic):
    function = getattr(np, statistic) if isinstance(statistic, str) else statistic
    with gr.use_device(device):
        result = run(V, gr.stats.difference(statistic), by=ARM, baseline="A")
    assert result.arms == ("B", "control", "A")
    *arms, baseline = [
        [function(V[label == ARM][rows]) for rows in gr.resample_indices(40, 40, rng=0, sample=k)]
        for k, label in enumerate(result.arms)
    ]
    assert_allclose(result.bootstrap_distribution, np.subtract(arms, baseline), atol=1e-12)
    row = result.to_frame().loc["control"]
    assert_allclose(
        [row.value, row.baseline_value], [function(V[label == ARM]) for label in ("control", "A")]
    )
    assert (row.n, row.baseline_n, row.pvalue) == (40, 40, result.pvalue()[1])


def test_an_arms_interval_is_that_of_the_two_arms_alone():
    gaps, options = (
        gr.stats.difference(METRICS),
        {"by": "arm", "baseline": "control", "n_resamples": 20_000},
    )
    table = pd.DataFrame(COLUMNS)
    whole = run(table, gaps, scheme=Clustered("user"), **options).to_frame()
    pair = run(table[table.arm != "A"], gaps, scheme=Clustered("user"), **options).to_frame()
    assert list(whole.index[:3]) == [("v", "A"), ("v", "B"), ("rate", "A")]
    own = whole.xs("B", level=1)
    assert_allclose(
        own[["low", "high", "standard_error"]], pair[["low", "high", "standard_error"]], atol=0.06
    )
    assert_array_equal(own.method, pair.method)


def test_arms_that_share_their_clusters_are_drawn_together():
    people, level = np.arange(N) // 3, np.repeat(100 * V[:40], 3)
    result = run(
        level + W,
        gr.stats.difference("mean"),
        by=np.arange(N) % 3,
        baseline=1,
        scheme=Clustered(people),
    )
    assert_allclose(
        result.bootstrap_distribution,
        by_hand(lambda w: w.mean(axis=0)[[0, 2]] - w[:, 1].mean(), W.reshape(40, 3), n=40),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        (gr.stats.difference(METRICS), {"by": "arm"}, "baseline="),
        (gr.stats.difference(METRICS), {"by": "arm", "baseline": "C"}, "`by` has the values"),
        (METRICS, {"baseline": "A"}, "Pass `by`"),
        ({"v": ("vv", "mean")}, {}, "'vv'"),
        ({}, {}, "one or more"),
    ],
)
def test_errors(statistic, options, message):
    with pytest.raises(ValueError, match=message):
        run(pd.DataFrame(COLUMNS), statistic, **options)


def test_a_function_may_return_a_dict():
    def shifting(x):
        pairs = [("low", np.sort(x)[30]), ("high", np.sort(x)[90])]
        return dict(pairs if x[0] == V[0] else pairs[::-1])

    result = run(V, shifting)
    assert list(result.to_frame().index) == ["low", "high"]
    assert_array_equal(result.bootstrap_distribution, by_hand(lambda x: np.sort(x)[[30, 90]], V))
    with pytest.raises(ValueError, match="keys"):
        run(V, lambda x: {x[0]: x[1]})
    for statistic in [
        lambda x, axis: {"a": np.sort(x)[..., 50], "b": x.mean(axis)},
        gr.stats.weighted(lambda x, w: {"a": w @ x, "b": w @ x**2}),
        gr.stats.from_moments(lambda mean, cov: {"a": mean[..., 0], "b": cov[..., 0, 0]}),
    ]:
        assert list(run(V, statistic).to_frame().index) == ["a", "b"]


CLASSES = np.array(["cat", "dog", "eel"])
TRUTH = CLASSES[RNG.integers(0, 3, N)]
CHANCES = RNG.dirichlet([1, 1, 1], N)
GUESS, TWO = CLASSES[CHANCES.argmax(axis=1)], np.where(TRUTH == "cat", "cat", "other")


@pytest.mark.parametrize(
    ("name", "options", "truth", "predicted"),
    [
        *(
            (name, {"average": average}, TRUTH, GUESS)
            for name in ("precision", "recall", "f1")
            for average in ("macro", "weighted", "micro")
        ),
        ("f1", {"average": "macro"}, np.r_[TRUTH[1:], ["rare"]], GUESS),
        *(
            ("roc_auc", {"average": average, "multi_class": pairs}, TRUTH, CHANCES)
            for average in ("macro", "weighted")
            for pairs in ("ovr", "ovo")
        ),
        ("average_precision", {"average": "weighted"}, TRUTH, CHANCES),
        ("brier", {}, TRUTH, CHANCES),
        ("brier", {"pos_label": "cat"}, TWO, CHANCES[:, 0]),
    ],
)
def test_scores_equal_scikit_learns(device, name, options, truth, predicted):
    function = getattr(metrics, "brier_score_loss" if name == "brier" else f"{name}_score")
    result = run(
        (truth, predicted),
        getattr(gr.stats, name)(**options),
        device=device,
        n_resamples=5,
        method="basic",
    )
    expected = [
        function(truth[rows], predicted[rows], **options)
        for rows in gr.resample_indices(N, 5, rng=0)
    ]
    assert_allclose(result.statistic, function(truth, predicted, **options))
    assert_allclose(result.bootstrap_distribution, expected)


def test_the_positive_class_of_an_auc():
    found = run((TWO, CHANCES[:, 0]), gr.stats.roc_auc("cat")).statistic
    assert_allclose(found, metrics.roc_auc_score(TWO == "cat", CHANCES[:, 0]))
    with pytest.raises(ValueError, match="sum of 1"):
        run((TWO, 0.99 * np.c_[CHANCES[:, 0], 1 - CHANCES[:, 0]]), "log_loss")
    with pytest.raises(ValueError, match="argmax"):
        run((USERS % 3, np.eye(3)[USERS % 3]), "accuracy")
    with pytest.raises(ValueError, match="one model"):
        run((TWO, np.c_[CHANCES[:, 0], 1 - CHANCES[:, 0]]), "roc_auc")


@pytest.mark.parametrize(
    "name", ["roc_auc", "average_precision", "log_loss", "brier", "r2", "f1", "accuracy"]
)
def test_a_column_for_each_model(device, name):
    truth, models = TWO == "cat", pd.DataFrame(CHANCES[:, :2], columns=["old", "new"])
    models = models > 0.3 if name in ("f1", "accuracy") else models
    result = run((truth, models), name, device=device)
    assert list(result.to_frame().index) == ["old", "new"]
    alone = [run((truth, models[column]), name) for column in models]
    assert_allclose(result.bootstrap_distribution, [x.bootstrap_distribution for x in alone])
    assert_allclose(
        np.transpose(result.confidence_interval), [x.confidence_interval for x in alone]
    )


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("name", ["ols", "logistic"])
def test_weights_and_categories_in_a_regression(device, library, name):
    y, weights = (V, Z * (Z > 0.2)) if name == "ols" else (V > 1, Z * (Z > 0.2))
    model = (
        LinearRegression()
        if name == "ols"
        else LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    )

    def fit(X, y, weights):
        return np.r_[model.fit(X, y, weights).intercept_, np.ravel(model.coef_)]

    X, dense = (
        library.DataFrame({"w": W, "arm": ARM, "k": weights}),
        np.c_[W, ARM == "B", ARM == "control"],
    )
    result = run((X, y), getattr(gr.stats, name)(weights="k"), method="studentized", device=device)
    assert list(result.to_frame().index) == ["intercept", "w", "arm[B]", "arm[control]"]
    assert_allclose(result.bootstrap_distribution, by_hand(fit, dense, y, weights), 1e-5, 1e-7)
    design = np.c_[np.ones(N), dense]
    fitted = design @ result.statistic
    mean = fitted if name == "ols" else 1 / (1 + np.exp(-fitted))
    bread = np.linalg.inv(design.T * weights * (1 if name == "ols" else mean * (1 - mean)) @ design)
    sandwich = np.linalg.norm(bread @ design.T * weights * (y - mean), axis=1)
    assert_allclose(result._inputs.errors.get().of_estimate[:, 0], sandwich, 1e-6)


@pytest.mark.parametrize("scheme", [None, Wild(), Residual()])
def test_weighted_fits_cover(scheme):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(200):
        x, weights = rng.normal(size=60), rng.uniform(0.2, 5, 60)
        y = 2 * x + rng.normal(size=60) / np.sqrt(weights)
        result = gr.bootstrap(
            (x, y), gr.stats.ols(weights=weights), scheme=scheme, n_resamples=199, rng=rng
        )
        low, high = result.interval(0.9)
        hits += low[1] < 2 < high[1]
    assert 168 <= hits <= 192


def test_levels_keep_their_own_order():
    arm = pd.Series(pd.Categorical(ARM, ["unused", "control", "B", "A"]), name="arm")
    table = run((arm, V), gr.stats.ols(fit_intercept=False)).to_frame()
    assert list(table.index) == ["arm[control]", "arm[B]", "arm[A]"]
    assert_allclose(table.statistic, [V[label == ARM].mean() for label in ("control", "B", "A")])
    with pytest.raises(ValueError, match="120 levels"):
        run((pd.DataFrame({"v": V.astype(str)}), W), "ols")


def test_t(device):
    for data, paired, expected in [
        (V, None, stats.ttest_1samp(V, 0)),
        ((V, W), True, stats.ttest_rel(V, W)),
        ((V, W[:50]), None, stats.ttest_ind(V, W[:50], equal_var=False)),
    ]:
        assert_allclose(run(data, "t", paired=paired, device=device).statistic, expected.statistic)
