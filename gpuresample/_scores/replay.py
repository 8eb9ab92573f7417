"""Let a scikit-learn scorer score predictions that are made elsewhere."""

from collections.abc import Callable
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils import get_tags


class Replay:
    """Stands in for a fitted estimator, and answers one method with ``predictions()``."""

    def __init__(
        self, estimator: Any, classes: Any, method: str, predictions: Callable[[], Any]
    ) -> None:
        def respond(X: Any) -> Any:
            return predictions()

        self._tags, respond.__name__ = get_tags(estimator), method
        setattr(self, method, respond)
        if is_classifier(estimator):
            self.classes_ = classes

    def __sklearn_tags__(self) -> Any:
        return self._tags
