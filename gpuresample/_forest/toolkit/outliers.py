"""`outlier_scores`: how far each row is from the others of its class, or from its prediction."""

import threading
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import Array, finishes_on_cpu, takes_tensors
from gpuresample._backend.kernel import Team, atomic_add, i64, solo_kernel, u64
from gpuresample._inputs.labels import encode_classes
from gpuresample._runtime import checkpoint

from ..base import Where
from .leaf_index import LeafIndex, LeafLists
from .meetings import RowBatch, count_meetings, over_rows, row_cost_of
from .models import Model
from .on_device import ForestOnDevice, no_oob_rows, on_device

# These make the median and the mean of absolute deviations estimate a normal's sd.
_MEDIAN_TO_SD = 1.4826
_MEAN_TO_SD = 1.2533
# The cost of a row in a pair of trees.
_PAIR_COST = 4


@solo_kernel()
def _square_by_rows(
    item: int,
    team: Team,
    batch: RowBatch,
    lists: LeafLists,
    classes: Array,
    sums: Array,
) -> None:
    """Sum each row's squared numbers of meetings with the rows of its own class."""
    counts = batch.counts[item]
    met = batch.met[item]
    for row in range(batch.start + item, batch.stop, batch.counts.shape[0]):
        total = 0
        for place in range(count_meetings(row, lists, counts, met)):
            other = u64(met[u64(place)])
            total += i64(counts[other]) * i64(counts[other]) * i64(classes[other] == classes[row])
            counts[other] = np.int32(0)
        sums[row] = u64(total)


class _LeafClasses(NamedTuple):
    """One tree's rows, in cells of the same leaf and class."""

    tree: int
    rows: Array
    #: Where each cell starts, and the last one ends.
    ends: Array


@solo_kernel()
def _square_by_trees(
    item: int,
    team: Team,
    cells: _LeafClasses,
    first_partner: int,
    stop_partner: int,
    leaves: Array,
    workspace: Array,
    sums: Array,
) -> None:
    """A squared count is a sum over pairs of trees: count the rows that meet in both of a pair.

    ``sums`` are in the order of the cells' rows.
    """
    counts = workspace[item]
    rows = cells.rows
    ends = cells.ends
    for partner in range(first_partner + item, stop_partner, workspace.shape[0]):
        theirs = leaves[partner]
        orders = 1 + i64(partner != cells.tree)
        for part in range(ends.shape[0] - 1):
            for place in range(ends[part], ends[part + 1]):
                counts[u64(theirs[u64(rows[u64(place)])])] += np.int32(1)
            for place in range(ends[part], ends[part + 1]):
                count = counts[u64(theirs[u64(rows[u64(place)])])]
                atomic_add(sums, u64(place), u64(orders * count))
            for place in range(ends[part], ends[part + 1]):
                counts[u64(theirs[u64(rows[u64(place)])])] = np.int32(0)


def _sums_by_trees(loaded: ForestOnDevice, index: LeafIndex, classes: Array) -> Array:
    """The route for large leaves, whose time does not depend on their size."""
    backend, xp, (n_trees, n) = loaded.backend, loaded.backend.xp, index.lists.leaves.shape
    max_nodes = int(np.diff(loaded.forest._roots).max())
    fitting = backend.batch_size(n_bytes=4 * max_nodes, large=True)
    step = max(16, backend.batch_size(cost=_PAIR_COST * n))
    totals, lock = backend.zeros(n, "uint64"), threading.Lock()

    def add_tree(tree: int, _: int) -> None:
        rows = index.lists.members[tree, :]
        parts = xp.take(index.lists.leaves[tree, :], rows), xp.take(classes, rows)
        (changes,) = xp.nonzero((parts[0][1:] != parts[0][:-1]) | (parts[1][1:] != parts[1][:-1]))
        ends = xp.concat([backend.arange(0, 1), changes + 1, backend.arange(n, n + 1)])
        workspace = backend.zeros(
            (min(step, backend.tuning.solo_teams, fitting), max_nodes), "int32"
        )
        sums, in_order = backend.zeros(n, "uint64"), backend.empty(n, "uint64")
        for first in range(tree, n_trees, step):
            checkpoint()
            partners = _LeafClasses(tree, rows, ends), first, min(first + step, n_trees)
            arrays = index.lists.leaves, workspace, sums
            backend.launch(_square_by_trees, workspace.shape[0], *partners, *arrays)
        backend.put(in_order, rows, sums)
        with lock:
            totals[...] += in_order

    loaded.runner.run(add_tree, n_trees, 1, label="trees")
    return totals


def _standardised(scores: np.ndarray) -> np.ndarray:
    deviations = scores - np.median(scores)
    spread = _MEDIAN_TO_SD * np.median(abs(deviations)) or _MEAN_TO_SD * abs(deviations).mean()
    return deviations / (spread or 1)


def _residual_scores(model: Model, X: Any, y: Any, where: Where) -> Array:
    if y is None:
        raise ValueError(
            "A regressor's proximities do not show outliers. Pass its training `X` and `y` to find "
            "the rows that it predicts worst, or use scikit-learn's `IsolationForest` on `X` alone."
        )
    with on_device(model.forest, model.training_rows(X, y), where) as loaded:
        loaded.require_bagging()
        truth = loaded.training_targets(y)
        means = loaded.trees.predict(loaded.runner, loaded.X, model.forest._bags)
        scores = truth / 2 - loaded.backend.to_host(means)[:, 0] / 2  # the whole might overflow
    if not (is_known := ~np.isnan(scores)).any():
        raise no_oob_rows()
    scores[is_known] = np.abs(_standardised(scores[is_known]))
    return loaded.deliver(scores)


@takes_tensors
@finishes_on_cpu
def outlier_scores(
    forest: Any,
    X: Any,
    y: Any = None,
    *,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return how much of an outlier each row is. Look at the rows that rank highest.

    For a classifier this is Breiman's measure: n over the sum of a row's squared proximities to its
    class. For a regressor it is the out-of-bag residual, without its sign; NaN if a row is in every
    bag. Either is taken less its median, and over its median absolute deviation (times 1.4826, as
    in R). If that is zero, the mean absolute deviation (times 1.2533) stands in.

    Parameters
    ----------
    forest
        A fitted forest, alone or in a pipeline or search.
    X, y
        For a classifier, any rows and their classes; without y, all are one class. For a regressor,
        its training data.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = gr.RandomForestClassifier(500, random_state=0).fit(X, y)
    >>> int(gr.outlier_scores(forest, X, y).argmax())
    106
    """
    forest, where = (model := Model(forest)).forest, Where(device, n_jobs, progress)
    if not is_classifier(forest):
        return _residual_scores(model, X, y, where)
    with on_device(forest, model.rows(X), where) as loaded:
        backend, n, n_trees = loaded.backend, loaded.n, loaded.trees.n_trees
        codes = np.zeros(n, np.int64)
        if y is not None:
            codes = encode_classes(forest._vector(y, n))[1]
        # With the rows in order of class, so are those of each leaf.
        order = np.argsort(codes, kind="stable")
        leaves = backend.contiguous(
            backend.xp.take(loaded.leaves(), backend.from_host(order), axis=1)
        )
        index, classes = (
            LeafIndex(leaves, loaded.trees, loaded.runner),
            backend.from_host(codes[order]),
        )
        # The route by pairs of trees has one lane for each tree, which leaves most of a GPU idle.
        idleness = max(1, backend.tuning.solo_teams / 16 / n_trees)
        if (cost := row_cost_of(index)) > idleness * _PAIR_COST * n_trees * (n_trees + 1) / 2:
            sums = _sums_by_trees(loaded, index, classes)
        else:
            sums = backend.empty(n, "uint64")
            over_rows(_square_by_rows, index, loaded.runner, cost, lambda *_: (classes, sums))
        raw = n / (backend.to_host(sums) / n_trees**2)
    scores = np.empty(n)
    by_class = np.split(raw, np.cumsum(np.bincount(codes))[:-1])
    scores[order] = np.concatenate(list(map(_standardised, by_class)))
    return loaded.deliver(scores)
