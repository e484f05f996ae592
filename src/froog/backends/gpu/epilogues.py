"""What becomes of a cell that a product has computed: it is stored, or feeds the call's epilogue."""

from __future__ import annotations

import math
from dataclasses import replace

from froog.backends.gpu.writer import GpuWriter
from froog.compiler import index as ix
from froog.compiler.index import Index
from froog.compiler.plan import Call, Expr, Kernel, Storage, Store


def deliver(w: GpuWriter, call: Call, position: str, *values: str) -> None:
    """`values` are the cells at `position` in the memory of each of the call's results."""
    if call.epilogue is None:
        for view, value in zip(call.outputs, values):
            w.put(view.storage, position, w.dialect.rounded(value, view.storage.dtype))
        return
    w.adopt(call.epilogue)
    w.place(w.let(position), list(w.loops))
    for expr in call.epilogue.expressions():
        if expr.op == "result":
            w.define(expr, w.dialect.rounded(values[expr.value], expr.dtype))
    w.store(call.epilogue.stores)


def summed(call: Call, partials: Storage) -> Kernel:
    """The kernel that adds up several partial results of `call`, one after another in `partials`."""
    size, dtype = math.prod(call.outputs[0].shape), call.outputs[0].storage.dtype
    part = Expr("load", partials.dtype, value=partials, index=ix.position(partials.size), serial=-3)
    total = Expr("reduce", part.dtype, (part,), "sum", serial=-2, needs=(part,), stage=1)
    if dtype != total.dtype:
        total = Expr("cast", dtype, (total,), serial=-1, needs=(total,), stage=1)
    stores = [Store(call.outputs[0].storage, ix.position(size), total, per_row=True)]
    if call.epilogue:
        new: dict[Expr, Expr] = {}
        for expr in call.epilogue.expressions():
            args, needs = (tuple(new[x] for x in exprs) for exprs in (expr.args, expr.needs))
            index = expr.index and _with_values(expr.index, new)
            stage = max((x.stage for x in needs), default=0)
            rebuilt = replace(expr, args=args, needs=needs, index=index, stage=stage)
            new[expr] = total if expr.op == "result" else rebuilt
        stores = [
            Store(store.storage, _with_values(store.index, new), new[store.value], per_row=True)
            for store in call.epilogue.stores
        ]
    return Kernel(partials.size, "reduce", (ix.digit(size, partials.size // size),), stores)


def _with_values(index: Index, new: dict[Expr, Expr]) -> Index:
    terms = []
    for atom, weight in index.terms:
        if atom.kind != "digit":
            atom = atom._replace(of=new[atom.of] if atom.kind == "value" else _with_values(atom.of, new))
        terms.append((atom, weight))
    return Index(index.offset, tuple(terms))
