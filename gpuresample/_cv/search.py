"""`GridSearchCV` and `RandomizedSearchCV`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import model_selection

from gpuresample._backend import plain_option
from gpuresample._sklearn import with_constraints

from .search_base import Search

_checked = with_constraints(
    complexity=[callable, None], device=[str, None], progress=["boolean", None]
)


@_checked
class GridSearchCV(Search, model_selection.GridSearchCV):  # type: ignore[misc]
    """scikit-learn's grid search, in which folds and candidates share their work.

    The routes are those of `cross_val_score`. A grid over ``alpha``, ``C``, ``degree`` or
    ``n_neighbors`` costs little more than one of its candidates.

    Parameters
    ----------
    estimator, param_grid, scoring, cv, refit, return_train_score
        As in scikit-learn.
    error_score, verbose, pre_dispatch
        As in scikit-learn.
    complexity : callable, optional
        ``complexity(params)`` orders candidates from simple to flexible, for ``one_se_params_``.
    device, n_jobs, progress
        As for `cross_val_score`.

    Attributes
    ----------
    cv_results_ : dict
        scikit-learn's, with ``sem_test_score`` (the standard error over the folds of each repeat,
        averaged) and ``pooled_test_score`` (of all held-out predictions together).
    route_ : str
        The exact route that ran, or why candidates were refitted.
    best_estimator_, best_params_, best_score_, best_index_, scorer_, n_splits_, refit_time_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> search = gr.GridSearchCV(Ridge(), {"alpha": [0.001, 0.01, 0.1, 0.3, 1]}, cv=10)
    >>> search = search.fit(*load_diabetes(return_X_y=True))
    >>> search.best_params_, search.one_se_params_, search.route_
    ({'alpha': 0.1}, {'alpha': 0.3}, 'least squares')
    """

    __module__ = "gpuresample"

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = None,
        refit: Any = True,
        return_train_score: bool = False,
        complexity: Callable[[dict[str, Any]], Any] | None = None,
        error_score: Any = np.nan,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            cv=cv,
            refit=refit,
            return_train_score=return_train_score,
            error_score=error_score,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            n_jobs=n_jobs,
        )
        self.complexity = complexity
        self.device = device
        self.progress = progress

    def _candidates(self) -> list[dict[str, Any]]:
        if candidates := list(model_selection.ParameterGrid(plain_option(self.param_grid))):
            return candidates
        raise ValueError("`param_grid` has no candidates.")


@_checked
class RandomizedSearchCV(Search, model_selection.RandomizedSearchCV):  # type: ignore[misc]
    """scikit-learn's search over random candidates, with all that `GridSearchCV` adds.

    A seed draws the same candidates as in scikit-learn.

    Parameters
    ----------
    param_distributions, n_iter, random_state
        As in scikit-learn. The other parameters, and the attributes, are those of `GridSearchCV`.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso
    >>> search = gr.RandomizedSearchCV(Lasso(), {"alpha": loguniform(1e-3, 1)}, random_state=0)
    >>> search.fit(*load_diabetes(return_X_y=True)).route_
    'lasso'
    """

    __module__ = "gpuresample"

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        cv: Any = None,
        refit: Any = True,
        random_state: Any = None,
        return_train_score: bool = False,
        complexity: Callable[[dict[str, Any]], Any] | None = None,
        error_score: Any = np.nan,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            random_state=random_state,
            scoring=scoring,
            cv=cv,
            refit=refit,
            return_train_score=return_train_score,
            error_score=error_score,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            n_jobs=n_jobs,
        )
        self.complexity = complexity
        self.device = device
        self.progress = progress

    def _candidates(self) -> list[dict[str, Any]]:
        distributions, seed = plain_option(self.param_distributions), self.random_state
        return list(model_selection.ParameterSampler(distributions, self.n_iter, random_state=seed))
