"""ONNX's own attention. Its rarer options are left to its definition."""

from __future__ import annotations

from typing import Any

import froog
from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.nn import functional as F
from froog.onnx.operators.table import operator


def _heads_first(x: Tensor, heads: int) -> Tensor:
    return x if x.ndim == 4 else froog.swapaxes(x.reshape(*x.shape[:2], heads, x.shape[2] // heads), 1, 2)


@operator("Attention", 23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    outputs: int,
) -> Any:
    windowed = max(left_window_size, right_window_size) >= 0
    if outputs > 3 or softcap or windowed or lengths is not None or is_causal and past_k is not None:
        return NotImplemented
    flat = q.ndim == 3
    q, k, v = _heads_first(q, q_num_heads), _heads_first(k, kv_num_heads), _heads_first(v, kv_num_heads)
    if past_k is not None and past_v is not None:
        k, v = froog.concat([past_k, k], 2), froog.concat([past_v, v], 2)
    if mask is not None and (mask.shape[-1:] != k.shape[2:3] or dtypes.category(mask.dtype) == 1):
        return NotImplemented
    y = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )
    return froog.flatten(froog.swapaxes(y, 1, 2), 2) if flat else y, k, v
