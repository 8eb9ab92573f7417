"""Built-in statistics for `gpuresample.bootstrap`."""

from ._bootstrap.builtins import correlation, covariance, mean, ratio, std, sum, var
from ._bootstrap.callables import rows
from ._bootstrap.from_moments import from_moments
from ._bootstrap.least_squares import ols
from ._bootstrap.logistic import logistic
from ._bootstrap.order_statistics import median, quantile, trimmed_mean
from ._bootstrap.scores import (
    accuracy,
    average_precision,
    f1,
    log_loss,
    mae,
    mse,
    precision,
    r2,
    recall,
    roc_auc,
)
from ._bootstrap.statistics import difference
from ._bootstrap.weighted import weighted

__all__ = [
    "accuracy",
    "average_precision",
    "correlation",
    "covariance",
    "difference",
    "f1",
    "from_moments",
    "log_loss",
    "logistic",
    "mae",
    "mean",
    "median",
    "mse",
    "ols",
    "precision",
    "quantile",
    "r2",
    "ratio",
    "recall",
    "roc_auc",
    "rows",
    "std",
    "sum",
    "trimmed_mean",
    "var",
    "weighted",
]
