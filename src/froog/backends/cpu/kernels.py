"""The CPU's table of heavy kernels."""

from __future__ import annotations

from collections.abc import Callable

from froog.backends.cpu import (
    attention,
    elimination,
    fourier,
    handwritten,
    products,
    quantized,
    sorting,
    triangular,
)
from froog.backends.cpu import blocking as B
from froog.backends.cpu.native import Launch, Library
from froog.backends.walker import Walker
from froog.compiler.heavy import CONVOLUTIONS, PRODUCTS, HeavyKernel, Layout
from froog.compiler.plan import Call
from froog.compiler.render import is_half
from froog.core import primitives as P
from froog.core.dtypes import DType, is_float
from froog.core.records import Op
from froog.support.strides import CHANNELS_LAST

# Two libraries, so that a program without convolutions does not wait for them to compile.
_HEADERS = ("math.h", "tile.h", "lanes.h", "eights.h")
_MATRICES = (*_HEADERS, "matmul.c")
_FILTERS = (*_HEADERS, "conv.c", "winograd.c", "winograd_weight.c", "depthwise.c")
_ROW_MAJOR = (0, 1, 2, 3)
_CONVOLUTION = Layout([CHANNELS_LAST, _ROW_MAJOR], [CHANNELS_LAST], epilogue=True)
_WINOGRAD = Layout([CHANNELS_LAST, _ROW_MAJOR, _ROW_MAJOR], [CHANNELS_LAST], epilogue=True)
_DEPTHWISE = Layout([CHANNELS_LAST, (2, 3, 0, 1)], [CHANNELS_LAST], epilogue=True)
_WEIGHTS = Layout([CHANNELS_LAST] * 2, [None])


def _tiles(
    op: Op, function: str, layout: Layout, arguments: Callable[[Call, DType], handwritten.Arguments]
) -> HeavyKernel:
    def launches(call: Call, walker: Walker) -> list[Launch]:
        dtype, files = call.outputs[0].storage.dtype, _MATRICES if op in (B.PACK, B.MATMUL) else _FILTERS
        return [handwritten.launch(call, Library(files, dtype), function, arguments(call, dtype))]

    return HeavyKernel([op], layout=layout, launches=launches)


KERNELS = (
    HeavyKernel(PRODUCTS, lambda call, _: is_half(call.dtype), products.widened),
    HeavyKernel([P.matmul], rewrite=products.rewrite_matmul),
    HeavyKernel(CONVOLUTIONS, lambda call, _: is_float(call.dtype), products.rewrite_conv),
    *attention.KERNELS,
    *quantized.KERNELS,
    *fourier.KERNELS,
    *triangular.KERNELS,
    *elimination.KERNELS,
    *sorting.KERNELS,
    # What the products become
    _tiles(B.PACK, "pack", Layout([None], [None]), B.packing),
    _tiles(B.MATMUL, "matmul", Layout([None, None], [None], epilogue=True), B.matmul),
    _tiles(B.CONV, "conv", _CONVOLUTION, B.conv),
    _tiles(B.CONV_INPUT, "conv_input", _CONVOLUTION, B.conv_input),
    _tiles(B.CONV_WEIGHT, "conv_weight", _WEIGHTS, B.conv_weight),
    _tiles(B.WINOGRAD_FILTERS, "winograd_filters", Layout([_ROW_MAJOR], [None]), B.winograd_filters),
    _tiles(B.WINOGRAD, "winograd", _WINOGRAD, B.winograd),
    _tiles(B.WINOGRAD_WEIGHT, "winograd_weight", _WEIGHTS, B.conv_weight),
    _tiles(B.DEPTHWISE, "depthwise", _DEPTHWISE, B.depthwise),
    _tiles(B.DEPTHWISE_INPUT, "depthwise_input", _DEPTHWISE, B.depthwise),
    _tiles(
        B.DEPTHWISE_WEIGHT, "depthwise_weight", Layout([CHANNELS_LAST] * 2, [(0, 3, 4, 1, 2)]), B.depthwise
    ),
)
