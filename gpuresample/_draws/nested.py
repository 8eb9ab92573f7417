"""Resamples of resamples."""

from dataclasses import dataclass, replace

from gpuresample._backend import Array
from gpuresample._backend.lazy import cached_property

from .base import Draws

_INNER = 2


@dataclass(frozen=True)
class Nested(Draws):
    """Replicate r resamples replicate ``r // n_inner`` of ``outer``, by the same rule."""

    outer: Draws
    n_inner: int

    @cached_property
    def _inner(self) -> Draws:
        return replace(self.outer, key=self.other_key(_INNER))

    def indices(self, replicates: Array) -> Array:
        drawn = self.outer.indices(replicates // self.n_inner)
        return self.backend.xp.take_along_axis(drawn, self._inner.indices(replicates), axis=1)
