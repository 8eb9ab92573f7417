"""`predict_quantiles`: quantile regression forests, calibrated out of bag."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import Array, ceil_div, finishes_on_cpu, takes_tensors
from gpuresample._inputs.arrays import quantile_levels
from gpuresample._inputs.options import flag

from ..base import Forest, Where
from .leaf_shares import LeafShares
from .on_device import ForestOnDevice, no_oob_rows, on_device

_GOLDEN = (5**0.5 - 1) / 2
# Evenly spaced rows that calibrate; more would move the coverage by less than 0.2%.
_CALIBRATING_ROWS = 50_000


def _targets(levels: np.ndarray, n_trees: np.ndarray) -> np.ndarray:
    """Return the sums of shares at which a new row's rank among n + 1 has these levels.

    Here n is the number of trees, so that few trees can calibrate what all of them predict.
    """
    return np.clip(levels * (n_trees[:, None] + 1) - 0.5, 0, n_trees[:, None])


def _calibration(
    loaded: ForestOnDevice, shares: LeafShares, y: np.ndarray, weights: np.ndarray, q: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels to ask for and the shifts to add, so that out of bag a share q is below.

    A quantile that lies too far out is drawn in by its level, which suits each row's own spread.
    One that is too far in is shifted, since the leaves may hold nothing far enough out.
    """
    backend, xp, step = loaded.backend, loaded.backend.xp, ceil_div(len(y), _CALIBRATING_ROWS)
    n_trees = backend.to_host(xp.count_nonzero(shares.oob_leaves[:, ::step] >= 0, axis=0))
    (usable,) = np.nonzero((n_trees > 0) & (weights[::step] > 0))
    if not len(usable):
        raise no_oob_rows()
    leaves = xp.take(shares.oob_leaves[:, ::step], backend.from_host(usable), axis=1)
    n_trees, own, weights = n_trees[usable], y[::step][usable], weights[::step][usable]

    def quantile(values: np.ndarray, level: Any) -> Any:
        return np.quantile(values, level, weights=weights, method="inverted_cdf")

    last_rows = np.stack([np.searchsorted(y, own, side) - 1 for side in ("left", "right")], axis=1)
    below, up_to = shares.sums(leaves, last_rows).T
    # An even sequence breaks ties, as a random number would.
    ranks = below + np.arange(1, len(own) + 1) * _GOLDEN % 1 * (up_to - below + 1)
    wanted, tail = quantile(ranks / (n_trees + 1), q), np.minimum(q, 1 - q)
    levels = np.clip(wanted, tail, 1 - tail)
    misses = own[:, None] - y[shares.rows(leaves, _targets(levels, n_trees))]
    shifts = [quantile(column, level) for column, level in zip(misses.T, q, strict=True)]
    return levels, np.where(levels == wanted, 0, shifts)


@takes_tensors
@finishes_on_cpu
def predict_quantiles(
    forest: Forest,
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

    Parameters
    ----------
    forest, X_train, y_train
        A regressor, and the data that it was fitted on.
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
    asked = quantile_levels(q)
    distinct, places = np.unique(asked, return_inverse=True)
    with on_device(forest, X_train, Where(device, n_jobs, progress)) as loaded:
        if is_classifier(forest):
            raise TypeError("Quantiles need a regressor. For a classifier, use `predict_proba`.")
        if flag(calibrate, "calibrate"):
            loaded.require_bagging("Pass `calibrate=False` for the plain quantiles.")
        y = loaded.training_targets(y_train, "_train")
        new = ForestOnDevice(forest, X, Where(loaded.backend.name, n_jobs, progress))
        order = np.argsort(y, kind="stable")
        shares, y, n_trees = LeafShares(loaded, order), y[order], np.array([loaded.trees.n_trees])
        weights = loaded.backend.to_host(loaded.weights)[order]
        targets, shifts = distinct * n_trees, np.zeros(1)
        if calibrate:
            levels, shifts = _calibration(loaded, shares, y, weights, distinct)
            targets = _targets(levels, n_trees)[0]
        rows = shares.rows(new.trees.leaves(new.runner, new.X), np.tile(targets, (new.n, 1)))
    quantiles = np.sort(np.clip(y[rows] + shifts, *y[weights > 0][[0, -1]]), axis=1)
    return new.deliver(quantiles[:, places])
