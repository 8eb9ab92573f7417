"""The built-in statistics, and how a name or a function becomes a `Statistic`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from gpuresample._inputs.options import flag, one_of

from .base import Statistic
from .callables.statistic import CallableStatistic, rows
from .callables.weighted import weighted
from .comparison import Difference
from .curves import average_precision, roc_auc
from .named import Member, Named
from .quantiles.order_statistics import median, quantile, trimmed_mean
from .regression.least_squares import ols
from .regression.logistic import logistic
from .scores import (
    accuracy,
    brier,
    f1,
    log_loss,
    mae,
    mse,
    precision,
    r2,
    recall,
)
from .student import t
from .sums.builtins import correlation, covariance, mean, ratio, std, sum, var
from .sums.from_moments import from_moments

#: What `gpuresample.stats` offers. Those that need no argument can also be named by a string.
__all__ = [
    "accuracy",
    "average_precision",
    "brier",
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
    "t",
    "trimmed_mean",
    "var",
    "weighted",
]
# NumPy's functions of these names run as the built-ins.
_REDUCTIONS = ("mean", "sum", "var", "std", "median")


@cache
def _nameable() -> list[str]:
    parameters = {name: inspect.signature(globals()[name]).parameters for name in __all__}
    return [
        name for name in __all__ if all(p.default is not p.empty for p in parameters[name].values())
    ]


def _member(name: Any, entry: Any, vectorized: bool | None) -> Member:
    columns, statistic = entry if isinstance(entry, tuple) and len(entry) == 2 else (None, entry)
    with Member(statistic, name).explaining():
        if isinstance(statistic, Mapping | Named):
            raise TypeError("A dict of statistics cannot hold another. Merge the two.")
        return Member(resolve(statistic, vectorized), name, columns)


def resolve(statistic: Any, vectorized: bool | None = None) -> Statistic:
    if isinstance(statistic, Mapping):
        if not statistic or None in statistic:
            raise ValueError("A dict of statistics needs one or more, each with a name.")
        return Named([_member(name, entry, vectorized) for name, entry in statistic.items()])
    if isinstance(statistic, Named):
        return Named(
            [replace(x, statistic=resolve(x.statistic, vectorized)) for x in statistic.members]
        )
    if isinstance(statistic, Difference) and type(statistic.statistic) is CallableStatistic:
        return Difference(resolve(statistic.statistic.function, vectorized), statistic.relative)
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, str) and statistic.lower() in ("quantile", "trimmed_mean"):
        raise ValueError(f"`statistic` needs a value: pass `gr.stats.{statistic.lower()}(0.1)`.")
    if isinstance(statistic, str):
        return globals()[one_of(statistic, "statistic", _nameable())]()
    if not callable(statistic):
        raise TypeError(
            "`statistic` must be a function, an object from `gr.stats` or a name such as "
            f'"mean", not {statistic!r}.'
        )
    name = getattr(statistic, "__name__", "")
    module = getattr(statistic, "__module__", None) or ""
    if name in _REDUCTIONS and (module == "numpy" or module.startswith(("cupy.", "jax."))):
        return globals()[name]()
    if module.startswith("gpuresample._statistics."):
        raise TypeError(f"`statistic` must be called first: pass `gr.stats.{name}(...)`.")
    return CallableStatistic(statistic, vectorized)


def difference(stat: Any, relative: bool = False) -> Statistic:
    """``A - B`` or ``(A - B) / B``: a statistic of the first arm against that of the second.

    ``data`` holds A's samples and then B's, or one set that ``by`` splits into any number of arms.
    The samples of one
    arm are paired. The ``paired`` argument of `bootstrap` says whether the two arms are, and must
    be given if they are equally long.

    Parameters
    ----------
    stat : name, built-in, callable, or a dict of those
        Whatever `bootstrap` takes as its statistic.
    relative : bool
        Divide by B's value.

    Examples
    --------
    >>> lift = gr.stats.difference("mean", relative=True)
    >>> float(gr.bootstrap(([5, 6, 7, 6], [3, 5, 4]), lift, rng=0).statistic)
    0.5
    """
    inner = resolve(stat)
    if isinstance(inner, Named):
        return Named(
            [replace(x, statistic=difference(x.statistic, relative)) for x in inner.members]
        )
    if isinstance(inner, Difference):
        raise ValueError(
            "`stat` cannot be a difference itself. Write that statistic as a function."
        )
    return Difference(inner, flag(relative, "relative"))
