"""Turn a range of work items into batches, threads and a progress bar."""

from gpuresample._backend.interrupts import checkpoint

from .cluster import ClusterWorkers, has_cluster, use_cluster
from .progress import Progress
from .runner import Runner
from .shared_work import shared_work, sharing_work
from .threads import serial_blas

__all__ = [
    "ClusterWorkers",
    "Progress",
    "Runner",
    "checkpoint",
    "has_cluster",
    "serial_blas",
    "shared_work",
    "sharing_work",
    "use_cluster",
]
