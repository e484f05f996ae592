"""ONNX's nodes as plain steps, which are quick to make and to compare, and the builder that rules write with.

Every size that a rule writes is a constant input, never an attribute, so that `dynamic` can replace it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from froog.core import dtypes
from froog.core.dtypes import DType
from froog.core.records import Op
from froog.core.shapes import Shape
from froog.transforms.graph import Graph, Node

CONSTANT, WEIGHT = "Constant", "Weight"  # both become initializers
FAR = 2**63 - 1  # beyond the end of any axis or loop


@dataclass(eq=False, slots=True)
class Value:
    dtype: DType
    shape: tuple[Any, ...] | None = None  # known for those that stand for a node
    maker: Step | None = None


@dataclass(eq=False, slots=True)
class Step:
    op: str
    inputs: list[Value]
    outputs: list[Value]
    attributes: dict[str, Any]
    line: str = ""

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.attributes.values() if isinstance(value, Block)]


@dataclass(eq=False)
class Block:
    """A graph, or the body of a loop or a branch. A body may read the values around it."""

    inputs: list[Value]
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            for block in step.blocks:
                yield from block.walk()
            yield step

    def prune(self, live: set[Value]) -> None:
        """Drop the steps that no output needs, and add to `live` all that the others read."""
        live.update(self.outputs)
        kept = []
        for step in reversed(self.steps):
            if not live.isdisjoint(step.outputs):
                kept.append(step)
                live.update(step.inputs)
                for block in step.blocks:
                    block.prune(live)
        self.steps = kept[::-1]


def carrier(dtype: DType) -> DType:
    """A type that holds the values of `dtype`, and for which runtimes have nearly all kernels."""
    if dtypes.is_float(dtype):
        return dtypes.float32 if dtype.name == "bfloat16" else dtype
    return dtypes.int32 if dtype.itemsize < 4 or dtype == dtypes.int32 else dtypes.int64


class Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.line = ""
        self.values: dict[Node, Any] = {}  # a Value, or a list of them for a node with several results

    def __getitem__(self, node: Node) -> Any:
        return self.values[node]

    def graph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Write the steps of a graph on these inputs."""
        raise NotImplementedError

    def several(self, op: str, inputs: Sequence[Any], results: Sequence[DType], **attributes: Any) -> Any:
        """A list or a tuple among the `inputs` stands for a vector of int64."""
        values = [x if isinstance(x, Value) else self.constant(x, dtypes.int64) for x in inputs]
        step = Step(op, values, [], attributes, self.line)
        step.outputs = [Value(dtype, maker=step) for dtype in results]
        self.steps.append(step)
        return step.outputs

    def __call__(self, op: str, *inputs: Any, dtype: DType | None = None, **attributes: Any) -> Value:
        """A step with one result, by default of its first input's type."""
        return self.several(op, inputs, [inputs[0].dtype if dtype is None else dtype], **attributes)[0]

    def constant(self, value: Any, dtype: DType) -> Value:
        return self(CONSTANT, dtype=dtype, value=np.asarray(value).astype(dtype, copy=False))

    def sizes(self, numbers: Shape, role: str) -> Value:
        """A constant whose `role`, "shape" or "starts", helps `dynamic` to replace it."""
        return self(CONSTANT, dtype=dtypes.int64, value=np.array(numbers, np.int64), role=role)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self("Cast", x, dtype=dtype, to=dtype)

    def carried(self, x: Value) -> Value:
        return self.cast(x, carrier(x.dtype))

    def reshape(self, x: Value, shape: Shape) -> Value:
        while x.maker and x.maker.op == "Reshape":
            x = x.maker.inputs[0]
        return x if x.shape == shape else self("Reshape", x, self.sizes(shape, "shape"), allowzero=1)

    def expand(self, x: Value, shape: Shape) -> Value:
        wide = self.carried(x) if x.dtype.name == "bfloat16" else x
        return self.cast(self("Expand", wide, shape), x.dtype)

    def count(self, length: int) -> Value:
        """0, 1, 2... as int64."""
        return self("Range", 0, length, 1, dtype=dtypes.int64)

    def where(self, mask: Value, a: Value, b: Value) -> Value:
        return self.cast(
            self("Where", mask, self.carried(a), self.carried(b), dtype=carrier(a.dtype)), a.dtype
        )


# (builder, node, *its inputs' values, **its params) gives a value, or None to leave the node to others.
Rule = Callable[..., Any]
RULES: dict[Op, list[Rule]] = {}


def rule(*ops: Op) -> Callable[[Rule], Rule]:
    """Rules for one operation are tried in the order in which they stand."""

    def register(function: Rule) -> Rule:
        for op in ops:
            RULES.setdefault(op, []).append(function)
        return function

    return register
