from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import gpuresample as gr
from gpuresample import schemes

from ..bootstrap import RNG, correlation, tsbootstrap_peer

CASES = {}


def ours(data, statistic, count, **options):
    options = {"method": "percentile", "device": "cpu"} | options
    return partial(gr.bootstrap, data, statistic, n_resamples=count, **options)


def scipy(data, function, count, **options):
    run = partial(
        stats.bootstrap, data, function, n_resamples=count, **{"method": "percentile"} | options
    )
    batches = {min(max(1, cells // np.size(data[0])), count) for cells in (2**16, 2**20)}
    return {f"SciPy, {batch}": partial(run, batch=batch) for batch in batches}


def mean(n, count):
    x = RNG.lognormal(size=n)
    peers = {"tsbootstrap": tsbootstrap_peer(x, count, None).run}
    peers["tsbootstrap"]()  # compiles
    return ours(x, "mean", count), peers | (scipy((x,), np.mean, count) if n * count < 1e7 else {})


for n, count in [(20, 100), (20, 10**7), (333, 777), (7777, 100), (54_321, 2000), (10**7, 100)]:
    CASES[f"mean, n = {n:,}, B = {count:,}"] = partial(mean, n, count)


def against_scipy(make, statistic, function, count, peer_options=None, **options):
    data = make()
    peers = scipy(data, function, count, **options | (peer_options or {}))
    return ours(data, statistic, count, **options), peers


def table(*shape, convert=np.asarray, samples=1):
    return lambda: tuple(convert(RNG.lognormal(size=shape)) for _ in range(samples))


def two_quantiles(x, axis):
    return np.quantile(x, [0.1, 0.99], axis=axis)


def of_arms(a, b, axis):
    return a.mean(axis) - b.mean(axis)


def squared_error(a, b, axis):
    return ((a - b) ** 2).mean(axis)


def spread(x, axis):
    return x.max(axis) - x.min(axis)


def first(x):
    return x[0]


TRIM = gr.stats.trimmed_mean(0.1), partial(stats.trim_mean, proportiontocut=0.1)
for work, *arguments in [
    ("std, float32, n = 3,000", table(3000, convert=np.float32), "std", np.std, 5000),
    ("var, integers, n = 300,000", table(300_000, convert=np.int32), "var", np.var, 100),
    ("var, n = 20", table(20), "var", np.var, 10**6),
    ("6 means, Fortran order", table(5000, 6, convert=np.asfortranarray), "mean", np.mean, 1000),
    ("40 variances, a frame", table(500, 40, convert=pd.DataFrame), "var", np.var, 2000),
    ("20,000 means, n = 50", table(50, 20_000), "mean", np.mean, 200),
    ("median, n = 21", table(21), "median", np.median, 10**6),
    ("median, n = 3,000,000", table(3_000_000), "median", np.median, 100),
    ("2,000 medians, n = 100", table(100, 2000), "median", np.median, 300),
    (
        "2 quantiles, integers",
        table(20_000, convert=np.int64),
        gr.stats.quantile([0.1, 0.99]),
        two_quantiles,
        1000,
    ),
    ("trimmed mean, n = 5,000", table(5000), *TRIM, 3000),
    ("the user's vectorised function, n = 50", table(50), spread, spread, 200_000),
    ("the user's plain function, n = 200", table(200), first, first, 20_000),
]:
    CASES[work] = partial(against_scipy, *arguments)
for work, *arguments in [
    ("correlation, n = 25", table(25, samples=2), "correlation", correlation, 300_000),
    ("MSE, n = 40,000", table(40_000, samples=2), "mse", squared_error, 500),
]:
    CASES[work] = partial(against_scipy, *arguments, paired=True)
CASES["difference of means, n = 2,500"] = partial(
    against_scipy, table(2500, samples=2), gr.stats.difference("mean"), of_arms, 4000, paired=False
)
for method in ("BCa", "basic"):
    for name in ("mean", "median"):
        CASES[f"{name}, {method}, n = 150"] = partial(
            against_scipy, table(150), name, getattr(np, name), 9999, method=method
        )


def against_arch(kind, scheme, *arguments, function=np.mean, method="percentile", **options):
    import arch.bootstrap

    x = RNG.lognormal(size=3000)
    resampler = getattr(arch.bootstrap, kind)(*arguments, x)
    name = {"normal": "norm"}.get(method, method)
    peer = partial(resampler.conf_int, function, 2000, method=name, **options)
    return ours(x, function, 2000, scheme=scheme, method=method), {"arch": peer}


CASES["mean, normal"] = partial(against_arch, "IIDBootstrap", None, method="normal")
CASES["mean, studentized"] = partial(
    against_arch, "IIDBootstrap", None, method="studentized", std_err_func=lambda _, x: x.std() / 55
)
for kind, scheme in [
    ("MovingBlockBootstrap", schemes.MovingBlock(3)),
    ("CircularBlockBootstrap", schemes.CircularBlock(200)),
    ("StationaryBootstrap", schemes.StationaryBlock(2)),
]:
    for function in (np.mean, np.median):
        CASES[f"{function.__name__}, {scheme!r}"] = partial(
            against_arch, kind, scheme, *vars(scheme).values(), function=function
        )


def against_numpy(name):
    """No library has these schemes, so the peer is a batched NumPy loop."""
    n, shape = 6000, (50, 6000)
    x, labels = RNG.lognormal(size=n), np.arange(n) % 30
    X, y = RNG.normal(size=(n, 4)), RNG.normal(size=n)
    solve, strata = np.linalg.pinv(X).T, x.reshape(-1, 30).T.copy()
    totals = np.bincount(np.arange(n) // 3, x)
    scheme, draw = {
        "Stratified": (
            schemes.Stratified(labels),
            lambda: sum(own[RNG.integers(200, size=(50, 200))].sum(1) for own in strata),
        ),
        "Clustered": (
            schemes.Clustered(np.arange(n) // 3),
            lambda: totals[RNG.integers(2000, size=(50, 2000))].sum(1),
        ),
        "Bayesian": (
            schemes.Bayesian(),
            lambda: (w := RNG.standard_exponential(shape)) @ x / w.sum(1),
        ),
        "Poisson": (schemes.Poisson(), lambda: RNG.poisson(size=shape) @ x),
        "Residual": (schemes.Residual(), lambda: y[RNG.integers(n, size=shape)] @ solve),
        "Wild": (
            schemes.Wild(),
            lambda: (y * (2 * RNG.integers(2, size=shape, dtype=np.int8) - 1)) @ solve,
        ),
    }[name]
    data, statistic = ((X, y), gr.stats.ols(False)) if name in ("Residual", "Wild") else (x, "sum")
    return ours(data, statistic, 5000, scheme=scheme), {
        "NumPy": lambda: [draw() for _ in range(100)]
    }


for name in ("Stratified", "Clustered", "Bayesian", "Poisson", "Residual", "Wild"):
    CASES[f"{name}, n = 6,000"] = partial(against_numpy, name)


def score(name, n, count):
    import rapidstats

    truth = RNG.random(n) < 0.2
    data = truth, (truth + RNG.normal(size=n)).round(2)
    peer = getattr(rapidstats.Bootstrap(count, method="percentile"), name)
    return ours(data, name, count), {"rapidstats": partial(peer, *data)}


CASES["AUC with ties, n = 1,000,000"] = partial(score, "roc_auc", 10**6, 100)


def auc_by_ranks(truth, scores, axis):
    hits, ranks = truth.sum(axis), stats.rankdata(scores, axis=axis)
    return ((ranks * truth).sum(axis) / hits - (hits + 1) / 2) / (truth.shape[axis] - hits)


# rapidstats overflows its stack on many small resamples.
CASES["AUC, n = 300"] = partial(
    against_scipy,
    lambda: (np.arange(300) % 2, RNG.random(300)),
    "roc_auc",
    auc_by_ranks,
    2000,
    paired=True,
)
CASES["average precision, n = 300"] = partial(score, "average_precision", 300, 50)


def ols(n, p, count):
    X, y = RNG.normal(size=(n, p)), RNG.normal(size=n)

    def loop():
        for _ in range(count):
            drawn = X[rows := RNG.integers(n, size=n)]
            np.linalg.solve(drawn.T @ drawn, drawn.T @ y[rows])

    return ours((X, y), gr.stats.ols(False), count), {"NumPy": loop}


for n, p, count in [(60, 3, 20_000), (2000, 100, 500), (10**6, 5, 100)]:
    CASES[f"OLS, {n:,} x {p}"] = partial(ols, n, p, count)

CASES["resample_indices, n = 1,000"] = lambda: (
    partial(gr.resample_indices, 1000, 20_000, rng=0),
    {"NumPy": partial(RNG.integers, 1000, size=(20_000, 1000))},
)
