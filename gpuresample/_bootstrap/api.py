"""The `bootstrap` function."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from .._backend import Array, choose_backend, choose_callback_backend, home_of, move
from .._draws.philox import key_from
from .._inputs.arrays import as_float64, real_array
from .._inputs.options import make_runner, optional_flag, whole_number
from .estimator import Estimator, Job
from .intervals import IntervalRule, summarise
from .jackknife import acceleration
from .resamples import require_drawable
from .result import (
    BootstrapResult,
    ConfidenceInterval,
    LazyAcceleration,
    degeneracy_messages,
    deliver,
    fallback_messages,
    warn_of,
)
from .samples import read_samples
from .statistics import resolve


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
        Built-ins are much faster than callables. NumPy's and CuPy's ``mean``, ``sum``, ``var``
        and ``std`` run as built-ins.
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
    method : {"BCa", "percentile", "basic", "normal"}, optional
        None means BCa.
    bootstrap_result : BootstrapResult, optional
        An earlier run to add to. The numbering goes on, so one seed never repeats a replicate.
    rng, random_state : seed or numpy.random.Generator, optional
        Whatever `numpy.random.default_rng` takes. A seed gives the same resamples on any device.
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
        If replicates are undefined or all equal, or BCa gives way to the percentile interval.

    Examples
    --------
    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> result = gr.bootstrap(hours, "mean", n_resamples=1_000_000, rng=0)
    >>> [round(end) for end in result.confidence_interval]
    [57, 226]
    """
    rule = IntervalRule.checked(method, confidence_level, alternative)
    n_resamples = whole_number(n_resamples, "n_resamples", 2 if bootstrap_result is None else 0)
    batch = None if batch is None else whole_number(batch, "batch", 1)
    if rng is not None and random_state is not None:
        raise TypeError("`random_state` is another name for `rng`. Pass only one of them.")
    statistic = resolve(statistic, optional_flag(vectorized, "vectorized"))
    samples = read_samples(data, whole_number(axis, "axis"), keep_frames=statistic.takes_frames)
    streams = statistic.streams(samples, optional_flag(paired, "paired"))
    earlier = _earlier_replicates(bootstrap_result, n_resamples)
    total = n_resamples + (0 if earlier is None else earlier.shape[-1])

    home = home_of(sample.values for sample in samples)
    backend = callback_backend = choose_callback_backend(device, home)
    if not statistic.is_callable:
        cells = sum(sample.size for sample in samples)
        n_bytes = 32 * cells + _distribution_bytes(prod(samples[0].columns), total)
        backend = choose_backend(device, home, n_resamples * cells, n_bytes)
    runner = make_runner(backend, n_jobs, progress)
    job = Job(
        runner, callback_backend, key_from(random_state if rng is None else rng), total, batch
    )

    with backend.activate():
        estimator = statistic.bind(samples, streams, job)
        shape, estimate = estimator.shape, backend.to_host(estimator.estimate)[:, 0]
        if rule.method == "BCa" and not statistic.is_callable:
            n = max(sample.n for sample in samples)
            backend.require_memory(
                24 * n * prod(shape),
                f"BCa's jackknife of {prod(shape):,} value(s) on {n:,} rows",
                'Pass `method="percentile"`, or bootstrap fewer columns at a time.',
            )
        for place in {backend, home}:
            place.require_memory(
                _distribution_bytes(prod(shape), total),
                f"A distribution of {total:,} replicates of {prod(shape):,} value(s)",
                "Lower `n_resamples`, or bootstrap fewer columns at a time with the same `rng`.",
            )
        require_drawable(total, "`n_resamples`")
        if earlier is not None:
            _require_same_statistic(bootstrap_result, estimate, shape, statistic.is_callable)
        replicates = _replicates(estimator, earlier, job, serial=statistic.is_callable)
        lazy = LazyAcceleration(partial(acceleration, estimator, backend))
        summary = summarise(
            replicates, estimate, lazy.for_rule(rule), estimator.epsilon, rule, runner
        )
        distribution = move(backend.xp.reshape(replicates, (*shape, total)), home)

    warn_of(degeneracy_messages(summary, estimate, total) + fallback_messages(summary))
    shaped = partial(deliver, shape=shape, home=home)
    return BootstrapResult(
        statistic=shaped(estimate),
        standard_error=shaped(summary.standard_error),
        bias=shaped(summary.bias),
        confidence_interval=ConfidenceInterval(shaped(summary.low), shaped(summary.high)),
        bootstrap_distribution=distribution,
        monte_carlo_error=shaped(summary.monte_carlo_error),
        n_undefined=shaped(summary.n_undefined.astype(np.int64)),
        method="percentile" if summary.is_fallback.all() else rule.method,
        confidence_level=rule.confidence_level,
        alternative=rule.alternative,
        device=backend.name,
        _labels=estimator.labels,
        _acceleration=lazy,
        _epsilon=estimator.epsilon,
    )


def _distribution_bytes(size: int, total: int) -> int:
    """Count the replicates, and two working copies of one output's."""
    return 8 * total * (size + 2)


def _earlier_replicates(result: Any, n_resamples: int) -> Array | None:
    if result is None:
        return None
    if not hasattr(result, "bootstrap_distribution"):
        raise TypeError(f"`bootstrap_result` must come from an earlier call, not be {result!r}.")
    earlier = real_array(result.bootstrap_distribution, "`bootstrap_result`")
    if earlier.ndim == 0 or earlier.shape[-1] + n_resamples < 2:
        raise ValueError("`bootstrap_result` and `n_resamples` must make two replicates or more.")
    return earlier


def _require_same_statistic(
    result: Any, estimate: np.ndarray, shape: tuple[int, ...], is_callable: bool
) -> None:
    same = tuple(np.shape(result.bootstrap_distribution)[:-1]) == shape
    if same and isinstance(result, BootstrapResult):
        table = result._table()
        # A callable may be random, but its standard error then includes that.
        noise = 1e-6 * np.abs(estimate) + (6 if is_callable else 1e-6) * table["standard_error"]
        with np.errstate(invalid="ignore"):
            same = not (np.abs(table["statistic"] - estimate) > noise).any()
    if not same:
        raise ValueError(
            "`bootstrap_result` comes from other data or another statistic. Pass the same ones "
            "again, or leave it out."
        )


def _replicates(estimator: Estimator, earlier: Array | None, job: Job, *, serial: bool) -> Array:
    """Return all (size, B) replicates; the earlier ones come first, and keep their numbers."""
    backend, size = job.backend, prod(estimator.shape)
    out = backend.empty((size, job.n_resamples))
    first = 0 if earlier is None else earlier.shape[-1]
    if earlier is not None:
        out[:, :first] = backend.xp.reshape(as_float64(earlier, backend), (size, first))

    def store(start: int, stop: int) -> None:
        out[:, first + start : first + stop] = estimator.replicates(first + start, first + stop)

    batch = min(job.batch or estimator.batch, estimator.batch)
    job.runner.run(store, job.n_resamples - first, batch, label="bootstrap", serial=serial)
    return out
