"""Fast resampling methods, written once for CPU and CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import schemes, stats
    from ._backend import available_devices, set_device, use_device
    from ._bootstrap.api import bootstrap
    from ._bootstrap.resamples import resample_indices, resample_weights
    from ._bootstrap.result import BootstrapResult
    from ._cv.functions import cross_val_predict, cross_val_score
    from ._cv.loocv import LoocvResult, loocv
    from ._cv.search import GridSearchCV
    from ._forest.estimators import RandomForestClassifier, RandomForestRegressor, load
    from ._forest.toolkit.curve import OobCurve, oob_curve
    from ._forest.toolkit.importance import OobImportance, oob_importance
    from ._forest.toolkit.imputer import ProximityImputer
    from ._forest.toolkit.outliers import outlier_scores
    from ._forest.toolkit.proximities import proximity
    from ._forest.toolkit.quantiles import predict_quantiles
    from ._forest.toolkit.strength import StrengthAndCorrelation, strength_and_correlation
    from ._forest.toolkit.tuning import MaxFeaturesSearch, tune_max_features
    from ._runtime import use_cluster

__version__ = "0.1.0.dev0"

__all__ = [
    "BootstrapResult",
    "GridSearchCV",
    "LoocvResult",
    "MaxFeaturesSearch",
    "OobCurve",
    "OobImportance",
    "ProximityImputer",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StrengthAndCorrelation",
    "available_devices",
    "bootstrap",
    "cross_val_predict",
    "cross_val_score",
    "load",
    "loocv",
    "oob_curve",
    "oob_importance",
    "outlier_scores",
    "predict_quantiles",
    "proximity",
    "resample_indices",
    "resample_weights",
    "schemes",
    "set_device",
    "stats",
    "strength_and_correlation",
    "tune_max_features",
    "use_cluster",
    "use_device",
]

# Names load on first use, so that a program pays only for the methods it calls.
_HOMES = {
    "._backend": ["available_devices", "set_device", "use_device"],
    "._bootstrap.api": ["bootstrap"],
    "._bootstrap.resamples": ["resample_indices", "resample_weights"],
    "._bootstrap.result": ["BootstrapResult"],
    "._cv.functions": ["cross_val_predict", "cross_val_score"],
    "._cv.loocv": ["LoocvResult", "loocv"],
    "._cv.search": ["GridSearchCV"],
    "._forest.estimators": ["RandomForestClassifier", "RandomForestRegressor", "load"],
    "._forest.toolkit.curve": ["OobCurve", "oob_curve"],
    "._forest.toolkit.importance": ["OobImportance", "oob_importance"],
    "._forest.toolkit.imputer": ["ProximityImputer"],
    "._forest.toolkit.outliers": ["outlier_scores"],
    "._forest.toolkit.proximities": ["proximity"],
    "._forest.toolkit.quantiles": ["predict_quantiles"],
    "._forest.toolkit.strength": ["StrengthAndCorrelation", "strength_and_correlation"],
    "._forest.toolkit.tuning": ["MaxFeaturesSearch", "tune_max_features"],
    "._runtime": ["use_cluster"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(home, __name__), name))
    return import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
