"""Exact routes, in which folds and candidates share their work."""

from typing import Any

from sklearn.pipeline import Pipeline

from ..pipelines import steps_of
from .base import Candidate, NoRouteError, Route
from .discriminant.route import DiscriminantRoute
from .linear.components import PartialLeastSquaresRoute, PrincipalComponentsRoute
from .linear.lasso import LassoRoute
from .linear.least_squares import LeastSquaresRoute
from .linear.logistic import LogisticRoute
from .neighbours.route import NeighboursRoute
from .parameters import feature_steps, require_defaults

ROUTES: list[type[Route]] = [
    LogisticRoute,
    LeastSquaresRoute,
    LassoRoute,
    PrincipalComponentsRoute,
    PartialLeastSquaresRoute,
    DiscriminantRoute,
    NeighboursRoute,
]


def recognise(estimator: Any) -> Candidate:
    """Describe an estimator to the first route that takes it, or raise NoRouteError."""
    transformers: list[Any] = []
    if is_pipeline := type(estimator) is Pipeline:
        require_defaults(estimator, apart_from={"steps", "memory"})
        *transformers, estimator = steps_of(estimator)
        transformers = [step for step in transformers if step not in (None, "passthrough")]
    name = "a last step " * is_pipeline + type(estimator).__name__
    reason = NoRouteError(f"no exact route for {name}")
    # The type must be the very one, since a subclass may fit another model.
    for route in (route for route in ROUTES if type(estimator) in route.estimators):
        if route.reducer and route.reducer[0] not in map(type, transformers[-1:]):
            continue
        try:
            require_defaults(estimator, apart_from=route.estimators[type(estimator)])
            if hasattr(estimator, "decision_function") and not route.gives_logits:
                raise NoRouteError(f"no exact route for the decision function of {name}")
            if route.reducer is None:
                return route.candidate(estimator, feature_steps(transformers))
            require_defaults(transformers[-1], apart_from=route.reducer[1])
            return route.candidate((transformers[-1], estimator), feature_steps(transformers[:-1]))
        except NoRouteError as error:
            reason = error
    raise reason
