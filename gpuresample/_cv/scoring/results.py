"""A search's table of results, and the choices made from it."""

from numbers import Real
from typing import Any

import numpy as np

from ..pipelines import final_step, steps_of
from ..routes import ROUTES
from .score_sheet import ScoreSheet

# What a rise in these does to any estimator's flexibility. The first matters most.
_FLEXIBILITY = {"degree": 1, "C": 1, "alpha": -1, "n_neighbors": -1}


def standard_errors(scores: np.ndarray, n_repeats: int) -> np.ndarray:
    """Return the standard error of the mean over folds within each repeat, averaged."""
    by_repeat = scores.reshape(len(scores), n_repeats, -1)
    if by_repeat.shape[2] < 2:
        return np.full(len(scores), np.nan)
    return (by_repeat.std(axis=2, ddof=1) / np.sqrt(by_repeat.shape[2])).mean(axis=1)


def ranks(scores: np.ndarray) -> np.ndarray:
    """Rank from 1 for the highest; ties share the best rank, and NaN comes last."""
    losses = np.where(np.isnan(scores), np.inf, -scores)
    return (np.searchsorted(np.sort(losses), losses) + 1).astype(np.int32)


def results_table(
    sheet: ScoreSheet,
    candidates: list[dict[str, Any]],
    ranked_by: dict[str, np.ndarray],
    n_repeats: int,
) -> dict[str, Any]:
    """Return scikit-learn's ``cv_results_``, with standard errors and pooled scores."""
    table: dict[str, Any] = {}
    for name, times in (("fit_time", sheet.fit_time), ("score_time", sheet.score_time)):
        table[f"mean_{name}"], table[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    for name in sorted({name for params in candidates for name in params}):
        table[f"param_{name}"] = _parameter_column(name, candidates)
    table["params"] = candidates
    with np.errstate(invalid="ignore"):
        for name, scores in sheet.test.items():
            table |= _score_columns(f"test_{name}", scores)
            table[f"sem_test_{name}"] = standard_errors(scores, n_repeats)
            table[f"pooled_test_{name}"] = sheet.pooled[name]
            table[f"rank_test_{name}"] = ranks(ranked_by[name])
            if name in sheet.train:
                table |= _score_columns(f"train_{name}", sheet.train[name])
    return table


def _score_columns(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    splits = {f"split{fold}_{name}": column for fold, column in enumerate(scores.T)}
    return splits | {f"mean_{name}": scores.mean(axis=1), f"std_{name}": scores.std(axis=1)}


def _parameter_column(name: str, candidates: list[dict[str, Any]]) -> Any:
    values = {i: params[name] for i, params in enumerate(candidates) if name in params}
    is_numeric = all(isinstance(value, Real) for value in values.values())
    column = np.ma.masked_all(  # type: ignore[no-untyped-call]
        len(candidates), np.array(list(values.values())).dtype if is_numeric else object
    )
    for place, value in values.items():
        column[place] = value
    return column


def simplest_within_one_error(
    complexities: list[Any] | None, scores: np.ndarray, errors: np.ndarray
) -> int | None:
    """Return the one-standard-error choice, or None if it is undefined."""
    best = int(ranks(scores).argmin())
    if complexities is None or np.isnan(errors[best]):
        return None
    near = np.flatnonzero(scores >= scores[best] - errors[best])
    return int(min(near, key=lambda place: (complexities[place], -scores[place])))


def flexibilities(estimators: list[Any], candidates: list[dict[str, Any]]) -> list[Any] | None:
    """Order candidates from simple to flexible; None if no known parameter compares them."""
    keys = list(map(_flexibility, estimators, candidates))
    is_one_kind = len({type(final_step(estimator)) for estimator in estimators}) == 1
    return keys if is_one_kind and (len(keys) == 1 or len(set(keys)) > 1) else None


def _flexibility(estimator: Any, params: dict[str, Any]) -> tuple[float, ...]:
    own = [route for route in ROUTES if type(final_step(estimator)) in route.estimators]
    signs = _FLEXIBILITY | {name: x for route in own for name, x in route.flexibility.items()}
    values: dict[str, Any] = dict.fromkeys(signs, 1)  # no polynomial is degree 1
    for step in steps_of(estimator):
        values |= {name: getattr(step, name) for name in signs if hasattr(step, name)}
    values |= {name.rpartition("__")[2]: value for name, value in params.items()}
    return tuple(
        sign * float(np.max(values[name])) if np.asarray(values[name]).dtype.kind in "iuf" else 0
        for name, sign in signs.items()
    )
