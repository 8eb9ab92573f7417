"""The `bootstrap` function."""

from typing import Any

from gpuresample._backend import from_tensors, host, library_of, to_tensors
from gpuresample._draws.philox import key_from
from gpuresample._inputs.frames import as_series
from gpuresample._inputs.options import (
    flag,
    make_runner,
    omits,
    optional_flag,
    positive,
    seed_of,
    whole_number,
)
from gpuresample._statistics.base import Resampling
from gpuresample._statistics.catalogue import resolve
from gpuresample._statistics.degeneracy import warn_of
from gpuresample._statistics.named import Member, Named
from gpuresample._statistics.reading.streams import Reader

from .intervals.rules import IntervalRule
from .named import bootstrap_named
from .one_statistic import Call, bootstrap_one
from .result import BootstrapResult


def bootstrap(
    data: Any,
    statistic: Any,
    *,
    n_resamples: int = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool | None = None,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str | None = None,
    bootstrap_result: Any = None,
    rng: Any = None,
    random_state: Any = None,
    scheme: Any = None,
    by: Any = None,
    baseline: Any = None,
    nan_policy: str = "raise",
    on_error: str = "raise",
    tolerance: float | None = None,
    n_inner_resamples: int = 100,
    trace: bool = True,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> BootstrapResult:
    """Estimate a statistic's standard error, bias and confidence interval by resampling.

    The arguments of `scipy.stats.bootstrap` mean the same here.

    Parameters
    ----------
    data : tuple or list of samples, or one sample
        A bare 1-D array, list of numbers, Series or DataFrame is one sample.
    statistic : callable, object from `gpuresample.stats`, the name of one, or a dict of those
        A dict gives named outputs from the same draws, each with its own default interval. Its
        values may be ``(columns, statistic)`` pairs, if ``data`` is one frame.
    n_resamples : int
        Replicates to draw.
    batch : int, optional
        The most replicates to compute at once. The default suits the device and bounds memory.
    vectorized : bool, optional
        Whether a callable takes many resamples at once and reduces along ``axis``. By default,
        whether it has a parameter of that name.
    paired : bool, optional
        Resample all samples with the same rows. None means False, except that built-ins of
        several samples are always paired.
    axis : int
        The axis of the observations.
    confidence_level : float
        Between 0 and 1.
    alternative : {"two-sided", "less", "greater"}
        "less" makes the lower end minus infinity, and "greater" the upper end infinity.
    method : str, optional
        None gives the best-calibrated interval for the statistic and the scheme: "expanded BCa",
        "expanded percentile", "binomial", "symmetric", "studentized" or "restricted". The textbook
        "BCa", "percentile", "basic" and "normal" are as in SciPy and R, and cover less often on
        small samples.
    bootstrap_result : BootstrapResult, optional
        An earlier run to add to. The numbering goes on, so one seed never repeats a replicate.
    rng, random_state : seed or numpy.random.Generator, optional
        Whatever `numpy.random.default_rng` takes. A seed gives the same resamples on any device.
    scheme : object from `gpuresample.schemes`, optional
        How to resample; by default, independent rows. Independent samples or arms take a tuple.
    by : one label per row, or the name of a frame's column; optional
        Splits the data into the arms of `gpuresample.stats.difference`. Clusters with rows in
        several arms are drawn for all of them together.
    baseline : label, optional
        The arm that each of the others is compared with. Of two arms it is by default the first in
        sorted order, or in a categorical's own.
    nan_policy : {"raise", "omit"}
        "omit" leaves missing values out. Under "raise" a built-in refuses them, and a callable
        gets them.
    on_error : {"raise", "omit"}
        "omit" counts a replicate as undefined if the callable raises an exception for it.
    tolerance : float, optional
        Stop once every ``monte_carlo_error`` is below it. ``n_resamples`` is then the cap.
    n_inner_resamples : int
        Resamples of each resample, for a studentized interval with no closed form.
    trace : bool
        Run a function that is arithmetic on sums and quantiles as those built-ins, and call it
        only a few times. Turn it off if each call matters, as when the function records its input.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        Where to run. A callable gets the input's array type unless this is given.
    n_jobs : int, optional
        CPU threads; -1 for all. By default built-ins use all, and callables run one at a time.
    progress : bool, optional
        By default a bar appears after two seconds, on a terminal or in a notebook.

    Returns
    -------
    BootstrapResult

    Warns
    -----
    scipy.stats.DegenerateDataWarning
        If replicates are undefined, the interval has zero width, the data cannot support one of
        its ends, or BCa gives way to percentiles.

    Examples
    --------
    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> result = gr.bootstrap(hours, "mean", n_resamples=1_000_000, rng=0)
    >>> result.method
    'expanded BCa'
    >>> [round(end) for end in result.interval(method="BCa")]
    [57, 226]
    """
    # The default is chosen once the statistic is bound to its data; until then any method serves.
    asked = IntervalRule.checked("BCa" if method is None else method, confidence_level, alternative)
    n_resamples = whole_number(n_resamples, "n_resamples", 2 if bootstrap_result is None else 0)
    n_inner = whole_number(n_inner_resamples, "n_inner_resamples", 2)
    batch = None if batch is None else whole_number(batch, "batch", 1)
    tolerance = None if tolerance is None else positive(tolerance, "tolerance")
    statistic, library = (
        resolve(statistic, optional_flag(vectorized, "vectorized")),
        library_of(data),
    )
    omits_nan, omits_errors = omits(nan_policy, "nan_policy"), omits(on_error, "on_error")
    reader = Reader(from_tensors(data), whole_number(axis, "axis"), scheme, by, baseline, omits_nan)
    runner, key = make_runner(host, n_jobs, progress), key_from(seed_of(rng, random_state))
    resampling = Resampling(
        runner,
        host,
        key,
        0,
        batch,
        [],
        omits_nan,
        omits_errors,
        library,
        traces=flag(trace, "trace"),
    )
    call = Call(
        reader,
        resampling,
        asked,
        method is None,
        optional_flag(paired, "paired"),
        tolerance,
        n_inner,
        device,
        _series_name(data),
    )
    if isinstance(statistic, Named):
        result, messages = bootstrap_named(
            call, statistic.members, n_resamples, from_tensors(bootstrap_result)
        )
    else:
        result, messages = bootstrap_one(
            call, Member(statistic), n_resamples, from_tensors(bootstrap_result)
        )
    warn_of(messages)
    return to_tensors(result, library)


def _series_name(data: Any) -> str:
    lone = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return str(getattr(as_series(lone), "name", None) or "statistic")
