"""Scorers, and which of them need only predictions, or can run on the device."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.pipeline import Pipeline

from gpuresample._scores import metrics
from gpuresample._sklearn import response_method

from ..pipelines import steps_of
from ..routes import ROUTES

_MIXIN_SCORES = {RegressorMixin: "r2", ClassifierMixin: "accuracy"}
# A search asks once for each candidate.
_by_name = cache(get_scorer)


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
        call = _by_name(scoring) if isinstance(scoring, str) else check_scoring(estimator, scoring)
        return cls(
            call, scoring if isinstance(scoring, str) else None, response_method(call, estimator)
        )

    def on_device(self, n_classes: int) -> tuple[metrics.Metric, int] | None:
        return metrics.by_name(self.name, n_classes)


def is_several(scoring: Any) -> bool:
    return not (scoring is None or isinstance(scoring, str) or callable(scoring))


def named_scorings(scoring: Any) -> dict[str, Any]:
    """Return the user's ``scoring`` by the names that it has in the results."""
    if isinstance(scoring, dict):
        return scoring
    if isinstance(scoring, Iterable) and not isinstance(scoring, str):
        return {name: name for name in scoring}
    return {"score": scoring}
