"""Hand a call's groups on to the estimators that would go wrong without them.

Those are a nested search by groups, and a forest whose out-of-bag rows have twins in the bag.
"""

from numbers import Integral
from typing import Any

from sklearn import get_config

from gpuresample._inputs.labels import encode

from .pipelines import final_step, last_step

# Bags of fewer whole groups are so alike that the forest predicts worse.
_ENOUGH_GROUPS = 20


def is_own_forest(estimator: Any) -> bool:
    return getattr(estimator, "_bags_groups", False)


def _is_bagged_forest(estimator: Any) -> bool:
    return is_own_forest(estimator) and estimator.bootstrap


def _count(groups: Any) -> int:
    return len(encode(groups, "`groups`")[0])


def group_params(
    estimator: Any, groups: Any, *, keeps_model: bool, is_final: bool = False
) -> dict[str, Any]:
    """Return the fit parameter that carries the groups, for a fold or for the final fit."""
    if groups is None:
        return {}
    prefix, final = last_step(estimator)
    splits = "Group" in type(getattr(final, "cv", None)).__name__ and hasattr(final, "refit")
    if get_config()["enable_metadata_routing"] and (splits or prefix):
        return {}
    bags = keeps_model and _is_bagged_forest(final)
    if bags and _count(groups) < _ENOUGH_GROUPS:
        bags = final.oob_score and is_final
    elif bags and isinstance(final.max_samples, Integral):  # a number of rows, not of groups
        bags = final.oob_score
    return {f"{prefix}groups": groups} if splits or bags else {}


def why_bags_suffer(estimator: Any, params: dict[str, Any]) -> str:
    """Given the final fit's `group_params`, say if a forest had to bag too few groups."""
    for groups in params.values():
        if _is_bagged_forest(final_step(estimator)) and (count := _count(groups)) < _ENOUGH_GROUPS:
            return (
                f"For an honest `oob_score_`, the best forest's bags hold whole groups. With only "
                f"{count} its trees are alike, so it may predict worse than the forests that were "
                "scored. Leave `oob_score` off, and go by `best_score_`."
            )
    return ""


def mark_if_groups_ignored(estimator: Any, groups: Any, params: dict[str, Any]) -> None:
    """Tell a forest that was fitted without the search's groups, so that its toolkit can refuse."""
    final, got_them = final_step(estimator), any(name.endswith("groups") for name in params)
    if groups is not None and not got_them and is_own_forest(final):
        final._ignores_groups = True
