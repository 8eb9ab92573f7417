"""Turn a range of work items into batches, threads and a progress bar."""

from .cluster import Crew, has_cluster, use_cluster
from .progress import Progress
from .runner import Runner, checkpoint

__all__ = ["Crew", "Progress", "Runner", "checkpoint", "has_cluster", "use_cluster"]
