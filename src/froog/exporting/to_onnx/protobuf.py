"""Steps as ONNX's messages."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

import froog
from froog.core.dtypes import DType
from froog.exporting.recording import unique, values_of
from froog.exporting.to_onnx.builder import CONSTANT, WEIGHT, Block, Step, Value

# A file asks for the oldest opset that it can, so that more runtimes read it.
_OPSET = 20
_LATER = {"GroupNormalization": 21, "Attention": 23, "RMSNormalization": 23, "Swish": 24, "BitCast": 26}


def code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


class _Writer:
    def __init__(self, taken: Sequence[str], opset: int) -> None:
        self.opset = opset
        self.names: dict[Value, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.taken, self.counter = set(taken), itertools.count()
        self.constants: dict[Any, str] = {}

    def fresh(self, stem: str) -> str:
        return next(name for n in self.counter if (name := f"{stem}_{n}") not in self.taken)

    def initializer(self, step: Step) -> str:
        if step.op == WEIGHT:
            (name,) = unique([step.attributes["name"]], self.taken)
            self.taken.add(name)
            self.arrays[name] = values_of(step.attributes["tensor"])
            return name
        array = step.attributes["value"]
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = self.fresh("constant")
            self.arrays[self.constants[key]] = array
        return self.constants[key]

    def graph(
        self, block: Block, inputs: Sequence[str], outputs: Sequence[str], known: MutableMapping[Any, Any]
    ) -> onnx.GraphProto:
        """`known` has the results of the steps so far, by what they compute, so none is written twice."""
        self.names.update(zip(block.inputs, inputs))
        wanted, nodes = dict(zip(block.outputs, outputs)), []
        for step in block.steps:
            if step.op in (CONSTANT, WEIGHT):
                self.names[step.outputs[0]] = self.initializer(step)
                continue
            sources = [self.names[x] for x in step.inputs]
            key = step.op, tuple(sources), tuple(step.attributes.items())
            if key not in known and step.op == "Swish" and self.opset > _LATER["Swish"]:
                # ONNX Runtime runs its definition, which it finds for that one opset only.
                gate, known[key] = self.fresh("Sigmoid"), [self.fresh("Mul")]
                nodes += [
                    helper.make_node("Sigmoid", sources, [gate]),
                    helper.make_node("Mul", [*sources, gate], known[key]),
                ]
            elif key not in known:
                known[key] = [wanted.get(x) or self.fresh(step.op) for x in step.outputs]
                attributes = {name: self.attribute(value, known) for name, value in step.attributes.items()}
                nodes.append(helper.make_node(step.op, sources, known[key], self.fresh("node"), **attributes))
            self.names.update(zip(step.outputs, known[key]))
        for value, name in zip(block.outputs, outputs):
            if self.names[value] != name:
                nodes.append(helper.make_node("Identity", [self.names[value]], [name]))
        given, made = (
            list(map(_described, inputs, block.inputs)),
            list(map(_described, outputs, block.outputs)),
        )
        return helper.make_graph(nodes, self.fresh("graph"), given, made)

    def attribute(self, value: Any, known: MutableMapping[Any, Any]) -> Any:
        if isinstance(value, Block):
            inputs, outputs = ([self.fresh("value") for _ in ends] for ends in (value.inputs, value.outputs))
            return self.graph(value, inputs, outputs, ChainMap({}, known))
        return code(value) if isinstance(value, np.dtype) else value


def _described(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, code(value.dtype), value.shape)


def model(
    block: Block, input_names: Sequence[str], output_names: Sequence[str]
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model without its initializers, and those."""
    opset = max((_LATER.get(step.op, _OPSET) for step in block.walk()), default=_OPSET)
    writer = _Writer([*input_names, *output_names], opset)
    graph = writer.graph(block, input_names, output_names, {})
    opsets = [helper.make_opsetid("", opset)]
    made = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    made.producer_name, made.producer_version = "froog", froog.__version__
    return made, writer.arrays


def add_initializers(model: onnx.ModelProto, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        model.graph.initializer.add(
            name=name, dims=array.shape, data_type=code(array.dtype), raw_data=array.tobytes()
        )
