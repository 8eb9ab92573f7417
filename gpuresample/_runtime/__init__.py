"""Turn a range of work items into batches, threads and a progress bar."""

from .._backend.interrupts import checkpoint
from .cluster import Crew, has_cluster, use_cluster
from .progress import Progress
from .runner import Runner

__all__ = ["Crew", "Progress", "Runner", "checkpoint", "has_cluster", "use_cluster"]
