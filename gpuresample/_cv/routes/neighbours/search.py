"""Exact nearest neighbours, with no array of all distances.

A matrix product gives lower bounds; only rows that pass them get their distance computed from the
differences. So neither an offset nor the product's rounding can change a neighbour.
"""

import numpy as np

from gpuresample._backend import Array, Rows, ceil_div
from gpuresample._backend.kernel import Team, i64, team_kernel, tile_of, u64
from gpuresample._heap import TIE
from gpuresample._inputs.arrays import spaced_rows
from gpuresample._linalg.blocks import block_rows, for_blocks
from gpuresample._linalg.features import EPSILON, Features
from gpuresample._runtime import checkpoint

from .heaps import Neighbours, Points, merge_heaps, offer, sort_heaps
from .kd_tree import KdTree, suits_tree

# The most queries of one team.
_TILE = 256
_WIDE = 64
_HEAP_COST = 4


@team_kernel(_TILE)
def _keep_nearest(
    item: int,
    team: Team,
    tile: int,
    n_parts: int,
    bounds: Array,
    queries: Points,
    points: Points,
    found: Neighbours,
) -> None:
    """Offer a part of the points to a tile of queries, if their lower bounds leave them a chance.

    Each part has heaps of its own, one after another in ``found``.
    """
    n_queries = i64(queries.values.shape[0])
    part, first, stop = tile_of(item, n_queries, tile)
    count = stop - first
    heaps = part * n_queries + first
    to_beat = team.scratch
    for place in range(team.lane, count, team.width):
        to_beat[place] = found.distances[heaps + place, 0] * (1 + TIE)
    for point in range(part, bounds.shape[0], n_parts):
        row = bounds[point]
        passes = 0
        for place in range(team.lane, count, team.width):  # no branch, so a CPU uses vectors
            passes += row[u64(first + place)] <= to_beat[u64(place)]
        if passes > 0:
            for place in range(team.lane, count, team.width):
                if row[u64(first + place)] <= to_beat[u64(place)]:
                    offer(queries, first + place, points, point, found, heaps + place)
                    to_beat[place] = found.distances[heaps + place, 0] * (1 + TIE)


class NeighbourSearch:
    """Training rows in a tree, or sorted along their widest feature so that far blocks drop out."""

    def __init__(self, features: Features, train: Rows) -> None:
        self._features, self._backend = features, features.runner.backend
        backend, xp = self._backend, self._backend.xp
        spaced = features(spaced_rows(train, 256))
        self._axis = int(xp.argmax(xp.std(spaced, axis=0)))
        keys = self._keys(train)
        self._tree = None
        if suits_tree(len(train), features.width):
            self._tree = KdTree(backend.to_host(features(train)), backend)
            return
        order = np.argsort(keys)
        self._sorted_keys, self._positions = keys[order], backend.from_host(order)
        self._points = backend.empty((len(train), features.width))

        def store(places: range, rows: Rows) -> None:
            self._points[places.start : places.stop, :] = features(rows)

        for_blocks(
            features.runner, np.asarray(train)[order], block_rows(backend, features.width), store
        )

    def _keys(self, rows: Rows) -> np.ndarray:
        backend, keys, largest = self._backend, self._backend.empty(len(rows)), []

        def store(places: range, some: Rows) -> None:
            block = self._features(some)
            keys[places.start : places.stop] = block[:, self._axis]
            largest.append(backend.xp.max(backend.xp.abs(block)))

        for_blocks(self._features.runner, rows, block_rows(backend, self._features.width), store)
        if not (backend.to_host(backend.xp.stack(largest)) < 1e150).all():
            raise ValueError("The squared distances between rows of `X` overflow. Rescale it.")
        return backend.to_host(keys)

    def find(self, rows: Rows, k: int, *, skip_self: bool = False) -> Neighbours:
        """With ``skip_self``, row i is training row i, and not its own neighbour."""
        backend, xp = self._backend, self._backend.xp
        keys, rows = self._keys(rows), np.asarray(rows)
        order = np.argsort(keys)
        found = Neighbours(backend.zeros((len(rows), k), "int64"), backend.zeros((len(rows), k)))
        side = max(_TILE, int(backend.batch_size(cost=1e-3, n_bytes=16) ** 0.5) // _TILE * _TILE)

        def search(start: int, stop: int) -> None:
            some = order[start:stop]
            own = backend.from_host(rows[some] if skip_self else np.full(len(some), -1))
            part = Neighbours(found.positions[start:stop, :], found.distances[start:stop, :])
            part.distances[...] = np.inf
            queries = Points(self._features(rows[some]), own)
            if self._tree is None:
                self._search(queries, keys[some], part, 2 * side)
            else:
                self._tree.search(queries, part)
            backend.launch(sort_heaps, len(some), part)

        # Each batch of queries prepares the points anew, which for wide ones is costly.
        tiles = 16 if self._tree else 1 + (self._features.width >= _WIDE)
        # A launch cannot be interrupted, and each query puts some multiple of k points in its heap.
        batch = min(side * tiles, max(1, backend.batch_size(cost=_HEAP_COST * k)))
        self._features.runner.run(search, len(rows), batch)
        undo = backend.from_host(np.argsort(order))
        return Neighbours(
            xp.take(found.positions, undo, axis=0), xp.take(found.distances, undo, axis=0)
        )

    def _search(self, queries: Points, keys: np.ndarray, found: Neighbours, step: int) -> None:
        backend, xp = self._backend, self._backend.xp
        centre = queries.values[len(keys) // 2, :]
        width = queries.values.shape[1]
        margin = 1 - 8 * EPSILON * (width + 4)

        def extended(block: Array, norm_column: int) -> Array:
            """Return rows whose products are squared distances, less their rounding error."""
            out = backend.empty((block.shape[0], width + 2))
            out[:, :width] = block = block - centre
            out[:, width:] = 1.0
            out[:, norm_column] = margin * xp.vecdot(block, block)
            return out

        right = extended(queries.values, width + 1).mT
        right[:width, :] *= -2.0
        starts = np.arange(0, len(self._sorted_keys), step)
        stops = np.minimum(starts + step, len(self._sorted_keys))
        gaps = np.maximum(
            self._sorted_keys[starts] - keys[-1], keys[0] - self._sorted_keys[stops - 1]
        )
        # Few queries fill a GPU only if its teams also share out the points.
        tile, k = backend.tuning.query_rows, found.distances.shape[1]
        n_tiles, heaps, reach = ceil_div(len(keys), tile), found, np.inf
        n_parts = max(
            1, min(backend.tuning.teams // (4 * n_tiles), len(self._sorted_keys) // (8 * k))
        )
        if n_parts > 1:
            heaps = Neighbours(*(xp.tile(array, (n_parts, 1)) for array in found))
        for visit, block in enumerate(np.argsort(gaps, kind="stable")):
            if gaps[block] > reach:
                break
            checkpoint()
            span = slice(int(starts[block]), int(stops[block]))
            points = Points(self._points[span, :], self._positions[span])
            bounds = extended(points.values, width) @ right
            arguments = tile, n_parts, bounds, queries, points, heaps
            backend.launch(_keep_nearest, n_parts * n_tiles, *arguments, lanes=tile)
            if visit & (visit + 1) == 0:  # after 1, 2, 4, ... blocks, since it waits
                reach = float(xp.max(heaps.distances[:, 0])) ** 0.5 * (1 + TIE)
        if n_parts > 1:
            backend.launch(merge_heaps, len(keys), heaps, found)
