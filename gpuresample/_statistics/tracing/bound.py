"""A traced function, computed by the built-ins' routes and checked against the function itself."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np

from gpuresample._backend import Array, home_of, move
from gpuresample._runtime import checkpoint

from ..base import BoundStatistic, Resampling
from ..quantiles.order_statistics import quantile
from ..sample import Sample
from ..sums.delta import side_by_side
from ..sums.table import TermTable
from ..sums.totals import resampled_totals, weights_batch
from .scalars import Leaf, Scalar, Untraceable, in_order, value_of

# A total below this share of its terms has lost five digits, so the function itself is called.
_CANCELLATION = 1e-5
_CHECKED_RESAMPLES = 3


def _place(values: np.ndarray, known: list[np.ndarray]) -> int:
    """Return where these values are in a list, to which they are added if they are new."""
    for place, other in enumerate(known):
        if other is values:
            return place
    known.append(values)
    return len(known) - 1


class _Leaves:
    """One stream's sums and quantiles. Each method gives (resamples, columns) for each leaf."""

    def __init__(self, stream: int, nodes: list[Scalar], resampling: Resampling) -> None:
        self._stream, self._plan, self._backend = (
            stream,
            resampling.plans[stream],
            resampling.backend,
        )
        backend, plan = self._backend, self._plan
        summed: list[np.ndarray] = [np.ones((plan.n, 1))] * plan.can_be_empty
        ordered: list[np.ndarray] = []
        self._counts, self._sums, self._quantiles = [], {}, []
        by_values: dict[int, dict[int, Any]] = defaultdict(dict)
        for node in nodes:
            leaf = cast(Leaf, node.operation)
            if leaf.values is None:
                self._counts.append(id(node))
            elif leaf.level is None:
                self._sums[id(node)] = _place(leaf.values, summed)
            else:
                by_values[_place(leaf.values, ordered)][id(node)] = leaf.level
        for place, levels in by_values.items():
            own = replace(resampling, omits_nan=bool(np.isnan(ordered[place]).any()))
            sample = Sample(ordered[place], "what it takes a quantile of", stream=stream)
            self._quantiles.append(
                (list(levels), quantile(list(levels.values())).bind([sample], own))
            )
        self.n_sums, self.n_quantiles = len(summed), sum(map(len, by_values.values()))
        self.batches = [bound.batch for _, bound in self._quantiles]
        self.subsets_batch = min(self.batches, default=backend.batch_size(cost=plan.n))
        self._widths = [values.shape[1] for values in summed]
        if summed:
            self._table = TermTable(
                resampling.runner,
                (plan.n, sum(self._widths)),
                lambda start, stop: (backend.from_host(values[start:stop]) for values in summed),
                plan.clusters,
            )
            self._totals, batch = resampled_totals(self._table, resampling.draws(stream))
            self.batches.append(batch)
            self.subsets_batch = min(self.subsets_batch, weights_batch(self._table))

    def _named(
        self, count: Array, totals: Callable[[], Array], of_bound: Callable[[BoundStatistic], Array]
    ) -> dict[int, Array]:
        xp, known = self._backend.xp, dict.fromkeys(self._counts, count)
        if self._widths:
            sums = side_by_side(totals().mT, self._widths)
            if self._plan.can_be_empty:
                sums = [xp.where(sums[0] > 0, one, np.nan) for one in sums]
            known |= {key: sums[place] for key, place in self._sums.items()}
        for keys, bound in self._quantiles:
            values = of_bound(bound).mT
            known |= zip(
                keys, side_by_side(values, [values.shape[1] // len(keys)] * len(keys)), strict=True
            )
        return known

    def whole(self) -> dict[int, Array]:
        count = self._backend.zeros((1, 1)) + self._plan.n
        return self._named(count, lambda: self._table.total().mT, lambda bound: bound.estimate)

    def replicates(self, start: int, stop: int) -> dict[int, Array]:
        count = self._backend.zeros((1, 1)) + self._plan.n_drawn
        return self._named(
            count, lambda: self._totals(start, stop), lambda b: b.replicates(start, stop)
        )

    def on_subsets(self, is_kept: Array) -> dict[int, Array]:
        weights = self._backend.to_float64(is_kept)
        count = self._backend.xp.sum(weights, axis=1, keepdims=True)
        return self._named(
            count,
            lambda: self._table.weighted(weights),
            lambda b: b.on_subsets(self._stream, is_kept),
        )


class BoundTraced(BoundStatistic):
    """The ``plain`` route sets its interval, and gives any value that sums cannot."""

    def __init__(
        self,
        outputs: list[Scalar],
        reads_length: bool,
        plain: BoundStatistic,
        resampling: Resampling,
    ) -> None:
        self._outputs, self._reads_length, self._plain = outputs, reads_length, plain
        self._backend, self._home, self._lock = (
            resampling.backend,
            home_of([plain.estimate]),
            threading.Lock(),
        )
        self.shape, self.labels, self.epsilon = plain.shape, plain.labels, plain.epsilon
        self.streams, self.default_method = plain.streams, plain.default_method
        self.estimate = move(plain.estimate, self._backend)
        nodes, by_stream = list(in_order(outputs)), defaultdict(list)
        self._steps = [node for node in nodes if not isinstance(node.operation, Leaf)]
        for node in nodes:
            if isinstance(node.operation, Leaf):
                by_stream[node.operation.stream].append(node)
        self._constants = {
            id(x): self._backend.from_host(value_of(x).astype(np.float64).reshape(1, -1))
            for node in self._steps
            for x in node.operands
            if not isinstance(x, Scalar)
        }
        self._width, rest = divmod(self.estimate.shape[0], max(len(outputs), 1))
        if rest or not by_stream or {len(node.value) for node in nodes} - {1, self._width}:
            raise Untraceable("its value is no function of each column's sums and quantiles")
        self._leaves = {k: _Leaves(k, own, resampling) for k, own in by_stream.items()}
        leaves = self._leaves.values()
        fitting = self._backend.batch_size(n_bytes=8 * len(nodes) * self._width, large=True)
        self.batch = min([fitting, *(batch for own in leaves for batch in own.batches)])
        counts = {
            "sum": sum(own.n_sums for own in leaves),
            "quantile": sum(own.n_quantiles for own in leaves),
        }
        self.route = "traced: " + " and ".join(
            f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items() if n
        )

    def require_agreement(self, samples: list[Sample], resampling: Resampling) -> None:
        """Compare with the function itself, which shows randomness and hidden state too."""
        count, to_host = min(_CHECKED_RESAMPLES, resampling.n_resamples), self._backend.to_host
        found = [self._evaluate(self._of_replicates(0, count), count)]
        with self._home.activate():
            real = [self._home.to_host(self._plain.replicates(0, count))]
        if resampling.plans[0].observed_rows is None:  # else the first replicate is the estimate
            found.append(self._evaluate([own.whole() for own in self._leaves.values()], 1))
            real.append(to_host(self.estimate))
        values, is_doubtful = (
            np.hstack(list(map(to_host, part))) for part in zip(*found, strict=True)
        )
        values, truth = values[:, ~is_doubtful], np.hstack(real)[:, ~is_doubtful]
        if is_doubtful.all():
            raise Untraceable("its sums cancel, or its value is not finite")
        epsilon = max(self.epsilon, *(sample.epsilon for sample in samples))
        slack = 1e3 * epsilon * np.abs(values) + epsilon**0.4 * np.ptp(
            values, axis=1, keepdims=True
        )
        if not (np.abs(values - truth) <= slack).all():
            raise Untraceable(
                "its values differ from those of its trace, as a random function's do"
            )

    def _of_replicates(self, start: int, stop: int) -> list[dict[int, Array]]:
        with np.errstate(all="ignore"):
            return [own.replicates(start, stop) for own in self._leaves.values()]

    def _evaluate(self, leaves: list[dict[int, Array]], count: int) -> tuple[Array, Array]:
        """Return the outputs, and flags of the resamples for which they cannot be trusted."""
        backend, xp, known = (
            self._backend,
            self._backend.xp,
            reduce(dict.__or__, leaves, self._constants),
        )
        is_doubtful = backend.zeros(count, "bool")
        with np.errstate(all="ignore"):
            for node in self._steps:
                first, *rest = (known[id(x)] for x in node.operands)
                if node.operation == "total":
                    value, size = sum(rest, first), sum(map(xp.abs, rest), xp.abs(first))
                    is_doubtful |= xp.any(xp.abs(value) < _CANCELLATION * size, axis=1)
                else:
                    first = first != 0 if node.operation == "where" else first
                    value = backend.to_float64(getattr(xp, str(node.operation))(first, *rest))
                known[id(node)] = value
        values = xp.concat(
            [xp.broadcast_to(known[id(x)], (count, self._width)).mT for x in self._outputs]
        )
        return values, is_doubtful | ~xp.all(xp.isfinite(values), axis=0)

    def _mended(
        self, found: tuple[Array, Array], plain: Callable[[int, int], Array], batch: int
    ) -> Array:
        """Replace the doubtful values by ``plain(start, stop)``."""
        values, is_doubtful = found
        places, count = (
            self._backend.to_host(self._backend.xp.nonzero(is_doubtful)[0]),
            values.shape[1],
        )
        step = batch if 8 * len(places) > count else 1
        for start in np.unique(places // step * step).tolist():
            checkpoint()
            with self._lock, self._home.activate():  # a user's function runs one call at a time
                own = plain(start, min(start + step, count))
            values[:, start : start + own.shape[1]] = move(own, self._backend)
        return values

    def replicates(self, start: int, stop: int) -> Array:
        found = self._evaluate(self._of_replicates(start, stop), stop - start)
        return self._mended(
            found, lambda a, b: self._plain.replicates(start + a, start + b), self._plain.batch
        )

    def subsets_batch(self, stream: int) -> int:
        return (
            self._leaves[stream].subsets_batch
            if stream in self._leaves
            else self._plain.subsets_batch(stream)
        )

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        def plain(start: int, stop: int) -> Array:
            return self._plain.on_subsets(stream, move(is_kept[start:stop, :], self._home))

        with np.errstate(all="ignore"):
            leaves = [
                own.on_subsets(is_kept) if k == stream else own.whole()
                for k, own in self._leaves.items()
            ]
        values, is_doubtful = self._evaluate(leaves, is_kept.shape[0])
        return self._mended(
            (values, is_doubtful | self._reads_length), plain, self._plain.subsets_batch(stream)
        )

    def refuse_if_paired(self) -> None:
        self._plain.refuse_if_paired()
