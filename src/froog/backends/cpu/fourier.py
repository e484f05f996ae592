"""Batches of short Fourier transforms, for c/fourier.c. All others are NumPy's, which has one thread."""

from __future__ import annotations

import math
from typing import Any

from froog.backends.cpu import handwritten, native
from froog.backends.cpu.native import Launch, Library
from froog.backends.walker import Walker
from froog.compiler import pairs
from froog.compiler.heavy import HeavyKernel
from froog.compiler.plan import Call
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import HEAVY, Op
from froog.routines import fourier
from froog.transforms.graph import Node, picks

BATCHED = Op("batched_fft", HEAVY)

_FILES = ("math.h", "tile.h", "lanes.h", "fourier.c")
_FEWEST_SIGNALS, _MOST_POINTS = 8, 8192
_SMALL_PRIMES = math.prod((2, 3, 5, 7, 11, 13))  # a factor costs as many products as it is large


def suits(cells: int, points: int, length: int) -> bool:
    """For an operand with `points` on the axis, and signals of `length`."""
    is_smooth = pow(_SMALL_PRIMES, length.bit_length(), length) == 0
    return cells >= _FEWEST_SIGNALS * points and length <= _MOST_POINTS and is_smooth


def _accepts(call: Node, backend: Any) -> bool:
    (x,), points = call.inputs, call.inputs[0].shape[call.params["axis"]]
    return suits(x.size // (1 + call.params["paired"][0]), points, call.params.get("length", points))


def _roots(build: Builder, length: int, dtype: dtypes.DType) -> Node:
    turns = build.add(Node(P.iota, (), (length,), dtypes.float64))
    angles = build.op(P.multiply, turns, build.constant(2 * math.pi / length, turns))
    parts = (build.op(P.cast, build.op(function, angles), dtype=dtype) for function in (P.cos, P.sin))
    return build.op(P.concat, *parts, axis=0)


def _rewrite(call: Node, build: Builder) -> Node:
    (x,), axis, to_real = call.inputs, call.params["axis"], "length" in call.params
    length, inverse = call.params.get("length", x.shape[axis]), call.params.get("inverse", to_real)
    operands = _roots(build, length, x.dtype), *(pairs.split(build, x) if call.params["paired"][0] else [x])
    results = ((call.shape, x.dtype),) if to_real else ((call.shape[:-1], x.dtype),) * 2
    params = {"axis": axis, "length": length, "inverse": inverse, "flops": 10 * x.size * length.bit_length()}
    batched = build.add(Node(BATCHED, operands, (), x.dtype, params, results=results))
    parts = [*map(build.add, picks(batched))]
    return parts[0] if to_real else pairs.joined(build, pairs.Parts(*parts))


def _launches(call: Call, walker: Walker) -> list[Launch]:
    shape, dtype, params = call.outputs[0].shape, call.outputs[0].storage.dtype, call.params
    signals, inner = math.prod(shape) // shape[params["axis"]], math.prod(shape[params["axis"] + 1 :])
    sizes = [params["length"], signals, inner, params["inverse"], len(call.inputs) - 1, len(call.outputs)]
    lanes = native.tile_shape(dtype)[0]
    arguments = handwritten.Arguments(sizes, -(-signals // lanes), 4 * lanes * params["length"])
    return [handwritten.launch(call, Library(_FILES, dtype), "fourier", arguments)]


KERNELS = (
    HeavyKernel([*map(pairs.on_pairs, fourier.ALL)], _accepts, _rewrite),
    HeavyKernel([BATCHED], launches=_launches),
)
