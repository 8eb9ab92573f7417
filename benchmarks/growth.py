"""How time grows with the rows, and how much of that is more work."""

import statistics
from functools import partial

import gpuresample as gr

from .bootstrap import RNG, standard_error
from .forest import synthetic
from .harness import duration, seconds


def median(n):
    return partial(standard_error, gr, (RNG.lognormal(size=n),), "median", 1000), 1000 * n


def forest(n):
    X, y = synthetic(n, 20)
    model = gr.RandomForestClassifier(10, random_state=0).fit(X[:n], y[:n])
    levels = model.decision_path(X[:1000])[0].nnz / 1000 - 10
    return lambda: model.fit(X[:n], y[:n]).n_features_in_, n * levels


def report():
    print("| Work | Rows | Time | Per unit of work |\n|---|--:|--:|--:|")
    for work, build, unit in [
        ("median, B = 1,000", median, "a draw"),
        ("forest, 20 features, 10 trees", forest, "a row and level"),
    ]:
        for n in (10**5, 10**6):
            run, units = build(n)
            taken = statistics.median(seconds(run) for _ in range(5))
            print(f"| {work} | {n:,} | {duration(taken)} | {1e9 * taken / units:.2g} ns {unit} |")
