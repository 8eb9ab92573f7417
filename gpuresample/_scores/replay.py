"""Let a scikit-learn scorer score predictions that are already made."""

from collections.abc import Callable
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils import get_tags


class Replay:
    """Stands in for a fitted estimator, and answers each named method with stored predictions."""

    def __init__(self, estimator: Any, classes: Any, answers: dict[str, Any]) -> None:
        self._tags = get_tags(estimator)
        if is_classifier(estimator):
            self.classes_ = classes
        self.__dict__.update({name: _method(name, answers[name]) for name in answers})

    def __sklearn_tags__(self) -> Any:
        return self._tags


def _method(name: str, predictions: Any) -> Callable[[Any], Any]:
    def respond(X: Any) -> Any:
        return predictions

    respond.__name__ = name
    return respond
