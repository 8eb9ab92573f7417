"""One call's data, folds and options, checked."""

import sys
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from gpuresample._backend import (
    Backend,
    choose_backend,
    home_of,
    is_on_gpu,
    move,
    on_host,
    plain_option,
)
from gpuresample._inputs.arrays import require_length, shape_of
from gpuresample._inputs.options import make_runner
from gpuresample._sklearn import held_out_masks

from .folds import Folds


def like_input(result: Any, home: Backend) -> Any:
    """Move an array of numbers to where the input lay. Labels and frames stay on the host."""
    is_numeric = isinstance(result, np.ndarray) and result.dtype.kind in "biuf"
    return move(result, home) if is_numeric or is_on_gpu(result) else result


def takes_device_arrays(estimator: Any) -> bool:
    return getattr(estimator, "_takes_device_arrays", False)


def with_host_options(estimator: Any) -> Any:
    """Return a copy of an estimator whose parameters lie on the host, if any of its own do not."""
    is_usable = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    if "cupy" not in sys.modules or not is_usable:  # which spares small jobs the search
        return estimator
    moved = {name: plain_option(x) for name, x in estimator.get_params().items() if is_on_gpu(x)}
    return clone(estimator).set_params(**moved) if moved else estimator


def _plain_targets(y: Any, estimator: Any) -> Any:
    """Undo the forms of y that scikit-learn would not recognise as labels, and so not stratify."""
    if is_classifier(estimator) and shape_of(y)[1:] == (1,) and not hasattr(y, "toarray"):
        y = np.asarray(y)[:, 0] if get_tags(estimator).target_tags.single_output else y
    if str(getattr(y, "dtype", "")) == "object" and len(shape_of(y)) == 1:
        cells = np.asarray(y).tolist()
        if all(issubclass(kind, Real | np.bool_) for kind in set(map(type, cells))):
            return y.astype(np.array(cells).dtype)
    return y


@dataclass
class Options:
    device: str | None = None
    n_jobs: int | None = None
    progress: bool | None = None
    verbose: int = 0
    pre_dispatch: Any = "2*n_jobs"
    error_score: Any = "raise"
    train_scores: bool = False
    #: Whether the user ends up with a fitted model, and so with its out-of-bag figures.
    keeps_model: bool = False
    returns_estimators: bool = False


class Task:
    """``scorers`` are scikit-learn's, by name; they matter only if metadata routing is on."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        cv: Any,
        groups: Any,
        params: dict[str, Any],
        scorers: dict[str, Any],
        options: Options,
    ) -> None:
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise TypeError(
                f"`estimator` must be an instance with a `fit` method, not {estimator!r}."
            )
        options.error_score = plain_option(options.error_score)
        if options.error_score != "raise" and isinstance(options.error_score, str | None):
            raise ValueError(
                f'`error_score` must be "raise" or a number, not {options.error_score!r}.'
            )
        X = X if is_on_gpu(X) else on_host(X)
        self.X, self.y, self.options = X, on_host(y), options
        self.home: Backend = home_of([X, y])
        make_runner(
            choose_backend(options.device, self.home, 0, 0), options.n_jobs, options.progress
        )
        if not (shape := shape_of(X)):
            raise TypeError(f"`X` must have a row for each observation, not be {X!r:.60}.")
        self.n = shape[0]
        if y is not None:
            require_length(self.y, "`y`", self.n)
            self.y = _plain_targets(self.y, estimator)
        self.splitter = check_cv(plain_option(cv), self.y, classifier=is_classifier(estimator))

        params = {name: on_host(value) for name, value in params.items() if value is not None}
        self.groups = on_host(groups)
        split_params = self._route(estimator, scorers, self.groups, params)
        self.groups = split_params.get("groups", self.groups)
        if "groups" in split_params:
            require_length(split_params["groups"], "`groups`", self.n)
        if type(self.splitter) is LeaveOneOut:
            self.folds = Folds.leave_one_out(self.n)
        elif masks := held_out_masks(self.splitter, self.n, self.y, split_params.get("groups")):
            self.folds = Folds.from_pairs(self.n, ((None, mask) for mask in masks))
        else:
            # A splitter needs only the length of an array that is on a GPU.
            rows = range(self.n) if is_on_gpu(X) else X
            self.folds = Folds.from_pairs(self.n, self.splitter.split(rows, self.y, **split_params))
        self._warnings: dict[str, type[Warning]] = {}

    def _route(
        self, estimator: Any, scorers: dict[str, Any], groups: Any, params: dict[str, Any]
    ) -> Any:
        """Set who gets which parameters, and return the splitter's."""
        self.score_params: dict[str, Any] = {name: {} for name in scorers}
        split_params = {} if groups is None else {"groups": groups}
        if not get_config()["enable_metadata_routing"]:
            self.fit_params = params
            return split_params
        router = MetadataRouter(owner="cross-validation")
        consumers = [("estimator", estimator, "fit"), ("splitter", self.splitter, "split")]
        consumers += [(f"scorer_{name}", scorer, "score") for name, scorer in scorers.items()]
        for name, consumer, method in consumers:
            router.add(
                **{name: consumer}, method_mapping=MethodMapping().add(caller="fit", callee=method)
            )
        routed = process_routing(router, "fit", **(split_params | params))
        self.fit_params = dict(routed["estimator"]["fit"])
        self.score_params = {name: dict(routed[f"scorer_{name}"]["score"]) for name in scorers}
        return routed["splitter"]["split"]

    def warn(self, message: str, category: type[Warning]) -> None:
        """Note a warning, which `give_warnings` gives once however many folds repeat it."""
        self._warnings[message] = category

    def drop_warnings(self, category: type[Warning]) -> None:
        self._warnings = {
            text: kind for text, kind in self._warnings.items() if kind is not category
        }

    def give_warnings(self) -> None:
        """Warn in the name of the user, past the public function and its wrapper."""
        for message, category in self._warnings.items():
            warnings.warn(message, category, stacklevel=4)
        self._warnings.clear()
