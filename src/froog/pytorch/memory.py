"""How tensors cross, without copies, and how the two libraries take turns on a device.

A program borrows PyTorch's tensors by their addresses, for the length of a call. That keeps none of them
alive, and costs nothing for the hundreds of weights that stay where they were.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from froog.backends.cpu import native
from froog.backends.gpu.memory import span
from froog.compiler.interface import DeviceBuffer
from froog.compiler.views import strides_of
from froog.core import devices
from froog.core.shapes import Buffer, Shape
from froog.core.tensor import wrap
from froog.functions import exchange
from froog.jitting.sharing import Spare
from froog.pytorch.operators import as_dtype
from froog.transforms.graph import Node

Maker = Callable[[], tuple[torch.Tensor, Buffer]]  # room for a result, as each library sees it


def _array_at(tensor: torch.Tensor, like: Node) -> np.ndarray:
    strides, size = strides_of(like), like.dtype.itemsize
    memory: Any = (ctypes.c_char * (len(span(like.shape, strides)) * size)).from_address(tensor.data_ptr())
    return np.ndarray(
        like.shape, like.dtype, memory if like.size else None, 0, [step * size for step in strides]
    )


class Cpu:
    def __init__(self) -> None:
        self.backend: Any = devices.get("cpu")
        native.runtime()  # raises if there is no C compiler
        self.library = ctypes.CDLL(torch._C.__file__)

    def borrow(self, tensor: torch.Tensor, like: Node) -> Buffer:
        return _array_at(tensor, like)

    def maker(self, shape: Shape, strides: Shape, dtype: torch.dtype, is_public: bool) -> Maker:
        """Results go out by DLPack. Their memory is used again once PyTorch lets go: new pages are slow."""
        empty = functools.partial(self.backend.empty, shape, as_dtype(dtype), strides)
        spare = Spare(empty, operator.attrgetter("base"))

        def make() -> tuple[torch.Tensor, Buffer]:
            array = spare.take()
            return torch._C._from_dlpack(exchange.export(wrap(array))), array

        return make

    def in_turn(self) -> Any:
        return native.borrowed_threads(self.library)


class _Address(NamedTuple):
    memory: int


class Cuda:
    """All memory is PyTorch's. Its allocator stays right, since our work is ordered within its stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.backend: Any = devices.get(f"cuda:{device.index}")

    def borrow(self, tensor: torch.Tensor, like: Node) -> Buffer:
        if not tensor.is_cuda:  # a single number
            return _array_at(tensor, like)
        return DeviceBuffer(
            self.backend, _Address(tensor.data_ptr()), like.shape, like.dtype, strides_of(like)
        )

    def maker(self, shape: Shape, strides: Shape, dtype: torch.dtype, is_public: bool) -> Maker:
        """A CUDA graph holds addresses, so we use a result's memory again once PyTorch lets go.

        But only the allocator knows whether the user has other streams at work on a public result.
        """
        ours, kept = as_dtype(dtype), collections.deque[Any](maxlen=2)

        def new() -> tuple[torch.Tensor, Buffer]:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
            return tensor, DeviceBuffer(self.backend, _Address(tensor.data_ptr()), shape, ours, strides)

        def reused() -> tuple[torch.Tensor, Buffer]:
            for tensor, buffer, storage in kept:
                if torch._C._storage_Use_Count(storage._cdata) == 2:  # this tensor, and this storage object
                    return tensor.detach(), buffer
            tensor, buffer = new()
            kept.append((tensor, buffer, tensor.untyped_storage()))
            return tensor.detach(), buffer

        return new if is_public else reused

    @contextlib.contextmanager
    def in_turn(self) -> Iterator[None]:
        gpu = self.backend.gpu
        theirs = type(gpu.stream)(torch.cuda.current_stream(self.device).cuda_stream)
        with gpu:
            try:
                gpu.raise_fault()
            except IndexError as error:  # as in PyTorch, a GPU reports it late, and by a RuntimeError
                raise RuntimeError(f"froog: in an earlier call on {self.device}, {error}") from None
            gpu.order(theirs, gpu.stream)
            try:
                yield
            finally:
                gpu.order(gpu.stream, theirs)


@functools.cache
def of(device: torch.device) -> Cpu | Cuda:
    if device.type not in ("cpu", "cuda"):
        raise devices.DeviceError("It compiles for the CPU and for CUDA")
    return Cpu() if device.type == "cpu" else Cuda(device)


@functools.cache
def is_usable(device: torch.device) -> bool:
    try:
        return bool(of(device))
    except devices.DeviceError as error:
        warnings.warn(
            f"froog cannot compile for {device}, so the model runs in PyTorch. {error}", stacklevel=2
        )
        return False
