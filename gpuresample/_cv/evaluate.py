"""Score candidates on all folds, each by the best route that it has."""

from typing import Any

from .planning import Routing, assign_routes
from .refit.dispatch import refit_scores
from .scoring.route_scores import RouteScores
from .scoring.score_sheet import ScoreSheet
from .scoring.scorers import Scorer
from .task import Task


def evaluate(
    task: Task,
    estimators: list[Any],
    scorings: dict[str, Any],
    *,
    pool: bool,
    obstacle: str | None = None,
) -> tuple[ScoreSheet, Routing]:
    """An ``obstacle`` is a reason to refit them all."""
    scorers = [
        {name: Scorer.make(scoring, estimator) for name, scoring in scorings.items()}
        for estimator in estimators
    ]
    obstacles = [
        obstacle
        if all(scorer.method for scorer in own.values())
        else "a scorer needs the fitted estimator"
        for own in scorers
    ]
    routing, sheet = assign_routes(task, estimators, obstacles), ScoreSheet(task, len(estimators))
    if task.options.verbose:
        print(
            f"{len(task.folds)} folds for each of {len(estimators)} candidates:", routing.describe()
        )
    for numbers, route in routing.routes:
        with route.backend.activate():
            own = {number: estimators[number] for number in numbers}
            RouteScores(task, route, own, scorers[numbers[0]], sheet).run(pool=pool)
    if routing.refits:
        work = {i: (estimators[i], scorers[i]) for i in sorted(routing.refits)}
        refit_scores(task, work, sheet, pool=pool, on_threads=routing.refits_suit_threads)
    sheet.settle_failures()
    return sheet, routing
