"""Where this process stands among the others."""

from __future__ import annotations

import contextlib
import os

from froog.backends import cuda
from froog.core import devices
from froog.distributed import job


def rank() -> int:
    """This process's number, from 0 to `size() - 1`.

    >>> froog.distributed.rank()
    0
    """
    return job.current().rank


def size() -> int:
    """How many ranks there are.

    >>> froog.distributed.size()
    1
    """
    return job.current().size


def local_rank() -> int:
    """This process's number among the ranks on its machine.

    >>> froog.distributed.local_rank()
    0
    """
    return job.current().local_rank


def device(kind: str | None = None) -> str:
    """This rank's device of a kind, by default the best. A machine's ranks take its CUDA GPUs in turn.

    >>> froog.distributed.device("cpu")
    'cpu'
    """
    kind = kind or devices.chosen or os.environ.get("FROOG_DEVICE")
    is_left_to_us = not kind and not any(os.environ.get(name) == "1" for name in ("CPU", "OPENCL", "METAL"))
    if local_rank() and (is_left_to_us or str(kind).lower() == "cuda"):
        with contextlib.suppress(devices.DeviceError):  # what follows says why, or falls back
            kind = f"cuda:{local_rank() % cuda.device_count()}"
    return devices.resolve(kind) if kind else devices.best_device()
