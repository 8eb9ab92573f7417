"""The lasso, components, discriminants, searches over forests, .632+, sparse data and quantiles."""

from contextlib import redirect_stdout
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn import model_selection as sk
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import gpuresample as gr

from .harness import Case, Peer, fastest

MSE = "neg_mean_squared_error"


def regression(n, p):
    """Neighbouring columns are correlated, and ten of them matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.5 * X[:, :-1]
    return X, X[:, :10] @ rng.normal(size=10) + rng.normal(size=n)


def at_its_best(name, run, target, settings=(None, -1), setting="n_jobs"):
    runs = {value: partial(run, value) for value in settings}
    best = fastest(runs)
    return Peer(f"{name}, {setting}={best}", runs[best], target)


def lasso(n, p, target):
    X, y = regression(n, p)
    alphas = (
        np.abs((X - X.mean(axis=0)).T @ y).max() / n * np.geomspace(1, 1e-3 if n > p else 1e-2, 100)
    )

    def ours():
        return (
            -gr.GridSearchCV(Lasso(), {"alpha": alphas}, cv=10, scoring=MSE).fit(X, y).best_score_
        )

    def theirs(n_jobs):
        return LassoCV(alphas=alphas, cv=10, n_jobs=n_jobs).fit(X, y).mse_path_.mean(axis=1).min()

    peers = [at_its_best("LassoCV", theirs, target)]
    return Case(f"10-fold lasso, {n:,} x {p:,}, 100 alphas", ours, peers, "MSE")


def components(kind):
    X, y = regression(20_000, 100)
    model, name = PLSRegression(), "n_components"
    if kind == "PCR":
        model, name = make_pipeline(PCA(), LinearRegression()), "pca__n_components"

    def search(library, n_jobs=None):
        options = {"cv": 10, "scoring": MSE, "refit": False, "n_jobs": n_jobs}
        return -library.GridSearchCV(model, {name: range(1, 21)}, **options).fit(X, y).best_score_

    def by_ikpls(n_jobs):
        from ikpls.fast_cross_validation.numpy import PLS

        def errors(truth, predicted):
            return ((predicted - truth) ** 2).mean(axis=(1, 2))

        folds = np.arange(len(y)) // 2000
        with redirect_stdout(None):
            found = PLS(algorithm=2).cross_validate(
                X, y, 20, folds, errors, n_jobs=n_jobs, verbose=0
            )
        return np.mean(list(found.values()), axis=0).min()

    peers = [Peer("GridSearchCV, n_jobs=-1", partial(search, sk, -1), 25)]
    peers += [at_its_best("ikpls", by_ikpls, 2, (1, -1))] if kind == "PLS" else []
    return Case(
        f"10-fold {kind}, 20,000 x 100, 1 to 20 components", partial(search, gr), peers, "MSE"
    )


def discriminant(name, kind):
    X, y = regression(1500, 10)

    def run(library, n_jobs=None):
        return library.cross_val_score(kind(), X, y > 0, cv=sk.LeaveOneOut(), n_jobs=n_jobs).mean()

    peers = [at_its_best("cross_val_score", partial(run, sk), 100)]
    return Case(f"leave-one-out {name}, 1,500 x 10", partial(run, gr), peers, "accuracy")


def refits():
    X, y = regression(5000, 100)
    model, grid = make_pipeline(PCA(), LogisticRegression()), {"pca__n_components": range(5, 55, 5)}

    def run(library, n_jobs=None):
        return library.GridSearchCV(model, grid, n_jobs=n_jobs).fit(X, y > 0).best_score_

    peers = [at_its_best("GridSearchCV", partial(run, sk), 1)]
    return Case(
        "refits of PCA and logistic, 5,000 x 100, 10 sizes", partial(run, gr), peers, "accuracy"
    )


def forest_grid():
    X, y = regression(10_000, 20)

    def run(library, n_jobs=None):
        forest, grid = gr.RandomForestClassifier(random_state=0), {"n_estimators": [50, 100, 200]}
        return library.GridSearchCV(forest, grid, n_jobs=n_jobs).fit(X, y > 0).best_score_

    peers = [at_its_best("scikit-learn's search", partial(run, sk), 1.5)]
    return Case(
        "our forest of 50, 100 or 200 trees, 10,000 x 20", partial(run, gr), peers, "accuracy"
    )


def point_632():
    from mlxtend.evaluate import bootstrap_point632_score

    X, y = regression(1000, 10)
    arguments = LogisticRegression(), X, (y > 0).astype(int)

    def theirs(method):
        return bootstrap_point632_score(*arguments, method=method, random_seed=0).mean()

    # Its .632+ spends most of its time on the score with no information.
    peers = [Peer("mlxtend", partial(theirs, ".632+"), 10, warms_up=False)]
    peers += [Peer("mlxtend's .632", partial(theirs, ".632"), 2)]
    work = ".632+ for logistic regression, 1,000 x 10, B = 200"
    return Case(work, lambda: gr.bootstrap_score(*arguments, rng=0).score, peers, "accuracy")


def documents(n, p):
    """Simulated texts of 100 words from Zipf's law, where each class favours some words."""
    rng = np.random.default_rng(0)
    y, chances = rng.integers(2, size=n), 1 / np.arange(10, p + 10) * rng.lognormal(0, 0.5, (2, p))
    words = [rng.choice(p, (n, 100), p=own / own.sum()) for own in chances]
    cells = np.arange(n).repeat(100), np.where(y[:, None], *words).ravel()
    counts = sparse.csr_matrix((np.ones(100 * n), cells), (n, p))
    return TfidfTransformer().fit_transform(counts), y


def text(step):
    X, y = documents(10_000, 20_000)
    train, test = (X[:5000], y[:5000]), (X[5000:], y[5000:])

    def side(forest):
        accuracy = forest.fit(*train).score(*test)
        if step == "fit":
            return lambda: forest.fit(*train).n_features_in_ and accuracy
        return lambda: np.mean(forest.predict(test[0]) == test[1])

    peers = [
        Peer("scikit-learn", side(ensemble.RandomForestClassifier(n_jobs=-1, random_state=0)), 2)
    ]
    ours = side(gr.RandomForestClassifier(random_state=0))
    return Case(f"{step} TF-IDF, 5,000 x 20,000, 100 trees", ours, peers, "accuracy")


def several_targets():
    X, y = regression(22_000, 20)
    y = np.c_[y, X[:, 0] * X[:, 1], X[:, 15]]

    def side(kind):
        forest = kind(30, max_features=6, n_jobs=-1, random_state=0)
        return lambda: forest.fit(X[2000:], y[2000:]).score(X[:2000], y[:2000])

    peers = [Peer("scikit-learn", side(ensemble.RandomForestRegressor), 2)]
    return Case(
        "fit three targets, 20,000 x 20, 30 trees", side(gr.RandomForestRegressor), peers, "R^2"
    )


def intervals(count):
    from quantile_forest import RandomForestQuantileRegressor

    X, y = regression(110_000, 10)

    def side(kind):
        forest = kind(max_features=3, n_jobs=-1, random_state=0).fit(X[10_000:], y[10_000:])

        def run():
            low, high = forest.predict(X[:count], quantiles=[0.05, 0.95]).T
            return np.mean((low <= y[:count]) & (y[:count] <= high))

        return run

    peers = [Peer("quantile-forest", side(RandomForestQuantileRegressor), 2)]
    work = f"90% intervals for {count:,} of the rows, after 100,000 x 10"
    return Case(work, side(gr.QuantileForestRegressor), peers, "coverage")


def cases(device):
    on_cpu = {
        "lasso-tall": partial(lasso, 20_000, 100, 3),
        "lasso-wide": partial(lasso, 200, 5000, 2),
        "pcr": partial(components, "PCR"),
        "pls": partial(components, "PLS"),
        "lda": partial(discriminant, "LDA", LinearDiscriminantAnalysis),
        "qda": partial(discriminant, "QDA", QuadraticDiscriminantAnalysis),
        "refits": refits,
        "forest-grid": forest_grid,
        "632": point_632,
        "text-fit": partial(text, "fit"),
        "text-predict": partial(text, "predict"),
        "targets": several_targets,
        "intervals-one": partial(intervals, 1),
        "intervals-many": partial(intervals, 10_000),
    }
    return on_cpu if device == "cpu" else {}
