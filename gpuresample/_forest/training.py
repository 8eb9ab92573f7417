"""A checked fit, and where its trees grow: in this process, or on a cluster's workers."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuresample._backend import Array, choose_backend, host, move, on_host, worker_device
from gpuresample._runtime import ClusterWorkers, Progress, Runner, has_cluster

from .bags.bags import Bags
from .grow.binning import Binned
from .grow.grower import Grower, Limits
from .inputs.columns import split_as_sets
from .inputs.targets import Targets
from .trees import Collector


def fit_needs(shape: tuple[int, int], limits: Limits, n_trees: int) -> tuple[float, float]:
    """Return the rough cost and bytes of a fit."""
    return 100.0 * shape[0] * limits.max_features * n_trees, shape[0] * (16 * shape[1] + 400)


@dataclass(frozen=True)
class Training:
    n_trees: int
    X: Array
    targets: Targets
    bags: Bags
    limits: Limits
    runner: Runner
    #: The attributes that are known before the trees are.
    fitted: dict[str, Any]

    @property
    def _sets(self) -> list[int]:
        return split_as_sets(self.fitted["_categories"], self.fitted["_ordinal"])

    def binned(self) -> Binned:
        return Binned(self.X, self._sets, self.runner)

    def grow(self, forest: Collector, device: str | None) -> None:
        """Add the trees that the forest still lacks."""
        trees, parts = range(forest.n_trees, self.n_trees), (self.targets, self.bags, self.limits)
        if not has_cluster():
            Grower(self.binned(), *parts).grow(self.runner, trees, forest.add)
            return
        device, categorical = (
            worker_device(device, self.runner.backend),
            self._sets,
        )
        build = partial(_Worker, device, len(trees), on_host(self.X), categorical, *parts)
        progress = Progress(len(trees), "trees", self.runner.progress)
        with closing(ClusterWorkers(build)) as workers:
            for _, batches in workers.spans(_Worker.grow, trees, 1, progress):
                for batch in batches:
                    forest.add(*batch)


class _Worker:
    def __init__(
        self,
        device: str | None,
        n_trees: int,
        X: Array,
        categorical: list[int],
        targets: Targets,
        bags: Bags,
        limits: Limits,
    ) -> None:
        backend = choose_backend(device, host, *fit_needs(X.shape, limits, n_trees))
        self._runner = Runner(backend, 1)
        with backend.activate():
            binned = Binned(move(X, backend), categorical, self._runner)
            self._grower = Grower(binned, targets, bags, limits)

    def grow(self, start: int, stop: int) -> list[Any]:
        batches: list[Any] = []
        with self._runner.backend.activate():
            self._grower.grow(
                self._runner,
                range(start, stop),
                lambda first, trees, importances: batches.append(
                    (first, trees.on(host), importances)
                ),
            )
        return batches
