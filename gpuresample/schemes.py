"""Rules of resampling, for the ``scheme`` argument of `gpuresample.bootstrap`."""

from ._statistics.schemes import (
    Bayesian,
    CircularBlock,
    Clustered,
    MovingBlock,
    Poisson,
    Residual,
    StationaryBlock,
    Stratified,
    Wild,
)

__all__ = [
    "Bayesian",
    "CircularBlock",
    "Clustered",
    "MovingBlock",
    "Poisson",
    "Residual",
    "StationaryBlock",
    "Stratified",
    "Wild",
]
