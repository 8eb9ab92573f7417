"""A progress bar that costs nothing until a job proves long."""

import sys
import threading
import time
from typing import Any

_DELAY_SECONDS = 2.0


class Progress:
    """``show`` True draws at once; None after two seconds, if someone is watching."""

    def __init__(self, total: int, label: str, show: bool | None) -> None:
        self._total, self._label, self._show = total, label, show
        self._done = 0
        self._due = time.monotonic() + (0 if show else _DELAY_SECONDS)
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            if self._bar is not None:
                self._bar.update(count)
            elif time.monotonic() >= self._due and self._is_wanted():
                from tqdm import tqdm

                # The monitor is a thread that would outlive the job.
                bar = type("Bar", (tqdm,), {"monitor_interval": 0})
                self._bar = bar(
                    desc=self._label, total=self._total, initial=self._done, miniters=1, unit=""
                )

    def _is_wanted(self) -> bool:
        if self._show is not None:
            return self._show
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
