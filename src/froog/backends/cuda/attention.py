"""Which attention goes to cuDNN, and how it wants its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from froog.backends.cuda.operations import CudaWalker
from froog.backends.cuda.products import dnn_launches
from froog.compiler.heavy import Layout, Strided
from froog.compiler.plan import Call, View
from froog.compiler.render import is_half
from froog.composites.attention import attention
from froog.core.records import HEAVY, Op
from froog.core.shapes import Shape
from froog.transforms.graph import Node

# `attention_backward`, with its three results side by side in one, (B, L, 3 * H * D); see fusions.py
PACKED_BACKWARD = Op("packed_attention_backward", HEAVY)
_HEADS_INSIDE = (0, 2, 1, 3)  # (B, H, L, D) as the layers around attention hold it


def suits_dnn(call: Node, backend: Any) -> bool:
    if len(call.inputs) > 2 or backend.gpu.architecture < 80 or not is_half(call.inputs[0].dtype):
        return False
    q, k, v = (x.shape for x in call.inputs[:3])
    return 0 < q[0] * q[1] < 65536 and min(q[2], k[2]) >= 16 and q[3] == v[3] and q[3] in range(16, 129, 8)


def layout(call: Node, operands: Sequence[Strided]) -> Layout:
    orders = [None if view and _has_whole_rows(view[0]) else _HEADS_INSIDE for view in operands[:3]]
    if call.op is attention:
        return Layout(orders, [_HEADS_INSIDE, None])
    results = [None] if call.op is PACKED_BACKWARD else [_HEADS_INSIDE] * 3
    return Layout([*orders, _HEADS_INSIDE, (0, 1, 2, 3), _HEADS_INSIDE], results)


def _has_whole_rows(strides: Shape) -> bool:
    return strides[3] == 1 and all(stride > 0 and stride % 8 == 0 for stride in strides[:3])


def launches(call: Call, walker: CudaWalker) -> list[Any]:
    return dnn_launches(_unpacked(call) if call.op is PACKED_BACKWARD else call, walker)


def _unpacked(call: Call) -> Call:
    """The call with a view for each gradient."""
    (whole,), shape = call.outputs, call.inputs[0].shape
    strides = (whole.shape[1] * whole.shape[2], shape[3], whole.shape[2], 1)
    starts = range(0, whole.shape[2], shape[1] * shape[3])
    return replace(call, outputs=[View(whole.storage, shape, strides, start) for start in starts])
