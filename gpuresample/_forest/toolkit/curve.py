"""`oob_curve`: the out-of-bag error after each tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, ceil_div, finishes_on_cpu, on_host, takes_tensors
from gpuresample._backend.kernel import Team, f64, team_kernel, u64
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._inputs.options import fraction

from ..base import Where
from ..layout import VALUE
from ..predict.descent import FlatTrees, add_leaf
from .errors import OobError, default_errors
from .models import Model
from .on_device import ForestOnDevice, no_oob_rows, on_device

_TILE = 256


@dataclass(frozen=True, eq=False, repr=False)
class OobCurve(Tabular):
    """The result of `oob_curve`.

    Attributes
    ----------
    n_estimators, error
        1, 2, 3 and so on, and the error of that many trees; NaN while it is undefined.
    stable_at : int
        The fewest trees from which the error stays within the tolerance of its last value.
    is_settled : bool
        Whether that holds for at least the last half of the trees. If not, grow more.
    error_name : str

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.RandomForestRegressor(200, random_state=0).fit(X, y)
    >>> gr.oob_curve(forest, X, y).error.shape
    (200,)
    """

    __module__ = "gpuresample"

    n_estimators: Any
    error: Any
    stable_at: int
    error_name: str

    @property
    def is_settled(self) -> bool:
        return 2 * self.stable_at <= self.error.shape[0]

    def _title(self) -> str:
        if not self.is_settled:
            return f"OobCurve: the {self.error_name} has not settled; grow more trees"
        return f"OobCurve: the {self.error_name} is stable from {self.stable_at} trees"

    def _draw(self, ax: Any) -> None:
        ax.plot(on_host(self.n_estimators), on_host(self.error))
        if self.is_settled:
            line = ax.axvline(self.stable_at, color="grey", linestyle=":")
            plots.legend(ax, {f"stable from {self.stable_at} trees": line})
        ax.set(xlabel="trees", ylabel=f"out-of-bag {self.error_name}")

    def _table(self) -> dict[str, Any]:
        return {"n_estimators": self.n_estimators, "error": self.error}

    def _shown(self) -> dict[str, Any]:
        rows = np.unique(np.geomspace(1, self.error.shape[0], 10).round().astype(int)) - 1
        return {name: on_host(column)[rows] for name, column in self._table().items()}


def _prediction(total: Array, n_classes: int) -> float:
    count = total[u64(total.shape[0] - 1)]
    top = 0
    for code in range(1, n_classes):
        top = code if total[u64(code)] > total[u64(top)] else top
    return (f64(top) * count if n_classes > 0 else total[0]) / count  # NaN before any tree


@team_kernel()
def _add_trees(
    item: int,
    team: Team,
    leaves: Array,
    trees: FlatTrees,
    totals: Array,
    predictions: Array,
) -> None:
    """Write the out-of-bag prediction of each row of a tile after each further tree."""
    for tree in range(leaves.shape[0]):
        for row in range(
            item * _TILE + team.lane, min((item + 1) * _TILE, leaves.shape[1]), team.width
        ):
            leaf = leaves[tree, u64(row)]
            if leaf >= 0:
                value = trees.values[u64(2 * (trees.roots[tree] + leaf) + VALUE)]
                add_leaf(value, 1.0, trees.shares, totals[u64(row)])
            if leaf >= 0 or tree == 0:
                predictions[tree, u64(row)] = _prediction(totals[u64(row)], trees.shares.shape[1])
            else:
                predictions[tree, u64(row)] = predictions[tree - 1, u64(row)]


def _errors(loaded: ForestOnDevice, truth: np.ndarray, scored: OobError | None) -> Iterator[float]:
    backend, forest, targets = loaded.backend, loaded.trees, loaded.backend.from_host(truth)
    totals = backend.zeros((loaded.n, forest.n_outputs + 1))

    def add(leaves: Array, first: int) -> Array:
        predictions = backend.empty(leaves.shape)
        arguments = forest.flat.only(range(first, forest.n_trees)), totals, predictions
        backend.launch(_add_trees, ceil_div(loaded.n, _TILE), leaves, *arguments, lanes=_TILE)
        return predictions

    for trees in loaded.batches(48):
        leaves = loaded.oob_leaves(trees)
        if scored is None:
            columns = targets, add(leaves, trees.start), loaded.weights
            yield from backend.to_host(default_errors(backend.xp, *columns, forest.n_classes > 0))
            continue
        for place, tree in enumerate(trees):
            add(leaves[place : place + 1, :], tree)
            with np.errstate(invalid="ignore"):
                means = backend.to_host(totals[:, :-1] / totals[:, -1:])
            yield scored(means)


@takes_tensors
@finishes_on_cpu
def oob_curve(
    forest: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    tolerance: float = 0.05,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> OobCurve:
    """Return the out-of-bag error of a fitted forest's first 1, 2, 3, ... trees.

    Parameters
    ----------
    forest, X, y
        A forest with bagging, alone or in a pipeline or search, and the data that it was fitted on.
    scoring : str or scorer, optional
        By default the error rate or the mean squared error. For a scikit-learn scorer the error
        is 1 minus the score or, for one such as ``"neg_log_loss"``, the loss.
    tolerance : float
        The share of the last error within which the curve counts as stable. The default error
        rate may also differ by one row.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> curve = gr.oob_curve(gr.RandomForestClassifier(random_state=0).fit(X, y), X, y)
    >>> bool(curve.error[-1] < curve.error[0])
    True
    """
    tolerance = fraction(tolerance, "tolerance")
    forest = (model := Model(forest)).forest
    with on_device(forest, model.training_rows(X, y), Where(device, n_jobs, progress)) as loaded:
        loaded.require_bagging()
        truth, classes = loaded.training_targets(y), getattr(forest, "classes_", None)
        measure = OobError(forest, scoring, classes, truth, forest._weights)
        errors = np.array([*_errors(loaded, truth, None if scoring is None else measure)])
    if np.isnan(errors[-1]):
        raise no_oob_rows(scoring)
    # One row's vote, or the rounding of a mean, is no change.
    noise = (1 + 1e-9) / loaded.n if classes is not None else (1e-14 * np.abs(truth).max()) ** 2
    slack = max(tolerance * abs(errors[-1]), noise if scoring is None else 0)
    is_stable = np.abs(errors - errors[-1]) <= slack
    counts = np.arange(1, len(errors) + 1)
    stable_at = int(counts[~is_stable].max(initial=0)) + 1
    return OobCurve(loaded.deliver(counts), loaded.deliver(errors), stable_at, measure.name)
