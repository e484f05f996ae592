"""The calls that stand for attention's two composites, and what the graph computes for them beforehand.

FORWARD takes q, k and v. BACKWARD takes those, the result's gradient, and a few numbers for each query: what
to subtract from its scores, and last the mean of its weights' gradients. Then come the mask, if `masked`, and
the int32 tensors that `pieces` names, joined into one because a kernel on a Mac can see only eight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from froog.backends.gpu.reductions import wide
from froog.compiler.heavy import Layout, Strided
from froog.compiler.simplify import Builder
from froog.composites.attention import attention
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import HEAVY, Op
from froog.transforms.graph import Node

FORWARD, BACKWARD = Op("tiled_attention", HEAVY), Op("tiled_attention_backward", HEAVY)
HEADS_INSIDE = (0, 2, 1, 3)  # (B, H, L, D) as the layers around attention hold it
BLOCK = 64  # queries and keys in one block of the mask's summary
SEEN, CHANGED = 1, 2  # its bits: whether the mask lets any score through, and whether it alters any

_FEWEST_KEYS = 32  # below this, tiles would be mostly empty, and the scores are small
_WIDEST = 1024  # a thread holds a sixteenth of four rows of the result


def accepts(call: Node, backend: Any) -> bool:
    q, k, v = call.inputs[:3]
    has_enough = k.shape[2] >= _FEWEST_KEYS or backend.steady
    return q.size > 0 and v.size > 0 and has_enough and max(q.shape[3], v.shape[3]) <= _WIDEST


def rewrite(call: Node, build: Builder) -> Node:
    given, (q, k, v) = call.params.get("given", ()), call.inputs[:3]
    extras = dict(zip(given, call.inputs[len(call.inputs) - len(given) :]))
    mask, inputs = extras.get("mask"), [q, k, v]
    if call.op is not attention:
        mixed, peak, log_total, g = call.inputs[3:7]
        is_added = mask is not None and mask.dtype != dtypes.boolean
        shifts = [peak, log_total] if is_added else [build.op(P.add, peak, log_total)]
        products = build.op(P.multiply, *(build.op(P.cast, x, dtype=wide(x.dtype)) for x in (g, mixed)))
        inputs += [g, build.op(P.concat, *shifts, build.op(P.sum, products, axes=(3,)), axis=3)]

    pieces = {name: extras[name] for name in ("offset", "length") if name in extras}
    if "key" in extras:
        pieces["seeds"] = _seeds(build, extras["key"], q)
    if mask is not None:
        inputs.append(mask)
        pieces["summary"] = _summary(build, mask, q, k)
    if pieces:
        inputs.append(
            build.op(P.concat, *(build.op(P.reshape, x, shape=(x.size,)) for x in pieces.values()), axis=0)
        )
    params = {"causal": False, "window": 0, "dropout": 0.0, **call.params, "masked": mask is not None}
    params.pop("given", None)
    params["pieces"] = tuple((name, x.shape) for name, x in pieces.items())
    op = FORWARD if call.op is attention else BACKWARD
    return build.add(Node(op, tuple(inputs), (), call.dtype, params, results=call.results))


def _seeds(build: Builder, key: Node, q: Node) -> Node:
    """Dropout's draw for each query."""
    shape = (*q.shape[:3], 1)
    rows = build.op(P.reshape, build.add(Node(P.iota, (), (math.prod(shape),), dtypes.uint32)), shape=shape)
    words = (build.op(P.slice, key, starts=(at,), steps=(1,), shape=(1,)) for at in range(2))
    seeds = build.op(P.random_bits, *(build.op(P.broadcast, word, shape=shape) for word in words), rows)
    return build.op(P.cast, seeds, dtype=dtypes.int32)


def _summary(build: Builder, mask: Node, q: Node, k: Node) -> Node:
    """SEEN and CHANGED for each block. Layers that share a mask share this too."""
    (batch, heads, length, keys), share = mask.shape, q.shape[1] // k.shape[1]
    if heads > 1 or length > 1:  # into the order of `Rows`
        within = share if heads > 1 else 1
        heads //= within
        mask = build.op(P.reshape, mask, shape=(batch, heads, within, length, keys))
        mask = build.op(P.permute, mask, axes=(0, 1, 3, 2, 4))
        mask = build.op(P.broadcast, mask, shape=(batch, heads, q.shape[2], share, keys))
        mask = build.op(P.reshape, mask, shape=(batch, heads, q.shape[2] * share, keys))
    high, broad = (min(size, BLOCK) for size in mask.shape[2:])
    down, across = (-(-size // BLOCK) for size in mask.shape[2:])
    if build.generic:  # always several blocks, and padding, so that one kernel serves all lengths
        high, broad = (BLOCK if size > 1 else 1 for size in mask.shape[2:])
        down, across = (size // BLOCK + 2 if size > 1 else 1 for size in mask.shape[2:])
    padded = (batch, heads, down * high, across * broad)

    def bit(value: int, unless: float) -> Node:
        is_so = build.op(P.equal, mask, build.constant(unless, mask))
        like = build.op(P.cast, is_so, dtype=dtypes.int32)
        bits = build.op(P.where, is_so, build.constant(0, like), build.constant(value, like))
        bits = build.op(P.pad, bits, starts=(0,) * 4, steps=(1,) * 4, shape=padded, value=0)
        bits = build.op(P.reshape, bits, shape=(batch, heads, down, high, across, broad))
        return build.op(P.reshape, build.op(P.max, bits, axes=(3, 5)), shape=(batch, heads, down, across))

    hides, keeps = (False, True) if mask.dtype == dtypes.boolean else (-math.inf, 0)
    return build.op(P.add, bit(SEEN, unless=hides), bit(CHANGED, unless=keeps))


def layout(call: Node, operands: Sequence[Strided]) -> Layout:
    matrices = 3 if call.op is FORWARD else 4
    orders: list[Any] = [None if has_whole_rows(view) else HEADS_INSIDE for view in operands[:matrices]]
    orders += [None] * (len(operands) - matrices)
    if call.params["pieces"]:
        orders[-1] = (0,)
    return Layout(orders, result_orders(call, call.op is FORWARD))


def result_orders(call: Node, forward: bool) -> list[Any]:
    if call.results is None:  # the three gradients in one; see cuda/fusions.py
        return [None]
    return [HEADS_INSIDE, None, None] if forward else [HEADS_INSIDE] * 3


def has_whole_rows(view: Strided) -> bool:
    """Whether each row can be read eight cells at a time."""
    return view is not None and view[0][3] == 1 and all(stride % 8 == 0 for stride in view[0][:3])
