"""Let long work end early: when it is interrupted, or has failed on another thread."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: Set by whoever runs the work; its ``is_cancelled`` says whether to give up.
current_run: ContextVar[Any] = ContextVar("gpuresample_run", default=None)


class CancelledError(Exception):
    """The thread that cancelled the run reports why."""


def checkpoint() -> None:
    """Abandon a long batch if its run has been cancelled."""
    if (run := current_run.get()) is not None and run.is_cancelled:
        raise CancelledError


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until a few steps that belong together are done."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
