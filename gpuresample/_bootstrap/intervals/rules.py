"""The kinds of interval, and which of them is the default."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuresample._backend.lazy import cached_property
from gpuresample._inputs.options import ALTERNATIVES, fraction, one_of

TEXTBOOK = ("BCa", "percentile", "basic", "normal", "studentized")
#: These allow for few units, and give no end where the data cannot support one.
CALIBRATED = ("expanded BCa", "expanded percentile", "binomial", "symmetric", "restricted")


def checked_method(method: Any) -> str:
    spelt = method.replace("_", " ").replace("-", " ") if isinstance(method, str) else method
    return one_of(spelt, "method", TEXTBOOK + CALIBRATED)


def default_method(preferred: str, has_jackknife: bool, has_pivots: bool) -> str:
    """Return the statistic's own choice, if the scheme and any earlier replicates allow it."""
    if preferred == "expanded BCa":
        return preferred if has_jackknife else "expanded percentile"
    return preferred if has_pivots or preferred == "binomial" else "expanded percentile"


@dataclass(frozen=True)
class IntervalRule:
    method: str
    confidence_level: float
    alternative: str

    @classmethod
    def checked(cls, method: Any, confidence_level: Any, alternative: Any) -> "IntervalRule":
        return cls(
            checked_method(method),
            fraction(confidence_level, "confidence_level"),
            one_of(alternative, "alternative", ALTERNATIVES),
        )

    @cached_property
    def levels(self) -> np.ndarray:
        """The probabilities of the lower and the upper end, as one row."""
        tail = (1 - self.confidence_level) / (2 if self.alternative == "two-sided" else 1)
        return np.array([[tail, 1 - tail]])

    @property
    def is_calibrated(self) -> bool:
        return self.method in CALIBRATED

    @property
    def is_bca(self) -> bool:
        return self.method.endswith("BCa")

    @property
    def without_bca(self) -> str:
        """The method that stands in where BCa is undefined."""
        return self.method.replace("BCa", "percentile")

    @property
    def is_expanded(self) -> bool:
        return self.method.startswith("expanded")

    @property
    def is_studentized(self) -> bool:
        """Whether it needs each replicate's own standard error."""
        return self.method in ("studentized", "symmetric")

    @property
    def is_radial(self) -> bool:
        """Whether each replicate gives distances from the estimate, and not a value."""
        return self.method in ("symmetric", "restricted")
