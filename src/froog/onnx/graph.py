"""ONNX's messages as plain nodes, in an order that can run.

Every value gets a name of its own across subgraphs and functions, so one table of values serves them all.
The model's own functions are inlined, and `Constant` nodes join the initializers.
"""

from __future__ import annotations

import graphlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from froog.onnx.reading import read_tensor
from froog.onnx.values import Array

MOST_NODES, DEEPEST = 500_000, 48

Scope = MutableMapping[str, str]  # from the file's names to ours


@dataclass(eq=False)
class Node:
    op: str  # after its domain, unless that is ONNX's main one
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int
    name: str
    raw_attributes: list[onnx.AttributeProto] = field(default_factory=list)
    spelled_out: Graph | None = None  # the nodes that a fused one stands for
    definitions: dict[Any, Any] = field(default_factory=dict)  # ONNX's, by the types of the inputs

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @cached_property
    def reads(self) -> list[str]:
        """The inputs, and all that subgraphs take from around them."""
        inner = [*self.subgraphs, *([self.spelled_out] if self.spelled_out else [])]
        return [*filter(None, self.inputs), *(name for graph in inner for name in graph.captures)]


@dataclass(eq=False)
class Graph:
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]

    @cached_property
    def captures(self) -> list[str]:
        """The names that it reads but does not define: constants, and values of enclosing graphs."""
        own = {"", *self.inputs, *(name for node in self.nodes for name in node.outputs)}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]

    @cached_property
    def last_reads(self) -> dict[Node, list[str]]:
        """The values that can be dropped after each node."""
        last = {name: node for node in self.nodes for name in node.reads}
        dropped: dict[Node, list[str]] = {node: [] for node in self.nodes}
        for name in last.keys() - self.outputs:
            dropped[last[name]].append(name)
        return dropped

    def walk(self) -> Iterator[Node]:
        """All nodes, with those of a subgraph before the node that holds it."""
        for node in self.nodes:
            for graph in node.subgraphs:
                yield from graph.walk()
            yield node


@dataclass
class _Place:
    """Where in the file the parser is."""

    opsets: dict[str, int]
    attributes: Mapping[str, onnx.AttributeProto]  # of the call, inside a function
    depth: int = 0


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Parser:
    def __init__(self, path: Path | None = None, functions: Sequence[onnx.FunctionProto] = ()) -> None:
        self.path = path
        self.functions = {(each.domain, each.name, each.overload): each for each in functions}
        self.constants: dict[str, Array] = {}
        self.initializers: set[str] = set()
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._nodes = 0

    def model(self, proto: onnx.ModelProto) -> Graph:
        return self._graph(proto.graph, {}, _Place(opsets_of(proto), {}))

    def definition(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> Graph:
        """One call of a function, as a graph."""
        scope: Scope = {}
        inputs = [self._define(name, scope) for name in call.input]
        opsets = {"": onnx.defs.onnx_opset_version()}  # definitions in other domains do not say
        nodes = self._inline(function, call, scope, _Place(opsets, {}))
        return Graph(nodes, inputs, [scope.get(name, "") for name in call.output])

    def _define(self, name: str, scope: Scope) -> str:
        if not name:
            return ""
        unique = name
        while unique in self._taken:
            self._repeats[name] += 1
            unique = f"{name}_{self._repeats[name]}"
        self._taken.add(unique)
        scope[name] = unique
        return unique

    def _look_up(self, name: str, scope: Scope) -> str:
        if name and name not in scope:
            raise ValueError(f"the value {name!r} is used, but nothing defines it")
        return scope[name] if name else ""

    def _graph(self, proto: onnx.GraphProto, outer: Scope, place: _Place) -> Graph:
        scope: Scope = ChainMap({}, outer)
        stored = {each.name: each for each in proto.initializer}
        stored |= {each.values.name: each for each in proto.sparse_initializer}
        inputs = [self._define(each.name, scope) for each in proto.input if each.name not in stored]
        for name, tensor in stored.items():
            self.initializers.add(unique := self._define(name, scope))
            self.constants[unique] = read_tensor(tensor, self.path)
        nodes = self._block(proto.node, scope, place)
        return Graph(nodes, inputs, [self._look_up(each.name, scope) for each in proto.output])

    def _block(self, protos: Sequence[onnx.NodeProto], scope: Scope, place: _Place) -> list[Node]:
        self._nodes += len(protos)
        if self._nodes > MOST_NODES:
            raise ValueError(f"with its functions written out, it has more than {MOST_NODES:,} nodes")
        if place.depth > DEEPEST:
            raise ValueError(f"a function calls itself, or functions and subgraphs nest over {DEEPEST} deep")
        return [node for proto in _in_order(protos) for node in self._node(proto, scope, place)]

    def _node(self, proto: onnx.NodeProto, scope: Scope, place: _Place) -> list[Node]:
        if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            return self._inline(function, proto, scope, place)
        domain, raw = _domain(proto.domain), _resolved(proto, place)
        op = f"{domain}.{proto.op_type}" if domain else proto.op_type
        attributes = {each.name: self._attribute(each, scope, place) for each in raw}
        inputs = [self._look_up(name, scope) for name in proto.input]
        if op == "Identity" and len(inputs) == len(proto.output) == 1:
            scope[proto.output[0]] = inputs[0]
            return []
        outputs = [self._define(name, scope) for name in proto.output]
        if op == "Constant" and len(attributes) == len(outputs) == 1:
            ((kind, value),) = attributes.items()
            self.constants[outputs[0]] = np.asarray(value, np.float32 if "float" in kind else None)
            return []
        name = proto.name or "".join(proto.output[:1])
        return [
            Node(op, _trimmed(inputs), _trimmed(outputs), attributes, place.opsets.get(domain, 0), name, raw)
        ]

    def _inline(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, scope: Scope, place: _Place
    ) -> list[Node]:
        given = {each.name: each for each in [*function.attribute_proto, *_resolved(call, place)]}
        inner: Scope = dict.fromkeys(function.input, "")
        inner.update(zip(function.input, (self._look_up(name, scope) for name in call.input)))
        opsets = place.opsets | opsets_of(function)
        nodes = self._block(function.node, inner, _Place(opsets, given, place.depth + 1))
        for outside, inside in zip(call.output, function.output):
            if outside:
                scope[outside] = self._look_up(inside, inner)
        return nodes

    def _attribute(self, proto: onnx.AttributeProto, scope: Scope, place: _Place) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            return self._graph(value, scope, _Place(place.opsets, place.attributes, place.depth + 1))
        if isinstance(value, (onnx.TensorProto, onnx.SparseTensorProto)):
            return read_tensor(value, self.path)
        if proto.name == "seed":  # a node with a seed has a stream of random numbers to itself
            return np.random.RandomState(int(value) % 2**32)
        if isinstance(value, list):
            return tuple(each.decode() if isinstance(each, bytes) else each for each in value)
        return value.decode() if isinstance(value, bytes) else value


def _trimmed(names: list[str]) -> list[str]:
    while names and not names[-1]:
        names = names[:-1]
    return names


def _resolved(node: onnx.NodeProto, place: _Place) -> list[onnx.AttributeProto]:
    """A node's attributes. Inside a function, some refer to those of the call."""
    found = []
    for attribute in node.attribute:
        if source := place.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            found.append(onnx.AttributeProto())  # a copy, which does not keep the whole file in memory
            found[-1].CopyFrom(source)
            found[-1].name = attribute.name
    return found


def _names_read(node: onnx.NodeProto) -> set[str]:
    names = set(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for each in [*graph.input, *graph.initializer]}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {each.name for each in graph.output}.union(*map(_names_read, graph.node)) - own
    return names


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """ONNX asks that a node come after those that it reads, but tools that edit models forget to sort."""
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, number) != number:
                raise ValueError(f"two nodes define the value {name!r}")
    needs = {
        i: {makers[name] for name in _names_read(node) if name in makers} for i, node in enumerate(nodes)
    }
    if all(earlier < number for number in needs for earlier in needs[number]):
        return nodes
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        names = [repr(nodes[number].output[0]) for number in error.args[1][:8]]
        raise ValueError(f"its graph has a cycle: {' -> '.join(names)}") from None
