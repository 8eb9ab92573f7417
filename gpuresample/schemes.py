"""Rules of resampling, for the ``scheme`` argument of `gpuresample.bootstrap`."""

from ._statistics.schemes import *  # noqa: F403
from ._statistics.schemes import __all__ as __all__
