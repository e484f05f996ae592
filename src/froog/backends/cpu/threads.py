"""How many threads to use."""

import functools
import math
import os
import threading
from pathlib import Path

MOST = 256
ranks_on_cores = ranks_on_machine = 1  # of a distributed job, with this one


class _Elsewhere(threading.local):
    """Set while a plan is made for another machine, as an exported one is."""

    threads: int | None = None
    tiles: tuple[int, int] | None = None  # VECTOR_BYTES and TILE_VECTORS of task.h


elsewhere = _Elsewhere()


def count() -> int:
    return elsewhere.threads or _available()


@functools.cache
def _available() -> int:
    """`FROOG_THREADS`, or else the physical cores that affinity and container quotas leave to us."""
    if asked := os.environ.get("FROOG_THREADS"):
        if not asked.strip().isdigit() or int(asked) < 1:
            raise ValueError(f"FROOG_THREADS must be a whole number, at least 1, not {asked!r}")
        return min(int(asked), MOST)
    return max(1, min(_cores() // ranks_on_cores, _quota() // ranks_on_machine, MOST))


def share(on_cores: int, on_machine: int) -> None:
    """From now on, leave the other ranks their part of our cores and of the container's quota."""
    global ranks_on_cores, ranks_on_machine
    ranks_on_cores, ranks_on_machine = on_cores, on_machine
    _available.cache_clear()


def _words(path: str) -> list[str]:
    try:
        return Path(path).read_text().split()
    except OSError:
        return []


def _cores() -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    # Two hyper-threads share one set of vector units, so the second adds nothing.
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({tuple(_words(siblings.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)})


def _quota() -> int:
    old_style = _words("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + _words("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    limit = _words("/sys/fs/cgroup/cpu.max") or old_style
    return math.ceil(int(limit[0]) / int(limit[1])) if len(limit) == 2 and limit[0].isdigit() else MOST * MOST
