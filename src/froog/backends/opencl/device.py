"""Memory, compiling and launching, through pyopencl."""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

import numpy as np
import pyopencl

from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.program import Command, CommandBackend
from froog.backends.opencl.dialect import OpenCLDialect
from froog.compiler.interface import log_kernels
from froog.core import dtypes
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape

cl: Any = pyopencl
_SMALL_WRITE = 1 << 20  # bytes that are worth copying, so as not to wait for the device


def _devices() -> list[Any]:
    """GPUs first, and among them those with memory of their own."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    found = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:  # a driver whose hardware is gone
            continue
    return sorted(
        found, key=lambda device: (bool(device.type & cl.device_type.CPU), device.host_unified_memory)
    )


class _Command:
    def __init__(self, kernel: Any, launch: Launch, failure: Any) -> None:
        self.kernel, self.grid, self.group = kernel, (launch.groups * launch.threads,), (launch.threads,)
        index = np.int32 if launch.index_type == "int32_t" else np.int64
        for number, value in enumerate([*map(index, launch.sizes), *[failure] * launch.checks]):
            kernel.set_arg(2 * len(launch.buffers) + number, value)
        self.firsts = [-1] * len(launch.buffers)

    def bind(self, number: int, memory: Any, first: int) -> None:
        self.kernel.set_arg(2 * number, memory)
        if first != self.firsts[number]:
            self.firsts[number] = first
            self.kernel.set_arg(2 * number + 1, np.int64(first))


class OpenCLBackend(CommandBackend):
    user_kernel_type = cl.Kernel

    def __init__(self, index: int) -> None:
        devices = _devices()
        if index >= len(devices):
            raise DeviceError(
                f"opencl:{index} does not exist: OpenCL lists {len(devices)} devices here. Install "
                "your GPU's OpenCL driver, or pocl-opencl-icd to try it on the CPU"
            )
        device = self.device = devices[index]
        self.description = f"{device.name.strip()} ({device.platform.name.strip()})"
        self.is_accelerator = not device.type & cl.device_type.CPU
        try:
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)
        except cl.Error as error:
            raise DeviceError(f"opencl: {self.description} cannot be opened: {error}") from error
        self.has_doubles = "cl_khr_fp64" in device.extensions
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)
        self.dialect = OpenCLDialect()
        self.header = resources.files("froog.backends.opencl").joinpath("header.cl").read_text()
        self.compiled: dict[str, tuple[Any, str]] = {}  # a kernel's source -> its program and its name there
        self.writes: deque[Any] = deque(maxlen=256)  # dropping one's event waits for it

        threads = 1 << min(256, device.max_work_group_size, device.max_work_item_sizes[0]).bit_length() - 1
        if threads < 64:
            raise DeviceError(f"opencl: {self.description} has work groups of {threads}; froog needs 64")
        target = Target(
            self.dialect,
            device.max_compute_units,
            threads,
            threads,
            shared_bytes=min(device.local_mem_size, 32768),
            vector_bytes=16,
            depthwise_tiles=True,
            emulated=not self.is_accelerator,
        )
        super().__init__(f"opencl:{index}" if index else "opencl", target, device.max_mem_alloc_size)

    def cell(self, dtype: DType) -> DType:
        if dtype in dtypes.SINGLE and not self.has_doubles:
            raise DeviceError(
                f"{self.name}: {self.description} has no float64; convert with astype('float32')"
            )
        return dtype

    def create(self, nbytes: int) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def destroy(self, memory: Any) -> None:
        memory.release()

    def write(self, memory: Any, offset: int, data: np.ndarray) -> None:
        if data.size > _SMALL_WRITE:
            cl.enqueue_copy(self.queue, memory, data, dst_offset=offset)
        else:
            self.writes.append(
                cl.enqueue_copy(self.queue, memory, data.copy(), dst_offset=offset, is_blocking=False)
            )

    def read(self, memory: Any, offset: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        cl.enqueue_copy(self.queue, data, memory, src_offset=offset)
        self.writes.clear()
        return data

    def source(self, launch: Launch) -> str:
        return self.dialect.kernel(launch)

    def commands(self, launches: Sequence[Launch]) -> list[Command]:
        sources = [self.source(launch) for launch in launches]
        new = [source for source in dict.fromkeys(sources) if source not in self.compiled]
        log_kernels(new)
        # Starting the compiler costs more than a kernel, so each thread takes several.
        parts = min(len(new) // 4, os.cpu_count() or 1, 8)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # NVIDIA's log is never empty
            if parts > 1:
                with ThreadPoolExecutor(parts) as pool:
                    list(pool.map(self.compile, (new[part::parts] for part in range(parts))))
            elif new:
                self.compile(new)
        kernels = [cl.Kernel(*self.compiled[source]) for source in sources]
        return [_Command(kernel, launch, self.failure.memory) for kernel, launch in zip(kernels, launches)]

    def compile(self, sources: list[str]) -> None:
        names = {source: f"froog{number}" for number, source in enumerate(sources)}
        text = "".join(source.replace("void froog", f"void {name}") for source, name in names.items())
        program = cl.Program(self.context, self.header + text).build(self.options)
        self.compiled.update({source: (program, name) for source, name in names.items()})

    def submit(self, commands: Sequence[_Command]) -> None:
        enqueue, queue = cl.enqueue_nd_range_kernel, self.queue
        for command in commands:
            enqueue(queue, command.kernel, command.grid, command.group)
        queue.flush()

    def compile_user_kernel(self, source: str, name: str) -> Any:
        try:
            return cl.Kernel(cl.Program(self.context, source).build(), name)
        except cl.Error as error:
            raise DeviceError(f"compile_kernel: no kernel {name!r} could be built: {error}") from None

    def start_user_kernel(self, kernel: Any, grid: Shape, group: Shape | None, arguments: list[Any]) -> None:
        if len(arguments) != kernel.num_args:
            raise DeviceError(
                f"execute_kernel: the kernel takes {kernel.num_args} arguments, not {len(arguments)}"
            )
        try:
            with self.lock:
                for number, argument in enumerate(arguments):
                    kernel.set_arg(number, argument)
                cl.enqueue_nd_range_kernel(self.queue, kernel, grid, group)
        except cl.Error as error:
            raise DeviceError(f"execute_kernel: on a grid of {grid} in groups of {group}: {error}") from None
