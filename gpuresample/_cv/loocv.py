"""`loocv`: leave-one-out cross-validation of least squares and ridge, at the cost of one fit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from gpuresample._backend import (
    PRODUCT_COST,
    Array,
    Rows,
    choose_backend,
    finishes_on_cpu,
    home_of,
    move,
    on_host,
    plain_option,
    takes_tensors,
)
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._inputs.arrays import (
    as_float64,
    checked_weights,
    real_array,
    require_finite,
    require_length,
    require_squarable,
)
from gpuresample._inputs.options import flag, make_runner, whole_number
from gpuresample._linalg.features import Powers
from gpuresample._runtime import Progress

from .folds import Folds
from .routes.base import Candidate, Dataset, Route, group_into_routes
from .routes.linear.least_squares import LeastSquaresRoute
from .routes.linear.leave_one_out import loss_sums
from .scoring.results import simplest_within_one_error


@dataclass(frozen=True, eq=False, repr=False)
class LoocvResult(Tabular):
    """The result of `loocv`. Arrays have the input's type.

    Attributes
    ----------
    params : list of dict
        The candidates: every ``alpha`` for the first ``degree``, then for the next.
    mse, standard_error
        Each candidate's mean squared held-out error, and the standard error of that mean. Scalars
        unless ``alpha`` or ``degree`` was a sequence.
    best_params : dict
        The candidate with the lowest ``mse``.
    leverage, residuals, predictions
        That candidate's leverages, and its held-out residuals and predictions, per row.
    device : str
        Where it ran.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = gr.loocv(X, y, alpha=[0.001, 1, 10])
    >>> result.mse.round()
    array([3001., 3328., 4851.])
    """

    __module__ = "gpuresample"

    params: list[dict[str, Any]]
    mse: Any
    standard_error: Any
    best_params: dict[str, Any]
    leverage: Any
    residuals: Any
    predictions: Any
    device: str

    def _table(self) -> dict[str, Any]:
        table: dict[str, Any] = {name: [p[name] for p in self.params] for name in self.best_params}
        return table | {
            name: np.ravel(on_host(getattr(self, name))) for name in ("mse", "standard_error")
        }

    @property
    def one_se_params(self) -> dict[str, Any]:
        """The lowest degree, and then highest alpha, within one standard error of the best."""
        table = self._table()
        complexities = [(one["degree"], -one["alpha"]) for one in self.params]
        place = simplest_within_one_error(complexities, -table["mse"], table["standard_error"])
        return self.best_params if place is None else self.params[place]

    def _draw(self, ax: Any) -> None:
        table = self._table()
        best, one_se = map(self.params.index, (self.best_params, self.one_se_params))
        plots.candidates(ax, self.params, table["mse"], table["standard_error"], best, one_se, 1)
        ax.set_ylabel("leave-one-out mean squared error")

    def _title(self) -> str:
        return f"LoocvResult: best {self.best_params} on {self.device}"


class _SquaredErrors:
    """Keeps sums of a route's squared errors, and all rows if that takes little memory."""

    needs_models = False

    def __init__(self, route: Route, progress: Progress) -> None:
        self._route, self._progress = route, progress
        self._parts: dict[tuple[int, int, bool], tuple[slice, Array]] = {}
        self._blocks: dict[tuple[bool, int, int], tuple[slice, range, Array, Array | None]] = {}
        count, data = len(route.candidates), route.data
        # A block's predictions are a view of a product that is as large as its features.
        n_bytes = 8 * data.y.shape[0] * (route.width + count * (1 + data.y.shape[1]))
        self._keeps_views = n_bytes <= route.backend.affordable(
            min(n_bytes, 2 * route.backend.tuning.batch_bytes)
        )
        self.has_rows = self._keeps_views or count == 1 or 4 * count * data.y.size <= data.X.size
        with route.solving():
            route.run(self)

    def put_rows(
        self,
        candidates: slice,
        rows: range,
        predictions: Array,
        leverage: Array | None = None,
        sums: Array | None = None,
    ) -> None:
        sums = loss_sums(predictions, self._route.data, rows) if sums is None else sums
        self._parts[rows.start, candidates.start, leverage is None] = candidates, sums
        if self.has_rows:
            kept = self._route.backend.xp.asarray(
                predictions, copy=None if self._keeps_views else True
            )
            self._blocks[leverage is None, rows.start, candidates.start] = (
                candidates,
                rows,
                kept,
                leverage,
            )
        self._progress.advance(0 if leverage is None else predictions.shape[0] * len(rows))

    def rows_of(self, place: int) -> tuple[Array, Array]:
        """Return one candidate's predictions and leverages. Refitted rows are written last."""
        backend, y = self._route.backend, self._route.data.y
        predictions, leverages = backend.empty(y.shape), backend.empty(y.shape[0])
        for _, (candidates, rows, block, leverage) in sorted(self._blocks.items()):
            if candidates.start <= place < candidates.stop:
                predictions[rows.start : rows.stop, :] = block[place - candidates.start, ...]
                if leverage is not None:
                    leverages[rows.start : rows.stop] = leverage[place - candidates.start, :]
        return predictions, leverages

    def put_fold(self, candidates: slice, fold: int, predict: Callable[[Rows], Array]) -> None:
        self.put_rows(candidates, range(fold, fold + 1), predict(range(fold, fold + 1)))

    def fail(self, fold: int, reason: str) -> None:
        raise ValueError(f"Row {fold} cannot be left out: {reason}.")

    def warn(self, message: str, category: type[Warning]) -> None:
        raise AssertionError(message)

    def sums(self) -> np.ndarray:
        """Return the sums of w l, w^2 l and w^2 l^2 over the rows, for weights w and losses l."""
        total = self._route.backend.zeros((3, len(self._route.candidates)))
        for _, (candidates, sums) in sorted(self._parts.items()):
            total[:, candidates] += sums
        return self._route.backend.to_host(total)


@takes_tensors
@finishes_on_cpu
def loocv(
    X: Any,
    y: Any,
    *,
    alpha: Any = 0.0,
    degree: Any = 1,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> LoocvResult:
    """Cross-validate least squares, polynomials or ridge by leaving out each row, in one fit.

    Parameters
    ----------
    X : array of shape (n,) or (n, p)
    y : array of shape (n,) or (n, targets)
    alpha : float or sequence of floats
        The ridge penalty, as in scikit-learn's ``Ridge``. The intercept is not penalised.
    degree : int or sequence of ints
        Use all products of columns up to this degree, as ``PolynomialFeatures`` does.
    fit_intercept : bool
    sample_weight : array of shape (n,), optional
        Weights both the fit and the mean of the errors.
    device, n_jobs, progress
        As for `cross_val_score`.

    Returns
    -------
    LoocvResult

    Examples
    --------
    >>> result = gr.loocv([0, 1, 2, 3, 4], [1, 3, 2, 5, 4], alpha=[0, 1, 10])
    >>> result.mse.round(3), result.best_params
    (array([1.811, 1.697, 2.102]), {'degree': 1, 'alpha': 1.0})
    """
    alpha, degree = plain_option((alpha, degree))
    alphas, degrees = _listed(alpha, "alpha", _penalty), _listed(degree, "degree", _degree)
    intercept = flag(fit_intercept, "fit_intercept")
    X, y = real_array(X, "`X`"), real_array(y, "`y`")
    for name, array in (("`X`", X), ("`y`", y)):
        if array.ndim not in (1, 2) or 0 in array.shape:
            raise ValueError(
                f"{name} must be a non-empty vector or matrix, not of shape {tuple(array.shape)}."
            )
    n, home = X.shape[0], home_of([X, y])
    require_length(y, "`y`", n)
    folds = Folds.leave_one_out(n)
    weights = np.ones(1) if sample_weight is None else checked_weights(sample_weight, n)
    if sample_weight is not None and np.count_nonzero(weights) < 2:
        raise ValueError("`sample_weight` must be positive for two rows or more.")

    params = [{"degree": d, "alpha": a} for d, a in product(degrees, alphas)]
    candidates = [
        Candidate(LeastSquaresRoute, (Powers(d),) if max(degrees) > 1 else (), a, intercept)
        for d, a in product(degrees, alphas)
    ]
    width = Powers(max(degrees)).width(X.shape[1] if X.ndim == 2 else 1)
    backend = choose_backend(
        device, home, PRODUCT_COST * n * width * (width + len(params)), X.size * 8 + 64 * n
    )
    runner, xp = make_runner(backend, n_jobs, progress), backend.xp
    with (
        backend.activate(),
        closing(Progress(n * len(params), "leave-one-out", runner.progress)) as bar,
    ):
        X, targets = move(X, backend), xp.reshape(as_float64(y, backend), (n, -1))
        require_finite(targets, "`y`", runner)
        require_squarable(targets, "`y`", backend)
        column = None if sample_weight is None else backend.from_host(weights[:, None])
        data = Dataset(runner, X if X.ndim == 2 else X[:, None], targets, weights=column)

        sums = np.full((3, len(params)), np.nan)
        try:
            for numbers, route in group_into_routes(dict(enumerate(candidates)), data, folds):
                errors = _SquaredErrors(route, bar)
                sums[:, numbers] = errors.sums()
        finally:
            # NaN or infinity in X spoils the first cross-products, so good data need no such pass.
            if not np.isfinite(sums).all():
                require_finite(X, "`X`", runner)
        mse, standard_error = _mean_and_error(sums, np.broadcast_to(weights, n))
        best = int(np.argmin(mse))
        if best not in numbers or not errors.has_rows:
            ((numbers, alone),) = group_into_routes({best: candidates[best]}, data, folds)
            errors = _SquaredErrors(alone, Progress(0, "", False))
        held_out, leverage = errors.rows_of(numbers.index(best))
        by_row = [leverage, *(xp.reshape(a, y.shape) for a in (targets - held_out, held_out))]
        leverage, residuals, predictions = (move(array, home) for array in by_row)

    pick = slice(None) if np.ndim(alpha) or np.ndim(degree) else 0
    mse, standard_error = (home.from_host(values)[pick] for values in (mse, standard_error))
    return LoocvResult(
        params, mse, standard_error, params[best], leverage, residuals, predictions, backend.name
    )


def _mean_and_error(sums: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total, count = weights.sum(), np.count_nonzero(weights)
    mean = sums[0] / total
    spread = np.maximum(sums[2] - 2 * mean * sums[1] + mean * mean * np.square(weights).sum(), 0)
    return mean, np.sqrt(spread * count / (count - 1)) / total


def _listed(value: Any, name: str, check: Callable[[Any], Any]) -> list[Any]:
    values = list(value) if np.ndim(value) == 1 else [value]
    if not values:
        raise ValueError(f"`{name}` is empty. Give at least one value.")
    return [check(one) for one in values]


def _penalty(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise ValueError(f"`alpha` must be finite and at least 0, not {value!r}.")
    return float(value)


def _degree(value: Any) -> int:
    return whole_number(value, "degree", 1)
