import asyncio
import re
import threading
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import gpuresample as gr
from gpuresample import __main__ as self_check
from gpuresample._backend import cuda as cuda_backend
from gpuresample._backend import devices, host

from ..emulator import EmulatedBackend, is_emulated
from ..helpers import run_python
from ..optional import given, st

pytestmark = pytest.mark.usefixtures("untraced")

X = np.random.default_rng(0).normal(size=40)


def where(data=X, statistic="mean", **options):
    return gr.bootstrap(data, statistic, n_resamples=50, rng=0, **options).device


def test_precedence(emulated, monkeypatch):
    assert where() == "cpu"
    monkeypatch.setenv("GPURESAMPLE_DEVICE", "CUDA")
    assert where() == "cuda:0"
    gr.set_device("cpu")
    assert where() == "cpu"
    with gr.use_device("cuda:0"):
        assert where() == "cuda:0"
        assert where(device="CPU") == "cpu"
    assert where() == "cpu"
    gr.set_device(None)
    assert where() == "cuda:0"


def test_use_device_stays_in_its_thread_and_task(emulated):
    seen = []
    with gr.use_device("cuda"):
        thread = threading.Thread(target=lambda: seen.append(where()))
        thread.start()
        thread.join()
    assert seen == ["cpu"]

    async def task(name):
        with gr.use_device(name):
            await asyncio.sleep(0)
            return where()

    async def both():
        return await asyncio.gather(task("cuda"), task("cpu"))

    assert asyncio.run(both()) == ["cuda:0", "cpu"]


def test_auto_keeps_gpu_input_there_and_moves_only_large_jobs(emulated, monkeypatch):
    assert where(emulated.from_host(X)) == "cuda:0"
    assert where() == "cpu"
    monkeypatch.setattr(devices, "_AUTO_GPU_COST", 50 * len(X))
    assert where() == "cuda:0"
    emulated.memory = 100
    assert where() == "cpu"


def test_cuda_means_the_inputs_gpu(emulated, monkeypatch):
    gpus = [emulated, EmulatedBackend(1)]
    monkeypatch.setattr(devices, "_survey", lambda: (gpus, ""))
    assert gr.available_devices() == ["cpu", "cuda:0", "cuda:1"]
    assert devices.choose_backend("cuda", gpus[1], 0, 0) is gpus[1]
    assert devices.choose_backend("cuda:0", gpus[1], 0, 0) is gpus[0]
    with pytest.raises(ValueError, match=r"`device` is \"cuda:2\".*cuda:1"):
        where(device="cuda:2")


@pytest.mark.parametrize("run_on", ["cpu", "cuda"])
def test_results_come_back_where_the_input_lies(emulated, run_on):
    for data, is_right in [
        (X, lambda value: isinstance(value, np.ndarray | np.generic)),
        (emulated.from_host(X), is_emulated),
    ]:
        result = gr.bootstrap(data, "mean", n_resamples=50, device=run_on)
        arrays = [result.statistic, result.standard_error, result.bootstrap_distribution]
        arrays += [*result.confidence_interval, *result.interval(0.5), result.n_undefined]
        assert all(map(is_right, arrays))
        assert "BCa" in repr(result)


def test_callables_get_the_inputs_type_unless_the_call_names_a_device(emulated):
    seen = set()

    def first(x, axis):
        seen.add(is_emulated(x))
        return x[..., 0]

    def first_mean(mean, cov):
        seen.add(is_emulated(mean))
        return mean[..., 0]

    for statistic in (first, gr.stats.from_moments(first_mean)):
        for data, default, device, on_gpu in [
            (X, "cuda", None, False),
            (X, "cuda", "auto", False),
            (X, "cpu", "cuda", True),
            (emulated.from_host(X), "cpu", None, True),
            (emulated.from_host(X), "cuda", "cpu", False),
        ]:
            seen.clear()
            with gr.use_device(default):
                where(data, statistic, device=device, method="percentile")
            assert seen == {on_gpu}


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "", 0])
def test_a_bad_name_is_refused(name):
    for call in (gr.set_device, lambda name: where(device=name)):
        with pytest.raises(ValueError, match=r'`device` must be "auto", "cpu"'):
            call(name)


def test_a_bad_environment_variable_is_named(monkeypatch):
    monkeypatch.setenv("GPURESAMPLE_DEVICE", "fast")
    with pytest.raises(ValueError, match="GPURESAMPLE_DEVICE must be"):
        where()


NO_GPU = """
import gpuresample as gr
print(gr.available_devices(), gr.bootstrap(list(range(10_000)), "mean", n_resamples=10**5).device)
try:
    gr.bootstrap([1, 2, 3], "mean", device="cuda")
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("shadow", "reason"),
    [("raise ModuleNotFoundError('cupy')", "`cuda13` extra"), (None, "NVIDIA driver")],
)
def test_with_no_gpu_auto_uses_the_cpu_and_cuda_says_why(tmp_path, shadow, reason):
    if shadow:
        (tmp_path / "cupy.py").write_text(shadow)
    output = run_python(NO_GPU, CUDA_VISIBLE_DEVICES="", PYTHONPATH=str(tmp_path))
    assert output.startswith("['cpu'] cpu")
    assert reason in output


def test_gpus_are_listed_only_if_cupy_can_compute(monkeypatch):
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 2, getDeviceProperties=lambda i: {"name": b"X"}
    )
    monkeypatch.setattr(cupy.cuda, "runtime", runtime)
    monkeypatch.setattr(cupy, "ones", np.ones)
    assert [gpu.name for gpu in cuda_backend.find_gpus()] == ["cuda:0", "cuda:1"]

    def missing(shape):
        raise RuntimeError("libnvrtc.so")

    monkeypatch.setattr(cupy, "ones", missing)
    with pytest.raises(RuntimeError, match=r"libnvrtc.*`cuda13` extra"):
        cuda_backend.find_gpus()


def test_the_self_check_passes(cuda, capsys):
    assert self_check.main() == 0
    report = capsys.readouterr().out
    assert report.count(": ok") == 1 + len(self_check.FAMILIES) * (len(gr.available_devices()) - 1)
    assert cuda.description in report


def skewed(to_host):
    return lambda array: to_host(array) * (1.001 if array.dtype.kind == "f" else 1)


def broken(to_host):
    return lambda array: 1 / 0


@pytest.mark.parametrize(("fault", "verdict"), [(skewed, "WRONG|FAILED"), (broken, "FAILED")])
def test_the_self_check_finds_a_fault_in_every_family(cuda, monkeypatch, capsys, fault, verdict):
    monkeypatch.setattr(cuda, "to_host", fault(cuda.to_host))
    assert self_check.main() == 1
    assert len(re.findall(verdict, capsys.readouterr().out)) == len(self_check.FAMILIES)


@pytest.mark.parametrize("n", [50, 70_000])
def test_long_sorts_and_reductions(backend, n):
    values = np.random.default_rng(0).normal(size=(n, 3))
    order, ordered = map(backend.to_host, backend.sort_rows(backend.from_host(values.T.copy())))
    np.testing.assert_array_equal(order, values.T.argsort())
    np.testing.assert_array_equal(ordered, np.sort(values.T))
    largest = backend.reduce(backend.xp.max, backend.from_host(values), 0)
    np.testing.assert_array_equal(backend.to_host(largest), values.max(axis=0, keepdims=True))


@given(
    st.lists(st.floats(), min_size=1, max_size=9),
    st.sampled_from([0, 1e-300, 1e-13, 1, 1e9]),
    st.sampled_from([0, 20]),
)
def test_the_radix_sort_equals_numpy(centres, spread, decimals):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        values = rng.choice(centres, (40, 1000)) + spread * rng.normal(size=(40, 1000)).round(
            decimals
        )
    order, ordered = host.sort_rows(values)
    for found in (ordered, np.take_along_axis(values, order, axis=1), host.sorted_rows(values)):
        np.testing.assert_array_equal(found, np.sort(values))
    assert (np.sort(order) == np.arange(1000)).all()
