"""The intervals of standard practice, at 95%. Each returns its two ends."""

import numpy as np
from scipy import stats

BOTH_WAYS = np.array([-1, 1])


def t_interval(estimate, variance, degrees_of_freedom, level=0.975):
    return estimate + BOTH_WAYS * stats.t.ppf(level, degrees_of_freedom) * np.sqrt(variance)


def student(x, level=0.975):
    return t_interval(x.mean(), x.var(ddof=1) / len(x), len(x) - 1, level)


def welch(a, b, level=0.975, relative=False):
    """With `relative`, of a / b - 1 by the delta method."""
    parts = np.array([x.var(ddof=1) / len(x) for x in (a, b)])
    estimate = a.mean() - b.mean()
    if relative:
        estimate, parts = (
            estimate / b.mean(),
            parts * [1, (a.mean() / b.mean()) ** 2] / b.mean() ** 2,
        )
    degrees = parts.sum() ** 2 / (parts**2 / [len(a) - 1, len(b) - 1]).sum()
    return t_interval(estimate, parts.sum(), degrees, level)


def ratio(top, bottom):
    """By the delta method. Of clusters' totals and sizes, it is the cluster-robust t of a mean."""
    estimate, n = top.sum() / bottom.sum(), len(top)
    return t_interval(
        estimate, n * (top - estimate * bottom).var(ddof=1) / bottom.sum() ** 2, n - 1
    )


def survey(strata):
    """Of the mean of a (strata, units) table."""
    count, size = strata.shape
    return t_interval(
        strata.mean(), strata.var(axis=1, ddof=1).mean() / strata.size, count * (size - 1)
    )


def wilson(hits):
    return np.array(stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson"))


def fisher(x, y):
    return np.tanh(np.arctanh(np.corrcoef(x, y)[0, 1]) + BOTH_WAYS * 1.96 / np.sqrt(len(x) - 3))


def delong(truth, scores):
    wins = scores[truth][:, None] > scores[~truth]
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    return t_interval(wins.mean(), variance, np.inf)


def order_statistics(x, q):
    ranks = stats.binom.ppf([0.025, 0.975], len(x), q).astype(int) + np.array([0, 1])
    return np.r_[-np.inf, np.sort(x), np.inf][ranks]


def woodruff(x, groups, q):
    """Invert the cluster-robust interval of the share below the estimate."""
    shares = ratio(np.bincount(groups, x <= np.quantile(x, q)), np.bincount(groups))
    return np.quantile(x, shares.clip(0, 1))


def cosine_har(x):
    """The equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018)."""
    n = len(x)
    count = int(0.4 * n ** (2 / 3))
    waves = np.cos(np.pi * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5) / n)
    return t_interval(x.mean(), 2 * np.mean((waves @ x) ** 2) / n**2, count)


def _last_slope(X, y):
    """Return the design, the row that gives its last coefficient from y, and the residuals."""
    design = np.column_stack([np.ones(len(y)), X])
    inverse = np.linalg.pinv(design)
    return design, inverse, y - design @ (inverse @ y)


def classical(X, y):
    design, inverse, residuals = _last_slope(X, y)
    degrees = len(y) - design.shape[1]
    return t_interval(
        inverse[-1] @ y, inverse[-1] @ inverse[-1] * (residuals @ residuals) / degrees, degrees
    )


def hc3(X, y):
    design, inverse, residuals = _last_slope(X, y)
    changes = inverse[-1] * residuals / (1 - np.einsum("ij,ji->i", design, inverse))
    return t_interval(inverse[-1] @ y, changes @ changes, len(y) - design.shape[1])


def cluster_jackknife(X, y, groups):
    """CV3, with a t of one degree fewer than the clusters."""
    design, inverse, _ = _last_slope(X, y)
    count, estimate = groups.max() + 1, inverse[-1] @ y
    fits = [np.linalg.lstsq(design[groups != g], y[groups != g])[0][-1] for g in range(count)]
    return t_interval(estimate, (count - 1) * np.mean((np.array(fits) - estimate) ** 2), count - 1)


def logistic_wald(x, y):
    design, fit = np.column_stack([np.ones(len(y)), x]), np.zeros(2)
    for _ in range(12):
        chances = 1 / (1 + np.exp(-design @ fit))
        covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design)
        fit += covariance @ design.T @ (y - chances)
    return t_interval(fit[1], covariance[1, 1], np.inf)
