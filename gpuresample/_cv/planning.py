"""Sort candidates into exact routes and refits, and bring the data to the routes' device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import PRODUCT_COST, choose_backend, move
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

from .pipelines import weight_key
from .routes import recognise
from .routes.base import Candidate, Dataset, NoRouteError, Route, group_into_routes
from .task import Task


@dataclass
class Routing:
    routes: list[tuple[list[int], Route]] = field(default_factory=list)
    #: Why each remaining candidate is refitted.
    refits: dict[int, NoRouteError] = field(default_factory=dict)

    @property
    def refits_suit_threads(self) -> bool:
        return bool(self.refits) and all(why.suits_threads for why in self.refits.values())

    def run_each(self, run: Callable[[list[int], Route], None]) -> None:
        """Run the routes. The candidates of one that gives up join the refits."""
        for numbers, route in list(self.routes):
            try:
                with route.backend.activate():
                    run(numbers, route)
            except NoRouteError as reason:
                self.routes.remove((numbers, route))
                self.refits |= dict.fromkeys(numbers, reason.with_traceback(None))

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
            routing.refits[number] = reason.with_traceback(None)

    for is_for_classes, candidates in kinds.items():
        try:
            data = _dataset(task, list(candidates.values()), is_for_classes)
        except (NoRouteError, ValueError) as reason:
            # Other candidates may take what these cannot, such as NaN through an imputer.
            if isinstance(reason, ValueError) and not routing.refits:
                raise
            routing.refits |= dict.fromkeys(candidates, NoRouteError(str(reason)))
            continue
        for number, candidate in list(candidates.items()):
            try:
                candidate.route.require_feasible(
                    candidate, data, task.folds, is_alone=len(estimators) == 1
                )
            except NoRouteError as reason:
                routing.refits[number] = reason.with_traceback(None)
                del candidates[number]
        with data.runner.backend.activate():
            routing.routes += group_into_routes(candidates, data, task.folds)
    return routing


def _require_known_params(
    task: Task, estimator: Any, candidate: Candidate, obstacle: str | None
) -> None:
    known = {weight_key(estimator)} if candidate.route.takes_sample_weight else set()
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
    n_fits = len(task.folds) * len(candidates)
    cost = (
        PRODUCT_COST
        * n
        * width
        * max(c.route.products_per_cell(n, width, n_fits) for c in candidates)
    )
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
