"""Quantiles and trimmed means, from data that are sorted once.

One pass gives each resample's weight below an anchor, the estimate's own place. The
resample's quantile lies about the square root of n rows from there, and a kernel walks to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from gpuresample._backend import Array, plain_option
from gpuresample._inputs.arrays import as_float64, quantile_levels

from ..base import BoundByWeights, BoundStatistic, Resampling, Statistic
from ..sample import Sample, checked_range, present_cells
from ..schemes import Bayesian
from ..sums.table import TermTable
from ..sums.totals import weights_batch
from .ranks import Ranks
from .walks import SortedColumns, count_below, find_quantiles, find_trimmed_mean

# Beyond so many quantiles, the walk to each starts from the quantile before it.
_MAX_ANCHORS = 4
# With more anchors over all columns, one matrix product of float weights is quicker than bytes.
_FEW_TERMS = 6


@dataclass(repr=False)
class _OrderStatistic(Statistic):
    label: str
    levels: np.ndarray
    is_trimmed_mean: bool = False
    n_samples = 1

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        return _BoundOrder(self, samples[0], samples[0].stream, resampling)


class _BoundOrder(BoundByWeights):
    def __init__(
        self, statistic: _OrderStatistic, sample: Sample, stream: int, resampling: Resampling
    ) -> None:
        super().__init__(stream, resampling)
        backend, xp, plan = resampling.backend, resampling.backend.xp, self._plan
        n, width = plan.n, prod(sample.columns)
        backend.require_memory(
            48 * n * width, f"Sorting {n:,} x {width:,} values", "Pass fewer columns at a time."
        )
        values = xp.reshape(as_float64(sample.values, backend), (n, width))
        present = present_cells([sample], backend) if resampling.omits_nan else None
        finite = values if present is None else xp.where(present, values, 0.0)
        checked_range(finite, sample.name, backend)
        order, self._ordered = backend.sort_rows(backend.contiguous(values.mT))
        self._units = order
        if plan.clusters is not None:
            codes = plan.clusters.codes_on(backend)
            self._units = xp.reshape(xp.take(codes, xp.reshape(order, (-1,))), order.shape)

        self._is_trimmed_mean, levels = statistic.is_trimmed_mean, statistic.levels.ravel()
        self._given_order = np.argsort(np.argsort(levels))
        levels = np.r_[levels, 1 - levels] if self._is_trimmed_mean else np.sort(levels)
        sizes = np.full(width, n)
        if present is not None:
            sizes = backend.to_host(backend.reduce(xp.count_nonzero, present, 0))[0]
        # The last anchor lies past all values, so the weight below it is the resample's size.
        anchors = np.vstack([np.outer(levels[:_MAX_ANCHORS], sizes - 1), sizes]).astype(np.int64)
        self._levels, self._anchors = backend.from_host(levels), backend.from_host(anchors)
        self._table = self._rows_below(
            ranks := self._places(order), 1 if present is None else width
        )

        if not self._is_trimmed_mean:
            q, counts = np.broadcast_arrays(
                statistic.levels.reshape(-1, 1), self._independent(ranks, sizes)
            )
            self.ranks = Ranks(q.reshape(-1, 1), counts.reshape(-1, 1))
            self.default_method, self.beyond_sample = "binomial", self.ranks.beyond_sample
        self.takes_narrow_weights = self._table.n_terms <= _FEW_TERMS
        if self.takes_narrow_weights:
            by_anchor = backend.contiguous(self._table.rows(0, plan.n_units).mT)
            self._rows_by_anchor = xp.astype(by_anchor, xp.uint32)
        self._is_whole = True
        self.estimate = self._evaluate(self._weights(None))
        self._is_whole = not isinstance(plan.scheme, Bayesian)
        self.shape = (*statistic.levels.shape, *sample.columns)
        fitting = backend.batch_size(
            cost=self.estimate.size, n_bytes=24 * self.estimate.size, large=True
        )
        self.batch = min(weights_batch(self._table), fitting)
        self.labels = sample.column_names
        if statistic.levels.ndim and len(sample.columns) < 2:
            given = statistic.levels.tolist()
            names = sample.column_names or range(width)
            self.labels = list(product(given, names)) if sample.columns else given

    def _independent(self, ranks: Array, sizes: np.ndarray) -> np.ndarray:
        """Return the effective number of independent values, which clusters or blocks lower."""
        backend, plan, (n, width) = self._backend, self._plan, ranks.shape
        if plan.clusters is None:
            return np.maximum(np.round(sizes / (plan.block_length or 1) ** 0.5), 2).astype(int)
        # A cluster of equal values counts as one, and one as varied as the sample as all its rows.
        # The share of the ranks' variance that lies within clusters says where in between.
        count = plan.n_units
        sums = plan.clusters.sums(
            backend, width, lambda a, b: backend.to_float64(ranks[a:b, :]) / n - 0.5
        )
        between = (backend.to_host(sums) ** 2 / np.maximum(plan.clusters.sizes, 1)[:, None]).sum(
            axis=0
        )
        within = np.clip((n - 12 * between) / max(n - count, 1), 0, 1)
        return (
            np.round(count * np.maximum(sizes / count, 1) ** np.sqrt(within))
            .clip(2, sizes)
            .astype(int)
        )

    def _places(self, order: Array) -> Array:
        """Return each value's place in its column, as (rows, columns)."""
        backend, xp, (width, n) = self._backend, self._backend.xp, order.shape
        ranks = backend.empty(n * width, "int64")
        cells = xp.reshape(order * width + backend.arange(0, width)[:, None], (-1,))
        backend.put(ranks, cells, xp.tile(backend.arange(0, n), (width,)))
        return xp.reshape(ranks, (n, width))

    def _rows_below(self, ranks: Array, n_sizes: int) -> TermTable:
        """Count each unit's rows below each anchor. Columns without gaps share the last one."""
        backend, (n, width) = self._backend, ranks.shape

        def terms(start: int, stop: int) -> Iterator[Array]:
            for anchor in range(self._anchors.shape[0] - 1):
                yield backend.to_float64(ranks[start:stop, :] < self._anchors[anchor, :])
            yield backend.to_float64(ranks[start:stop, :n_sizes] < self._anchors[-1, :n_sizes])

        shape = n, self._anchors.size - width + n_sizes
        return TermTable(self._resampling.runner, shape, terms, self._plan.clusters)

    def _weights_below(self, weights: Array) -> Array:
        backend, (count, n) = self._backend, weights.shape
        if weights.dtype != backend.xp.uint8:
            return self._table.weighted(weights)
        below = backend.empty((self._table.n_terms, count))
        backend.launch(count_below, below.size, weights, self._rows_by_anchor, below, lanes=n // 16)
        return below

    def _evaluate(self, weights: Array) -> Array:
        backend, xp, count = self._backend, self._backend.xp, weights.shape[0]
        below, width = self._weights_below(weights), self._anchors.shape[1]
        if shared := self._anchors.size - self._table.n_terms:
            below = xp.concat([below, xp.broadcast_to(below[-1:, :], (shared, count))])
        out = backend.empty((len(self._given_order), width, count))
        backend.launch(
            find_trimmed_mean if self._is_trimmed_mean else find_quantiles,
            width * count,
            weights,
            SortedColumns(self._ordered, self._units, self._levels, self._anchors, self._is_whole),
            xp.reshape(below, (-1, width, count)),
            out,
            lanes=self._plan.n // 8,
        )
        if len(self._given_order) > 1:
            out = backend.take_rows(out, self._given_order)
        return xp.reshape(out, (-1, count))


def median() -> Statistic:
    """The median of one sample, column by column.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.median(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([4.5, 2. , 6. ])
    """
    return _OrderStatistic("median()", np.array(0.5))


def quantile(q: Any) -> Statistic:
    """Quantiles of one sample, column by column, by NumPy's default method.

    Parameters
    ----------
    q : float or sequence of floats
        From 0 to 1. Several share their draws, and come on the first axis.

    Examples
    --------
    >>> gr.bootstrap(np.arange(101), gr.stats.quantile([0.25, 0.9]), rng=0).statistic
    array([25., 90.])
    """
    levels = quantile_levels(q)
    return _OrderStatistic(f"quantile({levels.tolist()})", levels)


def trimmed_mean(proportion: float) -> Statistic:
    """The mean without this share of each tail, column by column, as `scipy.stats.trim_mean`.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.trimmed_mean(0.1), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([4.2, 2.6, 6.1])
    """
    proportion = plain_option(proportion)
    if not (isinstance(proportion, Real) and 0 <= float(proportion) < 0.5):
        raise ValueError(f"`proportion` must be at least 0 and below 0.5, not {proportion!r}.")
    return _OrderStatistic(f"trimmed_mean({proportion})", np.array(float(proportion)), True)
