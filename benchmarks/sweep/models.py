from functools import partial

import numpy as np
import pandas as pd
from sklearn import model_selection as sk
from sklearn.impute import KNNImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import gpuresample as gr

from ..cv import regression
from ..forest import forest_of

CASES = {}


def data(n, p, classes=0, convert=np.asarray):
    X, y = regression(n, p)
    return convert(X), y.argsort().argsort() * classes // n if classes else y


def loocv(n, p, convert=np.asarray):
    X, y = data(n, p, 0, convert)
    alphas = [0.1, 1, 10]
    return partial(gr.loocv, X, y, alpha=alphas), {"RidgeCV": partial(RidgeCV(alphas).fit, X, y)}


CASES["loocv, 20 x 1"] = partial(loocv, 20, 1)
CASES["loocv, 5,000,000 x 3"] = partial(loocv, 5_000_000, 3)
CASES["loocv, 300 x 20,000"] = partial(loocv, 300, 20_000)
CASES["loocv, 5,000 x 1,000"] = partial(loocv, 5000, 1000)
CASES["loocv, 200,000 x 30, float32"] = partial(loocv, 200_000, 30, np.float32)


def validated(model, shape, cv=5, function="cross_val_score"):
    ours, theirs = (
        partial(getattr(one, function), model, *data(*shape), cv=cv) for one in (gr, sk)
    )
    return ours, {f"scikit-learn, {jobs}": partial(theirs, n_jobs=jobs) for jobs in (1, -1)}


def scaled(model):
    return make_pipeline(StandardScaler(), model)


for work, *arguments in [
    ("ridge, 50 x 3", Ridge(), (50, 3)),
    ("ridge, 200 x 5,000", Ridge(), (200, 5000)),
    ("scaled ridge, 50,000 x 20, a frame", scaled(Ridge()), (50_000, 20, 0, pd.DataFrame)),
    (
        "least squares, 2,000,000 x 5, Fortran",
        LinearRegression(),
        (2 * 10**6, 5, 0, np.asfortranarray),
    ),
    ("ridge, time series splits", Ridge(), (30_000, 40), sk.TimeSeriesSplit(8)),
    ("ridge, shuffled splits", Ridge(), (30_000, 40), sk.ShuffleSplit(8, random_state=0)),
    ("ridge predictions, 30,000 x 40", Ridge(), (30_000, 40), 5, "cross_val_predict"),
    ("logistic, 200 x 5", LogisticRegression(), (200, 5, 2)),
    ("logistic, 300,000 x 10", LogisticRegression(), (300_000, 10, 2)),
    ("logistic, 3,000 x 500", LogisticRegression(), (3000, 500, 2)),
    ("KNN, 40,000 x 6", KNeighborsRegressor(), (40_000, 6)),
    ("scaled logistic, 10 classes, 10,000 x 30", scaled(LogisticRegression()), (10_000, 30, 10)),
    ("KNN, 100,000 x 2", KNeighborsRegressor(), (100_000, 2)),
    ("scaled KNN, 5,000 x 200", scaled(KNeighborsClassifier()), (5000, 200, 3)),
    ("KNN, 300 x 8", KNeighborsClassifier(), (300, 8, 3)),
]:
    CASES[f"cross-validation: {work}"] = partial(validated, *arguments)


def refits():
    model, (X, y) = DecisionTreeRegressor(), data(3000, 10)
    ours, theirs = (partial(one.cross_val_score, model, X, y) for one in (gr, sk))
    return ours, {"scikit-learn": theirs}


CASES["cross-validation: the user's tree"] = refits


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


def fit(n_trees, shape, peer="scikit-learn-intelex", **options):
    X, y = data(*shape)
    ours, theirs = (
        partial(forest_of(name, y, n_trees, **options).fit, X, y) for name in ("gpuresample", peer)
    )
    return ours, {peer: theirs}


for work, *arguments in [
    ("100 trees, 20 x 3", 100, (20, 3, 2)),
    ("100 trees, 3,000 x 10, regression", 100, (3000, 10)),
    ("2 trees, 2,000,000 x 8", 2, (2 * 10**6, 8, 2)),
    ("20 trees, 200 x 20,000", 20, (200, 20_000, 2)),
    ("20 trees, 10,000 x 20, 200 classes", 20, (10_000, 20, 200)),
    ("30 trees, 50,000 x 30, integers", 30, (50_000, 30, 2, np.int8)),
    (
        "20 trees, 30,000 x 15, float32 frame",
        20,
        (30_000, 15, 0, partial(pd.DataFrame, dtype="f4")),
    ),
    ("30 trees, 20,000 x 20, 20% missing", 30, (20_000, 20, 2, with_gaps), "scikit-learn"),
]:
    CASES[f"forest: {work}"] = partial(fit, *arguments)
CASES["forest: 50 trees of depth 5, 200,000 x 20"] = partial(fit, 50, (200_000, 20, 2), max_depth=5)


def categories():
    X, y = data(30_000, 10, 0, lambda X: (X * 15).astype(int) % 100)
    ours, theirs = (forest_of(name, y, 20) for name in ("gpuresample", "scikit-learn-intelex"))
    ours.set_params(categorical_features=list(range(10)))
    return partial(ours.fit, X, y), {"scikit-learn-intelex on codes": partial(theirs.fit, X, y)}


CASES["forest: 20 trees, 30,000 x 10 categories of 100 levels"] = categories


def fitted(shape, peer="scikit-learn-intelex"):
    X, y = data(*shape)
    return (
        X,
        y,
        *(forest_of(name, y, 50).fit(X[:10_000], y[:10_000]) for name in ("gpuresample", peer)),
    )


def predict(shape, n, method="predict", peer="scikit-learn-intelex"):
    X, _, ours, theirs = fitted(shape, peer)
    return partial(getattr(ours, method), X[:n]), {peer: partial(getattr(theirs, method), X[:n])}


CASES["predict: 100 rows of a frame"] = partial(predict, (5000, 20, 2, pd.DataFrame), 100)
CASES["predict: 300,000 rows, regression"] = partial(predict, (300_000, 10), 300_000)
CASES["predict_proba: 20,000 rows, 50 classes"] = partial(
    predict, (20_000, 10, 50), 20_000, "predict_proba"
)
CASES["apply: 50,000 rows"] = partial(predict, (50_000, 10, 2), 50_000, "apply", "scikit-learn")


def importance():
    X, y, ours, theirs = fitted((3000, 12), "scikit-learn")
    peer = partial(permutation_importance, theirs, X, y, n_repeats=1)
    return partial(gr.oob_importance, ours, X, y), {"scikit-learn's permutations": peer}


def proximities():
    from scipy import sparse

    X, _, ours, theirs = fitted((3000, 12, 3), "scikit-learn")

    def peer():
        leaves = theirs.apply(X) + 10_000 * np.arange(50)
        member = sparse.csr_array((np.ones(leaves.size), leaves.ravel(), np.arange(3001) * 50))
        return (member @ member.T).toarray() / 50

    return partial(gr.proximity, ours, X), {"scikit-learn and SciPy": peer}


def imputation():
    X, _ = data(8000, 12, 0, with_gaps)
    return partial(gr.ProximityImputer().fit_transform, X), {
        "KNNImputer": partial(KNNImputer().fit_transform, X)
    }


CASES["oob_importance, 3,000 x 12"] = importance
CASES["proximity, 3,000 rows"] = proximities
CASES["imputation, 8,000 x 12"] = imputation
