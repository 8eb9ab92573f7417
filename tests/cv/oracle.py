"""Accurate refits by scikit-learn, and the splitters and data to compare on."""

import warnings

import numpy as np
from sklearn import model_selection as sk
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

N = 48
GROUPS = np.arange(N) % 7
_RNG = np.random.default_rng(0)

SPLITTERS = {
    "k-fold": 4,
    "shuffled": sk.KFold(3, shuffle=True, random_state=0),
    "repeated": sk.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "validation set": sk.ShuffleSplit(2, train_size=0.6, test_size=0.3, random_state=0),
    "grouped": sk.GroupKFold(3),
    "time series": sk.TimeSeriesSplit(2, test_size=8, gap=2),
    "some rows never tested": sk.PredefinedSplit(np.arange(N) % 4 - 1),
    "rows repeated in training": [(_RNG.integers(0, 36, 70), np.arange(36, N)) for _ in range(2)],
    "leave one out": sk.LeaveOneOut(),
}

PIPELINES = {
    "bare": [],
    "scaled": [StandardScaler()],
    "scaled only": [StandardScaler(with_mean=False)],
    "powers": [PolynomialFeatures(2)],
    "interactions": [PolynomialFeatures((2, 3), interaction_only=True, include_bias=False)],
    "scaled powers": [StandardScaler(), PolynomialFeatures(2, include_bias=False)],
    "powers scaled": [PolynomialFeatures(2), StandardScaler()],
}


def model(pipeline, final):
    return make_pipeline(*PIPELINES[pipeline], final) if PIPELINES[pipeline] else final


def least_squares(**options):
    return LinearRegression(tol=1e-12, **options)


def ridge(alpha=1.0, **options):
    return Ridge(alpha, solver="svd", **options)


def logistic(C=1.0, **options):
    return LogisticRegression(C=C, solver="newton-cg", tol=1e-11, max_iter=1000, **options)


def make_data(seed, n_classes=0, n_targets=None, p=3, n=N):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p) + rng.normal(size=p)
    if not n_classes:
        return X, (np.sin(X[:, :1]) + X[:, 1:2] + rng.normal(size=(n, n_targets or 1)))[
            :, slice(None) if n_targets else 0
        ]
    y = (np.arange(n) + np.arange(n) // 12) % n_classes
    X[:, 0] += y
    return X, y


def refit(function, *arguments, **options):
    """Call scikit-learn, whose solvers warn when they reach the limit of precision."""
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)


def groups_for(cv):
    return {"groups": GROUPS} if isinstance(cv, sk.GroupKFold) else {}
