"""Check an estimator's parameters, so that no route ever ignores one, and read its transformers."""

import inspect
from functools import cache
from typing import Any

import numpy as np
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from gpuresample._linalg.features import Powers, Scale, Step
from gpuresample._sklearn import validate_some

from .base import NoRouteError

#: These only steer how scikit-learn's solver nears the optimum.
SOLVER_SETTINGS = {"tol", "max_iter", "solver", "random_state"}
_TRANSFORMERS = {
    StandardScaler: {"with_mean", "with_std", "copy"},
    PolynomialFeatures: {"degree", "interaction_only", "include_bias", "order"},
}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def unsupported(estimator: Any, name: str) -> NoRouteError:
    value = getattr(estimator, name)
    return NoRouteError(f"no exact route for {type(estimator).__name__}({name}={value!r})")


def require_defaults(estimator: Any, apart_from: set[str]) -> None:
    kind: Any = type(estimator)
    defaults = _defaults(kind)
    given = {name: x for name in defaults if (x := getattr(estimator, name)) is not defaults[name]}
    try:
        validate_some(kind, given)
    except ValueError as error:
        raise NoRouteError(f"{kind.__name__} has an invalid parameter") from error
    for name, value in given.items():
        is_plain = np.isscalar(value) or type(value) is tuple
        if name not in apart_from and not (is_plain and value == defaults[name]):
            raise unsupported(estimator, name)


def feature_steps(transformers: list[Any]) -> tuple[Step, ...]:
    steps = tuple(map(_step, transformers))
    if sum(isinstance(step, Powers) for step in steps) > 1:
        raise NoRouteError("no exact route for two PolynomialFeatures")
    return steps


def _step(transformer: Any) -> Step:
    if type(transformer) not in _TRANSFORMERS:
        raise NoRouteError(f"no exact route for {type(transformer).__name__}")
    require_defaults(transformer, apart_from=_TRANSFORMERS[type(transformer)])
    if isinstance(transformer, StandardScaler):
        return Scale(bool(transformer.with_mean), bool(transformer.with_std))
    bounds = (
        np.append(0, transformer.degree)[-2:]
        if np.ndim(transformer.degree) == 0
        else np.array(transformer.degree)
    )
    if bounds.shape != (2,) or bounds.dtype.kind not in "iu" or not 0 <= bounds[0] <= bounds[1]:
        raise unsupported(transformer, "degree")
    if bounds[1] == 0 and not transformer.include_bias:
        raise unsupported(transformer, "degree")
    flags = bool(transformer.interaction_only), bool(transformer.include_bias)
    return Powers(int(bounds[1]), int(bounds[0]), *flags)
