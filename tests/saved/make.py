"""Objects to pickle. This script, run with the first release, wrote the files beside it."""

import pickle
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

import gpuresample as gr

PATH = Path(__file__).with_name("version-1.pickle")
X = np.random.default_rng(0).normal(size=(40, 3))
Y = X[:, 0] + np.random.default_rng(1).normal(size=40)
WEIGHTS, GROUPS = np.arange(40) % 4, np.arange(40) % 10
GAPPY = np.where(X > 1.5, np.nan, X)


def result(data, statistic, **options):
    return gr.bootstrap(data, statistic, n_resamples=60, rng=0, **options)


def of_result(one):
    return [one.interval(0.8), one.interval(0.9, "percentile"), one.standard_error, one.bias]


def of_forest(forest, y=Y):
    importance = gr.oob_importance(forest, X, y)
    return [
        forest.apply(X),
        np.concatenate(forest.estimators_samples_),
        importance.importances,
        gr.oob_curve(forest, X, y).error,
    ]


def of_regressor(forest):
    return [*of_forest(forest), gr.predict_quantiles(forest, X, Y, X + 0.1, [0.2, 0.8])]


def forest(**options):
    return gr.RandomForestRegressor(8, min_samples_leaf=3, random_state=0).fit(X, Y, **options)


def classifier(class_weight):
    return gr.RandomForestClassifier(8, class_weight=class_weight, random_state=0).fit(X, Y > 1)


# How each object is made, and the values that it must still give.
OBJECTS = {
    "mean": (lambda: result(Y, "mean"), of_result),
    "median": (lambda: result((X,), "median"), lambda one: one.interval(simultaneous=True)),
    "studentized": (lambda: result((X, Y), "ols", method="studentized"), of_result),
    "wild": (lambda: result((X, Y), "ols", scheme=gr.schemes.Wild(GROUPS)), of_result),
    "loocv": (lambda: gr.loocv(X, Y, alpha=[0, 9]), lambda one: [one.mse, one.residuals]),
    "search": (
        lambda: gr.GridSearchCV(Ridge(), {"alpha": [1, 9]}).fit(X, Y),
        lambda one: [one.predict(X), one.one_se_params_["alpha"]],
    ),
    "weighted forest": (lambda: forest(sample_weight=WEIGHTS), of_regressor),
    "grouped forest": (lambda: forest(sample_weight=WEIGHTS, groups=GROUPS), of_regressor),
    "balanced forest": (lambda: classifier("balanced"), lambda one: of_forest(one, Y > 1)),
    "subsample forest": (
        lambda: classifier("balanced_subsample"),
        lambda one: of_forest(one, Y > 1),
    ),
    "imputer": (
        lambda: gr.ProximityImputer(forest(), max_iter=2).fit(GAPPY),
        lambda one: [one.transform(GAPPY[::-1])],
    ),
    "importance": (lambda: gr.oob_importance(forest(), X, Y), lambda one: [one.z_score]),
    "curve": (lambda: gr.oob_curve(forest(), X, Y), lambda one: [one.error]),
    "tuning": (lambda: gr.tune_max_features(forest(), X, Y), lambda one: [one.error]),
    "strength": (lambda: gr.strength_and_correlation(forest(), X, Y), lambda one: [one.strength]),
}

if __name__ == "__main__":
    made = {name: make() for name, (make, _) in OBJECTS.items()}
    values = {name: [np.asarray(x) for x in OBJECTS[name][1](one)] for name, one in made.items()}
    PATH.write_bytes(pickle.dumps((made, values)))
    made["weighted forest"].save(PATH.with_name("version-1-weighted.forest"))
