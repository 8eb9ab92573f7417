"""``python -m gpuresample``: check the CPU against NumPy, and each GPU against the CPU."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import gpuresample as gr

from ._backend.devices import all_backends, why_no_gpu

# As a share of an output's largest value. Logistic fits converge to about a hundredth of it.
_TOLERANCE = 1e-6
_B = 40
# More rows than a GPU gives to one thread, so that the work is shared as in a large job.
X = np.random.default_rng(0).normal(size=(1500, 8))
Y = X[:, 0] + X[:, 1] ** 2 + np.random.default_rng(1).normal(size=len(X))
CLASSES = (Y > 1).astype(int)


def _replicates(device: str, data: Any, statistic: Any, **options: Any) -> Any:
    result = gr.bootstrap(data, statistic, n_resamples=_B, rng=0, device=device, **options)
    return np.append(result.bootstrap_distribution, result.confidence_interval)


def _sums(device: str) -> list[Any]:
    statistics = [(Y, "std"), ((X,), "mean"), (Y, lambda y, axis: y[..., 7])]
    return [_replicates(device, data, one, method="percentile") for data, one in statistics]


def _sums_by_numpy() -> list[Any]:
    rows = gr.resample_indices(len(X), _B, rng=0, device="cpu")
    replicates = [Y[rows].std(axis=1), X[rows].mean(axis=1).T, Y[rows[:, 7]]]
    return [np.append(one, np.quantile(one, [0.025, 0.975], axis=-1)) for one in replicates]


def _ranks(device: str) -> list[Any]:
    # A GPU sorts a long vector in another way, in which the sign of a NaN matters.
    gappy = np.random.default_rng(0).normal(size=(1 << 16, 2))
    gappy[::9, 0] = -np.nan
    return [
        _replicates(device, (gappy,), "median", nan_policy="omit", method="percentile"),
        _replicates(device, Y, gr.stats.trimmed_mean(0.1)),
        _replicates(device, (CLASSES, X[:, 0]), "roc_auc"),
    ]


def _regressions(device: str) -> list[Any]:
    return [
        _replicates(device, (X, Y), "ols", method="studentized"),
        _replicates(device, (X, Y), "ols", scheme=gr.schemes.Wild()),
        _replicates(device, (X[:, :2], CLASSES), "logistic"),
    ]


def _schemes(device: str) -> list[Any]:
    schemes = gr.schemes
    grouped = [schemes.Clustered(np.arange(len(X)) % 70), schemes.Stratified(CLASSES)]
    others = [schemes.StationaryBlock(5), schemes.Poisson(), schemes.Bayesian()]
    return [_replicates(device, Y, "mean", scheme=scheme) for scheme in grouped + others]


def _permutations(device: str) -> list[Any]:
    test = partial(gr.permutation_test, n_resamples=_B, rng=0, device=device)
    results = [
        test(Y, gr.stats.difference(lambda y: y.var()), by=X[:, 2] > 0),
        test((X[:40],), "t", permutation_type="samples", adjust="max-t"),
        test((Y, X[:, 2]), "correlation", permutation_type="pairings"),
    ]
    return [np.append(one.null_distribution, one.pvalue) for one in results]


def _cross_validation(device: str) -> list[Any]:
    predict = partial(gr.cross_val_predict, cv=3, device=device)
    return [
        gr.loocv(X, Y, alpha=[0, 10], degree=[1, 2], device=device).mse,
        predict(Ridge(), X, Y),
        predict(LogisticRegression(), X, CLASSES, method="predict_proba"),
        predict(Lasso(0.01), X, Y),
        predict(QuadraticDiscriminantAnalysis(), X, CLASSES, method="predict_proba"),
        predict(KNeighborsRegressor(), X, Y),
        predict(KNeighborsRegressor(), X[:, :1], Y),
    ]


def _forests(device: str) -> list[Any]:
    options: dict[str, Any] = {"random_state": 0, "device": device}
    classifier = gr.RandomForestClassifier(4, **options).fit(X, CLASSES)
    regressor = gr.RandomForestRegressor(4, **options).fit(X, Y)
    return [classifier.predict_proba(X + 0.1), regressor.predict(X + 0.1), regressor.apply(X)]


def _toolkit(device: str) -> list[Any]:
    rows, y = X[:300], Y[:300]
    forest = gr.RandomForestRegressor(12, random_state=0, device=device).fit(rows, y)
    classifier = gr.RandomForestClassifier(4, random_state=0, device=device).fit(
        rows, CLASSES[:300]
    )
    imputer = gr.ProximityImputer(forest, max_iter=1)
    return [
        gr.oob_curve(forest, rows, y).error,
        gr.oob_importance(forest, rows, y).importances_mean,
        gr.proximity(forest, rows),
        gr.outlier_scores(classifier, rows, CLASSES[:300]),
        gr.predict_quantiles(forest, rows, y, X[300:400], [0.1, 0.9]),
        imputer.fit_transform(np.where(rows > 2, np.nan, rows)),
    ]


FAMILIES: dict[str, Callable[[str], list[Any]]] = {
    "bootstrap of sums and functions": _sums,
    "bootstrap of quantiles and ranks": _ranks,
    "bootstrap of regressions": _regressions,
    "resampling schemes": _schemes,
    "permutation tests": _permutations,
    "cross-validation": _cross_validation,
    "forests": _forests,
    "forest toolkit": _toolkit,
}


def _passes(name: str, found: Callable[[], list[Any]], expected: Callable[[], list[Any]]) -> bool:
    """Compare two lists of arrays, and print the verdict."""
    try:
        pairs = zip(found(), expected(), strict=True)
        error = np.max([np.abs(one - other).max() / np.abs(other).max() for one, other in pairs])
    except Exception as failure:
        print(f"  {name}: FAILED ({type(failure).__name__}: {failure})", flush=True)
        return False
    verdict = "ok" if error < _TOLERANCE else "WRONG"
    print(f"  {name}: {verdict} (largest relative difference {error:.0e})", flush=True)
    return bool(error < _TOLERANCE)


def main() -> int:
    print(f"gpuresample {gr.__version__}")
    verdicts, on_cpu = [], cache(lambda family: family("cpu"))
    for backend in all_backends():
        print(f"{backend.name}: {backend.description}, {backend.free_memory() / 1e9:.1f} GB free")
        if backend.name == "cpu":
            verdicts.append(
                _passes("bootstrap against NumPy", partial(on_cpu, _sums), _sums_by_numpy)
            )
            continue
        for name, family in FAMILIES.items():
            verdicts.append(_passes(name, partial(family, backend.name), partial(on_cpu, family)))
    if reason := why_no_gpu():
        print(f"No GPU: {reason}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
