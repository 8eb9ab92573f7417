"""Turn a range of work items into batches, threads and a progress bar."""

from gpuresample._backend.interrupts import checkpoint

from .cluster import ClusterWorkers, has_cluster, use_cluster
from .progress import Progress
from .runner import Runner

__all__ = ["ClusterWorkers", "Progress", "Runner", "checkpoint", "has_cluster", "use_cluster"]
