"""What a back end must provide: memory, copies, and a way to run the compiler's plans."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from froog.compiler.heavy import HeavyKernel, Layout, Strided, on_host, row_major
from froog.compiler.plan import Plan
from froog.compiler.simplify import Builder
from froog.core import primitives as P
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Buffer, Shape
from froog.support import strides as S
from froog.transforms.graph import Graph, Node


def log_kernels(sources: Sequence[str]) -> None:
    """Called with kernels that are about to be compiled."""
    if sources and os.environ.get("DEBUG") == "1":
        os.write(2, "\n".join(sources).encode())


class DeviceBuffer:
    """A strided view of memory on a device. `allocation` is the back end's, and frees itself."""

    __slots__ = ("backend", "device", "allocation", "shape", "dtype", "strides", "offset", "__weakref__")

    def __init__(
        self, backend: Backend, allocation: Any, shape: Shape, dtype: DType, strides: Shape, offset: int = 0
    ) -> None:
        self.backend, self.device, self.allocation = backend, backend.name, allocation
        self.shape, self.dtype = shape, dtype
        self.strides, self.offset = strides, offset  # in elements

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.backend.download(self), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.backend.to_dlpack(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.backend.dlpack_device()

    def __repr__(self) -> str:
        return f"<{self.dtype} buffer of shape {self.shape} on {self.device}>"


class Program(ABC):
    """A plan, ready to run. `buffers` has one entry for each of the plan's slots.

    A buffer may start at an offset into its allocation, and has the strides that the plan gives it. Under
    jit an input that is only read may also be a NumPy array, which the program must upload. Most buffers
    are the same objects from run to run; a program may rely on that for speed, but must keep none of them,
    nor their allocations, alive. The caller runs a jitted program from one thread at a time; an eager one
    (`plan.eager`) may run on several at once, and must not hold on to its arena between runs.
    """

    def prepare(self, buffers: Sequence[Buffer]) -> None:  # noqa: B027
        """Run `plan.setup`. Called before the first run, and again whenever a frozen input has changed."""

    @abstractmethod
    def run(self, buffers: Sequence[Buffer]) -> None:
        """Run `plan.steps`. A device may still be at work on them when this returns."""

    @abstractmethod
    def times(self, buffers: Sequence[Buffer]) -> list[float]:
        """Run `plan.steps` once, and return the seconds that each took. Those of the steps inside loops
        may follow, loop by loop in the order of `every_step`."""

    def source(self) -> str:
        """The generated code."""
        return ""


class Backend(ABC):
    name: str  # as in `Tensor.device`
    description: str  # the hardware, for `froog devices`
    is_accelerator = True  # False for the CPU, and for drivers that only emulate a GPU on it
    kernels: Sequence[HeavyKernel]  # its table
    most_buffers = 24  # that one generated kernel may read and write
    most_column_sums = 0  # that a kernel over rows may take on the way; see `Store.per_column`
    products_have_epilogues = True  # so that cellwise work on their results costs no kernel
    smallest_cell = 1  # bytes that an element of a narrower dtype takes in memory
    steady = (
        False  # True in a copy that serves a generic graph: its table should then choose alike for all sizes
    )

    # Memory

    @abstractmethod
    def allocate(self, size: int, dtype: DType) -> Any:
        """Room for `size` elements, which may be 0. A dtype that the device lacks is a DeviceError."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Buffer:
        """A row-major copy on the device. The caller may change `array` as soon as this returns."""

    @abstractmethod
    def download(self, buffer: Buffer) -> np.ndarray:
        """A copy on the host, of a buffer with any strides. Raises the IndexError of an earlier kernel."""

    def empty(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> Buffer:
        allocation = self.allocate(math.prod(shape), dtype)
        return DeviceBuffer(self, allocation, shape, dtype, S.dense(shape) if strides is None else strides)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for everything that was started."""

    # What the passes ask of the table

    def kernel_for(self, call: Node) -> HeavyKernel | None:
        return next((x for x in self.kernels if call.op in x.ops and x.accepts(call, self)), None)

    def offers(self, call: Node) -> bool:
        """Whether this composite stays whole. If not, it is expanded."""
        return self.kernel_for(call) is not None

    def rewrite(self, call: Node, build: Builder) -> Node | None:
        if kernel := self.kernel_for(call):
            return kernel.rewrite(call, build)
        return None if call.op is P.host else on_host(call, build)

    def layout(self, call: Node, operands: Sequence[Strided]) -> Layout:
        kernel = self.kernel_for(call)
        wanted = kernel.layout if kernel else row_major
        return replace(wanted if isinstance(wanted, Layout) else wanted(call, operands), kernel=kernel)

    # The back end's own passes. Neither may change what it is given.

    def combine(self, graph: Graph) -> Graph:
        """The simplified graph, with work moved into the calls that can do it on the way."""
        return graph

    def schedule(self, plan: Plan) -> Plan:
        """The plan with its steps in a better order. Each storage still has memory of its own."""
        return plan

    @abstractmethod
    def build(self, plan: Plan) -> Program: ...

    # Optional

    def compile_user_kernel(self, source: str, name: str) -> Any:
        raise DeviceError(f"compile_kernel: the device {self.name} does not take kernels from users")

    def launch_user_kernel(
        self, kernel: Any, grid: Shape, group: Shape | None, buffers: Sequence[Any]
    ) -> None:
        """`grid` counts work items, and `group` those in one work group."""
        raise DeviceError(f"execute_kernel: the device {self.name} does not take kernels from users")

    def dlpack_device(self) -> tuple[int, int]:
        raise BufferError(f"DLPack: tensors on {self.name} cannot be shared; move them with .to('cpu')")

    def to_dlpack(self, buffer: Buffer, **options: Any) -> Any:
        return self.dlpack_device()

    def from_dlpack(self, source: Any) -> Buffer:
        return self.dlpack_device()
