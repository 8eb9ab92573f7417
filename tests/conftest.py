import os
import random
from pathlib import Path

from . import softgpu

# Kernels do not check bounds, so their tests do. All this must come before Numba and CuPy load.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("SOFTGPU_CHECKS", "1")
if softgpu.is_needed():
    softgpu.install()

import numpy as np
import pytest

import gpuresample as gr
from gpuresample._backend import choose_backend, devices, host

from . import emulator
from .optional import hypothesis

CUDA = pytest.param(
    "cuda", id="cuda_in_software" if softgpu.is_installed() else "cuda", marks=pytest.mark.cuda
)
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


def _seed_numpy(name):
    """Make calls with no seed repeatable, so that no test passes or fails by luck."""
    entropy = random.Random(f"{os.environ.get('TEST_SEED', 0)} {name}")
    np.random.bit_generator.randbits = entropy.getrandbits  # where `rng=None` gets its seed
    # For `random_state=None`. After `np.random.seed`, refits would stay on one thread.
    np.random.set_bit_generator(np.random.MT19937())


# Fixtures are seeded apart, since a shared one runs with whichever test needs it first.
def pytest_fixture_setup(fixturedef):
    _seed_numpy(fixturedef.argname)


def pytest_runtest_call(item):
    _seed_numpy(item.name)


def pytest_terminal_summary(terminalreporter):
    gpus = [backend.description for backend in devices.all_backends()[1:]]
    terminalreporter.write_line(f"CUDA device: {gpus[0] if gpus else devices.why_no_gpu()}")


@pytest.fixture(autouse=True)
def _default_device(monkeypatch):
    """Only a test that asks for the GPU gets it."""
    monkeypatch.delenv("GPURESAMPLE_DEVICE", raising=False)
    monkeypatch.setattr(devices, "_process_device", None)
    monkeypatch.setattr(devices, "_AUTO_GPU_COST", float("inf"))


@pytest.fixture
def software_gpu():
    if not softgpu.is_installed():
        pytest.skip("needs the software GPU, which SOFTGPU=1 puts in the real one's place")


@pytest.fixture
def emulated(software_gpu, monkeypatch):
    emulator.strict.Device  # noqa: B018 (skips the test if the library is missing)
    return emulator.install(monkeypatch)


@pytest.fixture(params=[CUDA])
def cuda():
    """The backend of real CuPy, on the machine's GPU or else on the software one."""
    assert "cuda:0" in gr.available_devices(), devices.why_no_gpu()
    return devices.all_backends()[1]


@pytest.fixture(params=["cpu", "emulated", CUDA])
def device(request):
    """The name to pass as `device=`, once for each backend."""
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    return "cpu" if request.param == "cpu" else "cuda:0"


@pytest.fixture
def backend(device):
    chosen = choose_backend(device, host, 0, 0)
    with chosen.activate():
        yield chosen


@pytest.fixture
def untraced(monkeypatch):
    """For tests in which a function is the subject or the oracle, and so must really be called."""
    monkeypatch.setitem(gr.bootstrap.__kwdefaults__, "trace", False)
