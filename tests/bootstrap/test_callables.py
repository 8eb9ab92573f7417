import threading

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gpuresample as gr

from ..optional import pd, pl

pytestmark = pytest.mark.usefixtures("untraced")

RNG = np.random.default_rng(0)
X, Y, Z = RNG.lognormal(size=30), RNG.normal(size=30), RNG.normal(size=17)


def mean(x, axis):
    return array_namespace(x).mean(x, axis=axis)


def mean_and_sd(x, axis):
    return mean(x, axis), array_namespace(x).std(x, axis=axis)


def spread(x):
    xp = array_namespace(x)
    return xp.max(x) - xp.mean(x)


def gap(x, y, axis):
    return mean(x, axis) - 2 * mean(y * y, axis)


def plain_pair(x, y):
    xp = array_namespace(x)
    return xp.stack([xp.mean(x) * xp.mean(y), xp.std(x), xp.sum(y * y)])


def test_a_callable_sees_resample_indices_in_order(device):
    options = {"n_resamples": 20, "method": "percentile", "rng": 3, "device": device}
    for position in (0, 13, 16):
        result = gr.bootstrap((X, Z), lambda x, z, p=position: (x[p], z[p]), **options)
        rows = [
            gr.resample_indices(n, 20, rng=3, sample=s)[:, position] for s, n in enumerate((30, 17))
        ]
        assert_array_equal(result.bootstrap_distribution, [X[rows[0]], Z[rows[1]]])


CALLS = {
    "vectorised": ((X,), mean, {}),
    "plain": ((X,), spread, {}),
    "forced plain": ((X,), lambda x, axis=None: mean(x, axis), {"vectorized": False}),
    "two samples": ((X, Z), gap, {}),
    "paired": ((X, Y), gap, {"paired": True}),
    "axis 0": ((RNG.lognormal(size=(12, 3)),), mean, {}),
    "axis 1": ((RNG.lognormal(size=(2, 12, 3)),), mean, {"axis": 1}),
    "broadcast": ((RNG.lognormal(size=(2, 1, 9)), RNG.normal(size=(3, 7))), gap, {"axis": -1}),
    "plain vector": ((X, Z), plain_pair, {}),
    "plain vector by column": ((RNG.random((19, 2)), RNG.random((18, 1))), plain_pair, {}),
    "built-in on axis 1": ((RNG.lognormal(size=(2, 12, 3)),), np.std, {"axis": 1}),
}


@pytest.mark.parametrize("name", CALLS)
def test_scipy_agrees_given_the_same_replicates(device, name):
    data, statistic, options = CALLS[name]
    result = gr.bootstrap(
        data, statistic, n_resamples=150, batch=64, rng=0, device=device, **options
    )
    own = stats.bootstrap(
        data, statistic, n_resamples=150, random_state=0, method="basic", **options
    )
    assert result.bootstrap_distribution.shape == own.bootstrap_distribution.shape
    assert_allclose(result.standard_error, own.standard_error, rtol=0.5)
    for method in ("BCa", "percentile", "basic"):
        for alternative in ("two-sided", "less", "greater"):
            rule = {"method": method, "alternative": alternative, "confidence_level": 0.9}
            expected = stats.bootstrap(
                data, statistic, n_resamples=0, bootstrap_result=result, **rule, **options
            )
            assert_allclose(result.interval(**rule), expected.confidence_interval, 1e-9)
    assert_allclose(result.standard_error, expected.standard_error, 1e-12)


def test_each_output_equals_its_scalar_run(device):
    options = {"n_resamples": 300, "rng": 1, "device": device}
    both = gr.bootstrap(X, mean_and_sd, **options)
    for i, name in enumerate(["mean", "std"]):
        one = gr.bootstrap(X, name, **options)
        assert_allclose(both.bootstrap_distribution[i], one.bootstrap_distribution, 1e-12)
        assert_allclose(np.array(both.confidence_interval)[:, i], one.confidence_interval, 1e-10)


def test_a_difference_of_callables_equals_the_builtin(device):
    results = [
        gr.bootstrap((X, Z), gr.stats.difference(s), n_resamples=200, rng=0, device=device)
        for s in (mean, "mean")
    ]
    assert_allclose(*(result.interval(method="expanded percentile") for result in results), 1e-10)


def test_a_long_jackknife_deletes_groups(device):
    x, lengths = np.sort(np.random.default_rng(0).lognormal(size=2503)), []

    def total(x, axis):
        lengths.extend([x.shape[-1]] * (x.shape[0] if x.ndim > 1 else 0))
        return array_namespace(x).sum(x + 100, axis=axis)

    result = gr.bootstrap(x, total, n_resamples=300, rng=0, device=device)
    assert 250 < sum(length < len(x) for length in lengths) <= 300
    d = x - x.mean()
    assert_allclose(
        result._inputs.acceleration.get(), (d**3).sum() / 6 / (d**2).sum() ** 1.5, atol=0.005
    )


@pytest.mark.parametrize("statistic", ["mean", mean])
def test_the_acceleration_of_600_rows_does_not_depend_on_b(device, statistic):
    x = np.random.default_rng(1).lognormal(size=600)
    few, many = (
        gr.bootstrap(x, statistic, n_resamples=b, rng=b, device=device) for b in (200, 700)
    )
    assert np.isfinite(few.confidence_interval).all()
    assert few._inputs.acceleration.get() == many._inputs.acceleration.get()


def test_callables_get_threads_only_on_request():
    def run(**options):
        threads, met = set(), threading.Event()

        def statistic(x):
            threads.add(threading.get_ident())
            if len(threads) > 1:
                met.set()
            met.wait(0.001)
            return x.mean()

        return threads, gr.bootstrap(X, statistic, n_resamples=300, batch=10, rng=0, **options)

    (alone, serial), (several, threaded) = run(), run(n_jobs=2)
    assert alone == {threading.get_ident()}
    assert len(several) > 1
    assert_array_equal(serial.bootstrap_distribution, threaded.bootstrap_distribution)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_plain_callable_gets_frames(library):
    frame = library.DataFrame({"x": X, "group": list("abc" * 10), "k": range(30)})
    if library is pd:
        frame = frame.astype({"group": "category", "k": "Int64"}).set_axis(range(60, 0, -2))

    def statistic(rows, y):
        assert list(rows.dtypes) == list(frame.dtypes)
        return pd.Series({"x": rows["x"].mean(), "y": y.mean()})

    result = gr.bootstrap((frame, Y), statistic, paired=True, n_resamples=40, rng=0)
    rows = gr.resample_indices(30, 40, rng=0)
    assert_allclose(result.bootstrap_distribution, [X[rows].mean(axis=1), Y[rows].mean(axis=1)])
    assert list(result.to_frame().index) == ["x", "y"]


def test_a_callable_gets_its_dtype_and_its_nans():
    counts = gr.bootstrap([0, 1, 1, 2, 0, 1], lambda x: np.bincount(x, minlength=3), rng=0)
    assert_array_equal(counts.statistic, [2, 3, 1])
    assert gr.bootstrap([*X, np.nan], np.nanmean, rng=0).statistic == pytest.approx(X.mean())


def test_the_callers_data_and_the_result_are_independent():
    def vandal(x):
        value = x.mean()
        x[:] = 0
        return value

    x = X.copy()
    results = [gr.bootstrap(x, s, n_resamples=200, method="basic", rng=0) for s in (vandal, "mean")]
    assert_array_equal(x, X)
    x[:] = 1
    expected = gr.bootstrap(X, "mean", n_resamples=200, rng=0).interval(method="bca")
    for result in results:
        assert_allclose(result.interval(method="bca"), expected)


@pytest.mark.parametrize(
    ("statistic", "error", "message"),
    [
        (lambda x: None, TypeError, "`statistic` returned None"),
        (lambda x: "high", TypeError, "`statistic` returns must hold real numbers"),
        (lambda x: 1j, TypeError, "complex"),
        (lambda x: [], ValueError, "empty"),
        (lambda x: np.unique(x), ValueError, "same shape for every resample|differ in shape"),
        (lambda x, axis: x.mean(), ValueError, "pass `vectorized=False`"),
        (lambda x: 1 // 0, ZeroDivisionError, "zero"),
    ],
)
def test_bad_callables(statistic, error, message):
    with pytest.raises(error, match=message):
        gr.bootstrap(X, statistic)


def test_labels_that_move_between_resamples_are_refused():
    frame = pd.DataFrame({"g": list("a" * 26 + "b" * 24)})
    with pytest.raises(ValueError, match=r"labels \['a', 'b'\].*reindex"):
        gr.bootstrap(frame, lambda rows: rows.g.value_counts(), rng=0)


def test_a_reused_buffer_and_a_late_none():
    buffer = np.zeros(1)

    def into_buffer(x):
        buffer[0] = x.mean()
        return buffer

    results = [gr.bootstrap(X, s, n_resamples=99, rng=0) for s in (into_buffer, "mean")]
    assert_allclose(results[0].bootstrap_distribution[0], results[1].bootstrap_distribution)
    with pytest.warns(stats.DegenerateDataWarning, match="undefined"):
        gr.bootstrap(X, lambda x: x[1] if x[0] <= X[0] else None, method="basic", rng=0)


def test_the_grouped_jackknife_leaves_out_every_row():
    x, unseen = np.arange(1001), set(range(1001))

    def statistic(rows):
        if len(rows) < len(x):
            unseen.intersection_update(rows)
        return rows.mean()

    gr.bootstrap(x, statistic, n_resamples=50, rng=0)
    assert not unseen


def test_vectorized_reaches_the_statistic_inside_a_difference():
    contrast = gr.stats.difference(lambda frame, axis=None: frame["u"].mean())
    frames = {"a": pd.DataFrame({"u": X}), "b": pd.DataFrame({"u": Z})}
    result = gr.bootstrap(frames.values(), contrast, vectorized=False, n_resamples=50, rng=0)
    assert result.statistic == pytest.approx(X.mean() - Z.mean())
