"""Stand-ins for a value per row, and the sums and quantiles of those.

What depends on its own row alone is computed at once, for all rows. What also depends on a scalar,
as ``x - x.mean()`` does, is a polynomial in such values, with scalars as coefficients.
"""

from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from gpuresample._inputs.arrays import evenly_spaced

from .scalars import Leaf, Scalar, StandIn, Untraceable, operation, value_of

_MAX_DEGREE, _MAX_TERMS = 4, 40
# More distinct arrays would take many times the memory of the plain route.
_MAX_ARRAYS = 48
#: A coefficient for each product of factors, which are listed by their places in `Source.arrays`.
Polynomial = dict[tuple[int, ...], Any]


@dataclass
class Source:
    """The rows of one stream."""

    stream: int
    #: The rows in each resample; None if that varies.
    length: int | None
    #: The distinct (rows, columns) values that it sums, multiplies or takes quantiles of.
    arrays: list[np.ndarray] = field(default_factory=list)
    #: Whether the function took that number for a constant, which a jackknife changes.
    was_measured: bool = False

    def place_of(self, values: np.ndarray) -> int:
        for place, known in enumerate(self.arrays):
            if all(
                np.array_equal(values[rows], known[rows], equal_nan=True)
                for rows in (slice(9), ...)
            ):
                return place
        if len(self.arrays) == _MAX_ARRAYS:
            raise Untraceable("it needs too many sums")
        self.arrays.append(values)
        return len(self.arrays) - 1

    def leaf(self, values: np.ndarray, level: float | None = None) -> Leaf:
        return Leaf(self.stream, self.arrays[self.place_of(values)], level)


@dataclass(frozen=True, eq=False, repr=False)
class Vector(StandIn):
    _source: Source
    #: (rows, data columns) in the data themselves, with flags of the rows that were selected.
    _data: np.ndarray
    _selected: np.ndarray | None = None
    #: None if each value depends on its own row alone.
    _terms: Polynomial | None = None
    #: Whether it is a Series, whose methods skip NaN and divide by n - 1.
    _is_series: bool = False
    ndim = 1

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Untraceable("it passes the data to code that needs a real array")

    def __len__(self) -> int:
        if self._selected is not None or self._source.length is None:
            raise Untraceable("it calls len() of rows whose number varies; .size would do")
        self._source.was_measured = True
        return self._source.length

    def __getitem__(self, flags: Any) -> "Vector":
        if not isinstance(flags, Vector) or flags._data.dtype != bool:
            raise Untraceable("it picks rows or columns by position")
        self._require_same_rows(flags)
        return self._only(flags._data)

    def _only(self, flags: np.ndarray) -> "Vector":
        return replace(self, _selected=flags if self._selected is None else flags & self._selected)

    def _require_same_rows(self, other: "Vector") -> None:
        if other._source is not self._source or not np.array_equal(self._selected, other._selected):  # type: ignore[arg-type]
            raise Untraceable("it combines different rows")

    def _apply(self, ufunc: Any, inputs: tuple[Any, ...]) -> Any:
        if ufunc in (np.matmul, np.vecdot):
            return np.multiply(*inputs).to_numpy().sum()
        vectors = [x for x in inputs if isinstance(x, Vector)]
        for x in inputs:
            if isinstance(x, Vector):
                self._require_same_rows(x)
            elif not isinstance(x, Scalar) and np.ndim(x) > 0:
                raise Untraceable("it combines the data with an array of its own")
        if any(x._data.dtype == object for x in vectors) and ufunc not in (np.equal, np.not_equal):
            raise Untraceable("it computes with labels")
        data = ufunc(
            *(
                x._data if isinstance(x, Vector) else x.value if isinstance(x, Scalar) else x
                for x in inputs
            )
        )
        is_own = not any(isinstance(x, Scalar) for x in inputs) and not any(
            x._terms for x in vectors
        )
        terms = None if is_own else _expanded(ufunc, inputs)
        return replace(
            self, _data=data, _terms=terms, _is_series=any(x._is_series for x in vectors)
        )

    def _present(self) -> "Vector":
        """Drop the rows with NaN."""
        is_present = self._data == self._data
        return self if is_present.all() else self._only(is_present)

    def _reduced(self, axis: int | None) -> "Vector":
        if axis not in (None, 0, -1):
            raise Untraceable(f"it reduces along axis {axis}")
        return (self._present() if self._is_series else self).to_numpy()

    def _sum_of(self, factors: tuple[int, ...]) -> Scalar:
        values = reduce(
            np.multiply,
            (self._source.arrays[key] for key in factors),
            np.ones((len(self._data), 1)),
        )
        if not factors and self._selected is None and self._source.length is not None:
            return Scalar(Leaf(self._source.stream), (), float(len(values)))
        values = values if self._selected is None else np.where(self._selected, values, 0.0)
        if not np.isfinite(total := values.sum(axis=0)).all():
            raise Untraceable("it sums NaN or infinity")
        return Scalar(self._source.leaf(values), (), total)

    def _centred(self) -> "Vector":
        """Return the deviations from the mean, by way of a centre that outliers do not move."""
        near = self
        if not self._terms:
            shown = (
                self._data
                if self._selected is None
                else np.where(self._selected, self._data, np.nan)
            )
            ordered = np.sort(evenly_spaced(shown) if self._selected is None else shown, axis=0)
            places = (ordered == ordered).sum(axis=0) * np.arange(1, 4)[:, None] // 4
            low, centre, high = np.take_along_axis(ordered, places, 0).astype(np.float64)
            # Values that lie about zero stay as they are, so that their mean needs no other sum.
            near = replace(self, _data=self._data - centre * (np.abs(centre) > 2 * (high - low)))
        mean = near.mean()
        terms = _sum(_polynomial(near), {(): -mean})
        return replace(near, _data=near._data - mean.value, _terms=terms)

    # The methods of arrays and series.

    @property
    def size(self) -> Scalar:
        return self._sum_of(())

    @property
    def shape(self) -> tuple[Scalar]:
        return (self.size,)

    def to_numpy(self) -> "Vector":
        return replace(self, _is_series=False)

    values = property(to_numpy)

    def astype(self, dtype: Any) -> "Vector":
        if self._terms:
            raise Untraceable("it converts values that depend on a result")
        return replace(self, _data=self._data.astype(dtype))

    def clip(self, a_min: Any = None, a_max: Any = None) -> Any:
        raised = self if a_min is None else np.maximum(self, a_min)
        return raised if a_max is None else np.minimum(raised, a_max)

    def isin(self, values: Any) -> Any:
        if any(value != value for value in values):
            raise Untraceable("it looks for NaN with isin")
        return reduce(np.logical_or, (self == value for value in values))

    dot, pow, dropna = StandIn.__matmul__, StandIn.__pow__, _present
    loc = property(lambda self: self)

    def abs(self) -> Any:
        return np.abs(self)

    def count(self) -> Scalar:
        return self._reduced(None).size

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Scalar:
        own = self._reduced(axis)
        if not own._terms:
            return own._sum_of(*_polynomial(own))
        return operation(
            "total", *(own._sum_of(key) * factor for key, factor in own._terms.items())
        )

    def mean(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return self.sum(axis) / self.count()

    def cov(self, other: "Vector", *, ddof: int = 1) -> Any:
        a, b = _complete_pairs(self, other)
        return (a._centred() * b._centred()).sum() / np.maximum(a.size - ddof, 0)

    def corr(self, other: "Vector") -> Any:
        a, b = _complete_pairs(self, other)
        return np.minimum(np.maximum(a.cov(b) / a.std(ddof=1) / b.std(ddof=1), -1), 1)

    def var(
        self, axis: int | None = None, *, ddof: int | None = None, keepdims: bool = False
    ) -> Any:
        own = self._reduced(axis)
        deviations, ddof = own._centred(), int(self._is_series) if ddof is None else ddof
        return (deviations * deviations).sum() / np.maximum(own.size - ddof, 0)

    def std(self, axis: int | None = None, **options: Any) -> Any:
        return np.sqrt(self.var(axis, **options))

    def quantile(
        self,
        q: Any = 0.5,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        method: str = "linear",
    ) -> Any:
        if method != "linear":
            raise Untraceable(f"it takes quantiles by the method {method!r}")

        if self._is_series and np.ndim(q):
            raise Untraceable("it takes several quantiles of a series at once")
        own = self._reduced(axis)
        values = value_of(own._data).astype(np.float64)
        is_taken = np.True_ if own._selected is None else own._selected
        if own._terms or not (np.isfinite(values) | ~is_taken).all():
            raise Untraceable("it takes a quantile of NaN, or of values that depend on a result")
        values = np.where(is_taken, values, np.nan)
        near = np.nan_to_num(np.nanmedian(evenly_spaced(values), axis=0))  # serves only as a centre
        return np.frompyfunc(
            lambda level: Scalar(own._source.leaf(values, float(level)), (), near), 1, 1
        )(q)

    def median(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return self.quantile(0.5, axis)


def _complete_pairs(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    a._require_same_rows(b)
    mask = (a * 1.0 + b)._reduced(None)._selected
    return replace(a.to_numpy(), _selected=mask), replace(b.to_numpy(), _selected=mask)


def _polynomial(x: Any) -> Polynomial:
    if not isinstance(x, Vector):
        return {(): x}
    return x._terms or {
        (x._source.place_of(value_of(x._data).astype(np.float64, copy=False)),): 1.0
    }


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    return a | {key: a[key] + factor if key in a else factor for key, factor in b.items()}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    terms = ({tuple(sorted(i + j)): a[i] * b[j]} for i, j in product(a, b))
    if len(whole := reduce(_sum, terms)) > _MAX_TERMS:
        raise Untraceable("it needs too many sums")
    return whole


def _expanded(ufunc: Any, inputs: tuple[Any, ...]) -> Polynomial:
    """Return the polynomial that a ufunc gives."""
    a, b = (*inputs, 2)[:2]
    if ufunc in (np.add, np.subtract):
        a, b = a, b if ufunc is np.add else b * -1.0
        a, b = (b, a) if isinstance(a, Scalar) else (a, b)
        if isinstance(b, Scalar) and isinstance(a, Vector) and not a._terms:
            # Most of the scalar goes into the values, so that their powers do not cancel.
            a, b = replace(a, _data=a._data + b.value), operation("subtract", b, b.value)
        return _sum(_polynomial(a), _polynomial(b))
    if ufunc in (np.multiply, np.negative):
        return _product(_polynomial(a), _polynomial(b if ufunc is np.multiply else -1.0))
    if ufunc is np.divide and not (isinstance(b, Vector) and b._terms):
        return _product(_polynomial(a), _polynomial(1.0 / b))
    if (
        ufunc in (np.square, np.power)
        and not isinstance(b, StandIn)
        and b in range(1, _MAX_DEGREE + 1)
    ):
        return reduce(_product, [_polynomial(a)] * int(b))
    raise Untraceable(f"it calls numpy.{ufunc.__name__} on rows and a result together")
