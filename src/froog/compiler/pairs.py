"""Complex numbers become pairs of reals, so that no later pass and no back end meets one.

Within a graph, a complex node becomes two real ones. Where a tensor has to be in one piece (as an input, an
output or a call's operand), it is a real one with a last axis of 2, which is how it lies in memory anyway.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from froog.compiler.heavy import PRODUCTS
from froog.compiler.simplify import Builder
from froog.composites.complex_parts import FORMULAS
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.dtypes import DType, complex_of, is_complex, real_of
from froog.core.records import HEAVY
from froog.core.shapes import Shape, Spec
from froog.transforms.graph import CONSTANT, COPY, INPUT, PICK, Graph, Node, constant
from froog.transforms.tracing import definition

_LARGE = 1 << 16  # cells


class Parts(NamedTuple):
    real: Node
    imag: Node


def has_complex(nodes: Sequence[Node]) -> bool:
    return any(node.dtype.kind == "c" for node in nodes)


def paired_spec(shape: Shape, dtype: DType) -> Spec:
    return ((*shape, 2), real_of(dtype)) if is_complex(dtype) else (shape, dtype)


def as_pairs(array: np.ndarray) -> np.ndarray:
    """A view."""
    return array[..., None].view(real_of(array.dtype)) if is_complex(array.dtype) else array


def as_complex(pairs: np.ndarray) -> np.ndarray:
    return pairs.view(complex_of(pairs.dtype))[..., 0]


def with_paired_ends(graph: Graph) -> Graph:
    """The graph with pairs in place of its complex inputs and outputs."""
    build, inputs, new = Builder(lambda *_: None), [], {}
    for old in graph.inputs:
        inputs.append(_paired_input(old) if is_complex(old.dtype) else old)
        new[old] = build.op(P.from_parts, *split(build, inputs[-1])) if is_complex(old.dtype) else old
    for old in graph.nodes:
        if old.op is not INPUT:
            build.nodes.append(new.setdefault(old, old.on(*(new[x] for x in old.inputs))))
    outputs, any_order = [new[node] for node in graph.outputs], graph.any_order
    for number, x in enumerate(outputs):
        if is_complex(x.dtype):
            parts = Parts(build.op(P.cast, x, dtype=real_of(x.dtype)), build.op(P.imag, x))
            outputs[number], any_order = joined(build, parts), min(any_order, number)
    return replace(graph, nodes=inputs + build.nodes, inputs=inputs, outputs=outputs, any_order=any_order)


def _paired_input(node: Node) -> Node:
    strides = (*(2 * stride for stride in node.strides or ()), 1)
    return replace(node, shape=(*node.shape, 2), dtype=real_of(node.dtype), strides=strides)


def split(build: Builder, pairs: Node) -> Parts:
    shape, rank = pairs.shape[:-1], len(pairs.shape)
    cuts = (
        {"starts": (0,) * len(shape) + (i,), "steps": (1,) * rank, "shape": (*shape, 1)} for i in range(2)
    )
    return Parts(*(build.op(P.reshape, build.op(P.slice, pairs, **cut), shape=shape) for cut in cuts))


def joined(build: Builder, parts: Parts) -> Node:
    shape = parts.real.shape
    return build.op(P.concat, *(build.op(P.reshape, x, shape=(*shape, 1)) for x in parts), axis=len(shape))


def to_pairs(graph: Graph) -> Graph:
    """The pass. The graph's own inputs and outputs are real."""
    if not has_complex(graph.nodes):
        return graph
    lowering = _Lowering()
    new: dict[Node, Any] = {node: node for node in graph.inputs}
    for old in graph.nodes:
        if old.op is not INPUT:
            new[old] = lowering.lowered(old, [new[x] for x in old.inputs])
    return replace(
        graph, nodes=graph.inputs + lowering.nodes, outputs=[new[x] for x in graph.outputs]
    ).pruned()


def _is_zero(node: Node) -> bool:
    return node.op is CONSTANT and not node.params["value"]


class _Lowering(Builder):
    def __init__(self) -> None:
        super().__init__(lambda *_: None)

    def lowered(self, old: Node, inputs: list[Any]) -> Node | Parts:
        self._line = old.line
        if old.op is PICK:
            pick = self.add(Node(PICK, tuple(inputs), *paired_spec(old.shape, old.dtype), old.params))
            return split(self, pick) if is_complex(old.dtype) else pick
        touched = [old.dtype, *(x.dtype for x in old.inputs), *(dtype for _, dtype in old.results or ())]
        if not any(map(is_complex, touched)):
            return self.add(old.on(*inputs))
        if old.op is P.multiply or old.op in PRODUCTS:
            return self.product(old, *inputs)
        if old.is_call:
            call = self.call(old, [joined(self, x) if isinstance(x, Parts) else x for x in inputs])
            return split(self, call) if old.results is None and is_complex(old.dtype) else call
        if old.op is P.divide and _is_zero(inputs[1].imag):
            return Parts(*(self.op(P.divide, part, inputs[1].real) for part in inputs[0]))
        if old.op in FORMULAS:
            return self.formula(old, [part for x in inputs for part in x])
        if old.op is P.cast:
            return self.cast(inputs[0], old.dtype)
        if old.op is P.from_parts:
            return Parts(*inputs)
        if old.op is P.imag:
            return inputs[0].imag
        if old.op is P.conj:
            real, imag = inputs[0]
            return Parts(real, imag.inputs[0] if imag.op is P.negative else self.op(P.negative, imag))
        if old.op is P.iota:
            return self.cast(self.add(replace(old, dtype=real_of(old.dtype))), old.dtype)
        return Parts(self.part(old, inputs, "real"), self.part(old, inputs, "imag"))

    def part(self, old: Node, inputs: list[Any], which: str) -> Node:
        """Of an operation that only moves or adds numbers."""
        operands = tuple(getattr(x, which) if isinstance(x, Parts) else x for x in inputs)
        if old.op is CONSTANT:
            return self.add(constant(getattr(old.params["value"], which), old.shape, real_of(old.dtype)))
        params = (
            {**old.params, "value": getattr(old.params["value"], which)} if old.op is P.pad else old.params
        )
        node = Node(old.op, operands, old.shape, real_of(old.dtype), params)
        is_sparse = old.op is P.pad and old.size > max(_LARGE, 2 * operands[0].size)
        return self.written_out(node) if is_sparse and {*params["steps"]} == {1} else self.add(node)

    def written_out(self, pad: Node) -> Node:
        """A few cells among many zeros, as in a filtered spectrum, are quicker stored than looked up."""
        x = self.op(P.reshape, pad.inputs[0], shape=(pad.inputs[0].size,))
        x = self.op(P.reshape, self.add(Node(COPY, (x,), x.shape, x.dtype)), shape=pad.inputs[0].shape)
        for axis, start in reversed([*enumerate(pad.params["starts"])]):
            before, after = (
                self.add(
                    constant(pad.params["value"], (*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
                )
                for size in (start, pad.shape[axis] - start - x.shape[axis])
            )
            x = self.op(P.concat, before, x, after, axis=axis)
        return x

    def cast(self, x: Node | Parts, dtype: DType) -> Node | Parts:
        parts = x if isinstance(x, Parts) else Parts(x, self.constant(0, x))
        real, imag = (self.op(P.cast, part, dtype=real_of(dtype)) for part in parts)
        if dtype.kind == "b":
            return self.op(P.bitwise_or, real, imag)
        return Parts(real, imag) if is_complex(dtype) else real

    def product(self, old: Node, a: Parts, b: Parts) -> Parts:
        def times(x: Node, y: Node) -> Node:
            return self.op(old.op, x, y, **old.params)

        if _is_zero(b.imag):
            return Parts(times(a.real, b.real), times(a.imag, b.real))
        if _is_zero(a.imag):
            return Parts(times(a.real, b.real), times(a.real, b.imag))
        real = self.op(P.subtract, times(a.real, b.real), times(a.imag, b.imag))
        return Parts(real, self.op(P.add, times(a.real, b.imag), times(a.imag, b.real)))

    def formula(self, old: Node, operands: list[Node]) -> Node | Parts:
        body = definition(FORMULAS[old.op], operands, {}).graph
        new = dict(zip(body.inputs, operands))
        for node in body.nodes:
            if node.op is not INPUT:
                new[node] = self.add(replace(node, inputs=tuple(new[x] for x in node.inputs), line=old.line))
        results = [new[node] for node in body.outputs]
        return Parts(*results) if is_complex(old.dtype) else results[0]

    def call(self, old: Node, operands: list[Node]) -> Node:
        op, paired = old.op, tuple(is_complex(x.dtype) for x in old.inputs)
        results = old.results and tuple(paired_spec(*spec) for spec in old.results)
        if "bodies" in old.params:
            params = {**old.params, "bodies": tuple(map(with_paired_ends, old.params["bodies"]))}
        elif op is P.host:
            function = functools.partial(on_pairs(op).reference, paired=paired, **old.params)
            params = {"function": function, "results": results}
        else:
            op, params = on_pairs(op), {**old.params, "paired": paired}
        return self.add(
            Node(op, tuple(operands), *paired_spec(old.shape, old.dtype), params, old.line, results)
        )


@functools.cache
def on_pairs(primitive: Any) -> Primitive:
    """A heavy primitive that takes and gives pairs. `paired` says which operands are."""

    def reference(*arrays: np.ndarray, paired: Sequence[bool], **params: Any) -> Any:
        result = primitive.evaluate(
            [as_complex(x) if is_pair else x for x, is_pair in zip(arrays, paired)], params
        )
        return tuple(map(as_pairs, result)) if type(result) is tuple else as_pairs(result)

    def infer(name: str, *inputs: Any, paired: Sequence[bool], **params: Any) -> Any:
        operands = [
            Node(INPUT, (), x.shape[:-1], complex_of(x.dtype)) if is_pair else x
            for x, is_pair in zip(inputs, paired)
        ]
        spec = primitive.infer(name, *operands, **params)
        return [paired_spec(*each) for each in spec] if isinstance(spec, list) else paired_spec(*spec)

    return Primitive(primitive.name, reference, infer, HEAVY, primitive.effect)
