"""Data-parallel training on MPI: one process, a rank, for each device. See docs/distributed.md.

Under a launcher such as `mpiexec`, importing this module joins the other ranks. Without one, the same
program runs as one rank, and needs no MPI.
"""

from froog.distributed import job
from froog.distributed.collectives import all_gather, all_reduce, barrier, broadcast
from froog.distributed.parallel import DataParallel, batches
from froog.distributed.ranks import device, local_rank, rank, size

__all__ = [
    "DataParallel",
    "all_gather",
    "all_reduce",
    "barrier",
    "batches",
    "broadcast",
    "device",
    "local_rank",
    "rank",
    "size",
]

job.join_early()
