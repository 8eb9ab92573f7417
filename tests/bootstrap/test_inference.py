"""Studentized intervals, p-values, simultaneous inference, and coverage under each scheme."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import gpuresample as gr
from gpuresample._statistics.schemes import (
    Clustered,
    MovingBlock,
    StationaryBlock,
    Stratified,
    Wild,
)

from .test_schemes import GROUPS, TRUTH, N, X, Y

pytestmark = pytest.mark.usefixtures("untraced")

studentized = partial(gr.bootstrap, method="Studentized", rng=0)


def test_a_studentized_mean_equals_the_textbook(device):
    drawn = Y[gr.resample_indices(N, 200, rng=0)]
    pivots = (drawn.mean(axis=1) - Y.mean()) / stats.sem(drawn, axis=1)
    expected = Y.mean() - stats.sem(Y) * np.quantile(pivots, [0.975, 0.025])
    first = studentized(Y, "mean", n_resamples=50, device=device)
    result = studentized(Y, "mean", n_resamples=150, bootstrap_result=first, device=device)
    assert_allclose(result.confidence_interval, expected)
    assert_allclose(pickle.loads(pickle.dumps(result)).interval(), expected)
    with pytest.raises(ValueError, match="only another studentized"):
        studentized(Y, "median", bootstrap_result=gr.bootstrap(Y, "median"))
    with pytest.raises(ValueError, match="to `bootstrap` itself"):
        gr.bootstrap(Y, "median").interval(method="studentized")


@pytest.mark.parametrize("scheme", [None, Clustered(np.arange(3000) ** 2 % 1009)], ids=repr)
@pytest.mark.parametrize(
    ("statistic", "n_samples"),
    [
        *((name, 1) for name in ("sum", "var", "std")),
        *((name, 2) for name in ("ratio", "covariance", "correlation", "r2")),
        (gr.stats.difference("mean", relative=True), 2),
    ],
)
def test_closed_form_errors_match_the_bootstrap(device, statistic, n_samples, scheme):
    data = list(np.random.default_rng(0).random((2, 3000)).cumsum(axis=0) + 5)[:n_samples]
    options = {"scheme": scheme}
    if not isinstance(statistic, str):
        options = {"scheme": (scheme, scheme), "paired": False}
    result = studentized(data, statistic, n_resamples=3, device=device, **options)
    deviation = gr.bootstrap(data, statistic, n_resamples=4000, rng=0, **options).standard_error
    assert_allclose(result._inputs.errors.get().of_estimate, deviation, 0.04)


@pytest.mark.parametrize(
    "scheme", [None, Stratified(TRUTH), Clustered(GROUPS), MovingBlock(3)], ids=repr
)
def test_nested_errors_stand_in_for_a_closed_form(device, scheme):
    options = {"n_resamples": 30, "n_inner_resamples": 20, "scheme": scheme}
    metres = studentized(Y, "median", device=device, **options)
    millimetres = studentized(1000 * Y, lambda x: np.median(x), **options)
    assert_allclose(np.array(metres.confidence_interval) * 1000, millimetres.confidence_interval)


def test_nested_errors_are_near_the_closed_form():
    closed, nested = (
        studentized(Y, statistic, n_resamples=50, n_inner_resamples=4000)._inputs.errors.get()
        for statistic in ("mean", gr.stats.trimmed_mean(0))
    )
    assert_allclose(nested.of_replicates, closed.of_replicates, 0.05)


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize(
    "method",
    [
        "BCa",
        "percentile",
        "basic",
        "normal",
        "studentized",
        "expanded BCa",
        "expanded percentile",
        "symmetric",
    ],
)
def test_a_pvalue_inverts_its_interval(device, method, alternative):
    options = {"method": method, "alternative": alternative, "confidence_level": 0.9}
    result = gr.bootstrap((X[:20] ** 2,), "mean", n_resamples=1999, rng=0, device=device, **options)
    for simultaneous in (False, True):
        for end in result.interval(simultaneous=simultaneous):
            if np.isfinite(end).all():
                assert_allclose(result.pvalue(end, simultaneous), 0.1, atol=0.006)
    assert (result.pvalue(-1e9) > 0).all() or method == "normal"
    with pytest.raises(ValueError, match="`null`"):
        result.pvalue([1, 2, 3])


def test_the_maximum_statistic_equals_a_naive_one(device):
    table = np.c_[X, Y, np.ones(N)]
    with pytest.warns(stats.DegenerateDataWarning, match="1 of 4 outputs"):
        result = gr.bootstrap(
            (table,), "median", n_resamples=199, rng=0, method="basic", device=device
        )
    shifts = result.bootstrap_distribution - result.statistic[:, None]
    maxima = np.sort(abs(shifts[:3] / result.standard_error[:3, None]).max(axis=0))
    margin = maxima[190] * result.standard_error
    assert_allclose(result.interval(0.95, None, True), result.statistic + np.outer([-1, 1], margin))
    assert_array_equal(result.pvalue([0, 0, 0, 1], simultaneous=True)[1:], [0.005, 0.005, 1])


def test_an_outlying_column_does_not_widen_the_others_without_limit():
    table = np.random.default_rng(0).normal(size=(N, 20))
    table[0, 0] = 1e9
    low, high = gr.bootstrap((table,), "mean", method="BCa", rng=0).interval(simultaneous=True)
    assert ((high - low) / 2 / stats.sem(table)).max() < 4


def clustered(rng):
    groups = np.repeat(np.arange(60), rng.integers(1, 9, 60))
    x = rng.normal(size=60)[groups] + rng.normal(size=len(groups))
    return gr.bootstrap, (x,), "mean", Clustered(groups)


def stratified(rng):
    labels = np.arange(150) % 3
    return gr.bootstrap, (9 * (labels - 1) + rng.normal(size=150),), "mean", Stratified(labels)


def heteroskedastic(rng):
    x = rng.normal(size=100)
    return studentized, (x, x * rng.normal(size=100)), gr.stats.ols(False), Wild()


def wild_clusters(rng):
    groups = np.arange(200) % 40
    x, y = rng.normal(size=(2, 40))[:, groups] + rng.normal(size=(2, 200))
    return studentized, (x, y), gr.stats.ols(False), Wild(groups)


def autoregressive(rng):
    x = signal.lfilter([1], [1, -0.5], rng.normal(size=2000))
    return gr.bootstrap, (x,), "mean", StationaryBlock(20)


@pytest.mark.parametrize(
    "study", [clustered, stratified, heteroskedastic, wild_clusters, autoregressive]
)
def test_coverage_is_near_nominal(study):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(500):
        run, data, statistic, scheme = study(rng)
        low, high = run(
            data, statistic, n_resamples=499, scheme=scheme, rng=rng
        ).confidence_interval
        hits += (low < 0) & (high > 0)
    assert 0.915 <= hits / 500 <= 0.975


def test_simultaneous_coverage_is_near_nominal():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(150):
        table = rng.normal(size=(40, 200)) + rng.normal(size=(40, 1))
        result = gr.bootstrap((table,), "mean", n_resamples=299, method="basic", rng=rng)
        hits += result.pvalue(simultaneous=True).min() > 0.1
    assert 0.85 <= hits / 150 <= 0.97
