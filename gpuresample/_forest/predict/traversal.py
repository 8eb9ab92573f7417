"""A forest on a device, and its predictions in batches of rows."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import issparse

from gpuresample._backend import Array, Backend, ceil_div
from gpuresample._runtime import Runner

from ..bags.bags import Bags
from ..trees import Trees
from .descent import (
    FlatTrees,
    RowsToSend,
    SparseRows,
    add_for_one_row,
    leaves_kernel,
    predictions_kernel,
    write_cells,
)

# A step down a tree, in the cost of draws, times the usual depth.
DESCENT_COST = 40
_FEW_ROWS = 8
# Deep trees read all over a block of sparse rows, so it should stay in the last cache. That holds
# about six times `cache_bytes`, and so a cell counts as this much of its 8 bytes.
_SPARSE_CELL_BYTES, _FEWEST_SPARSE_ROWS = 1.3, 24
# A batch may be this much longer than usual, so that each node of a large tree is loaded for many.
_MAX_STRETCH = 32


class DeviceTrees:
    """Trees where kernels can read them. With ``votes``, each leaf is all for its main class."""

    def __init__(self, trees: Trees, backend: Backend, votes: bool) -> None:
        self.backend, self.votes = backend, votes
        xp, (nodes, roots, sets, shares) = backend.xp, trees.on(backend)
        if votes and shares.shape[0]:
            shares = backend.to_float64(
                xp.argmax(shares, axis=1, keepdims=True) == backend.arange(0, shares.shape[1])
            )
        links = xp.reshape(nodes, (-1,))
        self.flat = FlatTrees(
            backend.view(links, "float64"), links, backend.from_host(roots[:-1]), sets, shares
        )
        self.n_trees, self.n_outputs = trees.n_trees, max(1, shares.shape[1])
        self.n_classes = shares.shape[1]
        self._everyone = backend.zeros((0, 0))

    def _over_rows(
        self,
        runner: Runner,
        X: Array,
        in_bag: Array | None,
        n_trees: int,
        work: Callable[[slice, int, RowsToSend], None],
        label: str | None,
    ) -> None:
        """Call ``work(which, n_items, rows)`` on each batch."""
        backend, xp, (n, p) = self.backend, self.backend.xp, X.shape
        tile = backend.tuning.descent_rows

        blanks: list[Array] = []

        def send(
            start: int, stop: int, cells: Array, has_missing: bool, strides: tuple[int, int]
        ) -> None:
            mask = self._everyone if in_bag is None else in_bag[:, start:stop]
            is_plain = not (self.flat.sets.shape[0] or has_missing)
            span = tile * ceil_div(stop - start, tile * backend.tuning.teams)
            rows = RowsToSend(cells, stop - start, *strides, mask, is_plain, span)
            work(slice(start, stop), ceil_div(stop - start, span), rows)

        def send_dense(start: int, stop: int) -> None:
            block = backend.to_float64(X[start:stop, :])
            send(start, stop, xp.reshape(block, (-1,)), bool(xp.any(xp.isnan(block))), (p, 1))

        def send_sparse(start: int, stop: int) -> None:
            """Write the cells into zeros, and wipe only those afterwards.

            Most rows go the way of the zeros and so ask for the same features, which lie together.
            """
            own, count = slice(X.indptr[start], X.indptr[stop]), stop - start
            parts = (
                np.asarray(one, np.int64) for one in (X.indptr[start : stop + 1], X.indices[own])
            )
            rows = SparseRows(*map(backend.from_host, (*parts, X.data[own])))
            try:
                dense = blanks.pop()
            except IndexError:
                dense = backend.zeros((p, batch))
            backend.launch(write_cells, count, rows, 0, dense, lanes=32)
            send(start, stop, xp.reshape(dense, (-1,)), has_missing, (1, batch))
            backend.launch(write_cells, count, rows, 1, dense, lanes=32)
            blanks.append(dense)

        if issparse(X):
            has_missing = bool(np.isnan(X.data).any())
            cached = max(backend.batch_size(n_bytes=_SPARSE_CELL_BYTES * p), _FEWEST_SPARSE_ROWS)
            fitting = backend.batch_size(cost=DESCENT_COST * n_trees, n_bytes=8 * p, large=True)
            batch = min(n, cached, fitting)
            runner.run(send_sparse, n, batch, label=label)
            return
        usual = backend.batch_size(cost=DESCENT_COST * n_trees)
        per_tree = self.flat.links.shape[0] // self.n_trees
        wanted = min(per_tree, _MAX_STRETCH * usual, ceil_div(n, runner.threads))
        batch = min(
            max(usual, wanted), backend.batch_size(n_bytes=64 * p + 4 * n_trees, large=True)
        )
        runner.run(send_dense, n, max(batch, tile), label=label)

    def leaves(
        self,
        runner: Runner,
        X: Array,
        trees: range | None = None,
        in_bag: Array | None = None,
        label: str | None = None,
    ) -> Array:
        """Return the (trees, rows) int32 leaf numbers; -1 where ``in_bag`` is positive."""
        trees = trees or range(self.n_trees)
        self.backend.require_memory(
            12 * X.shape[0] * len(trees),
            "The leaves of all rows in all trees",
            "Use fewer rows or trees.",
        )
        out = self.backend.empty((len(trees), X.shape[0]), "int32")

        def store(which: slice, n_items: int, rows: RowsToSend) -> None:
            found = self.backend.empty((len(trees), rows.n_rows), "int32")
            tile, some = self.backend.tuning.descent_rows, self.flat.only(trees)
            self.backend.launch(leaves_kernel(tile), n_items, rows, some, found, lanes=tile)
            out[:, which] = found

        self._over_rows(runner, X, in_bag, len(trees), store, label)
        return out

    def predict(self, runner: Runner, X: Array, bags: Bags | None = None) -> Array:
        """Return (rows, outputs) means over the trees; with ``bags``, out of bag, or else NaN."""
        means = self._means(runner, X, bags, 1.0)
        if bool(self.backend.xp.any(self.backend.xp.isinf(means))):  # leaves near the largest float
            means = self._means(runner, X, bags, 2.0**-40)
        return means

    def _means(self, runner: Runner, X: Array, bags: Bags | None, scale: float) -> Array:
        backend, n = self.backend, X.shape[0]
        totals = backend.zeros((n, self.n_outputs + 1))
        if bags is None and n <= _FEW_ROWS and not issparse(X):
            flat = backend.xp.reshape(backend.to_float64(X), (-1,))
            backend.launch(add_for_one_row, n, flat, X.shape[1], self.flat, scale, totals)
        elif bags is None:
            self._add(runner, X, range(self.n_trees), None, scale, totals)
        else:
            device_bags, step = (
                bags.on(backend),
                backend.batch_size(n_bytes=(8 if bags.weights is None else 48) * n, large=True),
            )
            for first in range(0, self.n_trees, step):
                trees = range(first, min(first + step, self.n_trees))
                self._add(
                    runner, X, trees, device_bags.seen(trees.start, trees.stop), scale, totals
                )
        with np.errstate(invalid="ignore"):
            return totals[:, :-1] / (totals[:, -1:] * scale)

    def _add(
        self,
        runner: Runner,
        X: Array,
        trees: range,
        in_bag: Array | None,
        scale: float,
        totals: Array,
    ) -> None:
        def add(which: slice, n_items: int, rows: RowsToSend) -> None:
            tile, arguments = self.backend.tuning.descent_rows, (rows, self.flat.only(trees), scale)
            self.backend.launch(
                predictions_kernel(tile), n_items, *arguments, totals[which, :], lanes=tile
            )

        self._over_rows(runner, X, in_bag, len(trees), add, "rows" if in_bag is None else None)
