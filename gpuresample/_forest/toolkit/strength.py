"""`strength_and_correlation`: the two estimates of Breiman (2001), Random Forests, appendix II."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpuresample._backend import Array, finishes_on_cpu, takes_tensors
from gpuresample._display.tables import Tabular

from ..base import Where
from ..predict.traversal import DeviceTrees
from .errors import default_errors
from .models import Model
from .on_device import ForestOnDevice, no_oob_rows, on_device


@dataclass(frozen=True, repr=False)
class StrengthAndCorrelation(Tabular):
    """The result of `strength_and_correlation`.

    Attributes
    ----------
    strength : float
        The mean margin: the share of votes for the true class, less the largest other share. For
        regression, one tree's mean R^2.
    correlation : float
        The mean correlation between two trees' margins, or between their residuals; NaN if
        those do not vary.
    tree_error : float
        One tree's mean error rate or mean squared error.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.RandomForestRegressor(200, random_state=0).fit(X, y)
    >>> round(gr.strength_and_correlation(forest, X, y).correlation, 1)
    0.5
    """

    __module__ = "gpuresample"

    strength: float
    correlation: float
    tree_error: float

    def _title(self) -> str:
        return "StrengthAndCorrelation, out of bag"

    def _draw(self, ax: Any) -> None:
        bars = ax.barh(["correlation", "strength"], [self.correlation, self.strength])
        ax.bar_label(bars, fmt="%.2f", padding=3)
        ax.set(xlim=(min(0, self.strength - 0.1) * (self.strength < 0), 1.1), xlabel="out of bag")

    def _table(self) -> dict[str, Any]:
        return {name: [value] for name, value in asdict(self).items()}


def _tree_errors(loaded: ForestOnDevice, answers: list[Array]) -> np.ndarray:
    """Return the (answers, trees) errors against each answer, of the trees that have any rows."""
    backend, parts = loaded.backend, []
    for trees in loaded.batches(64):
        columns = loaded.tree_predictions(trees, loaded.oob_leaves(trees)), loaded.weights
        errors = [
            default_errors(backend.xp, one, *columns, loaded.trees.n_classes > 0) for one in answers
        ]
        parts.append(backend.to_host(backend.xp.stack(errors)))
    table = np.concatenate(parts, axis=1)
    if np.isnan(table).all():
        raise no_oob_rows()
    return table[:, ~np.isnan(table[0])]


def _mean_and_variance(loaded: ForestOnDevice, values: Array) -> tuple[float, float]:
    """Weigh the rows, without those that are NaN."""
    values, weights = loaded.backend.to_host(values), loaded.backend.to_host(loaded.weights)
    values, weights = values[rows := ~np.isnan(values)], weights[rows]
    mean = np.average(values, weights=weights)
    return mean, np.average((values - mean) ** 2, weights=weights)


@takes_tensors
@finishes_on_cpu
def strength_and_correlation(
    forest: Any,
    X: Any,
    y: Any,
    *,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> StrengthAndCorrelation:
    """Estimate out of bag how good the trees are, and how alike. Both rise with ``max_features``.

    Parameters
    ----------
    forest, X, y
        A forest with bagging, alone or in a pipeline or search, and the data that it was fitted on.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = gr.RandomForestClassifier(random_state=0).fit(X, y)
    >>> gr.strength_and_correlation(forest, X, y).strength > 0.7
    True
    """
    forest = (model := Model(forest)).forest
    with on_device(forest, model.training_rows(X, y), Where(device, n_jobs, progress)) as loaded:
        loaded.require_bagging()
        backend, xp, n_classes = loaded.backend, loaded.backend.xp, loaded.trees.n_classes
        truth = backend.from_host(loaded.training_targets(y))
        if n_classes == 1:
            raise ValueError("`y` has one class, and a margin needs two.")
        voters = DeviceTrees(forest._trees, backend, True) if n_classes else loaded.trees
        means = voters.predict(loaded.runner, loaded.X, forest._bags)
        if n_classes:
            is_true = xp.astype(backend.arange(0, n_classes), xp.float64) == truth[:, None]
            others = xp.where(is_true, -1.0, means)
            rivals = xp.astype(xp.argmax(others, axis=1), xp.float64)
            errors, rival_errors = _tree_errors(loaded, [truth, rivals])
            margins = xp.sum(xp.where(is_true, means, 0.0), axis=1) - xp.max(others, axis=1)
            strength, shared = _mean_and_variance(loaded, margins)
            # A tree's own margin is 1 for the truth, -1 for the rival and else 0.
            own = np.maximum(2 - errors - rival_errors - (rival_errors - errors) ** 2, 0)
        else:
            (errors,) = (own,) = _tree_errors(loaded, [truth])
            shared, _ = _mean_and_variance(loaded, (means[:, 0] - truth) ** 2)
            variance = _mean_and_variance(loaded, truth)[1]
            strength = 1 - errors.mean() / variance if variance > 0 else np.nan
    spread = np.sqrt(own).mean()
    correlation = shared / spread**2 if spread > 0 else np.nan
    return StrengthAndCorrelation(float(strength), float(correlation), float(errors.mean()))
