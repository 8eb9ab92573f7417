"""Passes over a whole matrix that check it, or recognise it again."""

import hashlib

import numpy as np

from gpuresample._backend import Array
from gpuresample._runtime import Runner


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


def checksum(X: Array, runner: Runner) -> str:
    """Return a digest of a matrix, the same for any dtype, layout and device."""
    backend, xp = runner.backend, runner.backend.xp
    factors = backend.from_host(np.random.PCG64(0).random_raw(X.shape[1]).view(np.int64) | 1)
    digests = backend.empty(X.shape[0], "int64")

    def digest_rows(start: int, stop: int) -> None:
        block = backend.to_float64(X[start:stop, :])
        bits = backend.view(xp.where(xp.isnan(block), np.inf, block + 0.0), "int64")
        bits ^= bits >> 32
        bits *= factors
        digests[start:stop] = xp.sum(bits, axis=1)

    runner.run(
        digest_rows, X.shape[0], backend.batch_size(cost=X.shape[1], n_bytes=16 * X.shape[1])
    )
    return hashlib.sha256(backend.to_host(digests).tobytes()).hexdigest()
