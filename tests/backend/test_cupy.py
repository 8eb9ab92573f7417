"""Where CuPy differs from NumPy, and where its arrays meet the user's own code and options."""

import pickle
import sys
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import model_selection as sk
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error

import gpuresample as gr
from gpuresample._backend import tensors

from ..ecosystem.calls import CALLS, X, Y, forest
from ..helpers import run_python

pytestmark = pytest.mark.usefixtures("untraced")

NAN_OF_EACH_SIGN = np.array([np.nan, -np.nan])


@pytest.mark.parametrize("shape", [(1, 50), (3, 50), (1, 70_000), (2, 70_000)])
def test_nan_of_either_sign_is_sorted_last(backend, shape):
    rng = np.random.default_rng(0)
    values = np.where(
        rng.random(shape) < 0.2, rng.choice(NAN_OF_EACH_SIGN, shape), rng.normal(size=shape)
    )
    order, ordered = map(backend.to_host, backend.sort_rows(backend.from_host(values)))
    alone = backend.to_host(backend.sorted_rows(backend.from_host(values)))
    for found in (ordered, alone, np.take_along_axis(values, order, axis=1)):
        assert_array_equal(found, np.sort(values))


def test_replicates_of_zero_over_zero_are_left_out(device):
    truth, scores = np.arange(60) < 3, np.random.default_rng(0).normal(size=60)
    with pytest.warns(stats.DegenerateDataWarning, match="undefined"):
        result = gr.bootstrap((truth, scores), "roc_auc", n_resamples=400, rng=0, device=device)
    lacks_a_class = ~truth[gr.resample_indices(60, 400, rng=0)].any(axis=1)
    assert result.n_undefined == lacks_a_class.sum() > 0
    assert_allclose(result.standard_error, np.nanstd(result.bootstrap_distribution, ddof=1))


def test_long_columns_with_gaps_of_either_sign(cuda):
    values = np.random.default_rng(0).normal(size=(70_000, 2))
    values[::5] = NAN_OF_EACH_SIGN
    values[::10, 0], values[5::10, 1] = 0.5, 0.5
    options = {"n_resamples": 2, "method": "basic", "nan_policy": "omit", "device": "cuda"}
    assert_allclose(gr.bootstrap((values,), "median", **options).statistic, np.nanmedian(values, 0))
    stumps = [
        gr.RandomForestRegressor(1, max_depth=1, max_features=None, random_state=0, device=device)
        .fit(values, np.nan_to_num(values[:, 1], nan=3.0))
        .predict(values[:20])
        for device in ("cuda", "cpu")
    ]
    assert_array_equal(*stumps)


def absolute_error(estimator, X, y):
    return -mean_absolute_error(y, estimator.predict(X))


@pytest.mark.parametrize(("default", "named"), [("cuda", None), ("cpu", "cuda")])
def test_a_scorer_gets_host_arrays_from_host_input(cuda, default, named):
    model, options = (
        gr.RandomForestRegressor(3, random_state=0),
        {"cv": 2, "scoring": absolute_error},
    )
    search = gr.GridSearchCV(model, {"max_depth": [1, 3]}, **options)
    expected = [sk.cross_val_score(one, X, Y, **options) for one in (model, search)]
    options |= {"device": named, "error_score": "raise"}
    with gr.use_device(default):
        assert_allclose(gr.cross_val_score(model, X, Y, **options), expected[0])
        options["scoring"] = "neg_mean_absolute_error"  # the inner search keeps its own
        assert_allclose(gr.cross_val_score(search, X, Y, **options), expected[1])


def test_a_scorer_gets_device_arrays_from_device_input(cuda):
    model, data = gr.RandomForestRegressor(3, random_state=0), (cupy.asarray(X), cupy.asarray(Y))
    found = gr.cross_val_score(model, *data, scoring=lambda m, X, y: -abs(m.predict(X) - y).mean())
    assert_allclose(found.get(), sk.cross_val_score(model, X, Y, scoring=absolute_error))
    with pytest.raises(TypeError, match="`scoring` got CuPy arrays"):
        gr.cross_val_score(model, *data, scoring=absolute_error, error_score="raise")


def after_all_intervals(statistic, **options):
    result = gr.bootstrap((X,), statistic, n_resamples=40, rng=0, **options)
    result.interval(simultaneous=True), result.pvalue(), result.interval(method="BCa")
    return result


KEPT = {
    "simultaneous": lambda: after_all_intervals("mean"),
    "studentized": lambda: after_all_intervals("mean", method="studentized"),
    "nested": lambda: after_all_intervals("median", method="studentized", n_inner_resamples=9),
    "loocv": lambda: gr.loocv(X, Y, alpha=[0, 1]),
    "search": lambda: gr.GridSearchCV(Ridge(), {"alpha": [1, 2]}).fit(X, Y),
    "forest search": lambda: gr.GridSearchCV(forest(X, Y), {"max_depth": [1]}, cv=2).fit(X, Y),
    "forest": lambda: gr.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, Y),
    "imputer": lambda: gr.ProximityImputer(forest(X, Y), max_iter=1).fit(X),
    "curve": lambda: gr.oob_curve(forest(X, Y), X, Y),
    "importance": lambda: gr.oob_importance(forest(X, Y), X, Y),
    "tuning": lambda: gr.tune_max_features(forest(X, Y), X, Y),
    "strength": lambda: gr.strength_and_correlation(forest(X, Y), X, Y),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_comes_of_host_input_pickles_no_device_array(cuda, name):
    with gr.use_device("cuda"):
        kept = KEPT[name]()
    saved = pickle.dumps(kept)
    assert b"cupy" not in saved
    if isinstance(kept, gr.BootstrapResult):
        assert_allclose(
            pickle.loads(saved).interval(simultaneous=True), kept.interval(simultaneous=True)
        )


def replicates(statistic, data=Y, **options):
    return gr.bootstrap(data, statistic, **{"n_resamples": 20, "rng": 0} | options)


def fitted(kind=gr.RandomForestRegressor, **options):
    return kind(**{"n_estimators": 3, "random_state": 0} | options).fit(X, Y).predict(X)


# Each takes a function that makes an array.
OPTIONS = {
    "alpha": lambda a: gr.loocv(X, Y, alpha=a([0.0, 2.0])).mse,
    "one alpha": lambda a: gr.loocv(X, Y, alpha=a(2.0), fit_intercept=a(False)).mse,
    "degree": lambda a: gr.loocv(X, Y, degree=[a(1), a(2)]).mse,
    "grid": lambda a: gr.GridSearchCV(Ridge(), {"alpha": a([1.0, 1e4])}).fit(X, Y).predict(X),
    "grid of lists": lambda a: gr.GridSearchCV(Ridge(), [{"alpha": [a(9.0)]}]).fit(X, Y).predict(X),
    "cv": lambda a: gr.cross_val_score(Ridge(), X, Y, cv=a(3)),
    "an estimator's": lambda a: gr.cross_val_score(Ridge(a(9.0)), X, Y, error_score=a(0.0)),
    "counts": lambda a: replicates("mean", n_resamples=a(30), batch=a(7), rng=a(5)).bias,
    "level": lambda a: replicates("mean").interval(a(0.5)).low,
    "null": lambda a: replicates("mean", (X,)).pvalue([a(20), a(25), a(30)]),
    "quantiles": lambda a: replicates(gr.stats.quantile([a(0.2), a(0.7)]), X[:, 0]).bias,
    "trimming": lambda a: replicates(gr.stats.trimmed_mean(a(0.1))).bias,
    "pos_label": lambda a: replicates(gr.stats.recall(a(0)), (Y > 2, Y > 1)).bias,
    "blocks": lambda a: replicates("mean", scheme=gr.schemes.MovingBlock(a(3))).bias,
    "mean length": lambda a: replicates("mean", scheme=gr.schemes.StationaryBlock(a(2.5))).bias,
    "categories": lambda a: fitted(categorical_features=a([1])),
    "flags": lambda a: fitted(categorical_features=a([True, False, False])),
    "limits": lambda a: fitted(max_features=a(0.7), max_depth=a(3), min_impurity_decrease=a(0.1)),
    "seed": lambda a: fitted(n_estimators=a(2), random_state=a(4), max_samples=a(30)),
    "class_weight": lambda a: fitted(gr.RandomForestClassifier, class_weight={0.0: a(9.0)}),
    "candidates": lambda a: gr.tune_max_features(forest(X, Y), X, Y, candidates=a([1, 2])).error,
    "groups": lambda a: (
        gr.oob_importance(forest(X, Y), X, Y, feature_groups=[a([0, 1])]).importances
    ),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options_may_be_device_arrays(cuda, name):
    assert_array_equal(OPTIONS[name](cupy.asarray), OPTIONS[name](lambda value: value))


def test_a_forest_with_such_options_can_be_saved(cuda, tmp_path):
    model = gr.RandomForestRegressor(2, categorical_features=cupy.asarray([1])).fit(X, Y)
    model.save(tmp_path / "forest")
    assert_array_equal(gr.load(tmp_path / "forest").predict(X), model.predict(X))


@pytest.mark.parametrize("name", CALLS)
def test_lists_of_device_arrays_are_lists(cuda, name):
    found = CALLS[name](list(cupy.asarray(X[:30])), list(cupy.asarray(Y[:30])))
    assert_allclose(found, CALLS[name](X[:30], Y[:30]), 1e-9)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x: np.asarray(x).mean(),
        lambda x, axis: np.asarray(x).mean(axis),
        gr.stats.rows(lambda x: np.asarray(x).mean()),
        gr.stats.weighted(lambda x, w: np.asarray(w) @ x),
        gr.stats.from_moments(lambda mean, cov: np.asarray(mean)[..., 0]),
    ],
)
def test_a_function_for_the_host_is_told_what_it_got(cuda, statistic):
    for data, device in [(cupy.asarray(Y), None), (Y, "cuda")]:
        with pytest.raises(TypeError, match=r'got CuPy arrays.*pass `device="cpu"`'):
            replicates(statistic, data, device=device)
    assert isinstance(replicates(statistic, cupy.asarray(Y), device="cpu").bias, cupy.ndarray)


def test_a_tensor_on_a_gpu_says_that_it_needs_cupy(monkeypatch):
    tensor = SimpleNamespace(dtype="float32", __dlpack__=None, __dlpack_device__=lambda: (2, 0))
    monkeypatch.setattr(tensors, "is_jax_array", lambda value: value is tensor)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="`cuda13` extra, or move the tensor"):
        gr.loocv(tensor, Y)


FORKED = """
import os, sys, cupy, gpuresample as gr
from gpuresample._backend import devices
devices._AUTO_GPU_COST = 0
def where():
    return gr.bootstrap([1, 2, 4, 8], "mean", n_resamples=9, method="basic").device
print({}, flush=True)
if os.fork() == 0:
    print(where())
    try:
        gr.set_device("cuda")
    except RuntimeError as error:
        print(error)
    sys.stdout.flush()
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(
    ("use", "reason"),
    [("where()", '"spawn"'), ("'cuda:%d' % cupy.empty(1).device.id", "no usable")],
)
def test_a_forked_child_takes_the_cpu(cuda, use, reason):
    parent, child, error = run_python(FORKED.format(use), with_gpu=True).splitlines()
    assert (parent, child) == ("cuda:0", "cpu")
    assert reason in error
