"""Warn of results that cannot be trusted, with SciPy's own category."""

import warnings


def warn_of(messages: list[str], stacklevel: int = 3) -> None:
    for message in messages:
        from scipy.stats import DegenerateDataWarning  # slow to import, and seldom needed

        warnings.warn(message, DegenerateDataWarning, stacklevel=stacklevel)
