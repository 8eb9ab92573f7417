"""Fit a search's best candidate to all rows."""

from contextlib import nullcontext
from copy import copy, deepcopy
from typing import Any

from gpuresample._backend import use_device

from .groups import group_params, mark_if_groups_ignored, why_bags_suffer
from .planning import Routing
from .refit.dispatch import data_for
from .scoring.held_out import HeldOut
from .task import Task


def with_spare_data(task: Task, estimator: Any) -> Task:
    """Give the task copies of X and y, if some step of the estimator is set to work in place."""
    settings = estimator.get_params().items()
    if not any(name.lower().endswith(("copy", "copy_x")) and x is False for name, x in settings):
        return task
    spare = copy(task)
    spare.X, spare.y = deepcopy(task.X), deepcopy(task.y)
    return spare


def fit_to_all_rows(task: Task, routing: Routing, best: int, estimator: Any) -> Any:
    """Fit by the route that scored the candidate, so that the model is the one that was scored."""
    task = with_spare_data(task, estimator)
    for numbers, route in routing.routes:
        if best in numbers:
            with route.backend.activate(), route.solving():
                alone = type(route)(route.data, task.folds, [route.candidates[numbers.index(best)]])
                model = alone.fitted(estimator, task.X, HeldOut(task, alone, []))
            if model is not None:
                return model
    device = task.options.device
    with nullcontext() if device is None else use_device(device):
        params = group_params(estimator, task.groups, keeps_model=True, is_final=True)
        if why := why_bags_suffer(estimator, params):
            task.warn(why, UserWarning)
        params |= task.fit_params
        estimator.fit(data_for(task, [estimator]), *([] if task.y is None else [task.y]), **params)
    mark_if_groups_ignored(estimator, task.groups, params)
    return estimator
