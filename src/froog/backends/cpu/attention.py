"""Attention and its gradient, rewritten as the kernels in c/attention*.c."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

from froog.backends.cpu import handwritten, native, threads
from froog.backends.cpu.blocking import blocks
from froog.backends.cpu.handwritten import Arguments, as_stored, storage_kind
from froog.backends.cpu.native import Launch, Library
from froog.compiler.heavy import HeavyKernel, Layout, Strided
from froog.compiler.plan import Call
from froog.compiler.simplify import Builder
from froog.composites.attention import attention, attention_backward
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import HEAVY, Op
from froog.transforms.graph import Node, picks

_FORWARD, _BACKWARD = Op("tiled_attention", HEAVY), Op("tiled_attention_backward", HEAVY)
_SHARED_FILES = ("math.h", "tile.h", "lanes.h", "attention.h")
# The kernels' buffers, in the order of attention.h.
_RESULTS, _GRADIENTS = ("mixed", "peak", "log_total"), ("to_q", "to_k", "to_v")
_TENSORS = ("q", "k", "v", "mask", "offset", "length", "key", *_RESULTS, "g", *_GRADIENTS)
_QUERY_BLOCK, _KEY_BLOCK, _RUN = 64, 96, 64
_HEADS_INSIDE = (0, 2, 1, 3)  # (B, H, L, D) as the layers around attention hold it


def _accepts(call: Node, backend: Any) -> bool:
    return all(x.size for x in call.inputs)


def _parts(groups: int, most: int) -> int:
    """Into how many tasks to cut each group of heads, so that all threads get about as much to do."""
    team = threads.count()
    return 1 if groups >= 8 * team else max(1, min(team // math.gcd(team, groups), most))


def _rewrite(call: Node, build: Builder) -> Node:
    """Keys and values are read as they are stored. All else is in the type that the kernels compute in."""
    q, k, v, *rest = call.inputs
    real = dtypes.promote(q.dtype, dtypes.float32)
    q, *rest = (build.op(P.cast, x, dtype=real) if x.dtype == q.dtype else x for x in (q, *rest))
    stored = [as_stored(x, build) for x in (k, v)]
    if stored[0].dtype == stored[1].dtype:
        k, v = stored
    assert call.results is not None
    op, parts, shapes = _FORWARD, 1, [shape for shape, _ in call.results]
    if call.op is attention_backward:  # each part of the queries sums gradients of its own
        rows = q.shape[1] // k.shape[1] * q.shape[2]
        op, parts = _BACKWARD, _parts(math.prod(k.shape[:2]), blocks(rows, _QUERY_BLOCK))
        shapes[1:] = [(parts * x.shape[0], *x.shape[1:]) for x in (k, v)]
    flops = math.prod(q.shape[:3]) * k.shape[2] * (q.shape[3] + v.shape[3]) * (2 if op is _FORWARD else 5)
    params = {"given": (), "window": 0, "dropout": 0.0, **call.params, "parts": parts, "flops": flops}
    tiled = Node(op, (q, k, v, *rest), (), real, params, results=tuple((shape, real) for shape in shapes))
    results = []
    for part, (shape, dtype) in zip(map(build.add, picks(build.add(tiled))), call.results):
        if part.shape != shape:
            part = build.op(P.sum, build.op(P.reshape, part, shape=(parts, *shape)), axes=(0,))
        results.append(build.op(P.cast, build.op(P.reshape, part, shape=shape), dtype=dtype))
    return build.several(*results)


def _layout(call: Node, operands: Sequence[Strided]) -> Layout:
    wanted: list[Any] = [None] * len(operands)
    if "key" in call.params["given"]:
        wanted[-1] = (0,)
    return Layout(wanted, [_HEADS_INSIDE, None, None] if call.op is _FORWARD else [_HEADS_INSIDE] * 3)


def _launches(call: Call, walker: Any) -> list[Launch]:
    params, is_forward = call.params, call.op is _FORWARD
    names = ("q", "k", "v", *(() if is_forward else (*_RESULTS, "g")), *params["given"])
    views = dict(zip((*names, *(_RESULTS if is_forward else _GRADIENTS)), call.inputs + call.outputs))
    (batches, heads, queries, _), (_, key_heads, keys, _) = views["q"].shape, views["k"].shape
    real, groups, rows = views["q"].storage.dtype, batches * key_heads, heads // key_heads * queries
    lanes = native.tile_shape(real)[0]
    depth, width = (blocks(views[name].shape[3], lanes) * lanes for name in "kv")

    def launch(file: str, function: str, tasks: int, cells: int, parts: int = 1) -> Launch:
        sizes = [
            batches,
            key_heads,
            heads // key_heads,
            queries,
            keys,
            views["k"].shape[3],
            views["v"].shape[3],
        ]
        mask = 0 if "mask" not in views else 1 if views["mask"].storage.dtype == dtypes.boolean else 2
        sizes += [storage_kind(views["k"].storage.dtype), mask, "offset" in views, "length" in views]
        kept = 1 - params["dropout"]
        sizes += [params["causal"], params["window"], parts, "key" in views, math.ceil(kept * 2**24)]
        sizes += struct.unpack("2q", struct.pack("2d", params["scale"], kept and 1 / kept))
        for view in map(views.get, _TENSORS):  # an axis of size 1 is broadcast
            steps = [step * (size > 1) for size, step in zip(view.shape, view.strides)] if view else []
            sizes += steps + [0] * (4 - len(steps))
        arguments = Arguments(sizes, tasks, cells, extra_work=8 * groups * keys * (depth + width))
        made = handwritten.launch(call, Library((*_SHARED_FILES, file), real), function, arguments)
        made.buffers = [(x.storage, x.offset) if x else (None, 0) for x in map(views.get, _TENSORS)]
        return made

    # A short sentence is no reason to compile another kernel.
    has_few = rows <= max(4, lanes // 2) and (queries == 1 or keys > _RUN)
    if is_forward and has_few and not params["dropout"]:
        parts = _parts(groups, blocks(keys, _RUN))
        cells = rows * (depth + 2 * _RUN) + _RUN * max(depth, width)
        mix = launch("attention_few.c", "attention_few", groups * parts, cells, parts)
        join = launch("attention_few.c", "attention_join", groups, width, parts)
        mix.shared, join.grain = groups * parts * rows * (width + lanes) * real.itemsize, 64
        return [mix, join]
    walk = _QUERY_BLOCK * max(_KEY_BLOCK, depth, width) + _KEY_BLOCK * (depth + width + 2 * _QUERY_BLOCK)
    if is_forward:
        cells = walk + _QUERY_BLOCK * (depth + width)
        return [launch("attention.c", "attention", groups * blocks(rows, _QUERY_BLOCK), cells)]
    cells = walk + _QUERY_BLOCK * (3 * depth + 2 * width + _KEY_BLOCK) + (keys + 1) * (depth + width)
    return [launch("attention.c", "attention_backward", groups * params["parts"], cells, params["parts"])]


KERNELS = (
    HeavyKernel([attention, attention_backward], _accepts, _rewrite),
    HeavyKernel([_FORWARD, _BACKWARD], layout=_layout, launches=_launches),
)
