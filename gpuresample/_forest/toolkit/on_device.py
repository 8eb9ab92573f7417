"""A fitted forest together with rows to send down it: where every tool starts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from gpuresample._backend import Array, home_of, move
from gpuresample._backend.lazy import cached_property
from gpuresample._runtime import Progress

from ..base import Forest, Where
from ..layout import VALUE
from ..predict.traversal import DESCENT_COST


def require_forest(forest: Any) -> None:
    if not isinstance(forest, Forest):
        kind = type(forest)
        raise TypeError(
            "`forest` must be gpuresample's RandomForestClassifier or RandomForestRegressor, not "
            f"{kind.__module__.split('.')[0]}'s {kind.__name__}."
        )


def require_groups_bagged(forest: Forest) -> None:
    if forest.__sklearn_is_fitted__() and forest._ignores_groups:
        raise ValueError(
            "This forest comes from a search by groups, but its bags hold single rows, so its "
            "out-of-bag figures would be too good. Fit it again with `groups=`, or without them if "
            "rows are independent within a group."
        )


def require_one_target(n_targets: int) -> None:
    if n_targets > 1:
        raise ValueError(f"This needs a forest of one target, not {n_targets}. Fit one for each.")


def other_data(name: str) -> ValueError:
    return ValueError(
        f"{name} is not what the forest was fitted on. Pass the training data, with its rows and "
        "columns in the same order."
    )


class ForestOnDevice:
    def __init__(self, forest: Forest, X: Any, where: Where) -> None:
        require_forest(forest)
        self.forest, self.home = forest, home_of([X])
        self.trees, self.runner, self.X = forest._prepared(X, where)
        self.backend, self.n = self.runner.backend, self.X.shape[0]

    def deliver(self, array: Array) -> Array:
        return move(array, self.home)

    def require_bagging(self, hint: str = "Fit it with bagging.") -> None:
        if not self.forest._n_draws:
            raise ValueError(
                f"This forest was fitted with `bootstrap=False`, so no row is out of bag. {hint}"
            )
        require_groups_bagged(self.forest)

    def require_training_rows(self, name: str = "`X`") -> None:
        if not self.forest._is_fitted_on(self.X, self.runner):
            raise other_data(name)

    def training_targets(self, y: Any, suffix: str = "") -> np.ndarray:
        """Check that X and y are the training data, and return y as floats: classes by number."""
        require_one_target(self.forest.n_outputs_)
        self.require_training_rows(f"`X{suffix}`")
        forest = self.forest
        targets, fitted = forest._read_targets(forest._vector(y, self.n), None)
        is_same = np.array_equal(fitted.get("classes_", 0), getattr(forest, "classes_", 0))
        if not (is_same and forest._checksum.endswith(targets.checksum)):
            raise other_data(f"`y{suffix}`")
        return targets.values[targets.codes]

    @cached_property
    def weights(self) -> Array:
        """The training rows' weights, scaled so that no sum of them overflows."""
        weights = self.forest._weights
        return self.backend.from_host(
            np.ones(self.forest._n_rows)
            if weights is None
            else np.ldexp(weights, -np.frexp(weights.max())[1])
        )

    def in_bag(self, trees: range) -> Array:
        """Return (trees, rows) floats, which are zero where a row is out of bag."""
        return self._bags.seen(trees.start, trees.stop)

    def bag_weights(self, trees: range) -> Array:
        """Return each row's weight in each tree."""
        counts = self._bags.counts(trees.start, trees.stop)
        return counts * self.weights if self.forest._bags.weights is None else counts

    @cached_property
    def _bags(self) -> Any:
        return self.forest._bags.on(self.backend)

    def batches(self, cell_bytes: int, label: str | None = "trees") -> Iterator[range]:
        """Yield all trees in order, in batches that take so much memory per row and tree."""
        n_trees, n = self.trees.n_trees, self.forest._n_rows
        # Each batch starts threads and reads all of X, so it should hold many trees.
        step = self.backend.batch_size(
            cost=DESCENT_COST * n / 16, n_bytes=cell_bytes * n, large=True
        )
        with closing(
            Progress(n_trees, label or "", self.runner.progress if label else False)
        ) as bar:
            for first in range(0, n_trees, step):
                yield (trees := range(first, min(first + step, n_trees)))
                bar.advance(len(trees))

    def leaves(self) -> Array:
        return self.trees.leaves(self.runner, self.X)

    def oob_leaves(self, trees: range) -> Array:
        return self.trees.leaves(self.runner, self.X, trees, self.in_bag(trees))

    @cached_property
    def leaf_classes(self) -> Array:
        """The class for which a leaf votes, by its VALUE, as floats."""
        backend, xp, shares = self.backend, self.backend.xp, self.trees.flat.shares
        if not self.trees.n_classes:
            return backend.zeros(1)
        pure = backend.arange(0, self.trees.n_classes)
        return xp.astype(xp.concat([pure, xp.argmax(shares, axis=1)]), xp.float64)

    def tree_predictions(self, trees: range, leaves: Array) -> Array:
        """Return each leaf's value or vote; NaN for the leaf -1."""
        xp, is_leaf = self.backend.xp, leaves >= 0
        nodes = self.trees.flat.roots[trees.start : trees.stop][:, None] + xp.maximum(leaves, 0)
        values = xp.take(self.trees.flat.values, xp.reshape(2 * nodes + VALUE, (-1,)))
        if self.trees.n_classes:
            codes = xp.where(xp.reshape(is_leaf, (-1,)), values, 0.0)
            values = xp.take(self.leaf_classes, xp.astype(codes, xp.int64))
        return xp.where(is_leaf, xp.reshape(values, leaves.shape), np.nan)


@contextmanager
def on_device(forest: Forest, X: Any, where: Where) -> Iterator[ForestOnDevice]:
    loaded = ForestOnDevice(forest, X, where)
    with loaded.backend.activate():
        yield loaded


def no_oob_rows(scoring: Any = None) -> ValueError:
    if scoring is not None:
        return ValueError(
            "`scoring` is undefined on the out-of-bag rows, which may lack a class. Add trees."
        )
    return ValueError("No row is out of bag in any tree. Use more rows, groups or trees.")
