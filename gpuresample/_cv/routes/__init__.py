"""Exact routes, in which folds and candidates share their work."""

from typing import Any

from sklearn.pipeline import Pipeline

from gpuresample._linalg.features import Step

from ..pipelines import final_step
from .base import Candidate, NoRouteError, Route
from .linear.least_squares import LeastSquaresRoute
from .linear.logistic import LogisticRoute
from .neighbours.route import NeighboursRoute
from .parameters import feature_steps, require_defaults

ROUTES: list[type[Route]] = [LogisticRoute, LeastSquaresRoute, NeighboursRoute]


def recognise(estimator: Any) -> Candidate:
    """Describe an estimator to its route, or raise NoRouteError."""
    steps: tuple[Step, ...] = ()
    if type(estimator) is Pipeline:
        steps, estimator = feature_steps(estimator), final_step(estimator)
    for route in ROUTES:
        if type(estimator) in route.estimators:  # a subclass may fit another model
            require_defaults(estimator, apart_from=route.estimators[type(estimator)])
            return route.candidate(estimator, steps)
    raise NoRouteError(f"no exact route for {type(estimator).__name__}")
