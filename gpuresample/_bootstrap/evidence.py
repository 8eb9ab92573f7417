"""What the first release's pickles of a `BootstrapResult` hold. They name this module."""

from typing import Any, NamedTuple


class Errors(NamedTuple):
    of_estimate: Any
    of_replicates: Any


class Lazy:
    _value: Any


class Evidence:
    def to_plain(self) -> dict[str, Any]:
        """Return the form of `IntervalInputs.to_plain`."""
        known = {name: x for name, x in vars(self).items() if x is not None}
        return known | {name: x._value for name, x in known.items() if isinstance(x, Lazy)}
