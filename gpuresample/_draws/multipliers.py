"""Draws that give each unit a random weight, and no list of units."""

import math
from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, f64, i64, team_kernel, tile_of, u64

from .base import SPAN, Draws
from .philox import DrawKey, draw_tile
from .resampler import TILE, Resampler

WILD_WEIGHTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel(),
}
_RESOLUTION = 1 << 31
# The 32-bit words from which a Poisson(1) count exceeds 0, 1, 2 and so on.
_POISSON_STEPS = np.cumsum([2**32 / math.e / math.factorial(k) for k in range(12)]).astype(np.int64)


def log_uniforms(draws: Draws, replicates: Array) -> Array:
    """Return (len(replicates), n) logarithms of uniform values: negated exponential ones."""
    backend = draws.backend
    words = Resampler(backend, _RESOLUTION, draws.key, draws.stream)
    values = words.indices(replicates, draws.n, "float64")
    values += 0.5
    values *= 1 / _RESOLUTION
    return backend.xp.log(values)


@team_kernel(SPAN, np.uint64)
def _write_poisson(
    item: int,
    team: Team,
    replicates: Array,
    first_block: int,
    words: DrawKey,
    steps: Array,
    counts: Array,
) -> None:
    """Turn a tile of random words into Poisson counts: the number of ``steps`` that each passes."""
    place, start, stop = tile_of(item, i64(counts.shape[1]), TILE)
    n_blocks = stop - start
    draw_tile(team, TILE, first_block + start, n_blocks, replicates[place], words)
    row = counts[place]
    for word in range(4):
        for block in range(team.lane, n_blocks, team.width):
            drawn = i64(team.scratch[u64(block + word * TILE)])
            count = 0
            for step in range(12):
                count += i64(drawn >= steps[step])
            team.scratch[u64(block + word * TILE)] = u64(count)
    for block in range(team.lane, n_blocks, team.width):
        for word in range(4):
            row[u64(start + block), word] = f64(i64(team.scratch[u64(block + word * TILE)]))


class PoissonCounts(Draws):
    """Independent counts with mean 1, so that any range of units can be drawn by itself."""

    has_indices = False

    def weights(self, replicates: Array, start: int = 0, stop: int | None = None) -> Array:
        backend, size = self.backend, (self.n if stop is None else stop) - (start & ~3)
        counts = backend.empty((replicates.shape[0], ceil_div(size, 4), 4))
        arguments = start >> 2, self.draw_key(1), backend.from_host(_POISSON_STEPS), counts
        self._launch(_write_poisson, replicates, size, replicates, *arguments)
        return backend.xp.reshape(counts, (replicates.shape[0], -1))[:, start & 3 : size]


class DirichletWeights(Draws):
    """Rubin's (1981) weights, scaled to sum to ``n``."""

    has_indices = False

    def weights(self, replicates: Array) -> Array:
        values = log_uniforms(self, replicates)
        values *= 1 / self.backend.xp.mean(values, axis=1, keepdims=True)
        return values


@dataclass(frozen=True)
class WildWeights(Draws):
    """Equally likely values with mean 0 and variance 1."""

    #: A key of `WILD_WEIGHTS`.
    kind: str

    has_indices = False

    def weights(self, replicates: Array) -> Array:
        values = WILD_WEIGHTS[self.kind]
        dice = Resampler(self.backend, len(values), self.key, self.stream)
        return dice.gather(self.backend.from_host(values), replicates, self.n)
