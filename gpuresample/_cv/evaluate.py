"""Score candidates on all folds, each by the best route that it has."""

from typing import Any

from .planning import Plan, make_plan
from .refit import refit_scores
from .route_scores import RouteScores
from .score_sheet import ScoreSheet
from .scoring import Scorer
from .task import Task


def evaluate(
    task: Task,
    estimators: list[Any],
    scorings: dict[str, Any],
    *,
    pool: bool,
    obstacle: str | None = None,
) -> tuple[ScoreSheet, Plan]:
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
    plan, sheet = make_plan(task, estimators, obstacles), ScoreSheet(task, len(estimators))
    if task.options.verbose:
        print(
            f"{len(task.folds)} folds for each of {len(estimators)} candidates: {plan.describe()}"
        )
    for numbers, route in plan.routes:
        with route.backend.activate():
            own = {number: estimators[number] for number in numbers}
            RouteScores(task, route, own, scorers[numbers[0]], sheet).run(pool=pool)
    if plan.refits:
        work = {i: (estimators[i], scorers[i]) for i in sorted(plan.refits)}
        refit_scores(task, work, sheet, pool=pool, on_threads=plan.refits_suit_threads)
    sheet.settle_failures()
    return sheet, plan
