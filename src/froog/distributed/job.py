"""The processes that a launcher started together: joining them, keeping them in step, and ending them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import sys
import time
from typing import Any, NoReturn

import numpy as np

from froog import random
from froog.backends.cpu import threads
from froog.core.devices import DeviceError

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
# A rank's own child processes inherit the launcher's variables, but are no ranks.
_JOINED = "FROOG_INSIDE_RANK"
_EXIT = "the end of its program"
_SPIN_SECONDS, _LONGEST_NAP = 0.0002, 0.001


class Job:
    """One rank alone."""

    rank, size, local_rank = 0, 1, 0
    mpi: Any = None  # mpi4py's module
    world: Any = None  # a communicator of our own, so that the user's messages never meet ours

    def meet(self, purpose: str) -> None:
        """Wait for all ranks, and raise if they have come for different things."""

    def gather(self, purpose: str, value: Any) -> list[Any]:
        """Each rank's value, which may be any small Python object."""
        return [value]


class MpiJob(Job):
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.world, self._process = mpi, mpi.COMM_WORLD.Dup(), os.getpid()
        self.rank, self.size = self.world.rank, self.world.size
        machine = self.world.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank = machine.rank
        cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        threads.share(sum(bool(cpus & theirs) for theirs in machine.allgather(cpus)), machine.size)
        machine.Free()
        random._stream = self.rank
        if self.size > 1:
            self._show_exception, sys.excepthook = sys.excepthook, self._on_exception
            atexit.register(self._on_exit)
            os.environ[_JOINED] = "1"

    def meet(self, purpose: str) -> None:
        # MPI itself would hang or mix up the bytes of calls that do not match.
        code = int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=7).digest(), "little")
        extremes = np.array([code, -code], np.int64)
        _wait(self.world.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX))
        if extremes[0] != -extremes[1]:
            purposes = self.world.allgather(purpose)
            places = [f"rank {purposes.index(each)} is at {each}" for each in dict.fromkeys(purposes)]
            raise RuntimeError(
                f"distributed: the ranks are out of step: {'; '.join(places[:4])}. Every rank must make "
                f"the same collective calls in the same order, with the same shapes and dtypes."
            )

    def gather(self, purpose: str, value: Any) -> list[Any]:
        self.meet(purpose)
        return self.world.allgather(value)

    def abort(self, status: int) -> NoReturn:
        """End every rank."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.2)  # a launcher drops the output that it has not passed on yet
        self.world.Abort(status)
        os._exit(status)

    def _is_running(self) -> bool:
        return os.getpid() == self._process and not self.mpi.Is_finalized()  # a forked child is no rank

    def _on_exception(self, *exception: Any) -> None:
        try:
            self._show_exception(*exception)
        finally:
            if self._is_running():
                print(f"froog: rank {self.rank} of {self.size} failed, so the job ends", file=sys.stderr)
                self.abort(130 if exception[0] is KeyboardInterrupt else 1)

    def _on_exit(self) -> None:
        """A rank that leaves early, as by `sys.exit`, must not keep the others waiting for it."""
        if self._is_running():
            try:
                self.meet(_EXIT)
            except (RuntimeError, KeyboardInterrupt) as error:
                print(f"froog: {str(error) or 'interrupted'}", file=sys.stderr)
                self.abort(1)


def _wait(request: Any) -> None:
    """MPI's own wait would spin on a core that a slower rank may need, and be deaf to Ctrl-C."""
    start = time.perf_counter()
    while not request.Test():
        if (waited := time.perf_counter() - start) > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_NAP))


@functools.cache
def current() -> Job:
    """Joins the other ranks at the first call."""
    launched = next((int(os.environ[name]) for name in _SIZES if os.environ.get(name, "").isdigit()), None)
    has_company = launched > 1 if launched else "PMIX_RANK" in os.environ
    if _JOINED in os.environ or not (has_company or _mpi_has_started()):
        return Job()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError: mpi4py found no MPI library
        raise DeviceError(
            f"distributed: this process is one of several ranks, but MPI did not load ({error}). Install "
            f"froog's `mpi` extra, and `pip install mpich` if the machine has no MPI of its own."
        ) from None
    if MPI.COMM_WORLD.size == 1 < (launched or 1):
        raise DeviceError(
            f"distributed: {launched} processes were launched, but MPI sees each alone. Use the mpiexec "
            f"of the library that mpi4py loads ({MPI.get_vendor()[0]}), or give srun --mpi=pmix or pmi2."
        )
    return MpiJob(MPI)


def join_early() -> None:
    """A rank that fails before it has joined would leave the others waiting in MPI for ever."""
    with contextlib.suppress(DeviceError):  # the first use raises it again
        current()


def _mpi_has_started() -> bool:
    return "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].Is_initialized()
