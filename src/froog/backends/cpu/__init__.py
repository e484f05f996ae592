"""The CPU back end: generated C and hand-written tiles on one thread pool. Buffers are NumPy arrays."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.backends.cpu import fourier, native, threads, toolchain, triangular
from froog.backends.cpu.kernels import KERNELS
from froog.backends.cpu.program import CpuProgram, aligned_bytes
from froog.compiler.heavy import PRODUCTS
from froog.compiler.interface import Backend, Program
from froog.compiler.plan import Plan
from froog.compiler.views import STRIDED
from froog.composites.attention import attention, attention_backward
from froog.composites.quantized import quantized_matmul
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.routines import factorizations as R
from froog.routines.fourier import ALL as TRANSFORMS

# NumPy does these as well as we could: they move nothing, or it has vector code for more types than we do.
_LEFT_TO_NUMPY = STRIDED | {
    P.host,
    P.argsort,
    P.iota,
    P.check_index,
    P.bitcast,
    P.power,
    P.sin,
    P.cos,
    P.atan2,
    P.from_parts,
}
_LARGE = 32768  # elements; below it, NumPy's start costs less than ours
_ROUTINES = {*R.ALL, *TRANSFORMS}
_NUMPYS_ROWS = {R.solve_triangular: 8}  # the most that a matrix has, where we have a kernel for larger ones
_NUMPYS_ROWS |= dict.fromkeys([R.cholesky, R.solve, R.inverse, R.determinant], triangular.BLOCK)


def _has_a_kernel(routine: Primitive, x: np.ndarray, params: dict[str, Any]) -> bool:
    """And one that is worth starting. The other routines are NumPy's in any case."""
    if routine in TRANSFORMS:
        points = x.shape[params["axis"]]
        return x.size >= _LARGE and fourier.suits(x.size, points, params.get("length", points))
    return x.dtype.kind == "f" and x.shape[-1] > _NUMPYS_ROWS.get(routine, math.inf)


class Cpu(Backend):
    name = "cpu"
    is_accelerator = False
    kernels = KERNELS
    _eager_kernels = True

    @functools.cached_property
    def _problem(self) -> str | None:
        try:
            native.runtime()
        except DeviceError as error:
            return str(error)
        return None

    @property
    def description(self) -> str:  # type: ignore[override]
        name = toolchain.processor()[0]
        if self._problem:
            return f"{name}, on NumPy alone, which is slower. {self._problem}"
        lanes = native.tile_shape(dtypes.float32)[0]
        compiler = "ziglang" if "ziglang" in toolchain.command() else toolchain.command()[0]
        return f"{name}, {threads.count()} threads, {lanes * 32}-bit vectors, compiled by {compiler}"

    @functools.cache  # noqa: B019 (there is one CPU, and one notice)
    def can_compile(self) -> bool:
        if self._problem:
            warnings.warn(
                f"froog is running on NumPy alone: correct, but slower. {self._problem}", stacklevel=2
            )
        return not self._problem

    def beats_numpy(self, primitive: Primitive, arrays: Sequence[np.ndarray], params: dict[str, Any]) -> bool:
        """Whether an eager operation is worth a compiled kernel."""
        if primitive in _LEFT_TO_NUMPY or not self._eager_kernels:
            return False
        if primitive in _ROUTINES:
            return _has_a_kernel(primitive, arrays[0], params) and self.can_compile()
        if primitive in PRODUCTS:  # even small ones, so that BLAS's threads never fight with ours
            return dtypes.is_float(arrays[0].dtype) and self.can_compile()
        if primitive in (attention, attention_backward, quantized_matmul):  # far more work than input
            return self.can_compile()
        if "c" in (arrays[-1].dtype.kind, params.get("dtype", dtypes.boolean).kind):  # it has complex kernels
            return False
        if primitive in (P.exp, P.log, P.tanh, P.expm1, P.log1p) and arrays[0].itemsize == 8:
            return False
        return max(array.size for array in arrays) >= _LARGE and self.can_compile()

    def leave_to_numpy(self, problem: DeviceError) -> None:
        """The compiler has stopped working, as when the disk fills up. Eager code can go on without it."""
        self._eager_kernels = False
        warnings.warn(
            f"froog's eager operations go on with NumPy alone, more slowly. {problem}", stacklevel=2
        )

    def allocate(self, size: int, dtype: DType) -> np.ndarray:
        return aligned_bytes(size * dtype.itemsize)

    def empty(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> np.ndarray:
        steps = strides and [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, self.allocate(math.prod(shape), dtype), 0, steps)

    def upload(self, array: np.ndarray) -> np.ndarray:
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def download(self, buffer: np.ndarray) -> np.ndarray:
        return buffer.copy()

    def build(self, plan: Plan) -> Program:
        return CpuProgram(plan)


def open_device(kind: str, index: int) -> Backend:
    if index:
        raise DeviceError(f"cpu:{index} does not exist: all cores together are the device 'cpu'")
    return Cpu()
