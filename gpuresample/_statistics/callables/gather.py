"""The gather route: build each resample, and call the user's function on it."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuresample._backend import (
    Array,
    from_tensors,
    home_of,
    is_on_gpu,
    move,
)
from gpuresample._inputs.frames import labels_of

from ..base import BoundStatistic, Resampling
from ..sample import Sample, missing_cells
from .frame_labels import Edit, Probe, Renewal
from .user_code import Keys, explaining_device, forgiving, returned_array

if TYPE_CHECKING:
    from .statistic import CallableStatistic

_BATCH_SECONDS = 0.05


def _on_present_values(function: Callable[..., Any], xp: Any, *columns: Array) -> Any:
    return function(*(column[~xp.isnan(column)] for column in columns))


class BoundCallable(BoundStatistic):
    calls_user = True

    def __init__(
        self,
        statistic: "CallableStatistic",
        samples: list[Sample],
        resampling: Resampling,
    ) -> None:
        self._statistic, self._resampling = statistic, resampling
        backend = resampling.backend
        self._columns = max(sample.columns for sample in samples)
        self._samples = [replace(one, values=self._private_copy(one)) for one in samples]
        self.streams = frozenset(sample.stream for sample in samples)
        self._draws = {stream: resampling.draws(stream) for stream in self.streams}
        if len(self.streams) > 1:  # as for a difference
            self.default_method = "expanded percentile"
        self._axes: list[Any] = []
        self._keys = Keys()
        self._function = statistic.function
        if resampling.library is not None and getattr(self._function, "__module__", "") != "numpy":
            self._function = self._on_tensors
        has_gaps = resampling.omits_nan and any(missing_cells(sample).any() for sample in samples)
        # Labels, and columns with gaps of their own, cannot be stacked into one array.
        self._is_vectorized = statistic.vectorized and not (
            has_gaps or any(s.is_whole for s in samples)
        )
        if statistic.vectorized and not self._is_vectorized:
            self._function = partial(self._function, axis=-1)
        if has_gaps:
            self._function = partial(_on_present_values, self._function, backend.xp)
        frames = {
            place: (sample.values, resampling.plans[sample.stream].clusters)
            for place, sample in enumerate(self._samples)
            if hasattr(sample.values, "to_native")
        }
        # A permutation repeats no row, but an index would match the rows up again.
        is_permuted = resampling.plans[0].observed_rows is not None
        self._renewals: dict[int, Edit] = dict.fromkeys(
            frames if is_permuted else (), Renewal({}, index=True)
        )

        started = time.perf_counter()
        with explaining_device("`statistic`", backend):
            estimate = self._estimate()
        seconds = time.perf_counter() - started
        self.shape = tuple(estimate.shape)
        if prod(self.shape) == 0:
            raise ValueError("`statistic` returned an empty array. It must return some numbers.")
        self.estimate = backend.xp.reshape(estimate, (-1, 1))
        if frames and not is_permuted:
            self._renewals = self._probe().renewals(frames)

        cells = sum(sample.size for sample in samples) + prod(self.shape)
        self.batch = backend.batch_size(cost=cells, n_bytes=8 * cells)
        # The first call overstates a vectorised function's time, since a batch shares its overhead.
        budget = _BATCH_SECONDS * (6 if self._is_vectorized else 1)
        self.batch = min(self.batch, max(1, int(budget / max(seconds, 1e-7))))
        if resampling.omits_errors and not self._is_vectorized:
            self.batch = 1  # or a failure would repeat the calls before it
        if self._is_vectorized and resampling.batch is not None:
            self.batch = (
                resampling.batch
            )  # a function with much overhead gains from more than the cache

    def _trial(
        self, choose: Callable[[int], np.ndarray], edits: dict[int, Edit]
    ) -> np.ndarray | None:
        backend, plans = self._resampling.backend, self._resampling.plans
        rows = {stream: backend.from_host(choose(plans[stream].n)[None]) for stream in self.streams}
        try:
            with warnings.catch_warnings(action="ignore"):  # the estimate has given them already
                return backend.to_host(self._evaluate(self._gather(rows, edits=edits), 1))
        except Exception:
            return None

    def _probe(self) -> Probe:
        return Probe(self._trial, self._resampling.backend.to_host(self.estimate), self.epsilon)

    def is_random(self) -> bool:
        return self._probe().is_random()

    def refuse_if_paired(self) -> None:
        if len(self.streams) < 2 or len({sample.n for sample in self._samples}) > 1:
            return
        rows = self._all_rows(1)
        rows[0] = rows[0][:, 1:]
        try:
            self._evaluate(self._gather(rows), 1)
        except Exception as error:
            raise ValueError(
                "`statistic` needs samples of equal length, but each would be resampled by itself. "
                "Pass `paired=True` if their rows belong together, as labels and predictions do."
            ) from error

    def _on_tensors(self, *parts: Any, **options: Any) -> Any:
        try:
            return from_tensors(
                self._statistic.function(*map(self._resampling.for_user, parts), **options)
            )
        except TypeError as error:
            error.add_note(
                f"`statistic` got {self._resampling.library} arrays, as `data` holds those."
            )
            raise

    def _private_copy(self, sample: Sample) -> Any:
        """Copy, with an array's observations last, since a later interval may need the data."""
        backend = self._resampling.backend
        if not sample.is_whole:
            values = backend.xp.moveaxis(move(sample.values, backend), 0, -1)
            return backend.contiguous(backend.xp.asarray(values, copy=True))
        copy = sample.take(np.arange(sample.n))
        is_numeric = is_on_gpu(copy) or (isinstance(copy, np.ndarray) and copy.dtype.kind in "biuf")
        return move(copy, backend) if is_numeric else copy

    def _all_rows(self, count: int) -> dict[int, Array]:
        backend, plans = self._resampling.backend, self._resampling.plans
        rows = {
            k: backend.arange(0, plans[k].n)
            if (own := plans[k].observed_rows) is None
            else backend.from_host(own)
            for k in self.streams
        }
        return {k: backend.xp.broadcast_to(own, (count, own.shape[0])) for k, own in rows.items()}

    def _gather(
        self,
        rows: dict[int, Array],
        ids: dict[int, np.ndarray] | None = None,
        edits: dict[int, Edit] | None = None,
    ) -> list[Any]:
        """Return each array as (columns..., count, n), and each whole sample as an iterator.

        ``ids`` numbers the drawn clusters. ``edits`` take the place of the usual new labels.
        """
        xp, gathered = self._resampling.backend.xp, []
        for place, sample in enumerate(self._samples):
            stream, renewal = sample.stream, (self._renewals if edits is None else edits).get(place)
            if sample.is_whole:
                gathered.append(
                    self._wholes(sample, renewal, rows[stream], (ids or {}).get(stream))
                )
            else:
                flat = xp.take(sample.values, xp.reshape(rows[stream], (-1,)), axis=-1)
                gathered.append(xp.reshape(flat, (*self._columns, *rows[stream].shape)))
        return gathered

    def _wholes(
        self, sample: Sample, renewal: Edit | None, rows: Array, ids: np.ndarray | None = None
    ) -> Iterator[Any]:
        for _, own in product(np.ndindex(self._columns), self._resampling.backend.to_host(rows)):
            taken = sample.take(own)
            taken = taken if renewal is None else renewal(taken, own, ids)
            yield taken.to_native() if hasattr(taken, "to_native") else taken

    def _estimate(self) -> Array:
        gathered = self._gather(self._all_rows(1))
        if self._is_vectorized:
            first = self._keys.unpacked(self._function(*(x[..., 0, :] for x in gathered), axis=-1))
            estimate = returned_array(first, self._resampling.backend, "`statistic`")
        else:
            returned = self._call_each(gathered, 1)
            first = returned[0]
            returned_array(first, self._resampling.backend, "`statistic`")  # refuses None
            estimate = self._stack(returned, 1)[..., 0]
        if "float32" in str(getattr(first, "dtype", "")):
            self.epsilon = float(np.finfo(np.float32).eps)
        if estimate.ndim == 1:
            by_column = tuple(estimate.shape) == self._columns
            self.labels = self._samples[0].column_names if by_column else labels_of(first)
        names = self._samples[0].column_names
        self.labels = self._keys.labels(tuple(estimate.shape), names) or self.labels

        return estimate

    def _call_each(self, gathered: list[Any], count: int) -> list[Any]:
        """Call a plain function on each one-dimensional slice, as SciPy does."""
        places = [(*column, b) for column in np.ndindex(self._columns) for b in range(count)]

        def slices(sample: Sample, drawn: Any) -> Any:
            return drawn if sample.is_whole else (drawn[(*place, ...)] for place in places)

        arguments = map(slices, self._samples, gathered)
        return list(map(self._settled, map(self._function, *arguments)))

    def _settled(self, value: Any) -> Any:
        """Copy a result, whose buffer may be reused, and check that its labels stay put."""
        if isinstance(value, np.ndarray):
            return value.copy()
        if not isinstance(value, float) and is_on_gpu(value):
            return home_of([value]).xp.asarray(value, copy=True)
        if not hasattr(value, "iloc"):
            return self._keys.unpacked(value)
        self._axes = self._axes or value.axes
        if not all(own.equals(first) for own, first in zip(value.axes, self._axes, strict=True)):
            raise ValueError(
                f"`statistic` returned the labels {list(self._axes[0])} for the data, but "
                f"{list(value.axes[0])} for a resample. Fix their order with `.reindex(labels)`, "
                "or return `.to_numpy()` if only the positions matter."
            )
        return value

    def _stack(self, returned: list[Any], count: int) -> Array:
        """Arrange the results of `_call_each` as (outputs..., columns..., count)."""
        xp = self._resampling.backend.xp
        values = xp.moveaxis(
            returned_array(returned, self._resampling.backend, "`statistic`"), 0, -1
        )
        return xp.reshape(values, (*values.shape[:-1], *self._columns, count))

    def _evaluate(self, gathered: list[Any], count: int) -> Array:
        if self._is_vectorized:
            value = self._keys.unpacked(self._function(*gathered, axis=-1))
            values = returned_array(value, self._resampling.backend, "`statistic`")
        else:
            values = self._stack(self._call_each(gathered, count), count)
        if tuple(values.shape) != (*self.shape, count):
            hint = (
                "It must reduce along `axis` only; if it cannot, pass `vectorized=False`."
                if self._is_vectorized
                else "It must return the same shape for every resample."
            )
            raise ValueError(
                f"`statistic` returned shape {self.shape} for the data, but {tuple(values.shape)} "
                f"for {count} resample(s). {hint}"
            )
        return self._resampling.backend.xp.reshape(values, (-1, count))

    def replicates(self, start: int, stop: int) -> Array:
        resampling = self._resampling
        if not any(resampling.plans[stream].size_varies for stream in self.streams):
            return forgiving(self._of_equal_size, start, stop, self, resampling)
        drawn = {stream: self._units(stream, start, stop) for stream in self.streams}

        def one(place: int, _: int) -> Array:
            rows, ids = {}, {}
            for stream, units in drawn.items():
                if (clusters := resampling.plans[stream].clusters) is None:
                    rows[stream] = units[place]
                else:
                    rows[stream] = clusters.rows_of(units[place])
                    ids[stream] = np.repeat(
                        np.arange(len(units[place])), clusters.sizes[units[place]]
                    )
            if not all(map(len, rows.values())):
                return resampling.backend.zeros((prod(self.shape), 1)) + np.nan
            rows = {stream: resampling.backend.from_host(own[None]) for stream, own in rows.items()}
            return self._evaluate(self._gather(rows, ids), 1)

        parts = [
            forgiving(one, place, place + 1, self, resampling) for place in range(stop - start)
        ]
        return resampling.backend.xp.concat(parts, axis=1)

    def _units(self, stream: int, start: int, stop: int) -> Any:
        """Return each replicate's drawn units, on the host."""
        backend, draws = self._resampling.backend, self._draws[stream]
        if draws.has_indices:
            return backend.to_host(draws.indices(backend.arange(start, stop)))
        counts = backend.to_host(draws.weights(backend.arange(start, stop))).astype(np.int64)
        return [np.repeat(np.arange(draws.n), own) for own in counts]

    def _of_equal_size(self, start: int, stop: int) -> Array:
        numbers = self._resampling.backend.arange(start, stop)
        gathered = [
            self._wholes(
                sample, self._renewals.get(place), self._draws[sample.stream].indices(numbers)
            )
            if sample.is_whole
            else self._draws[sample.stream].gather(sample.values, numbers)
            for place, sample in enumerate(self._samples)
        ]
        return self._evaluate(gathered, stop - start)

    def subsets_batch(self, stream: int) -> int:
        """A batch's subsets must be equally large, which under clusters or strata they are not."""
        plan = self._resampling.plans[stream]
        return self.batch if plan.clusters is plan.strata is None else 1

    def on_subsets(self, stream: int, is_kept: Array) -> Array:
        resampling, backend, xp = (
            self._resampling,
            self._resampling.backend,
            self._resampling.backend.xp,
        )
        plan = resampling.plans[stream]

        def on_some(start: int, stop: int) -> Array:
            flags = plan.per_row(backend, is_kept[start:stop, :])
            every = xp.broadcast_to(backend.arange(0, plan.n), flags.shape)
            kept = xp.reshape(every[flags], (stop - start, -1))
            rows = self._all_rows(stop - start) | {stream: kept}
            return self._evaluate(self._gather(rows), stop - start)

        return forgiving(on_some, 0, is_kept.shape[0], self, resampling)
