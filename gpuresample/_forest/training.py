"""A checked fit, and where its trees grow: in this process, or on a cluster's workers."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib

from gpuresample._backend import Array, choose_backend, host, on_host, worker_device
from gpuresample._runtime import ClusterWorkers, Progress, Runner, has_cluster, shared_work

from .bags.bags import Bags
from .grow.binning import Binned, bin_features
from .grow.grower import Grower, Limits
from .inputs.columns import split_as_sets
from .inputs.matrix_checks import checked_on_device
from .inputs.targets import Targets
from .trees import Collector


def fit_needs(X: Array, limits: Limits, n_trees: int) -> tuple[float, float]:
    """Return the rough cost and bytes of a fit."""
    n_tried = X.size * limits.max_features / X.shape[1]  # a sparse matrix's size counts its cells
    return 100.0 * n_tried * n_trees, 16 * X.size + 400 * X.shape[0]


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

    @property
    def _data_key(self) -> Any:
        return self.fitted["_checksum"], self._sets, self.runner.backend

    def binned(self) -> Binned:
        shared, key = shared_work.get(), self._data_key
        if shared is None:
            return bin_features(self.X, self._sets, self.runner)
        if shared.get("binned_key") != key:
            shared.pop("forest", None)
            shared |= {"binned": bin_features(self.X, self._sets, self.runner), "binned_key": key}
        return shared["binned"]

    def grow(self, forest: Collector, device: str | None) -> None:
        """Add the trees that the forest still lacks."""
        parts, shared = (self.targets, self.bags, self.limits), shared_work.get()
        if not has_cluster():
            grower = Grower(self.binned(), *parts)
            # In a search, the last forest may be the start of this one.
            key, last = (joblib.hash(parts), shared.pop("forest", None)) if shared else (None, None)
            if last and last[0] == key and not forest.n_trees and last[1].n_trees <= self.n_trees:
                forest.add(0, *last[1:])
            grower.grow(self.runner, range(forest.n_trees, self.n_trees), forest.add)
            if shared:
                shared["forest"] = key, forest.trees(), forest.facts()
            return
        trees = range(forest.n_trees, self.n_trees)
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
        backend = choose_backend(device, host, *fit_needs(X, limits, n_trees))
        self._runner = Runner(backend, 1)
        with backend.activate():
            binned = bin_features(checked_on_device(X, self._runner), categorical, self._runner)
            self._grower = Grower(binned, targets, bags, limits)

    def grow(self, start: int, stop: int) -> list[Any]:
        batches: list[Any] = []
        with self._runner.backend.activate():
            self._grower.grow(
                self._runner,
                range(start, stop),
                lambda first, trees, facts: batches.append((first, trees.on(host), facts)),
            )
        return batches
