"""`oob_importance`: the loss in each tree's out-of-bag accuracy when a feature is shuffled."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import finishes_on_cpu, on_host, plain_option, takes_tensors
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._draws.philox import key_from

from ..base import Forest, Where
from ..inputs.columns import Columns
from .errors import OobError
from .models import Model
from .on_device import ForestOnDevice, no_oob_rows, on_device
from .shuffling import Shuffler


@dataclass(frozen=True, eq=False, repr=False)
class OobImportance(Tabular):
    """The result of `oob_importance`, with a value for each feature or group.

    Attributes
    ----------
    names : list
    importances : (features, trees)
        Each tree's rise in error; NaN if its out-of-bag rows are too few to score.
    importances_mean, importances_std
        Their mean and standard deviation over the trees.
    z_score
        The mean over its standard error. It grows with the number of trees, and is no test.
    classes, class_importances_mean, class_importances_std, class_z_score : (features, classes)
        The same among the rows of each class; None for regression, or with ``scoring``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.RandomForestRegressor(200, random_state=0).fit(X, y)
    >>> sorted(gr.oob_importance(forest, X, y).importances_mean.argsort()[-2:].tolist())
    [2, 8]
    """

    __module__ = "gpuresample"

    names: list[Any]
    importances: Any
    importances_mean: Any
    importances_std: Any
    z_score: Any
    classes: Any = None
    class_importances_mean: Any = None
    class_importances_std: Any = None
    class_z_score: Any = None

    def _title(self) -> str:
        return f"OobImportance over {self.importances.shape[1]} trees"

    def _draw(self, ax: Any) -> None:
        means, count = on_host(self.importances_mean), self.importances.shape[1]
        top = np.argsort(-means, kind="stable")[: plots.MAX_NAMES]
        means, errors = means[top], on_host(self.importances_std)[top] / np.sqrt(count)
        ax.axvline(0, color="grey", linestyle=":")
        plots.ranges(ax, [self.names[j] for j in top], means, means - errors, means + errors)
        ax.set_xlabel("rise in out-of-bag error when shuffled, with its standard error")

    def _table(self) -> dict[str, Any]:
        columns = ("importances_mean", "importances_std", "z_score")
        return {"feature": self.names} | {name: on_host(getattr(self, name)) for name in columns}

    def _shown(self) -> dict[str, Any]:
        order = np.argsort(-on_host(self.importances_mean), kind="stable")
        return {name: [column[j] for j in order] for name, column in self._table().items()}

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per feature, and each class's mean as a column."""
        frame = super().to_frame().set_index("feature")
        if self.classes is None:
            return frame
        means = on_host(self.class_importances_mean).T
        names = (f"class {label}" for label in self.classes)
        return frame.join(type(frame)(dict(zip(names, means, strict=True)), frame.index))


def _groups(choice: Any, columns: Columns) -> dict[Any, set[int]]:
    if choice is None:
        return {name: {j} for j, name in enumerate(columns.names)}
    listed: Any = choice
    if isinstance(choice, str) or not np.iterable(choice) or not len(listed):
        raise ValueError("`feature_groups` must be a dict or a list of lists of columns.")
    is_named, groups = isinstance(choice, Mapping), {}
    for name, group in listed.items() if is_named else enumerate(choice):
        members = [group] if isinstance(group, str) or not np.iterable(group) else list(group)
        if not members:
            raise ValueError(f"Group {name!r} of `feature_groups` is empty.")
        indices = [columns.index_of(member, "feature_groups") for member in members]
        groups[name if is_named else " + ".join(str(columns.names[j]) for j in indices)] = set(
            indices
        )
    if len(groups) < len(listed):
        raise ValueError("`feature_groups` lists a group twice.")
    return groups


class _RunningMoments:
    """The mean and the spread of values that arrive tree by tree. NaN is left out."""

    def __init__(self) -> None:
        self._count: Any = 0
        self._sum: Any = 0
        self._squares: Any = 0

    def add(self, values: np.ndarray) -> None:
        self._count += (~np.isnan(values)).sum(axis=0)
        self._sum += np.nansum(values, axis=0)
        self._squares += np.nansum(values**2, axis=0)

    def mean_std_z(self, loaded: ForestOnDevice) -> list[Any]:
        mean = self._sum / self._count
        std = np.sqrt(np.maximum(self._squares / self._count - mean**2, 0))
        z_score = np.where(mean == 0, 0, mean / std * np.sqrt(self._count))
        return [loaded.deliver(array.T) for array in (mean, std, z_score)]


@takes_tensors
def oob_importance(
    forest: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    feature_groups: Any = None,
    rng: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> OobImportance:
    """Measure Breiman's mean decrease in accuracy.

    For each tree, a feature is shuffled among its out-of-bag rows, and the rise in their error
    rate or mean squared error is noted.

    Parameters
    ----------
    forest, X, y
        A forest with bagging, alone or in a pipeline or search, and the data that it was fitted on.
    scoring : str or scorer, optional
        Another error, as in `oob_curve`. It is taken of each tree, whose probabilities are mostly
        0 or 1, so prefer ``"roc_auc"`` or ``"neg_brier_score"`` to the log loss.
    feature_groups : dict or list, optional
        Lists of columns, by name or position, to shuffle together. They may overlap. In a pipeline
        they are the columns that the forest gets.
    rng : int or numpy.random.Generator, optional
        Seeds the shuffles. By default they follow from the forest's own seed.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> forest = gr.RandomForestRegressor(random_state=0).fit(X, X[:, 2])
    >>> int(gr.oob_importance(forest, X, X[:, 2]).importances_mean.argmax())
    2
    """
    key = None if rng is None else key_from(rng)
    rows = (model := Model(forest)).training_rows(X, y)
    groups = _groups(plain_option(feature_groups), model.columns(rows))
    return _importance(model.forest, rows, y, scoring, groups, key, Where(device, n_jobs, progress))


def _scored_rises(
    loaded: ForestOnDevice, shuffler: Shuffler, truth: np.ndarray, scoring: Any
) -> np.ndarray:
    forest, n_classes = loaded.forest, loaded.trees.n_classes
    measure = OobError(forest, scoring, getattr(forest, "classes_", None), truth, forest._weights)
    shares = np.r_[np.eye(n_classes), loaded.backend.to_host(loaded.trees.flat.shares)]

    def error(values: np.ndarray, rows: np.ndarray) -> float:
        return measure(shares[values.astype(int)] if n_classes else values[:, None], rows)

    return np.array([shuffler.rises(tree, error) for trees in loaded.batches(8) for tree in trees])


@finishes_on_cpu
def _importance(
    forest: Forest,
    X: Any,
    y: Any,
    scoring: Any,
    groups: dict[Any, set[int]],
    key: Any,
    where: Where,
) -> OobImportance:
    with on_device(forest, X, where) as loaded, np.errstate(invalid="ignore", divide="ignore"):
        loaded.require_bagging()
        truth, key = loaded.training_targets(y), np.uint64(forest._key) if key is None else key
        shuffler = Shuffler(loaded, truth, list(groups.values()), key)
        overall, by_class, per_tree = _RunningMoments(), _RunningMoments(), []
        if scoring is None:
            for rises, weights in shuffler.batches():
                per_tree.append(rises.sum(axis=1) / weights.sum(axis=1, keepdims=True))
                by_class.add(rises / weights[..., None])
        else:
            per_tree.append(_scored_rises(loaded, shuffler, truth, scoring))
        overall.add(importances := np.concatenate(per_tree))
        if np.isnan(importances).all():
            raise no_oob_rows(scoring)
        fields = [loaded.deliver(importances.T), *overall.mean_std_z(loaded)]
        if loaded.trees.n_classes and scoring is None:
            fields += [forest.classes_, *by_class.mean_std_z(loaded)]
    return OobImportance(list(groups), *fields)
