"""Exact routes, in which folds and candidates share their work."""

from typing import Any

from sklearn.pipeline import Pipeline

from gpuresample._linalg.features import Step

from ..pipelines import steps_of
from .base import Candidate, NoRouteError, Route
from .linear.least_squares import LeastSquaresRoute
from .linear.logistic import LogisticRoute
from .neighbours.route import NeighboursRoute
from .parameters import feature_steps, require_defaults

ROUTES: list[type[Route]] = [LogisticRoute, LeastSquaresRoute, NeighboursRoute]


def recognise(estimator: Any) -> Candidate:
    """Describe an estimator to the first route that takes it, or raise NoRouteError."""
    steps: tuple[Step, ...] = ()
    if is_pipeline := type(estimator) is Pipeline:
        steps, estimator = feature_steps(estimator), steps_of(estimator)[-1]
    name = "a last step " * is_pipeline + type(estimator).__name__
    reason = NoRouteError(f"no exact route for {name}")
    # The type must be the very one, since a subclass may fit another model.
    for route in (route for route in ROUTES if type(estimator) in route.estimators):
        try:
            require_defaults(estimator, apart_from=route.estimators[type(estimator)])
            if hasattr(estimator, "decision_function") and not route.gives_logits:
                raise NoRouteError(f"no exact route for the decision function of {name}")
            return route.candidate(estimator, steps)
        except NoRouteError as error:
            reason = error
    raise reason
