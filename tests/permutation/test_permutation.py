"""Permutation tests against SciPy's, against brute force, and by their level."""

import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import roc_auc_score

import gpuresample as gr
from gpuresample._statistics.schemes import Clustered, Stratified

from ..optional import given, pd, settings, st

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(3, 40))
GAP = gr.stats.difference("mean")


def gap(x, y, axis=-1):
    return x.mean(axis) - y.mean(axis)


def welch(x, y, axis):
    return stats.ttest_ind(x, y, equal_var=False, axis=axis).statistic


def of_three(x, y, z):
    return x.mean() - 2 * y.mean() + z.var()


def one_t(x, axis):
    return stats.ttest_1samp(x, 0, axis=axis).statistic


TABLE = RNG.normal(size=(7, 3))
CASES = [
    ("independent", (A[:4], B[:5]), GAP, gap),
    ("independent", (A[:4], B[:5]), gap, gap),
    ("independent", (A[:5], B[:3]), "t", welch),
    ("independent", (TABLE[:4], TABLE[4:]), "t", welch),
    (
        "independent",
        (A[:4], B[:4]),
        gr.stats.difference("median"),
        lambda x, y: np.median(x) - np.median(y),
    ),
    ("independent", (A[:2], B[:3], C[:2]), of_three, of_three),
    ("samples", (A[:7],), "mean", np.mean),
    ("samples", (TABLE,), "t", one_t),
    ("samples", (A[:6], B[:6]), "t", lambda x, y, axis: one_t(x - y, axis)),
    ("samples", (A[:6], B[:6]), "correlation", lambda x, y: np.corrcoef(x, y)[0, 1]),
    ("samples", (A[:6], B[:6]), *[lambda x, y: np.median(x - y)] * 2),
    ("samples", (A[:3], B[:3], C[:3]), of_three, of_three),
    ("pairings", (A[:4], B[:4]), "correlation", lambda x, y: np.corrcoef(x, y)[0, 1]),
    ("pairings", (A[:5],), *[lambda x: (x * np.arange(5)).sum()] * 2),
    ("pairings", (np.array([0, 1, 1]), A[:3]), "roc_auc", roc_auc_score),
]


@pytest.mark.parametrize(("kind", "data", "ours", "theirs"), CASES)
def test_exact_tests_equal_scipys(device, kind, data, ours, theirs):
    for alternative in ("two-sided", "Less", "greater")[: 3 if device == "cpu" else 1]:
        options = {"permutation_type": kind, "alternative": alternative}
        with gr.use_device(device):
            found = gr.permutation_test(data, ours, **options)
        expected = stats.permutation_test(data, theirs, **options)
        assert found.is_exact
        assert_allclose(found.statistic, expected.statistic)
        assert_allclose(found.pvalue, expected.pvalue)
        assert_allclose(
            *(np.sort(one.null_distribution, axis=0) for one in (found, expected)), atol=1e-12
        )


@settings(max_examples=25)
@given(
    n=st.integers(6, 90),
    design=st.sampled_from(["rows", "strata", "clusters"]),
    kind=st.sampled_from(["independent", "samples"]),
    seed=st.integers(0, 999),
)
def test_every_route_sees_the_same_permutations(device, n, design, kind, seed):
    rng = np.random.default_rng(seed)
    x, y = 100 + rng.normal(size=(2, n))
    labels = np.arange(n * (2 if kind == "independent" else 1))
    scheme = {
        "rows": None,
        "strata": Stratified(labels % 2) if kind == "independent" else None,
        "clusters": Clustered(labels // n * n + labels % n // 2),
    }[design]
    options = {"permutation_type": kind, "scheme": scheme, "n_resamples": 37, "rng": seed}

    def function(x, y):
        return x.mean() - y.mean(), x.var() - y.var(), np.median(x) - np.median(y)

    plain = gr.permutation_test((x, y), function, trace=False, **options)
    named = gr.stats.difference({name: name for name in ("mean", "var", "median")})
    for statistic in (function, named):
        found = gr.permutation_test((x, y), statistic, device=device, batch=9, n_jobs=2, **options)
        assert "called" not in found.route
        assert_allclose(found.null_distribution, plain.null_distribution, atol=1e-10)
        assert_array_equal(found.pvalue, plain.pvalue)


@pytest.mark.parametrize(
    ("kind", "sizes", "scheme", "count"),
    [
        ("independent", (2, 3), None, 120),  # a function sees the order within its samples too
        ("independent", (2, 2, 2), Stratified([0, 1, 0, 1, 1, 0]), 36),
        ("pairings", (5,), Stratified([0, 1, 0, 1, 0]), 12),
    ],
)
def test_arrangements_are_equally_likely(monkeypatch, kind, sizes, scheme, count):
    monkeypatch.setattr("gpuresample._draws.permutations._multinomial", lambda *_: np.inf)
    data = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    options = {"permutation_type": kind, "scheme": scheme, "n_resamples": 12_000, "rng": 0}
    result = gr.permutation_test(data, lambda *parts: np.concatenate(parts), **options)
    seen = Counter(map(tuple, result.null_distribution))
    assert_array_equal(result.statistic, np.arange(sum(sizes)))
    assert len(seen) == count
    assert stats.chisquare(list(seen.values())).pvalue > 0.001
    if scheme:
        assert (np.take(scheme.labels, result.null_distribution.astype(int)) == scheme.labels).all()


def test_ties_that_differ_by_rounding_count_and_no_p_value_is_zero(device):
    x, y = np.array([51, 52, 57, 54, 55]), np.array([53, 52, 56, 55, 53])
    whole = stats.permutation_test((x, y), lambda x, y: x.sum() - y.sum(), alternative="greater")
    assert (
        gr.permutation_test((x / 10, y / 10), GAP, alternative="greater", device=device).pvalue
        == whole.pvalue
    )
    assert gr.permutation_test((A + 9, B), GAP, n_resamples=99, device=device).pvalue == 2 / 100


@pytest.mark.parametrize(("offset", "dtype"), [(0, "f8"), (1e4, "f8"), (0, "f4")])
def test_tenths_give_the_p_values_of_whole_numbers(offset, dtype):
    for x, y in np.random.default_rng(0).integers(1, 5, (12, 2, 6)):
        tenths = [(offset + one / 10).astype(dtype) for one in (x, y)]
        expected = stats.permutation_test((x, y), lambda x, y: x.sum() - y.sum()).pvalue
        for statistic, trace in [(GAP, True), (gap, True), (gap, False)]:
            assert gr.permutation_test(tenths, statistic, trace=trace).pvalue == expected


def test_a_function_takes_two_arms_as_a_difference_does():
    named = {"built-in": ("v", GAP), "own": ("v", gap)}
    result = gr.permutation_test(
        pd.DataFrame({"v": A, "arm": B > 0}), named, by="arm", n_resamples=9
    )
    assert_allclose(result.statistic, gap(A[B > 0], A[B <= 0]))


def test_a_test_that_shuffles_nothing_says_so():
    with pytest.raises(ValueError, match="rows whole"):
        gr.permutation_test(
            pd.DataFrame({"v": A, "w": B}), lambda d: d.v.corr(d.w), permutation_type="pairings"
        )
    with pytest.warns(stats.DegenerateDataWarning, match="detect nothing"):
        gr.permutation_test(A, np.max, permutation_type="pairings", n_resamples=99)


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_max_t_equals_the_textbooks_steps(device, alternative):
    x = np.random.default_rng(0).normal(size=(12, 9)) + np.linspace(-1, 1, 9)
    options = {"permutation_type": "samples", "n_resamples": 700, "rng": 0, "device": device}
    options |= {"alternative": alternative, "adjust": "max-T"}
    result = gr.permutation_test((x,), "t", **options)
    size = {"two-sided": np.abs, "less": np.negative, "greater": np.positive}[alternative]
    observed, null = (
        size(result.statistic),
        size(np.vstack([result.null_distribution, result.statistic])),
    )
    steps = [(null[:, observed <= one].max(axis=1) >= one - 1e-12).mean() for one in observed]
    assert_allclose(
        result.pvalue, [np.max(steps, where=observed >= one, initial=0) for one in observed]
    )
    lean = gr.permutation_test((x,), "t", keep_distribution=False, batch=50, **options)
    assert lean.null_distribution is None
    assert_array_equal(lean.pvalue, result.pvalue)


def test_levels_hold():
    """Each figure is a rate of false rejections at 10%, in 300 trials."""
    rng, rejections = np.random.default_rng(0), Counter()
    options = {"n_resamples": 99, "rng": rng}
    arm, users = np.arange(96) // 48, np.arange(96) // 8
    for _ in range(300):
        v = rng.normal(size=12)[users] + rng.normal(size=96)
        wide = rng.normal(size=(15, 30)) + rng.normal(size=(15, 1)) + 3 * (np.arange(30) < 10)
        tests = {
            "rows": gr.permutation_test(v, "t", by=arm, **options),
            "clusters": gr.permutation_test(v, "t", by=arm, scheme=Clustered(users), **options),
            "max-t": gr.permutation_test(
                (wide,), "t", permutation_type="samples", adjust="max-t", **options
            ),
        }
        rejections.update(
            name for name, one in tests.items() if np.ravel(one.pvalue)[-20:].min() <= 0.1
        )
    assert 17 <= rejections["clusters"] <= 44
    assert 17 <= rejections["max-t"] <= 44
    assert rejections["rows"] > 80


def test_a_table_by_arms(device):
    table = pd.DataFrame({"arm": ["new", "old"] * 20, "site": np.arange(40) // 10, "v": A, "w": B})
    metrics = {
        "v": ("v", "t"),
        "both": (["v", "w"], gr.stats.difference(lambda d: (d.v * d.w).mean())),
    }
    options = {"n_resamples": 50, "rng": 0, "by": "arm", "scheme": Stratified("site")}
    result = gr.permutation_test(table, metrics, baseline="old", device=device, **options)
    assert result.arms == ("new", "old")
    assert_allclose(result.statistic, [welch(A[::2], A[1::2], 0), gap((A * B)[::2], (A * B)[1::2])])
    assert list(pickle.loads(pickle.dumps(result)).to_frame().index) == ["v", "both"]
    assert "'new' against 'old'" in repr(result)
    assert gr.permutation_test(
        table[["arm", "site", "v"]], "t", **options
    ).statistic == pytest.approx(-result.statistic[0])
    arms = np.arange(40) % 3
    anova = gr.permutation_test(A, lambda *x: stats.f_oneway(*x).statistic, by=arms, n_resamples=9)
    assert anova.statistic == stats.f_oneway(A[::3], A[1::3], A[2::3]).statistic


def test_whole_clusters_flip_together():
    x, users = A[:8], np.array(list("abcabcdd"))
    found = gr.permutation_test(x, "mean", permutation_type="samples", scheme=Clustered(users))
    signs = np.array(list(product([1, -1], repeat=4)))[:, np.unique(users, return_inverse=True)[1]]
    assert_allclose(np.sort(found.null_distribution), np.sort(signs @ x / 8))


def test_gaps_and_undefined_statistics():
    x = np.r_[A[:5], np.nan]
    with pytest.raises(ValueError, match="NaN"):
        gr.permutation_test((x, B[:4]), GAP)
    omitted = gr.permutation_test((x, B[:4]), GAP, nan_policy="omit")
    assert omitted.pvalue == gr.permutation_test((A[:5], B[:4]), GAP).pvalue
    with pytest.warns(stats.DegenerateDataWarning, match="NaN for 1 output"):
        result = gr.permutation_test(
            (np.c_[A, 0 * A],), "t", permutation_type="samples", adjust="max-t"
        )
    assert_array_equal(np.isnan(result.pvalue), [False, True])


@pytest.mark.parametrize(
    ("data", "statistic", "options", "message"),
    [
        (A, GAP, {}, "one sample"),
        ((A, B), "mean", {}, "difference"),
        ((A, B), GAP, {"n_resamples": np.inf}, "too many"),
        ((A, B), GAP, {"adjust": "holm"}, "adjust"),
        ((A, B), GAP, {"scheme": gr.schemes.Poisson()}, "Stratified or Clustered"),
        ((A, B), GAP, {"scheme": Clustered(np.arange(80) % 4)}, "cannot move whole"),
        ((A, B), GAP, {"scheme": Stratified(np.arange(80) // 40)}, "No stratum"),
        ((A, B), GAP, {"scheme": Stratified(np.arange(40) % 2)}, "40 labels for 80 rows"),
        (A, GAP, {"by": np.arange(40) % 3}, "two arms"),
        ((A, B[:9]), GAP, {"permutation_type": "samples"}, "same length"),
        (A, "mean", {"permutation_type": "samples", "by": A > 0}, "independent"),
    ],
)
def test_errors(data, statistic, options, message):
    with pytest.raises(ValueError, match=message):
        gr.permutation_test(data, statistic, **options)
