"""What the bootstrap asks of a statistic, and of a statistic bound to its data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import Array, Backend
from .._draws.resampler import Resampler
from .._runtime import Runner
from .samples import Sample


@dataclass(frozen=True)
class Job:
    """The settings of one call that estimators need."""

    runner: Runner
    #: The device whose arrays the user's own functions get.
    callback_backend: Backend
    key: np.uint64
    #: Replicates in the finished distribution.
    n_resamples: int
    #: The user's cap on a batch.
    batch: int | None

    @property
    def backend(self) -> Backend:
        return self.runner.backend

    def resampler(self, n: int, stream: int) -> Resampler:
        return Resampler(self.backend, n, self.key, stream)


class Estimator(ABC):
    """A statistic bound to data. Its values are float64 arrays of shape (size, count)."""

    #: The shape that users see; its product is ``size``.
    shape: tuple[int, ...]
    #: The statistic of the data themselves, (size, 1).
    estimate: Array
    #: The independent streams of draws that it uses.
    streams: frozenset[int]
    #: Replicates in a batch.
    batch: int
    labels: list[Any] | None = None
    #: The relative rounding error of one operation in the statistic.
    epsilon: float = float(np.finfo(np.float64).eps)

    @abstractmethod
    def replicates(self, start: int, stop: int) -> Array:
        """Return the statistic of resamples ``start .. stop - 1``."""

    @abstractmethod
    def jackknife(self, stream: int) -> Array:
        """Return the statistic without each row, or equal group of rows, of one stream."""


class Statistic(ABC):
    """A statistic for `bootstrap`; make one with the functions in `gpuresample.stats`."""

    #: Whether the user's code computes it from resampled data.
    is_callable: bool = False
    #: Whether a data frame reaches it as a frame.
    takes_frames: bool = False

    @abstractmethod
    def streams(self, samples: list[Sample], paired: bool | None) -> list[int]:
        """Check the samples, and give those that are resampled together the same stream."""

    @abstractmethod
    def bind(self, samples: list[Sample], streams: list[int], job: Job) -> Estimator: ...
