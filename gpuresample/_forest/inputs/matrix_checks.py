"""Passes over a whole matrix that check it, or recognise it again."""

import hashlib

import numpy as np
from scipy.sparse import issparse

from gpuresample._backend import Array, Backend, host, move
from gpuresample._runtime import Runner


def checked_on_device(X: Array, runner: Runner) -> Array:
    """A sparse matrix stays on the host, and is sent in parts when they are needed."""
    if issparse(X):
        require_no_infinity(X.data[:, None], Runner(host))
        return X
    require_no_infinity(X := move(X, runner.backend), runner)
    return X


def require_no_infinity(X: Array, runner: Runner) -> None:
    xp, flags = runner.backend.xp, []
    if xp.isdtype(X.dtype, "real floating"):
        batch = runner.backend.batch_size(cost=X.shape[1], n_bytes=X.shape[1])
        runner.run(
            lambda start, stop: flags.append(xp.any(xp.isinf(X[start:stop, :]))), X.shape[0], batch
        )
    if any(map(bool, flags)):
        raise ValueError(
            "`X` contains infinity. Replace it with a large number, or with NaN if it is missing."
        )


def _mixed_bits(values: Array, backend: Backend) -> Array:
    """Zero, of either sign, gives zero."""
    bits = backend.view(backend.xp.where(backend.xp.isnan(values), np.inf, values + 0.0), "int64")
    bits ^= bits >> 32
    return bits


def checksum(X: Array, runner: Runner) -> str:
    """Return a digest of a matrix, the same for any dtype, layout and device, sparse or not."""
    backend, factors = runner.backend, np.random.PCG64(0).random_raw(X.shape[1]).view(np.int64) | 1
    if issparse(X):
        totals = np.cumulative_sum(
            _mixed_bits(X.data, host) * factors[X.indices], include_initial=True
        )
        return hashlib.sha256(np.diff(totals[X.indptr]).tobytes()).hexdigest()
    factors, digests = backend.from_host(factors), backend.empty(X.shape[0], "int64")

    def digest_rows(start: int, stop: int) -> None:
        bits = _mixed_bits(backend.to_float64(X[start:stop, :]), backend)
        bits *= factors
        digests[start:stop] = backend.xp.sum(bits, axis=1)

    runner.run(
        digest_rows, X.shape[0], backend.batch_size(cost=X.shape[1], n_bytes=16 * X.shape[1])
    )
    return hashlib.sha256(backend.to_host(digests).tobytes()).hexdigest()
