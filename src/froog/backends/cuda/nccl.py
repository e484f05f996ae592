"""Collectives between the GPUs of several processes, queued on froog's stream."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from froog.backends.cuda.driver import Gpu
from froog.backends.cuda.installation import load_library
from froog.core.devices import DeviceError
from froog.core.dtypes import DType

_TYPES = {"uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float32": 7, "float64": 8}
_BYTES, _SUM = _TYPES["uint8"], 0


class _UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_uint8 * 128)]


def connect(gpu: Gpu, rank: int, gather: Callable[[Any], list[Any]]) -> Communicator | None:
    """All ranks call this together. None if some share a GPU, which NCCL refuses, or lack the library."""
    identities = gather(gpu.identity())
    if len(set(identities)) < len(identities):
        return None
    try:
        library = load_library("nccl")
    except DeviceError:
        library = None
    if not all(gather(library is not None)):
        if rank == 0:
            message = "NCCL did not load, so GPUs exchange through the host; `pip install nvidia-nccl-cu13`"
            warnings.warn(f"distributed: {message}", stacklevel=1)
        return None
    return Communicator(library, gpu, rank, gather)


class Communicator:
    """It lasts as long as the process. Sources and targets are addresses on the GPU."""

    def __init__(self, library: Any, gpu: Gpu, rank: int, gather: Callable[[Any], list[Any]]) -> None:
        self._library, self._gpu, self._handle = library, gpu, c_void_p()
        library.ncclGetErrorString.restype = ctypes.c_char_p
        name = _UniqueId()
        if rank == 0:
            self._call("ncclGetUniqueId", ctypes.byref(name))
        names = gather(bytes(name))
        name = _UniqueId.from_buffer_copy(names[0])
        self._call("ncclCommInitRank", ctypes.byref(self._handle), c_int(len(names)), name, c_int(rank))

    def _call(self, function: str, *arguments: Any) -> None:
        with self._gpu:
            status = getattr(self._library, function)(*arguments)
        if status:
            meaning = self._library.ncclGetErrorString(status).decode()
            raise DeviceError(f"cuda: {function} failed ({meaning}); NCCL_DEBUG=WARN makes NCCL say why")

    def _enqueue(self, function: str, source: int, target: int, count: int, *options: int) -> None:
        memory = c_void_p(source), c_void_p(target), c_size_t(count)
        self._call(function, *memory, *map(c_int, options), self._handle, c_void_p(int(self._gpu.stream)))

    def all_reduce(self, source: int, target: int, count: int, dtype: DType) -> None:
        self._enqueue("ncclAllReduce", source, target, count, _TYPES[dtype.name], _SUM)

    def broadcast(self, source: int, target: int, nbytes: int, root: int) -> None:
        self._enqueue("ncclBroadcast", source, target, nbytes, _BYTES, root)

    def all_gather(self, source: int, target: int, nbytes: int) -> None:
        self._enqueue("ncclAllGather", source, target, nbytes, _BYTES)
