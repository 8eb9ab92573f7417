"""`outlier_scores`: how far each row is from the others of its class."""

import threading
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuresample._backend import Array, finishes_on_cpu, takes_tensors
from gpuresample._backend.kernel import Kernel, atomic_add, i64, u64
from gpuresample._inputs.labels import encode_classes
from gpuresample._runtime import checkpoint

from ..base import Forest, Where
from .leaf_index import LeafIndex
from .meetings import count_meetings, over_rows, row_cost_of
from .on_device import ForestOnDevice, on_device

# These make the median and the mean of absolute deviations estimate a normal's sd.
_MEDIAN_TO_SD = 1.4826
_MEAN_TO_SD = 1.2533
# The cost of a row in a pair of trees.
_PAIR_COST = 4


def _square_by_rows(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    start: int,
    stop: int,
    leaves: Array,
    roots: Array,
    spans: Array,
    members: Array,
    workspace: Array,
    classes: Array,
    sums: Array,
) -> None:
    counts = workspace[item][0]
    met = workspace[item][1]
    for row in range(start + item, stop, workspace.shape[0]):
        total = 0
        for place in range(count_meetings(row, leaves, roots, spans, members, counts, met)):
            other = u64(met[u64(place)])
            total += i64(counts[other]) * i64(counts[other]) * i64(classes[other] == classes[row])
            counts[other] = np.int32(0)
        sums[row] = u64(total)


def _square_by_trees(
    item: int,
    lane: int,
    width: int,
    scratch: Array,
    tree: int,
    first_partner: int,
    stop_partner: int,
    ends: Array,
    leaves: Array,
    rows: Array,
    workspace: Array,
    sums: Array,
) -> None:
    """A squared count is a sum over pairs of trees: count the rows that meet in both of a pair.

    ``rows`` are in the tree's order, and ``ends`` part them by leaf and class. So do ``sums``.
    """
    counts = workspace[item]
    for partner in range(first_partner + item, stop_partner, workspace.shape[0]):
        theirs = leaves[partner]
        orders = 1 + i64(partner != tree)
        for part in range(ends.shape[0] - 1):
            for place in range(ends[part], ends[part + 1]):
                counts[u64(theirs[u64(rows[u64(place)])])] += np.int32(1)
            for place in range(ends[part], ends[part + 1]):
                count = counts[u64(theirs[u64(rows[u64(place)])])]
                atomic_add(sums, u64(place), u64(orders * count))
            for place in range(ends[part], ends[part + 1]):
                counts[u64(theirs[u64(rows[u64(place)])])] = np.int32(0)


_SQUARE_BY_ROWS = Kernel(_square_by_rows, solo=True)
_SQUARE_BY_TREES = Kernel(_square_by_trees, solo=True)


def _sums_by_trees(loaded: ForestOnDevice, index: LeafIndex, classes: Array) -> Array:
    """The route for large leaves, whose time does not depend on their size."""
    backend, xp, (n_trees, n) = loaded.backend, loaded.backend.xp, index.leaves.shape
    max_nodes = int(np.diff(loaded.forest._roots).max())
    fitting = backend.batch_size(1e-9, 4 * max_nodes, large=True)
    step = max(16, backend.batch_size(_PAIR_COST * n, 1e-9))
    totals, lock = backend.zeros(n, "uint64"), threading.Lock()

    def add_tree(tree: int, _: int) -> None:
        rows = index.members[tree, :]
        parts = xp.take(index.leaves[tree, :], rows), xp.take(classes, rows)
        (changes,) = xp.nonzero((parts[0][1:] != parts[0][:-1]) | (parts[1][1:] != parts[1][:-1]))
        ends = xp.concat([backend.arange(0, 1), changes + 1, backend.arange(n, n + 1)])
        workspace = backend.zeros(
            (min(step, backend.tuning.solo_teams, fitting), max_nodes), "int32"
        )
        sums, in_order = backend.zeros(n, "uint64"), backend.empty(n, "uint64")
        for first in range(tree, n_trees, step):
            checkpoint()
            partners = (tree, first, min(first + step, n_trees))
            arrays = (ends, index.leaves, rows, workspace, sums)
            backend.launch(_SQUARE_BY_TREES, workspace.shape[0], *partners, *arrays)
        backend.put(in_order, rows, sums)
        with lock:
            totals[...] += in_order

    loaded.runner.run(add_tree, n_trees, 1, label="trees")
    return totals


def _standardised(scores: np.ndarray) -> np.ndarray:
    deviations = scores - np.median(scores)
    spread = _MEDIAN_TO_SD * np.median(abs(deviations)) or _MEAN_TO_SD * abs(deviations).mean()
    return deviations / (spread or 1)


@takes_tensors
@finishes_on_cpu
def outlier_scores(
    forest: Forest,
    X: Any,
    y: Any = None,
    *,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return Breiman's outlyingness of each row. Look at the rows that rank highest.

    It is n over the sum of a row's squared proximities to its class, less the class's median,
    over the class's median absolute deviation (times 1.4826, as in R). If that is zero, the mean
    absolute deviation (times 1.2533) stands in.

    Parameters
    ----------
    forest, X
        A fitted forest, and any rows.
    y : array of shape (n,), optional
        The rows' classes. Without it, and for a regressor, all rows are one class.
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
    with on_device(forest, X, Where(device, n_jobs, progress)) as loaded:
        backend, n, n_trees = loaded.backend, loaded.n, loaded.trees.n_trees
        codes = np.zeros(n, np.int64)
        if y is not None and is_classifier(forest):
            codes = encode_classes(forest._vector(y, n))[1]
        # With the rows in order of class, so are those of each leaf.
        order = np.argsort(codes, kind="stable")
        leaves = loaded.trees.leaves(loaded.runner, backend.take_rows(loaded.X, order))
        index, classes = (
            LeafIndex(leaves, loaded.trees, loaded.runner),
            backend.from_host(codes[order]),
        )
        # That route has a lane for each tree, which leaves most of a GPU idle.
        idleness = max(1, backend.tuning.solo_teams / 16 / n_trees)
        if (cost := row_cost_of(index)) > idleness * _PAIR_COST * n_trees * (n_trees + 1) / 2:
            sums = _sums_by_trees(loaded, index, classes)
        else:
            sums = backend.empty(n, "uint64")
            over_rows(_SQUARE_BY_ROWS, index, loaded.runner, cost, lambda *_: (classes, sums))
        raw = n / (backend.to_host(sums) / n_trees**2)
    scores = np.empty(n)
    by_class = np.split(raw, np.cumsum(np.bincount(codes))[:-1])
    scores[order] = np.concatenate(list(map(_standardised, by_class)))
    return loaded.deliver(scores)
