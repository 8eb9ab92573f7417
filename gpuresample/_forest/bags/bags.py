"""Which rows each tree sees. Counts are drawn again when needed, and never stored."""

from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._draws.resampler import Resampler

from .weighted import BagWeights, WeightedDraws

# Apart from the streams of the bootstrap's samples and of the nodes.
_STREAM = 1 << 31


@dataclass(frozen=True)
class Bags:
    key: int
    n_rows: int
    #: Units, rows or groups, that a tree draws; 0 without bagging.
    n_draws: int
    #: Each row's unit, from 1; 0 for a row of zero weight. None if each row is its own.
    units: np.ndarray | None
    #: If given, rows are drawn by these, from the groups that the tree drew if there are any.
    weights: BagWeights | None = None

    @property
    def n_units(self) -> int:
        return self.n_rows if self.units is None else int(self.units.max())

    def on(self, backend: Backend) -> "DeviceBags":
        return DeviceBags(self, backend)


def sampling_units(weights: np.ndarray | None, groups: np.ndarray | None) -> np.ndarray | None:
    """Number the rows, or the groups, that have any weight."""
    if groups is None and (weights is None or weights.all()):
        return None
    groups = np.arange(len(weights)) if groups is None else groups  # type: ignore[arg-type]
    has_weight = np.bincount(groups, None if weights is None else weights > 0) > 0
    return (np.cumsum(has_weight) * has_weight)[groups].astype(np.int32)


class DeviceBags:
    def __init__(self, bags: Bags, backend: Backend) -> None:
        self._bags, self._backend = bags, backend
        self._resampler = Resampler(backend, bags.n_units, np.uint64(bags.key), _STREAM)
        self._units = None if bags.units is None else backend.from_host(bags.units.astype(np.int64))
        self._weighted = (
            None
            if bags.weights is None
            else WeightedDraws(bags.weights, np.uint64(bags.key), backend)
        )

    def counts(self, start: int, stop: int, *, narrow: bool = False) -> Array:
        """Return (trees, rows) floats: how often each row is in each tree's bag.

        If ``narrow``, they may be `Draws.narrow_weights`.
        """
        if (
            narrow
            and self._weighted is self._units is None
            and self._bags.n_draws == self._bags.n_rows
        ):
            return self._resampler.narrow_weights(self._backend.arange(start, stop))
        if self._weighted is None:
            return self._of_units(start, stop)
        of_groups = None if self._units is None else self._of_units(start, stop)
        return self._weighted.counts(self._backend.arange(start, stop), of_groups)

    def seen(self, start: int, stop: int) -> Array:
        """The same, but zero just where a row is out of bag, which it is not if its group is in."""
        if self._weighted is None or self._units is not None:
            return self._of_units(start, stop)
        return self._weighted.seen(self._backend.arange(start, stop))

    def _of_units(self, start: int, stop: int) -> Array:
        backend, xp = self._backend, self._backend.xp
        if self._bags.n_draws:
            counts = self._resampler.weights(backend.arange(start, stop), self._bags.n_draws)
        else:
            counts = backend.zeros((stop - start, self._resampler.n)) + 1
        if self._units is None:
            return counts
        return xp.take(
            xp.concat([xp.zeros_like(counts[:, :1]), counts], axis=1), self._units, axis=1
        )
