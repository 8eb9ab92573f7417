"""The rules by which a sample is resampled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gpuresample._backend import Backend, plain_option
from gpuresample._draws.base import Draws
from gpuresample._draws.blocks import Blocks
from gpuresample._draws.multipliers import (
    WILD_WEIGHTS,
    DirichletWeights,
    PoissonCounts,
    WildWeights,
)
from gpuresample._draws.resampler import Resampler
from gpuresample._inputs.options import one_of, whole_number

#: What `gpuresample.schemes` offers.
__all__ = [
    "Bayesian",
    "CircularBlock",
    "Clustered",
    "MovingBlock",
    "Poisson",
    "Residual",
    "StationaryBlock",
    "Stratified",
    "Wild",
]


class Scheme:
    """A rule for resampling; those in `gpuresample.schemes` replace independent rows."""

    _defines_bca: ClassVar[bool] = True
    #: Whether it keeps the rows, and changes a regression's residuals.
    _keeps_rows: ClassVar[bool] = False
    #: Its variance of a mean of n units is (n - 1) / (n + _extra_units) times the unbiased one.
    _extra_units: ClassVar[int] = 0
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

    Examples
    --------
    >>> income, region = [1, 2, 3, 2, 11, 12, 14, 13], ["north"] * 4 + ["south"] * 4
    >>> scheme = gr.schemes.Stratified(region)
    >>> round(float(gr.bootstrap(income, "mean", rng=0, scheme=scheme).standard_error), 2)
    0.38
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

    Examples
    --------
    >>> spent, user = [1, 2, 5, 6, 3, 3, 8, 9, 4, 5], [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    >>> scheme = gr.schemes.Clustered(user)
    >>> round(float(gr.bootstrap(spent, "mean", rng=0, scheme=scheme).standard_error), 2)
    1.07
    """

    groups: Any
    strata: Any = None

    def _labels(self) -> dict[str, tuple[str, Any]]:
        strata = {} if self.strata is None else {"strata": ("`strata`", self.strata)}
        return {"clusters": ("`groups`", self.groups), **strata}


class BlockScheme(Scheme):
    _defines_bca = False

    @property
    def _length(self) -> Any:
        return next(iter(vars(self).values()))

    def _require_length(self, n: int) -> None:
        if self._length is None:
            raise ValueError(
                f"{self!r} needs a length here, where there are no data to choose one from. A "
                "result's `block_length` is the one that `bootstrap` chose."
            )
        if self._length > n:
            raise ValueError(f"{self!r} is longer than the series of {n} rows. Use shorter blocks.")


@dataclass(frozen=True, repr=False)
class MovingBlock(BlockScheme):
    """Join blocks of ``length`` consecutive rows (Künsch 1989). The ends are drawn less often.

    With no length, one is chosen from the data, as for the other block schemes.

    Examples
    --------
    >>> series = np.sin(np.arange(200) / 3)
    >>> scheme = gr.schemes.MovingBlock(10)
    >>> round(float(gr.bootstrap(series, "mean", rng=0, scheme=scheme).standard_error), 2)
    0.1
    """

    length: int | None = None

    _wraps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.length is not None:
            object.__setattr__(self, "length", whole_number(self.length, "length", 1))

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return Blocks(backend, n, key, stream, self._length, self._wraps, is_random=False)


class CircularBlock(MovingBlock):
    """Join blocks of ``length`` consecutive rows, which go on from the last row to the first.

    Examples
    --------
    >>> series = np.sin(np.arange(200) / 3)
    >>> scheme = gr.schemes.CircularBlock(10)
    >>> round(float(gr.bootstrap(series, "mean", rng=0, scheme=scheme).standard_error), 2)
    0.1
    """

    _wraps = True


@dataclass(frozen=True, repr=False)
class StationaryBlock(BlockScheme):
    """Join circular blocks of geometric lengths about ``mean_length`` (Politis and Romano 1994).

    Examples
    --------
    >>> series = np.sin(np.arange(200) / 3)
    >>> scheme = gr.schemes.StationaryBlock(10)
    >>> round(float(gr.bootstrap(series, "mean", rng=0, scheme=scheme).standard_error), 2)
    0.07
    """

    mean_length: float | None = None

    def __post_init__(self) -> None:
        if self.mean_length is None:
            return
        object.__setattr__(self, "mean_length", plain_option(self.mean_length))
        if not (isinstance(self.mean_length, Real) and float(self.mean_length) >= 1):
            raise ValueError(f"`mean_length` must be at least 1, not {self.mean_length!r}.")

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return Blocks(backend, n, key, stream, float(self._length), wraps=True, is_random=True)


class Bayesian(Scheme):
    """Give the rows Dirichlet weights that sum to n (Rubin 1981). No row ever drops out.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> scheme = gr.schemes.Bayesian()
    >>> round(float(gr.bootstrap(x, "mean", rng=0, scheme=scheme).standard_error), 2)
    0.68
    """

    _defines_bca = False
    _draws = DirichletWeights
    _extra_units = 1


class Poisson(Scheme):
    """Count each row a Poisson(1) number of times. Sums then stream through a memory map.

    Examples
    --------
    >>> x = np.arange(100)
    >>> scheme = gr.schemes.Poisson()
    >>> round(float(gr.bootstrap(x, "mean", rng=0, scheme=scheme).standard_error), 1)
    2.9
    """

    _defines_bca = False
    _draws = PoissonCounts


class Residual(Scheme):
    """For `gpuresample.stats.ols`: keep X, and add resampled residuals to the fitted values.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> y = 1 + 2 * x + np.random.default_rng(0).normal(size=40)
    >>> scheme = gr.schemes.Residual()
    >>> gr.bootstrap((x, y), "ols", rng=0, scheme=scheme).standard_error.round(2)
    array([0.25, 0.43])
    """

    _defines_bca = False
    _keeps_rows = True


@dataclass(frozen=True, eq=False, repr=False)
class Wild(Scheme):
    """For `gpuresample.stats.ols`: keep X, and multiply each residual by a random weight.

    Parameters
    ----------
    groups : one label per row, or the name of a frame's column; optional
        The rows of a cluster share their weight.
    weights : {"rademacher", "webb"}, optional
        Random signs, or Webb's (2023) six values. By default signs, except that the restricted
        interval takes Webb's for five to nine clusters, whose patterns of signs are too few.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> y = 1 + 2 * x + np.random.default_rng(0).normal(size=40)
    >>> scheme = gr.schemes.Wild()
    >>> gr.bootstrap((x, y), "ols", rng=0, scheme=scheme).standard_error.round(2)
    array([0.24, 0.39])
    """

    groups: Any = None
    weights: str | None = None

    _defines_bca = False
    _keeps_rows = True

    def __post_init__(self) -> None:
        if self.weights is not None:
            object.__setattr__(self, "weights", one_of(self.weights, "weights", WILD_WEIGHTS))

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", {self.weights!r}"
        return f"Wild({None if self.groups is None else '...'}{weights})"

    def _drawn(self, backend: Backend, n: int, key: np.uint64, stream: int) -> Draws:
        return WildWeights(backend, n, key, stream, self.weights or "rademacher")

    def _for_tests(self, n_units: int) -> "Wild":
        """Choose the restricted interval's weights. Four units get signs, and no 95% interval."""
        return replace(self, weights=self.weights or ("webb" if 5 <= n_units <= 9 else None))

    def _labels(self) -> dict[str, tuple[str, Any]]:
        return {} if self.groups is None else {"clusters": ("`groups`", self.groups)}


INDEPENDENT_ROWS = Scheme()
for _name in __all__:  # so that pickles name the public module
    globals()[_name].__module__ = "gpuresample.schemes"


def with_block_length(scheme: Scheme, choose: Callable[[bool], int]) -> Scheme:
    """Give a block scheme that has none the length ``choose(is_geometric)``."""
    if isinstance(scheme, MovingBlock | StationaryBlock) and scheme._length is None:
        return type(scheme)(choose(isinstance(scheme, StationaryBlock)))
    return scheme


def checked_scheme(scheme: Any) -> Scheme:
    if scheme is None:
        return INDEPENDENT_ROWS
    if not isinstance(scheme, Scheme):
        raise TypeError(
            "`scheme` must be an object from `gr.schemes`, such as `gr.schemes.Poisson()` or "
            f"`gr.schemes.Clustered(groups)`, not {scheme!r:.80}."
        )
    return scheme
