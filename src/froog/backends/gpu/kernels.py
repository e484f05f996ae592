"""The table of heavy kernels that every GPU has. A back end may put entries of its own before these."""

from __future__ import annotations

from froog.backends.gpu import depthwise, matrix_vector, products, rewrites, sorting
from froog.backends.gpu.attention import calls as attention_calls
from froog.backends.gpu.attention import kernels as attention_kernels
from froog.compiler.heavy import CONVOLUTIONS, PRODUCTS, HeavyKernel, Layout
from froog.composites.attention import attention, attention_backward
from froog.core import primitives as P
from froog.core.dtypes import is_float

KERNELS: tuple[HeavyKernel, ...] = (
    *matrix_vector.KERNELS,
    HeavyKernel([P.argsort], layout=sorting.layout, launches=sorting.launches),
    HeavyKernel(
        PRODUCTS, lambda call, _: not is_float(call.dtype) and call.dtype.itemsize < 4, rewrites.widened
    ),
    HeavyKernel([P.matmul], lambda call, _: 1 in call.shape[-2:], rewrites.matrix_by_vector),
    HeavyKernel([P.matmul], layout=Layout([None, None], [None], epilogue=True), launches=products.launches),
    HeavyKernel([P.conv], lambda call, _: rewrites.is_one_pixel(call), rewrites.one_pixel),
    HeavyKernel([P.conv_weight], depthwise.accepts, rewrites.depthwise_weight),
    HeavyKernel(
        [P.conv, P.conv_input], depthwise.accepts, layout=depthwise.layout, launches=depthwise.launches
    ),
    HeavyKernel(CONVOLUTIONS, layout=products.convolution_layout, launches=products.launches),
    HeavyKernel([attention, attention_backward], attention_calls.accepts, attention_calls.rewrite),
    HeavyKernel(
        [attention_calls.FORWARD, attention_calls.BACKWARD],
        layout=attention_calls.layout,
        launches=attention_kernels.launches,
    ),
)
