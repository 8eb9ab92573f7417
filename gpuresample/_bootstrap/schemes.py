"""The rules by which a sample is resampled."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .._backend import Array, Backend, plain_option
from .._draws.base import Draws
from .._draws.blocks import Blocks
from .._draws.grouping import Grouping
from .._draws.multipliers import DirichletWeights, PoissonCounts, Signs
from .._draws.resampler import Resampler
from .._draws.strata import WithinStrata
from .._inputs.options import whole_number


class Scheme:
    """A rule for resampling; those in `gpuresample.schemes` replace independent rows."""

    _defines_bca: ClassVar[bool] = True
    #: Whether it keeps the rows, and changes a regression's residuals.
    _keeps_rows: ClassVar[bool] = False
    _draws: ClassVar[type[Draws]] = Resampler

    def _labels(self) -> dict[str, tuple[str, Any]]:
        """Return the arguments, with their names, that give "clusters" and "strata"."""
        return {}

    def _require_length(self, n: int) -> None:
        pass

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return self._draws(backend, n, key, stream)

    def __repr__(self) -> str:
        shown = (repr(x) if np.isscalar(x) or x is None else "..." for x in vars(self).values())
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class Stratified(Scheme):
    """Resample within each stratum, so that the strata keep their sizes.

    Parameters
    ----------
    labels : one label per row, or the name of a frame's column
    """

    labels: Any

    def _labels(self) -> dict[str, tuple[str, Any]]:
        return {"strata": ("`labels`", self.labels)}


@dataclass(frozen=True, eq=False, repr=False)
class Clustered(Scheme):
    """Resample whole clusters, such as all events of a user.

    Parameters
    ----------
    groups : one label per row, or the name of a frame's column
    strata : the same, optional
        Clusters are then resampled within strata. No cluster may span two.
    """

    groups: Any
    strata: Any = None

    def _labels(self) -> dict[str, tuple[str, Any]]:
        strata = {} if self.strata is None else {"strata": ("`strata`", self.strata)}
        return {"clusters": ("`groups`", self.groups), **strata}


class _Block(Scheme):
    _defines_bca = False

    def _require_length(self, n: int) -> None:
        if next(iter(vars(self).values())) > n:
            raise ValueError(f"{self!r} is longer than the series of {n} rows. Use shorter blocks.")


@dataclass(frozen=True, repr=False)
class MovingBlock(_Block):
    """Join blocks of ``length`` consecutive rows (Künsch 1989). The ends are drawn less often."""

    length: int

    _wraps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", whole_number(self.length, "length", 1))

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return Blocks(backend, n, key, stream, int(self.length), self._wraps, is_random=False)


class CircularBlock(MovingBlock):
    """Join blocks of ``length`` consecutive rows, which go on from the last row to the first."""

    _wraps = True


@dataclass(frozen=True, repr=False)
class StationaryBlock(_Block):
    """Join circular blocks of geometric lengths (Politis and Romano 1994)."""

    mean_length: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean_length", plain_option(self.mean_length))
        if not (isinstance(self.mean_length, Real) and float(self.mean_length) >= 1):
            raise ValueError(f"`mean_length` must be at least 1, not {self.mean_length!r}.")

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return Blocks(backend, n, key, stream, float(self.mean_length), wraps=True, is_random=True)


class Bayesian(Scheme):
    """Give the rows Dirichlet weights that sum to n (Rubin 1981). No row ever drops out."""

    _defines_bca = False
    _draws = DirichletWeights


class Poisson(Scheme):
    """Count each row a Poisson(1) number of times. Sums then stream through a memory map."""

    _defines_bca = False
    _draws = PoissonCounts


class Residual(Scheme):
    """For `gpuresample.stats.ols`: keep X, and add resampled residuals to the fitted values."""

    _defines_bca = False
    _keeps_rows = True


@dataclass(frozen=True, eq=False, repr=False)
class Wild(Scheme):
    """For `gpuresample.stats.ols`: keep X, and give each residual a random sign.

    Parameters
    ----------
    groups : one label per row, or the name of a frame's column; optional
        The rows of a cluster share their sign.
    """

    groups: Any = None

    _defines_bca = False
    _keeps_rows = True
    _draws = Signs

    def _labels(self) -> dict[str, tuple[str, Any]]:
        return {} if self.groups is None else {"clusters": ("`groups`", self.groups)}


INDEPENDENT_ROWS = Scheme()


def checked_scheme(scheme: Any) -> Scheme:
    if scheme is None:
        return INDEPENDENT_ROWS
    if not isinstance(scheme, Scheme):
        raise TypeError(
            "`scheme` must be an object from `gr.schemes`, such as `gr.schemes.Poisson()` or "
            f"`gr.schemes.Clustered(groups)`, not {scheme!r:.80}."
        )
    return scheme


@dataclass(frozen=True, eq=False)
class Plan:
    """A scheme applied to ``n`` rows. It draws units: the clusters if there are any, else rows."""

    scheme: Scheme
    n: int
    clusters: Grouping | None = None
    #: Of the units.
    strata: Grouping | None = None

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
    def summary(self) -> str:
        rule = self.scheme if not self.scheme._labels() else type(self.scheme).__name__
        strata = "" if self.strata is None else f" in {self.strata.count} strata"
        rule = "independent draws" if rule is INDEPENDENT_ROWS else rule
        return f"{rule} of {self.n_units} units{strata}"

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
