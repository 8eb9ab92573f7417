"""What the classifier and the regressor share: fitting, predicting and saving."""

import warnings
import weakref
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuresample._backend import (
    Array,
    available_devices,
    choose_backend,
    finishes_on_cpu,
    home_of,
    host,
    is_on_gpu,
    move,
    on_host,
    plain_option,
    takes_tensors,
)
from gpuresample._inputs.arrays import checked_weights, require_length
from gpuresample._inputs.labels import as_labels, encode
from gpuresample._inputs.options import flag, make_runner, whole_number
from gpuresample._runtime import Runner, has_cluster, shared_work

from . import storage
from .bags.bags import Bags
from .bags.planning import plan_bags
from .inputs.columns import Columns
from .inputs.matrix_checks import checked_on_device, checksum
from .inputs.targets import Targets
from .layout import MAX_ROWS
from .parameters import categories_of, key_of, limits_of
from .predict.traversal import DESCENT_COST, DeviceTrees
from .saved_nodes import to_saved
from .training import Training, fit_needs
from .trees import Collector, TreeFacts, Trees

# Each forest's trees on the device where it last predicted; not part of its state.
_on_device: "weakref.WeakKeyDictionary[Forest, DeviceTrees]" = weakref.WeakKeyDictionary()


class Where(NamedTuple):
    """A call's own settings. Those that are None come from the forest."""

    device: str | None = None
    n_jobs: int | None = None
    progress: bool | None = None


class Forest(BaseEstimator):  # type: ignore[misc]
    """Fitted attributes are arrays, numbers and dicts only, so that pickles outlive the code."""

    _takes_device_arrays = _bags_groups = True
    _takes_several_targets = False
    #: Its name in a file.
    _kind: ClassVar[str]
    # With metadata routing, groups that are meant for a splitter need no request to be declined.
    __metadata_request__fit: ClassVar = {"groups": False}

    def _store(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in arguments if name != "self"})

    def _read_targets(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Targets, dict[str, Any]]:
        """Return the targets, and the fitted attributes that come from them."""
        raise NotImplementedError

    def _out_of_bag(self, means: np.ndarray, training: Training) -> dict[str, Any]:
        raise NotImplementedError

    def _training_rows(self, trees: Trees, training: Training) -> dict[str, Any]:
        """Return what the forest keeps of them."""
        return {}

    @property
    def _votes(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_nodes")

    def _runner(self, X: Array, cost: float, n_bytes: float, where: Where) -> Runner:
        device, n_jobs, progress = (
            getattr(self, name) if value is None else value
            for name, value in where._asdict().items()
        )
        backend = choose_backend(device, home_of([X]), cost, n_bytes)
        return make_runner(backend, n_jobs, True if self.verbose and progress is None else progress)

    @takes_tensors
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the forest. A fit that fails leaves the earlier one whole.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n, p)
            NaN, None and nulls are missing values.
        y : array of shape (n,)
            A regressor also takes several targets, of shape (n, targets).
        sample_weight : array of shape (n,), optional
            Rows are drawn into bags by their weights. Without bagging, weights multiply them.
        groups : array of shape (n,), optional
            Labels of rows that belong together. Bags then hold whole groups.
        """
        is_continued = flag(self.warm_start, "warm_start") and self.__sklearn_is_fitted__()
        wants_oob = callable(self.oob_score) or flag(self.oob_score, "oob_score")
        if wants_oob and not flag(self.bootstrap, "bootstrap"):
            raise ValueError("`oob_score` needs `bootstrap=True`; without it no row is out of bag.")
        key = self._key if is_continued else key_of(self.random_state)
        if (
            self.random_state is None
            and not is_continued
            and (shared := shared_work.get()) is not None
        ):
            key = shared.setdefault("key", key)  # a search's candidates get the same bags
        fitted, on_device = self._grow(
            (X, y, sample_weight, groups, key, is_continued), is_continued, wants_oob
        )
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.__dict__.update(fitted)
        _on_device.pop(self, None)
        if on_device is not None:
            _on_device[self] = on_device
        return self

    @finishes_on_cpu
    def _grow(
        self, data: tuple[Any, ...], is_continued: bool, wants_oob: bool
    ) -> tuple[dict[str, Any], DeviceTrees | None]:
        """Return the fitted attributes, and any trees that stay on a GPU."""
        training = self._read(*data)
        fitted, runner, votes = training.fitted, training.runner, self._votes
        backend, (n, p) = runner.backend, training.X.shape
        with backend.activate():
            # If the device has room, the trees stay there too, ready for predictions.
            n_bytes = (48 + 8 * training.targets.n_classes) * n * training.n_trees
            stays = (
                backend is not host and not has_cluster() and n_bytes <= backend.affordable(n_bytes)
            )
            collector = Collector(training.n_trees, p, backend if stays else host)
            if is_continued:
                self._require_continuable(fitted, training.n_trees)
                collector.add(0, self._trees, self._facts)
            training.grow(collector, self.device)
            trees, ((sums,), sizes, spreads) = collector.trees(), collector.facts()
            fitted |= {"_importance_sums": sums, "_leaf_sizes": sizes, "_leaf_spreads": spreads}
            fitted |= {f"_{name}": array for name, array in trees.on(host)._asdict().items()}
            on_device = DeviceTrees(trees, backend, votes) if stays or wants_oob else None
            if on_device and wants_oob:
                means = on_device.predict(runner, training.X, training.bags)
                fitted |= self._out_of_bag(backend.to_host(means), training)
            fitted |= self._training_rows(trees, training)
        return fitted, on_device if stays else None

    def _read(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, key: int, is_continued: bool
    ) -> Training:
        """Check the data and the parameters, and bring X to the device. Nothing is stored."""
        n_trees = whole_number(self.n_estimators, "n_estimators", 1)
        columns = Columns(X)
        n, p = columns.shape
        if n > MAX_ROWS:
            raise ValueError(f"`X` has {n:,} rows, and a forest takes at most {MAX_ROWS:,}.")
        limits = limits_of(self, columns.shape, is_classifier(self))
        weights = None if sample_weight is None else checked_weights(sample_weight, n).copy()
        targets, fitted = self._read_targets(self._vector(y, n), weights)
        if groups is not None:
            require_length(groups := on_host(groups), "`groups`", n)
            groups = encode(groups, "`groups`")[1]
        version = self._format if is_continued else storage.FORMAT_VERSION
        if version == 1:  # whose trees know its own numbers of the levels
            categories, ordinal = self._categories, list[int]()
        else:
            categories, ordinal = categories_of(self.categorical_features, columns)
        matrix = columns.matrix(categories)
        if not is_on_gpu(X):
            fitted |= vars(_input_record(X, matrix))

        bags, targets = plan_bags(
            self, targets, fitted.get("classes_"), groups, key, weights_multiply=version == 1
        )
        runner = self._runner(matrix, *fit_needs(matrix, limits, n_trees), Where())
        with runner.backend.activate():
            matrix = checked_on_device(matrix, runner)
            fitted["_checksum"] = checksum(matrix, runner) + targets.checksum
        fitted |= {"n_features_in_": p, "_categories": categories, "_weights": weights}
        fitted |= {"_key": bags.key, "_n_rows": n, "_n_draws": bags.n_draws, "_units": bags.units}
        fitted |= dict(zip(storage.BAG_WEIGHTS, bags.weights or [None] * 4, strict=True))
        fitted |= {"_ordinal": ordinal, "_column_names": columns.text_names, "_format": version}
        fitted["_ignores_groups"] = False  # until a search says otherwise
        return Training(n_trees, matrix, targets, bags, limits, runner, fitted)

    def _vector(self, y: Any, n: int) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if hasattr(y, "toarray") or (isinstance(y, np.ndarray) and np.ma.is_masked(y)):
            raise ValueError("`y` is sparse or has masked values. Pass a plain array.")
        array = as_labels(on_host(y))
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported: `y` must hold real numbers or labels.")
        is_several = array.ndim == 2 and array.shape[1] > 1 and self._takes_several_targets
        if array.ndim > 1 and array.shape[1:] != (1,) and not is_several:
            raise ValueError(
                f"`y` has shape {array.shape}, but this forest predicts one target. Fit one for "
                "each."
            )
        require_length(array, "`y`", n)
        return array if array.ndim == 1 or is_several else column_or_1d(array, warn=True)

    def _require_continuable(self, fitted: dict[str, Any], n_trees: int) -> None:
        if n_trees < self._trees.n_trees:
            raise ValueError(
                f"With `warm_start`, `n_estimators` cannot fall below {self._trees.n_trees}."
            )
        names = (
            "_checksum",
            "_n_draws",
            "_units",
            "_weights",
            "_categories",
            "_ordinal",
            "classes_",
            *storage.BAG_WEIGHTS,
        )
        if not all(np.array_equal(fitted.get(name, 0), getattr(self, name, 0)) for name in names):
            raise ValueError(
                "`warm_start` needs the same data, weights, groups and bagging as the earlier "
                "fit. For other data, fit a new forest."
            )
        if n_trees == self._trees.n_trees and not self.oob_score:
            warnings.warn("`warm_start` adds no trees unless `n_estimators` grows.", stacklevel=6)

    @property
    def _trees(self) -> Trees:
        return Trees(self._nodes, self._roots, self._sets, self._shares)

    @property
    def _facts(self) -> TreeFacts:
        return TreeFacts(self._importance_sums[None], self._leaf_sizes, self._leaf_spreads)

    @property
    def _bags(self) -> Bags:
        return Bags(
            self._key, self._n_rows, self._n_draws, self._units, storage.bag_weights(vars(self))
        )

    def _matrix(self, X: Any) -> Array:
        """Check X against the fit, and return it as numbers."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        columns = Columns(X)
        is_plain = type(X) is np.ndarray or is_on_gpu(X)
        if (
            not is_plain
            or hasattr(self, "feature_names_in_")
            or columns.shape[1] != self.n_features_in_
        ):
            validate_data(
                self,
                np.empty((0, columns.shape[1])) if is_plain else X,
                reset=False,
                skip_check_array=True,
            )
        columns.require_order(self._column_names)
        return columns.matrix(self._categories)

    def _prepared(self, X: Any, where: Where) -> tuple[DeviceTrees, Runner, Array]:
        """Bring X and the trees to the device."""
        matrix = self._matrix(X)
        cost = DESCENT_COST * matrix.shape[0] * (len(self._roots) - 1)
        runner = self._runner(matrix, cost, self._nodes.nbytes + 16 * matrix.size, where)
        with runner.backend.activate():
            matrix = checked_on_device(matrix, runner)
            trees = _on_device.get(self)
            if trees is None or trees.backend is not runner.backend or trees.votes != self._votes:
                trees = _on_device[self] = DeviceTrees(self._trees, runner.backend, self._votes)
        return trees, runner, matrix

    def _is_fitted_on(self, matrix: Array, runner: Runner) -> bool:
        return matrix.shape[0] == self._n_rows and self._checksum.startswith(
            checksum(matrix, runner)
        )

    @finishes_on_cpu
    def _means(self, X: Any) -> Array:
        trees, runner, matrix = self._prepared(X, Where())
        with runner.backend.activate():
            return move(trees.predict(runner, matrix), home_of([X]))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the trees."""
        check_is_fitted(self)
        return self._importance_sums / (self._importance_sums.sum() or 1)

    @property
    def n_outputs_(self) -> int:
        check_is_fitted(self)
        return 1 if is_classifier(self) else self._shares.shape[1] or 1

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """Each tree's bag: its training rows in order, repeated as often as they were drawn."""
        check_is_fitted(self)
        bags, rows = self._bags.on(host), np.arange(self._n_rows)
        return [
            np.repeat(rows, bags.counts(t, t + 1)[0].astype(int))
            for t in range(self._trees.n_trees)
        ]

    def save(self, path: Any) -> None:
        """Write the forest to a file for `gpuresample.load`. An earlier file is replaced whole."""
        check_is_fitted(self)
        storage.write(path, self._kind, plain_option(self.get_params()), self.__dict__)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_nodes": to_saved(self._nodes)} if "_nodes" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_nodes" in state:
            if state["_format"] > storage.FORMAT_VERSION:
                raise ValueError(
                    "This forest was pickled by a newer gpuresample. Upgrade to load it."
                )
            state = storage.restored(storage.ABSENT | state)
            # A forest from a machine with a GPU must predict on one without.
            device = str(state["device"]).strip().lower()
            if device.startswith("cuda") and not any(
                name.startswith(device) for name in available_devices()
            ):
                state = state | {"device": None}
        super().__setstate__(state)


def _input_record(X: Any, matrix: Array) -> Any:
    """Return an object with the ``feature_names_in_`` that scikit-learn would record."""
    record = BaseEstimator()
    validate_data(record, X if hasattr(X, "columns") else matrix, skip_check_array=True)
    return record
