"""Built-in statistics for `gpuresample.bootstrap`."""

from ._statistics.callables.gather import rows
from ._statistics.callables.weighted import weighted
from ._statistics.catalogue import difference
from ._statistics.quantiles.order_statistics import median, quantile, trimmed_mean
from ._statistics.regression.least_squares import ols
from ._statistics.regression.logistic import logistic
from ._statistics.scores import (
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
from ._statistics.sums.builtins import correlation, covariance, mean, ratio, std, sum, var
from ._statistics.sums.from_moments import from_moments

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
