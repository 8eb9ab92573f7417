"""What every exact route is given, and how it hands over its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from gpuresample._backend import Array, Rows, ceil_div
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import TYPICAL_ROWS
from gpuresample._linalg.features import Features, Magnify, Step, width_after
from gpuresample._runtime import Runner

from ..folds import Folds

#: A multiply-add in a matrix product, as a share of the cost of a draw.
PRODUCT_COST = 0.02
# The exponent of two below which a column's low powers may underflow.
_TINY = -100
MISSING_CLASS = (
    "Some training set lacks a class, which its model then never predicts. Use stratified folds."
)


@dataclass(frozen=True)
class Dataset:
    """Checked data on the device where the routes run."""

    runner: Runner
    X: Array
    #: (n, targets) floats, or (n, 1) class codes.
    y: Array
    #: The sorted labels; None for regression.
    classes: np.ndarray | None = None
    #: (n, 1) weights for fitting.
    weights: Array | None = None
    #: Whether the user's y has a second axis.
    has_columns: bool = False

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def is_one_dimensional(self, estimator: Any) -> bool:
        """Tell whether a scikit-learn regressor would predict a vector; Ridge flattens a column."""
        return self.y.shape[1] == 1 and (not self.has_columns or hasattr(estimator, "alpha"))

    @cached_property
    def magnification(self) -> Magnify | None:
        """What would bring the columns near 1, if some are so small that their squares vanish."""
        backend = self.runner.backend
        sample = backend.to_host(self.X[:: ceil_div(self.X.shape[0], TYPICAL_ROWS), :])
        if sample.dtype != np.float64:
            return None
        exponents = np.frexp(np.abs(sample).max(axis=0))[1]
        return (
            Magnify(tuple(np.minimum(-exponents, 1000).tolist()))
            if exponents.min() < _TINY
            else None
        )

    def features(self, steps: tuple[Step, ...], rows: Rows) -> Features:
        return Features(self.runner, self.X, steps, rows)


@dataclass(frozen=True)
class Candidate:
    """A model that a route can fit."""

    route: type["Route"]
    steps: tuple[Step, ...]
    #: The penalty (alpha, or 1 / C), or the number of neighbours.
    strength: float
    intercept: bool = False
    weigh_by_distance: bool = False

    def width(self, data: Dataset) -> int:
        return width_after(self.steps, data.X.shape[1])


class PredictionConsumer(Protocol):
    """Takes (candidates, rows, outputs) predictions: values, or a class's logit or probability."""

    #: Whether it calls ``predict`` on training rows too, which no leave-one-out shortcut serves.
    needs_models: bool

    def put_fold(self, candidates: slice, fold: int, predict: Callable[[Rows], Array]) -> None: ...

    def put_rows(
        self, candidates: slice, rows: range, predictions: Array, leverage: Array | None = None
    ) -> None:
        """Take leave-one-out predictions. Those that are NaN follow through `put_fold`."""

    def fail(self, fold: int, reason: str) -> None: ...

    def warn(self, message: str, category: type[Warning]) -> None: ...


class Route(ABC):
    """Fits candidates that share their work, sorted by width and then strength."""

    name: ClassVar[str]
    #: Whether a classifier's outputs are logits, not probabilities.
    gives_logits: ClassVar[bool] = False

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        self.data, self.folds, self.candidates = data, folds, candidates
        self.backend = data.runner.backend
        self.strengths = np.array([candidate.strength for candidate in candidates], float)
        #: The last candidate's, whose features include all the others'.
        self.steps, self.width = candidates[-1].steps, candidates[-1].width(data)
        self.backend.require_memory(
            self._working_bytes(),
            f"A model of {self.width:,} features",
            "Lower the polynomial's degree, or use fewer columns.",
        )

    @classmethod
    def prepared(cls, candidate: Candidate, data: Dataset) -> Candidate:
        """Return the same model in a form that suits these data."""
        return candidate

    @classmethod
    def family(cls, candidate: Candidate, data: Dataset, folds: Folds) -> Hashable:
        """Return what candidates must have in common to share their work."""
        return candidate.steps, candidate.intercept, candidate.weigh_by_distance

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Give BLAS the threads that suit the model, and let undefined values pass in silence."""
        with (
            self.data.runner.linear_algebra(min(self.width, self.folds.n)),
            np.errstate(all="ignore"),
        ):
            yield

    @abstractmethod
    def _working_bytes(self) -> int: ...

    @abstractmethod
    def run(self, consumer: PredictionConsumer) -> None: ...

    def fitted(self, estimator: Any, X: Any, consumer: PredictionConsumer) -> Any:
        """Return the only candidate's estimator fitted to all rows; None if its own fit will do."""
        return None


def group_into_routes(
    candidates: dict[int, Candidate], data: Dataset, folds: Folds
) -> list[tuple[list[int], Route]]:
    """Return routes, each with the numbers of its candidates."""
    candidates = {i: one.route.prepared(one, data) for i, one in candidates.items()}
    families: dict[Hashable, list[int]] = {}
    for number in sorted(
        candidates, key=lambda i: (candidates[i].width(data), candidates[i].strength)
    ):
        candidate = candidates[number]
        key = candidate.route, candidate.route.family(candidate, data, folds)
        families.setdefault(key, []).append(number)
    return [
        (numbers, candidates[numbers[0]].route(data, folds, [candidates[i] for i in numbers]))
        for numbers in families.values()
    ]
