"""Find the forest in a fitted pipeline or search, and the rows as that forest sees them."""

from typing import Any

from sklearn.base import clone

from gpuresample._backend import home_of
from gpuresample._runtime import Runner

from ..base import Forest
from ..inputs.columns import Columns
from .on_device import require_forest


class Model:
    def __init__(self, model: Any) -> None:
        self._transformers = []
        while hasattr(model, "steps") or hasattr(model, "refit"):
            if hasattr(model, "steps"):
                self._transformers += [model[:-1]] * (len(model) > 1)
                model = model[-1]
            elif hasattr(model, "best_estimator_"):
                model = model.best_estimator_
            else:
                raise ValueError("This search has no `best_estimator_`. Fit it with `refit=True`.")
        require_forest(model)
        self.forest: Forest = model

    def rows(self, X: Any) -> Any:
        for transformer in self._transformers:
            X = transformer.transform(X)
        return X

    def training_rows(self, X: Any, y: Any) -> Any:
        """Some transformers give their training rows other values than they would later."""
        if not self._transformers:
            return X
        is_fitted = self.forest.__sklearn_is_fitted__()
        if is_fitted and self._was_fitted_on(rows := self.rows(X)):
            return rows
        for transformer in self._transformers:
            X = clone(transformer).fit_transform(X, y)
        if is_fitted and not self._was_fitted_on(X):
            raise ValueError(
                "`X` is not what the forest was fitted on, once it is transformed. Pass the "
                "training data in the same order, and seed any transformer that shuffles, such as "
                "`TargetEncoder`, before the fit."
            )
        return X

    def _was_fitted_on(self, rows: Any) -> bool:
        matrix = self.forest._matrix(rows)
        with (home := home_of([matrix])).activate():
            return self.forest._is_fitted_on(matrix, Runner(home))

    def columns(self, rows: Any) -> Columns:
        """Return the columns of transformed rows, named as the transformers name them."""
        columns, names = Columns(rows), None
        try:
            for transformer in self._transformers:
                names = transformer.get_feature_names_out(names)
        except AttributeError:  # not all have names to give
            return columns
        if names is not None and len(set(names)) == columns.shape[1]:
            columns.names = names.tolist()
        return columns
