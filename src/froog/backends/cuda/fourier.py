"""Fourier transforms through cuFFT. The layout puts their axis last, so each is a plain batch of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from froog.backends.cuda.driver import Gpu
from froog.backends.cuda.installation import load_library
from froog.backends.cuda.operations import CudaWalker, LibraryCall, aligned
from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.heavy import HeavyKernel, Layout, Strided
from froog.compiler.pairs import on_pairs
from froog.compiler.plan import Call, Kernel, Storage, Store
from froog.core.devices import DeviceError
from froog.routines import fourier
from froog.transforms.graph import Node

# From cufft.h: each transform's name and code, in float32 and in float64.
_TYPES = {
    "fft": {4: ("C2C", 0x29), 8: ("Z2Z", 0x69)},
    "rfft": {4: ("R2C", 0x2A), 8: ("D2Z", 0x6A)},
    "irfft": {4: ("C2R", 0x2C), 8: ("Z2D", 0x6C)},
}
_FORWARD, _INVERSE = -1, 1


class Cufft:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.library = gpu, load_library("cufft")
        self._transforms: dict[Any, Transform] = {}

    def __call__(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"cufft{name}")(*arguments):
            raise DeviceError(f"cuda: cufft{name} failed with status {status}")

    def routine(self, call: Call) -> Any:
        kind = _TYPES[call.op.name][call.outputs[0].storage.dtype.itemsize]
        direction = (_INVERSE if call.params["inverse"] else _FORWARD,) if "inverse" in call.params else ()
        problem = *kind, *_length_and_rows(call), direction
        if problem not in self._transforms:
            self._transforms[problem] = Transform(self, *problem)
        return self._transforms[problem]


class Transform:
    def __init__(self, cufft: Cufft, name: str, code: int, length: int, rows: int, direction: Any) -> None:
        self.cufft, self.name, self.direction, self.plan = cufft, name, direction, c_int()
        cufft("Create", byref(self.plan))
        cufft("SetAutoAllocation", self.plan, 0)
        dense, size = (
            (None, c_longlong(1), c_longlong(0)),
            c_size_t(),
        )  # without an embedding, strides are unused
        sizes = byref(c_longlong(length))
        cufft("MakePlanMany64", self.plan, 1, sizes, *dense, *dense, code, c_longlong(rows), byref(size))
        cufft("SetStream", self.plan, c_void_p(int(cufft.gpu.stream)))
        self.workspace_bytes = size.value

    def start(self, addresses: list[int]) -> None:
        source, target, workspace = map(c_void_p, addresses)
        if self.workspace_bytes:
            self.cufft("SetWorkArea", self.plan, workspace)
        self.cufft(f"Exec{self.name}", self.plan, source, target, *self.direction)


def _length_and_rows(call: Call) -> tuple[int, int]:
    axis, shape = call.params["axis"], call.inputs[0].shape
    cells = math.prod(shape[:-1] if call.params["paired"][0] else shape)
    return call.params.get("length", shape[axis]), cells // shape[axis]


def _layout(call: Node, operands: Sequence[Strided]) -> Layout:
    (x,), axis = call.inputs, call.params["axis"]
    rank = len(x.shape) - call.params["paired"][0]
    order = *(other for other in range(rank) if other != axis), axis, rank
    return Layout([order[: len(x.shape)]], [order[: len(call.shape)]])


def _made_real(spectra: Storage, length: int, rows: int) -> Kernel:
    """cuFFT's result is undefined unless the frequencies that are their own negatives are real."""
    zero, row = Formulas().constant(0, spectra.dtype), ix.position(rows)
    cells = [1] if length % 2 else [1, length + 1]
    return Kernel(
        rows, stores=[Store(spectra, ix.combine([row], [spectra.size // rows], x), zero) for x in cells]
    )


def _launches(call: Call, walker: CudaWalker) -> list[Any]:
    to_real = "length" in call.params  # it overwrites its input, and so gets a copy
    before, call = aligned(call, walker, always=to_real)
    if to_real:
        before += walker.generate(_made_real(call.inputs[0].storage, *_length_and_rows(call)))
    return [*before, LibraryCall(call, lambda: walker.backend.library(Cufft).routine(call))]


def _accepts(call: Node, backend: Any) -> bool:
    return call.params.get("length", call.inputs[0].shape[call.params["axis"]]) > 1


KERNELS = (HeavyKernel([*map(on_pairs, fourier.ALL)], _accepts, layout=_layout, launches=_launches),)
