"""One GPU, as NVIDIA's driver shows it. All of froog's work on it goes to one stream, in order."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from froog.core import reference
from froog.core.devices import DeviceError

_OLDEST_DRIVER = 13000  # CUDA 13.0, which came with driver 580
_OLDEST_CHIP = 75


def check(result: tuple[Any, ...]) -> Any:
    """What a driver call returned after its status: nothing, one value, or a tuple of several."""
    if result[0]:
        meaning = cu.cuGetErrorString(result[0])[1] or b"unknown error"
        raise DeviceError(f"cuda: {meaning.decode()} ({result[0].name})")
    return result[1] if len(result) == 2 else result[1:]


class Gpu:
    """`with gpu:` makes it this thread's device, and keeps other threads out of the stream meanwhile."""

    def __init__(self, index: int) -> None:
        version = check(cu.cuDriverGetVersion())
        if version < _OLDEST_DRIVER:
            raise DeviceError(
                f"cuda: the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, "
                "and froog needs 13; install driver 580 or newer"
            )
        check(cu.cuInit(0))
        count = check(cu.cuDeviceGetCount())
        if index >= count:
            raise DeviceError(f"cuda:{index} does not exist: this machine has {count} NVIDIA GPU(s)")
        self.index, self._device = index, check(cu.cuDeviceGet(index))
        self.name = check(cu.cuDeviceGetName(256, self._device)).split(b"\0")[0].decode()
        self.total_bytes = check(cu.cuDeviceTotalMem(self._device))
        self.processors = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = major * 10 + minor
        if self.architecture < _OLDEST_CHIP:
            raise DeviceError(f"cuda: the {self.name} is older than CUDA 13 supports; try the device opencl")
        self._lock = threading.RLock()
        self._context = check(cu.cuDevicePrimaryCtxRetain(self._device))  # the one that PyTorch uses too
        with self:
            self.stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            # Kernels report a bad index straight into host memory, so that looking for one costs no copy.
            self.fault_address, fault = self.pinned(16)
            self._fault = fault.view(np.int64)
            self._fault[:] = 0

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(cu.cuDeviceGetAttribute(attribute, self._device))

    def identity(self) -> bytes:
        """The same in every process that uses this GPU, under whichever index."""
        return bytes(check(cu.cuDeviceGetUuid(self._device)).bytes)

    def __enter__(self) -> None:
        cu.cuCtxPushCurrent(self._context)
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        cu.cuCtxPopCurrent()  # another library may count on the device that it had chosen

    def early_launch(self, groups: int, threads: int, shared_bytes: int = 0) -> Any:
        """How to launch a kernel that begins with `wait_for_earlier_kernel`. From Hopper on, it then
        starts while the one before it still winds down."""
        how, early = cu.CUlaunchConfig(), cu.CUlaunchAttribute()
        how.gridDimX, how.blockDimX, how.hStream = groups, threads, self.stream
        how.sharedMemBytes = shared_bytes
        how.gridDimY = how.gridDimZ = how.blockDimY = how.blockDimZ = 1
        if self.architecture >= 90:
            early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            how.attrs, how.numAttrs = [early], 1
        return how

    def pinned(self, nbytes: int) -> tuple[int, np.ndarray]:
        """Host memory that the GPU can reach at the same address. It lasts as long as the process."""
        address = int(check(cu.cuMemHostAlloc(nbytes, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        return address, np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))

    def raise_fault(self) -> None:
        """Raise the error of any index that a finished kernel found out of range."""
        if self._fault[1]:
            value, report = self._fault.tolist()
            self._fault[:] = 0
            raise reference.index_error(value, report >> 2, "index" if report & 2 else "label")

    def order(self, first: Any, then: Any) -> None:
        """Make the stream `then` wait for what the stream `first` has been given so far."""
        event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(cu.cuEventRecord(event, first))
        check(cu.cuStreamWaitEvent(then, event, 0))
        check(cu.cuEventDestroy(event))

    def seconds(self, jobs: Sequence[Callable[[], None]]) -> list[float]:
        """How long the GPU takes over what each job starts."""
        events = [check(cu.cuEventCreate(0)) for _ in range(len(jobs) + 1)]
        try:
            check(cu.cuEventRecord(events[0], self.stream))
            for job, event in zip(jobs, events[1:]):
                job()
                check(cu.cuEventRecord(event, self.stream))
            check(cu.cuEventSynchronize(events[-1]))
            return [check(cu.cuEventElapsedTime(*pair)) / 1000 for pair in zip(events, events[1:])]
        finally:
            for event in events:
                cu.cuEventDestroy(event)


class Arguments:
    """A kernel's arguments as the driver takes them: a table of pointers, here to 8 bytes each."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values: Any = (ctypes.c_int64 * len(values))(*values)
        start = ctypes.addressof(self.values)
        self._table = (ctypes.c_void_p * len(values))(*range(start, start + 8 * len(values), 8))
        self.address = ctypes.addressof(self._table)
