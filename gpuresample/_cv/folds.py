"""Training and test rows, stored in memory that is linear in the test rows where possible."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuresample._backend import Rows, home_of, host, is_on_gpu, move
from gpuresample._backend.lazy import cached_property
from gpuresample._sklearn import safe_indexing


class Folds:
    """``trains`` holds only the training sets that are not all other rows in order."""

    def __init__(
        self, n: int, test_rows: Rows, offsets: np.ndarray, trains: dict[int, np.ndarray]
    ) -> None:
        self.n = n
        #: All test rows, fold after fold; fold i has ``offsets[i] : offsets[i + 1]``.
        self.test_rows, self.offsets = test_rows, offsets
        self._trains = trains
        self.is_leave_one_out = not trains and len(self) == n and isinstance(test_rows, range)

    @classmethod
    def leave_one_out(cls, n: int) -> "Folds":
        if n < 2:
            raise ValueError(f"Leave-one-out needs two rows or more, but `X` has {n}.")
        return cls(n, range(n), np.arange(n + 1), {})

    @classmethod
    def from_pairs(cls, n: int, pairs: Iterable[tuple[Any, Any]]) -> "Folds":
        """Take each split's training and test rows. None for the first means all other rows."""
        tests, trains = [], {}
        for fold, (train, test) in enumerate(pairs):
            train = None if train is None else _row_numbers(train, n, "training", fold)
            tests.append(test := _row_numbers(test, n, "test", fold))
            if train is not None and (
                len(train) + len(test) != n or not np.array_equal(train, _complement(test, n))
            ):
                trains[fold] = train
        if not tests:
            raise ValueError(
                "`cv` yields no splits. A generator can be used only once; pass a list."
            )
        offsets = np.cumsum([0, *map(len, tests)])
        return cls(n, _as_range(np.concatenate(tests)), offsets, trains)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def places(self, fold: int) -> slice:
        return slice(int(self.offsets[fold]), int(self.offsets[fold + 1]))

    def test(self, fold: int) -> Rows:
        return self.test_rows[self.places(fold)]

    def train(self, fold: int) -> np.ndarray:
        return self._trains[fold] if fold in self._trains else _complement(self.test(fold), self.n)

    def ordered_train(self, fold: int) -> Rows:
        """The same in increasing order, which is quicker to read; a range if it can be."""
        rows = self.train(fold)
        return _as_range(rows if (rows[1:] >= rows[:-1]).all() else np.sort(rows))

    @cached_property
    def smallest_train(self) -> int:
        sizes = self.n - np.diff(self.offsets)
        sizes[list(self._trains)] = [len(train) for train in self._trains.values()]
        return int(sizes.min())

    @cached_property
    def n_repeats(self) -> int:
        """Count the equal runs of folds in which every row is tested once; 1 if there are none."""
        repeats, rest = divmod(len(self.test_rows), self.n)
        if rest or repeats < 2 or len(self) % repeats:
            return 1
        starts_align = (self.offsets[:: len(self) // repeats] % self.n == 0).all()
        runs = np.sort(np.reshape(self.test_rows, (repeats, self.n)))
        return repeats if starts_align and (runs == np.arange(self.n)).all() else 1

    def trains_on_rest(self, fold: int) -> bool:
        return fold not in self._trains

    def groups(self, folds: Iterable[int]) -> Iterator[list[int]]:
        """Group folds that train on all but their own, separate, test rows; then all others."""
        run: list[int] = []
        others = []
        is_tested = np.zeros(self.n, bool)
        for fold in folds:
            if fold in self._trains:
                others.append(fold)
                continue
            test = as_index(self.test(fold))
            if is_tested[test].any():
                yield run
                run, is_tested = [], np.zeros(self.n, bool)
            run.append(fold)
            is_tested[test] = True
        yield from filter(None, (run, others))

    def tests(self, folds: Sequence[int]) -> Rows:
        if folds[-1] - folds[0] == len(folds) - 1:
            return self.test_rows[self.offsets[folds[0]] : self.offsets[folds[-1] + 1]]
        return np.concatenate([self.test(fold) for fold in folds])

    def untested(self, folds: Sequence[int]) -> np.ndarray:
        return _complement(self.tests(folds), self.n)


def as_index(rows: Rows) -> Any:
    """Return what indexes a host array by these rows fastest."""
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def _as_range(rows: np.ndarray) -> Rows:
    return range(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows


def _complement(rows: Rows, n: int) -> np.ndarray:
    is_other = np.ones(n, bool)
    is_other[as_index(rows)] = False
    return np.flatnonzero(is_other)


def _row_numbers(rows: Any, n: int, kind: str, fold: int) -> np.ndarray:
    array = move(rows, host) if is_on_gpu(rows) else np.asarray(rows)
    if array.dtype == bool and array.shape == (n,):
        array = np.flatnonzero(array)
    if array.size == 0:
        raise ValueError(f"`cv` gives split {fold} no {kind} rows.")
    if array.ndim != 1 or array.dtype.kind not in "iu" or array.max() >= n or array.min() < -n:
        raise ValueError(
            f"The {kind} rows of split {fold} in `cv` must be positions below {n}, or a mask of "
            "that length."
        )
    array = array.astype(np.int64, copy=False)
    return array % n if array.min() < 0 else array


def rows_of(value: Any, rows: np.ndarray, n: int) -> Any:
    """Select rows of whatever has one entry per row, and of each such value in a dict."""
    if isinstance(value, dict):
        return {
            name: part if isinstance(part, dict) else rows_of(part, rows, n)
            for name, part in value.items()
        }
    if is_on_gpu(value):
        with (backend := home_of([value])).activate():
            return backend.take_rows(value, rows)
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    if tuple(shape[:1]) != (n,):
        return value
    if hasattr(value, "tocsr"):  # some sparse formats have no rows to select
        return value.tocsr()[rows]
    return value[rows] if type(value) is np.ndarray else safe_indexing(value, rows)
