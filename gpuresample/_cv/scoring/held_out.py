"""Collect a route's predictions, as the responses that scorers or the user asked for."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache
from typing import Any

import numpy as np

from gpuresample._backend import Array, Rows
from gpuresample._runtime import Progress

from ..pipelines import final_step
from ..routes.base import Route
from ..task import Task

Respond = Callable[[str], Array]


class HeldOut:
    """Runs a route. For each of ``methods``, it keeps (candidates, test rows, columns) responses.

    ``on_test`` and ``on_training`` get each part's candidates, its folds, and its response to any
    method. Several folds at once are folds of one row each.
    """

    def __init__(
        self,
        task: Task,
        route: Route,
        methods: Iterable[str],
        on_test: Callable[[slice, range, Respond], None] | None = None,
        on_training: Callable[[slice, int, Respond], None] | None = None,
    ) -> None:
        self._task, self._route = task, route
        self._on_test, self._on_training = on_test, on_training
        self.needs_models = on_training is not None
        self.warn = task.warn
        self.failures: dict[int, str] = {}
        data, backend = route.data, route.backend
        shape = (len(route.candidates), len(task.folds.test_rows))
        self.responses = {}
        for method in methods:
            columns = self._columns(method)
            backend.require_memory(
                8 * shape[0] * shape[1] * columns,
                f"Holding {shape[1]:,} predictions for each of {shape[0]:,} candidates",
                "Use fewer candidates or repeats at a time.",
            )
            dtype = "int64" if data.n_classes and method == "predict" else "float64"
            self.responses[method] = backend.zeros((*shape, columns), dtype)
        self._progress = Progress(shape[0] * shape[1], "cross-validation", task.options.progress)

    def run(self) -> None:
        with closing(self._progress), self._route.solving():
            self._route.run(self)

    def _columns(self, method: str) -> int:
        data = self._route.data
        if method == "predict":
            return data.y.shape[1]
        return 1 if method == "decision_function" and data.n_classes == 2 else data.n_classes

    def _respond(self, method: str, outputs: Array) -> Array:
        xp, n_classes = self._route.backend.xp, self._route.data.n_classes
        if not n_classes:
            return outputs
        if method == "predict":
            if n_classes == 2:
                return xp.astype(outputs[..., 1:] > outputs[..., :1], xp.int64)
            return xp.argmax(outputs, axis=-1, keepdims=True)
        if method == "decision_function":
            return (
                outputs[..., 1:]
                if n_classes == 2
                else xp.maximum(outputs, float(np.finfo(float).min))
            )
        if self._route.gives_logits:
            outputs = xp.exp(outputs - xp.max(outputs, axis=-1, keepdims=True))
            outputs /= xp.sum(outputs, axis=-1, keepdims=True)
        return outputs if method == "predict_proba" else xp.log(outputs)

    def _store(self, candidates: slice, folds: range, outputs: Array) -> None:
        respond = cache(lambda method: self._respond(method, outputs))
        start = int(self._task.folds.offsets[folds.start])
        for method, stored in self.responses.items():
            stored[candidates, start : start + outputs.shape[1], :] = respond(method)
        if self._on_test is not None:
            self._on_test(candidates, folds, respond)
        self._progress.advance(outputs.shape[0] * outputs.shape[1])

    def put_fold(self, candidates: slice, fold: int, predict: Callable[[Rows], Array]) -> None:
        folds = self._task.folds
        self._store(candidates, range(fold, fold + 1), predict(folds.test(fold)))
        if self._on_training is not None:
            outputs = predict(folds.train(fold))
            self._on_training(candidates, fold, lambda method: self._respond(method, outputs))

    def put_rows(
        self,
        candidates: slice,
        rows: range,
        predictions: Array,
        leverage: Array | None = None,
        sums: Array | None = None,
    ) -> None:
        self._store(candidates, rows, predictions)

    def fail(self, fold: int, reason: str) -> None:
        self.failures[fold] = f"Split {fold} cannot be fitted: {reason}."
        if self._task.options.error_score == "raise":
            raise ValueError(self.failures[fold])

    def as_estimator_would(self, estimator: Any, method: str, response: Array) -> Array:
        """Give a (rows, columns) response scikit-learn's shape; labels come on the host."""
        data = self._route.data
        if data.classes is not None and method == "predict":
            return data.classes[self._route.backend.to_host(response)[:, 0]]
        is_vector = (
            response.shape[1] == 1
            if data.n_classes
            else self._route.predicts_vector(final_step(estimator))
        )
        return response[:, 0] if is_vector else response
