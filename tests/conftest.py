import os
from pathlib import Path

# Kernels do not check bounds, so their tests do. Set before Numba is imported.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import hypothesis
import pytest

import gpuresample as gr
from gpuresample._backend import choose_backend, devices, host

from .emulator.backend import install

ROOT = Path(__file__).parents[1]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.differing_executors,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_device(monkeypatch):
    monkeypatch.delenv("GPURESAMPLE_DEVICE", raising=False)
    monkeypatch.setattr(devices, "_process_device", None)


@pytest.fixture
def emulated(monkeypatch):
    return install(monkeypatch)


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """The name to pass as `device=`, once for each backend."""
    if request.param == "cpu":
        return "cpu"
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    elif "cuda:0" not in gr.available_devices():
        pytest.skip(f"no GPU: {devices.why_no_gpu()}")
    return "cuda:0"


@pytest.fixture
def backend(device):
    chosen = choose_backend(device, host, 0, 0)
    with chosen.activate():
        yield chosen
