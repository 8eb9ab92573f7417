"""Send out-of-bag rows down each tree again, with a group of features from another such row."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, f64, i64, solo_kernel, tile_of, u64
from gpuresample._draws.resampler import Resampler

from ..layout import FEATURE_SHIFT, IS_SPLIT, LINK, ROW_BITS, ROW_MASK, VALUE
from ..predict.descent import FlatTrees, child_for
from ..predict.traversal import DESCENT_COST
from .leaf_index import first_above
from .on_device import ForestOnDevice

# It differs from the stream of uniform bags, since the key may be the forest's own.
_STREAM = (1 << 31) + 1
_IN_BAG = 1 << 60
_RESULT_BYTES = 64 << 20


class _OobRows(NamedTuple):
    #: (trees, rows): each tree's out-of-bag rows, and whose features each one gets. Others follow.
    rows: Array
    donors: Array
    #: The rows of one work item.
    part_size: int
    #: Empty, or for one tree: (groups + 1, rows) VALUE of each row's leaf, wherever a group changes
    #: it. The last row has that of its own leaf.
    leaves: Array


class _LabelledRows(NamedTuple):
    #: For a sparse X, its cells in one row, with their features and where each row starts.
    X: Array
    features: Array
    starts: Array
    truth: Array
    weights: Array
    #: As in `ForestOnDevice`.
    leaf_classes: Array


def _loss(value: float, truth: float, n_classes: int, leaf_classes: Array) -> float:
    if n_classes > 0:
        return f64(leaf_classes[u64(i64(value))] != truth)
    return (value - truth) * (value - truth)


def _cell(row: int, feature: int, data: _LabelledRows) -> float:
    if data.starts.shape[0] == 0:
        return data.X[u64(row), u64(feature)]
    stop = data.starts[u64(row + 1)]
    place = first_above(feature - 1, data.starts[u64(row)], stop, data.features)
    is_listed = place < stop and data.features[u64(place)] == feature
    return data.X[0, u64(place)] if is_listed else 0.0


def _follow_row(
    row: int,
    donor: int,
    data: _LabelledRows,
    stamp: int,
    trees: FlatTrees,
    root: int,
    group_of: Array,
    stamps: Array,
    detours: Array,
) -> tuple[float, int]:
    """Return a row's own leaf value, and list where each group's donor would first turn off.

    No other group can change the row's leaf. The last group holds the features that stay.
    """
    stamps[stamps.shape[0] - 1] = stamp
    count = 0
    start = root
    while trees.links[u64(start + LINK)] & IS_SPLIT:
        link = trees.links[u64(start + LINK)]
        feature = link >> FEATURE_SHIFT
        child = child_for(
            _cell(row, feature, data), trees.values[u64(start + VALUE)], link, trees.sets
        )
        other = child_for(
            _cell(donor, feature, data), trees.values[u64(start + VALUE)], link, trees.sets
        )
        group = u64(group_of[u64(feature)])
        turns = i64(other != child) & i64(stamps[group] != stamp)
        stamps[group] = max(stamps[group], stamp * turns)
        detours[u64(count)] = other << ROW_BITS | i64(group)
        count += turns
        start = root + child
    return trees.values[u64(start + VALUE)], count


@solo_kernel()
def _shuffle_rows(
    item: int,
    team: Team,
    oob: _OobRows,
    data: _LabelledRows,
    trees: FlatTrees,
    group_of: Array,
    workspace: Array,
    rises: Array,
) -> None:
    """Sum each class's rise in loss for each group, and in a last column the class's weight."""
    tree, first, stop = tile_of(item, i64(oob.rows.shape[1]), oob.part_size)
    n_classes = i64(trees.shares.shape[1])
    root = 2 * trees.roots[tree]
    stamps = workspace[item][0]
    detours = workspace[item][1]
    for place in range(first, stop):
        if oob.rows[tree, place] >= _IN_BAG:
            break
        row = oob.rows[tree, place]
        donor = oob.donors[tree, place] & ROW_MASK
        value, count = _follow_row(
            row, donor, data, place + 1, trees, root, group_of, stamps, detours
        )
        own_loss = _loss(value, data.truth[u64(row)], n_classes, data.leaf_classes)
        rise = rises[item][i64(data.truth[u64(row)]) if n_classes > 0 else 0]
        rise[rise.shape[0] - 1] += data.weights[u64(row)]
        if oob.leaves.shape[0] > 0:
            oob.leaves[oob.leaves.shape[0] - 1, place] = value
        # Each group's path takes one step before any takes the next, so that their loads overlap.
        while count > 0:
            kept = 0
            for detour in range(count):
                group = detours[u64(detour)] & ROW_MASK
                start = root + (detours[u64(detour)] >> ROW_BITS)
                value = trees.values[u64(start + VALUE)]
                link = trees.links[u64(start + LINK)]
                if link & IS_SPLIT == 0:
                    loss = _loss(value, data.truth[u64(row)], n_classes, data.leaf_classes)
                    rise[u64(group)] += data.weights[u64(row)] * (loss - own_loss)
                    if oob.leaves.shape[0] > 0:
                        oob.leaves[u64(group), place] = value
                else:
                    feature = link >> FEATURE_SHIFT
                    cell = _cell(donor if group_of[u64(feature)] == group else row, feature, data)
                    detours[u64(kept)] = (
                        child_for(cell, value, link, trees.sets) << ROW_BITS | group
                    )
                    kept += 1
            count = kept


def _disjoint_passes(groups: list[set[int]], n_features: int) -> list[tuple[list[int], np.ndarray]]:
    """Return lists of groups that share no feature, each with its features' places in the list."""
    passes: list[tuple[list[int], np.ndarray]] = []
    for number, group in enumerate(map(list, groups)):
        chosen = next((one for one in passes if (one[1][group] < 0).all()), None)
        if chosen is None:
            passes.append(chosen := ([], np.full(n_features, -1)))
        chosen[1][group] = len(chosen[0])
        chosen[0].append(number)
    return [(numbers, places % (len(numbers) + 1)) for numbers, places in passes]


class Shuffler:
    def __init__(
        self, loaded: ForestOnDevice, truth: np.ndarray, groups: list[set[int]], key: np.uint64
    ) -> None:
        self._loaded, backend = loaded, loaded.backend
        self._groups, self._n_groups, X = groups, len(groups), loaded.X
        if issparse(X):
            parts = (
                np.append(X.data, 0)[None],
                X.indices.astype(np.int32),
                X.indptr.astype(np.int64),
            )
            cells = list(map(backend.from_host, parts))
        else:
            cells = [backend.contiguous(backend.to_float64(X))]
            cells += [backend.empty(0, "int32"), backend.empty(0, "int64")]
        self._data = _LabelledRows(
            cells[0],
            cells[1],
            cells[2],
            backend.from_host(truth),
            loaded.weights,
            loaded.leaf_classes,
        )
        self._draws = Resampler(backend, 1 << 31, key, _STREAM)
        self._n_parts = ceil_div(loaded.n, backend.tuning.solo_rows)

    def orders(self, trees: range) -> tuple[Array, Array]:
        """Return each tree's out-of-bag rows in order, and shuffled, in the low bits of keys."""
        loaded, backend, xp = self._loaded, self._loaded.backend, self._loaded.backend.xp
        is_left_out = (loaded.in_bag(trees) > 0) | (loaded.weights == 0)
        rows = backend.arange(0, loaded.n) | xp.astype(is_left_out, xp.int64) * _IN_BAG
        draws = self._draws.indices(backend.arange(trees.start, trees.stop), loaded.n)
        keys = rows | draws << ROW_BITS
        return xp.sort(rows, axis=1, stable=False), xp.sort(keys, axis=1, stable=False)

    def _launch(self, trees: range, oob: _OobRows, n_groups: int, group_of: Array) -> Array:
        """Return the (trees, classes, groups + 1) sums of `_shuffle_rows`."""
        backend, forest = self._loaded.backend, self._loaded.trees
        n_items = len(trees) * self._n_parts
        rises = backend.zeros((n_items, forest.n_outputs, n_groups + 1))
        arguments = oob, self._data, forest.flat.only(trees), group_of
        workspace = backend.zeros((n_items, 2, n_groups + 1), "int64")
        backend.launch(_shuffle_rows, n_items, *arguments, workspace, rises)
        parts = backend.xp.reshape(rises, (len(trees), self._n_parts, *rises.shape[1:]))
        return backend.xp.sum(parts, axis=1)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the (trees, classes, groups) rises in loss, and the (trees, classes) weights."""
        loaded, forest = self._loaded, self._loaded.trees
        passes = [
            (numbers, loaded.backend.from_host(places))
            for numbers, places in _disjoint_passes(self._groups, loaded.X.shape[1])
        ]
        step = max(1, _RESULT_BYTES // (8 * forest.n_outputs * (self._n_groups + 1)))
        for first in range(0, forest.n_trees, step):
            sums = self._sums(range(first, min(first + step, forest.n_trees)), passes)
            yield sums[..., :-1], sums[..., -1]

    def _sums(self, trees: range, passes: list[tuple[list[int], Array]]) -> np.ndarray:
        loaded, backend, forest = self._loaded, self._loaded.backend, self._loaded.trees
        out = np.empty((len(trees), forest.n_outputs, self._n_groups + 1))

        def shuffle(start: int, stop: int) -> None:
            some = trees[start:stop]
            oob = _OobRows(*self.orders(some), backend.tuning.solo_rows, backend.empty((0, 0)))
            for numbers, group_of in passes:
                sums = self._launch(some, oob, len(numbers), group_of)
                out[start:stop, :, [*numbers, -1]] = backend.to_host(sums)

        tree_bytes = 48 * loaded.n + 3 * out[0].nbytes * self._n_parts
        batch = backend.batch_size(cost=3 * DESCENT_COST * loaded.n, n_bytes=tree_bytes, large=True)
        loaded.runner.run(shuffle, len(trees), batch, label="trees")
        return out

    def rises(self, tree: int, error: Callable[[np.ndarray, np.ndarray], float]) -> np.ndarray:
        """Return each group's rise in one tree's ``error(leaves' VALUE, rows)``."""
        loaded, backend, one = self._loaded, self._loaded.backend, range(tree, tree + 1)
        links = loaded.forest._nodes[slice(*loaded.forest._roots[tree : tree + 2]), LINK]
        features = set((links >> FEATURE_SHIFT).tolist())
        used = [n for n, group in enumerate(self._groups) if not group.isdisjoint(features)] or [0]
        orders, rises = self.orders(one), np.zeros(self._n_groups)
        rows = backend.to_host(orders[0])[0]
        rows, own_error = rows[rows < _IN_BAG], None
        step = max(1, _RESULT_BYTES // (8 * loaded.n))
        for some in (used[first : first + step] for first in range(0, len(used), step)):
            groups = [self._groups[number] for number in some]
            for numbers, places in _disjoint_passes(groups, loaded.X.shape[1]):
                leaves = backend.zeros((len(numbers) + 1, len(rows))) + np.nan
                oob = _OobRows(*orders, backend.tuning.solo_rows, leaves)
                self._launch(one, oob, len(numbers), backend.from_host(places))
                *changed, own = backend.to_host(leaves)
                own_error = error(own, rows) if own_error is None else own_error
                for number, values in zip(numbers, changed, strict=True):
                    if not (is_same := np.isnan(values) | (values == own)).all():
                        rises[some[number]] = (
                            error(np.where(is_same, own, values), rows) - own_error
                        )
        return rises + 0 * (own_error or 0)  # NaN if the tree has no score
