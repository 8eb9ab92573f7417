"""The built-in statistics that come from moments."""

from functools import partial
from math import inf

from gpuresample._backend import Array
from gpuresample._inputs.options import whole_number

from ..base import BoundStatistic, Resampling, Statistic
from ..sample import Sample
from .delta import Dual
from .moments import BoundMoments, Formula, Moments


class MomentStatistic(Statistic):
    def __init__(
        self,
        label: str,
        n_samples: int,
        formula: Formula,
        bounds: tuple[float, float] = Statistic.bounds,
    ) -> None:
        self.label, self.n_samples, self.formula, self.bounds = label, n_samples, formula, bounds

    def bind(self, samples: list[Sample], resampling: Resampling) -> BoundStatistic:
        return BoundMoments(self.formula, samples, samples[0].stream, resampling)


def _ratio(moments: Moments) -> Array:
    return moments.sum(0) / moments.sum(1)


def _std(moments: Moments, ddof: int) -> Array:
    return moments.covariance(0, 0, ddof) ** 0.5


def _correlation(moments: Moments) -> Array:
    xp = moments.backend.xp
    value = moments.scatter(0, 1) / (moments.scatter(0, 0) ** 0.5 * moments.scatter(1, 1) ** 0.5)
    return value if isinstance(value, Dual) else xp.minimum(xp.maximum(value, -1.0), 1.0)


MEAN = Formula(partial(Moments.mean, i=0))
RATIO = Formula(_ratio, needs_count=False)


def mean() -> Statistic:
    """The mean of one sample, column by column.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.mean(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([4.33, 2.83, 6.08])
    """
    return MomentStatistic("mean()", 1, MEAN)


def sum() -> Statistic:
    """The sum of one sample, column by column.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.sum(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([52., 34., 73.])
    """
    return MomentStatistic("sum()", 1, Formula(partial(Moments.sum, i=0), needs_count=False))


def var(ddof: int = 0) -> Statistic:
    """The variance of one sample, column by column, with the divisor ``n - ddof``.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.var(ddof=1), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([ 6.42,  2.63, 14.23])
    """
    ddof = whole_number(ddof, "ddof", 0)
    function = partial(Moments.covariance, i=0, j=0, ddof=ddof)
    return MomentStatistic(f"var({ddof=})", 1, Formula(function, 2, ddof, degrees=(2,)), (0, inf))


def std(ddof: int = 0) -> Statistic:
    """The standard deviation of one sample, column by column, with the divisor ``n - ddof``.

    Examples
    --------
    >>> x = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    >>> result = gr.bootstrap(x, gr.stats.std(ddof=1), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([2.53, 1.62, 3.82])
    """
    ddof = whole_number(ddof, "ddof", 0)
    return MomentStatistic(
        f"std({ddof=})", 1, Formula(partial(_std, ddof=ddof), 2, ddof, degrees=(1,)), (0, inf)
    )


def ratio() -> Statistic:
    """``sum(x) / sum(y)`` of two paired samples.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.ratio(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.95, 0.74, 1.17])
    """
    return MomentStatistic("ratio()", 2, RATIO)


def covariance(ddof: int = 1) -> Statistic:
    """The covariance of two paired samples, with the divisor ``n - ddof`` as in `numpy.cov`.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.covariance(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([ 5.34,  1.58, 14.37])
    """
    ddof = whole_number(ddof, "ddof", 0)
    function = partial(Moments.covariance, i=0, j=1, ddof=ddof)
    return MomentStatistic(f"covariance({ddof=})", 2, Formula(function, 2, ddof, degrees=(1, 1)))


def correlation() -> Statistic:
    """Pearson's correlation of two paired samples; undefined where either is constant.

    Examples
    --------
    >>> x, y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3], [2, 1, 5, 2, 4, 8, 2, 8, 4, 5]
    >>> result = gr.bootstrap((x, y), gr.stats.correlation(), rng=0)
    >>> np.round([result.statistic, *result.confidence_interval], 2)
    array([0.88, 0.53, 0.99])
    """
    return MomentStatistic("correlation()", 2, Formula(_correlation, 2, degrees=(0, 0)), (-1, 1))
