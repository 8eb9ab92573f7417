"""Decide whether an exact route fits an estimator. No parameter is ever ignored."""

import inspect
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from gpuresample._linalg.features import Powers, Scale, Step

from .base import Candidate
from .linear.least_squares import LeastSquaresRoute
from .linear.logistic import LogisticRoute
from .neighbours.route import NeighboursRoute


class NoRouteError(Exception):
    """Why an estimator must be refitted fold by fold."""


_SOLVER = {"tol", "max_iter", "solver", "random_state"}
_NEIGHBOURS = {"n_neighbors", "weights", "metric", "p", "algorithm", "leaf_size", "n_jobs"}
# Parameters that a route honours, or that only steer how scikit-learn nears the same answer.
# Any other must be at its default.
_KNOWN = {
    Pipeline: {"steps", "memory"},
    StandardScaler: {"with_mean", "with_std", "copy"},
    PolynomialFeatures: {"degree", "interaction_only", "include_bias", "order"},
    LinearRegression: {"fit_intercept", "copy_X", "tol", "n_jobs"},
    Ridge: {"alpha", "fit_intercept", "copy_X", *_SOLVER},
    LogisticRegression: {
        "C",
        "alpha",
        "penalty",
        "fit_intercept",
        "warm_start",
        "n_jobs",
        *_SOLVER,
    },
    KNeighborsClassifier: _NEIGHBOURS,
    KNeighborsRegressor: _NEIGHBOURS,
}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def _unknown(estimator: Any, name: str) -> NoRouteError:
    value = getattr(estimator, name)
    return NoRouteError(f"no exact route for {type(estimator).__name__}({name}={value!r})")


def _require_known(estimator: Any) -> None:
    kind: Any = type(estimator)
    if kind not in _KNOWN:
        raise NoRouteError(f"no exact route for {kind.__name__}")
    try:
        estimator._validate_params()
    except ValueError as error:
        raise NoRouteError(f"{kind.__name__} has an invalid parameter") from error
    for name, default in _defaults(kind).items():
        value = getattr(estimator, name)
        if name not in _KNOWN[kind] and not (
            value is default or ((np.isscalar(value) or type(value) is tuple) and value == default)
        ):
            raise _unknown(estimator, name)


def final_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator


def weight_key(estimator: Any) -> str:
    """Return the fit parameter that weights the rows of the last step."""
    return (
        f"{estimator.steps[-1][0]}__sample_weight"
        if isinstance(estimator, Pipeline)
        else "sample_weight"
    )


def recognise(estimator: Any) -> Candidate:
    """Describe an estimator to its route, or raise NoRouteError."""
    _require_known(estimator)
    transformers = [step for _, step in getattr(estimator, "steps", [])[:-1]]
    steps = tuple(_step(step) for step in transformers if step not in (None, "passthrough"))
    if sum(isinstance(step, Powers) for step in steps) > 1:
        raise NoRouteError("no exact route for two PolynomialFeatures")
    final = final_step(estimator)
    if final is not estimator:
        _require_known(final)
    if isinstance(final, LinearRegression):
        return Candidate(LeastSquaresRoute, steps, 0.0, bool(final.fit_intercept))
    if isinstance(final, Ridge):
        return _ridge(final, steps)
    if isinstance(final, LogisticRegression):
        return _logistic(final, steps)
    if isinstance(final, KNeighborsClassifier | KNeighborsRegressor):
        return _neighbours(final, steps)
    raise NoRouteError(f"no exact route for a last step {type(final).__name__}")


def _step(transformer: Any) -> Step:
    _require_known(transformer)
    if isinstance(transformer, StandardScaler):
        return Scale(bool(transformer.with_mean), bool(transformer.with_std))
    if not isinstance(transformer, PolynomialFeatures):
        raise NoRouteError(f"no exact route for {type(transformer).__name__} as a transformer")
    bounds = (
        np.append(0, transformer.degree)[-2:]
        if np.ndim(transformer.degree) == 0
        else np.array(transformer.degree)
    )
    if bounds.shape != (2,) or bounds.dtype.kind not in "iu" or not 0 <= bounds[0] <= bounds[1]:
        raise _unknown(transformer, "degree")
    if bounds[1] == 0 and not transformer.include_bias:
        raise _unknown(transformer, "degree")
    flags = bool(transformer.interaction_only), bool(transformer.include_bias)
    return Powers(int(bounds[1]), int(bounds[0]), *flags)


def _ridge(model: Any, steps: tuple[Step, ...]) -> Candidate:
    if not isinstance(model.alpha, Real):
        raise _unknown(model, "alpha")
    if model.solver == "lbfgs":  # only valid with positive coefficients
        raise _unknown(model, "solver")
    return Candidate(LeastSquaresRoute, steps, float(model.alpha), bool(model.fit_intercept))


def _logistic(model: Any, steps: tuple[Step, ...]) -> Candidate:
    penalty = getattr(model, "penalty", "l2")
    if penalty not in ("deprecated", "l2", None):
        raise _unknown(model, "penalty")
    if model.solver == "liblinear":  # penalises the intercept
        raise _unknown(model, "solver")
    # From scikit-learn 1.10 on, alpha = 1 / C, and only one of them may be set.
    alpha, has_c = getattr(model, "alpha", 1.0), isinstance(model.C, Real)
    if has_c and alpha != 1:
        raise _unknown(model, "alpha")
    strength = 0.0 if penalty is None else 1 / float(model.C) if has_c else float(alpha)
    return Candidate(LogisticRoute, steps, strength, bool(model.fit_intercept))


def _neighbours(model: Any, steps: tuple[Step, ...]) -> Candidate:
    if model.metric not in ("minkowski", "euclidean", "l2"):
        raise _unknown(model, "metric")
    if model.metric == "minkowski" and model.p != 2:
        raise _unknown(model, "p")
    if callable(model.weights):
        raise _unknown(model, "weights")
    if model.n_neighbors is None:
        raise _unknown(model, "n_neighbors")
    by_distance = model.weights == "distance"
    return Candidate(NeighboursRoute, steps, model.n_neighbors, weigh_by_distance=by_distance)
