"""Users' own functions, several statistics in a call, and permutation tests."""

from functools import partial

import numpy as np
from scipy import stats

import gpuresample as gr
from gpuresample._backend import choose_backend, host

from .bootstrap import RNG, case, correlation, difference_of_means, scipy_peer, standard_error
from .harness import Case, Peer, fastest, sized


def portfolio(x, y):
    covariance = np.cov(x, y)
    return (covariance[1, 1] - covariance[0, 1]) / (
        covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]
    )


def variation(x, axis):
    return x.std(axis=axis) / x.mean(axis=axis)


def spread(x, axis):
    low, high = np.percentile(x, [25, 75], axis=axis)
    return high - low


def gap_in_frame(d):
    return d[d.arm == "A"].v.mean() - d[d.arm == "B"].v.mean()


def portfolio_case():
    data = tuple(RNG.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1.25]], 2000).T)
    peer = Peer(
        "SciPy, defaults",
        partial(standard_error, stats, data, portfolio, 9999, paired=True, method="BCa"),
        25,
    )
    return case(
        "the portfolio statistic, defaults", data, portfolio, 9999, [peer], paired=True, method=None
    )


def vectorised_case(work, function, target):
    data = (RNG.lognormal(size=2000),)
    return case(work, data, function, 9999, [scipy_peer(data, function, 9999, target)])


def frame_case():
    import pandas as pd

    table = pd.DataFrame({"arm": RNG.choice(["A", "B"], 10_000), "v": RNG.lognormal(size=10_000)})

    def loop():
        rng = np.random.default_rng(0)
        return np.std(
            [gap_in_frame(table.take(rng.integers(0, 10_000, 10_000))) for _ in range(1999)], ddof=1
        )

    return case(
        "a gap between a frame's arms",
        (table,),
        gap_in_frame,
        1999,
        [Peer("a pandas loop", loop, 50)],
    )


def untraceable_case():
    data, function = (RNG.lognormal(size=200),), lambda x: np.sort(x - x.mean())[9]
    peer = Peer("trace=False", partial(standard_error, gr, data, function, 99, trace=False))
    return case("a function that cannot be traced", data, function, 99, [peer])


def named_case():
    import pandas as pd

    n = 300_000
    table = pd.DataFrame(RNG.lognormal(size=(n, 3)), columns=list("abc")).assign(
        user=RNG.integers(0, n // 10, n)
    )
    table["arm"] = np.array(["A", "B", "control"])[table.user % 3]
    named = {"a": ("a", "mean"), "b": ("b", "mean"), "rate": (["b", "c"], "ratio")}
    run = partial(
        standard_error,
        gr,
        n_resamples=9999,
        by="arm",
        baseline="control",
        scheme=gr.schemes.Clustered("user"),
        method=None,
    )

    def apart():
        pairs = [table[table.arm != arm] for arm in "AB"]
        return np.mean(
            [
                run(pair, gr.stats.difference({name: one}))
                for pair in pairs
                for name, one in named.items()
            ]
        )

    work = f"three arms and three metrics, by user, n = {n:,}, B = 9,999"
    return Case(
        work, partial(run, table, gr.stats.difference(named)), [Peer("our six calls", apart)], "SE"
    )


def pvalue(library, data, statistic, **options):
    return library.permutation_test(data, statistic, rng=0, **options).pvalue


def permutation_case(work, ours, theirs, target, **options):
    data = tuple(RNG.normal(size=(2, 1000)))
    run = partial(pvalue, stats, data, theirs, **options)
    batch = fastest({b: partial(run, n_resamples=2000, batch=b) for b in (16, 64, 256, 2000)})
    peer = Peer(f"SciPy, batch {batch}", partial(run, batch=batch), target)
    return Case(
        f"permute {work}, n = 1,000 and 1,000, B = 9,999",
        partial(pvalue, gr, data, ours, **options),
        [peer],
        "p",
    )


def quartile_gap(x, y, axis):
    return np.partition(x, 250, axis)[..., 250] - np.partition(y, 250, axis)[..., 250]


def max_t_case():
    from mne.stats import permutation_t_test

    X = RNG.normal(size=(40, 10_000)) + 0.7 * (np.arange(10_000) < 20)
    options = {"permutation_type": "samples", "adjust": "max-t", "keep_distribution": False}
    runs = {
        jobs: partial(permutation_t_test, X, 10_000, n_jobs=jobs, rng=0, verbose=False)
        for jobs in (1, 2)
    }
    jobs = fastest({jobs: lambda run=run: run()[1][0] for jobs, run in runs.items()})
    peer = Peer(f"MNE, n_jobs={jobs}", lambda: runs[jobs]()[1][:20].mean(), 8)
    return Case(
        "sign-flip max-T, 40 x 10,000, B = 9,999",
        lambda: pvalue(gr, (X,), "t", **options)[:20].mean(),
        [peer],
        "p",
    )


def gpu_traced_case(device):
    n, count = sized((10_000, 10**6), (100, 200))
    data = (choose_backend(device, host, 0, 0).from_host(RNG.lognormal(size=n)),)
    peer = Peer("our built-in", partial(standard_error, gr, data, "var", count), 1)
    return case("a traced variance", data, lambda x: x.var(), count, [peer], device)


def gpu_permutation_case(device):
    n, count = sized((5000, 10**6), (50, 200))
    run = partial(
        pvalue, gr, tuple(RNG.normal(size=(2, n))), gr.stats.difference("mean"), n_resamples=count
    )
    return Case(
        f"permute two means, n = {n:,} and {n:,}, B = {count:,}",
        partial(run, device=device),
        [],
        "p",
    )


def cases(device):
    if device != "cpu":
        return {
            "traced": partial(gpu_traced_case, device),
            "permutations": partial(gpu_permutation_case, device),
        }
    gap = difference_of_means
    return {
        "portfolio": portfolio_case,
        "variation": partial(vectorised_case, "std / mean, vectorised", variation, 10),
        "spread": partial(vectorised_case, "an interquartile range, vectorised", spread, 5),
        "frame": frame_case,
        "untraceable": untraceable_case,
        "named": named_case,
        "permute-built-in": partial(
            permutation_case, "two means", gr.stats.difference("mean"), gap, 8
        ),
        "permute-traced": partial(permutation_case, "two means as a function", gap, gap, 8),
        "permute-untraced": partial(
            permutation_case, "an untraced function", quartile_gap, quartile_gap, None
        ),
        "permute-pairings": partial(
            permutation_case,
            "a correlation",
            "correlation",
            correlation,
            None,
            permutation_type="pairings",
        ),
        "max-t": max_t_case,
    }
