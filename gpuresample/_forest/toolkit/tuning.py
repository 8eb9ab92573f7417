"""`tune_max_features`: choose the features per split by out-of-bag error."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import (
    Backend,
    finishes_on_cpu,
    home_of,
    move,
    on_host,
    plain_option,
    takes_tensors,
)
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._inputs.arrays import shape_of

from ..base import Forest, Where
from ..grow.grower import Grower
from ..parameters import key_of, n_features_to_try
from ..predict.traversal import DeviceTrees
from ..training import Training
from ..trees import Collector
from .errors import OobError
from .models import Model
from .on_device import other_data, require_groups_bagged, require_one_target


@dataclass(frozen=True, eq=False, repr=False)
class MaxFeaturesSearch(Tabular):
    """The result of `tune_max_features`.

    Attributes
    ----------
    max_features, error
        The numbers of features that were tried, in increasing order, and their errors.
    best_max_features : int
        That of the lowest error; of equal ones, the first tried.
    error_name : str

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.RandomForestRegressor(200, random_state=0).fit(X, y)
    >>> search = gr.tune_max_features(forest, X, y)
    >>> search.best_max_features in search.max_features
    True
    """

    __module__ = "gpuresample"

    max_features: Any
    error: Any
    best_max_features: int
    error_name: str

    def _title(self) -> str:
        return f"MaxFeaturesSearch: the {self.error_name} is lowest at {self.best_max_features}"

    def _draw(self, ax: Any) -> None:
        counts, errors = on_host(self.max_features), on_host(self.error)
        ax.plot(counts, errors, "o-")
        best = ax.plot(self.best_max_features, errors.min(), "ko", fillstyle="none", markersize=11)
        plots.legend(ax, {"best": best[0]})
        ax.set(xscale="log", xlabel="max_features", ylabel=f"out-of-bag {self.error_name}")
        ax.set_xticks(counts, counts)
        ax.minorticks_off()

    def _table(self) -> dict[str, Any]:
        return {"max_features": self.max_features, "error": self.error}


def _training(
    forest: Forest, X: Any, y: Any, weights: Any, groups: Any, key: int, where: Where
) -> Training:
    """Read the data as a fit would. A fitted forest lends its bags and weights."""
    settings = copy(forest).set_params(
        **{k: v for k, v in where._asdict().items() if v is not None}
    )
    if not forest.__sklearn_is_fitted__():
        return settings._read(X, y, weights, groups, key, False)
    if weights is not None or groups is not None:
        raise ValueError("A fitted forest brings its own `sample_weight` and `groups`. Omit them.")
    if shape_of(y)[:1] != (forest._n_rows,):
        raise other_data("`y`")
    training = settings._read(X, y, forest._weights, None, key, True)
    if training.fitted["_checksum"] != forest._checksum:
        raise other_data("`X` or `y`")
    return replace(training, bags=forest._bags)


@takes_tensors
def tune_max_features(
    forest: Any,
    X: Any,
    y: Any,
    *,
    candidates: Any = None,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> MaxFeaturesSearch:
    """Grow a forest for each of several ``max_features``, on the same bags, and compare them.

    Parameters
    ----------
    forest
        Gives the other settings, and is not changed. If it is fitted, X and y must be its
        training data, and its weights and groups apply.
    candidates : sequence, optional
        Values of ``max_features``. By default the forest's own, its half and its double, and then
        further halves or doubles while the error falls. An error of zero ends that search.
    scoring : str or scorer, optional
        As in `oob_curve`.
    sample_weight, groups : optional
        As in ``fit``, for a forest that is not fitted.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> forest = gr.RandomForestRegressor(random_state=0)
    >>> gr.tune_max_features(forest, *load_diabetes(return_X_y=True)).best_max_features < 10
    True
    """
    forest = (model := Model(forest)).forest
    require_groups_bagged(forest)
    if y is None:
        raise ValueError("`y` is None. Pass the training targets.")
    if (candidates := plain_option(candidates)) is not None:
        is_list = np.iterable(candidates) and not isinstance(candidates, str)
        if not (is_list and (candidates := list(candidates))):
            raise ValueError(f"`candidates` must list values of max_features, not {candidates!r}.")
    X = model.training_rows(X, y)
    key = forest._key if forest.__sklearn_is_fitted__() else key_of(forest.random_state)
    read = partial(
        _training, forest, X, y, sample_weight, groups, key, Where(device, n_jobs, progress)
    )
    return _search(forest, read, candidates, scoring, home_of([X]))


@finishes_on_cpu
def _search(
    forest: Forest, read: Callable[[], Training], candidates: Any, scoring: Any, home: Backend
) -> MaxFeaturesSearch:
    training = read()
    require_one_target(training.targets.n_targets)
    if not training.bags.n_draws:
        raise ValueError("Tuning needs `bootstrap=True`; without it no row is out of bag.")
    p, runner, votes = training.X.shape[1], training.runner, forest._votes
    candidates = [n_features_to_try(value, p) for value in candidates or ()]
    classes = training.fitted["classes_"] if is_classifier(forest) else None
    truth = training.targets.values[training.targets.codes]
    measure = OobError(forest, scoring, classes, truth, training.fitted["_weights"])
    errors: dict[int, float] = {}

    def error_of(count: int) -> float:
        if count not in errors:
            limits, grown = (
                replace(training.limits, max_features=count),
                Collector(training.n_trees, p),
            )
            Grower(binned, training.targets, training.bags, limits).grow(
                runner, range(training.n_trees), grown.add
            )
            means = DeviceTrees(grown.trees(), runner.backend, votes).predict(
                runner, training.X, training.bags
            )
            errors[count] = measure(runner.backend.to_host(means))
            if np.isnan(errors[count]):
                raise ValueError("Too few rows are out of bag to score. Use more rows or trees.")
        return errors[count]

    with runner.backend.activate():
        binned = training.binned()
        for count in candidates:
            error_of(count)
        for factor in () if candidates else (0.5, 2):
            count = training.limits.max_features
            while error_of(count) != 0 and 0 not in errors.values():
                following = min(max(int(count * factor), 1), p)
                if error_of(following) >= errors[count]:
                    break
                count = following
    tried = sorted(errors)
    counts, values = (move(np.array(one), home) for one in (tried, [errors[m] for m in tried]))
    return MaxFeaturesSearch(counts, values, min(errors, key=errors.__getitem__), measure.name)
