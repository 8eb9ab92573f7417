"""Breiman's toolkit against R's ranger and randomForest, which are left out if R lacks them."""

import shutil
import subprocess
import tempfile
from functools import partial

import numpy as np

import gpuresample as gr

from .forest import forest_of, synthetic
from .harness import Case, Peer, sized


def r_peer(package, call, target, **arrays):
    """Start R with the package and the data loaded, so that only `call` is timed."""
    loading = f"suppressMessages(library({package}))"
    if not shutil.which("R") or subprocess.run(["Rscript", "-e", loading]).returncode:
        return []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    session = subprocess.Popen(["R", "--vanilla", "--no-echo"], **pipes)

    def evaluate(code):
        print(f"cat({{{code}}}, '\\n')", file=session.stdin, flush=True)
        return float(session.stdout.readline())

    for name, array in arrays.items():
        with tempfile.NamedTemporaryFile() as file:
            file.write(np.asarray(array, float).tobytes(order="F"))
            file.flush()
            values = f"readBin('{file.name}', 'double', {array.size})"
            evaluate(f"{loading}; {name} <- drop(matrix({values}, {len(array)})); 0")
    evaluate("colnames(X) <- paste0('x', seq_len(ncol(X))); y <- factor(y); 0")
    return [Peer(package, partial(evaluate, call), target, session.pid, warms_up=False)]


def classes(n, p):
    return tuple(array[:n] for array in synthetic(n, p))


def importance(device):
    (X, y), n_trees = classes(sized(20_000, 300), 50), sized(100, 5)

    def run():
        forest = forest_of("gpuresample", y, n_trees, device=device).fit(X, y)
        return gr.oob_importance(forest, X, y).importances_mean.max()

    call = f"max(ranger(x=X, y=y, num.trees={n_trees}, importance='permutation', verbose=FALSE"
    call += ", num.threads=parallel::detectCores())$variable.importance)"
    peers = r_peer("ranger", call, 10, X=X, y=y)
    return Case(f"fit and OOB importance, {len(X):,} x 50, {n_trees} trees", run, peers, "largest")


def dense_proximity(device):
    (X, y), n_trees = classes(sized(5000, 300), 20), sized(500, 5)

    def run():
        return gr.proximity(forest_of("gpuresample", y, n_trees, device=device).fit(X, y), X).mean()

    call = f"mean(randomForest(X, y, ntree={n_trees}, proximity=TRUE, oob.prox=FALSE)$proximity)"
    peers = r_peer("randomForest", call, 10, X=X, y=y)
    return Case(f"fit and dense proximity, {len(X):,} x 20, {n_trees} trees", run, peers, "mean")


def imputation(device):
    whole, y = classes(5000, 20)
    whole = whole / whole.std(axis=0)
    is_gap = np.random.default_rng(0).random(whole.shape) < 0.2
    X = np.where(is_gap, np.nan, whole)

    def run():
        forest = gr.RandomForestRegressor(300, min_samples_leaf=3, max_features="sqrt")
        filled = gr.ProximityImputer(forest, random_state=0, device=device).fit_transform(X)
        return np.sqrt(np.mean((filled - whole)[is_gap] ** 2))

    call = "capture.output(filled <- rfImpute(X, y, iter=5, ntree=300))"
    call += "; sqrt(mean((as.matrix(filled[, -1]) - whole)[is.na(X)]^2))"
    peers = r_peer("randomForest", call, 5, X=X, y=y, whole=whole)
    return Case("imputation, 5,000 x 20, 20% missing, 5 x 300 trees", run, peers, "RMSE")


def neighbours(task, min_samples_leaf, device):
    X, y = classes(200_000, 20)
    y = np.sin(X[:, 0]) + X[:, 1] * y if task == "regression" else y
    options = {"min_samples_leaf": min_samples_leaf, "device": device}
    forest = forest_of("gpuresample", y, 100, **options).fit(X, y)
    sizes = [np.bincount(leaves)[leaves].mean() for leaves in forest.apply(X).T]

    def run():
        gr.proximity(forest, X, top_k=10)
        return gr.outlier_scores(forest, X, y).max()

    work = f"top-10 proximity and outliers, 200,000 rows, 100 trees, {task}"
    return Case(f"{work}, {np.mean(sizes):,.0f} rows in a row's leaf", run, [], "largest score")


def cases(device):
    if device != "cpu":
        return {
            "importance": partial(importance, device),
            "proximity": partial(dense_proximity, device),
        }
    return {
        "importance": partial(importance, device),
        "proximity": partial(dense_proximity, device),
        "imputation": partial(imputation, device),
        "neighbours-regression": partial(neighbours, "regression", 1, device),
        "neighbours-large-leaves": partial(neighbours, "regression", 50, device),
        "neighbours-classes": partial(neighbours, "classes", 1, device),
    }
