"""Let fits that follow one another use each other's work, however deep in a pipeline they lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: What the last fit has left for the next, or None outside `sharing_work`.
shared_work: ContextVar[dict[str, Any] | None] = ContextVar("shared_work", default=None)


@contextmanager
def sharing_work() -> Iterator[None]:
    token = shared_work.set({})
    try:
        yield
    finally:
        shared_work.reset(token)
