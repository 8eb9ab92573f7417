"""The bootstrap of one statistic, from its samples to its result."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpuresample._backend import Array, finishes_on_cpu, home_of, move, on_host, worker_device
from gpuresample._display.outputs import deliver
from gpuresample._runtime import ClusterWorkers, has_cluster
from gpuresample._statistics.base import BoundStatistic, Resampling
from gpuresample._statistics.binding import bind_on_device, for_workers
from gpuresample._statistics.callables.statistic import omission_messages
from gpuresample._statistics.comparison import BoundComparison
from gpuresample._statistics.named import Member
from gpuresample._statistics.reading.arrangement import arrange
from gpuresample._statistics.reading.streams import Arms, Reader
from gpuresample._statistics.sample import Sample

from .continuation import earlier_replicates, fingerprint, require_same_call
from .intervals.ends import Summary
from .intervals.inputs import IntervalInputs
from .intervals.messages import degeneracy_messages, interval_messages
from .intervals.rules import IntervalRule
from .replicates.replicator import Replicator
from .result import BootstrapResult, ConfidenceInterval
from .run import choose_method, complete, distribution_bytes, first_inputs, resumed, worst_error

# The first round under `tolerance`. Fewer replicates say little about their Monte Carlo error.
_FIRST_ROUND = 2000


@dataclass(frozen=True)
class Call:
    """The checked arguments of `bootstrap`. ``resampling`` still lacks its plans and its device."""

    reader: Reader
    resampling: Resampling
    rule: IntervalRule
    is_default_method: bool
    paired: bool | None
    tolerance: float | None
    n_inner: int
    device: str | None
    #: For a plot's axis.
    name: str


def bootstrap_one(
    call: Call, member: Member, n_resamples: int, previous: Any
) -> tuple[BootstrapResult, list[str]]:
    """Add so many replicates to any previous result. Return the warnings too."""
    statistic, tolerance, omits_nan = member.statistic, call.tolerance, call.reader.omits_nan
    streams, arms = call.reader.streams(member, call.paired)
    samples, plans = arrange(
        streams, arms, paired=call.paired, omitting=statistic.reading if omits_nan else None
    )
    earlier = earlier_replicates(previous, n_resamples)
    done = 0 if earlier is None else earlier.shape[-1]
    cap = done + n_resamples
    total = cap if tolerance is None else min(cap, max(done, _FIRST_ROUND))
    of_data, home = fingerprint(samples), home_of(sample.values for sample in samples)
    cells, build = (
        sum(sample.size for sample in samples),
        partial(Replicator, statistic, n_inner=call.n_inner),
    )

    @finishes_on_cpu
    def resample() -> tuple[Replicator, IntervalInputs, IntervalRule, Summary, Array]:
        needs = (
            n_resamples * cells,
            32 * cells + distribution_bytes(prod(samples[0].columns), total),
        )
        resampling = replace(call.resampling, n_resamples=cap, plans=plans)
        replicator = bind_on_device(
            build, samples, resampling, call.device, needs, statistic.is_callable
        )
        bound, resampling = replicator.bound, replicator.resampling
        with resampling.backend.activate(), ExitStack() as stack:
            if call.paired is None:
                bound.refuse_if_paired()
            inputs = first_inputs(replicator)
            if earlier is not None:
                require_same_call(previous, on_host(earlier), replicator, of_data)
                inputs = resumed(inputs, earlier, getattr(previous, "_inputs", None))
            chosen = choose_method(
                None if call.is_default_method else call.rule.method, bound, inputs
            )
            rule = replace(call.rule, method=chosen)
            if has_cluster():
                twin = for_workers(
                    build,
                    samples,
                    resampling,
                    worker_device(call.device, home),
                    needs[0],
                    bound.calls_user,
                )
                workers = ClusterWorkers(
                    twin, serial=bound.calls_user and resampling.runner.n_jobs is None
                )
                replicator.workers = stack.enter_context(closing(workers))
                stack.callback(setattr, replicator, "workers", None)
            inputs, summary = complete(replicator, inputs, rule, total, tolerance, home)
            distribution = resampling.backend.xp.reshape(inputs.replicates, (*bound.shape, -1))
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
    if omits_nan and member.columns is None:
        messages += omission_messages(statistic, call.reader.data, samples[0].n, inputs.estimate)
    lengths, bound = tuple(plan.block_length for plan in plans), replicator.bound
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
        route=bound.route,
        _labels=_labels(member, bound, arms),
        _name=call.name,
        _fingerprint=of_data,
        _plans=[plan.summary for plan in plans],
        _inputs=inputs,
        _of_arms=_of_arms(bound, samples),
    )
    return result, messages + interval_messages(summary, inputs, rule)


def _labels(member: Member, bound: BoundStatistic, arms: Arms | None) -> list[Any] | None:
    if arms is None or len(arms.labels) == 2:
        return bound.labels if member.name is None else member.labels(bound.shape, bound.labels)
    shape, others = bound.shape[:-1], arms.labels[:-1]
    own = (
        (bound.labels or list(np.ndindex(shape)))
        if member.name is None
        else member.labels(shape, bound.labels)
    )
    if not shape and member.name is None:
        return list(others)
    return [(*x, arm) if isinstance(x, tuple) else (x, arm) for x, arm in product(own, others)]


def _of_arms(bound: BoundStatistic, samples: list[Sample]) -> dict[str, np.ndarray] | None:
    """Return, for each output of a comparison, both arms' values and numbers of rows."""
    if not isinstance(bound, BoundComparison):
        return None
    values = np.column_stack(list(map(on_host, bound.arm_values)))
    sizes = np.array([sample.n for sample in samples[:: len(samples) // values.shape[1]]])
    columns = {
        "value": values[:, :-1],
        "baseline_value": values[:, -1:],
        "n": sizes[:-1],
        "baseline_n": sizes[-1],
    }
    return {
        name: np.broadcast_to(own, values[:, :-1].shape).flatten() for name, own in columns.items()
    }
