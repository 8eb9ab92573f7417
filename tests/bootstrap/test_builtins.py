"""Each replicate of a built-in equals plain NumPy on `resample_indices`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import DegenerateDataWarning

import gpuresample as gr
from gpuresample._statistics.sums.moments import BoundMoments

from ..optional import given, st

pytestmark = pytest.mark.usefixtures("untraced")


def centred(x):
    return x - x.mean(axis=0)


def covariance(x, y):
    return (centred(x) * centred(y)).sum(axis=0) / (len(x) - 1)


def partial_slope(mean, cov):
    return mean[..., 2] + cov[..., 0, 2] / cov[..., 1, 1]


# name: (built-in, number of samples, NumPy's version on rows)
BUILTINS = {
    "mean": (gr.stats.mean(), 1, lambda x: x.mean(axis=0)),
    "sum": (gr.stats.sum(), 1, lambda x: x.sum(axis=0)),
    "var": (gr.stats.var(), 1, lambda x: x.var(axis=0)),
    "var1": (gr.stats.var(ddof=1), 1, lambda x: x.var(axis=0, ddof=1)),
    "std": (gr.stats.std(ddof=1), 1, lambda x: x.std(axis=0, ddof=1)),
    "ratio": (gr.stats.ratio(), 2, lambda x, y: x.sum(axis=0) / y.sum(axis=0)),
    "covariance": (gr.stats.covariance(), 2, covariance),
    "correlation": (
        gr.stats.correlation(),
        2,
        lambda x, y: covariance(x, y) / x.std(axis=0, ddof=1) / y.std(axis=0, ddof=1),
    ),
    "from_moments": (
        gr.stats.from_moments(partial_slope),
        3,
        lambda x, y, z: z.mean(axis=0) + covariance(x, z) / y.var(axis=0, ddof=1),
    ),
}


def naive(function, samples, n_resamples, rng):
    rows = gr.resample_indices(len(samples[0]), n_resamples, rng=rng)
    return np.stack([function(*(x[r] for x in samples)) for r in rows], axis=-1)


def replicates(samples, statistic, n_resamples=60, **options):
    options = {"method": "percentile", "rng": 0} | options
    return gr.bootstrap(
        samples, statistic, n_resamples=n_resamples, **options
    ).bootstrap_distribution


@pytest.mark.parametrize("name", BUILTINS)
@pytest.mark.parametrize("shape", [(13,), (1029,), (50, 2), (70, 3, 4)], ids=str)
def test_replicates_equal_numpy(device, name, shape):
    statistic, k, function = BUILTINS[name]
    samples = tuple(np.random.default_rng(1).lognormal(size=(k, *shape)))
    result = gr.bootstrap(samples, statistic, n_resamples=30, rng=7, device=device)
    assert result.device == device
    assert_allclose(result.bootstrap_distribution, naive(function, samples, 30, 7), 1e-11, 1e-13)
    assert_allclose(result.statistic, function(*samples), 1e-11, 1e-13)


@given(
    name=st.sampled_from(["mean", "sum", "var", "std", "ratio", "covariance"]),
    n=st.integers(8, 300),
    columns=st.sampled_from([(), (1,), (3,), (11,)]),
    offset=st.sampled_from([0, 5, -1e4]),
    scale=st.sampled_from([1e-100, 1.0, 1e100]),
    seed=st.integers(0, 2**32),
)
def test_any_shape_offset_and_scale(device, name, n, columns, offset, scale, seed):
    statistic, k, function = BUILTINS[name]
    samples = tuple(scale * (offset + np.random.default_rng(seed).random((k, n, *columns))))
    expected = naive(function, samples, 9, seed)
    actual = replicates(samples, statistic, 9, rng=seed, device=device)
    assert_allclose(actual, expected, 1e-9, 1e-12 * np.abs(expected).max())


def test_a_sample_longer_than_a_slice_with_rejected_draws(device):
    x = np.random.default_rng(0).normal(size=300_001)
    assert_allclose(replicates(x, "sum", 3, device=device), naive(np.sum, [x], 3, 0), atol=1e-8)


@pytest.mark.parametrize("name", BUILTINS)
def test_the_jackknife_from_totals_equals_leaving_rows_out(device, name):
    statistic, k, function = BUILTINS[name]
    samples = np.random.default_rng(2).lognormal(size=(k, 25, 2))
    samples[:, 3, 1] = 1e12
    rest = [function(*np.delete(samples, i, axis=1)) for i in range(25)]
    influence = np.mean(rest, axis=0) - rest
    expected = (influence**3).sum(axis=0) / (6 * (influence**2).sum(axis=0) ** 1.5)
    result = gr.bootstrap(tuple(samples), statistic, n_resamples=200, rng=0, device=device)
    assert_allclose(result._inputs.acceleration.get(), expected, 1e-6)


@pytest.mark.parametrize("name", ["mean", "std", "correlation"])
@pytest.mark.parametrize("n", [9, 700])
def test_batches_and_threads_change_no_bit(device, name, n):
    statistic, k, _ = BUILTINS[name]
    samples = np.random.default_rng(3).normal(size=(k, n))
    samples[:, :4] += 1e6
    expected = replicates(tuple(samples), statistic, 400, device=device)
    for batch, n_jobs in [(1, 1), (7, 3), (399, 2)]:
        actual = replicates(
            tuple(samples), statistic, 400, batch=batch, n_jobs=n_jobs, device=device
        )
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("columns", [(), (12,)])
def test_variance_survives_an_outlier_an_offset_and_float32(device, columns):
    noise = np.random.default_rng(4).normal(size=(50, *columns))
    spiked = noise.copy()
    spiked[17] = 1e12
    assert_allclose(
        replicates((spiked,), "var", device=device),
        naive(BUILTINS["var"][2], [spiked], 60, 0),
        1e-11,
    )
    shifted = noise + 1e9
    assert_allclose(
        replicates((shifted,), "var", device=device), replicates((shifted - 1e9,), "var"), 1e-12
    )
    single = (noise + 1e3).astype(np.float32)
    assert_allclose(
        replicates((single,), "var", device=device),
        replicates((single.astype(float),), "var"),
        1e-12,
    )


@pytest.mark.parametrize("columns", [1, 7])
def test_replicates_far_from_the_centre_are_redone(device, columns):
    x = np.tile([[0.1], [0.3], [0.7], [1e9 + 0.1], [1e9 + 0.4], [1e9 + 0.5]], columns)
    x[:, 1:] = np.random.default_rng(0).permuted(x[:, 1:], axis=0)
    expected = naive(lambda x: (x - x[0]).var(axis=0), [x], 3000, 0)
    assert (expected < 1).any()
    assert_allclose(replicates((x,), "var", 3000, device=device), expected, 1e-11)


def test_a_constant_resample_has_no_correlation(device):
    x, y = np.array([0.1, 0.7, 1.3]), np.array([0.3, 0.2, 0.9])
    with pytest.warns(DegenerateDataWarning, match="undefined"):
        values = replicates((x, y), "correlation", 500, device=device)
    assert_array_equal(np.isnan(values), np.ptp(gr.resample_indices(3, 500, rng=0), axis=1) == 0)
    assert np.nanmax(np.abs(values)) == 1


def test_a_resample_of_zeros_sums_to_exactly_zero(device):
    x = np.array([0, 0, 0.1, 0.1, 0.1, 0.7])
    assert_array_equal(
        replicates(x, "mean", 3000, device=device) == 0, naive(np.sum, [x], 3000, 0) == 0
    )


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("name", ["mean", "ratio"])
def test_difference(device, name, paired, relative):
    statistic, k, function = BUILTINS[name]
    a, b = np.random.default_rng(5).lognormal(size=(2, k, 30))
    rows = [gr.resample_indices(30, 60, rng=0, sample=s).T for s in (0, 0 if paired else 1)]
    first, second = function(*a[:, rows[0]]), function(*b[:, rows[1]])
    contrast = gr.stats.difference(statistic, relative=relative)
    actual = replicates((*a, *b), contrast, paired=paired, device=device)
    assert_allclose(actual, (first - second) / (second if relative else 1), atol=1e-13)


def test_from_moments_returns_several_values(device):
    samples = tuple(np.random.default_rng(6).normal(size=(2, 40)))
    means = [replicates(x, "mean") for x in samples]
    for f in (lambda mean, cov: mean, lambda mean, cov: (mean[..., 0], mean[..., 1])):
        assert_allclose(
            replicates(samples, gr.stats.from_moments(f), device=device), means, atol=1e-14
        )
    assert replicates(
        samples, gr.stats.from_moments(lambda mean, cov: cov), device=device
    ).shape == (2, 2, 60)


@pytest.mark.parametrize("name", ["mean", "sum", "var", "std"])
def test_names_and_library_functions_run_as_builtins(name, monkeypatch):
    import cupy

    x = np.arange(20.0)
    expected = replicates(x, getattr(gr.stats, name)())
    marked = getattr(np, name)(x) + np.arange(-30, 30)
    monkeypatch.setattr(BoundMoments, "replicates", lambda self, start, stop: marked[start:stop])
    for statistic in (name.upper(), getattr(np, name), getattr(cupy, name)):
        assert replicates(x, statistic).tolist() == marked.tolist()
    assert_allclose(replicates(x, lambda x: getattr(np, name)(x)), expected)
