"""Turn a name, a NumPy function or any callable into a `Statistic`."""

from collections.abc import Callable
from typing import Any

from gpuresample._inputs.options import flag, one_of

from . import scores
from .base import Statistic
from .callables.gather import CallableStatistic
from .difference import Difference
from .quantiles.order_statistics import median
from .regression.least_squares import ols
from .regression.logistic import logistic
from .sums import builtins

_REDUCTIONS: dict[str, Callable[[], Statistic]] = {
    "mean": builtins.mean,
    "sum": builtins.sum,
    "var": builtins.var,
    "std": builtins.std,
    "median": median,
}
_BY_NAME: dict[str, Callable[[], Statistic]] = {
    **_REDUCTIONS,
    "ratio": builtins.ratio,
    "covariance": builtins.covariance,
    "correlation": builtins.correlation,
    "roc_auc": scores.roc_auc,
    "average_precision": scores.average_precision,
    "accuracy": scores.accuracy,
    "precision": scores.precision,
    "recall": scores.recall,
    "f1": scores.f1,
    "log_loss": scores.log_loss,
    "mse": scores.mse,
    "mae": scores.mae,
    "r2": scores.r2,
    "ols": ols,
    "logistic": logistic,
}


def resolve(statistic: Any, vectorized: bool | None = None) -> Statistic:
    if isinstance(statistic, Difference) and type(statistic.statistic) is CallableStatistic:
        return Difference(resolve(statistic.statistic.function, vectorized), statistic.relative)
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, str) and statistic.lower() in ("quantile", "trimmed_mean"):
        raise ValueError(f"`statistic` needs a value: pass `gr.stats.{statistic.lower()}(0.1)`.")
    if isinstance(statistic, str):
        return _BY_NAME[one_of(statistic, "statistic", _BY_NAME)]()
    if not callable(statistic):
        raise TypeError(
            "`statistic` must be a function, an object from `gr.stats` or a name such as "
            f'"mean", not {statistic!r}.'
        )
    name = getattr(statistic, "__name__", "")
    module = getattr(statistic, "__module__", None) or ""
    if name in _REDUCTIONS and (module == "numpy" or module.startswith(("cupy.", "jax."))):
        return _REDUCTIONS[name]()
    if module.startswith("gpuresample._bootstrap."):
        raise TypeError(f"`statistic` must be called first: pass `gr.stats.{name}(...)`.")
    return CallableStatistic(statistic, vectorized)


def difference(stat: Any, relative: bool = False) -> Statistic:
    """``A - B`` or ``(A - B) / B``: a statistic of the first arm against that of the second.

    ``data`` holds A's samples and then B's, or one set that ``by`` splits. The samples of one
    arm are paired. Whether the two
    arms are is the ``paired`` argument of `bootstrap`, which must be given if they are equally
    long.

    Parameters
    ----------
    stat : name, built-in or callable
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
    if isinstance(inner, Difference):
        raise ValueError(
            "`stat` cannot be a difference itself. Write that statistic as a function."
        )
    return Difference(inner, flag(relative, "relative"))
