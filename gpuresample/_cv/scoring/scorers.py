"""Scorers, and which of them need only predictions, or can run on the device."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from gpuresample._backend import Array
from gpuresample._scores import metrics
from gpuresample._sklearn import response_method

from ..pipelines import steps_of
from ..routes import ROUTES

Metric = Callable[[Any, Array, Array, Array | None], Array]

# Name: the metric, its sign, and whether it is for classes.
_ON_DEVICE: dict[str, tuple[Metric, int, bool]] = {
    "neg_mean_squared_error": (metrics.mse, -1, False),
    "neg_root_mean_squared_error": (metrics.rmse, -1, False),
    "neg_mean_absolute_error": (metrics.mae, -1, False),
    "r2": (metrics.r2, 1, False),
    "accuracy": (metrics.accuracy, 1, True),
    "neg_log_loss": (metrics.log_loss, -1, True),
    "roc_auc": (metrics.roc_auc, 1, True),
}
_MIXIN_SCORES = {RegressorMixin: "r2", ClassifierMixin: "accuracy"}


@dataclass(frozen=True)
class Scorer:
    """One scorer, for one estimator."""

    call: Callable[..., Any]
    #: scikit-learn's name, if it was given by one.
    name: str | None = None
    #: The estimator's method whose output is all that it needs; None if it needs the estimator.
    method: str | None = None

    @classmethod
    def make(cls, scoring: Any, estimator: Any) -> "Scorer":
        if scoring is None:
            score = getattr(
                type(steps_of(estimator)[-1] if type(estimator) is Pipeline else estimator),
                "score",
                None,
            )
            known = [_MIXIN_SCORES, *(route.own_scores for route in ROUTES)]
            names = {kind.score: name for some in known for kind, name in some.items()}
            scoring = names.get(getattr(score, "__wrapped__", score))
        call = check_scoring(estimator, scoring)
        return cls(
            call, scoring if isinstance(scoring, str) else None, response_method(call, estimator)
        )

    def on_device(self, n_classes: int) -> tuple[Metric, int] | None:
        if self.name not in _ON_DEVICE or (self.name == "roc_auc" and n_classes != 2):
            return None
        metric, sign, is_for_classes = _ON_DEVICE[self.name]
        return (metric, sign) if is_for_classes == (n_classes > 0) else None


def named_scorings(scoring: Any) -> dict[str, Any]:
    """Return the user's ``scoring`` by the names that it has in the results."""
    if isinstance(scoring, dict):
        return scoring
    if isinstance(scoring, Iterable) and not isinstance(scoring, str):
        return {name: name for name in scoring}
    return {"score": scoring}
