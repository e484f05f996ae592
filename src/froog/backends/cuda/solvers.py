"""Factorisations through cuSOLVER and cuBLAS, with the meanings of routines/lapack.py.

Each is a function of tensors (count, rows, columns), run eagerly in the middle of a program. It waits for the
GPU to say whether a matrix failed, so it is no part of a graph. The libraries store matrices by columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from ctypes import byref, c_byte, c_int, c_void_p
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from froog.backends.cuda.device import CudaDevice, address_of
from froog.backends.cuda.driver import Gpu, check, cu
from froog.backends.cuda.installation import load_library
from froog.backends.cuda.operations import CudaWalker, OnHost
from froog.compiler.heavy import HeavyKernel
from froog.compiler.interface import DeviceBuffer
from froog.compiler.pairs import on_pairs
from froog.compiler.plan import Call
from froog.core import devices, dtypes
from froog.core.devices import DeviceError
from froog.core.dispatch import Mode, using
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, wrap
from froog.functions.logic import where
from froog.routines import factorizations as R
from froog.routines.lapack import failure
from froog.support import strides as S
from froog.transforms.graph import Node

# From cublas_api.h and cusolver_common.h.
_LOWER, _UPPER, _AS_IT_IS, _RIGHT, _NOT_UNIT = 0, 1, 0, 1, 0
_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_MOST_BATCHED = 256  # rows; larger matrices fill the GPU one at a time
_SMALL, _FEW = 64, 8  # rows and matrices; the host is quicker than one call for each of many small ones


def _new(like: Tensor, *shape: int, dtype: dtypes.DType | None = None) -> Tensor:
    return wrap(devices.get(like.device).empty(shape, like.dtype if dtype is None else dtype))


def _addresses(x: Tensor) -> Tensor:
    """Of each matrix, as the batched routines want them."""
    starts = address_of(x._buffer) + np.arange(len(x)) * (x[0].size * x.dtype.itemsize)
    return x._scalar(starts, dtypes.int64)


def _is_batched(a: Tensor) -> bool:
    return len(a) > 1 and a.shape[-1] <= _MOST_BATCHED


class _Failed(Exception):
    """Its argument is the number of the matrix."""


def _raise_where(failed: Tensor) -> None:
    if len(numbers := np.flatnonzero(failed.numpy())):
        raise _Failed(numbers[0])


class _Library:
    prefix: str

    def __init__(self, name: str, version: str, gpu: Gpu) -> None:
        self.library, self.handle = load_library(name), c_void_p()
        self.check(f"Create{version}", byref(self.handle))
        self.check(f"SetStream{version}", self.handle, c_void_p(int(gpu.stream)))

    def check(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, self.prefix + name)(*arguments):
            raise DeviceError(f"cuda: {self.prefix}{name} failed with status {status}")

    def __call__(self, name: str, like: Tensor, *arguments: Any) -> None:
        """The routine for the type of `like`. Tensors stand for their addresses."""
        given = [c_void_p(address_of(x._buffer)) if isinstance(x, Tensor) else x for x in arguments]
        self.check(_LETTERS[like.dtype.name] + name, self.handle, *given)


class Cublas(_Library):
    prefix = "cublas"

    def __init__(self, gpu: Gpu) -> None:
        super().__init__("cublas", "_v2", gpu)


class Cusolver(_Library):
    prefix = "cusolverDn"

    def __init__(self, gpu: Gpu) -> None:
        super().__init__("cusolver", "", gpu)

    def workspace(self, name: str, like: Tensor, *arguments: Any) -> tuple[Tensor, int]:
        self(f"{name}_bufferSize", like, *arguments, byref(size := c_int()))
        return _new(like, max(size.value, 1)), size.value


class Solvers:
    """A method for each primitive."""

    def __init__(self, backend: CudaDevice) -> None:
        self.blas, self.solver = backend.library(Cublas), backend.library(Cusolver)

    def cholesky(self, a: Tensor) -> list[Tensor]:
        """The lower triangle by columns is the upper one by rows."""
        a, n, info = a.copy(), a.shape[-1], _new(a, len(a), dtype=dtypes.int32)
        if _is_batched(a):
            self.solver("potrfBatched", a, _LOWER, n, _addresses(a), n, info, len(a))
        else:
            workspace = self.solver.workspace("potrf", a, _LOWER, n, a, n)
            for i in range(len(a)):
                self.solver("potrf", a, _LOWER, n, a[i], n, *workspace, info[i])
        _raise_where((info != 0) | R.diagonal(a).isnan().any(-1))
        return [a.triu()]

    def solve_triangular(self, a: Tensor, b: Tensor, upper: bool) -> list[Tensor]:
        """By columns the equation is transposed, and has its matrix on the right."""
        a, x, (n, k), one = a.copy(), b.copy(), b.shape[1:], np.ones(1, a.dtype)
        problem = _RIGHT, _LOWER if upper else _UPPER, _AS_IT_IS, _NOT_UNIT, k, n, c_void_p(one.ctypes.data)
        if _is_batched(a):
            self.blas("trsmBatched", a, *problem, _addresses(a), n, _addresses(x), k, len(a))
        else:
            for i in range(len(a)):
                self.blas("trsm_v2", a, *problem, a[i], n, x[i], k)
        return [x]

    def _lu(self, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The factors by columns, the pivots from 1 up, and for a singular matrix a number other than 0."""
        lu, n = a.mT.copy(), a.shape[-1]
        pivots, info = _new(a, len(a), n, dtype=dtypes.int32), _new(a, len(a), dtype=dtypes.int32)
        if _is_batched(a):
            self.blas("getrfBatched", a, n, _addresses(lu), n, pivots, info, len(a))
        else:
            workspace, _ = self.solver.workspace("getrf", a, n, n, lu, n)
            for i in range(len(a)):
                self.solver("getrf", a, n, n, lu[i], n, workspace, pivots[i], info[i])
        return lu, pivots, info

    def solve(self, a: Tensor, b: Tensor) -> list[Tensor]:
        (lu, pivots, info), x, (n, k) = self._lu(a), b.mT.copy(), b.shape[1:]
        _raise_where(info)
        if _is_batched(a):
            operands = _addresses(lu), n, pivots, _addresses(x), n
            self.blas("getrsBatched", a, _AS_IT_IS, n, k, *operands, byref(c_int()), len(a))
        else:
            for i in range(len(a)):
                self.solver("getrs", a, _AS_IT_IS, n, k, lu[i], n, pivots[i], x[i], n, info[i])
        return [x.mT]

    def inverse(self, a: Tensor) -> list[Tensor]:
        return self.solve(a, R.identity_like(a))

    def determinant(self, a: Tensor) -> list[Tensor]:
        lu, pivots, info = self._lu(a)
        diagonal = where(info[:, None] == 0, R.diagonal(lu), 0).astype(
            dtypes.promote(a.dtype, dtypes.float64)
        )
        signs = (
            where(pivots == a._scalar(np.arange(1, a.shape[-1] + 1), dtypes.int32), 1, -1) * diagonal.sign()
        )
        sign, log = signs.prod(-1), abs(diagonal).log().sum(-1)
        return [sign.astype(a.dtype), log.astype(dtypes.real_of(a.dtype)), (sign * log.exp()).astype(a.dtype)]

    def qr(self, a: Tensor, complete: bool) -> list[Tensor]:
        packed, (count, m, n), k = a.mT.copy(), a.shape, min(a.shape[1:])
        scales, info, inner = _new(a, count, k), _new(a, 1, dtype=dtypes.int32), m if complete else k
        workspace = self.solver.workspace("geqrf", a, m, n, packed, m)
        for i in range(count):
            self.solver("geqrf", a, m, n, packed[i], m, scales[i], *workspace, info)
        q = packed[:, :k].pad(((0, 0), (0, inner - k), (0, 0))).copy()
        name = "ungqr" if dtypes.is_complex(a.dtype) else "orgqr"
        workspace = self.solver.workspace(name, a, m, inner, k, q, m, scales)
        for i in range(count):
            self.solver(name, a, m, inner, k, q[i], m, scales[i], *workspace, info)
        return [q.mT, packed.mT[:, :inner].triu()]

    def eigh(self, a: Tensor, vectors: bool = True) -> list[Tensor]:
        columns, (count, n, _) = a.mT.copy(), a.shape
        values, info = _new(a, count, n, dtype=dtypes.real_of(a.dtype)), _new(a, count, dtype=dtypes.int32)
        name, problem = "heevd" if dtypes.is_complex(a.dtype) else "syevd", (int(vectors), _LOWER, n)
        workspace = self.solver.workspace(name, a, *problem, columns, n, values)
        for i in range(count):
            self.solver(name, a, *problem, columns[i], n, values[i], *workspace, info[i])
        _raise_where(info)
        return [values, columns.mT]

    def eigvalsh(self, a: Tensor) -> list[Tensor]:
        return self.eigh(a, vectors=False)[:1]

    def svd(self, a: Tensor, complete: bool, vectors: bool = True) -> list[Tensor]:
        count, m, n = a.shape
        if m < n:  # cuSOLVER takes only tall matrices
            u, s, vh = self.svd(a.mT, complete, vectors)
            return [vh.mT, s, u.mT]
        columns, real, info = a.mT.copy(), dtypes.real_of(a.dtype), _new(a, count, dtype=dtypes.int32)
        u, s, vh = (
            _new(a, count, m if complete else n, m),
            _new(a, count, n, dtype=real),
            _new(a, count, n, n),
        )
        job = c_byte(ord("A" if complete else "S" if vectors else "N"))
        workspace = *self.solver.workspace("gesvd", a, m, n), _new(a, 5 * n, dtype=real)
        for i in range(count):
            self.solver(
                "gesvd", a, job, job, m, n, columns[i], m, s[i], u[i], m, vh[i], n, *workspace, info[i]
            )
        _raise_where(info)
        return [u.mT, s, vh.mT]

    def svdvals(self, a: Tensor) -> list[Tensor]:
        return self.svd(a, complete=False, vectors=False)[1:2]


class Solving(OnHost):
    def __init__(self, call: Call, walker: CudaWalker) -> None:
        super().__init__(walker.backend, replace(call, params={"function": None}))
        self.params = {name: value for name, value in call.params.items() if name not in ("layout", "paired")}
        self.is_complex = "paired" in call.params

    def operand(self, address: int, shape: Shape, dtype: dtypes.DType) -> Tensor:
        dtype, shape = (
            dtypes.complex_of(dtype) if self.is_complex else dtype,
            _matrices(shape, self.is_complex),
        )
        shape = math.prod(shape[:-2]), *shape[-2:]
        return wrap(
            DeviceBuffer(self._backend, SimpleNamespace(memory=address), shape, dtype, S.dense(shape))
        )

    def start(self, addresses: list[int]) -> None:
        backend, call = self._backend, self.call
        with using(mode=Mode(), recording=False, autocast=None):
            operands = [self.operand(at, x.shape, x.storage.dtype) for at, x in zip(addresses, call.inputs)]
            try:
                results = getattr(Solvers(backend), call.op.name)(*operands, **self.params)
            except _Failed as failed:
                batch = _matrices(call.inputs[0].shape, self.is_complex)[:-2]
                raise failure(
                    call.op.name, tuple(map(int, np.unravel_index(failed.args[0], batch)))
                ) from None
            for address, result in zip(addresses[len(operands) :], results):
                dense = result.copy()
                size = dense.size * dense.dtype.itemsize
                check(cu.cuMemcpyDtoDAsync(address, address_of(dense._buffer), size, backend.gpu.stream))


def _matrices(shape: Shape, is_complex: bool) -> Shape:
    return shape[:-1] if is_complex else shape


def _fits(call: Node, backend: Any) -> bool:
    return all(x.size < 2**31 for x in call.inputs)


def _is_worth_a_call_each(call: Node, backend: Any) -> bool:
    *batch, rows, columns = _matrices(call.inputs[0].shape, "paired" in call.params)
    return _fits(call, backend) and (math.prod(batch) <= _FEW or max(rows, columns) > _SMALL)


def _entry(primitives: Sequence[Any], accepts: Any) -> HeavyKernel:
    return HeavyKernel([*primitives, *map(on_pairs, primitives)], accepts, launches=lambda *x: [Solving(*x)])


KERNELS = (
    _entry([R.cholesky, R.solve_triangular, R.solve, R.inverse, R.determinant], _fits),
    _entry([R.qr, R.eigh, R.eigvalsh, R.svd, R.svdvals], _is_worth_a_call_each),
)
