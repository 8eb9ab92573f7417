"""`cross_validate`, `cross_val_score` and `cross_val_predict`."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import check_scoring

from gpuresample._backend import Array, finishes_on_cpu, takes_tensors
from gpuresample._inputs.arrays import shape_of
from gpuresample._inputs.options import flag, one_of

from .evaluate import evaluate_one, must_refit
from .planning import assign_routes
from .refit.dispatch import refit_predictions
from .routes.base import Route
from .scoring.held_out import HeldOut
from .scoring.scorers import is_several, named_scorings
from .task import Options, Task, like_input, with_host_options

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")


@takes_tensors
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    params: dict[str, Any] | None = None,
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: Any = np.nan,
    verbose: int = 0,
    pre_dispatch: Any = "2*n_jobs",
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Return each split's scores and times, as `sklearn.model_selection.cross_validate` does.

    The routes and the other arguments are those of `cross_val_score`.

    Parameters
    ----------
    scoring : str, callable, list or dict, optional
        One score or several, as in scikit-learn.
    return_train_score, return_indices : bool
        As in scikit-learn.
    return_estimator : bool
        Also return each split's fitted estimator. They are then refitted, and take no route.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso
    >>> X, y = load_diabetes(return_X_y=True)
    >>> scores = gr.cross_validate(Lasso(0.1), X, y, cv=3, scoring=["r2", "neg_max_error"])
    >>> scores["test_r2"].round(2)
    array([0.46, 0.5 , 0.51])
    """
    estimator = with_host_options(estimator)
    options = Options(device, n_jobs, progress, verbose, pre_dispatch, error_score)
    options.train_scores = flag(return_train_score, "return_train_score")
    options.keeps_model = options.returns_estimators = flag(return_estimator, "return_estimator")
    returns_indices = flag(return_indices, "return_indices")
    if is_several(scoring):
        check_scoring(estimator, scoring)
    scorings = named_scorings(scoring)
    scorers = {name: check_scoring(estimator, one) for name, one in scorings.items()}
    task = Task(estimator, X, y, cv, groups, params or {}, scorers, options)
    sheet, _ = evaluate_one(task, estimator, scorings)
    task.give_warnings()
    results: dict[str, Any] = {"fit_time": sheet.fit_time[0], "score_time": sheet.score_time[0]}
    if options.returns_estimators:
        results["estimator"] = sheet.estimators
    if returns_indices:
        folds = range(len(task.folds))
        results["indices"] = {
            "train": tuple(map(task.folds.train, folds)),
            "test": tuple(np.array(task.folds.test(fold)) for fold in folds),
        }
    for name, scores in sheet.test.items():
        results[f"test_{name}"] = task.home.from_host(scores[0])
        if options.train_scores:
            results[f"train_{name}"] = task.home.from_host(sheet.train[name][0])
    return results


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

    Least squares, ridge, the lasso, regression on components, logistic regression, discriminant
    analysis and nearest neighbours take an exact route whose folds share their work, alone or after
    ``StandardScaler`` and ``PolynomialFeatures``. Anything else is refitted fold by fold.
    ``verbose=1`` prints which.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, params, error_score, verbose, pre_dispatch
        As in scikit-learn.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        Where an exact route runs. Other libraries' estimators run on the host.
    n_jobs : int, optional
        Threads of an exact route, or joblib workers for refits. By default all cores are used
        where that pays, but your own estimators and scorers run one at a time.
    progress : bool, optional
        By default a bar appears after two seconds, on a terminal or in a notebook.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X, y = np.arange(6.0)[:, None], [1, 3, 2, 5, 4, 7]
    >>> gr.cross_val_score(Ridge(), X, y, cv=3, scoring="neg_mean_absolute_error").round(2)
    array([-1.  , -1.04, -1.04])
    """
    if is_several(scoring):
        raise TypeError("`scoring` must be one name or scorer. `cross_validate` takes several.")
    estimator = with_host_options(estimator)
    options = Options(device, n_jobs, progress, verbose, pre_dispatch, error_score)
    scorers = {"score": check_scoring(estimator, scoring)}
    task = Task(estimator, X, y, cv, groups, params or {}, scorers, options)
    sheet, _ = evaluate_one(task, estimator, {"score": scoring})
    if sheet.test.keys() != {"score"}:
        raise ValueError("`scoring` must return one number. `cross_validate` takes several.")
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
    if method not in ("predict", "transform") and shape_of(task.y)[1:] > (1,) and not issparse(y):
        # As in scikit-learn. A multilabel classifier takes no labels but 0 and 1.
        columns = np.asarray(task.y).T
        task.y = np.column_stack([np.unique(one, return_inverse=True)[1] for one in columns])
    result = _held_out_responses(task, estimator, method, order)
    task.give_warnings()
    return like_input(result, task.home)


@finishes_on_cpu
def _held_out_responses(task: Task, estimator: Any, method: str, order: np.ndarray) -> Any:
    is_served = hasattr(estimator, method) and method != "transform"
    routing = assign_routes(task, [estimator], [None if is_served else f"no route for {method}"])
    found = []

    def respond(_: list[int], route: Route) -> None:
        held_out = HeldOut(task, route, [method])
        held_out.run()
        response = route.backend.take_rows(held_out.responses[method][0, ...], order)
        found.append(held_out.as_estimator_would(estimator, method, response))

    routing.run_each(respond)
    if task.options.verbose:
        print(f"{len(task.folds)} folds: {routing.describe()}")
    if found and not must_refit(task, routing, estimator):
        return found[0]
    joined = refit_predictions(task, estimator, method, on_threads=routing.refits_suit_threads)
    return [part[order] for part in joined] if isinstance(joined, list) else joined[order]
