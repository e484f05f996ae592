"""Which template serves which call, and how it wants its tensors laid out."""

from __future__ import annotations

from froog.backends.gpu.depthwise import depthwise, is_depthwise
from froog.backends.gpu.launch import Launch, Target
from froog.backends.gpu.products import product
from froog.backends.gpu.reductions import wide
from froog.backends.gpu.skeletons import launches
from froog.backends.gpu.sorting import argsort
from froog.compiler.interface import Layout
from froog.compiler.plan import Kernel, Step
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.support.strides import CHANNELS_LAST
from froog.transforms.graph import Node

_PRODUCTS = (P.matmul, P.conv, P.conv_input, P.conv_weight)


def step_launches(step: Step, target: Target, generic: bool = False, vectors: bool = True) -> list[Launch]:
    """Like `launches`, and also for a call that has been through `rewrite` and `layout`."""
    if isinstance(step, Kernel):
        return launches(step, target, generic, vectors)
    if step.op is P.argsort:
        return argsort(step, target, generic)
    if step.op in (P.conv, P.conv_input) and is_depthwise(step.inputs[1].shape, step.params):
        return [depthwise(step, target, generic)]
    return product(step, target, generic)


def layout(call: Node) -> Layout | None:
    """None for a call that no template serves."""
    if call.op is P.argsort:
        axis = call.params["axis"]
        order = (*(other for other in range(len(call.shape)) if other != axis), axis)
        return Layout([order], [order])
    if call.op is P.matmul:
        return Layout([None, None], [None], epilogue=True)
    if call.op not in _PRODUCTS:
        return None
    # The templates take any strides, so a copy has to pay for itself: it does not for a few channels.
    orders = [CHANNELS_LAST if x.shape[1] > 4 else None for x in call.inputs]
    if call.op is not P.conv_weight and is_depthwise(call.inputs[1].shape, call.params):
        return Layout([orders[0], (2, 3, 0, 1)], [CHANNELS_LAST], epilogue=True)
    return Layout(orders, [CHANNELS_LAST], epilogue=True)


def rewrite(call: Node, build: Builder) -> Node | None:
    """Products that are too thin for tiles become reductions, and narrow integers are widened."""
    if call.op not in _PRODUCTS:
        return None
    a, b = call.inputs
    if not dtypes.is_float(call.dtype) and call.dtype.itemsize < 4:
        a, b = (build.op(P.cast, x, dtype=dtypes.int32) for x in call.inputs)
        return build.op(P.cast, build.op(call.op, a, b, **call.params), dtype=call.dtype)
    if call.op is P.matmul and 1 in call.shape[-2:]:
        a = build.op(P.reshape, a, shape=(*a.shape, 1))
        b = build.op(P.reshape, b, shape=(*b.shape[:-2], 1, *b.shape[-2:]))
        return _sum_of_products(build, call, a, b, (len(a.shape) - 2,))
    if call.op is P.conv and call.size == call.shape[1] and a.shape[1:] == b.shape[1:] == (a.size, 1, 1):
        is_padded = any(map(any, call.params["padding"]))
        return None if is_padded else _sum_of_products(build, call, b, a, (1,))
    if call.op is P.conv_weight and is_depthwise(call.shape, call.params):
        b = build.op(P.reshape, b, shape=(*b.shape, 1, 1))
        return _sum_of_products(build, call, _windows(build, a, call), b, (0, 2, 3))
    return None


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
