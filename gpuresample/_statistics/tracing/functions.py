"""What NumPy's functions do to stand-ins, and the call of a user's function on those."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import on_host

from ..base import Resampling
from ..sample import Sample
from .frames import Frame, series_stand_in
from .scalars import FUNCTIONS, RECORD, KeptScalar, Scalar, Untraceable, operation
from .vectors import Source, Vector


def _method(name: str, vector: Vector, *arguments: Any, **options: Any) -> Any:
    if name in ("var", "std"):
        options.setdefault("ddof", 0)
    # Only these call a series' own method, which skips NaN.
    own = vector if name in ("sum", "mean", "var", "std") else vector.to_numpy()
    return getattr(own, name)(*arguments, **options)


def _without_nan(function: Any, vector: Vector, *arguments: Any, **options: Any) -> Any:
    return function(vector._present(), *arguments, **options)


def _percentile(vector: Vector, q: Any, *arguments: Any, **options: Any) -> Any:
    return np.quantile(vector, np.divide(q, 100), *arguments, **options)


def _average(vector: Vector, axis: int | None = None, weights: Any = None) -> Any:
    vector = vector.to_numpy()
    if weights is None:
        return vector.mean(axis)
    return (vector * 1.0 * weights.to_numpy()).sum(axis) / weights.to_numpy().sum(axis)


def _where(condition: Any, a: Any, b: Any) -> Any:
    vectors = [x for x in (condition, a, b) if isinstance(x, Vector)]
    if not vectors:
        return operation("where", condition, *map(_number, (a, b)))
    # As a ufunc, so that the vector checks its operands.
    choose = partial(np.where)
    choose.__name__ = "where"  # type: ignore[attr-defined]
    return vectors[0]._apply(choose, (condition, a, b)).to_numpy()


def _matrix(of_pair: Any, x: Any, y: Any = None, rowvar: bool = True, **options: Any) -> Any:
    if isinstance(x, Frame) and (rowvar or y is not None):
        raise Untraceable("it takes the covariances of a frame's rows")
    vectors = x._vectors() if isinstance(x, Frame) else [x] if y is None else [x, y]
    cells = [[of_pair(a.to_numpy(), b.to_numpy(), **options) for b in vectors] for a in vectors]
    return np.array(cells, object) if len(vectors) > 1 else cells[0][0]


def _covariance(a: Vector, b: Vector, bias: bool = False, ddof: int | None = None) -> Any:
    return a.cov(b, ddof=1 - bias if ddof is None else ddof)


FUNCTIONS |= {
    getattr(np, name): partial(_method, name)
    for name in ("sum", "mean", "var", "std", "median", "quantile")
}
FUNCTIONS |= {
    np.percentile: _percentile,
    np.average: _average,
    np.where: _where,
    np.clip: Vector.clip,
    np.expand_dims: lambda x, axis: x[..., None] if axis == -1 else x[0],
    np.dot: np.matmul,
    np.count_nonzero: lambda x, axis=None: (x.to_numpy() != 0).sum(axis),
    np.cov: partial(_matrix, _covariance),
    np.corrcoef: partial(_matrix, Vector.corr),
    np.stack: lambda parts, axis=0: np.array(parts, object) if axis == 0 else None,
}
FUNCTIONS |= {
    getattr(np, f"nan{name}"): partial(_without_nan, getattr(np, name))
    for name in ("sum", "mean", "var", "std", "median", "quantile", "percentile")
}


def _number(value: Any) -> Scalar:
    if not isinstance(value, Scalar) and np.ndim(value) > 0:
        raise Untraceable("it chooses between arrays of results")
    return value if isinstance(value, Scalar) else operation("positive", value)


def _stand_in(sample: Sample, source: Source, omits_nan: bool) -> Any:
    rows, values = Vector(source, np.empty((sample.n, 0))), sample.values
    if hasattr(values, "to_native"):
        return Frame(values, rows) if hasattr(values, "columns") else series_stand_in(values, rows)
    if sample.is_whole and (len(values.shape) > 1 or "time" in str(values.dtype)):
        raise Untraceable("it takes a matrix, or dates")
    values = np.asarray(on_host(values)).reshape(sample.n, -1)
    vector = replace(rows, _data=values if values.dtype.kind in "biuf" else values.astype(object))
    return vector._present() if omits_nan else vector


def trace(
    function: Callable[..., Any], samples: list[Sample], resampling: Resampling
) -> tuple[list[Scalar], bool]:
    """Return a function's outputs, and whether it took the number of rows for a constant."""
    plans = {sample.stream: resampling.plans[sample.stream] for sample in samples}
    sources = {
        k: Source(k, None if plan.size_varies else plan.n_drawn) for k, plan in plans.items()
    }
    token = RECORD.set(record := list[Any]())
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            value = function(
                *(_stand_in(x, sources[x.stream], resampling.omits_nan) for x in samples)
            )
            value = list(value.values()) if isinstance(value, Mapping) else value
            outputs = list(map(_number, np.array(value, object).flat))
    except Exception as error:  # the real call has worked, so the stand-ins lack something
        record.append(Untraceable(f"tracing lacks something that it uses ({error!s:.80})"))
    finally:
        RECORD.reset(token)
        for scalar in (x for x in record if isinstance(x, Scalar)):
            scalar.__class__ = KeptScalar
    for refusal in (x for x in record if isinstance(x, Untraceable)):
        raise refusal
    return outputs, any(source.was_measured for source in sources.values())
