"""Keep compiled kernels on disk, where a damaged file or a full disk costs only a compile.

Numba's own files have no checksum, and it runs whatever machine code it finds in them.
"""

import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_BYTES = hashlib.sha256().digest_size


class _CheckedFiles:
    """A file for each of Numba's keys, which name the argument types and the processor."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = Path(folder), name

    def _path(self, key: Any) -> Path:
        identity = repr((key[:2], numba.__version__, sys.implementation.cache_tag))
        return (
            self._folder / f"{self._name}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.nbc"
        )

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            saved = self._path(key).read_bytes()
            if hashlib.sha256(data := saved[_DIGEST_BYTES:]).digest() == saved[:_DIGEST_BYTES]:
                return pickle.loads(data)
        return None

    def save(self, key: Any, value: Any) -> None:
        data, partial = serialize.dumps(value), self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            partial.write_bytes(hashlib.sha256(data).digest() + data)
            os.replace(partial, self._path(key))
        finally:
            partial.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, function.__qualname__)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def keep_on_disk(dispatcher: Any) -> None:
    """The function's qualified name must change with all that its code depends on."""
    with suppress(RuntimeError):  # neither the package nor the home directory can be written to
        dispatcher._cache = _Cache(dispatcher.py_func)
