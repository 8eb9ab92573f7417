import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as sk
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import gpuresample as gr

from ..emulator import is_emulated
from ..helpers import dataset
from ..optional import given, st
from .oracle import least_squares, make_data, ridge

X_D, Y_D = [0, 1, 2, 3, 4], [1, 3, 2, 5, 4]
AUTO = [24.231514, 19.248213, 19.334984, 19.424430, 19.033214]
AUTO += [18.978644, 18.833045, 18.961151, 19.068630, 19.490932]


def test_auto_equals_r(device):
    auto = dataset("ISLR", "Auto")
    result = gr.loocv(auto.horsepower, auto.mpg, degree=range(1, 11), device=device)
    assert_allclose(result.mse, AUTO, atol=1e-6)
    assert (result.best_params, result.device) == ({"degree": 7, "alpha": 0.0}, device)
    assert result.leverage.sum() == pytest.approx(8)
    assert result.to_frame().set_index("degree").mse[2] == result.mse[1]
    assert repr(result).splitlines()[2].split()[:3] == ["1", "0", "24.2315"]


def test_small_integers(device):
    result = gr.loocv(X_D, Y_D, alpha=[10, 0, 1, 1e-15], device=device)
    assert_allclose(result.mse, [2.101833, 1.811480, 1.696715, 1.811480], atol=1e-6)
    assert_allclose(result.predictions, [2.25, 1.974359, 3.25, 3.205128, 5.041667], atol=1e-6)
    assert_allclose(result.residuals, Y_D - result.predictions)
    assert np.ndim(gr.loocv(X_D, Y_D, device=device).mse) == 0


@given(
    shape=st.sampled_from(
        [(20, 2, 1), (30, 2, 3), (12, 11, 1), (12, 12, 1), (10, 25, 1), (8, 3, 2)]
    ),
    alpha=st.sampled_from([0.0, 1e-6, 3.0]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    n_targets=st.sampled_from([None, 3]),
    seed=st.integers(0, 1000),
)
def test_it_equals_refitting(device, shape, alpha, intercept, weighted, n_targets, seed):
    n, p, degree = shape
    X, y = make_data(seed, n_targets=n_targets, p=p, n=n)
    weights = np.arange(n) % 5 / 2 if weighted else np.ones(n)
    options = {"alpha": alpha, "degree": degree, "fit_intercept": intercept, "device": device}
    result = gr.loocv(X, y, sample_weight=weights if weighted else None, **options)

    final = (
        ridge(alpha, fit_intercept=intercept) if alpha else least_squares(fit_intercept=intercept)
    )
    estimator = make_pipeline(PolynomialFeatures(degree, include_bias=False), final)
    params = {f"{estimator.steps[-1][0]}__sample_weight": weights}
    expected = sk.cross_val_predict(estimator, X, y, cv=sk.LeaveOneOut(), params=params)
    assert_allclose(result.predictions, expected, 1e-6, 1e-6)
    losses = ((y - expected) ** 2).reshape(n, -1).mean(axis=1)
    assert_allclose(result.mse, np.average(losses, weights=weights), 1e-6)
    if not weighted:
        assert_allclose(result.standard_error, losses.std(ddof=1) / np.sqrt(n), 1e-6)
    # A row's leverage is how far its own fitted value follows its target.
    own = [estimator.fit(X, np.eye(n)[i], **params).predict(X[[i]])[0] for i in (0, 1, n - 1)]
    assert_allclose(result.leverage[[0, 1, -1]], own, atol=1e-6)


def test_a_row_of_leverage_one_is_refitted(device):
    X = np.c_[X_D, [0, 0, 1, 0, 0]]
    result = gr.loocv(X, Y_D, alpha=[0, 1e9], device=device)
    expected = sk.cross_val_predict(least_squares(), X, Y_D, cv=sk.LeaveOneOut())
    assert_allclose(result.mse[0], np.mean((expected - Y_D) ** 2))
    assert gr.loocv(X, Y_D, device=device).leverage[2] == pytest.approx(1)


def test_years_give_the_same_as_standardised_years(device):
    years, y = np.arange(1990, 2020), np.random.default_rng(0).normal(size=30)
    raw, scaled = (gr.loocv(x, y, degree=6, device=device) for x in (years, (years - 2004.5) / 8.7))
    assert_allclose(raw.predictions, scaled.predictions, 1e-9)


def test_device_input_stays_there_and_is_not_changed(emulated):
    X, y = make_data(0)
    on_device = emulated.from_host(X)
    result = gr.loocv(on_device, emulated.from_host(y), alpha=[1, 2])
    assert all(
        map(is_emulated, [result.mse, result.leverage, result.predictions, result.residuals])
    )
    assert_array_equal(emulated.to_host(on_device), X)
    assert_allclose(result.to_frame().mse, gr.loocv(X, y, alpha=[1, 2]).mse)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [0, 1, np.nan, 3, 4]}, "`X` contains NaN"),
        ({"y": [0, 1, np.inf, 3, 4]}, "`y` contains infinite"),
        ({"y": Y_D[1:]}, "`X` has 5 rows"),
        ({"X": [1], "y": [1]}, "two rows or more"),
        ({"X": np.ones((5, 2, 2))}, "vector or matrix"),
        ({"X": list("abcde")}, "strings"),
        ({"X": np.array(X_D) * 1e200}, "overflow"),
        ({"alpha": -1}, "`alpha`"),
        ({"alpha": []}, "`alpha` is empty"),
        ({"degree": [1, 2.5]}, "`degree`"),
        ({"sample_weight": [1, 1, 1, 1, -1]}, "negative"),
        ({"sample_weight": [0, 0, 0, 0, 1]}, "two rows or more"),
        ({"sample_weight": [1, 1]}, "`sample_weight` has shape"),
        ({"X": np.ones((5, 200)), "degree": 8}, "features needs.*GB.*degree"),
    ],
)
def test_bad_input(device, changes, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        gr.loocv(**({"X": X_D, "y": Y_D, "device": device} | changes))
