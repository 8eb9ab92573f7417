"""``python -m gpuresample``: list the devices, and check each against NumPy on the CPU."""

import sys

import numpy as np

from . import __version__
from ._backend.devices import all_backends, why_no_gpu
from ._bootstrap.api import bootstrap
from ._bootstrap.resamples import resample_indices

_TOLERANCE = 1e-10


def largest_error(device: str) -> float:
    """Run the fused, weights and gather routes; return their largest distance from NumPy."""
    data = np.random.default_rng(0).normal(size=(2500, 12))
    resamples = data[resample_indices(len(data), 40, rng=0, device="cpu")]
    checks = [
        (data[:, 0], "std", resamples[..., 0].std(axis=1)),
        (data, "mean", resamples.mean(axis=1).T),
        (data[:, 0], lambda x, axis: x[..., 7], resamples[:, 7, 0]),
    ]
    errors = []
    for sample, statistic, expected in checks:
        result = bootstrap(
            (sample,), statistic, n_resamples=40, method="percentile", rng=0, device=device
        )
        errors.append(np.abs(result.bootstrap_distribution - expected).max())
    return float(np.max(errors))


def main() -> int:
    print(f"gpuresample {__version__}")
    passed = True
    for backend in all_backends():
        error = largest_error(backend.name)
        verdict = "ok" if error < _TOLERANCE else "WRONG"
        passed &= error < _TOLERANCE
        print(
            f"{backend.name}: {backend.description}, {backend.free_memory() / 1e9:.1f} GB free: "
            f"{verdict} (largest difference from NumPy {error:.1e})"
        )
    if reason := why_no_gpu():
        print(f"No GPU: {reason}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
