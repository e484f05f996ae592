"""Large real systems, inverses and determinants, from the LU factors that c/elimination.c computes.

The factors are a node of the graph, so all that a program asks of one matrix and its transpose shares them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from froog.backends.cpu import handwritten, native
from froog.backends.cpu.native import Launch, Library
from froog.backends.cpu.triangular import BLOCK, UNIT_TRIANGULAR, is_large
from froog.backends.walker import Walker
from froog.compiler.heavy import HeavyKernel, on_host
from froog.compiler.plan import Call
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import HEAVY, Op
from froog.core.shapes import given
from froog.routines import factorizations as R
from froog.routines import lapack
from froog.transforms.graph import Node, picks

LU = Op("lu", HEAVY)


class _Factors(NamedTuple):
    """`a[sources] == L @ U`, and `targets` undoes `sources`."""

    both: Node  # U, and below it L without its diagonal of ones
    swaps: Node
    sources: Node
    targets: Node


def _launches(call: Call, walker: Walker) -> list[Launch]:
    (*batch, size, _), dtype = call.outputs[0].shape, call.outputs[0].storage.dtype
    matrices, panels = math.prod(batch), -(-size // math.prod(native.tile_shape(dtype)))
    library = Library(("triangular.c", "elimination.c"), dtype)

    def launch(function: str, tasks: int, first: int = 0) -> Launch:
        work = 2 * BLOCK * matrices * (size - first) ** 2
        arguments = handwritten.Arguments([size, first], matrices * tasks, size * BLOCK, extra_work=work)
        return handwritten.launch(call, library, function, arguments)

    launches = [launch("start_elimination", size)]
    for first in range(0, size, BLOCK):
        launches += [launch("eliminate_block", 1, first), launch("follow_block", panels, first)]
    return [*launches, launch("follow_swaps", 1)]


def _factorise(build: Builder, a: Node) -> _Factors:
    results = ((a.shape, a.dtype), *[(a.shape[:-1], dtypes.int64)] * 3)
    return _Factors(*map(build.add, picks(build.add(Node(LU, (a,), (), a.dtype, results=results)))))


def _pivots(both: np.ndarray) -> np.ndarray:
    return np.diagonal(both, 0, -2, -1)


def _unless_singular(order: np.ndarray, both: np.ndarray, routine: str) -> np.ndarray:
    if singular := np.argwhere(~_pivots(both).all(-1)).tolist():
        raise lapack.failure(routine, tuple(singular[0]))
    return order


def _from_pivots(both: np.ndarray, swaps: np.ndarray) -> tuple[np.ndarray, ...]:
    pivots = _pivots(both).astype(dtypes.float64)
    signs = np.where(swaps == np.arange(swaps.shape[-1]), 1, -1) * np.sign(pivots)
    sign, log = signs.prod(-1) + 0.0, np.log(abs(pivots)).sum(-1)  # the sum turns -0 into 0
    return tuple(np.asarray(x, both.dtype) for x in (sign, log, sign * np.exp(log)))


_CHECKED = Primitive("unless_singular", _unless_singular, given, HEAVY)
_DETERMINANT = Primitive("determinant", _from_pivots, given, HEAVY)


def _reordered(build: Builder, call: Node, x: Node, both: Node, order: Node, axis: int) -> Node:
    """`x` with its rows or columns in this order. On the way, `call` refuses a singular matrix."""
    check = Node(_CHECKED, (order, both), order.shape, order.dtype, {"routine": call.op.name})
    order = on_host(check, build)
    line = (order.shape[-1], 1) if axis == -2 else (1, order.shape[-1])
    index = build.op(P.broadcast, build.op(P.reshape, order, shape=(*x.shape[:-2], *line)), shape=x.shape)
    return build.op(P.gather, x, index, axis=len(x.shape) + axis)


def _substituted(build: Builder, both: Node, b: Node, is_turned: bool = False) -> Node:
    """Down the lower triangle, and up the upper one."""
    steps = (R.solve_triangular, UNIT_TRIANGULAR) if is_turned else (UNIT_TRIANGULAR, R.solve_triangular)
    for op, upper in zip(steps, (False, True)):
        b = build.add(Node(op, (both, b), b.shape, b.dtype, {"upper": upper}))
    return b


def _solve(call: Node, build: Builder) -> Node:
    a, b = call.inputs
    if a.op is P.permute:  # as in the gradient, which so finds the factors that the solution came from
        both, _, _, targets = _factorise(build, build.swap(a))
        return _reordered(build, call, _substituted(build, build.swap(both), b, True), both, targets, -2)
    both, _, sources, _ = _factorise(build, a)
    return _substituted(build, both, _reordered(build, call, b, both, sources, -2))


def _inverse(call: Node, build: Builder) -> Node:
    both, _, _, targets = _factorise(build, call.inputs[0])
    count = build.add(Node(P.iota, (), call.shape[-1:], dtypes.int64))
    columns = build.op(P.reshape, count, shape=(1,) * (len(call.shape) - 1) + count.shape)
    columns = build.op(P.broadcast, columns, shape=call.shape)
    identity = build.op(P.cast, build.op(P.equal, columns, build.swap(columns)), dtype=call.dtype)
    return _reordered(build, call, _substituted(build, both, identity), both, targets, -1)


def _determinant(call: Node, build: Builder) -> Node:
    both, swaps, _, _ = _factorise(build, call.inputs[0])
    return on_host(Node(_DETERMINANT, (both, swaps), (), call.dtype, results=call.results), build)


KERNELS = (
    HeavyKernel([R.solve], is_large, _solve),
    HeavyKernel([R.inverse], is_large, _inverse),
    HeavyKernel([R.determinant], is_large, _determinant),
    HeavyKernel([LU], launches=_launches),
)
