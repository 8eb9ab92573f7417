"""The emulator passes a right kernel, and catches each kind of fault that a CPU run hides."""

import numpy as np
import pytest

from gpuresample._backend.kernel import Kernel, Team, atomic_add, barrier

BINS = 16
VALUES = np.random.default_rng(0).integers(0, BINS, (3, 500))


def histogram(item, team: Team, values, totals, fault):
    """Count all rows of `values` into `totals`, with one of several faults if asked."""
    lane = team.lane
    width = team.width
    scratch = team.scratch
    for slot in range(lane, BINS, width):
        scratch[slot] = 0.0
    if fault != 1:
        barrier()
    for column in range(lane, values.shape[1] + (fault == 4), width):
        if fault == 2:
            scratch[values[item, column]] += 1.0
        else:
            atomic_add(scratch, values[item, column] + (fault == 5), 1.0)
    if fault == 6 and lane == 3:
        return
    barrier()
    for slot in range(lane, BINS, width):
        if fault == 3:
            totals[slot] += scratch[slot]
        else:
            atomic_add(totals, slot, scratch[slot])


def copy_scratch(item, team: Team, out):
    out[item] = team.scratch[0]


def multiply_add(item, team: Team, values):
    values[0] = values[0] * values[1] + values[2]


HISTOGRAM = Kernel(histogram, BINS)


def count(backend, fault=0):
    totals = backend.zeros(BINS)
    backend.launch(HISTOGRAM, len(VALUES), backend.from_host(VALUES), totals, fault, lanes=500)
    return backend.to_host(totals)


def test_one_text_runs_on_every_backend(backend):
    np.testing.assert_array_equal(count(backend), np.bincount(VALUES.ravel()))


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        pytest.param(1, "race between lanes", id="missing barrier"),
        pytest.param(2, "race between lanes", id="missing atomic within a team"),
        pytest.param(3, "race between blocks", id="missing atomic between teams"),
        pytest.param(4, "index 500 out of range", id="index past a row"),
        pytest.param(5, "out of range of the scratch", id="index past the scratch"),
        pytest.param(6, "only some lanes reached a barrier", id="divergent barrier"),
    ],
)
def test_faults_are_caught(emulated, fault, report):
    with pytest.raises(AssertionError, match=report):
        count(emulated, fault)
    assert count(emulated).sum() == VALUES.size


def test_a_stray_host_array_is_caught(emulated):
    on_device = emulated.zeros(BINS)
    with pytest.raises(TypeError, match="stray host array"):
        emulated.launch(HISTOGRAM, 3, VALUES, on_device, 0)
    with pytest.raises(TypeError):
        on_device + np.ones(BINS)
    with pytest.raises((RuntimeError, BufferError)):
        np.asarray(on_device)
    with pytest.raises(ValueError, match="device"):
        on_device + emulated.xp.ones(BINS)


def test_scratch_starts_poisoned(emulated):
    out = emulated.zeros(2)
    emulated.launch(Kernel(copy_scratch, solo=True), 2, out)
    assert np.isnan(emulated.to_host(out)).all()


def test_multiply_add_is_fused_as_on_a_gpu(emulated):
    values = emulated.from_host(np.array([1 + 2.0**-30, 1 - 2.0**-30, -1.0]))
    emulated.launch(Kernel(multiply_add, solo=True), 1, values)
    assert emulated.to_host(values)[0] == -(2.0**-60)


def test_too_much_scratch_fails_the_gpu_compile(emulated):
    with pytest.raises(Exception, match="shared"):
        emulated.launch(
            Kernel(histogram, 7000), 1, emulated.from_host(VALUES), emulated.zeros(BINS), 0
        )


def test_an_empty_range_launches_nothing(backend):
    totals = backend.zeros(BINS)
    backend.launch(HISTOGRAM, 0, backend.from_host(VALUES), totals, 0)
    assert not backend.to_host(totals).any()


def test_strided_arguments_are_made_contiguous(backend):
    totals = backend.zeros(BINS)
    backend.launch(HISTOGRAM, 3, backend.from_host(VALUES)[:, ::2], totals, 0)
    np.testing.assert_array_equal(backend.to_host(totals), np.bincount(VALUES[:, ::2].ravel()))
