"""Decide how a fit's bags are drawn, from its parameters and its weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuresample._inputs.options import flag

from ..inputs.targets import Targets
from ..parameters import balanced_weights, class_sizes, is_by_class, n_draws_of
from .bags import Bags, sampling_units
from .weighted import BagWeights


def plan_bags(
    forest: Any,
    targets: Targets,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    key: int,
    *,
    weights_multiply: bool,
) -> tuple[Bags, Targets]:
    """Return the bags, and the targets without any weights that the bags now stand for.

    ``weights_multiply`` keeps uniform bags, as a forest of format version 1 has.
    """
    n, max_samples, weights = len(targets.codes), forest.max_samples, targets.weights
    units = sampling_units(weights, groups)
    n_units = n if units is None else int(units.max())
    bags = Bags(
        key, n, n_draws_of(max_samples, flag(forest.bootstrap, "bootstrap"), n_units), units
    )
    if weights_multiply or not bags.n_draws:
        return bags, targets
    if targets.balances_bags:
        weights = balanced_weights(targets.codes, weights)
    is_uniform = weights is None or weights.max() == weights.min(where=weights > 0, initial=np.inf)
    if is_uniform and not is_by_class(max_samples):
        return bags, replace(targets, weights=weights, balances_bags=False)

    weights = np.ones(n) if weights is None else weights
    if not is_by_class(max_samples):
        # A tree that draws a share of the groups draws that share of the rows.
        strata, sizes = (
            np.zeros(n, int),
            np.array([np.count_nonzero(weights) * bags.n_draws // n_units]),
        )
    elif classes is not None and forest.class_weight is not None:
        raise ValueError(
            "`max_samples` fixes each class's rows, so `class_weight` could do nothing."
        )
    else:
        strata = targets.codes
        sizes = class_sizes(max_samples, classes, np.bincount(strata, weights > 0).astype(int))
    has_groups = groups is not None
    by_weight = BagWeights.of(
        weights, strata, sizes, has_groups=has_groups, may_shrink=max_samples is None
    )
    bags = replace(bags, units=units if has_groups else None, weights=by_weight)
    return bags, replace(targets, weights=None, balances_bags=False)
