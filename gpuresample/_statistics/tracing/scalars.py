"""Stand-ins for the numbers that a function computes from a resample."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

#: NumPy's ufuncs that every device has, each with its name in the array API.
UFUNCS = {
    getattr(np, name): name
    for names in (
        "add subtract multiply divide pow negative positive abs square sqrt exp expm1 log log1p",
        "log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot",
        "maximum minimum greater greater_equal less less_equal equal not_equal",
    )
    for name in names.split()
}
#: What stands in for NumPy's other functions. functions.py fills it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


#: During a trace: the reasons for which it failed, which the function might catch, and its scalars.
RECORD: ContextVar[list[Any] | None] = ContextVar("gpuresample_trace", default=None)


class Untraceable(TypeError):
    """What a function does that sums cannot."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if (record := RECORD.get()) is not None:
            record.append(self)
        else:
            self.add_note("`statistic` kept a stand-in from its trace. Pass `trace=False`.")


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Untraceable(what)

    return refuse


class StandIn(NDArrayOperatorsMixin):
    __bool__ = _refusal("it branches on the data")
    __float__ = __int__ = __index__ = _refusal("it turns a result into a Python number")

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            raise Untraceable(f"it calls numpy.{function.__name__}")
        return FUNCTIONS[function](*arguments, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout > 1:
            raise Untraceable(f"it calls numpy.{ufunc.__name__} in place, or with options")
        return self._apply(ufunc, inputs)

    def _apply(self, ufunc: Any, inputs: tuple[Any, ...]) -> Any:
        raise Untraceable(f"it calls numpy.{ufunc.__name__} on a whole frame")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy and pandas look for these, and can do without
            raise AttributeError(name)
        raise Untraceable(f"it uses .{name}")


class Leaf(NamedTuple):
    """What a built-in computes: the sum of values, a quantile of them, or the count of rows."""

    stream: int
    #: (rows, columns). A quantile leaves NaN out.
    values: np.ndarray | None = None
    level: float | None = None


class Scalar(StandIn):
    """A number for each resample and data column: a leaf, or an operation on others."""

    def __init__(self, operation: Leaf | str, operands: tuple[Any, ...], value: Any) -> None:
        #: The name of a function of the array API, or "total" for a sum that must not cancel.
        self.operation, self.operands = operation, operands
        #: For each column, in the data themselves.
        self.value = np.atleast_1d(value)
        if (record := RECORD.get()) is not None:
            record.append(self)

    # Like NumPy's scalars, it is replaced and not changed.
    __iadd__, __isub__ = StandIn.__add__, StandIn.__sub__
    __imul__, __itruediv__ = StandIn.__mul__, StandIn.__truediv__

    def __getitem__(self, key: Any) -> "Scalar":
        if not isinstance(key, tuple) or key[0] is not ... or key[1:] != (None,):
            raise Untraceable("it indexes a result")
        return self

    def _apply(self, ufunc: Any, inputs: tuple[Any, ...]) -> Any:
        if any(isinstance(x, StandIn) and not isinstance(x, Scalar) for x in inputs):
            return NotImplemented
        if any(isinstance(x, np.ndarray | list | tuple) for x in inputs):
            # Several numbers, such as a covariance matrix, are an array of stand-ins.
            return np.frompyfunc(ufunc, len(inputs), 1)(*(np.array(x, object) for x in inputs))
        if ufunc not in UFUNCS or all(value_of(x).dtype == bool for x in inputs):
            raise Untraceable(f"it calls numpy.{ufunc.__name__} on a result")
        return operation(UFUNCS[ufunc], *inputs)

    def __getattr__(self, name: str) -> Any:
        ufunc = getattr(np, name, None)  # an array of objects calls their methods for a ufunc
        return partial(ufunc, self) if isinstance(ufunc, np.ufunc) else super().__getattr__(name)


class KeptScalar(Scalar):
    """What a scalar becomes after its trace: a number, in case the function keeps it as a start."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.value.squeeze(), dtype)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        return function(*map(_as_number, arguments), **options)

    def _apply(self, ufunc: Any, inputs: tuple[Any, ...]) -> Any:
        return ufunc(*map(_as_number, inputs))

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.value.squeeze()[()], name) if name[0] != "_" else super().__getattr__(name)
        )

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.value[0])

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.value[0])


def _as_number(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_as_number, value))
    return np.asarray(value)[()] if isinstance(value, KeptScalar) else value


def value_of(operand: Any) -> np.ndarray:
    value = operand.value if isinstance(operand, Scalar) else np.asarray(operand)
    if value.dtype.kind not in "biuf":
        raise Untraceable("it computes with something other than real numbers")
    return value


def operation(name: str, *operands: Any) -> Scalar:
    """Apply a function to scalars, and to constants with a value for each column or one for all."""
    values = [value_of(x).astype(np.float64) for x in operands]
    return Scalar(name, operands, sum(values) if name == "total" else getattr(np, name)(*values))


def in_order(outputs: list[Scalar]) -> Iterator[Scalar]:
    """Yield all scalars that the outputs need, each once and after its operands."""
    seen: set[int] = set()

    def visit(node: Any) -> Iterator[Scalar]:
        if isinstance(node, Scalar) and id(node) not in seen:
            seen.add(id(node))
            for operand in node.operands:
                yield from visit(operand)
            yield node

    for output in outputs:
        yield from visit(output)
