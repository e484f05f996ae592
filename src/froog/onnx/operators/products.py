"""Matrix products and determinants."""

from __future__ import annotations

import froog
from froog.core.tensor import Tensor
from froog.functions.arguments import wide
from froog.nn import functional as F
from froog.onnx.operators.table import operator
from froog.onnx.values import Quantized, Value, as_tensor


@operator("MatMul")
def matmul(a: Tensor, b: Value) -> Tensor:
    if isinstance(b, Quantized) and b.is_transposed:
        return F.linear(a, b.weight)
    return a @ as_tensor(b, a.device)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Value,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    dtype = y.dtype
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return y.astype(dtype)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return froog.einsum(equation.replace(" ", ""), *operands)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    return froog.linalg.det(wide(x)).astype(x.dtype)
