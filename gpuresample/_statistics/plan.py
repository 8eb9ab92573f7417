"""A scheme applied to the rows of one stream."""

from dataclasses import dataclass

import numpy as np

from gpuresample._backend import Array, Backend
from gpuresample._draws.base import Draws
from gpuresample._draws.grouping import Grouping
from gpuresample._draws.strata import WithinStrata

from .schemes import INDEPENDENT_ROWS, BlockScheme, Poisson, Scheme, StationaryBlock


@dataclass(frozen=True, eq=False)
class Plan:
    """A scheme applied to ``n`` rows. It draws units: the clusters if there are any, else rows."""

    scheme: Scheme
    n: int
    clusters: Grouping | None = None
    #: Of the units.
    strata: Grouping | None = None
    #: Where two arms share their clusters: each arm's own rows under this plan.
    arms: tuple["Plan", ...] = ()
    #: Whether its rows are those of pairs, followed by the same pairs swapped.
    swaps_pairs: bool = False

    @classmethod
    def checked(cls, scheme: Scheme, n: int, codes: dict[str, np.ndarray]) -> "Plan":
        """Build it from a code per row for each of the scheme's labels."""
        scheme._require_length(n)
        clusters = Grouping.by_first_row(codes["clusters"]) if "clusters" in codes else None
        if clusters is not None and clusters.count < 2:
            raise ValueError("`groups` names a single cluster; resampling needs two or more.")
        if (of_units := codes.get("strata")) is None:
            return cls(scheme, n, clusters)
        if clusters is not None:
            of_units = np.empty(clusters.count, np.int64)
            of_units[clusters.codes] = codes["strata"]
            if (of_units[clusters.codes] != codes["strata"]).any():
                raise ValueError(
                    "A cluster in `groups` spans two `strata`. If clusters are numbered afresh "
                    "in each stratum, give them distinct labels."
                )
        strata = Grouping.by_first_row(of_units)
        if strata.count == len(of_units):
            raise ValueError(
                "Each stratum has a single row or cluster, so every resample would be the data "
                "themselves. Use coarser strata."
            )
        return cls(scheme, n, clusters, strata)

    @property
    def n_units(self) -> int:
        return self.n if self.clusters is None else self.clusters.count

    @property
    def n_drawn(self) -> int:
        """The rows of a resample, unless `size_varies`."""
        return self.n

    @property
    def observed_rows(self) -> np.ndarray | None:
        """Under a permutation, those of the rows that this stream has in the data themselves."""
        return None

    @property
    def summary(self) -> str:
        rule = self.scheme if not self.scheme._labels() else type(self.scheme).__name__
        strata = "" if self.strata is None else f" in {self.strata.count} strata"
        rule = "independent draws" if rule is INDEPENDENT_ROWS else rule
        weights = getattr(self.scheme, "weights", None)
        return f"{rule} of {self.n_units} units{strata}" + f" by {weights}" * bool(weights)

    @property
    def block_length(self) -> float | None:
        return self.scheme._length if isinstance(self.scheme, BlockScheme) else None

    @property
    def has_geometric_blocks(self) -> bool:
        return isinstance(self.scheme, StationaryBlock)

    @property
    def has_jackknife(self) -> bool:
        return self.scheme._defines_bca or self.block_length is not None

    @property
    def has_independent_rows(self) -> bool:
        return self.clusters is self.strata is None and self.block_length is None

    @property
    def n_singletons(self) -> int:
        """The number of units that are alone in their stratum."""
        return 0 if self.strata is None else int(np.count_nonzero(self.strata.sizes == 1))

    @property
    def degrees_of_freedom(self) -> float:
        """The independent units, or blocks, less one for each stratum."""
        if self.block_length is not None:
            # Overlapping blocks of one length are worth a third more than separate ones.
            worth = 1 if self.has_geometric_blocks else 4 / 3
            return max(worth * (self.n / self.block_length - 1), 1)
        return self.n_units - (1 if self.strata is None else self.strata.count)

    @property
    def can_be_empty(self) -> bool:
        return isinstance(self.scheme, Poisson)

    @property
    def size_varies(self) -> bool:
        """Whether a resample's weights may sum to something other than ``n``."""
        return self.can_be_empty or self.clusters is not None

    @property
    def is_exchangeable(self) -> bool:
        """Whether it draws all units alike, as closed-form standard errors assume."""
        return self.scheme._defines_bca and self.strata is None

    def draws(self, backend: Backend, key: np.uint64, stream: int) -> Draws:
        source = backend, self.n_units, key, stream
        if self.strata is not None:
            return WithinStrata(*source, self.strata)
        return self.scheme._drawn(*source)

    def per_row(self, backend: Backend, of_units: Array) -> Array:
        """Spread (count, units) values to (count, rows)."""
        if self.clusters is None:
            return of_units
        return backend.xp.take(of_units, self.clusters.codes_on(backend), axis=1)
