"""A heavy kernel is one that is written by hand. Each back end lists its own in one table of these."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from froog.compiler.plan import Call
from froog.compiler.simplify import Builder, Rewrite
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import Op
from froog.core.shapes import Shape
from froog.support import strides as S
from froog.transforms.graph import Node, picks

Strided = tuple[Shape, int] | None  # an operand's strides and offset, if it has any

CONVOLUTIONS = (P.conv, P.conv_input, P.conv_weight)
PRODUCTS = (P.matmul, *CONVOLUTIONS)


@dataclass(frozen=True)
class Layout:
    """How a call wants its tensors in memory. The compiler copies an operand that is not so already."""

    operands: Sequence[S.Order | None]  # without gaps in this order, or None for any strides
    results: Sequence[S.Order | None]  # always without gaps; None is row-major
    epilogue: bool = False  # whether cellwise work may be fused onto its results, of one shape
    kernel: Any = None  # the entry that wants it; the back end fills this in

    def strides(self, number: int, shape: Shape) -> Shape:
        return S.dense(shape, self.results[number])


def row_major(call: Node, operands: Sequence[Strided]) -> Layout:
    results = 1 if call.results is None else len(call.results)
    return Layout([tuple(range(len(x.shape))) for x in call.inputs], [None] * results)


@dataclass(frozen=True)
class HeavyKernel:
    """One entry of a table. A call goes to the first that has its operation and accepts it."""

    ops: Collection[Op]  # heavy primitives, composites, or the operations that a `rewrite` makes
    # (call, back end). Several passes ask, so it may look at shapes, dtypes and params only.
    accepts: Callable[[Node, Any], bool] = lambda call, backend: True
    # Other nodes to stand for the call, or None to keep it. The calls among them come back to the table.
    rewrite: Rewrite = lambda call, build: None
    layout: Layout | Callable[[Node, Sequence[Strided]], Layout] = row_major
    # (call, walker). An entry that rewrites every call needs none.
    launches: Callable[[Call, Any], list[Any]] | None = None
    # Whether the call could take the matrices of others with the same input too; see siblings.py.
    takes_several: Callable[[Node], bool] = lambda call: False
    takes_pairs: bool = False  # and also two matrices of one shape, with a result for each


def on_host(call: Node, build: Builder) -> Node:
    """A primitive that no entry serves, as a call of its NumPy reference."""
    primitive, several = call.op, call.results is not None
    assert isinstance(primitive, Primitive)

    def reference(*arrays: Any) -> Any:
        result = primitive.evaluate(arrays, call.params)
        return result if several else [result]

    def fill(inputs: list[Any], outputs: list[Any]) -> None:
        for output, result in zip(outputs, reference(*inputs)):
            output[...] = result

    reference.fill = fill  # type: ignore[attr-defined]  # it keeps no input, so the CPU need not copy them
    results = call.results or ((call.shape, call.dtype),)
    params = {"function": reference, "results": results}
    host = build.add(Node(P.host, call.inputs, (), call.dtype, params, results=results))
    return host if several else build.add(picks(host)[0])


def convolution_shapes(call: Node) -> tuple[Shape, Shape, Shape]:
    """The shapes of the forward convolution's input, weights and result."""
    a, b, own = call.inputs[0].shape, call.inputs[1].shape, call.shape
    if call.op is P.conv:
        return a, b, own
    return (own, b, a) if call.op is P.conv_input else (a, own, b)
