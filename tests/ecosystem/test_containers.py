"""Data as users hold it gives the results of plain arrays."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuresample as gr
from gpuresample._backend import from_tensors

from ..helpers import on_host
from ..optional import pd, pl
from .calls import CALLS, X, Y, forest

pytestmark = pytest.mark.filterwarnings("ignore:All replicates are equal")
NAMES = ["a", "<b>", "$c$"]


@cache
def expected(name):
    return CALLS[name](X, Y)


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def in_pandas(dtype):
    index = [f"row {i % 7}" for i in range(len(Y))]
    return pd.DataFrame(X, index, NAMES).astype(dtype), pd.Series(Y, index[::-1]).astype(dtype)


KINDS = {
    "lists": lambda _: (X.tolist(), Y.tolist()),
    "int8": lambda _: (X.astype(np.int8), Y.astype(np.uint8)),
    "float32, Fortran": lambda _: (np.asfortranarray(X, np.float32), Y.astype(">f4")),
    "strided": lambda _: (np.repeat(X[::-1], 2, axis=1)[::-1, ::2], np.repeat(Y, 2)[::2]),
    "memory maps": lambda folder: (mapped(X, folder / "X.npy"), mapped(Y, folder / "y.npy")),
    "pandas": lambda _: in_pandas(float),
    "nullable": lambda _: in_pandas("Int64"),
    "polars": lambda _: (pl.DataFrame(X, NAMES), pl.Series(Y).cast(pl.Int16)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_containers(name, kind, tmp_path):
    data = KINDS[kind](tmp_path)
    assert_allclose(np.asarray(CALLS[name](*data), float), expected(name), 1e-6)
    assert_array_equal(np.asarray(data[0], float), X)
    assert_array_equal(np.asarray(data[1], float), Y)


@pytest.mark.parametrize("name", CALLS)
def test_device_arrays_stay_on_their_device(backend, name):
    data = backend.from_host(X[:30]), backend.from_host(Y[:30])
    found = CALLS[name](*data)
    assert found.device == data[0].device
    assert_allclose(on_host(found), CALLS[name](X[:30], Y[:30]), 1e-6, 1e-9)


@pytest.fixture(params=["torch", "jax.numpy"])
def library(request):
    return pytest.importorskip(request.param, reason="needs the `partners` extra")


@pytest.mark.parametrize("name", CALLS)
def test_tensors_come_back_as_tensors(library, name):
    data = [library.asarray(array, dtype=library.float32) for array in (X, Y)]
    found = CALLS[name](*data)
    assert type(found) is type(data[0])
    assert_allclose(np.asarray(found), expected(name), 1e-5, 1e-6)


def test_tensors_are_shared_and_reach_callables_as_they_are(library):
    y, kinds = library.asarray(Y, dtype=library.float32), set()
    assert np.shares_memory(from_tensors(y), np.from_dlpack(y))
    options = {"n_resamples": 50, "rng": 0, "method": "basic"}
    plain = gr.bootstrap(Y, "mean", **options)
    for statistic in [
        lambda x: kinds.add(type(x)) or (x.mean(), x.max()),
        lambda x, axis: kinds.add(type(x)) or x.mean(axis),
        gr.stats.weighted(lambda x, w: kinds.add(type(w)) or (w * x).mean(1)),
    ]:
        result = gr.bootstrap(y, statistic, **options)
        assert_allclose(result.to_frame().low.iloc[0], plain.confidence_interval.low, 1e-5)
    assert kinds == {type(y)}
    assert type(result.interval(0.5).low) is type(result.pvalue()) is type(y)
    assert gr.bootstrap(y, statistic, bootstrap_result=result, **options).n_resamples == 100
    narrow = library.asarray(Y, dtype=library.bfloat16)
    assert float(gr.bootstrap(narrow, "mean").statistic) == pytest.approx(Y.mean())


def test_a_tensor_may_need_its_gradient():
    torch = pytest.importorskip("torch", reason="needs the `partners` extra")
    data = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    assert_array_equal(forest(*data).predict(X), expected("predict"))
    assert forest(*data).score(*data) == forest(X, Y).score(X, Y)
    with pytest.raises(TypeError, match="sparse"):
        gr.loocv(data[0].to_sparse(), Y)


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_names_carry_through_and_stay_text(kind):
    table, y = KINDS[kind](None)
    for result in (
        gr.bootstrap(table, "median"),
        gr.bootstrap((table, y), gr.stats.ols(False)),
        gr.oob_importance(forest(table, y), table, y),
    ):
        assert list(result.to_frame().index) == NAMES
        assert "<b>" in repr(result)
        assert "&lt;b&gt;" in result._repr_html_()
        assert "$c$" not in result._repr_html_()


def test_a_table_shows_a_narrow_interval():
    cells = repr(gr.bootstrap(Y + 1.7e9, "mean", rng=0)).splitlines()[2].split()
    assert float(cells[3]) < float(cells[0]) < float(cells[4])
