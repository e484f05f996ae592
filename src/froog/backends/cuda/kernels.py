"""CUDA's table of heavy kernels: NVIDIA's libraries where they are faster, and then what every GPU has."""

from __future__ import annotations

from froog.backends.cuda import attention, fourier, products, solvers
from froog.backends.cuda.dnn import DNN_ATTENTION, DNN_BACKWARD
from froog.backends.gpu import rewrites
from froog.backends.gpu.attention import calls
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
    HeavyKernel(CONVOLUTIONS, products.needs_float32, rewrites.widened),
    HeavyKernel(
        CONVOLUTIONS,
        products.suits_dnn,
        products.rewrite_convolution,
        Layout([CHANNELS_LAST] * 2, [CHANNELS_LAST]),
        products.dnn_launches,
    ),
    HeavyKernel([A.attention, A.attention_backward], attention.suits_dnn, attention.for_dnn),
    HeavyKernel(
        [DNN_ATTENTION, DNN_BACKWARD], layout=attention.dnn_layout, launches=attention.launches_of_dnn
    ),
    HeavyKernel([calls.FORWARD, calls.BACKWARD], layout=calls.layout, launches=attention.launches_of_tiles),
    *solvers.KERNELS,
    *fourier.KERNELS,
    *PORTABLE,
)
