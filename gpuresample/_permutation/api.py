"""The `permutation_test` function."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuresample._backend import (
    finishes_on_cpu,
    from_tensors,
    home_of,
    host,
    is_out_of_memory,
    library_of,
    move,
    on_host,
    plain_option,
    to_tensors,
    worker_device,
)
from gpuresample._backend.tensors import SHORT_LIST
from gpuresample._display.outputs import deliver
from gpuresample._draws.philox import MAX_COUNT, key_from
from gpuresample._inputs.options import (
    ALTERNATIVES,
    flag,
    make_runner,
    omits,
    one_of,
    optional_flag,
    seed_of,
    whole_number,
)
from gpuresample._statistics.base import Resampling
from gpuresample._statistics.binding import bind_on_device, for_workers
from gpuresample._statistics.catalogue import resolve
from gpuresample._statistics.degeneracy import warn_of
from gpuresample._statistics.named import members_of
from gpuresample._statistics.reading.streams import Reader
from gpuresample._statistics.sample import require_drawable

from .counting import UNDEFINED, pvalues
from .permuted import Permuted
from .pooling import pooling_of
from .result import PermutationTestResult
from .run import FIRST, count_permutations


def permutation_test(
    data: Any,
    statistic: Any,
    *,
    permutation_type: str = "independent",
    vectorized: bool | None = None,
    n_resamples: float = 9999,
    batch: int | None = None,
    alternative: str = "two-sided",
    axis: int = 0,
    rng: Any = None,
    random_state: Any = None,
    by: Any = None,
    baseline: Any = None,
    scheme: Any = None,
    adjust: str | None = None,
    keep_distribution: bool = True,
    nan_policy: str = "raise",
    trace: bool = True,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> PermutationTestResult:
    """Test whether a statistic is more extreme than rearranging the data would make it.

    The arguments of `scipy.stats.permutation_test` mean the same here.

    Parameters
    ----------
    data, statistic, vectorized, batch, axis, rng, random_state, nan_policy, trace
        As for `bootstrap`. Independent samples need a statistic that compares them: a function,
        `gpuresample.stats.difference` or `gpuresample.stats.t`.
    permutation_type : {"independent", "samples", "pairings"}
        Deal the pooled rows out to the samples anew; exchange the values within each pair, or flip
        a lone sample's signs; or shuffle each sample by itself, to test for association.
    n_resamples : int or infinity
        Random permutations to draw. If there are no more in all, the test is exact.
    alternative : {"two-sided", "less", "greater"}
        Two-sided is twice the smaller one-sided p-value.
    by, baseline : optional
        As for `bootstrap`, for two arms. A plain function gets the baseline last too. It may take
        more arms, which come in sorted order.
    scheme : Stratified or Clustered, optional
        Permute within strata, or move whole clusters. Its labels cover the samples' rows in turn.
    adjust : {None, "max-t"}
        Make ``pvalue`` familywise over all outputs, by Westfall and Young's step-down maximum.
        The outputs should be on one scale, as t's are, and for a two-sided test centred on zero.
    keep_distribution : bool
        Without it, memory does not grow with ``n_resamples``.
    device, n_jobs, progress
        As for `bootstrap`.

    Returns
    -------
    PermutationTestResult

    Warns
    -----
    scipy.stats.DegenerateDataWarning
        If the statistic is NaN for the data or for some permutations.

    Examples
    --------
    >>> gap = gr.stats.difference("mean")
    >>> result = gr.permutation_test(([7, 9, 12], [1, 2, 4, 5]), gap, alternative="greater")
    >>> result.is_exact, result.n_resamples, float(result.pvalue.round(4))
    (True, 35, 0.0286)
    """
    kind = one_of(permutation_type, "permutation_type", ("independent", "samples", "pairings"))
    alternative = one_of(alternative, "alternative", ALTERNATIVES)
    adjust = None if adjust is None else one_of(adjust, "adjust", ["max-t"])
    is_unlimited = (
        isinstance(n_resamples := plain_option(n_resamples), float) and n_resamples == math.inf
    )
    wanted = math.inf if is_unlimited else whole_number(n_resamples, "n_resamples", 1)
    batch = None if batch is None else whole_number(batch, "batch", 1)
    keeps, traces = flag(keep_distribution, "keep_distribution"), flag(trace, "trace")
    members, library = (
        members_of(resolve(statistic, optional_flag(vectorized, "vectorized"))),
        library_of(data),
    )
    reader = Reader(
        from_tensors(data),
        whole_number(axis, "axis"),
        scheme,
        by,
        baseline,
        omits(nan_policy, "nan_policy"),
    )
    is_callable = any(member.statistic.is_callable for member in members)
    home = home_of(
        reader.data[:SHORT_LIST] if isinstance(reader.data, tuple | list) else [reader.data]
    )
    try:
        poolings = [pooling_of(reader, member, kind) for member in members]
    except Exception as error:
        if home is host or is_callable or not is_out_of_memory(error):
            raise
        reader.data = on_host(reader.data)  # the GPU has no room for the pooled copy
        poolings = [pooling_of(reader, member, kind) for member in members]
    dealings = [pooling.plans[0].dealing for pooling in poolings]
    if any(
        not np.array_equal(own.groups, dealings[0].groups) or own.counts != dealings[0].counts
        for own in dealings
    ):
        raise ValueError(
            "The statistics must have the same rows, to share their permutations. Drop the rows "
            "with gaps."
        )
    n_arrangements = math.prod(dealings[0].counts)
    is_exact = n_arrangements <= wanted
    if is_exact and n_arrangements > MAX_COUNT:
        raise ValueError(
            f"There are over {MAX_COUNT:,} permutations, too many for an exact test. Lower "
            "`n_resamples`."
        )
    total = int(
        n_arrangements if is_exact else wanted + 1
    )  # with the data's own, which is number 0
    require_drawable(total, "`n_resamples` + 1")
    for dealing in dealings:
        dealing.is_exact = is_exact

    samples = [sample for pooling in poolings for sample in pooling.samples]
    cells = sum(sample.size for sample in samples)
    key, runner = key_from(seed_of(rng, random_state)), make_runner(host, n_jobs, progress)
    resampling = Resampling(
        runner, host, key, total, batch, [], reader.omits_nan, False, library, traces=traces
    )
    # A pooling's samples are passed apart from it, since a cluster's workers get them on the host.
    bare = [
        replace(one, samples=[replace(x, values=None) for x in one.samples]) for one in poolings
    ]
    build = partial(Permuted, members, bare, kind == "pairings")

    @finishes_on_cpu
    def run() -> tuple[PermutationTestResult, bool]:
        needs = total * cells, 32 * cells + 8 * total * keeps * math.prod(samples[0].columns)
        permuted = bind_on_device(build, samples, resampling, device, needs, is_callable)
        backend, shape = permuted.resampling.backend, permuted.shape
        twin = partial(
            for_workers,
            build,
            samples,
            permuted.resampling,
            worker_device(device, home),
            needs[0],
            permuted.calls_user,
        )
        with backend.activate():
            observed, rule, counts, values = count_permutations(
                permuted, total, keeps, adjust and alternative, home, twin
            )
            if values is not None:
                values = move(
                    backend.xp.reshape(values[int(not is_exact) :, :], (-1, *shape)), home
                )
        shaped = partial(deliver, shape=shape, home=home)
        return PermutationTestResult(
            shaped(observed),
            shaped(pvalues(counts, total, rule, alternative)),
            values,
            total - (not is_exact),
            is_exact,
            shaped(counts[:, UNDEFINED].astype(np.int64)),
            alternative,
            adjust,
            backend.name,
            permuted.route,
            poolings[0].arms,
            _labels=permuted.labels,
        ), bool((counts[:, :UNDEFINED] == total).all())

    result, is_constant = run()
    table = result._table()
    if n_lost := np.count_nonzero(np.isnan(table["statistic"])):
        warn_of(
            [
                f"The statistic of the data themselves is NaN for {n_lost:,} output(s), and so is "
                "the p-value."
            ]
        )
    if most := table["n_undefined"][~np.isnan(table["statistic"])].max(initial=0):
        warn_of(
            [
                f"The statistic is NaN in up to {most:,} of {result.n_resamples:,} permutations, "
                "which count as not extreme. See `n_undefined`."
            ]
        )
    if result.n_resamples >= FIRST and is_constant:
        warn_of(
            ["Every permutation gives the observed statistic, so this test can detect nothing."]
        )
    return to_tensors(result, library)
