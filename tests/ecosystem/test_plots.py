import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import gpuresample as gr

from ..optional import optional, pd
from .calls import X, Y, forest

matplotlib = optional("matplotlib")
pyplot = optional("matplotlib.pyplot")

matplotlib.use("agg")
NAMES = [r"$\nonsense$", "_hidden", "x" * 200]
TABLE = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def rendered(ax):
    ax.figure.savefig(io.BytesIO())  # fails on text that is read as bad mathematics
    return ax


def test_a_histogram_shows_its_interval(backend):
    result, (_, given) = (
        gr.bootstrap(backend.from_host(Y), "mean", n_resamples=500),
        pyplot.subplots(),
    )
    assert rendered(result.plot(given)) is given
    *bars, band = given.patches
    assert sum(bar.get_height() for bar in bars) >= 499
    assert_allclose(band.get_bbox().intervalx, result.to_frame()[["low", "high"]].iloc[0])


def test_several_outputs_and_open_intervals():
    result = gr.bootstrap(TABLE, "mean", alternative="less")
    ax = rendered(result.plot())
    assert [text.get_text() for text in ax.get_yticklabels()][:2] == NAMES[:2]
    assert_allclose(
        np.array(ax.collections[0].get_segments())[:, 1, 0], result.confidence_interval.high
    )
    assert rendered(result.plot(output=NAMES[0])).get_xlabel() == NAMES[0]
    with pytest.raises(ValueError, match="`output`"):
        result.plot(output="y")
    wide = gr.bootstrap((X.T.repeat(9, axis=0),), "mean", n_resamples=99, rng=0)
    assert_allclose(rendered(wide.plot()).lines[0].get_ydata(), np.sort(wide.statistic))


def test_outputs_of_other_scales_are_all_visible():
    result = gr.bootstrap((X * [1e-6, 1, 1e6],), "mean", rng=0)
    ax = rendered(result.plot())
    lengths = np.ptp(np.array(ax.collections[0].get_segments())[..., 0], axis=1)
    assert lengths.min() > np.ptp(ax.get_xlim()) / 10
    (numbers,) = ax.child_axes
    assert f"{result.confidence_interval.high[0]:.4g}]" in numbers.get_yticklabels()[0].get_text()


def test_outputs_far_apart_get_their_numbers():
    result = gr.bootstrap((X + np.array([0, 40, 1e7]),), "mean", rng=0)
    text = rendered(result.plot()).child_axes[0].get_yticklabels()[2].get_text()
    ends = np.array(text.partition("[")[2].rstrip("]").split(","), float)
    assert_allclose(ends, np.array(result.confidence_interval)[:, 2], 0, 0.01)


def test_curves_mark_the_best_and_the_one_se_choice():
    alphas = [0.1, 10, 1e3, 3e3, 1e5]
    grid = {"alpha": alphas, "fit_intercept": [True, False]}
    search, loocv = gr.GridSearchCV(Ridge(), grid).fit(X, Y), gr.loocv(X, Y, alpha=alphas)
    for result, best, simple in [
        (search, search.best_params_, search.one_se_params_),
        (loocv, loocv.best_params, loocv.one_se_params),
    ]:
        ax = rendered(result.plot())
        marks = [line.get_xdata()[0] for line in ax.lines if line.get_fillstyle() == "none"]
        assert marks == [best["alpha"], simple["alpha"]]
        assert simple["alpha"] > best["alpha"]
    assert loocv.mse[alphas.index(simple["alpha"])] < (loocv.mse + loocv.standard_error).min()
    search = gr.GridSearchCV(
        Ridge(), {"solver": ["svd", "lsqr"]}, scoring=["r2", "neg_max_error"], refit=False
    )
    assert rendered(search.fit(X, Y).plot(metric="r2")).get_ylabel() == "test r2"


def test_the_toolkit():
    data = forest(TABLE, Y), TABLE, Y
    for tool in (gr.oob_curve, gr.tune_max_features):
        result = tool(*data)
        assert_allclose(rendered(result.plot()).lines[0].get_ydata(), result.error)
    assert rendered(gr.oob_importance(*data).plot()).get_yticklabels()[0].get_text() == NAMES[0]
    result = gr.strength_and_correlation(*data)
    assert rendered(result.plot()).patches[1].get_width() == result.strength
