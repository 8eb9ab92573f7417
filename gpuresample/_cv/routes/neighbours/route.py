"""The route of KNeighborsClassifier and KNeighborsRegressor: one search serves every k."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from gpuresample._backend import Array, Rows
from gpuresample._backend.kernel import Team, f64, i64, solo_kernel, sqrt
from gpuresample._inputs.arrays import spaced_rows
from gpuresample._linalg.blocks import split
from gpuresample._linalg.features import Scale, Step

from ...folds import Folds
from ...pipelines import final_step
from ..base import MISSING_CLASS, Candidate, Dataset, NoRouteError, PredictionConsumer, Route
from ..parameters import unsupported
from .heaps import Neighbours
from .kd_tree import suits_tree
from .search import NeighbourSearch

_VOTE_BYTES = 8 << 20
_TREES_TOGETHER = 4


@solo_kernel()
def _vote(
    item: int,
    team: Team,
    found: Neighbours,
    targets: Array,
    sizes: Array,
    by_distance: int,
    n_classes: int,
    out: Array,
) -> None:
    """Average one query's targets, or classes, over its nearest k for each k in ``sizes``."""
    votes = out[sizes.shape[0] - 1][item]  # which the last candidate then scales in place
    for column in range(votes.shape[0]):
        votes[column] = 0.0
    total = 0.0
    for place in range(sizes.shape[0]):
        for rank in range(sizes[place - 1] if place > 0 else 0, sizes[place]):
            weight = 1.0
            if by_distance:
                distance = found.distances[item, rank]
                # As in scikit-learn, neighbours at distance zero share all the weight.
                weight = f64(distance == 0) if found.distances[item, 0] == 0 else 1 / sqrt(distance)
            total += weight
            target = targets[found.positions[item, rank]]
            if n_classes > 0:
                votes[i64(target[0])] += weight
            else:
                for column in range(votes.shape[0]):
                    votes[column] += weight * target[column]
        for column in range(votes.shape[0]):
            out[place, item, column] = votes[column] / total


class NeighboursRoute(Route):
    name = "nearest neighbours"
    estimators: ClassVar = {
        kind: {"n_neighbors", "weights", "metric", "p", "algorithm", "leaf_size", "n_jobs"}
        for kind in (KNeighborsClassifier, KNeighborsRegressor)
    }
    own_scores: ClassVar = {KNeighborsClassifier: "accuracy"}

    @classmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        if model.metric not in ("minkowski", "euclidean", "l2"):
            raise unsupported(model, "metric")
        if model.metric == "minkowski" and model.p != 2:
            raise unsupported(model, "p")
        if callable(model.weights):
            raise unsupported(model, "weights")
        if model.n_neighbors is None:
            raise unsupported(model, "n_neighbors")
        return Candidate(cls, steps, model.n_neighbors, options=model.weights or "uniform")

    @classmethod
    def products_per_cell(cls, n: int, width: int, n_fits: int) -> float:
        return n

    @classmethod
    def require_feasible(
        cls, candidate: Candidate, data: Dataset, folds: Folds, *, is_alone: bool
    ) -> None:
        # In a search it then fails by itself, and spares the others. Alone, `run` refuses it.
        if not is_alone and candidate.strength > folds.smallest_train:
            raise NoRouteError("more neighbours than training rows")

    def run(self, consumer: PredictionConsumer) -> None:
        data, folds, everyone = self.data, self.folds, slice(0, len(self.candidates))
        if self.strengths[-1] > folds.smallest_train:
            raise ValueError(
                f"`n_neighbors` is {self.strengths[-1]:.0f}, but a training set has only "
                f"{folds.smallest_train} rows. Lower it, or use more folds."
            )
        codes = self.backend.to_host(data.y)[:, 0] if data.n_classes else None
        is_scaled = any(isinstance(step, Scale) for step in self.steps)
        if folds.is_leave_one_out and not is_scaled and not consumer.needs_models:
            rows = range(folds.n)
            if codes is not None and np.bincount(codes).min() == 1:
                consumer.warn(MISSING_CLASS, RuntimeWarning)
            search = NeighbourSearch(data.features(self.steps, rows), rows)
            cells = len(self.candidates) * (data.n_classes or data.y.shape[1]) + self.strengths[-1]
            step = max(
                self.backend.batch_size(cost=1, n_bytes=32 * cells),
                int(_VOTE_BYTES / (8 * cells)),
                512,
            )
            for some in split(rows, step):
                assert isinstance(some, range)
                consumer.put_rows(
                    everyone, some, self._predict(search, data.y, some, skip_self=True)
                )
            return
        # A tree is built on one thread, but is small, so several are built at a time.
        together = _TREES_TOGETHER if suits_tree(folds.smallest_train, self.width) else 1
        for some in split(range(len(folds)), together):
            self._run_folds(list(some), codes, consumer)

    def _run_folds(
        self, numbers: list[int], codes: np.ndarray | None, consumer: PredictionConsumer
    ) -> None:
        data, trains = self.data, [self.folds.train(fold) for fold in numbers]
        searches = data.runner.map(
            lambda train: NeighbourSearch(data.features(self.steps, train), train), trains
        )
        for fold, train, search in zip(numbers, trains, searches, strict=True):
            if codes is not None and not np.bincount(codes[train], minlength=data.n_classes).all():
                consumer.warn(MISSING_CLASS, RuntimeWarning)
            predict = partial(self._predict, search, self.backend.take_rows(data.y, train))
            consumer.put_fold(slice(0, len(self.candidates)), fold, predict)

    def fitted(self, estimator: Any, X: Any, consumer: PredictionConsumer) -> Any:
        rows = spaced_rows(range(self.folds.n), 256)
        sample = self.backend.to_host(self.data.features(self.steps, range(self.folds.n))(rows))
        low, centre, high = np.percentile(sample, [25, 50, 75], axis=0)
        final = final_step(estimator)
        # scikit-learn's brute force expands the squares, and so loses neighbours to an offset.
        if np.abs(centre).max() > 1e4 * (high - low).max() and final.algorithm in ("auto", "brute"):
            final.set_params(algorithm="ball_tree")
        return None

    def _predict(
        self, search: NeighbourSearch, targets: Array, rows: Rows, skip_self: bool = False
    ) -> Array:
        backend, n_classes = self.backend, self.data.n_classes
        found = search.find(rows, int(self.strengths[-1]), skip_self=skip_self)
        sizes, by_distance = (
            self.strengths.astype(np.int64),
            self.candidates[0].options == "distance",
        )
        out = backend.empty((len(self.candidates), len(rows), n_classes or targets.shape[1]))
        arguments = backend.to_float64(targets), backend.from_host(sizes), by_distance, n_classes
        backend.launch(_vote, len(rows), found, *arguments, out)
        return out
