"""Which products and convolutions go to cuBLASLt and cuDNN, and in what form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from froog.backends.cuda import blas, dnn
from froog.backends.cuda.operations import CudaWalker, LibraryCall, aligned
from froog.backends.gpu import depthwise
from froog.compiler.heavy import Layout, Strided, convolution_shapes
from froog.compiler.plan import Call
from froog.compiler.render import is_half
from froog.compiler.simplify import Builder
from froog.core import primitives as P
from froog.core.records import HEAVY, Op
from froog.core.shapes import Shape
from froog.transforms.graph import Node

BIASED_MATMUL = Op("biased_matmul", HEAVY)  # a @ b + row; see fusions.py

# Up to these many multiplications a launch costs as much as the work, and a template saves launches by
# taking the bias and the activation along.
SMALL_PRODUCT = 1 << 24
SMALL_CONVOLUTION = 1 << 25
SHORT_FILTER = 32  # cells; such a float32 convolution is bound by memory at any size
_WORTH_PADDING = 1 << 30  # multiplications


def suits_blas(call: Node, backend: Any) -> bool:
    *_, rows, columns = call.shape
    inner = call.inputs[0].shape[-1]
    fits = call.dtype.name in blas.TYPES and min(rows, columns) > 1 and max(rows, columns, inner) < 2**31
    is_large = call.size * inner > SMALL_PRODUCT or backend.steady
    return fits and is_large and math.prod(call.shape[:-2]) < 65536


def blas_layout(call: Node, operands: Sequence[Strided]) -> Layout:
    row_major = tuple(range(len(call.shape)))
    usable = [view is None or blas.as_matrix(x.shape, view[0]) for x, view in zip(call.inputs[:2], operands)]
    bias = [(0,)] * (call.op is BIASED_MATMUL)
    return Layout([*(None if as_it_is else row_major for as_it_is in usable), *bias], [None])


def blas_launches(call: Call, walker: CudaWalker) -> list[Any]:
    backend, tf32 = walker.backend, walker.backend.tf32 == "all"
    return [LibraryCall(call, lambda: backend.library(blas.Blas).routine(call, tf32, not walker.generic))]


def suits_dnn(call: Node, backend: Any) -> bool:
    _, weights, result = convolution_shapes(call)
    cells = math.prod(weights[1:])
    if call.dtype.name not in dnn.TYPES or math.prod(result) * cells <= SMALL_CONVOLUTION:
        return False
    if max(x.size for x in (call, *call.inputs)) >= 2**31:
        return False
    if depthwise.accepts(call, backend):
        return call.op is P.conv_weight
    return is_half(call.dtype) or cells > SHORT_FILTER


def needs_float32(call: Node, backend: Any) -> bool:
    """cuDNN has no bfloat16 before the A100."""
    return call.dtype.name == "bfloat16" and backend.gpu.architecture < 80 and suits_dnn(call, backend)


def rewrite_convolution(call: Node, build: Builder) -> Node | None:
    return _as_patches(call, build) or _folded(call, build) or _evenly_padded(call, build)


def dnn_launches(call: Call, walker: CudaWalker) -> list[Any]:
    backend, tf32 = walker.backend, walker.backend.tf32 != "none"
    copies, call = aligned(call, walker)
    return [
        *copies,
        LibraryCall(call, lambda: backend.library(dnn.Dnn).routine(call, tf32, not walker.generic)),
    ]


def _grown(build: Builder, x: Node, shape: Shape, starts: Shape | None = None) -> Node:
    rank = len(shape)
    return build.op(P.pad, x, starts=starts or (0,) * rank, steps=(1,) * rank, shape=shape, value=0)


def _cut(build: Builder, x: Node, shape: Shape, starts: Shape | None = None) -> Node:
    return build.op(P.slice, x, starts=starts or (0,) * len(shape), steps=(1,) * len(shape), shape=shape)


def padded_product(call: Node, build: Builder) -> Node | None:
    """Tensor cores need rows of whole 16 bytes: 50,257 columns take seven times as long as 50,304."""
    a, b = call.inputs
    batch, sizes = call.shape[:-2], (*a.shape[-2:], b.shape[-1])
    if not is_half(call.dtype) or call.size * sizes[1] < _WORTH_PADDING:
        return None
    rows, inner, columns = (
        size if size % 8 == 0 else size + -size % (64 if size > 512 else 8) for size in sizes
    )
    rows = rows if a.op is P.permute else sizes[0]  # they only matter if they run along memory
    if (rows, inner, columns) == sizes:
        return None
    a, b = _grown(build, a, (*batch, rows, inner)), _grown(build, b, (*batch, inner, columns))
    return _cut(build, build.op(P.matmul, a, b), call.shape)


def _evenly_padded(call: Node, build: Builder) -> Node | None:
    """cuDNN's fast kernels pad both ends of an axis alike, and by less than the window."""
    (a, b), params, (image, weights, _) = call.inputs, call.params, convolution_shapes(call)
    limits = [(taps - 1) * gap for taps, gap in zip(weights[2:], params["dilation"])]
    if all(before == after <= limit for (before, after), limit in zip(params["padding"], limits)):
        return None
    starts = (0, 0, *(before for before, _ in params["padding"]))
    whole = (*image[:2], *(size + sum(ends) for size, ends in zip(image[2:], params["padding"])))
    params = {**params, "padding": ((0, 0), (0, 0))}
    if call.op is P.conv_input:
        return _cut(build, build.op(call.op, a, b, **{**params, "shape": whole}), image, starts)
    return build.op(call.op, _grown(build, a, whole, starts), b, **params)


def _as_patches(call: Node, build: Builder) -> Node | None:
    """Large windows that tile an image of a few colours, as in a vision transformer, make a plain product."""
    (a, b), params, (image, weights, result) = call.inputs, call.params, convolution_shapes(call)
    plain = (params["stride"], params["dilation"], params["groups"]) == (weights[2:], (1, 1), 1)
    if call.op is P.conv_input or not plain or any(map(any, params["padding"])) or image[1] > 4:
        return None
    if not is_half(call.dtype):  # cuDNN may round float32 to TF32, and a product may not
        return None

    def rows(x: Node, axes: Shape) -> Node:
        count = result[0] * result[2] * result[3]
        return build.op(P.reshape, build.op(P.permute, x, axes=axes), shape=(count, x.size // count))

    patches = rows(build.op(P.windows, a, size=weights[2:], stride=weights[2:]), (0, 2, 3, 1, 4, 5))
    if call.op is P.conv_weight:
        return build.op(
            P.reshape, build.op(P.matmul, build.swap(rows(b, (0, 2, 3, 1))), patches), shape=weights
        )
    filters = build.op(P.reshape, b, shape=(weights[0], patches.shape[1]))
    cells = build.op(P.matmul, patches, build.swap(filters))
    cells = build.op(P.reshape, cells, shape=(result[0], *result[2:], result[1]))
    return build.op(P.permute, cells, axes=(0, 3, 1, 2))


def _folded(call: Node, build: Builder) -> Node | None:
    """Three colours cannot feed tensor cores. So at stride 2, each square of 2 x 2 pixels becomes one pixel
    of 16 channels, in the image and in the filters alike, and the stride becomes 1."""
    (a, b), params, (image, weights, result) = call.inputs, call.params, convolution_shapes(call)
    plain = (params["stride"], params["dilation"], params["groups"]) == ((2, 2), (1, 1), 1)
    if call.op is P.conv_input or not plain or image[1] > 4:
        return None
    taps = [-(-size // 2) for size in weights[2:]]
    starts = (0, 0, *(before for before, _ in params["padding"]))
    a = _squares(build, a, [size + reach - 1 for size, reach in zip(result[2:], taps)], starts)
    params = {**params, "stride": (1, 1), "padding": ((0, 0), (0, 0))}
    if call.op is P.conv:
        return build.op(P.conv, a, _squares(build, b, taps, (0, 0, 0, 0)), **params)
    filters = build.op(P.conv_weight, a, b, **{**params, "shape": (weights[0], 16, *taps)})
    filters = build.op(P.reshape, filters, shape=(weights[0], 2, 2, 4, *taps))
    filters = build.op(P.permute, filters, axes=(0, 3, 4, 1, 5, 2))
    filters = build.op(P.reshape, filters, shape=(weights[0], 4, 2 * taps[0], 2 * taps[1]))
    return _cut(build, filters, weights)


def _squares(build: Builder, x: Node, counts: list[int], starts: Shape) -> Node:
    """(N, C, H, W), moved to `starts` among zeros, as (N, 16, *counts)."""
    shape = (x.shape[0], 4, 2 * counts[0], 2 * counts[1])
    x = _cut(build, x, tuple(min(size, room - start) for size, room, start in zip(x.shape, shape, starts)))
    x = build.op(P.reshape, _grown(build, x, shape, starts), shape=(shape[0], 4, counts[0], 2, counts[1], 2))
    x = build.op(P.permute, x, axes=(0, 3, 5, 1, 2, 4))
    return build.op(P.reshape, x, shape=(shape[0], 16, *counts))
