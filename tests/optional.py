"""Libraries that only some tests need. Where one is not installed, just those tests are skipped."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest


class Missing:
    """Stands in for a library, and for all that is built from it while tests are collected."""

    def __init__(self, library):
        self._library = library

    def _use(self, *_, **__):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip(f"needs {self._library}")
        return self

    __call__ = __getitem__ = __setitem__ = __or__ = _use

    def __getattr__(self, name):
        self._use()
        if name.startswith(("_", "pytest")):  # what pytest looks for on anything in a module
            raise AttributeError(name)
        return self


def optional(module):
    library = module.partition(".")[0]
    return import_module(module) if find_spec(library) else Missing(library)


pd, pl = optional("pandas"), optional("polars")
hypothesis, st = optional("hypothesis"), optional("hypothesis.strategies")

if isinstance(hypothesis, Missing):
    given = settings = lambda *_, **__: pytest.mark.skip(reason="needs hypothesis")
else:
    given, settings = hypothesis.given, hypothesis.settings
