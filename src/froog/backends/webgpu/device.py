"""Memory, compiling and launching, through wgpu."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import ffi, lib

from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.program import Command, CommandBackend
from froog.backends.webgpu.dialect import WgslDialect, read_library
from froog.backends.webgpu.limits import CEILINGS, FEWEST_BINDINGS, MOST_GROUPS
from froog.backends.webgpu.windows import Windows, windows_of
from froog.compiler.interface import log_kernels
from froog.compiler.memory import ALIGNMENT
from froog.core import dtypes
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape

_KINDS = ["DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"]
_DISCRETE_UNITS = 96
_SMALL_READ = 1 << 20  # bytes
_MOST_KEPT = 8  # bind groups of one command; results and inputs take turns among a few buffers


@contextmanager
def _quietly() -> Iterator[None]:
    """Mesa complains on stderr if it is not told where to look for a Wayland display, and wgpu before version
    0.33 warns of all that only graphics would need."""
    is_headless, log = "XDG_RUNTIME_DIR" not in os.environ, logging.getLogger("wgpu")
    os.environ.setdefault("XDG_RUNTIME_DIR", os.devnull)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
        if is_headless:
            del os.environ["XDG_RUNTIME_DIR"]


def _adapters(kind: str) -> list[Any]:
    apis = ("Metal",) if kind == "metal" else ("Metal", "Vulkan", "D3D12")
    with _quietly():
        found = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in apis]
    # On Windows each GPU is there twice. It keeps the first of `apis` that has its model.
    found.sort(key=lambda adapter: apis.index(adapter.info["backend_type"]))
    chosen = {_model(adapter): adapter.info["backend_type"] for adapter in reversed(found)}
    found = [adapter for adapter in found if adapter.info["backend_type"] == chosen[_model(adapter)]]
    ranks = {name: rank for rank, name in enumerate(_KINDS)}
    return sorted(found, key=lambda adapter: ranks.get(adapter.info["adapter_type"], 2))


def _model(adapter: Any) -> tuple[int, int]:
    return adapter.info["vendor_id"], adapter.info["device_id"]


class _Command:
    def __init__(self, backend: WebGpuBackend, launch: Launch, pipeline: Any, layout: Any) -> None:
        self.backend, self.launch, self.pipeline, self.layout = backend, launch, pipeline, layout
        self.windows = backend.windows(launch)
        self.grid = min(launch.groups, MOST_GROUPS), -(-launch.groups // MOST_GROUPS), 1
        self.places: list[Any] = [None] * len(launch.buffers)
        self.known: dict[tuple[Any, ...], Any] = {}
        self.uniform: tuple[list[int], Any] = [], None
        self.bindings: Any = None

    def bind(self, number: int, memory: Any, first: int) -> None:
        self.places[number], self.bindings = (memory, first), None

    def find_bindings(self) -> Any:
        places = tuple(self.places)
        if places not in self.known:
            if len(self.known) == _MOST_KEPT:
                del self.known[next(iter(self.known))]
            self.known[places] = self.new_bindings()
        self.bindings = self.known[places]
        return self.bindings

    def new_bindings(self) -> Any:
        backend, launch = self.backend, self.launch
        firsts, ranges = [first for _, first in self.places], []
        for windows in self.windows:
            memory, first = self.places[windows.buffers[0]]
            start, stretches = windows.place(first)
            for number in windows.buffers:
                firsts[number] -= start
            ranges += [{"buffer": memory, "offset": offset, "size": size} for offset, size in stretches]
        ranges += [{"buffer": backend.failure.memory}] * launch.checks
        numbers = [launch.groups, *firsts, *launch.sizes]
        numbers += [0] * (-len(numbers) % 4)
        if numbers != self.uniform[0]:
            self.uniform = numbers, backend.uniform(np.array(numbers, np.int32))
        return backend.bind_group(self.layout, [{"buffer": self.uniform[1]}, *ranges])


class _UserKernel(NamedTuple):
    pipeline: Any
    group: Shape | None  # its @workgroup_size, if that is written in numbers


class WebGpuBackend(CommandBackend):
    smallest_cell = 4
    user_kernel_type = _UserKernel

    def __init__(self, kind: str, index: int, use_int64: bool = True) -> None:
        adapters, name = _adapters(kind), f"{kind}:{index}" if index else kind
        if index >= len(adapters):
            raise DeviceError(
                f"{name} does not exist: wgpu lists {len(adapters)} such devices here. On Linux, install "
                "your GPU's Vulkan driver, or mesa-vulkan-drivers to try it on the CPU"
            )
        adapter = adapters[index]
        self.description = f"{adapter.info['device']} ({adapter.info['backend_type']})"
        self.is_accelerator = adapter.info["adapter_type"] != "CPU"
        limits = {limit: min(most, adapter.limits[limit]) for limit, most in CEILINGS.items()}
        features = ["shader-int64"] * (use_int64 and "shader-int64" in adapter.features)
        try:
            with _quietly():
                self.device: Any = adapter.request_device_sync(
                    required_features=features, required_limits=limits
                )
        except (RuntimeError, wgpu.GPUError) as error:
            raise DeviceError(f"{name}: {self.description} cannot be opened: {error}") from error
        self.window_bytes = limits["max-storage-buffer-binding-size"] // ALIGNMENT * ALIGNMENT
        self.most_bindings = limits["max-storage-buffers-per-shader-stage"]
        # One binding is kept for partial results or a bad index, and given enough, half for second windows.
        self.most_buffers = max((self.most_bindings - 1) // 2, FEWEST_BINDINGS - 1)
        self.dialect = WgslDialect(bool(features))
        self.library = read_library(
            resources.files("froog.backends.webgpu").joinpath("header.wgsl").read_text()
        )
        self.mailbox = self.new_mailbox()
        self.pipelines: dict[str, tuple[Any, Any]] = {}

        # WebGPU does not tell how many multiprocessors there are. Too many costs less than too few.
        units = {"DiscreteGPU": _DISCRETE_UNITS, "CPU": 2}.get(adapter.info["adapter_type"], 24)
        shared = limits["max-compute-workgroup-storage-size"]
        target = Target(
            self.dialect,
            units,
            most_threads=limits["max-compute-workgroup-size-x"] if units == _DISCRETE_UNITS else 256,
            shared_bytes=shared,
            most_buffers=self.most_bindings,
            depthwise_tiles=True,
            emulated=not self.is_accelerator,
        )
        super().__init__(name, target, limits["max-buffer-size"] // ALIGNMENT * ALIGNMENT)

    def cell(self, dtype: DType) -> DType:
        if dtype in dtypes.SINGLE:
            raise DeviceError(f"{self.name}: WebGPU has no float64; convert with astype('float32')")
        if dtype.itemsize >= 4:
            return dtype
        if dtypes.is_float(dtype):
            return dtypes.float32
        return dtypes.int32 if dtype.kind == "i" else dtypes.uint32

    def fill(self, memory: Any, first: int, array: np.ndarray) -> None:
        if self.dialect.is_cut(array.dtype) and (array.astype(f"{array.dtype.kind}4") != array).any():
            raise DeviceError(
                f"{self.name}: {self.description} computes {array.dtype} in 32 bits; these need more"
            )
        super().fill(memory, first, array)

    def create(self, nbytes: int) -> Any:
        return self.device.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")

    def destroy(self, memory: Any) -> None:
        memory.destroy()

    def write(self, memory: Any, offset: int, data: np.ndarray) -> None:
        self.device.queue.write_buffer(memory, offset, data)

    def read(self, memory: Any, offset: int, nbytes: int) -> np.ndarray:
        if nbytes > _SMALL_READ:
            return np.frombuffer(self.device.queue.read_buffer(memory, offset, nbytes), np.uint8)
        with self.lock:
            encoder = self.device.create_command_encoder()
            encoder.copy_buffer_to_buffer(memory, offset, self.mailbox, 0, nbytes)
            self.device.queue.submit([encoder.finish()])
            try:
                self.mailbox.map_sync("READ", 0, nbytes)
                return np.frombuffer(self.mailbox.read_mapped(0, nbytes), np.uint8)
            except BaseException:  # after Ctrl-C it may be mapped at any later time
                self.mailbox = self.new_mailbox()
                raise
            finally:
                if self.mailbox.map_state == "mapped":
                    self.mailbox.unmap()

    def new_mailbox(self) -> Any:
        """Memory that the host can read is slow to allocate, so small reads share some."""
        return self.device.create_buffer(size=_SMALL_READ, usage="MAP_READ|COPY_DST")

    def windows(self, launch: Launch) -> list[Windows]:
        for share in (False, True):
            found = windows_of(launch, self.cell, self.window_bytes, share)
            if sum(windows.count for windows in found) + launch.checks <= self.most_bindings:
                return found
        total = sum(len(launch.cells(x)) * self.cell(x.dtype).itemsize for x in launch.buffers)
        raise DeviceError(
            f"{self.name}: one kernel uses {len(launch.buffers)} tensors of {total:,} bytes in all, but "
            f"{self.description} lets it see {self.most_bindings} pieces of {self.window_bytes:,}; "
            "use smaller tensors or batches, or another device"
        )

    def uniform(self, numbers: np.ndarray) -> Any:
        return self.device.create_buffer_with_data(data=numbers, usage="UNIFORM")

    def bind_group(self, layout: Any, ranges: list[dict[str, Any]]) -> Any:
        entries = [{"binding": number, "resource": resource} for number, resource in enumerate(ranges)]
        return self.device.create_bind_group(layout=layout, entries=entries)

    def source(self, launch: Launch) -> str:
        return self.dialect.kernel(launch, self.windows(launch), self.library)

    def commands(self, launches: Sequence[Launch]) -> list[Command]:
        return [_Command(self, launch, *self.pipeline(launch)) for launch in launches]

    def pipeline(self, launch: Launch) -> tuple[Any, Any]:
        if (source := self.source(launch)) not in self.pipelines:
            log_kernels([source])
            arrays = sum(windows.count for windows in self.windows(launch)) + launch.checks
            device, kinds = self.device, ["uniform"] + ["storage"] * arrays
            entries = [
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for number, kind in enumerate(kinds)
            ]
            layout = device.create_bind_group_layout(entries=entries)
            pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": device.create_shader_module(code=source), "entry_point": "main"},
            )
            self.pipelines[source] = pipeline, layout
        return self.pipelines[source]

    def submit(self, commands: Sequence[_Command]) -> None:
        self.dispatch([(x.pipeline, x.bindings or x.find_bindings(), x.grid) for x in commands])

    def dispatch(self, work: Sequence[tuple[Any, Any, Sequence[int]]]) -> None:
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        # wgpu's methods cost more than these C calls, which only record: `finish` reports any mistake.
        handle = compute._internal
        for pipeline, bindings, grid in work:
            lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
            lib.wgpuComputePassEncoderSetBindGroup(handle, 0, bindings._internal, 0, ffi.NULL)
            lib.wgpuComputePassEncoderDispatchWorkgroups(handle, *grid)
        compute.end()
        self.device.queue.submit([encoder.finish()])

    def compile_user_kernel(self, source: str, name: str) -> Any:
        try:
            stage = {"module": self.device.create_shader_module(code=source), "entry_point": name}
            pipeline = self.device.create_compute_pipeline(layout="auto", compute=stage)
        except (wgpu.GPUError, ValueError) as error:
            raise DeviceError(
                f"compile_kernel: no kernel {name!r} could be built from this WGSL: {error}"
            ) from None
        size = re.search(rf"@workgroup_size\(([\d\s,]+)\)(?:\s*@compute)?\s*fn\s+{re.escape(name)}\b", source)
        return _UserKernel(pipeline, tuple(map(int, re.findall(r"\d+", size[1]))) if size else None)

    def start_user_kernel(self, kernel: Any, grid: Shape, group: Shape | None, arguments: list[Any]) -> None:
        pipeline, declared = kernel
        if not (declared or group):
            raise DeviceError("execute_kernel: give the kernel's @workgroup_size as the group")
        sizes = [(*size, 1, 1, 1)[:3] for size in (declared, group) if size]
        if sizes[0] != sizes[-1]:
            raise DeviceError(f"execute_kernel: the kernel's @workgroup_size is {declared}, not {group}")
        ranges = [
            {"buffer": self.uniform(np.array([x])) if isinstance(x, np.generic) else x} for x in arguments
        ]
        groups = [-(-count // size) for count, size in zip((*grid, 1, 1), sizes[0])]
        try:
            bindings = self.bind_group(pipeline.get_bind_group_layout(0), ranges)
            self.dispatch([(pipeline, bindings, groups)])
        except wgpu.GPUError as error:
            raise DeviceError(f"execute_kernel: {error}") from None
