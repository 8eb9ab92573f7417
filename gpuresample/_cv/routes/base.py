"""What every exact route is given, and how it hands over its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from gpuresample._backend import Array, Rows
from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.arrays import evenly_spaced
from gpuresample._linalg.features import Features, Magnify, Step, width_after
from gpuresample._runtime import Runner

from ..folds import Folds

# The exponent of two below which a column's low powers may underflow.
_TINY = -100
# BLAS starts no threads for so few features, and telling it not to would be much of the work.
_UNTHREADED_CELLS = 1000
MISSING_CLASS = (
    "Some training set lacks a class, which its model then never predicts. Use stratified folds."
)


class NoRouteError(Exception):
    """Why an estimator must be refitted fold by fold. A route may find that out as it runs."""

    #: Whether its own `fit` frees the GIL, so that the refits gain from threads.
    suits_threads = False


class FitError(Exception):
    """A training set admits no model."""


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

    @cached_property
    def magnification(self) -> Magnify | None:
        """What would bring the columns near 1, if some are so small that their squares vanish."""
        backend = self.runner.backend
        sample = backend.to_host(evenly_spaced(self.X))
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
    #: The penalty (alpha, or 1 / C), or the number of neighbours or of components.
    strength: float
    intercept: bool = False
    #: Whatever else the route needs to know.
    options: Hashable = None

    def width(self, data: Dataset) -> int:
        return width_after(self.steps, data.X.shape[1])


class PredictionConsumer(Protocol):
    """Takes (candidates, rows, outputs) predictions: values, or a class's logit or probability."""

    #: Whether it calls ``predict`` on training rows too, which no leave-one-out shortcut serves.
    needs_models: bool

    def put_fold(self, candidates: slice, fold: int, predict: Callable[[Rows], Array]) -> None: ...

    def put_rows(
        self,
        candidates: slice,
        rows: range,
        predictions: Array,
        leverage: Array | None = None,
        sums: Array | None = None,
    ) -> None:
        """Take leave-one-out predictions. Those that are NaN follow through `put_fold`.

        Least squares also has their leverages, and may have `leave_one_out.loss_sums` at hand.
        """

    def fail(self, fold: int, reason: str) -> None: ...

    def warn(self, message: str, category: type[Warning]) -> None: ...


class Route(ABC):
    """Fits candidates that share their work, sorted by width and then strength."""

    name: ClassVar[str]
    #: The estimators that it takes, each with the parameters that may differ from their defaults.
    estimators: ClassVar[dict[type, set[str]]]
    #: A transformer that must come just before the model, with the parameters that may differ.
    #: `candidate` then gets the two as a pair.
    reducer: ClassVar[tuple[type, set[str]] | None] = None
    #: The scorer's name for an estimator with a `score` of its own, and not a mixin's.
    own_scores: ClassVar[dict[Any, str]] = {}
    #: Its estimators' parameters whose rise makes a model more (1) or less (-1) flexible, beyond
    #: those that `scoring/results.py` knows.
    flexibility: ClassVar[dict[str, int]] = {}
    takes_sample_weight: ClassVar[bool] = False
    #: Whether a classifier's outputs are logits, not probabilities. A `decision_function` needs it.
    gives_logits: ClassVar[bool] = False

    def __init__(self, data: Dataset, folds: Folds, candidates: list[Candidate]) -> None:
        self.data, self.folds, self.candidates = data, folds, candidates
        self.backend = data.runner.backend
        self.strengths = np.array([candidate.strength for candidate in candidates], float)
        #: Those of the widest candidate, whose features include all the others'.
        self.steps, self.width = candidates[-1].steps, candidates[-1].width(data)
        self.backend.require_memory(
            self._working_bytes(),
            f"A model of {self.width:,} features",
            "Lower the polynomial's degree, or use fewer columns.",
        )

    @classmethod
    @abstractmethod
    def candidate(cls, model: Any, steps: tuple[Step, ...]) -> Candidate:
        """Describe one of `estimators` after these transformers, or raise NoRouteError."""

    @classmethod
    def products_per_cell(cls, n: int, width: int, n_fits: int) -> float:
        """Estimate the multiply-adds for each cell of the (n, width) features, to pick a device."""
        return width

    @classmethod  # noqa: B027
    def require_feasible(
        cls, candidate: Candidate, data: Dataset, folds: Folds, *, is_alone: bool
    ) -> None:
        """Raise NoRouteError if the candidate must be refitted on these data after all."""

    @classmethod
    def prepared(cls, candidate: Candidate, data: Dataset) -> Candidate:
        """Return the same model in a form that suits these data."""
        return candidate

    @classmethod
    def family(cls, candidate: Candidate, data: Dataset, folds: Folds) -> Hashable:
        """Return what candidates must have in common to share their work."""
        return candidate.steps, candidate.intercept, candidate.options

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Give BLAS the threads that suit the model, and let undefined values pass in silence."""
        n, runner = self.folds.n, self.data.runner
        is_tiny = n * self.width < _UNTHREADED_CELLS
        threads = nullcontext() if is_tiny else runner.linear_algebra(min(self.width, n))
        with threads, np.errstate(all="ignore"):
            yield

    def _working_bytes(self) -> int:
        return 8 * self.folds.n * self.width

    @abstractmethod
    def run(self, consumer: PredictionConsumer) -> None:
        """Hand every candidate's predictions for every fold to the consumer."""

    def predicts_vector(self, model: Any) -> bool:
        """Tell whether this regressor's own `predict` would return a vector, and not a matrix."""
        return self.data.y.shape[1] == 1 and not self.data.has_columns

    def why_fit_differs(self, place: int, estimator: Any) -> str:
        """After `run`, say why a candidate's own `fit` would miss the model that was scored."""
        return ""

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
