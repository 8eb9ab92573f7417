"""`proximity`: the share of trees in which two rows land in one leaf."""

from typing import Any

import numpy as np
import scipy.sparse

from gpuresample._backend import Array, ceil_div, finishes_on_cpu, takes_tensors
from gpuresample._backend.kernel import Team, bit_count, f64, i64, solo_kernel, u64
from gpuresample._heap import is_nearer, replace_farthest
from gpuresample._inputs.options import flag, whole_number

from ..base import Where
from .leaf_index import LeafIndex, LeafLists
from .meetings import RowBatch, count_meetings, over_rows, row_cost_of
from .models import Model
from .on_device import ForestOnDevice, on_device

_WORD = 32


def _share(row: int, other: int, count: int, n_trees: int, oob_bits: Array) -> float:
    """Divide by all trees or, if there are bits, by those in which both rows are out of bag."""
    chances = n_trees if oob_bits.shape[1] == 0 else 0
    for word in range(oob_bits.shape[1]):
        chances += bit_count(oob_bits[u64(row), word] & oob_bits[u64(other), word])
    return f64(count) / f64(chances)


@solo_kernel()
def _write_proximities(
    item: int,
    team: Team,
    batch: RowBatch,
    lists: LeafLists,
    oob_bits: Array,
    out: Array,
) -> None:
    """Write each row's proximities to the rows that it meets. The others stay zero."""
    counts = batch.counts[item]
    met = batch.met[item]
    for row in range(batch.start + item, batch.stop, batch.counts.shape[0]):
        for place in range(count_meetings(row, lists, counts, met)):
            other = i64(met[u64(place)])
            share = _share(row, other, counts[u64(other)], i64(lists.leaves.shape[0]), oob_bits)
            out[row - batch.start, u64(other)] = share
            counts[u64(other)] = np.int32(0)
        if batch.are_listed:
            out[row - batch.start, row] = 1.0


@solo_kernel()
def _keep_closest(
    item: int,
    team: Team,
    batch: RowBatch,
    lists: LeafLists,
    oob_bits: Array,
    shares: Array,
    closest: Array,
) -> None:
    """Keep each row's closest in a heap by 2 - share, and then turn that into the share."""
    counts = batch.counts[item]
    met = batch.met[item]
    n_trees = i64(lists.leaves.shape[0])
    for row in range(batch.start + item, batch.stop, batch.counts.shape[0]):
        heap = shares[row - batch.start]
        rows = closest[row - batch.start]
        for slot in range(heap.shape[0]):
            heap[slot] = 2.0
            rows[slot] = -1
        own = row if batch.are_listed else -2
        if batch.are_listed:
            replace_farthest(0.0, row, i64(heap.shape[0]), heap, rows)
        n_met = count_meetings(row, lists, counts, met)
        for place in range(n_met):
            other = i64(met[u64(place)])
            distance = 2 - _share(row, other, counts[u64(other)], n_trees, oob_bits)
            if is_nearer(distance, other, heap[0], rows[0]) and other != own:
                replace_farthest(distance, other, i64(heap.shape[0]), heap, rows)
        for slot in range(heap.shape[0]):
            heap[slot] = f64(rows[slot] == own)
            if rows[slot] >= 0 and rows[slot] != own:
                heap[slot] = _share(row, rows[slot], counts[rows[slot]], n_trees, oob_bits)
        for place in range(n_met):
            counts[u64(met[u64(place)])] = np.int32(0)


def _oob_leaves_and_bits(loaded: ForestOnDevice) -> tuple[Array, Array]:
    """Return the leaves, and (rows, words) with a bit for each tree that a row is out of bag in."""
    backend, xp, n_trees = loaded.backend, loaded.backend.xp, loaded.trees.n_trees
    leaves = xp.concat([loaded.oob_leaves(trees) for trees in loaded.batches(16, None)])
    bits = backend.zeros((ceil_div(n_trees, _WORD), loaded.n), "int64")
    for bit in range(min(_WORD, n_trees)):
        flags = xp.astype(leaves[bit::_WORD, :] >= 0, xp.int64)
        bits[: flags.shape[0], :] |= flags << bit
    return leaves, backend.contiguous(bits.mT)


@takes_tensors
@finishes_on_cpu
def proximity(
    forest: Any,
    X: Any,
    Y: Any = None,
    *,
    oob: bool = False,
    top_k: int | None = None,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Return the share of trees in which each two rows land in the same leaf.

    Parameters
    ----------
    forest, X
        A fitted forest, alone or in a pipeline or search, and any rows.
    Y : optional
        Other rows to compare those of X with, such as the training rows. By default X itself.
    oob : bool
        Count only the trees in which both rows are out of bag, and give 0 if there is none. X
        must then be the training data.
    top_k : int, optional
        Keep only each row's k largest shares. Of equal ones, its own comes first, and then that of
        the lower row number.
    device, n_jobs, progress : optional
        By default the forest's.

    Returns
    -------
    (rows of X, rows of Y) array; with ``top_k``, a `scipy.sparse.csr_array` on the host

    Examples
    --------
    >>> X = np.array([[0.0], [0.1], [5.0], [5.1]])
    >>> forest = gr.RandomForestClassifier(bootstrap=False).fit(X, [0, 0, 1, 1])
    >>> gr.proximity(forest, X)[0]
    array([1., 1., 0., 0.])
    """
    model, is_oob = Model(forest), flag(oob, "oob")
    if is_oob and Y is not None:
        raise ValueError("`oob=True` compares the training rows with each other. Omit `Y`.")
    rows = model.training_rows(X, None) if is_oob else model.rows(X)
    with on_device(model.forest, rows, Where(device, n_jobs, progress)) as loaded:
        backend, listed = loaded.backend, loaded
        if Y is not None:
            listed = ForestOnDevice(
                model.forest, model.rows(Y), Where(backend.name, n_jobs, progress)
            )
        n, m = loaded.n, listed.n
        if top_k is None:
            hint = "Pass `top_k` for each row's nearest neighbours, as a sparse matrix."
            for holder in {backend, loaded.home}:
                holder.require_memory(8 * n * m, f"A {n:,} x {m:,} matrix of proximities", hint)
        else:
            top_k = min(whole_number(top_k, "top_k", 1), m)
            backend.require_memory(40 * n * top_k, "The sparse matrix", "Lower `top_k`.")
        if is_oob:
            loaded.require_bagging()
            loaded.require_training_rows()
            leaves, bits = _oob_leaves_and_bits(loaded)
        else:
            leaves, bits = listed.leaves(), backend.zeros((1, 0), "int64")
        index = LeafIndex(leaves, loaded.trees, loaded.runner)
        if top_k is None:
            kernel, outputs = _write_proximities, [backend.zeros((n, m))]
        else:
            kernel = _keep_closest
            outputs = [backend.empty((n, top_k)), backend.empty((n, top_k), "int64")]
        over_rows(
            kernel,
            index,
            loaded.runner,
            row_cost_of(index),
            lambda start, stop: (bits, *(out[start:stop, :] for out in outputs)),
            None if Y is None else loaded.leaves(),
        )
        if top_k is None:
            return loaded.deliver(outputs[0])
        shares, rows = map(backend.to_host, outputs)
    is_kept = rows >= 0
    starts = np.cumulative_sum(is_kept.sum(axis=1), include_initial=True)
    matrix = scipy.sparse.csr_array((shares[is_kept], rows[is_kept], starts), shape=(n, m))
    matrix.sort_indices()
    return matrix
