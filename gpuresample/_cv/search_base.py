"""What the searches over parameters share: all but where their candidates come from."""

import time
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.metrics import check_scoring
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuresample._backend import finishes_on_cpu, home_of, on_host, takes_tensors
from gpuresample._display import plots
from gpuresample._inputs.options import one_of
from gpuresample._sklearn import (
    best_index,
    metric_name,
    require_refit_among,
    takes_sample_weight,
    validate_parameters,
)

from .evaluate import evaluate
from .final_fit import fit_to_all_rows
from .routes import ROUTES
from .scoring.results import flexibilities, results_table, simplest_within_one_error
from .scoring.score_sheet import ScoreSheet
from .scoring.scorers import Scorer, is_several, named_scorings
from .task import Options, Task, like_input, takes_device_arrays, with_host_options


def _for_any_device(name: str) -> Any:
    """Wrap a method of the best estimator, which may be one that runs only on the host."""

    @takes_tensors
    def method(self: "Search", X: Any) -> Any:
        result = getattr(super(Search, self), name)(self._for_best_estimator(X))
        return like_input(result, home_of([X]))

    method.__name__, method.__qualname__ = name, f"Search.{name}"
    method.__doc__ = f"Call ``{name}`` on the best estimator."
    return available_if(lambda self: hasattr(super(Search, self), name))(method)


class Search:
    """Comes before one of scikit-learn's searches among a class's bases."""

    _takes_device_arrays = True

    if TYPE_CHECKING:  # the parameters, and the rest of scikit-learn's search

        def __getattr__(self, name: str) -> Any: ...

    def _candidates(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    @takes_tensors
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate, and fit the best to all rows. ``params`` may hold ``groups``."""
        validate_parameters(self)
        scorings = named_scorings(self.scoring)
        is_multimetric = is_several(self.scoring)
        if is_multimetric:
            check_scoring(self.estimator, self.scoring)
            require_refit_among(self, scorings)
        scorers = {
            name: check_scoring(self.estimator, scoring) for name, scoring in scorings.items()
        }
        options = Options(
            self.device,
            self.n_jobs,
            self.progress,
            self.verbose,
            self.pre_dispatch,
            self.error_score,
            self.return_train_score,
            keeps_model=True,
        )
        task = Task(
            self.estimator, X, y, self.cv, params.pop("groups", None), params, scorers, options
        )
        _weigh_scores(task, scorers)
        fitted = self._search(task, self._candidates(), scorings, scorers, is_multimetric)
        # Attributes are set only once nothing can fail, so that an earlier fit stays whole.
        task.give_warnings()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(fitted)
        return self

    @finishes_on_cpu
    def _search(
        self,
        task: Task,
        candidates: list[dict[str, Any]],
        scorings: dict[str, Any],
        scorers: dict[str, Any],
        is_multimetric: bool,
    ) -> dict[str, Any]:
        """Return the fitted attributes."""
        estimators = _with_each(with_host_options(self.estimator), candidates)

        sheet, routing = evaluate(task, estimators, scorings, pool=True)
        if callable(self.scoring) and "score" not in sheet.test:  # it returned a dict of scores
            is_multimetric = True
            require_refit_among(self, sheet.test)
        ranked_by = {name: self._ranking_scores(task, sheet, name, scorings) for name in sheet.test}
        results = results_table(sheet, candidates, ranked_by, task.folds.n_repeats)

        fitted: dict[str, Any] = {
            "cv_results_": results,
            "route_": routing.describe(),
            "n_splits_": len(task.folds),
            "multimetric_": is_multimetric,
            "scorer_": scorers["score"]
            if scorers.keys() == {"score"} and not isinstance(self.scoring, dict)
            else scorers,
        }
        if self.refit or not is_multimetric:
            fitted |= self._choose(
                results, estimators, ranked_by, self.refit if is_multimetric else "score"
            )
        for numbers, route in routing.routes:
            best = fitted.get("best_index_")
            if best in numbers and (
                why := route.why_fit_differs(numbers.index(best), estimators[best])
            ):
                task.warn(
                    f"{why} The scores and `best_estimator_` are those of the best fit, so a fresh "
                    "`fit` with `best_params_` would give another model.",
                    ConvergenceWarning,
                )
        if self.refit:
            started, best = time.perf_counter(), fitted["best_index_"]
            fitted["best_estimator_"] = model = fit_to_all_rows(
                task, routing, best, estimators[best]
            )
            fitted["refit_time_"] = time.perf_counter() - started
            if hasattr(model, "feature_names_in_"):
                fitted["feature_names_in_"] = model.feature_names_in_
        return fitted

    def _ranking_scores(
        self, task: Task, sheet: ScoreSheet, name: str, scorings: dict[str, Any]
    ) -> np.ndarray:
        means = sheet.test[name].mean(axis=1)
        if not np.isnan(means).any():
            return means
        metric = (
            metric_name(Scorer.make(scorings[name], self.estimator).call)
            if name in scorings
            else ""
        )
        decides = len(sheet.test) == 1 or name == self.refit
        if decides and metric == "roc_auc_score" and _some_test_lacks_a_class(task):
            raise ValueError(
                "AUC is undefined on some test set, and its pooled value is biased. Use stratified "
                "folds that have every class in each test set, such as `StratifiedKFold`."
            )
        if metric == "r2_score" and np.diff(task.folds.offsets).min() < 2:
            task.drop_warnings(UndefinedMetricWarning)
            return sheet.pooled[name]
        if not sheet.failures:
            task.warn(
                f"Some test scores are NaN, so their candidates rank last: {means}", UserWarning
            )
        return means

    def _choose(
        self,
        results: dict[str, Any],
        estimators: list[Any],
        ranked_by: dict[str, np.ndarray],
        metric: Any,
    ) -> dict[str, Any]:
        best = best_index(self, metric, results)
        chosen = {
            "best_index_": best,
            "best_params_": results["params"][best],
            "one_se_index_": None,
        }
        if not callable(self.refit):
            chosen["best_score_"] = ranked_by[metric][best]
        if not callable(metric):
            params, errors = results["params"], results[f"sem_test_{metric}"]
            complexities = (
                flexibilities(estimators, params)
                if self.complexity is None
                else list(map(self.complexity, params))
            )
            chosen["one_se_index_"] = simplest_within_one_error(
                complexities, ranked_by[metric], errors
            )
        return chosen

    predict = _for_any_device("predict")
    predict_proba = _for_any_device("predict_proba")
    predict_log_proba = _for_any_device("predict_log_proba")
    decision_function = _for_any_device("decision_function")

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Score the best estimator by ``scoring``."""
        return super().score(on_host(X), on_host(y), **params)  # type: ignore[misc]

    def _for_best_estimator(self, X: Any) -> Any:
        return X if takes_device_arrays(getattr(self, "best_estimator_", None)) else on_host(X)

    @property
    def one_se_params_(self) -> dict[str, Any]:
        """The simplest candidate whose score is within one standard error of the best.

        Unless ``complexity`` is given, simpler means a lower ``degree``, ``C`` or ``n_components``,
        or a higher ``alpha``, ``n_neighbors``, ``l1_ratio`` or ``reg_param``.
        """
        check_is_fitted(self)
        if getattr(self, "one_se_index_", None) is None:
            raise AttributeError(
                "`one_se_params_` needs one score that is defined on two folds or more, and to "
                "know which candidates are simpler. Pass `complexity`, a function of a candidate's "
                "parameters; with leave-one-out, score by mean squared error."
            )
        return self.cv_results_["params"][self.one_se_index_]

    def to_frame(self) -> Any:
        """Return ``cv_results_`` as a pandas DataFrame, without the columns of single splits."""
        import pandas as pd

        check_is_fitted(self)
        results = self.cv_results_
        return pd.DataFrame(
            {k: v for k, v in results.items() if not k.startswith("split") and k != "params"}
        )

    def plot(self, ax: Any = None, *, metric: str | None = None) -> Any:
        """Draw the test scores with their standard errors, and return the matplotlib axes.

        Of several scores, ``metric`` names one; by default it is the one in ``refit``.
        """
        check_is_fitted(self)
        results = self.cv_results_
        names = [key.removeprefix("sem_test_") for key in results if key.startswith("sem_test_")]
        chosen_by = self.refit if self.refit in names else names[0]
        name = chosen_by if metric is None else one_of(metric, "metric", names)
        scores = results[f"mean_test_{name}"]
        scores = results[f"pooled_test_{name}"] if np.isnan(scores).all() else scores
        best, one_se = (
            getattr(self, index, None) if name == chosen_by else None
            for index in ("best_index_", "one_se_index_")
        )
        ax = plots.axes(ax)
        plots.candidates(
            ax, results["params"], scores, results[f"sem_test_{name}"], best, one_se, -1
        )
        ax.set_ylabel(
            f"test {self.scoring if isinstance(self.scoring, str) else name}", **plots.PLAIN
        )
        return ax


def _with_each(estimator: Any, candidates: list[dict[str, Any]]) -> list[Any]:
    """Return a clone for each candidate.

    `clone` and `set_params` read the signature three times, which takes longer than a route's fit.
    So the routes' own models, whose parameters are plain attributes, are copied.
    """
    base, names = clone(estimator), set().union(*candidates)
    is_plain = any(type(base) in route.estimators for route in ROUTES)
    if not (is_plain and names <= base.get_params(deep=False).keys()):
        return [clone(base).set_params(**clone(one, safe=False)) for one in candidates]
    estimators = [copy(base) for _ in candidates]
    for own, params in zip(estimators, candidates, strict=True):
        vars(own).update(clone(params, safe=False))
    return estimators


def _some_test_lacks_a_class(task: Task) -> bool:
    y, folds = np.asarray(task.y), task.folds
    n_classes = len(np.unique(y))
    return any(len(np.unique(y[folds.test(fold)])) < n_classes for fold in range(len(folds)))


def _weigh_scores(task: Task, scorers: dict[str, Any]) -> None:
    """Without metadata routing, scikit-learn's search passes ``sample_weight`` to scorers too."""
    if get_config()["enable_metadata_routing"] or "sample_weight" not in task.fit_params:
        return
    for name, scorer in scorers.items():
        if takes_sample_weight(scorer):
            task.score_params[name] = {"sample_weight": task.fit_params["sample_weight"]}
        else:
            task.warn(
                f"The scorer {scorer} takes no `sample_weight`, so it is unweighted.", UserWarning
            )
