"""`cross_val_score` and `cross_val_predict`."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring

from gpuresample._backend import Array, finishes_on_cpu, takes_tensors
from gpuresample._inputs.options import one_of

from .evaluate import evaluate
from .planning import Routing, assign_routes
from .refit.dispatch import refit_predictions
from .scoring.held_out import HeldOut
from .scoring.score_sheet import ScoreSheet
from .task import Options, Task, like_input, with_host_options

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")


@takes_tensors
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    params: dict[str, Any] | None = None,
    error_score: Any = np.nan,
    verbose: int = 0,
    pre_dispatch: Any = "2*n_jobs",
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return each split's test score, as `sklearn.model_selection.cross_val_score` does.

    Linear, ridge, logistic and nearest-neighbour models, alone or after ``StandardScaler`` and
    ``PolynomialFeatures``, take an exact route whose folds share their work. Anything else is
    refitted fold by fold. ``verbose=1`` prints which.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, params, error_score, verbose, pre_dispatch
        As in scikit-learn.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        Where an exact route runs. Other libraries' estimators run on the host.
    n_jobs : int, optional
        Threads of an exact route (by default all), or joblib workers for refits (by default none).
    progress : bool, optional
        By default a bar appears after two seconds, on a terminal or in a notebook.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X, y = np.arange(6.0)[:, None], [1, 3, 2, 5, 4, 7]
    >>> gr.cross_val_score(Ridge(), X, y, cv=3, scoring="neg_mean_absolute_error").round(2)
    array([-1.  , -1.04, -1.04])
    """
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError("`scoring` must be one name or scorer. `GridSearchCV` takes several.")
    estimator = with_host_options(estimator)
    options = Options(device, n_jobs, progress, verbose, pre_dispatch, error_score)
    scorers = {"score": check_scoring(estimator, scoring)}
    task = Task(estimator, X, y, cv, groups, params or {}, scorers, options)
    sheet = _scores(task, estimator, scoring)
    if sheet.test.keys() != {"score"}:
        raise ValueError("`scoring` must return one number. `GridSearchCV` takes several.")
    task.give_warnings()
    return task.home.from_host(sheet.test["score"][0])


@takes_tensors
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    method: str = "predict",
    params: dict[str, Any] | None = None,
    verbose: int = 0,
    pre_dispatch: Any = "2*n_jobs",
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return each row's held-out prediction, as `sklearn.model_selection.cross_val_predict` does.

    The routes and the other arguments are those of `cross_val_score`.

    Parameters
    ----------
    method : {"predict", "predict_proba", "predict_log_proba", "decision_function", "transform"}
        The estimator's method to call.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.model_selection import LeaveOneOut
    >>> X, y = np.arange(5)[:, None], [1, 3, 2, 5, 4]
    >>> gr.cross_val_predict(Ridge(), X, y, cv=LeaveOneOut()).round(2)
    array([2.25, 1.97, 3.25, 3.21, 5.04])
    """
    method = one_of(method, "method", _METHODS)
    estimator = with_host_options(estimator)
    options = Options(device, n_jobs, progress, verbose, pre_dispatch)
    task = Task(estimator, X, y, cv, groups, params or {}, {}, options)
    order = np.argsort(task.folds.test_rows, kind="stable")
    if not np.array_equal(np.asarray(task.folds.test_rows)[order], np.arange(task.n)):
        raise ValueError(
            "cross_val_predict only works for partitions: `cv` must test every row exactly once."
        )
    result = _held_out_responses(task, estimator, method, order)
    task.give_warnings()
    return like_input(result, task.home)


def _must_refit(task: Task, routing: Routing, estimator: Any) -> bool:
    """Tell, after a route has run, whether the estimator's own `fit` would give another model."""
    for _, route in routing.routes:
        if why := route.why_fit_differs(0, estimator):
            task.warn(f"{why} These results are those of its `fit`.", ConvergenceWarning)
            return True
    return False


@finishes_on_cpu
def _scores(task: Task, estimator: Any, scoring: Any) -> ScoreSheet:
    arguments = task, [estimator], {"score": scoring}
    sheet, routing = evaluate(*arguments, pool=False)
    if _must_refit(task, routing, estimator):
        sheet, _ = evaluate(*arguments, pool=False, obstacle="its solver misses the optimum")
    return sheet


@finishes_on_cpu
def _held_out_responses(task: Task, estimator: Any, method: str, order: np.ndarray) -> Any:
    routing = assign_routes(
        task, [estimator], [None if hasattr(estimator, method) else f"no {method}"]
    )
    if task.options.verbose:
        print(f"{len(task.folds)} folds: {routing.describe()}")
    for _, route in routing.routes:
        with route.backend.activate():
            held_out = HeldOut(task, route, [method])
            held_out.run()
            if not _must_refit(task, routing, estimator):
                response = route.backend.take_rows(held_out.responses[method][0, ...], order)
                return held_out.as_estimator_would(estimator, method, response)
    joined = refit_predictions(task, estimator, method, on_threads=routing.refits_suit_threads)
    return [part[order] for part in joined] if isinstance(joined, list) else joined[order]
