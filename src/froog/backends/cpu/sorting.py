"""The CPU's entries for sorting. The kernel is in c/sort.c."""

from __future__ import annotations

import math

from froog.backends.cpu import handwritten, loops
from froog.backends.cpu.native import Launch, Library
from froog.backends.walker import Walker
from froog.compiler.heavy import HeavyKernel
from froog.compiler.plan import Call
from froog.compiler.render import is_half
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.transforms.graph import Node


def _widened(call: Node, build: Builder) -> Node:
    return build.op(P.argsort, build.op(P.cast, call.inputs[0], dtype=dtypes.float32), **call.params)


def _launches(call: Call, walker: Walker) -> list[Launch]:
    (x,), axis = call.inputs, call.params["axis"]
    size, length, inner = math.prod(x.shape), x.shape[axis], math.prod(x.shape[axis + 1 :])
    library = Library(("sort.c",), dtypes.float64, f"typedef {loops.C().stored_type(x.storage.dtype)} Key;\n")
    work = 64 * size * length.bit_length()
    arguments = handwritten.Arguments([length, inner], size // length, 4 * length, extra_work=work)
    return [handwritten.launch(call, library, "argsort", arguments)]


KERNELS = (
    HeavyKernel([P.argsort], lambda call, _: is_half(call.inputs[0].dtype), _widened),
    HeavyKernel([P.argsort], launches=_launches),
)
