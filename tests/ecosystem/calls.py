"""Every public function that takes data, as a call of (X, y) that returns an array."""

import numpy as np
from sklearn.linear_model import Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr
from gpuresample._inputs.arrays import shape_of

RNG = np.random.default_rng(0)
X = RNG.integers(0, 50, (60, 3)).astype(float)
Y = X[:, 0] // 10 + RNG.integers(0, 3, 60)


def forest(X, y):
    return gr.RandomForestRegressor(15, random_state=0).fit(X, y)


def boot(data, statistic, **options):
    return gr.bootstrap(data, statistic, n_resamples=30, rng=0, **options).confidence_interval.low


def search(X, y):
    return gr.GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=3).fit(X, y)


CALLS = {
    "mean": lambda X, y: boot((X,), "mean"),
    "quantile": lambda X, y: boot((X,), gr.stats.quantile([0.3, 0.6]), method="basic"),
    "clustered": lambda X, y: boot((X,), "std", scheme=gr.schemes.Clustered(y)),
    "blocks": lambda X, y: boot((y,), "var", scheme=gr.schemes.MovingBlock(2)),
    "poisson": lambda X, y: boot((X,), "sum", scheme=gr.schemes.Poisson()),
    "ols": lambda X, y: boot((X, y), "ols"),
    "mae": lambda X, y: boot((y, np.ones(shape_of(y))), "mae"),
    "permutations": lambda X, y: (
        gr.permutation_test((X,), "mean", permutation_type="samples", n_resamples=30, rng=0).pvalue
    ),
    "loocv": lambda X, y: gr.loocv(X, y, alpha=[0, 1]).residuals,
    "cross_val_score": lambda X, y: gr.cross_val_score(KNeighborsRegressor(2), X, y, cv=3),
    "cross_val_predict": lambda X, y: gr.cross_val_predict(Ridge(), X, y, cv=3),
    "refit": lambda X, y: gr.cross_val_predict(DecisionTreeRegressor(random_state=0), X, y, cv=3),
    "cross_validate": lambda X, y: gr.cross_validate(Lasso(0.1), X, y, cv=3)["test_score"],
    "bootstrap_score": lambda X, y: (
        gr.bootstrap_score(Ridge(), X, y, n_resamples=3, rng=0).resample_scores
    ),
    "quantile forest": lambda X, y: (
        gr.QuantileForestRegressor(15, random_state=0).fit(X, y).predict(X, 0.3)
    ),
    "search": lambda X, y: search(X, y).predict(X),
    "predict": lambda X, y: forest(X, y).predict(X),
    "apply": lambda X, y: forest(X, y).apply(X),
    "classes": lambda X, y: gr.RandomForestClassifier(5, random_state=0).fit(X, y).predict(X),
    "oob_curve": lambda X, y: gr.oob_curve(forest(X, y), X, y).error,
    "oob_importance": lambda X, y: gr.oob_importance(forest(X, y), X, y).importances_mean,
    "tune_max_features": lambda X, y: gr.tune_max_features(forest(X, y), X, y).error,
    "proximity": lambda X, y: gr.proximity(forest(X, y), X, oob=True),
    "outlier_scores": lambda X, y: gr.outlier_scores(forest(X, y), X, y),
    "predict_quantiles": lambda X, y: gr.predict_quantiles(forest(X, y), X, y, X, [0.1, 0.9]),
    "imputer": lambda X, y: gr.ProximityImputer(
        gr.RandomForestRegressor(3), max_iter=1
    ).fit_transform(X),
}
