"""Built-in statistics for `gpuresample.bootstrap`."""

from ._bootstrap.builtins import correlation, covariance, from_moments, mean, ratio, std, sum, var
from ._bootstrap.statistics import difference

__all__ = [
    "correlation",
    "covariance",
    "difference",
    "from_moments",
    "mean",
    "ratio",
    "std",
    "sum",
    "var",
]
