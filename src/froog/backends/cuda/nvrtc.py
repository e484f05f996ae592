"""From CUDA source to loaded kernels: compiled on several threads, and cached in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from froog.backends import store
from froog.backends.cuda.driver import Gpu, check, cu
from froog.compiler.interface import log_kernels
from froog.core.devices import DeviceError

NAME = "KERNEL"  # what each source calls its kernel; the real name comes from the text
# Without contraction a value has the same bits in every kernel that computes it, as `x == max(x)` needs.
_OPTIONS = ("--fmad=false", "--std=c++17")
_PER_UNIT = 4  # kernels; fewer are not worth a thread, since starting NVRTC costs as much as several


@functools.cache
def source_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def compile_source(source: str, architecture: int, options: Sequence[str] = _OPTIONS) -> bytes:
    """Machine code for a chip such as 90, which need not be present."""
    chip = "90a" if architecture == 90 else architecture  # with the instructions that only Hopper has
    flags = [f"--gpu-architecture=sm_{chip}", *options]
    path = store.path_for(source, *flags, str(nvrtc.nvrtcVersion()[1:]), suffix=".cubin")
    if code := store.read(path):
        return code
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status:
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = log.rstrip(b"\0").decode(errors="replace")[:4000] or status.name
            raise DeviceError(f"cuda: a kernel did not compile for sm_{architecture}:\n{reason}")
        code = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    store.write(path, code)
    return code


def name_of(kernel: str) -> str:
    return "froog_" + hashlib.sha256(kernel.encode()).hexdigest()[:12]


def unit(kernels: Iterable[str]) -> str:
    """One source file with all of these kernels."""
    named = (kernel.replace(NAME, name_of(kernel), 1) for kernel in kernels)
    return "\n".join([source_file("header.cuh"), source_file("tensor_cores.cuh"), *named])


class Kernels:
    """The kernels that are loaded on one GPU, by their source."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._compiled: dict[str, bytes] = {}  # the machine code of each one's unit, until that is loaded
        self._loaded: dict[str, Any] = {}
        self._compiling = threading.RLock()

    def compile(self, kernels: Sequence[str]) -> None:
        with self._compiling:
            new = [x for x in dict.fromkeys(kernels) if x not in self._loaded and x not in self._compiled]
            log_kernels(new)
            count = min(-(-len(new) // _PER_UNIT), 32)
            batches = [new[start::count] for start in range(count)]
            build = functools.partial(compile_source, architecture=self.gpu.architecture)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                for batch, code in zip(batches, (pool.map if count > 1 else map)(build, map(unit, batches))):
                    self._compiled.update(dict.fromkeys(batch, code))

    def load(self, kernels: Sequence[str]) -> list[Any]:
        self.compile(kernels)
        modules = {}
        with self.gpu:
            for kernel in kernels:
                if kernel not in self._loaded:
                    if (code := self._compiled[kernel]) not in modules:
                        modules[code] = check(cu.cuModuleLoadData(code))
                    name = name_of(kernel).encode()
                    self._loaded[kernel] = check(cu.cuModuleGetFunction(modules[code], name))
                    del self._compiled[kernel]
        return [self._loaded[kernel] for kernel in kernels]
