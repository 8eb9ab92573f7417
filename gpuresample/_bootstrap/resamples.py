"""The resamples that `bootstrap` uses, for users to inspect or to reuse."""

from collections.abc import Callable
from typing import Any

from .._backend import Array, choose_callback_backend, host
from .._draws.philox import MAX_COUNT, key_from
from .._draws.resampler import Resampler
from .._inputs.options import make_runner, whole_number


def resample_indices(
    n: int,
    n_resamples: int,
    *,
    rng: Any,
    sample: int = 0,
    start: int = 0,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return the rows that `bootstrap` draws with the same ``rng``.

    Parameters
    ----------
    n : int
        Rows in the sample.
    n_resamples : int
        Replicates to return.
    rng : seed or numpy.random.Generator
        As for `bootstrap`.
    sample : int
        Which of several independent samples. Paired samples all use 0.
    start : int
        Number of the first replicate.
    device, n_jobs, progress
        As for `bootstrap`. The result is a NumPy array unless ``device`` names a GPU.

    Returns
    -------
    array of int64, shape (n_resamples, n)

    Examples
    --------
    >>> x = np.array([1.0, 2.0, 4.0, 8.0])
    >>> rows = gr.resample_indices(4, 99, rng=0)
    >>> result = gr.bootstrap(x, "mean", n_resamples=99, rng=0)
    >>> np.allclose(x[rows].mean(axis=1), result.bootstrap_distribution)
    True
    """
    options = (n, n_resamples, rng, sample, start, device, n_jobs, progress)
    return _resamples(Resampler.indices, "int64", *options)


def resample_weights(
    n: int,
    n_resamples: int,
    *,
    rng: Any,
    sample: int = 0,
    start: int = 0,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return how often each row occurs in each replicate of `resample_indices`.

    Returns
    -------
    array of float64, shape (n_resamples, n)

    Examples
    --------
    >>> gr.resample_weights(5, 2, rng=0).sum(axis=1)
    array([5., 5.])
    """
    options = (n, n_resamples, rng, sample, start, device, n_jobs, progress)
    return _resamples(Resampler.weights, "float64", *options)


def require_drawable(count: int, what: str) -> None:
    if count > MAX_COUNT:
        raise ValueError(f"{what} must be at most {MAX_COUNT:,}, not {count:,}.")


def _resamples(
    draw: Callable[[Resampler, Array], Array],
    dtype: str,
    n: int,
    n_resamples: int,
    rng: Any,
    sample: int,
    start: int,
    device: str | None,
    n_jobs: int | None,
    progress: bool | None,
) -> Array:
    n = whole_number(n, "n", 1)
    n_resamples = whole_number(n_resamples, "n_resamples", 0)
    sample = whole_number(sample, "sample", 0)
    first = whole_number(start, "start", 0)
    backend = choose_callback_backend(device, host)
    runner = make_runner(backend, n_jobs, progress)
    with backend.activate():
        backend.require_memory(
            8 * n * n_resamples,
            f"An array of {n_resamples:,} x {n:,} resampled rows",
            "Lower `n_resamples`, and fetch the rest in parts with `start`.",
        )
        require_drawable(n, "`n`")
        require_drawable(sample, "`sample`")
        require_drawable(first + n_resamples, "`start` + `n_resamples`")
        resampler = Resampler(backend, n, key_from(rng), sample)
        out = backend.empty((n_resamples, n), dtype)

        def store(start: int, stop: int) -> None:
            out[start:stop, :] = draw(resampler, backend.arange(first + start, first + stop))

        runner.run(store, n_resamples, backend.batch_size(n, 8 * n), label="resamples")
        return out
