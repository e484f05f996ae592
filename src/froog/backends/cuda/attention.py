"""Which attention goes to cuDNN, and which to our own tiles on tensor cores.

cuDNN takes what needs no tensor besides q, k and v. It skips no block of a mask, draws its dropout in its own
way, and reads keys beyond a length.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from froog.backends.cuda import tensor_cores
from froog.backends.cuda.dialect import ALIGNMENT
from froog.backends.cuda.dnn import DNN_ATTENTION, DNN_BACKWARD
from froog.backends.cuda.operations import CudaWalker
from froog.backends.cuda.products import dnn_launches
from froog.backends.gpu.attention import calls, kernels
from froog.backends.gpu.attention.calls import HEADS_INSIDE
from froog.compiler.heavy import Layout, Strided
from froog.compiler.plan import Call, View
from froog.compiler.render import is_half
from froog.compiler.simplify import Builder
from froog.composites.attention import attention
from froog.core import primitives as P
from froog.transforms.graph import Node, picks


def suits_dnn(call: Node, backend: Any) -> bool:
    if backend.steady:  # cuDNN compiles for each size
        return False
    if call.params.get("given") or backend.gpu.architecture < 80 or not is_half(call.inputs[0].dtype):
        return False
    q, k, v = (x.shape for x in call.inputs[:3])
    if call.params.get("window") and not (call.params.get("causal") and call.params["window"] < q[2] == k[2]):
        return False
    return 0 < q[0] * q[1] < 65536 and min(q[2], k[2]) >= 16 and q[3] == v[3] and q[3] in range(16, 129, 8)


def for_dnn(call: Node, build: Builder) -> Node:
    """cuDNN keeps a row's peak and log-total as their sum."""
    assert call.results is not None
    params = {name: call.params.get(name, 0) for name in ("scale", "causal", "window")}
    if call.op is attention:
        fused = build.add(replace(call, op=DNN_ATTENTION, params=params, results=call.results[:2]))
        mixed, shift = map(build.add, picks(fused))
        return build.several(mixed, shift, build.constant(0, shift))
    q, k, v, mixed, peak, log_total, g = call.inputs
    shift = peak if log_total is build.constant(0, peak) else build.op(P.add, peak, log_total)
    return build.add(replace(call, op=DNN_BACKWARD, inputs=(q, k, v, mixed, g, shift), params=params))


def dnn_layout(call: Node, operands: Sequence[Strided]) -> Layout:
    orders = [None if _suits_dnn(view) else HEADS_INSIDE for view in operands[:3]]
    if call.op is DNN_ATTENTION:
        return Layout(orders, [HEADS_INSIDE, None])
    return Layout([*orders, HEADS_INSIDE, HEADS_INSIDE, (0, 1, 2, 3)], calls.result_orders(call, False))


def _suits_dnn(view: Strided) -> bool:
    return view is not None and calls.has_whole_rows(view) and min(view[0]) > 0


def launches_of_dnn(call: Call, walker: CudaWalker) -> list[Any]:
    return dnn_launches(_unpacked(call), walker)


def launches_of_tiles(call: Call, walker: CudaWalker) -> list[Any]:
    call, gpu = _unpacked(call), walker.backend.gpu
    matrices = call.inputs[: 3 if call.op is calls.FORWARD else 4]
    has_room = tensor_cores.shared_bytes([view.shape[3] for view in matrices[1:3]]) <= gpu.shared_bytes
    if gpu.architecture >= 80 and has_room and all(map(_suits_tensor_cores, matrices)):
        return kernels.launches(call, walker, tensor_cores.TensorCoreTiles)
    return kernels.launches(call, walker)


def _suits_tensor_cores(view: View) -> bool:
    moves = [stride for size, stride in zip(view.shape[:3], view.strides) if size > 1]
    is_aligned = all(2 * cells % ALIGNMENT == 0 for cells in (*moves, view.offset, view.shape[3]))
    return is_half(view.storage.dtype) and is_aligned and view.strides[3] == 1


def _unpacked(call: Call) -> Call:
    """If the three gradients lie side by side in one result (see fusions.py), a view for each."""
    if len(call.outputs) > 1:
        return call
    (whole,), views, start = call.outputs, [], 0
    for _, heads, length, width in (view.shape for view in call.inputs[:3]):
        strides = (length * whole.shape[-1], width, whole.shape[-1], 1)
        views.append(View(whole.storage, (call.inputs[0].shape[0], heads, length, width), strides, start))
        start += heads * width
    return replace(call, outputs=views)
