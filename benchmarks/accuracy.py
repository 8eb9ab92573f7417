"""Held-out error of forests beside scikit-learn's, at equal settings, over several seeds."""

from functools import partial

import numpy as np
from sklearn import datasets

from .forest import forest_of, real

SEEDS = 10
MOST_ROWS = 20_000


def labelled(package, name, target):
    X, y = real(package, name, target)
    return X, y.astype(int)


def heavy_tails():
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=1.5, size=(MOST_ROWS, 3))
    return X, X[:, 0] + rng.normal(0, 0.1, MOST_ROWS)


def rare_event():
    X = np.random.default_rng(0).normal(size=(MOST_ROWS, 4))
    return X, (X[:, 0] > 2.8).astype(int)


DATA = {
    "breast cancer": partial(datasets.load_breast_cancer, return_X_y=True),
    "digits": partial(datasets.load_digits, return_X_y=True),
    "wine": partial(datasets.load_wine, return_X_y=True),
    "MASS fgl": partial(labelled, "MASS", "fgl", "type"),
    "ISLR OJ": partial(labelled, "ISLR", "OJ", "Purchase"),
    "ISLR Default": partial(labelled, "ISLR", "Default", "default"),
    "diabetes": partial(datasets.load_diabetes, return_X_y=True),
    "MASS Boston": partial(real, "MASS", "Boston", "medv"),
    "ISLR College": partial(real, "ISLR", "College", "Apps"),
    "ISLR Carseats": partial(real, "ISLR", "Carseats", "Sales"),
    "modeldata concrete": partial(real, "modeldata", "concrete", "compressive_strength"),
    "ggplot2 diamonds": partial(real, "ggplot2", "diamonds", "price"),
    "synthetic: heavy tails": heavy_tails,
    "synthetic: rare event": rare_event,
    "synthetic: smooth, no noise": partial(datasets.make_friedman1, 10_000, 5, random_state=0),
    "synthetic: wide": partial(
        datasets.make_classification, 1000, 2000, n_informative=10, random_state=0
    ),
}


def errors(library, X, y):
    """Seed s holds out the same 30% of the rows for both libraries."""
    for seed in range(SEEDS):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [3 * len(y) // 10])
        forest = forest_of(library, y, 100).set_params(random_state=seed).fit(X[train], y[train])
        miss = forest.predict(X[test]) - y[test]
        yield np.sqrt(np.mean(miss**2)) if y.dtype.kind == "f" else np.mean(miss != 0)


def report():
    print("| Data | Size | Error | gpuresample | scikit-learn | Difference, with its SE |")
    print("|---|--:|---|--:|--:|--:|")
    for name, load in DATA.items():
        X, y = (array[:MOST_ROWS] for array in load())
        ours, theirs = (np.array([*errors(one, X, y)]) for one in ("gpuresample", "scikit-learn"))
        spread = np.std(ours - theirs, ddof=1) / np.sqrt(SEEDS)
        cells = [name, f"{len(y):,} x {X.shape[1]:,}", "RMSE" if y.dtype.kind == "f" else "rate"]
        cells += [f"{ours.mean():.4g}", f"{theirs.mean():.4g}"]
        cells += [f"{round(np.mean(ours - theirs), 9):+.2g} ± {spread:.2g}"]
        print("| " + " | ".join(cells) + " |", flush=True)
