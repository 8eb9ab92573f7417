"""Send out-of-bag rows down each tree again, with a group of features from another such row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuresample._backend import Array, ceil_div
from gpuresample._backend.kernel import Team, f64, i64, solo_kernel, tile_of, u64
from gpuresample._draws.resampler import Resampler

from ..layout import FEATURE_SHIFT, IS_SPLIT, LINK, ROW_BITS, ROW_MASK, VALUE
from ..predict.descent import FlatTrees, child_for
from ..predict.traversal import DESCENT_COST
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


class _LabelledRows(NamedTuple):
    X: Array
    truth: Array
    weights: Array
    #: As in `ForestOnDevice`.
    leaf_classes: Array


def _loss(value: float, truth: float, n_classes: int, leaf_classes: Array) -> float:
    if n_classes > 0:
        return f64(leaf_classes[u64(i64(value))] != truth)
    return (value - truth) * (value - truth)


def _follow_row(
    own: Array,
    donor: Array,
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
        feature = u64(link >> FEATURE_SHIFT)
        child = child_for(own[feature], trees.values[u64(start + VALUE)], link, trees.sets)
        other = child_for(donor[feature], trees.values[u64(start + VALUE)], link, trees.sets)
        group = u64(group_of[feature])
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
        row = u64(oob.rows[tree, place])
        own = data.X[row]
        donor = data.X[u64(oob.donors[tree, place] & ROW_MASK)]
        value, count = _follow_row(own, donor, place + 1, trees, root, group_of, stamps, detours)
        own_loss = _loss(value, data.truth[row], n_classes, data.leaf_classes)
        rise = rises[item][i64(data.truth[row]) if n_classes > 0 else 0]
        rise[rise.shape[0] - 1] += data.weights[row]
        # Each group's path takes one step before any takes the next, so that their loads overlap.
        while count > 0:
            kept = 0
            for detour in range(count):
                group = detours[u64(detour)] & ROW_MASK
                start = root + (detours[u64(detour)] >> ROW_BITS)
                value = trees.values[u64(start + VALUE)]
                link = trees.links[u64(start + LINK)]
                if link & IS_SPLIT == 0:
                    loss = _loss(value, data.truth[row], n_classes, data.leaf_classes)
                    rise[u64(group)] += data.weights[row] * (loss - own_loss)
                else:
                    feature = u64(link >> FEATURE_SHIFT)
                    cell = donor[feature] if group_of[feature] == group else own[feature]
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
        X, self._n_groups = backend.contiguous(backend.to_float64(loaded.X)), len(groups)
        self._data = _LabelledRows(X, backend.from_host(truth), loaded.weights, loaded.leaf_classes)
        self._passes = [
            (numbers, backend.from_host(places))
            for numbers, places in _disjoint_passes(groups, loaded.X.shape[1])
        ]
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

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the (trees, classes, groups) rises in loss, and the (trees, classes) weights."""
        forest = self._loaded.trees
        step = max(1, _RESULT_BYTES // (8 * forest.n_outputs * (self._n_groups + 1)))
        for first in range(0, forest.n_trees, step):
            sums = self._sums(range(first, min(first + step, forest.n_trees)))
            yield sums[..., :-1], sums[..., -1]

    def _sums(self, trees: range) -> np.ndarray:
        loaded, backend, forest = self._loaded, self._loaded.backend, self._loaded.trees
        out = np.empty((len(trees), forest.n_outputs, self._n_groups + 1))

        def shuffle(start: int, stop: int) -> None:
            some, n_items = trees[start:stop], (stop - start) * self._n_parts
            oob = _OobRows(*self.orders(some), backend.tuning.solo_rows)
            for numbers, group_of in self._passes:
                rises = backend.zeros((n_items, forest.n_outputs, len(numbers) + 1))
                backend.launch(
                    _shuffle_rows,
                    n_items,
                    *(oob, self._data, forest.flat.only(some), group_of),
                    backend.zeros((n_items, 2, len(numbers) + 1), "int64"),
                    rises,
                )
                parts = backend.xp.reshape(rises, (len(some), self._n_parts, *rises.shape[1:]))
                out[start:stop, :, [*numbers, -1]] = backend.to_host(backend.xp.sum(parts, axis=1))

        tree_bytes = 48 * loaded.n + 3 * out[0].nbytes * self._n_parts
        batch = backend.batch_size(cost=3 * DESCENT_COST * loaded.n, n_bytes=tree_bytes, large=True)
        loaded.runner.run(shuffle, len(trees), batch, label="trees")
        return out
