"""Matrix products and convolutions, rewritten as the kernels in c/.

Packing is a step of its own, so that frozen weights are packed only once.
"""

from __future__ import annotations

import math
from typing import Any

from froog.backends.cpu import blocking, native, threads
from froog.backends.cpu.blocking import MOST_UNPACKED_ROWS, blocks, panel_width, shared_width, weight_blocks
from froog.backends.cpu.handwritten import as_stored
from froog.compiler.heavy import convolution_shapes
from froog.compiler.render import is_half
from froog.compiler.simplify import Builder
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import Op
from froog.core.shapes import Shape
from froog.transforms.graph import INPUT, Node, base

_TILED: dict[Op, Op] = {
    P.conv: blocking.CONV,
    P.conv_input: blocking.CONV_INPUT,
    P.conv_weight: blocking.CONV_WEIGHT,
}
_DEPTHWISE: dict[Op, Op] = {
    P.conv: blocking.DEPTHWISE,
    P.conv_input: blocking.DEPTHWISE_INPUT,
    P.conv_weight: blocking.DEPTHWISE_WEIGHT,
}
_UNCACHED_CELLS = 1 << 19  # a matrix this large does not stay in the second-level cache


def widened(call: Node, build: Builder) -> Node:
    """A product of 16-bit floats, computed in float32."""
    wide = [build.op(P.cast, x, dtype=dtypes.float32) for x in call.inputs]
    return build.op(P.cast, build.op(call.op, *wide, **call.params), dtype=call.dtype)


def _pack(build: Builder, b: Node, row_taps: int = 1, column_taps: int = 1, width: int = 0) -> Node:
    *batch, rows, columns = b.shape
    dtype = dtypes.promote(b.dtype, dtypes.float32)
    width = width or panel_width(columns, dtype)
    shape = (math.prod(batch), blocks(columns, width), rows, width)
    return build.add(
        Node(blocking.PACK, (b,), shape, dtype, {"row_taps": row_taps, "column_taps": column_taps})
    )


def _two_batch_axes(build: Builder, x: Node) -> Node:
    *batch, rows, columns = x.shape
    return build.op(P.reshape, x, shape=(math.prod(batch[:-1]), math.prod(batch[-1:]), rows, columns))


def _is_large_and_transposed(b: Node) -> bool:
    """As a linear layer's weight is. For one row, `dot_products` then beats a generated reduction."""
    is_large = min(b.shape[-2:]) >= 128 and (is_half(b.dtype) or math.prod(b.shape[-2:]) >= _UNCACHED_CELLS)
    return is_large and b.op is P.permute and base(b).op is INPUT


def _is_worth_packing(matrix: Node, build: Builder) -> bool:
    """Even for a vector: it does not change, as in a loop, and stays in the cache."""
    return (
        base(matrix) in build.frozen
        and dtypes.is_float(matrix.dtype)
        and 256 <= matrix.size < _UNCACHED_CELLS
    )


def _is_transposed(a: Node) -> bool:
    """As in a weight's gradient, whose other operand is as large as the activations."""
    return a.op is P.permute and a.params["axes"][-1] != len(a.shape) - 1


def rewrite_matmul(call: Node, build: Builder) -> Node:
    a, b = call.inputs
    (*batch, rows, columns), stored = call.shape, as_stored(b, build)
    if columns == 1 < rows and _is_worth_packing(a, build):
        return build.swap(build.op(P.matmul, build.swap(b), build.swap(a)))
    packs_anyway = _is_worth_packing(b, build)
    is_vector = rows == 1 and not (packs_anyway or _is_large_and_transposed(stored)) or columns == 1
    if is_vector or not dtypes.is_float(call.dtype):
        # Each cell of the matrix is used once, so packing it would cost more than the product.
        space = (*batch, rows, a.shape[-1], columns)
        a = build.op(P.broadcast, build.op(P.reshape, a, shape=(*a.shape, 1)), shape=space)
        b = build.op(P.broadcast, build.op(P.reshape, b, shape=(*batch, 1, *b.shape[-2:])), shape=space)
        return build.op(
            P.reshape, build.op(P.sum, build.op(P.multiply, a, b), axes=(len(space) - 2,)), shape=call.shape
        )
    if base(stored) in build.frozen:  # packed once and for all, unless the copy would be wider
        packed = (rows > 1 or packs_anyway) and stored is b
    else:
        packed = rows > MOST_UNPACKED_ROWS and not _is_transposed(a)
    a, b = _two_batch_axes(build, a), _two_batch_axes(build, stored)
    params = {"flops": 2 * call.size * a.shape[-1], "packed": packed}
    return build.add(
        Node(blocking.MATMUL, (a, _pack(build, b) if packed else b), call.shape, call.dtype, params)
    )


def _suits_winograd(call: Node, params: dict[str, Any], build: Builder) -> bool:
    """Whether there are enough channels and 2x2 squares to pay for transforming pixels and filters."""
    w, cells = params["w"], params["x" if call.op is P.conv_input else "y"]
    if (w[2:], params["stride"], params["dilation"], params["groups"]) != ((3, 3), (1, 1), (1, 1), 1):
        return False
    if call.op is P.conv_weight and math.gcd(*w[:2]) % native.tile_shape(call.dtype)[0]:
        return False
    squares = cells[0] * blocks(cells[2], 2) * blocks(cells[3], 2)
    enough = 64 if call.op is P.conv_weight else 16 if base(call.inputs[1]) in build.frozen else 32
    return min(w[:2]) >= 16 and min(cells[2:]) >= 4 and squares >= enough


def _winograd(call: Node, params: dict[str, Any], build: Builder) -> Node:
    x, w = call.inputs
    flipped = call.op is P.conv_input
    if flipped:  # with stride 1, this gradient is itself a convolution
        padding = tuple((2 - before, 2 - after) for before, after in params["padding"])
        params = {**params, "x": x.shape, "y": call.shape, "padding": padding}
    depth, columns = x.shape[1], call.shape[1]
    squares = call.shape[0] * blocks(call.shape[2], 2) * blocks(call.shape[3], 2)
    width = shared_width(squares, columns, call.dtype)
    shape = (blocks(columns, width), 16, depth + 1, width)
    transformed = build.add(Node(blocking.WINOGRAD_FILTERS, (w,), shape, call.dtype, {"flipped": flipped}))
    return build.add(
        Node(blocking.WINOGRAD, (x, w, transformed), call.shape, call.dtype, {**params, "flipped": flipped})
    )


def _merged_weight_gradient(call: Node, build: Builder) -> Node | None:
    """Groups too narrow for a vector are taken several as one, and what lies between them is dropped."""
    groups, (filters, channels, *size) = call.params["groups"], call.shape
    fitting = native.tile_shape(call.dtype)[0] * groups // filters
    together = max((n for n in range(2, fitting + 1) if groups % n == 0), default=0)
    if not together:
        return None
    merged, each, cells = groups // together, filters // groups, channels * math.prod(size)
    params = {**call.params, "groups": merged, "shape": (filters, together * channels, *size)}
    wide = build.op(P.conv_weight, *call.inputs, **params)
    wide = build.op(P.reshape, wide, shape=(merged, together, each, together, cells))
    pairs = build.op(P.permute, wide, axes=(0, 1, 3, 2, 4))
    pairs = build.op(P.reshape, pairs, shape=(merged, together**2, each * cells))
    steps, shape = (1, together + 1, 1), (merged, together, each * cells)
    diagonal = build.op(P.slice, pairs, starts=(0, 0, 0), steps=steps, shape=shape)
    return build.op(P.reshape, diagonal, shape=call.shape)


def _as_patches(call: Node, build: Builder) -> Node | None:
    """Large filters that tile an image of few channels, as in a vision transformer, make a plain product."""
    (image, other), params = call.inputs, call.params
    x, w, y = convolution_shapes(call)
    tiles = params["stride"] == w[2:] and x[2:] == (y[2] * w[2], y[3] * w[3]) and params["dilation"] == (1, 1)
    if call.op is P.conv_input or not tiles or any(map(any, params["padding"])) or not w[1] == x[1] < w[3]:
        return None

    def arranged(x: Node, before: Shape, axes: Shape, after: Shape) -> Node:
        turned = build.op(P.permute, build.op(P.reshape, x, shape=before), axes=axes)
        return build.op(P.reshape, turned, shape=after)

    pixels, cells = y[0] * y[2] * y[3], math.prod(w[1:])
    patches = arranged(image, (*x[:2], y[2], w[2], y[3], w[3]), (0, 2, 4, 1, 3, 5), (pixels, cells))
    if call.op is P.conv_weight:
        g = build.swap(arranged(other, y, (0, 2, 3, 1), (pixels, w[0])))
        return build.op(P.reshape, build.op(P.matmul, g, patches), shape=w)
    product = build.op(P.matmul, patches, build.swap(build.op(P.reshape, other, shape=(w[0], cells))))
    return arranged(product, (y[0], *y[2:], y[1]), (0, 3, 1, 2), y)


def _with_flipped_filters(call: Node, build: Builder) -> Node | None:
    """With stride 1, a depthwise convolution's gradient is one too, and the forward kernel is the faster."""
    (y, w), params = call.inputs, call.params
    reaches = [(size - 1) * gap for size, gap in zip(w.shape[2:], params["dilation"])]
    padding = tuple((reach - low, reach - high) for reach, (low, high) in zip(reaches, params["padding"]))
    if params["stride"] != (1, 1) or min(map(min, padding)) < 0:
        return None
    last = (0, 0, w.shape[2] - 1, w.shape[3] - 1)
    flipped = build.op(P.slice, w, starts=last, steps=(1, 1, -1, -1), shape=w.shape)
    geometry = {name: params[name] for name in ("stride", "dilation", "groups")}
    return build.op(P.conv, y, flipped, padding=padding, **geometry)


def rewrite_conv(call: Node, build: Builder) -> Node:
    if product := _as_patches(call, build):
        return product
    a, b = call.inputs
    x, w, y = convolution_shapes(call)
    groups, taps = call.params["groups"], w[2] * w[3]
    params = {**call.params, "x": x, "w": w, "y": y, "flops": 2 * math.prod(y) * math.prod(w[1:])}
    depthwise = groups == x[1] == y[1] > 1
    if call.op is P.conv and w[1] == 1 < groups < w[0] < groups * native.tile_shape(call.dtype)[0]:
        # A channel has too few filters to fill a vector, so each filter gets its own copy of it.
        apart = build.op(P.reshape, a, shape=(*x[:2], 1, *x[2:]))
        copies = build.op(P.broadcast, apart, shape=(*x[:2], w[0] // groups, *x[2:]))
        copies = build.op(P.reshape, copies, shape=(x[0], w[0], *x[2:]))
        return build.op(P.conv, copies, b, **{**call.params, "groups": w[0]})
    if call.op is P.conv_input and depthwise and (forward := _with_flipped_filters(call, build)):
        return forward
    if call.op is P.conv_weight and not depthwise and (merged := _merged_weight_gradient(call, build)):
        return merged
    op = (_DEPTHWISE if depthwise else _TILED)[call.op]
    if _suits_winograd(call, params, build):
        if call.op is not P.conv_weight:
            return _winograd(call, params, build)
        op = blocking.WINOGRAD_WEIGHT
    if call.op is P.conv_weight:
        # With few weights there is too little to share out, so parts of the pixels are summed apart.
        tasks = 1 if depthwise else weight_blocks(op, params, call.dtype)[2]
        parts = max(1, min(blocks(max(16, 2 * threads.count()), tasks), y[0] * y[2] * y[3] // 1024))
        parts = min(parts, y[0] * blocks(y[2], 2))
        partial = build.add(Node(op, (a, b), (parts, *w), call.dtype, {**params, "parts": parts}))
        return build.op(P.reshape, build.op(P.sum, partial, axes=(0,)), shape=w)
    if not depthwise:
        filters = build.op(P.reshape, b, shape=(1, groups, w[0] // groups, w[1] * taps))
        if call.op is P.conv:
            width = shared_width(groups * y[0] * y[2] * y[3], w[0] // groups, call.dtype)
            b = _pack(build, build.swap(filters), row_taps=taps, width=width)
        else:
            b = _pack(build, filters, column_taps=taps)
    return build.add(Node(op, (a, b), call.shape, call.dtype, params))
