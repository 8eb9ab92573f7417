"""A forest's methods that show its trees, or give them to other libraries."""

import weakref
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuresample._backend import Array, finishes_on_cpu, host, on_host, takes_tensors

from ..base import Forest, Where
from ..layout import VALUE
from ..parameters import balanced_weights
from ..predict.traversal import DeviceTrees
from ..toolkit.on_device import on_device
from .levels import decode, move_thresholds, rising_levels
from .nodes import Nodes, Sizes, depth_first
from .treelite import treelite_model

# Each forest's ``estimators_``, with the nodes and the voting that they came from.
_estimators: "weakref.WeakKeyDictionary[Forest, tuple[Any, ...]]" = weakref.WeakKeyDictionary()
# The depth-first number of each stored node, on the device.
_numbers: "weakref.WeakKeyDictionary[DeviceTrees, Array]" = weakref.WeakKeyDictionary()


class ExportableForest(Forest):
    def _node_columns(self, X: Any = None, y: Any = None) -> tuple[Nodes, Sizes | None]:
        check_is_fitted(self)
        nodes = Nodes(self._trees, len(getattr(self, "classes_", ())))
        move_thresholds(nodes, rising_levels(self))
        if self._leaf_sizes is None and X is not None:
            return nodes, self._counted_sizes(nodes, on_host(X), y)
        return nodes, nodes.leaf_sizes(self._facts)

    def _counted_sizes(self, nodes: Nodes, X: Any, y: Any) -> Sizes:
        sizes = Sizes(*np.zeros((3, len(nodes.right))))
        with on_device(self, X, Where("cpu")) as loaded:
            truth, leaves = loaded.training_targets(y), loaded.leaves()
        bags, weights = self._bags.on(host), self._version_1_weights(truth)
        for tree, own in enumerate(nodes.each_tree()):
            drawn, count = bags.counts(tree, tree + 1)[0] * weights, own.stop - own.start
            squares = (truth - self._nodes[own].view(float)[leaves[tree], VALUE]) ** 2
            for column, terms in zip(sizes, (drawn, drawn > 0, drawn * squares), strict=True):
                column[own] = np.bincount(leaves[tree], terms, count)[nodes.stored[own] - own.start]
        np.divide(sizes.variances, sizes.weights, sizes.variances, where=sizes.weights > 0)
        return sizes

    def _version_1_weights(self, truth: np.ndarray) -> Any:
        """Return what multiplied the bags' counts."""
        weights = self._weights
        if getattr(self, "class_weight", None) is not None:
            targets, _ = self._read_targets(self.classes_[truth.astype(int)], weights)
            weights = (
                balanced_weights(targets.codes, weights)
                if targets.balances_bags
                else targets.weights
            )
        return 1.0 if weights is None else weights

    def to_sklearn(self, X: Any = None, y: Any = None) -> Any:
        """Return a fitted scikit-learn forest with the same trees, for SHAP, skl2onnx and the like.

        It rounds X to float32, so a value that close to a threshold may go the other way. It takes
        ordered words as `encode` gives them, and splits into sets of categories are refused.

        Parameters
        ----------
        X, y : optional
            The training data. Only a forest of format version 1 needs them, to count its rows.
        """
        from .scikit_learn import sklearn_forest  # which would slow the import of every forest

        nodes, sizes = self._node_columns(X, y)
        if sizes is None:
            raise ValueError(
                "This forest was saved in format version 1, which lacks the number of rows in each "
                "node. Pass its training data: `to_sklearn(X, y)`."
            )
        return sklearn_forest(self, nodes, sizes)

    def to_treelite(self, X: Any = None, y: Any = None) -> Any:
        """Return a `treelite.Model` that predicts the same, from rows as `encode` gives them.

        A classifier's outputs are the probabilities of ``classes_``. It needs the `treelite` extra.

        Parameters
        ----------
        X, y : optional
            As for `to_sklearn`. Without them, a forest of version 1 gives a model with no counts.
        """
        return treelite_model(self, *self._node_columns(X, y))

    @takes_tensors
    def encode(self, X: Any) -> Any:
        """Return X as exported trees read it: a category is its code, and anything missing is NaN.

        Ordered levels that are rising numbers stay as they are. The result is dense, since Treelite
        would take a sparse matrix's zeros for missing values.
        """
        matrix = self._matrix(X)
        dense = matrix.toarray() if hasattr(matrix, "toarray") else matrix.astype(np.float64)
        return decode(dense, rising_levels(self))

    @property
    def estimators_(self) -> list[Any]:
        """The trees of `to_sklearn`. Changing them does not change the forest."""
        check_is_fitted(self)
        nodes, votes, trees = _estimators.get(self, (None, None, []))
        if nodes is not self._nodes or votes != self._votes:
            try:
                trees = self.to_sklearn().estimators_
            except ValueError as error:
                raise AttributeError(f"This forest has no `estimators_`. {error}") from error
            _estimators[self] = self._nodes, self._votes, trees
        return trees

    @takes_tensors
    @finishes_on_cpu
    def apply(self, X: Any) -> Array:
        """Return the (n, trees) number of the leaf that each row reaches in each tree."""
        with on_device(self, X, Where()) as loaded:
            backend, xp, trees = loaded.backend, loaded.backend.xp, loaded.trees
            leaves = trees.leaves(loaded.runner, loaded.X, label="rows")
            if self._format > 1:  # what was built on an older forest's numbers must go on working
                if trees not in _numbers:
                    _numbers[trees] = backend.from_host(depth_first(self._trees))
                stored = xp.reshape(leaves + trees.flat.roots[:, None], (-1,))
                leaves = xp.reshape(xp.take(_numbers[trees], stored), leaves.shape)
            return loaded.deliver(xp.astype(leaves.mT, xp.int64))

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return a sparse (rows, nodes) matrix of the nodes that each row passes, on the host.

        The second value has where each tree's nodes start among the columns, and where they end.
        """
        leaves = on_host(self.apply(X)) + self._roots[:-1]
        nodes = Nodes(self._trees, 0)
        paths = nodes.paths(leaves if self._format > 1 else np.argsort(nodes.stored)[leaves])
        if self._format == 1:
            paths.indices[:] = nodes.stored[paths.indices]
        return paths, self._roots.copy()
