"""The statistics of numbered permutations, side by side."""

from dataclasses import replace
from itertools import islice

import numpy as np

from gpuresample._backend import Array
from gpuresample._statistics.base import BoundStatistic, Resampling, Statistic
from gpuresample._statistics.named import Member
from gpuresample._statistics.plan import Plan
from gpuresample._statistics.sample import Reading, Sample
from gpuresample._statistics.schemes import INDEPENDENT_ROWS
from gpuresample._statistics.sums.moments import BoundMoments

from .pooling import Pooling


class _Rematched(BoundStatistic):
    """A built-in of paired samples under new pairings, which no weights can express."""

    def __init__(self, statistic: Statistic, samples: list[Sample], resampling: Resampling) -> None:
        self._statistic, self._samples = statistic, [replace(one, stream=0) for one in samples]
        self._draws = [resampling.draws(one.stream) for one in samples]
        self._resampling = replace(
            resampling, plans=[Plan(INDEPENDENT_ROWS, samples[0].n)], traces=False
        )
        self._observed = observed = statistic.bind(self._samples, self._resampling)
        self.shape, self.labels, self.epsilon = observed.shape, observed.labels, observed.epsilon
        self.calls_user, cells = observed.calls_user, sum(one.size for one in samples)
        self._has_products = (
            isinstance(observed, BoundMoments)
            and statistic.reading is Reading.COLUMNS
            and observed.n_samples == len(samples)
            and not resampling.omits_nan
        )
        self.batch = resampling.backend.batch_size(cost=4 * cells, n_bytes=8 * cells)
        if not self._has_products:
            self.route, self.batch = "computed anew for each pairing", min(self.batch, 32)

    def replicates(self, start: int, stop: int) -> Array:
        backend = self._resampling.backend
        orders = [draws.indices(backend.arange(start, stop)) for draws in self._draws]
        if self._has_products and isinstance(self._observed, BoundMoments):
            return self._observed.rematched(orders)
        pairings = (
            [
                replace(one, values=one.take(own))
                for one, own in zip(self._samples, rows, strict=True)
            ]
            for rows in zip(*map(backend.to_host, orders), strict=True)
        )
        estimates = [self._statistic.bind(own, self._resampling).estimate for own in pairings]
        return backend.xp.concat(estimates, axis=1)


class Permuted(BoundStatistic):
    """One call's statistics. It gets all their samples in one list, so that they can be moved."""

    def __init__(
        self,
        members: list[Member],
        poolings: list[Pooling],
        is_pairings: bool,
        samples: list[Sample],
        resampling: Resampling,
    ) -> None:
        self.bound, self.resampling, self._parts, rest = self, resampling, [], iter(samples)
        for member, pooling in zip(members, poolings, strict=True):
            own, statistic = list(islice(rest, len(pooling.samples))), pooling.statistic
            plans = replace(
                resampling, plans=list(pooling.plans), traces=resampling.traces and not is_pairings
            )
            with member.explaining():
                is_gathered = not is_pairings or statistic.gathers_rows
                self._parts.append(
                    statistic.bind(own, plans) if is_gathered else _Rematched(statistic, own, plans)
                )
                if is_pairings and self._parts[-1].calls_user:
                    self._parts[-1].route = "called as it is, since pairings are not traced"
        self.samples = samples
        first, parts = self._parts[0], self._parts
        self.shape, self.labels, self.route = first.shape, first.labels, first.route
        if members[0].name is not None:
            self.labels = [
                x
                for member, part in zip(members, parts, strict=True)
                for x in member.labels(part.shape, part.labels)
            ]
            self.shape = (len(self.labels),)
            self.route = "; ".join(
                f"{x.name}: {part.route}" for x, part in zip(members, parts, strict=True)
            )
        self.batch, self.epsilon = (
            min(part.batch for part in parts),
            max(part.epsilon for part in parts),
        )
        self.calls_user = any(part.calls_user for part in parts)

    def ranked_alike(self, start: int, stop: int) -> Array:
        own = self._parts[0].ranked_alike if len(self._parts) == 1 else self.replicates
        with np.errstate(all="ignore"):
            return own(start, stop)

    def replicates(self, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            values = [part.replicates(start, stop) for part in self._parts]
        return values[0] if len(values) == 1 else self.resampling.backend.xp.concat(values)
