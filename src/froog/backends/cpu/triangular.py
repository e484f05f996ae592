"""Triangular systems, for which NumPy has no routine, and large Cholesky factors, which are made of them.

LAPACK factorises only small blocks here. For more it would start threads of its own, which go on spinning
afterwards and slow the rest of a step down.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from froog.backends.cpu import handwritten, native
from froog.backends.cpu.native import Launch, Library
from froog.backends.walker import Walker
from froog.compiler.heavy import HeavyKernel, on_host
from froog.compiler.plan import Call
from froog.core import devices
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import HEAVY, Op
from froog.core.shapes import given
from froog.routines import factorizations as R
from froog.routines import lapack

BLOCK = 64  # rows, as in elimination.c
UNIT_TRIANGULAR = Op("solve_unit_triangular", HEAVY)  # takes the diagonal to hold ones


def _launches(call: Call, walker: Walker) -> list[Launch]:
    (*batch, size, columns), dtype = call.outputs[0].shape, call.outputs[0].storage.dtype
    width = math.prod(native.tile_shape(dtype))
    tasks = math.prod(batch) * -(-columns // width)
    sizes = [size, columns, call.params["upper"], call.op is UNIT_TRIANGULAR]
    work = tasks * size * size * width
    arguments = handwritten.Arguments(sizes, tasks, size * width, extra_work=work)
    return [handwritten.launch(call, Library(("triangular.c",), dtype), "solve_triangular", arguments)]


def _factor(a: np.ndarray, u: np.ndarray) -> None:
    """Fill the upper triangle of `u`."""
    if (size := a.shape[-1]) <= BLOCK:
        u[...] = np.linalg.cholesky(a, upper=True)
        return
    top, rest = slice(half := -(-size // (2 * BLOCK)) * BLOCK), slice(half, None)
    _factor(a[..., top, top], u[..., top, top])
    side = devices.run(R.solve_triangular, [u[..., top, top].mT, a[..., top, rest]], {"upper": False})
    u[..., top, rest], remainder = side, devices.run(P.matmul, [side.mT, side], {})
    _factor(np.subtract(a[..., rest, rest], remainder, out=remainder), u[..., rest, rest])


def _by_blocks(a: np.ndarray) -> np.ndarray:
    _factor(a, u := np.zeros(a.shape, a.dtype))
    return u


_blocked = Primitive("cholesky", functools.partial(lapack.cholesky, factor=_by_blocks), given, HEAVY)


def is_large(call: Any, backend: Any) -> bool:
    return call.inputs[0].shape[-1] > BLOCK


KERNELS = (
    HeavyKernel([R.solve_triangular, UNIT_TRIANGULAR], launches=_launches),
    HeavyKernel([R.cholesky], is_large, lambda call, build: on_host(replace(call, op=_blocked), build)),
)
