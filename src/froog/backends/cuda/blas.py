"""Matrix products through cuBLASLt."""

from __future__ import annotations

import ctypes
import math
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from froog.backends.cuda.dialect import ALIGNMENT
from froog.backends.cuda.driver import Gpu
from froog.backends.cuda.installation import load_library
from froog.backends.cuda.tuning import MOST_TRIED, choose
from froog.compiler.plan import Call, View
from froog.core.devices import DeviceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape

# From cublasLt.h and library_types.h.
TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32, _COMPUTE_64, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_ADD_BIAS = 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MOST_WORKSPACE, _ALIGNMENT_OF_A = 1, 5  # those of B, C and D follow
_WORKSPACE, _COUNTER = 32 << 20, 64  # bytes


class _Choice(ctypes.Structure):
    _fields_ = [("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int32 * 6)]


class Matrix(NamedTuple):
    """A batch of matrices as cuBLAS sees them: by columns, each `lead` cells after the last."""

    rows: int
    columns: int
    lead: int
    transposed: bool
    batch: int
    batch_stride: int


def as_matrix(shape: Shape, strides: Shape) -> Matrix | None:
    """None if these strides need a copy. Row-major (R, C) is read as its transpose, column-major."""
    moving = [(size, stride) for size, stride in zip(shape[:-2], strides) if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in zip(moving, moving[1:])):
        return None
    batch = math.prod(shape[:-2]), moving[-1][1] if moving else 0
    for transposed, inner, outer in ((False, -1, -2), (True, -2, -1)):
        lead = strides[outer] if shape[outer] > 1 else shape[inner]
        if (strides[inner] == 1 or shape[inner] == 1) and lead >= shape[inner] and batch[1] >= 0:
            return Matrix(shape[inner], shape[outer], lead, transposed, *batch)
    return None


class Blas:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.library = gpu, load_library("cublasLt")
        self.library.cublasLtGetStatusString.restype = ctypes.c_char_p
        self.library.cublasLtMatmul.argtypes = [c_void_p] * 14 + [c_size_t, c_void_p]
        self.handle = self.create("")
        self._products: dict[Any, Product] = {}

    def check(self, status: int) -> None:
        if status:
            raise DeviceError(
                f"matmul: cuBLASLt failed: {self.library.cublasLtGetStatusString(status).decode()}"
            )

    def create(self, kind: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        self.check(getattr(self.library, f"cublasLt{kind}Create")(byref(made), *arguments))
        return made

    def set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        setter = getattr(self.library, f"cublasLt{kind}SetAttribute")
        self.check(setter(target, attribute, byref(value), c_size_t(ctypes.sizeof(value))))

    def routine(self, call: Call, tf32: bool, tuned: bool) -> Product:
        a, b, *bias = call.inputs
        # By columns, the product is b times a.
        problem = (tuple(map(_described, (b, a, call.outputs[0]))), a.storage.dtype, bool(bias), tf32)
        if (problem, tuned) not in self._products:
            product = Product(self, *problem)
            choose(self.gpu, product, call, f"cuBLASLt {self.library.cublasLtGetVersion()} {problem}", tuned)
            self._products[problem, tuned] = product
        return self._products[problem, tuned]


def _described(view: View) -> tuple[Matrix, int]:
    """The matrices, and the number of bytes that the address of each is a multiple of."""
    matrix, itemsize = as_matrix(view.shape, view.strides), view.storage.dtype.itemsize
    assert matrix is not None
    return matrix, math.gcd(ALIGNMENT, view.offset * itemsize, matrix.batch_stride * itemsize)


class Product:
    """One shape of product, with the algorithms that cuBLASLt offers for it."""

    def __init__(
        self, blas: Blas, operands: tuple[tuple[Matrix, int], ...], dtype: DType, has_bias: bool, tf32: bool
    ) -> None:
        self.blas = blas
        double = dtype.itemsize == 8
        compute = _COMPUTE_64 if double else _COMPUTE_TF32 if tf32 and dtype.itemsize == 4 else _COMPUTE_32
        self.description = blas.create("MatmulDesc", compute, TYPES["float64" if double else "float32"])
        for attribute, (matrix, _) in zip((_TRANSPOSE_A, _TRANSPOSE_B), operands):
            blas.set("MatmulDesc", self.description, attribute, c_int32(matrix.transposed))
        if has_bias:
            blas.set("MatmulDesc", self.description, _EPILOGUE, c_int32(_ADD_BIAS))
            blas.set("MatmulDesc", self.description, _BIAS_POINTER, c_void_p(256))  # shows its alignment
        self.layouts = [self._layout(matrix, dtype) for matrix, _ in operands]
        self.one, self.zero = ((ctypes.c_double if double else ctypes.c_float)(value) for value in (1, 0))

        alignments = [alignment for _, alignment in (*operands, operands[2])]
        self.choices, self.stream = self._offered(alignments, _WORKSPACE), int(blas.gpu.stream)
        # A workspace of a few bytes is a counter, and clearing it before each call costs more than it gains.
        counting = [0 < choice.workspace <= _COUNTER for choice in self.choices]
        if any(counting):
            for number, (counts, plain) in enumerate(zip(counting, self._offered(alignments, 0))):
                if counts:
                    self.choices[number] = plain

    def _offered(self, alignments: list[int], workspace_bytes: int) -> list[_Choice]:
        blas = self.blas
        wishes = blas.create("MatmulPreference")
        blas.set("MatmulPreference", wishes, _MOST_WORKSPACE, c_uint64(workspace_bytes))
        for attribute, alignment in enumerate(alignments, _ALIGNMENT_OF_A):
            blas.set("MatmulPreference", wishes, attribute, c_int32(alignment))
        choices, found = (_Choice * MOST_TRIED)(), c_int32()
        problem = (blas.handle, self.description, *self.layouts, self.layouts[2], wishes)
        status = blas.library.cublasLtMatmulAlgoGetHeuristic(*problem, MOST_TRIED, choices, byref(found))
        blas.library.cublasLtMatmulPreferenceDestroy(wishes)
        if workspace_bytes:  # without any, there may be no algorithm
            blas.check(status)
        return choices[: found.value]

    def candidates(self) -> range:
        return range(len(self.choices))

    def take(self, candidate: int) -> bool:
        self.choice = self.choices[candidate]
        self.workspace_bytes = self.choice.workspace
        return True

    def _layout(self, matrix: Matrix, dtype: DType) -> c_void_p:
        sizes = c_uint64(matrix.rows), c_uint64(matrix.columns), c_int64(matrix.lead)
        layout = self.blas.create("MatrixLayout", TYPES[dtype.name], *sizes)
        if matrix.batch > 1:
            self.blas.set("MatrixLayout", layout, _BATCH_COUNT, c_int32(matrix.batch))
            self.blas.set("MatrixLayout", layout, _BATCH_STRIDE, c_int64(matrix.batch_stride))
        return layout

    def start(self, addresses: list[int]) -> None:
        (a, b, *bias, out, workspace), (of_b, of_a, of_out) = addresses, self.layouts
        if bias:
            self.blas.set("MatmulDesc", self.description, _BIAS_POINTER, c_void_p(*bias))
        status = self.blas.library.cublasLtMatmul(
            self.blas.handle, self.description,
            byref(self.one), b, of_b, a, of_a,
            byref(self.zero), out, of_out, out, of_out,
            byref(self.choice), workspace, self.workspace_bytes, self.stream,
        )  # fmt: skip
        self.blas.check(status)
