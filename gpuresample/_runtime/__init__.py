"""Turn a range of work items into batches, threads and a progress bar."""

from .progress import Progress
from .runner import Runner, checkpoint

__all__ = ["Progress", "Runner", "checkpoint"]
