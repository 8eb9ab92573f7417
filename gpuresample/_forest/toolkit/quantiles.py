"""Quantile regression forests, calibrated out of bag."""

import weakref
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import Array, ceil_div, finishes_on_cpu, takes_tensors
from gpuresample._inputs.arrays import quantile_levels
from gpuresample._inputs.options import flag
from gpuresample._runtime import Runner

from ..base import Where
from ..estimators import RandomForestRegressor
from ..predict.traversal import DeviceTrees
from ..training import Training
from ..trees import Trees
from .leaf_shares import LeafShares
from .models import Model
from .on_device import ForestOnDevice, no_oob_rows, on_device

_GOLDEN = (5**0.5 - 1) / 2
# Evenly spaced rows that calibrate; more would move the coverage by less than 0.2%.
_CALIBRATING_ROWS = 50_000


def _targets(levels: np.ndarray, n_trees: np.ndarray) -> np.ndarray:
    """Return the sums of shares at which a new row's rank among n + 1 has these levels.

    Here n is the number of trees, so that few trees can calibrate what all of them predict.
    """
    return np.clip(levels * (n_trees[:, None] + 1) - 0.5, 0, n_trees[:, None])


class _Quantiles:
    """All that a forest's quantiles need of its training rows, on one device."""

    def __init__(self, loaded: ForestOnDevice, leaves: Array, y: np.ndarray) -> None:
        order = np.argsort(y, kind="stable")
        self._shares, self._y = LeafShares(loaded, leaves, order), y[order]
        self._weights = loaded.backend.to_host(loaded.weights)[order]
        self._ends = self._y[self._weights > 0][[0, -1]]
        self._out_of_bag: tuple[Any, ...] = ()
        self._calibrations: dict[float, tuple[float, float]] = {}

    def _calibrating_rows(self, runner: Runner) -> tuple[Any, ...]:
        """Return their leaves, numbers of trees, targets, weights, and ranks among neighbours."""
        backend, xp, y = runner.backend, runner.backend.xp, self._y
        step = ceil_div(len(y), _CALIBRATING_ROWS)
        leaves, weights = self._shares.oob_leaves[:, ::step], self._weights[::step]
        n_trees = backend.to_host(xp.count_nonzero(leaves >= 0, axis=0))
        (usable,) = np.nonzero((n_trees > 0) & (weights > 0))
        if not len(usable):
            raise no_oob_rows()
        leaves, own = xp.take(leaves, backend.from_host(usable), axis=1), y[::step][usable]
        last_rows = np.stack(
            [np.searchsorted(y, own, side) - 1 for side in ("left", "right")], axis=1
        )
        below, up_to = self._shares.sums(runner, leaves, last_rows).T
        # An even sequence breaks ties, as a random number would.
        ranks = below + np.arange(1, len(own) + 1) * _GOLDEN % 1 * (up_to - below + 1)
        return leaves, n_trees[usable], own, weights[usable], ranks / (n_trees[usable] + 1)

    def _calibration(self, runner: Runner, q: float) -> tuple[float, float]:
        """Return the level to ask for and the shift to add, so that out of bag a share q is below.

        A quantile that lies too far out is drawn in by its level, which suits each row's own
        spread. One that is too far in is shifted, since the leaves may hold nothing far enough out.
        """
        self._out_of_bag = self._out_of_bag or self._calibrating_rows(runner)
        leaves, n_trees, own, weights, ranks = self._out_of_bag
        quantile = partial(np.quantile, q=q, weights=weights, method="inverted_cdf")
        wanted, tail = quantile(ranks), min(q, 1 - q)
        if (level := np.clip(wanted, tail, 1 - tail)) == wanted:
            return level, 0.0
        rows = self._shares.rows(runner, leaves, _targets(np.array([level]), n_trees))
        return level, quantile(own - self._y[rows[:, 0]])

    def __call__(self, new: ForestOnDevice, asked: np.ndarray, calibrates: bool) -> Array:
        distinct, places = np.unique(asked, return_inverse=True)
        n_trees = np.array([new.trees.n_trees])
        targets, shifts = distinct * n_trees, np.zeros(1)
        if calibrates:
            for q in set(distinct.tolist()) - self._calibrations.keys():
                self._calibrations[q] = self._calibration(new.runner, q)
            levels, shifts = np.transpose([self._calibrations[q] for q in distinct.tolist()])
            targets = _targets(levels, n_trees)[0]
        rows = self._shares.rows(new.runner, new.leaves(), np.tile(targets, (new.n, 1)))
        return new.deliver(np.sort(np.clip(self._y[rows] + shifts, *self._ends), axis=1)[:, places])


# Those of each `QuantileForestRegressor`, for as long as its trees stay on that device.
_kept: "weakref.WeakKeyDictionary[DeviceTrees, _Quantiles]" = weakref.WeakKeyDictionary()


class QuantileForestRegressor(RandomForestRegressor):
    """A random forest that also predicts quantiles, and so prediction intervals (Meinshausen 2006).

    It has the parameters and the trees of `RandomForestRegressor`, and takes one target. It keeps
    the training targets and their leaves, also when it is saved, but not X.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.QuantileForestRegressor(random_state=0).fit(X[:300], y[:300])
    >>> low, high = forest.predict(X[300:], quantiles=[0.05, 0.95]).T
    >>> round(float(np.mean((low <= y[300:]) & (y[300:] <= high))), 2)
    0.95
    """

    __module__ = "gpuresample"
    _kind, _takes_several_targets = "quantile regressor", False

    def _training_rows(self, trees: Trees, training: Training) -> dict[str, Any]:
        runner, targets = training.runner, training.targets
        leaves = DeviceTrees(trees, runner.backend, False).leaves(runner, training.X)
        return {
            "_training_leaves": runner.backend.to_host(leaves),
            "_training_targets": targets.values[targets.codes],
        }

    @takes_tensors
    @finishes_on_cpu
    def predict(self, X: Any, quantiles: Any = None, *, calibrate: bool = True) -> Array:
        """Return quantiles of the target or, without any, the mean of the trees' predictions.

        The first call with a new quantile calibrates it, and later ones reuse that.

        Parameters
        ----------
        quantiles : float or sequence of floats, optional
            From 0 to 1; ``[0.05, 0.95]`` gives a 90% prediction interval.
        calibrate : bool
            As for `predict_quantiles`.

        Returns
        -------
        array of shape (rows,) for one quantile, else (rows, len(quantiles))
        """
        if quantiles is None:
            return super().predict(X)
        asked = quantile_levels(quantiles, "`quantiles`")
        with on_device(self, X, Where()) as new:
            calibrates = _calibrates(new, calibrate)
            if new.trees not in _kept:
                leaves = new.backend.from_host(self._training_leaves)
                _kept[new.trees] = _Quantiles(new, leaves, self._training_targets)
            return _kept[new.trees](new, asked, calibrates)


def _calibrates(loaded: ForestOnDevice, calibrate: Any) -> bool:
    if calibrates := flag(calibrate, "calibrate"):
        loaded.require_bagging("Pass `calibrate=False` for the plain quantiles.")
    return calibrates


@takes_tensors
@finishes_on_cpu
def predict_quantiles(
    forest: Any,
    X_train: Any,
    y_train: Any,
    X: Any,
    q: Any,
    *,
    calibrate: bool = True,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Predict quantiles of the target from the training rows that share a leaf with each row.

    Each call goes through all the training rows. `QuantileForestRegressor` does so only once.

    Parameters
    ----------
    forest, X_train, y_train
        A regressor, alone or in a pipeline or search, and the data that it was fitted on.
    X
        The rows to predict.
    q : float or sequence of floats
        From 0 to 1; ``[0.05, 0.95]`` gives a 90% prediction interval.
    calibrate : bool
        Adjust each quantile so that a share q of the out-of-bag targets lies below it. This
        needs bagging. Without it, the result is the plain quantile of the leaves' in-bag rows.
    device, n_jobs, progress : optional
        By default the forest's.

    Returns
    -------
    array of shape (rows,) for one q, else (rows, len(q))

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = gr.RandomForestRegressor(random_state=0).fit(X[:400], y[:400])
    >>> gr.predict_quantiles(forest, X[:400], y[:400], X[400:], [0.05, 0.95]).shape
    (42, 2)
    """
    asked, forest = quantile_levels(q), (model := Model(forest)).forest
    if is_classifier(forest):
        raise TypeError("Quantiles need a regressor. For a classifier, use `predict_proba`.")
    rows = model.training_rows(X_train, y_train)
    with on_device(forest, rows, Where(device, n_jobs, progress)) as loaded:
        calibrates, y = _calibrates(loaded, calibrate), loaded.training_targets(y_train, "_train")
        new = ForestOnDevice(forest, model.rows(X), Where(loaded.backend.name, n_jobs, progress))
        return _Quantiles(loaded, loaded.leaves(), y)(new, asked, calibrates)
