"""Built-in statistics for `gpuresample.bootstrap`."""

from ._statistics.catalogue import *  # noqa: F403
from ._statistics.catalogue import __all__ as __all__
