"""Philox4x32-10 (Salmon et al. 2011), and exactly uniform rows from it. Kernel helpers.

Position p of a replicate is word p % 4 of the block with the counter
(p // 4, replicate, stream, attempt). Changing any of this changes every seeded result.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuresample._backend import plain_option
from gpuresample._backend.kernel import Team, i64, u64

#: Rows and replicate numbers each fill one 32-bit word.
MAX_COUNT = 2**32 - 1

LOW_WORD = u64(0xFFFFFFFF)
WORD_BITS = u64(32)


def key_from(rng: Any) -> np.uint64:
    """Take a Philox key from anything that ``numpy.random.default_rng`` accepts."""
    try:
        generator = np.random.default_rng(plain_option(rng))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"`rng` must be None, a non-negative integer or a NumPy generator, not {rng!r}."
        ) from error
    # NumPy keeps raw streams stable between releases, unlike Generator's methods. Some bit
    # generators fill only the low half of a word.
    low, high = generator.bit_generator.random_raw(2).tolist()
    return np.uint64(low & 0xFFFFFFFF | (high & 0xFFFFFFFF) << 32)


def philox(c0: Any, c1: Any, c2: Any, c3: Any, key: Any) -> tuple[Any, Any, Any, Any]:
    """Return four random words. All are held in uint64, which vectorises with no shuffles."""
    k0 = key & LOW_WORD
    k1 = key >> WORD_BITS
    for _ in range(10):
        product0 = u64(0xD2511F53) * (c0 & LOW_WORD)
        product1 = u64(0xCD9E8D57) * (c2 & LOW_WORD)
        c0 = (product1 >> WORD_BITS) ^ c1 ^ k0
        c2 = (product0 >> WORD_BITS) ^ c3 ^ k1
        c1 = product1
        c3 = product0
        k0 += u64(0x9E3779B9)
        k1 += u64(0xBB67AE85)
    return c0 & LOW_WORD, c1 & LOW_WORD, c2 & LOW_WORD, c3 & LOW_WORD


class DrawKey(NamedTuple):
    """All that decides a draw, apart from its replicate and its position."""

    key: Any
    stream: int
    #: Draws lie in ``0 .. n - 1``.
    n: int
    #: Lemire's (2019) bound: ``word * n`` is drawn again if its low 32 bits are below it.
    limit: Any

    @classmethod
    def of(cls, key: np.uint64, stream: int, n: int) -> "DrawKey":
        return cls(key, stream, n, np.uint64(2**32 % n))


def redraw(block: int, word: int, replicate: int, draw: DrawKey, n: int, limit: Any) -> Any:
    """Return the first accepted ``word * n`` after a position's first attempt was rejected."""
    attempt = u64(0)
    product = u64(0)
    while (product & LOW_WORD) < limit:
        attempt += u64(1)
        w0, w1, w2, w3 = philox(u64(block), u64(replicate), u64(draw.stream), attempt, draw.key)
        product = (w0 if word == 0 else w1 if word == 1 else w2 if word == 2 else w3) * u64(n)
    return product


def scaled_word(word: Any, size: int, position: int, replicate: int, words: DrawKey) -> int:
    """Turn a position's raw random word into a number below a ``size`` of its own."""
    product = word * u64(size)
    if (product & LOW_WORD) < u64(size):  # rarely true, and spares a division
        limit = (LOW_WORD + u64(1)) % u64(size)
        if (product & LOW_WORD) < limit:
            product = redraw(position >> 2, position & 3, replicate, words, size, limit)
    return i64(product >> WORD_BITS)


def draw_tile(
    team: Team, tile: int, first_block: int, n_blocks: int, replicate: int, draw: DrawKey
) -> None:
    """Draw up to ``tile`` blocks of four rows into the team's uint64 scratch, for `drawn_row`.

    Each lane draws blocks ``range(lane, n_blocks, width)`` and may read those without a barrier.
    With ``draw.n`` of 1, the scratch gets raw 32-bit random words.
    """
    rows = u64(draw.n) & LOW_WORD
    lowest = LOW_WORD
    # No branch in this loop, so that a CPU runs it on vectors.
    for block in range(team.lane, n_blocks, team.width):
        w0, w1, w2, w3 = philox(
            u64(first_block + block), u64(replicate), u64(draw.stream), u64(0), draw.key
        )
        w0 *= rows
        w1 *= rows
        w2 *= rows
        w3 *= rows
        team.scratch[u64(block)] = w0
        team.scratch[u64(block + tile)] = w1
        team.scratch[u64(block + 2 * tile)] = w2
        team.scratch[u64(block + 3 * tile)] = w3
        lowest = min(lowest, min(w0 & LOW_WORD, w1 & LOW_WORD))
        lowest = min(lowest, min(w2 & LOW_WORD, w3 & LOW_WORD))
    if lowest < draw.limit:
        for word in range(4):
            for block in range(team.lane, n_blocks, team.width):
                cell = u64(block + word * tile)
                if (team.scratch[cell] & LOW_WORD) < draw.limit:
                    team.scratch[cell] = redraw(
                        first_block + block, word, replicate, draw, draw.n, draw.limit
                    )


def drawn_row(team: Team, tile: int, block: int, word: int) -> Any:
    """Return the row that `draw_tile` drew for position ``4 * block + word`` of its tile."""
    return i64(team.scratch[u64(block + word * tile)] >> WORD_BITS)
