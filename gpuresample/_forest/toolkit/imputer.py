"""`ProximityImputer`: fill missing cells from the rows that share a row's leaves."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuresample._backend import (
    choose_backend,
    finishes_on_cpu,
    home_of,
    host,
    move,
    on_host,
    takes_tensors,
)
from gpuresample._inputs.options import whole_number
from gpuresample._runtime import Runner

from ..base import Where
from ..estimators import RandomForestRegressor
from ..inputs.columns import Columns
from ..inputs.matrix_checks import require_no_infinity
from ..parameters import categories_of, key_of
from .donors import Donors
from .filling import boolean_columns, filled_like
from .on_device import require_forest


class ProximityImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill missing cells with proximity-weighted means and votes of the observed ones.

    It starts from medians and modes. Each iteration grows trees on the filled table, and refills
    each missing cell from the rows that share its row's leaves. The trees predict principal
    components of the table. They never see y, so no label can leak into X.

    Parameters
    ----------
    forest : RandomForestClassifier or RandomForestRegressor, optional
        Gives the number and size of the trees, ``categorical_features`` and the device. By
        default, 100 trees with ``min_samples_leaf=3`` and ``max_features="sqrt"``.
    max_iter : int
    random_state : int or generator, optional
        By default the forest's.
    device, n_jobs, progress : optional
        By default the forest's.

    Examples
    --------
    >>> X = np.outer(np.repeat([1.0, 2.0, 3.0], 30), [1, 10, 20, 30])
    >>> gr.ProximityImputer(random_state=0).fit(X).transform([[np.nan, 30, 60, 90]]).round()
    array([[ 3., 30., 60., 90.]])
    """

    __module__ = "gpuresample"

    def __init__(
        self,
        forest: Any = None,
        *,
        max_iter: int = 5,
        random_state: Any = None,
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.forest, self.max_iter, self.random_state = forest, max_iter, random_state
        self.device, self.n_jobs, self.progress = device, n_jobs, progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @takes_tensors
    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, and keep X to fill from. ``y`` is ignored."""
        template = self.forest
        if template is None:
            template = RandomForestRegressor(min_samples_leaf=3, max_features="sqrt")
        require_forest(template)
        whole_number(template.n_estimators, "n_estimators", 1)
        seed = template.random_state if self.random_state is None else self.random_state
        return self._fit(X, template, key_of(seed))

    @finishes_on_cpu
    def _fit(self, X: Any, template: Any, key: int) -> Self:
        n_iterations = whole_number(self.max_iter, "max_iter", 1)
        seeds, columns = np.random.default_rng(key), Columns(X)
        categories, ordinal = categories_of(template.categorical_features, columns)
        observed = _host_matrix(columns, categories)
        for j in np.flatnonzero(np.isnan(observed).all(axis=0)):
            warnings.warn(
                f"Column {columns.names[j]!r} of `X` has no value to fill from. If it is numeric, "
                "its gaps become 0.",
                stacklevel=2,
            )
        donors, where = Donors.of(observed, categories, ordinal), self._where(X)
        iterations: list[Donors] = []
        for number in range(n_iterations):
            if iterations:
                table = iterations[-1].refilled(iterations[-1].table, donors.is_missing, where)
                donors = replace(donors, table=table)
            is_blind = number == 0 or number < n_iterations - 1
            iterations.append(donors.grown(template, seeds, where, is_blind=is_blind))
        validate_data(self, X if hasattr(X, "columns") else observed[:0], skip_check_array=True)
        self._iterations = [vars(one) for one in iterations]
        self._column_names = columns.text_names
        self.n_iter_, self._booleans = n_iterations, boolean_columns(on_host(X))
        return self

    @takes_tensors
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return what ``fit(X).transform(X)`` does, without repeating the iterations."""
        last = Donors(**self.fit(X)._iterations[-1])
        return self._filled(X, last.table, last.is_missing, [last])

    @takes_tensors
    def transform(self, X: Any) -> Any:
        """Return a copy of X with its missing cells filled: an array, if the fit had one."""
        check_is_fitted(self)
        iterations, columns = [Donors(**fields) for fields in self._iterations], Columns(X)
        record = X if hasattr(X, "columns") else np.empty((0, columns.shape[1]))
        validate_data(self, record, reset=False, skip_check_array=True)
        columns.require_order(getattr(self, "_column_names", None))  # which old pickles lack
        table, is_missing = _host_matrix(columns, iterations[0].categories), columns.missing()
        table = np.where(is_missing, iterations[0].starts, table)
        filled = self._filled(X, table, is_missing, iterations)
        # The steps that follow were fitted to an array too.
        is_unnamed = getattr(self, "_column_names", ()) is None and hasattr(X, "columns")
        return np.asarray(filled) if is_unnamed else filled

    @finishes_on_cpu
    def _filled(
        self, X: Any, table: np.ndarray, is_missing: np.ndarray, iterations: list[Donors]
    ) -> Any:
        for donors in iterations:
            table = donors.refilled(table, is_missing, self._where(X))
        filled = filled_like(
            on_host(X), table, is_missing, iterations[0].categories, self._booleans
        )
        return move(filled, home_of([X]))

    def _where(self, X: Any) -> Where:
        device, n_jobs, progress = (
            getattr(self.forest, name, None) if getattr(self, name) is None else getattr(self, name)
            for name in Where._fields
        )
        if (home := home_of([X])) is not host:  # the forests see only host tables
            device = choose_backend(device, home, 0, 0).name
        return Where(device, n_jobs, progress)


def _host_matrix(columns: Columns, categories: dict[int, Any]) -> np.ndarray:
    if issparse(numbers := columns.matrix(categories)):
        raise TypeError("`X` is sparse, and the imputer needs dense data. Pass `X.toarray()`.")
    matrix = np.array(move(numbers, host), float, order="C")
    require_no_infinity(matrix, Runner(host))
    return matrix
