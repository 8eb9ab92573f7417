"""Several statistics by name, each with its own columns of a frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import BoundStatistic, Resampling, Statistic
from .sample import Sample


@dataclass(frozen=True)
class Member:
    statistic: Statistic
    name: Any = None
    #: A column's name, a list of names for one frame, or a tuple of those for several samples.
    columns: Any = None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.name is not None:
                error.add_note(f"This arose in the statistic {self.name!r}.")
            raise

    def labels(self, shape: tuple[int, ...], labels: list[Any] | None) -> list[Any]:
        """Name each of its outputs."""
        if not shape:
            return [self.name]
        own = labels or np.ndindex(shape)
        return [
            f"{self.name}[{', '.join(map(str, x)) if isinstance(x, tuple) else x}]" for x in own
        ]


@dataclass(repr=False)
class Named(Statistic):
    members: list[Member]

    def __repr__(self) -> str:
        return repr({member.name: member.statistic for member in self.members})

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        raise NotImplementedError("each member reads its own samples")


def members_of(statistic: Statistic) -> list[Member]:
    return statistic.members if isinstance(statistic, Named) else [Member(statistic)]
