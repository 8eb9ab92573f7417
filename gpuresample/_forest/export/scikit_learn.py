"""Build one of scikit-learn's forests from ours."""

import warnings
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from gpuresample._backend import plain_option
from gpuresample._sklearn import NO_CATEGORIES, decision_tree

from ..layout import ONLY_MISSING, is_short
from ..parameters import is_by_class, n_features_to_try
from .levels import levels_as_numbers, rising_levels
from .nodes import Nodes, Sizes

_COPIED = ["classes_", "n_classes_", "n_outputs_", "n_features_in_", "feature_names_in_"]
_COPIED += ["oob_score_", "oob_prediction_", "oob_decision_function_"]
_NOT_COPIED = ("random_state", "warm_start", "categorical_features")
# The share of a feature's thresholds, and so of its rows, that float32 may blur without a warning.
_BLURRED_SHARE = 0.01


def _for_float32(thresholds: np.ndarray) -> np.ndarray:
    """Return thresholds that send values the same way once they are rounded to float32.

    Only the values that round as the threshold does are in doubt. On an even grid they are common,
    and go left. In a forest of version 1 a threshold may lie a hair below a decimal, though.
    """
    with np.errstate(all="ignore"):
        nearest = thresholds.astype(np.float32)
        digits = 5 - np.floor(np.log10(np.abs(thresholds)))
        up, down = 10 ** np.maximum(digits, 0), 10 ** np.maximum(-digits, 0)
        excess = np.round(thresholds * up / down) * down / up - thresholds
        is_below = (excess > 0) & (excess < 1e-14 * np.abs(thresholds))
    goes_left = np.where(is_short(thresholds.view(np.int64)), nearest <= thresholds, ~is_below)
    stays = goes_left == (nearest <= thresholds)
    moved = np.where(goes_left, nearest, np.nextafter(nearest.astype(float), -np.inf))
    return np.where(thresholds == ONLY_MISSING, np.inf, np.where(stays, thresholds, moved))


def _warn_of_blur(nodes: Nodes, names: Any) -> None:
    is_long = (
        nodes.is_split & ~is_short(nodes.numbers.view(np.int64)) & (nodes.numbers < ONLY_MISSING)
    )
    # One tree shows how closely a feature's thresholds lie, and whole numbers count if large.
    is_long |= nodes.is_split & (np.abs(nodes.numbers) > 2**24) & (nodes.numbers < ONLY_MISSING)
    first = next(nodes.each_tree())
    pairs = np.unique(np.c_[nodes.features[first], nodes.numbers[first]][is_long[first]], axis=0)
    features, thresholds = pairs[:, 0].astype(int), pairs[:, 1]
    # Neighbours that differ only by rounding are the same threshold.
    gaps, steps = np.diff(thresholds), np.abs(thresholds[1:]) * 2.0**-23
    is_counted = (np.diff(features) == 0) & (gaps > 1e-6 * steps)
    counts = np.bincount(features[1:][is_counted])
    shares = np.bincount(features[1:][is_counted], (gaps < steps)[is_counted]) / np.maximum(
        counts, 1
    )
    if len(blurred := np.flatnonzero((shares > _BLURRED_SHARE) & (shares * counts > 2))):
        warnings.warn(
            "scikit-learn rounds X to float32, which is too coarse for column "
            f"{names[blurred[0]]!r}"
            ", so some predictions will differ. Subtract its offset, or use `to_treelite`.",
            stacklevel=4,
        )


def sklearn_forest(forest: Any, nodes: Nodes, sizes: Sizes) -> Any:
    names = getattr(forest, "feature_names_in_", range(forest.n_features_in_))
    if nodes.is_set.any():
        raise ValueError(
            f"Column {names[nodes.features[nodes.is_set.argmax()]]!r} is split into sets of "
            "categories, which `to_sklearn` does not export. Use `to_treelite`, or fit the "
            "forest on one-hot or ordinal codes."
        )
    coded = forest._categories.keys() - rising_levels(forest)
    for j in sorted(coded):
        # Words would stop scikit-learn by themselves, but numbers would pass for their codes.
        is_used = (nodes.is_split & (nodes.features == j)).any()
        if is_used and levels_as_numbers(forest._categories[j]) is not None:
            raise ValueError(
                f"The levels of column {names[j]!r} are numbers that scikit-learn would misread, "
                "since they do not rise with their codes or are too close for float32. Use "
                "`to_treelite`, or fit the forest on codes from 0."
            )
    _warn_of_blur(nodes, names)
    model = (
        ensemble.RandomForestClassifier if nodes.n_classes else ensemble.RandomForestRegressor
    )()
    kind = tree.DecisionTreeClassifier if nodes.n_classes else tree.DecisionTreeRegressor
    params = {
        name: value.lower() if isinstance(value, str) else value
        for name, value in plain_option(forest.get_params()).items()
        if name in model.get_params() and name not in _NOT_COPIED
    }
    params["max_samples"] = None if is_by_class(forest.max_samples) else params["max_samples"]
    model.set_params(**params | {"n_estimators": nodes.trees.n_trees})
    vars(model).update({name: getattr(forest, name) for name in _COPIED if hasattr(forest, name)})
    vars(model).update(NO_CATEGORIES)
    if coded:  # its input is then `encode`'s array
        vars(model).pop("feature_names_in_", None)

    values, impurities = nodes.filled(sizes, is_entropy=model.criterion in ("entropy", "log_loss"))
    if forest._votes:
        values = np.where(nodes.is_split[:, None], values, nodes.leaf_values(as_votes=True))
    values = values[:, None, :] if nodes.n_classes else values[:, :, None]
    fields = dict(zip(("left_child", "right_child"), nodes.children(), strict=True)) | {
        "feature": np.where(nodes.is_split, nodes.features, -2),
        "threshold": np.where(nodes.is_split, _for_float32(nodes.numbers.copy()), -2),
        "impurity": impurities,
        "n_node_samples": sizes.rows,
        "weighted_n_node_samples": sizes.weights,
        "missing_go_to_left": nodes.is_split & (nodes.missing_right == 0),
    }
    p, settings = (
        forest.n_features_in_,
        {k: params[k] for k in model.estimator_params if k in params},
    )
    shared: dict[str, Any] = NO_CATEGORIES | {"n_features_in_": p, "n_outputs_": forest.n_outputs_}
    shared["max_features_"] = n_features_to_try(forest.max_features, p)
    if nodes.n_classes:
        shared |= {
            "classes_": np.arange(float(nodes.n_classes)),
            "n_classes_": np.intp(nodes.n_classes),
        }
    model.estimator_, model.estimators_ = kind(), []
    for own in nodes.each_tree():
        columns = {name: column[own] for name, column in fields.items()}
        model.estimators_.append(one := kind(**settings))
        vars(one).update(
            shared, tree_=decision_tree(p, values[own], nodes.depths[own].max(), **columns)
        )
    return model
