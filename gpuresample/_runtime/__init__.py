"""Turn a range of work items into batches, threads and a progress bar."""

from .runner import Runner

__all__ = ["Runner"]
