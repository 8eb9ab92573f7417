"""`bootstrap_score`: a model's score on new data, estimated from fits to resamples."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut
from sklearn.utils import indexable

from gpuresample._backend import ceil_div, host, on_host, takes_tensors
from gpuresample._display import plots
from gpuresample._display.tables import Tabular
from gpuresample._draws.philox import key_from
from gpuresample._draws.resampler import Resampler
from gpuresample._inputs.arrays import require_length
from gpuresample._inputs.labels import encode
from gpuresample._inputs.options import one_of, whole_number
from gpuresample._scores.replay import Replay

from .evaluate import evaluate_one
from .final_fit import fit_to_all_rows, with_spare_data
from .folds import Folds, rows_of
from .planning import Routing
from .scoring.scorers import Scorer, is_several
from .task import Options, Task, with_host_options

# The share of the rows that a large resample lacks, as Efron rounds it.
_MISSED = 0.368
# Row numbers that are held at once, and pairs of rows that estimate the score with no information.
_HELD_ROWS, _PAIRS = 1 << 22, 100_000


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapScore(Tabular):
    """The result of `bootstrap_score`. Scores are scikit-learn's, so higher is better.

    Attributes
    ----------
    score : float
        The estimate by ``method``.
    apparent : float
        The score of the fit to all rows, on those rows.
    resample_scores : array
        Each resample's out-of-bag score or, for ``"optimism"``, its optimism. NaN if it has none.
    no_information : float or None
        For ``".632+"``, the score if predictions were paired with rows at random.
    method, route : str
        The second names the exact route that ran, or says why the estimator was refitted.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> result = gr.bootstrap_score(LinearRegression(), *load_diabetes(return_X_y=True), rng=0)
    >>> result.to_frame().index.tolist()
    ['.632+', 'apparent', 'out of bag', 'no information']
    """

    __module__ = "gpuresample"

    method: str
    score: float
    apparent: float
    resample_scores: Any
    no_information: float | None
    route: str

    def _title(self) -> str:
        return f"BootstrapScore from {len(self.resample_scores):,} resamples"

    def _table(self) -> dict[str, Any]:
        is_corrected, mean = self.method == "optimism", np.nanmean(on_host(self.resample_scores))
        name = {"optimism": "corrected", "oob": "out of bag"}.get(self.method, self.method)
        rows = {name: self.score, "apparent": self.apparent}
        rows["optimism" if is_corrected else "out of bag"] = mean
        if self.no_information is not None:
            rows["no information"] = self.no_information
        return {"estimate": list(rows), "score": list(rows.values())}

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with the estimate and the scores that it is made of."""
        return super().to_frame().set_index("estimate")

    def _draw(self, ax: Any) -> None:
        is_corrected, scores = self.method == "optimism", on_host(self.resample_scores)
        scores = self.apparent - scores if is_corrected else scores
        ax.hist(scores[np.isfinite(scores)], bins="sqrt", color="lightgrey")
        lines = {self._table()["estimate"][0]: ax.axvline(self.score)}
        plots.legend(ax, lines | {"apparent": ax.axvline(self.apparent, color="C1", linestyle=":")})
        ax.set(xlabel="corrected score" if is_corrected else "out-of-bag score", ylabel="resamples")


def _resamples(units: np.ndarray, count: int, key: np.uint64) -> Iterator[np.ndarray]:
    """Yield, a few resamples at a time, how often each holds each row."""
    draws, step = Resampler(host, int(units.max()) + 1, key, 0), ceil_div(_HELD_ROWS, len(units))
    for first in range(0, count, step):
        yield draws.weights(np.arange(first, min(first + step, count))).astype(np.int32)[:, units]


def _resample_scores(
    task: Task, estimator: Any, scoring: Any, counts: np.ndarray
) -> tuple[np.ndarray, Routing | None]:
    """Return out-of-bag scores or, if the task has training scores, optimisms."""
    rows, scores = np.arange(task.n), np.full(len(counts), np.nan)
    is_tested = np.ones_like(counts, bool) if task.options.train_scores else counts == 0
    (used,) = np.nonzero(is_tested.any(axis=1))
    if not len(used):
        return scores, None
    part = copy(task)
    part.folds = Folds.from_pairs(task.n, ((rows.repeat(counts[i]), is_tested[i]) for i in used))
    sheet, routing = evaluate_one(part, estimator, {"score": scoring})
    if sheet.test.keys() != {"score"}:
        raise ValueError("`scoring` must return one number.")
    tested = sheet.test["score"][0]
    scores[used] = sheet.train["score"][0] - tested if task.options.train_scores else tested
    return scores, routing


def _paired_score(task: Task, model: Any, scorer: Scorer, orders: np.ndarray) -> float:
    """Score the predictions for all rows, repeated, against the targets in each of these orders."""

    def table() -> Any:  # anew for each call, since the model may overwrite it
        return indexable(on_host(with_spare_data(task, model).X))[0]

    (y,) = indexable(task.y)
    if y is None:
        return float(scorer.call(model, table()))
    if scorer.method is None:
        scores = [scorer.call(model, table(), rows_of(y, one, task.n)) for one in orders]
        return float(np.mean(scores))
    response = on_host(getattr(model, scorer.method)(table()))
    rows = np.arange(orders.size) % task.n
    repeat = partial(rows_of, rows=rows, n=task.n)
    # A list has an array for each column of labels.
    response = list(map(repeat, response)) if isinstance(response, list) else repeat(response)
    replay = Replay(model, getattr(model, "classes_", None), scorer.method, lambda: response)
    return float(scorer.call(replay, None, rows_of(y, orders.ravel(), task.n)))


def _no_information(task: Task, model: Any, scorer: Scorer, key: np.uint64) -> float:
    """Pair every prediction with every target or, if those are too many, with a random few."""
    n, rng = task.n, np.random.default_rng(key)
    count = min(n, ceil_div(_PAIRS, n))
    orders = (np.arange(n) + np.arange(count)[:, None]) % n
    return _paired_score(
        task, model, scorer, orders if count == n else rng.permuted(orders, axis=1)
    )


def _plus(apparent: float, out_of_bag: float, no_information: float) -> float:
    """Return what .632+ adds to .632: equation 32 of Efron and Tibshirani (1997)."""
    if not apparent > max(out_of_bag, no_information):
        return 0.0
    fall = apparent - max(out_of_bag, no_information)
    overfitting = fall / (apparent - no_information)
    return -fall * _MISSED * (1 - _MISSED) * overfitting / (1 - _MISSED * overfitting)


@takes_tensors
def bootstrap_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    method: str = ".632+",
    scoring: Any = None,
    n_resamples: int = 200,
    groups: Any = None,
    rng: Any = None,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> BootstrapScore:
    """Estimate how a model that is fitted to all rows will score on new ones.

    The estimator is fitted to each resample, by the routes of `cross_val_score`.

    Parameters
    ----------
    estimator, X, y, scoring
        As for `cross_val_score`.
    method : {".632+", ".632", "oob", "optimism"}
        ``"oob"`` is the mean score on the rows that a resample lacks, which is a little too low.
        ``".632"`` mixes it with the apparent score (Efron 1983), and ``".632+"`` gives it more
        weight the more the model overfits (Efron and Tibshirani 1997). ``"optimism"`` takes from
        the apparent score the mean of how much better a fit scores on its resample than on all
        rows (Harrell). ``".632"`` and ``"optimism"`` flatter a model that can learn its rows by
        heart, such as a forest.
    n_resamples : int
    groups : array of shape (n,), optional
        Labels of rows that belong together, and are resampled together.
    rng : int or numpy.random.Generator, optional
    device, n_jobs, progress : optional
        As for `cross_val_score`.

    Returns
    -------
    BootstrapScore

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> result = gr.bootstrap_score(LinearRegression(), *load_diabetes(return_X_y=True), rng=0)
    >>> round(result.apparent, 2), round(result.score, 2)
    (0.52, 0.49)
    """
    method = one_of(method, "method", (".632+", ".632", "oob", "optimism"))
    count, key = whole_number(n_resamples, "n_resamples", 1), key_from(rng)
    if is_several(scoring):
        raise TypeError("`scoring` must be one name or scorer.")
    if y is None and method == ".632+":
        raise ValueError('".632+" needs `y`. Without one, pass `method="oob"`.')
    estimator = with_host_options(estimator)
    options = Options(device, n_jobs, progress, error_score=np.nan)
    options = replace(options, train_scores=method == "optimism")
    scorers = {"score": check_scoring(estimator, scoring)}
    task = Task(estimator, X, y, LeaveOneOut(), None, {}, scorers, options)  # its folds go unused
    units = np.arange(task.n)
    if groups is not None:
        task.groups = on_host(groups)
        require_length(task.groups, "`groups`", task.n)
        if not (units := encode(task.groups, "`groups`")[1]).any():
            raise ValueError("`groups` has only one group, so every resample is the data.")

    parts, routing = [], Routing()
    for counts in _resamples(units, count, key):
        scores, found = _resample_scores(task, estimator, scoring, counts)
        parts.append(scores)
        routing = found or routing
    scores = np.concatenate(parts)
    # These advise on folds.
    task.drop_warnings(UndefinedMetricWarning)
    task.drop_warnings(RuntimeWarning)
    # First, since a fit or a scorer that always fails then raises its own error.
    model = fit_to_all_rows(task, routing, 0, clone(estimator))
    scorer = Scorer.make(scoring, estimator)
    apparent = _paired_score(task, model, scorer, np.arange(task.n)[None])
    if n_undefined := int(np.isnan(scores).sum()):
        why = "their fit fails, or the rows that they lack are too few or of one class"
        if n_undefined == count:
            task.give_warnings()
            raise ValueError(f"No resample has a score: {why}.")
        message = f"{n_undefined} of {count} resamples have no score, and are left out: {why}."
        task.warn(message, UndefinedMetricWarning)
    mean, chance = float(np.nanmean(scores)), None
    score = {"oob": mean, "optimism": apparent - mean}.get(
        method, _MISSED * apparent + (1 - _MISSED) * mean
    )
    if method == ".632+":
        chance = _no_information(task, model, scorer, key)
        score += _plus(apparent, mean, chance)
    task.give_warnings()
    return BootstrapScore(
        method, score, apparent, task.home.from_host(scores), chance, routing.describe()
    )
