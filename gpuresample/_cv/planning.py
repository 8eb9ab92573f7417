"""Sort candidates into exact routes and refits, and bring the data to the routes' device."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import choose_backend, move
from gpuresample._inputs.arrays import (
    as_float64,
    checked_weights,
    real_array,
    require_finite,
    require_squarable,
)
from gpuresample._inputs.labels import encode_classes
from gpuresample._inputs.options import make_runner
from gpuresample._linalg.features import width_after

from .routes.base import PRODUCT_COST, Candidate, Dataset, Route, group_into_routes
from .routes.linear.logistic import MAX_PARAMETERS, LogisticRoute
from .routes.neighbours.route import NeighboursRoute
from .routes.recognise import NoRouteError, recognise, weight_key
from .task import Task

_TOO_MANY = f"more than {MAX_PARAMETERS:,} logistic coefficients"


@dataclass
class Routing:
    routes: list[tuple[list[int], Route]] = field(default_factory=list)
    #: Why each remaining candidate is refitted.
    refits: dict[int, str] = field(default_factory=dict)

    @property
    def refits_suit_threads(self) -> bool:
        """Tell whether only scikit-learn's own logistic solver, which frees the GIL, is left."""
        return set(self.refits.values()) == {_TOO_MANY}

    def describe(self) -> str:
        names = [route.name for _, route in self.routes]
        return "; ".join(dict.fromkeys(names + [f"refit: {why}" for why in self.refits.values()]))


def assign_routes(task: Task, estimators: list[Any], obstacles: list[str | None]) -> Routing:
    """``obstacles`` gives, for each estimator, any other reason to refit it."""
    routing = Routing()
    # Classifiers and regressors read y differently.
    kinds: dict[bool, dict[int, Candidate]] = {}
    for number, (estimator, obstacle) in enumerate(zip(estimators, obstacles, strict=True)):
        try:
            candidate = recognise(estimator)
            _require_known_params(task, estimator, candidate, obstacle)
            kinds.setdefault(is_classifier(estimator), {})[number] = candidate
        except NoRouteError as reason:
            routing.refits[number] = str(reason)

    for is_for_classes, candidates in kinds.items():
        try:
            data = _dataset(task, list(candidates.values()), is_for_classes)
        except (NoRouteError, ValueError) as reason:
            # Other candidates may take what these cannot, such as NaN through an imputer.
            if isinstance(reason, ValueError) and not routing.refits:
                raise
            routing.refits |= dict.fromkeys(candidates, str(reason))
            continue
        for number, candidate in list(candidates.items()):
            if why := _obstacle(candidate, data, task, len(estimators)):
                routing.refits[number] = why
                del candidates[number]
        with data.runner.backend.activate():
            routing.routes += group_into_routes(candidates, data, task.folds)
    return routing


def _obstacle(candidate: Candidate, data: Dataset, task: Task, n_candidates: int) -> str:
    """Say why a candidate's route cannot take it on these data."""
    size = (data.n_classes - 1) * min(candidate.width(data), task.n)
    if candidate.route is LogisticRoute and size > MAX_PARAMETERS:
        LogisticRoute(data, task.folds, [candidate])  # refuses what no solver could hold
        return _TOO_MANY
    # Alone it is an error. In a search it fails by itself, and spares the others.
    if (
        candidate.route is NeighboursRoute
        and n_candidates > 1
        and candidate.strength > task.folds.smallest_train
    ):
        return "more neighbours than training rows"
    return ""


def _require_known_params(
    task: Task, estimator: Any, candidate: Candidate, obstacle: str | None
) -> None:
    known = set() if candidate.route is NeighboursRoute else {weight_key(estimator)}
    for name in task.fit_params.keys() - known:
        raise NoRouteError(f"no exact route for the fit parameter {name!r}")
    if obstacle:
        raise NoRouteError(obstacle)


def _holds_objects(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype == object


def _dataset(task: Task, candidates: list[Candidate], is_for_classes: bool) -> Dataset:
    if task.y is None:
        raise ValueError("`y` is None, but the estimator needs a target.")
    if hasattr(task.X, "toarray") or hasattr(task.y, "toarray"):
        raise NoRouteError("the data are sparse")
    if is_for_classes and np.ndim(task.y) != 1:
        raise NoRouteError("y has several columns of labels")
    try:
        X = real_array(task.X, "`X`")
    except TypeError as error:
        if hasattr(task.X, "columns"):  # scikit-learn reads sparse and categorical columns
            raise NoRouteError("X has columns that are not plain numbers") from error
        try:  # and text that spells numbers, in an array of objects
            X = np.asarray(task.X).astype(
                float, casting="unsafe" if _holds_objects(task.X) else "no"
            )
        except (TypeError, ValueError):
            raise error from None
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"`X` must have rows and columns, not shape {tuple(X.shape)}. Reshape it.")

    n, options = task.n, task.options
    width = max(width_after(candidate.steps, X.shape[1]) for candidate in candidates)
    factors = {NeighboursRoute: n, LogisticRoute: 20 * len(task.folds) * len(candidates)}
    cost = PRODUCT_COST * n * width * max(factors.get(c.route, width) for c in candidates)
    backend = choose_backend(options.device, task.home, cost, 8 * X.size + 64 * n)
    runner = make_runner(backend, options.n_jobs, options.progress)
    with backend.activate():
        X = move(X, backend)
        require_finite(X, "`X`", runner)
        weights = None
        for value in task.fit_params.values():
            weights = backend.from_host(checked_weights(value, n)[:, None])
        classes = None
        if is_for_classes:
            classes, codes = encode_classes(task.y)
            if len(classes) < 2:
                raise ValueError(f"`y` has only one class, {classes[0]}. A classifier needs two.")
            y = backend.from_host(codes[:, None])
        else:
            y = backend.xp.reshape(as_float64(real_array(task.y, "`y`"), backend), (n, -1))
            require_finite(y, "`y`", runner)
            require_squarable(y, "`y`", backend)
        return Dataset(runner, X, y, classes, weights, np.ndim(task.y) > 1)
