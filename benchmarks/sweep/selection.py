"""Model selection, sparse forests and permutation tests, mostly on real tables."""

from functools import partial

import numpy as np
from scipy import stats
from sklearn import ensemble
from sklearn import model_selection as sk
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

import gpuresample as gr

from ..bootstrap import RNG, correlation
from ..forest import real
from .bootstrap import of_arms
from .models import scaled

CASES = {}
TABLES = {
    "College": ("ISLR", "College", "Apps"),
    "Caravan": ("ISLR", "Caravan", "Purchase"),
    "Smarket": ("ISLR", "Smarket", "Direction"),
    "cells": ("modeldata", "cells", "class"),
    "diamonds": ("ggplot2", "diamonds", "price"),
    "meats": ("modeldata", "meats", "fat"),
    "InstEval": ("lme4", "InstEval", "y"),
}


def both(call):
    return partial(call, gr), {
        f"scikit-learn, {jobs}": partial(call, sk, n_jobs=jobs) for jobs in (1, -1)
    }


def validated(model, table):
    X, y = real(*TABLES[table])
    return both(lambda library, **jobs: library.cross_validate(model, X, y, cv=10, **jobs))


def searched(model, grid, table):
    X, y = real(*TABLES[table])
    return both(lambda library, **jobs: library.GridSearchCV(model, grid, **jobs).fit(X, y))


for work, *arguments in [
    ("one lasso, College", scaled(Lasso(10)), "College"),
    ("one lasso, diamonds", scaled(Lasso(10)), "diamonds"),
    ("LDA, Caravan", LinearDiscriminantAnalysis(), "Caravan"),
    ("QDA, Smarket", QuadraticDiscriminantAnalysis(), "Smarket"),
    ("balanced logistic, cells", scaled(LogisticRegression(class_weight="balanced")), "cells"),
]:
    CASES[f"cross_validate: {work}"] = partial(validated, *arguments)
PCR = make_pipeline(StandardScaler(), PCA(), LinearRegression())
for work, *arguments in [
    ("PLS, meats", PLSRegression(), {"n_components": range(1, 15)}, "meats"),
    ("PCR, College", PCR, {"pca__n_components": [2, 9]}, "College"),
    ("ridge, meats", Ridge(), {"alpha": np.logspace(-4, 1, 20)}, "meats"),
]:
    CASES[f"search: {work}"] = partial(searched, *arguments)


def elastic_net(table, l1_ratio):
    X, y = map(scale, real(*TABLES[table]))
    alphas = np.abs(y @ X).max() / len(y) / l1_ratio * np.geomspace(1, 1e-3, 100)
    search = gr.GridSearchCV(ElasticNet(l1_ratio=l1_ratio), {"alpha": alphas})
    peer = ElasticNetCV(l1_ratio=l1_ratio, alphas=alphas)
    return partial(search.fit, X, y), {"ElasticNetCV": partial(peer.fit, X, y)}


for table, l1_ratio in [("College", 1), ("diamonds", 1), ("Caravan", 0.5), ("cells", 0.5)]:
    work = f"search: 100 alphas, l1_ratio = {l1_ratio}, {table}"
    CASES[work] = partial(elastic_net, table, l1_ratio)


def point_632():
    from mlxtend.evaluate import bootstrap_point632_score

    arguments = LinearRegression(), *real(*TABLES["College"])
    peer = partial(bootstrap_point632_score, *arguments)
    return partial(gr.bootstrap_score, *arguments, method=".632"), {"mlxtend": peer}


CASES["bootstrap_score: least squares, College"] = point_632


def one_hot(step):
    X, y = real(*TABLES["InstEval"])
    X, y = OneHotEncoder().fit_transform(X[:20_000]), y[:20_000]
    forests = (one.RandomForestClassifier(10, n_jobs=-1).fit(X, y) for one in (gr, ensemble))
    ours, theirs = (partial(getattr(one, step), X, *[y] * (step == "fit")) for one in forests)
    return ours, {"scikit-learn": theirs}


for step in ("fit", "predict"):
    CASES[f"{step}: 10 trees, InstEval in one-hot columns"] = partial(one_hot, step)


def permuted(sizes, statistic, function, count, kind="independent"):
    data = tuple(RNG.lognormal(size=size) for size in sizes)
    options = {"n_resamples": count, "permutation_type": kind}
    peer = partial(stats.permutation_test, data, function, **options)
    batches = {max(1, cells // sum(sizes)) for cells in (2**16, 2**20)}
    peers = {f"SciPy, {batch}": partial(peer, batch=batch) for batch in batches}
    return partial(gr.permutation_test, data, statistic, **options), peers


def of_medians(a, b, axis):
    return np.median(a, axis) - np.median(b, axis)


for work, *arguments in [
    ("means, exact, 7 and 8", (7, 8), gr.stats.difference("mean"), of_arms, 9999),
    ("means, 300 and 200,000", (300, 200_000), of_arms, of_arms, 199),
    ("medians, 150 and 170", (150, 170), of_medians, of_medians, 9999),
    ("paired means, 60", (60, 60), of_arms, of_arms, 9999, "samples"),
    ("correlation, 5,000", (5000, 5000), "correlation", correlation, 999, "pairings"),
]:
    CASES[f"permutation: {work}"] = partial(permuted, *arguments)
