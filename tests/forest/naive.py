"""A small fitted forest, seen only through `apply` and `estimators_samples_`."""

from functools import cache

import numpy as np
from sklearn.base import clone

import gpuresample as gr

from .oracle import stored_leaves


def counts_of(forest):
    return np.array(
        [np.bincount(bag, minlength=forest._n_rows) for bag in forest.estimators_samples_]
    )


class Fitted:
    def __init__(self, forest, X, y, weights, groups):
        self.X, self.y, self.weights, self.groups = X, y, weights, groups
        self.forest = forest.fit(X, y, weights, groups)
        self.n_trees, self.n_classes = forest.n_estimators, len(getattr(forest, "classes_", ()))
        self.counts, self.leaves = counts_of(forest), stored_leaves(forest, X)
        # A row is out of bag if its group is, and equal weights draw the same groups whole.
        self.is_oob = counts_of(clone(forest).fit(X, y, 1.0 * (weights > 0), groups)) == 0
        assert not self.counts[self.is_oob].any()

    def _leaf_weights(self, X):
        leaves = self.leaves if X is None else stored_leaves(self.forest, X)
        is_shared = leaves[:, :, None] == self.leaves[:, None]
        return is_shared * self.counts[:, None]

    def neighbours(self, X=None):
        """Return (trees, rows, training rows) shares of each row's leaf."""
        weights = self._leaf_weights(X)
        return weights / weights.sum(axis=2, keepdims=True)

    def outputs(self, X=None):
        if not self.n_classes:
            return self.neighbours(X) @ self.y[:, None]
        totals = self._leaf_weights(X) @ np.eye(self.n_classes)[self.y]
        return totals / totals.sum(axis=2, keepdims=True)  # a pure leaf gives exactly 1

    def decide(self, outputs):
        return outputs.argmax(axis=-1) if self.n_classes else outputs[..., 0]

    def votes(self, X=None):
        return self.decide(self.outputs(X))

    def losses(self, predicted):
        return 1.0 * (predicted != self.y) if self.n_classes else (predicted - self.y) ** 2

    def oob_means(self, n_trees=None):
        mask = self.is_oob[:n_trees, :, None]
        with np.errstate(invalid="ignore"):
            return (self.outputs()[:n_trees] * mask).sum(axis=0) / mask.sum(axis=0)

    def error(self, means):
        rows = ~np.isnan(means[:, 0])
        return np.average(self.losses(self.decide(means))[rows], weights=self.weights[rows])


@cache
def fitted(n_classes, is_weighted, n=90):
    """With weights come groups, rows of weight zero and leaves of several targets."""
    rng = np.random.default_rng(n_classes)
    X = np.c_[rng.normal(size=(n, 3)), rng.integers(0, 6, n), np.ones(n)]
    y = (X[:, 0] + X[:, 3] % 2 + rng.normal(0, 0.5, n)).round(1)
    X[rng.random(X.shape) < 0.05] = np.nan
    kind = gr.RandomForestClassifier if n_classes else gr.RandomForestRegressor
    options = {"min_samples_leaf": 1 + 2 * is_weighted, "categorical_features": [3]}
    return Fitted(
        kind(37, random_state=0, device="cpu", **options),
        X,
        y.argsort().argsort() * n_classes // n if n_classes else y,
        rng.lognormal(size=n) * (np.arange(n) % 9 > 0) if is_weighted else np.ones(n),
        np.arange(n) // 2 if is_weighted else None,
    )
