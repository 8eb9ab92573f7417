"""The scores of all candidates on all folds."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from ..task import Task


class ScoreSheet:
    """Arrays by the scorer's name: (candidates, folds), and (candidates,) for pooled scores."""

    def __init__(self, task: Task, n_candidates: int) -> None:
        self._task, shape = task, (n_candidates, len(task.folds))
        self.test: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
        self.train: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
        self.pooled: dict[str, np.ndarray] = defaultdict(lambda: np.full(n_candidates, np.nan))
        self.fit_time, self.score_time = np.zeros((2, *shape))
        #: Each fold's fitted estimator, if the user asked for them.
        self.estimators: list[Any] = []
        #: Why each failed (candidate, fold) did.
        self.failures: dict[tuple[int, int], str] = {}
        self._n_fits = shape[0] * shape[1]

    def settle_failures(self) -> None:
        """Give failed fits the error score, and report them as scikit-learn does."""
        if not self.failures:
            return
        reasons = Counter(self.failures.values()).most_common(5)
        details = "\n".join(f"{count} fit(s): {reason}" for reason, count in reasons)
        if len(self.failures) == self._n_fits:
            raise ValueError(f"All the {self._n_fits} fits failed.\n{details}")
        error_score = self._task.options.error_score
        candidates, folds = np.array(list(self.failures)).T
        for scores in (*self.test.values(), *self.train.values()):
            scores[candidates, folds] = error_score
        for scores in self.pooled.values():
            scores[candidates] = np.nan
        self._task.warn(
            f"{len(self.failures)} fits failed out of a total of {self._n_fits}, and score "
            f'{error_score}. Pass `error_score="raise"` to stop at the first.\n{details}',
            FitFailedWarning,
        )
