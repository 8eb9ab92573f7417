"""The resamples that `bootstrap` uses, for users to inspect or to reuse."""

from typing import Any

from gpuresample._backend import Array, choose_callback_backend, host, on_host
from gpuresample._draws.philox import key_from
from gpuresample._inputs.labels import row_codes
from gpuresample._inputs.options import make_runner, whole_number
from gpuresample._statistics.plan import Plan
from gpuresample._statistics.sample import require_drawable
from gpuresample._statistics.schemes import checked_scheme


def resample_indices(
    n: int,
    n_resamples: int,
    *,
    rng: Any,
    scheme: Any = None,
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
    scheme : object from `gpuresample.schemes`, optional
        One whose resamples all have n rows. Under ``Residual`` they are the residuals' rows.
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
    options = (n, n_resamples, rng, scheme, sample, start, device, n_jobs, progress)
    return _resamples("int64", *options)


def resample_weights(
    n: int,
    n_resamples: int,
    *,
    rng: Any,
    scheme: Any = None,
    sample: int = 0,
    start: int = 0,
    device: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Return each row's weight in each replicate. The arguments are `resample_indices`'s.

    It is the number of times that the row is drawn; under ``Bayesian`` a real number, and under
    ``Wild`` the factor of the row's residual.

    Returns
    -------
    array of float64, shape (n_resamples, n)

    Examples
    --------
    >>> gr.resample_weights(5, 2, rng=0).sum(axis=1)
    array([5., 5.])
    """
    options = (n, n_resamples, rng, scheme, sample, start, device, n_jobs, progress)
    return _resamples("float64", *options)


def _plan(scheme: Any, n: int) -> Plan:
    scheme = checked_scheme(scheme)
    labels = scheme._labels().items()
    codes = {role: row_codes(on_host(values), name, n)[1] for role, (name, values) in labels}
    return Plan.checked(scheme, n, codes)


def _resamples(
    dtype: str,
    n: int,
    n_resamples: int,
    rng: Any,
    scheme: Any,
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
        plan = _plan(scheme, n)
        draws, clusters = plan.draws(backend, key_from(rng), sample), plan.clusters
        is_ragged = clusters is not None and clusters.sizes.min() < clusters.sizes.max()
        if dtype == "int64" and (is_ragged or not draws.has_indices):
            raise ValueError(
                f"Resamples under {plan.scheme!r} are not lists of n rows. Use `resample_weights`."
            )
        out = backend.empty((n_resamples, n), dtype)

        def store(start: int, stop: int) -> None:
            numbers = backend.arange(first + start, first + stop)
            if dtype == "float64":
                out[start:stop, :] = plan.per_row(backend, draws.weights(numbers))
            elif clusters is None:
                out[start:stop, :] = draws.indices(numbers)
            else:
                rows = clusters.rows_of(backend.to_host(draws.indices(numbers)).ravel())
                out[start:stop, :] = backend.from_host(rows.reshape(-1, n))

        runner.run(store, n_resamples, backend.batch_size(cost=n, n_bytes=8 * n), label="resamples")
        return out
