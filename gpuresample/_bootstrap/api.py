"""The `bootstrap` function."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import (
    Array,
    choose_backend,
    choose_callback_backend,
    finishes_on_cpu,
    from_tensors,
    home_of,
    library_of,
    move,
    on_host,
    to_tensors,
    worker_device,
)
from gpuresample._draws.philox import key_from
from gpuresample._inputs.frames import as_series
from gpuresample._inputs.options import make_runner, one_of, optional_flag, positive, whole_number
from gpuresample._runtime import ClusterWorkers, has_cluster
from gpuresample._statistics.base import Resampling
from gpuresample._statistics.callables.gather import omission_messages
from gpuresample._statistics.catalogue import resolve
from gpuresample._statistics.degeneracy import warn_of
from gpuresample._statistics.reading.arrangement import arrange
from gpuresample._statistics.reading.streams import read_streams

from .continuation import earlier_replicates, fingerprint, require_same_call
from .intervals.ends import Summary
from .intervals.inputs import IntervalInputs
from .intervals.messages import degeneracy_messages, interval_messages
from .intervals.rules import IntervalRule
from .replicates.replicator import Replicator
from .result import BootstrapResult, ConfidenceInterval, deliver
from .run import choose_method, complete, distribution_bytes, first_inputs, resumed, worst_error

# The first round under `tolerance`. Fewer replicates say little about their Monte Carlo error.
_FIRST_ROUND = 2000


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
    nan_policy: str = "raise",
    on_error: str = "raise",
    tolerance: float | None = None,
    n_inner_resamples: int = 100,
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
    statistic : callable, object from `gpuresample.stats`, or the name of one
        Built-ins are much faster than callables. NumPy's and CuPy's ``mean``, ``sum``, ``var``,
        ``std`` and ``median`` run as built-ins.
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
        "BCa", "percentile", "basic" and "normal" equal SciPy's and R's, and cover less often on
        small samples.
    bootstrap_result : BootstrapResult, optional
        An earlier run to add to. The numbering goes on, so one seed never repeats a replicate.
    rng, random_state : seed or numpy.random.Generator, optional
        Whatever `numpy.random.default_rng` takes. A seed gives the same resamples on any device.
    scheme : object from `gpuresample.schemes`, optional
        How to resample; by default, independent rows. Independent samples or arms take a tuple.
    by : one label per row, or the name of a frame's column; optional
        Splits the data into the two arms of `gpuresample.stats.difference`. The first label in
        sorted order, or in a categorical's own, is the baseline B. Clusters with rows in both arms
        are drawn for both together.
    nan_policy : {"raise", "omit"}
        "omit" leaves missing values out. Under "raise" a built-in refuses them, and a callable
        gets them.
    on_error : {"raise", "omit"}
        "omit" counts a replicate as undefined if the callable raises an exception for it.
    tolerance : float, optional
        Stop once every ``monte_carlo_error`` is below it. ``n_resamples`` is then the cap.
    n_inner_resamples : int
        Resamples of each resample, for a studentized interval with no closed form.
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
    if rng is not None and random_state is not None:
        raise TypeError("`random_state` is another name for `rng`. Pass only one of them.")
    statistic = resolve(statistic, optional_flag(vectorized, "vectorized"))
    omits_nan = _omits(nan_policy, "nan_policy")
    omits_errors = _omits(on_error, "on_error")
    library = library_of(data)
    axis, paired = whole_number(axis, "axis"), optional_flag(paired, "paired")
    streams, arms = read_streams(
        from_tensors(data),
        statistic,
        axis=axis,
        paired=paired,
        scheme=scheme,
        by=by,
        omits_nan=omits_nan,
    )
    samples, plans = arrange(
        streams, arms, paired=paired, omitting=statistic.reading if omits_nan else None
    )
    bootstrap_result = from_tensors(bootstrap_result)
    earlier = earlier_replicates(bootstrap_result, n_resamples)
    done = 0 if earlier is None else earlier.shape[-1]
    cap = done + n_resamples
    total = cap if tolerance is None else min(cap, max(done, _FIRST_ROUND))

    name, of_data = _series_name(data), fingerprint(samples)
    home, key = (
        home_of(sample.values for sample in samples),
        key_from(random_state if rng is None else rng),
    )

    @finishes_on_cpu
    def resample() -> tuple[Replicator, IntervalInputs, IntervalRule, Summary, Array]:
        backend = callback_backend = choose_callback_backend(device, home)
        cells = sum(sample.size for sample in samples)
        if not statistic.is_callable:
            n_bytes = 32 * cells + distribution_bytes(prod(samples[0].columns), total)
            backend = choose_backend(device, home, n_resamples * cells, n_bytes)
        runner = make_runner(backend, n_jobs, progress)
        for_user = library if callback_backend is home else None
        resampling = Resampling(
            runner, callback_backend, key, cap, batch, plans, omits_nan, omits_errors, for_user
        )
        with backend.activate(), ExitStack() as stack:
            replicator = Replicator(statistic, samples, resampling, n_inner)
            if paired is None:
                replicator.bound.refuse_if_paired()
            inputs = first_inputs(replicator)
            if earlier is not None:
                require_same_call(bootstrap_result, on_host(earlier), replicator, of_data)
                inputs = resumed(inputs, earlier, getattr(bootstrap_result, "_inputs", None))
            chosen = choose_method(
                None if method is None else asked.method, replicator.bound, inputs
            )
            rule = replace(asked, method=chosen)
            if has_cluster():
                build = replicator.for_workers(worker_device(device, home), n_resamples * cells)
                workers = ClusterWorkers(build, serial=statistic.is_callable and n_jobs is None)
                replicator.workers = stack.enter_context(closing(workers))
                stack.callback(setattr, replicator, "workers", None)
            inputs, summary = complete(replicator, inputs, rule, total, tolerance, home)
            distribution = backend.xp.reshape(inputs.replicates, (*replicator.bound.shape, -1))
            return (
                replicator,
                replace(inputs, replicates=None),
                rule,
                summary,
                move(distribution, home),
            )

    replicator, inputs, rule, summary, distribution = resample()
    *shape, total = distribution.shape
    messages = degeneracy_messages(summary, inputs.estimate, total, statistic.advice)
    if tolerance is not None and (error := worst_error(summary)) >= tolerance:
        messages.append(
            f"`monte_carlo_error` is still {error:.3g} after {total:,} replicates, which is above "
            "`tolerance`. Raise `n_resamples`."
        )
    if omits_nan:
        messages += omission_messages(statistic, data, samples[0].n, inputs.estimate)
    warn_of(messages + interval_messages(summary, inputs, rule))
    lengths = tuple(plan.block_length for plan in plans)
    shaped = partial(deliver, shape=tuple(shape), home=home)
    result = BootstrapResult(
        statistic=shaped(inputs.estimate),
        standard_error=shaped(summary.standard_error),
        bias=shaped(summary.bias),
        confidence_interval=ConfidenceInterval(shaped(summary.low), shaped(summary.high)),
        bootstrap_distribution=distribution,
        monte_carlo_error=shaped(summary.monte_carlo_error),
        n_undefined=shaped(summary.n_undefined.astype(np.int64)),
        method=rule.without_bca if summary.is_fallback.all() else rule.method,
        confidence_level=rule.confidence_level,
        alternative=rule.alternative,
        device=replicator.resampling.backend.name,
        arms=None if arms is None else arms.labels,
        block_length=lengths[0] if len(lengths) == 1 or not any(lengths) else lengths,
        _labels=replicator.bound.labels,
        _name=name,
        _fingerprint=of_data,
        _plans=[plan.summary for plan in plans],
        _inputs=inputs,
    )
    return to_tensors(result, library)


def _series_name(data: Any) -> str:
    lone = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return str(getattr(as_series(lone), "name", None) or "statistic")


def _omits(policy: Any, name: str) -> bool:
    return one_of(policy, name, ("raise", "omit")) == "omit"
