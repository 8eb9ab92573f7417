"""Fast resampling methods, written once for CPU and CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import stats
    from ._backend import available_devices, set_device, use_device
    from ._bootstrap.api import bootstrap
    from ._bootstrap.resamples import resample_indices, resample_weights
    from ._bootstrap.result import BootstrapResult
    from ._cv.functions import cross_val_predict, cross_val_score
    from ._cv.loocv import LoocvResult, loocv
    from ._cv.search import GridSearchCV
    from ._forest.estimators import RandomForestClassifier, RandomForestRegressor, load

__version__ = "0.1.0.dev0"

__all__ = [
    "BootstrapResult",
    "GridSearchCV",
    "LoocvResult",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "available_devices",
    "bootstrap",
    "cross_val_predict",
    "cross_val_score",
    "load",
    "loocv",
    "resample_indices",
    "resample_weights",
    "set_device",
    "stats",
    "use_device",
]

# Names load on first use, so that a program pays only for the methods it calls.
_HOMES = {
    "BootstrapResult": "._bootstrap.result",
    "GridSearchCV": "._cv.search",
    "LoocvResult": "._cv.loocv",
    "RandomForestClassifier": "._forest.estimators",
    "RandomForestRegressor": "._forest.estimators",
    "available_devices": "._backend",
    "bootstrap": "._bootstrap.api",
    "cross_val_predict": "._cv.functions",
    "cross_val_score": "._cv.functions",
    "load": "._forest.estimators",
    "loocv": "._cv.loocv",
    "resample_indices": "._bootstrap.resamples",
    "resample_weights": "._bootstrap.resamples",
    "set_device": "._backend",
    "use_device": "._backend",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _HOMES:
        return import_module(f".{name}", __name__)
    value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
