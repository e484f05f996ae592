"""CUDA's table of heavy kernels: NVIDIA's libraries where they are faster, and then what every GPU has."""

from __future__ import annotations

from froog.backends.cuda import attention, products
from froog.backends.gpu.kernels import KERNELS as PORTABLE
from froog.compiler.heavy import CONVOLUTIONS, HeavyKernel, Layout
from froog.composites import attention as A
from froog.core import primitives as P
from froog.support.strides import CHANNELS_LAST

KERNELS = (
    HeavyKernel(
        [P.matmul], products.suits_blas, products.padded_product, products.blas_layout, products.blas_launches
    ),
    HeavyKernel([products.BIASED_MATMUL], layout=products.blas_layout, launches=products.blas_launches),
    HeavyKernel(
        CONVOLUTIONS,
        products.suits_dnn,
        products.rewrite_convolution,
        Layout([CHANNELS_LAST] * 2, [CHANNELS_LAST]),
        products.dnn_launches,
    ),
    HeavyKernel(
        [A.attention, A.attention_backward, attention.PACKED_BACKWARD],
        attention.suits_dnn,
        layout=attention.layout,
        launches=attention.launches,
    ),
    *PORTABLE,
)
