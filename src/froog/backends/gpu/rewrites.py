"""Products that the tiled template does not take: narrow integers, and those too thin for tiles."""

from __future__ import annotations

from froog.backends.gpu.reductions import wide
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.transforms.graph import Node


def widened(call: Node, build: Builder) -> Node:
    dtype = dtypes.float32 if dtypes.is_float(call.dtype) else dtypes.int32
    a, b = (build.op(P.cast, x, dtype=dtype) for x in call.inputs)
    return build.op(P.cast, build.op(call.op, a, b, **call.params), dtype=call.dtype)


def matrix_by_vector(call: Node, build: Builder) -> Node:
    a, b = call.inputs
    a = build.op(P.reshape, a, shape=(*a.shape, 1))
    b = build.op(P.reshape, b, shape=(*b.shape[:-2], 1, *b.shape[-2:]))
    return _sum_of_products(build, call, a, b, (len(a.shape) - 2,))


def is_one_pixel(call: Node) -> bool:
    image, filters = call.inputs
    alone = call.size == call.shape[1] and image.shape[1:] == filters.shape[1:] == (image.size, 1, 1)
    return alone and not any(map(any, call.params["padding"]))


def one_pixel(call: Node, build: Builder) -> Node:
    image, filters = call.inputs
    return _sum_of_products(build, call, filters, image, (1,))


def depthwise_weight(call: Node, build: Builder) -> Node:
    image, gradient = call.inputs
    gradient = build.op(P.reshape, gradient, shape=(*gradient.shape, 1, 1))
    return _sum_of_products(build, call, _windows(build, image, call), gradient, (0, 2, 3))


def _sum_of_products(build: Builder, call: Node, a: Node, b: Node, axes: tuple[int, ...]) -> Node:
    shape = tuple(map(max, a.shape, b.shape))
    a, b = (build.op(P.cast, build.op(P.broadcast, x, shape=shape), dtype=wide(x.dtype)) for x in (a, b))
    total = build.op(P.sum, build.op(P.multiply, a, b), axes=axes)
    return build.op(P.reshape, build.op(P.cast, total, dtype=call.dtype), shape=call.shape)


def _windows(build: Builder, x: Node, call: Node) -> Node:
    """(N, C, H, W) as (N, C, rows, columns, R, S), for the filters that `call` gives."""
    size, pads, dilation = call.shape[2:], ((0, 0), (0, 0), *call.params["padding"]), call.params["dilation"]
    padded = tuple(cells + sum(pad) for cells, pad in zip(x.shape, pads))
    x = build.op(P.pad, x, starts=tuple(pad[0] for pad in pads), steps=(1,) * 4, shape=padded, value=0)
    span = tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation))
    x = build.op(P.windows, x, size=span, stride=call.params["stride"])
    return build.op(P.slice, x, starts=(0,) * 6, steps=(1, 1, 1, 1, *dilation), shape=x.shape[:4] + size)
