"""Score candidates on all folds, each by the best route that it has."""

from typing import Any

from sklearn.exceptions import ConvergenceWarning

from gpuresample._backend import finishes_on_cpu

from .planning import Routing, assign_routes
from .refit.dispatch import refit_scores
from .routes.base import Route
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

    def score(numbers: list[int], route: Route) -> None:
        own = {number: estimators[number] for number in numbers}
        RouteScores(task, route, own, scorers[numbers[0]], sheet).run(pool=pool)

    routing.run_each(score)
    if task.options.verbose:
        print(
            f"{len(task.folds)} folds for each of {len(estimators)} candidates:", routing.describe()
        )
    if routing.refits:
        work = {i: (estimators[i], scorers[i]) for i in sorted(routing.refits)}
        refit_scores(task, work, sheet, pool=pool, on_threads=routing.refits_suit_threads)
    sheet.settle_failures()
    return sheet, routing


def must_refit(task: Task, routing: Routing, estimator: Any) -> bool:
    """Tell, after a route has run, whether the estimator's own `fit` would give another model."""
    for _, route in routing.routes:
        if why := route.why_fit_differs(0, estimator):
            task.warn(f"{why} These results are those of its `fit`.", ConvergenceWarning)
            return True
    return False


@finishes_on_cpu
def evaluate_one(
    task: Task, estimator: Any, scorings: dict[str, Any]
) -> tuple[ScoreSheet, Routing]:
    """Score the model that the estimator's own `fit` gives, even if that misses the optimum."""
    arguments = task, [estimator], scorings
    obstacle = "the fitted estimators are wanted" if task.options.returns_estimators else None
    sheet, routing = evaluate(*arguments, pool=False, obstacle=obstacle)
    if must_refit(task, routing, estimator):
        return evaluate(*arguments, pool=False, obstacle="its solver misses the optimum")
    return sheet, routing
