import numpy as np
import pytest
from scipy import stats

import gpuresample as gr
from gpuresample._backend.kernel import Kernel, Team
from gpuresample._draws.philox import DrawKey, draw_tile, drawn_row, key_from, philox

from .helpers import on_host
from .optional import given, st

# Random123's kat_vectors for philox4x32 with 10 rounds: counter, key, output.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


def philox_in_place(item, team: Team, words, key):
    a, b, c, d = philox(words[0], words[1], words[2], words[3], key)
    words[0] = a
    words[1] = b
    words[2] = c
    words[3] = d


def first_rows(item, team: Team, draw: DrawKey, out):
    draw_tile(team, 64, 0, 64, item, draw)
    for block in range(team.lane, 64, team.width):
        for word in range(4):
            out[item, 4 * block + word] = drawn_row(team, 64, block, word)


PHILOX = Kernel(philox_in_place, solo=True)
FIRST_ROWS = Kernel(first_rows, 256, np.uint64)


def naive_row(key, stream, replicate, position, n):
    """The documented rule, in Python's integers."""
    for attempt in range(1000):
        c, k = [position // 4, replicate, stream, attempt], [key % 2**32, key >> 32]
        for _ in range(10):
            (h0, l0), (h1, l1) = divmod(0xD2511F53 * c[0], 2**32), divmod(0xCD9E8D57 * c[2], 2**32)
            c = [h1 ^ c[1] ^ k[0], l1, h0 ^ c[3] ^ k[1], l0]
            k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
        row, low = divmod(c[position % 4] * n, 2**32)
        if low >= 2**32 % n:
            return row
    raise AssertionError


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_philox_known_answers(backend, line):
    numbers = [int(word, 16) for word in line.split()]
    words = backend.from_host(np.array(numbers[:4], np.uint64))
    backend.launch(PHILOX, 1, words, np.uint64(numbers[4] | numbers[5] << 32))
    assert backend.to_host(words).tolist() == numbers[6:]


def test_a_seeds_draws_never_change(device):
    def rows(*arguments, **options):
        return on_host(gr.resample_indices(*arguments, device=device, **options))

    assert rows(10, 2, rng=0).tolist() == [
        [8, 3, 2, 2, 9, 8, 8, 6, 4, 4],
        [2, 7, 1, 5, 5, 8, 0, 6, 0, 6],
    ]
    assert rows(2000, 1, rng=2027, sample=1, start=10**9)[0, -5:].tolist() == [
        1251,
        597,
        454,
        544,
        781,
    ]


@given(
    n=st.integers(1, 2100),
    seed=st.integers(0, 2**64),
    sample=st.integers(0, 5),
    start=st.integers(0, 2**32 - 4),
)
def test_indices_and_weights_follow_the_rule(device, n, seed, sample, start):
    options = {"rng": seed, "sample": sample, "start": start, "device": device}
    rows = on_host(gr.resample_indices(n, 3, **options))
    key = int(key_from(seed))
    for position in {0, n // 2, max(n - 3, 0), max(n - 2, 0), n - 1}:
        assert rows[2, position] == naive_row(key, sample, start + 2, position, n)
    counts = [np.bincount(row, minlength=n) for row in rows]
    np.testing.assert_array_equal(on_host(gr.resample_weights(n, 3, **options)), counts)


def test_rejection_removes_the_bias(backend):
    # Without it, rows divisible by 3 would take half of the draws below 3 * 2^30.
    n, key, out = 3 << 30, key_from(1), backend.empty((100, 256), "int64")
    backend.launch(FIRST_ROWS, 100, DrawKey.of(key, 0, n), out, lanes=64)
    rows = backend.to_host(out)
    assert rows[7].tolist() == [naive_row(int(key), 0, 7, p, n) for p in range(256)]
    assert stats.chisquare(np.bincount(rows.ravel() % 3)).pvalue > 0.001


def test_draws_are_uniform_and_independent():
    n = 11
    rows, other = (gr.resample_indices(n, 100_000, rng=5, sample=s) for s in (0, 1))
    reseeded = gr.resample_indices(n, 100_000, rng=6)
    pairs = [(rows[:, 0], rows[:, j]) for j in (1, 4, 10)]
    pairs += [(rows[::2], rows[1::2]), (rows, other), (rows, reseeded)]
    for a, b in pairs:
        assert stats.chisquare(np.bincount((n * a + b).ravel(), minlength=n * n)).pvalue > 0.001


def test_generators_advance_and_seeds_repeat():
    def rows(rng):
        return gr.resample_indices(50, 1, rng=rng).tolist()

    generator = np.random.default_rng(3)
    assert rows(generator) == rows(3) == rows(np.random.SeedSequence(3))
    assert rows(generator) != rows(3)
    assert rows(np.random.RandomState(3)) == rows(np.random.RandomState(3))
    assert rows(None) != rows(None)


@pytest.mark.parametrize("function", [gr.resample_indices, gr.resample_weights])
def test_bad_requests(function):
    for arguments, options, message in [
        ((0, 1), {}, "`n` must be at least 1"),
        ((5, 1.5), {}, "`n_resamples` must be a whole number"),
        ((5, 1), {"sample": -1}, "`sample`"),
        ((5, 2), {"start": 2**32 - 1}, "`start` . `n_resamples` must be at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(*arguments, rng=0, **options)
    with pytest.raises(MemoryError, match=r"8,000.00 GB"):
        function(10**6, 10**6, rng=0)
    assert function(5, 0, rng=0).shape == (0, 5)
