"""Data whose truth is known. Errors are standard normal unless the name says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import signal, stats

import gpuresample as gr
from gpuresample import schemes

from . import standard

LOGNORMAL_MEAN = np.exp(0.5)


@dataclass
class Trial:
    """One data set. Of several outputs, the last counts."""

    data: Any
    statistic: Any
    truth: float
    #: The ends by the standard method.
    reference: np.ndarray
    options: dict = field(default_factory=dict)


@dataclass
class Design:
    draw: Callable[[np.random.Generator], Trial]
    standard: str
    #: The least coverage, in percent, that the default must reach.
    target: float


def normal(n, scale=1):
    return lambda rng: rng.normal(0, scale, n)


def lognormal(n):
    """Centred, as all of these are."""
    return lambda rng: rng.lognormal(size=n) - LOGNORMAL_MEAN


def revenue(n):
    """One user in twenty buys, for a log-normal amount with sigma 1.5."""
    return lambda rng: (rng.random(n) < 0.05) * rng.lognormal(0, 1.5, n) - 0.05 * np.exp(1.125)


def mean(sample, rng, statistic="mean", **options):
    x = sample(rng)
    level = 0.95 if "alternative" in options else 0.975
    return Trial(x, statistic, 0, standard.student(x, level), options)


def difference(of_a, of_b, rng, statistic=None, **options):
    a, b = of_a(rng), of_b(rng)
    level = 0.95 if "alternative" in options else 0.975
    statistic = statistic or gr.stats.difference("mean")
    return Trial((a, b), statistic, 0, standard.welch(a, b, level), options | {"paired": False})


def paired(sample, rng):
    a, b = sample(rng), sample(rng)
    return Trial((a, b), gr.stats.difference("mean"), 0, standard.student(a - b), {"paired": True})


def lift(rng):
    a, b = rng.lognormal(size=(2, 100))
    statistic = gr.stats.difference("mean", relative=True)
    return Trial((a, b), statistic, 0, standard.welch(a, b, relative=True), {"paired": False})


def ratio(rng):
    views = rng.lognormal(size=30)
    clicks = views * rng.gamma(2, 0.25, 30)
    return Trial((clicks, views), "ratio", 0.5, standard.ratio(clicks, views))


def proportion(n, p, rng):
    hits = rng.random(n) < p
    return Trial(hits, "mean", p, standard.wilson(hits))


def correlation(rng):
    x, noise = rng.normal(size=(2, 15))
    y = 0.6 * x + 0.8 * noise
    return Trial((x, y), "correlation", 0.6, standard.fisher(x, y))


def auc(rng):
    truth = np.arange(100) < 20
    scores = 1.5 * truth + rng.normal(size=100)
    area, options = stats.norm.cdf(1.5 / 2**0.5), {"scheme": schemes.Stratified(truth)}
    return Trial((truth, scores), "roc_auc", area, standard.delong(truth, scores), options)


def quantile(n, q, rng):
    x = rng.lognormal(size=n)
    truth = np.exp(stats.norm.ppf(q))
    return Trial(x, gr.stats.quantile(q), truth, standard.order_statistics(x, q))


def maximum(n, rng):
    x = rng.random(n)
    return Trial(x, np.max, 1, standard.order_statistics(x, 1))


def clustered_mean(sizes, rng):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(sizes))[groups] + rng.normal(size=len(groups))
    reference = standard.ratio(np.bincount(groups, x), np.array(sizes))
    return Trial(x, "mean", 0, reference, {"scheme": schemes.Clustered(groups)})


def clustered_quantile(count, spread, q, rng):
    groups = np.repeat(np.arange(count), 40)
    x = rng.normal(0, spread, count)[groups] + rng.normal(size=len(groups))
    truth, options = np.hypot(spread, 1) * stats.norm.ppf(q), {"scheme": schemes.Clustered(groups)}
    return Trial(x, gr.stats.quantile(q), truth, standard.woodruff(x, groups, q), options)


def stratified_mean(rng):
    table = np.linspace(-5, 5, 30)[:, None] + rng.normal(size=(30, 2))
    scheme = schemes.Stratified(np.arange(60) // 2)
    return Trial(table.ravel(), "mean", 0, standard.survey(table), {"scheme": scheme})


def series(rho, scheme, rng, noise=0):
    x = signal.lfilter([1], [1, -rho], rng.normal(size=300))[100:] + rng.normal(0, noise, 200)
    return Trial(x, "mean", 0, standard.cosine_har(x), {"scheme": scheme})


def residuals(scheme, rng):
    data = rng.normal(size=(40, 10)), rng.normal(size=40)
    return Trial(data, "ols", 0, standard.classical(*data), {"scheme": scheme})


def skewed_design(scheme, is_heteroscedastic, rng):
    x = rng.lognormal(size=50)
    y = rng.normal(size=50) * (x if is_heteroscedastic else 1)
    return Trial((x, y), "ols", 0, standard.hc3(x, y), {"scheme": scheme})


def clustered_slope(kind, count, rng, treated=0):
    groups = np.repeat(np.arange(count), 20)
    effects, noise = rng.normal(size=(2, count))[:, groups], rng.normal(size=(2, len(groups)))
    x = 1.0 * (groups < treated) if treated else effects[0] + 0.5 * noise[0]
    y = effects[1] + noise[1]
    return Trial(
        (x, y), "ols", 0, standard.cluster_jackknife(x, y, groups), {"scheme": kind(groups)}
    )


def logistic(rng):
    x = rng.normal(size=100)
    y = rng.random(100) < 1 / (1 + np.exp(-x))
    return Trial((x, y), "logistic", 1, standard.logistic_wald(x, y))


def own_mean(x, axis):
    return x.mean(axis)


def own_difference(a, b, axis):
    return a.mean(axis) - b.mean(axis)


def _design(standard, target, draw, *arguments, **options):
    return Design(partial(draw, *arguments, **options), standard, target)


_SKEWED_ARMS, _UNEQUAL_ARMS = (lognormal(30), lognormal(30)), (normal(10, 3), normal(100))
_JACKKNIFE, _HAR = "cluster jackknife", "cosine HAR"
DESIGNS = {
    "mean, 4 normal values": _design("t", 92, mean, normal(4)),
    "mean, 10 normal values": _design("t", 93, mean, normal(10)),
    "the same as a callable": _design("t", 93, mean, normal(10), statistic=own_mean),
    "mean, 30 log-normal values": _design("t", 90, mean, lognormal(30)),
    "the same, upper bound": _design("t", 88, mean, lognormal(30), alternative="less"),
    "the same, lower bound": _design("t", 93, mean, lognormal(30), alternative="greater"),
    "mean, revenue of 500 users": _design("t", 85, mean, revenue(500)),
    "mean, 10 normal values, `Bayesian()`": _design(
        "t", 93, mean, normal(10), scheme=schemes.Bayesian()
    ),
    "mean, 10 normal values, `Poisson()`": _design(
        "t", 93, mean, normal(10), scheme=schemes.Poisson()
    ),
    "proportion of 0.05, n = 100": _design("Wilson", 93, proportion, 100, 0.05),
    "proportion of 0.95, n = 30": _design("Wilson", 93, proportion, 30, 0.95),
    "proportion of 0.3, n = 30": _design("Wilson", 93, proportion, 30, 0.3),
    "ratio, 30 log-normal denominators": _design("delta method", 90, ratio),
    "correlation of 0.6, n = 15": _design("Fisher's z", 93, correlation),
    "AUC, 20 and 80 cases": _design("DeLong", 93, auc),
    "median, n = 20": _design("order statistics", 93, quantile, 20, 0.5),
    "90th percentile, n = 100": _design("order statistics", 93, quantile, 100, 0.9),
    "99th percentile, n = 200": _design("order statistics", 93, quantile, 200, 0.99),
    "maximum of 50 uniform values": _design("order statistics", 93, maximum, 50),
    "difference, A/A revenue, 1,000 an arm": _design(
        "Welch", 94, difference, revenue(1000), revenue(1000)
    ),
    "difference, log-normal, 30 and 30": _design("Welch", 94, difference, *_SKEWED_ARMS),
    "the same as a two-sample callable": _design(
        "Welch", 92, difference, *_SKEWED_ARMS, statistic=own_difference
    ),
    "the same, one-sided": _design("Welch", 94, difference, *_SKEWED_ARMS, alternative="less"),
    "difference, normal, 10 and 100, unequal spread": _design(
        "Welch", 93, difference, *_UNEQUAL_ARMS
    ),
    "the same, 3 and 100": _design("Welch", 92, difference, normal(3, 5), normal(100)),
    "difference, log-normal, 20 and 200": _design(
        "Welch", 88, difference, lognormal(20), lognormal(200)
    ),
    "relative difference, log-normal, 100 and 100": _design("delta method", 93, lift),
    "paired difference, 30 log-normal pairs": _design("t", 93, paired, lognormal(30)),
    "mean, 6 clusters": _design("t", 93, clustered_mean, [20] * 6),
    "mean, 20 clusters of 1 to 100 rows": _design(
        "t", 90, clustered_mean, np.geomspace(1, 100, 20).astype(int)
    ),
    "90th percentile, 30 clusters of 40": _design("Woodruff", 92, clustered_quantile, 30, 1, 0.9),
    "95th percentile, 10 tight clusters of 40": _design(
        "Woodruff", 93, clustered_quantile, 10, 3, 0.95
    ),
    "mean, 30 strata of 2": _design("survey t", 93, stratified_mean),
    "mean, AR(0.5), n = 200, `StationaryBlock()`": _design(
        _HAR, 92.5, series, 0.5, schemes.StationaryBlock()
    ),
    "the same, `MovingBlock(6)`": _design(_HAR, 92.5, series, 0.5, schemes.MovingBlock(6)),
    "the same, `CircularBlock(20)`": _design(_HAR, 92.5, series, 0.5, schemes.CircularBlock(20)),
    "the same, `MovingBlock(50)`": _design(_HAR, 92.5, series, 0.5, schemes.MovingBlock(50)),
    "mean, AR(0.9), n = 200, `MovingBlock()`": _design(
        _HAR, 88, series, 0.9, schemes.MovingBlock()
    ),
    "the same, with as much white noise": _design(
        _HAR, 86, series, 0.9, schemes.MovingBlock(), noise=2.3
    ),
    "slope, `Residual()`, n = 40, p = 10": _design("t", 93, residuals, schemes.Residual()),
    "the same, `Bayesian()`": _design("t", 93, residuals, schemes.Bayesian()),
    "slope, `Wild()`, n = 50, strong heteroscedasticity": _design(
        "HC3", 86, skewed_design, schemes.Wild(), True
    ),
    "the same, pairs": _design("HC3", 86, skewed_design, None, True),
    "slope, pairs, n = 50, equal variances": _design("HC3", 93, skewed_design, None, False),
    "slope, `Wild(groups)`, 6 clusters": _design(_JACKKNIFE, 93, clustered_slope, schemes.Wild, 6),
    "the same, 10 clusters": _design(_JACKKNIFE, 93, clustered_slope, schemes.Wild, 10),
    "the same, 20 clusters": _design(_JACKKNIFE, 93, clustered_slope, schemes.Wild, 20),
    "the same, 3 of 12 clusters treated": _design(
        _JACKKNIFE, 93, clustered_slope, schemes.Wild, 12, treated=3
    ),
    "slope, `Clustered(groups)`, 10 clusters": _design(
        _JACKKNIFE, 93, clustered_slope, schemes.Clustered, 10
    ),
    "logistic slope, n = 100": _design("Wald", 93, logistic),
}
