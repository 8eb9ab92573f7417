"""The bootstrap against SciPy, tsbootstrap and, on a GPU, plain CuPy."""

import subprocess
import sys
from functools import partial

import numpy as np
from scipy import stats

import gpuresample as gr

from .harness import Case, Peer, fastest, sized

RNG = np.random.default_rng(0)


def standard_error(library, data, statistic, n_resamples, **options):
    options = {"method": "percentile", "rng": 0} | options
    result = library.bootstrap(data, statistic, n_resamples=n_resamples, **options)
    return result.standard_error.mean()


def scipy_peer(data, statistic, n_resamples, target, cells=(2**14, 2**16, 2**18, 2**20), **options):
    """SciPy at the `batch` that is fastest on a short run."""
    run = partial(standard_error, stats, data, statistic, **options)
    batches = {min(max(1, count // data[0].size), n_resamples) for count in (*cells, 2**23)}
    short = min(n_resamples, 2 * max(batches))
    batch = fastest({b: partial(run, short, batch=b) for b in batches})
    return Peer(f"SciPy, batch {batch:,}", partial(run, n_resamples, batch=batch), target)


def tsbootstrap_peer(x, n_resamples, target, method=None):
    from tsbootstrap import IID, bootstrap_reduce

    def run():
        options = {"n_bootstraps": n_resamples, "random_state": 0, "backend": "compiled"}
        values = bootstrap_reduce(x, method=method or IID(), statistic="mean", **options).statistics
        np.quantile(values, [0.025, 0.975])
        return values.std(ddof=1)

    return Peer("tsbootstrap, compiled", run, target)


def cupy_peer(x, n_resamples, target):
    import cupy

    def run(total, batch):
        rng, means = cupy.random.RandomState(0), cupy.empty(total)
        for start in range(0, total, batch):
            rows = rng.randint(0, len(x), (min(batch, total - start), len(x)), dtype=cupy.int32)
            means[start : start + batch] = x[rows].mean(axis=1)
        cupy.quantile(means, cupy.array([0.025, 0.975]))
        return means.std(ddof=1)

    batches = [2**power // len(x) for power in sized((22, 24, 26, 28), (12, 13))]
    batch = fastest({b: partial(run, max(batches), b) for b in batches})
    return Peer(f"CuPy, batch {batch:,}", partial(run, n_resamples, batch), target)


def correlation(x, y, axis):
    """Faster than `scipy.stats.pearsonr`, which also computes a p-value."""
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def cheap(x, axis):
    return x.mean(axis)


def case(work, data, statistic, n_resamples, peers, device="cpu", **options):
    run = partial(standard_error, gr, data, statistic, n_resamples, device=device, **options)
    return Case(f"{work}, n = {len(data[0]):,}, B = {n_resamples:,}", run, peers, "SE")


def mean_case(n, n_resamples, over_tsbootstrap, over_scipy):
    x = RNG.lognormal(size=n)
    peers = [tsbootstrap_peer(x, n_resamples, over_tsbootstrap)]
    peers.append(scipy_peer((x,), np.mean, n_resamples, over_scipy))
    return case("mean", (x,), "mean", n_resamples, peers)


def correlation_case():
    data = tuple(RNG.normal(size=(2, 1000)))
    peer = scipy_peer(data, correlation, 100_000, 8, paired=True)
    return case("correlation", data, "correlation", 100_000, [peer])


def columns_case():
    data = (RNG.normal(size=(1000, 2000)),)
    return case("2,000 means", data, "mean", 10_000, [scipy_peer(data, np.mean, 10_000, 30)])


def callable_case(n, n_resamples):
    data = (RNG.lognormal(size=n),)
    peer = scipy_peer(data, cheap, n_resamples, 2)
    return case("vectorised callable, not traced", data, cheap, n_resamples, [peer], trace=False)


def defaults_case(n, n_resamples, method, target):
    data = (RNG.lognormal(size=n),)
    run = partial(standard_error, stats, data, np.mean, n_resamples, method=method)
    peers = [Peer("SciPy, defaults", run, target)]
    ours = None if method == "BCa" else method  # each library's default
    return case(f"mean, {ours or 'defaults'}", data, np.mean, n_resamples, peers, method=ours)


def default_mean_case():
    x = RNG.lognormal(size=1000)
    peers = [tsbootstrap_peer(x, 100_000, 5), scipy_peer((x,), np.mean, 100_000, 8)]
    return case("mean, default interval", (x,), "mean", 100_000, peers, method=None)


def difference_of_means(a, b, axis):
    return a.mean(axis) - b.mean(axis)


def default_difference_case():
    """SciPy gives only its quickest interval, the percentile one."""
    data, options = tuple(RNG.lognormal(size=(2, 1000))), {"paired": False, "method": None}
    peers = [scipy_peer(data, difference_of_means, 100_000, 5)]
    work = "difference of means, default interval"
    return case(work, data, gr.stats.difference("mean"), 100_000, peers, **options)


def gpu_mean_case(device, n, n_resamples):
    import cupy

    x = cupy.asarray(RNG.lognormal(size=n))
    peers = [cupy_peer(x, n_resamples, 4)]
    # SciPy draws on the host, so the longer job would take minutes.
    if n * n_resamples <= 10**9:
        peers.append(scipy_peer((x,), cupy.mean, n_resamples, None, cells=(2**21, 2**25)))
    return case("mean", (x,), "mean", n_resamples, peers, device)


def crossover_case(device, n, n_resamples):
    """Host input on either device. With `startup_case`, this shows where "auto" should switch."""
    data = (RNG.lognormal(size=n),)
    peer = Peer(
        "our CPU route", partial(standard_error, gr, data, "mean", n_resamples, device="cpu")
    )
    return case("mean of host input", data, "mean", n_resamples, [peer], device)


def startup_case(device):
    def run(device):
        call = f"gr.bootstrap([1, 2, 4, 8], 'mean', rng=0, device={device!r}).standard_error"
        code = f"import gpuresample as gr; print({call})"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    work = "a new process's first call, with cached kernels"
    return Case(work, partial(run, device), [Peer("our CPU route", partial(run, "cpu"))], "SE")


def cases(device):
    """Return each case's name with a function that builds it."""
    if device != "cpu":
        sizes = [(10_000, 10**6), (10_000, 10**5), (100, 10**7)]
        means = {
            f"mean-{n}-{b}": partial(gpu_mean_case, device, *sized((n, b), (100, 200)))
            for n, b in sizes
        }
        crossovers = {
            f"crossover-{b}": partial(crossover_case, device, *sized((10_000, b), (100, 200)))
            for b in (10**3, 10**5)
        }
        return means | crossovers | {"startup": partial(startup_case, device)}
    return {
        "mean-1000": partial(mean_case, 1000, 100_000, 5, 8),
        "mean-100000": partial(mean_case, 100_000, 1000, 5, 8),
        "mean-5000000": partial(mean_case, 5_000_000, 100, 5, None),
        "default-mean": default_mean_case,
        "default-difference": default_difference_case,
        "correlation": correlation_case,
        "columns": columns_case,
        "callable-1000": partial(callable_case, 1000, 100_000),
        "callable-100000": partial(callable_case, 100_000, 1000),
        "defaults": partial(defaults_case, 20_000, 9999, "BCa", 50),
        "tiny-bca": partial(defaults_case, 30, 999, "BCa", 1),
        "tiny-percentile": partial(defaults_case, 30, 999, "percentile", 1),
    }
