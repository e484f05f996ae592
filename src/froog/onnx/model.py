"""An ONNX graph as a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from froog.core import dtypes
from froog.core.dtypes import DType
from froog.core.tensor import Tensor, constant
from froog.nn import Module, Parameter, QuantizedWeight
from froog.onnx import definitions, fusions, weights
from froog.onnx.graph import Graph, Parser, opsets_of
from froog.onnx.running import run
from froog.onnx.values import (
    ELEMENT_TYPES,
    Array,
    Quantized,
    Value,
    as_tensor,
    checked_shape,
    dtype_of,
    type_name,
)


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: DType | None  # None for a sequence or an optional value
    shape: tuple[int | str, ...] | None  # a dynamic axis has a name

    def __str__(self) -> str:
        sizes = "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name}: {self.dtype}{sizes}"

    def checked(self, given: Any, device: str) -> Value:
        if self.dtype is None:
            is_sequence = isinstance(given, (list, tuple))
            return [as_tensor(x, device) for x in given] if is_sequence else given
        x = given if isinstance(given, Tensor) else np.asarray(given)
        fits = x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"
        if not fits or dtypes.category(x.dtype) > dtypes.category(self.dtype):
            raise TypeError(f"onnx: the model takes {self}, not {x.dtype}; convert it with astype")
        if self.shape is not None and (
            len(self.shape) != x.ndim or any(a != b for a, b in zip(self.shape, x.shape) if type(a) is int)
        ):
            raise ValueError(f"onnx: the model takes {self}, not the shape {x.shape}")
        return x.astype(self.dtype).to(device) if isinstance(x, Tensor) else constant(x, self.dtype, device)


@dataclass
class _Program:
    """All of a model that never changes."""

    graph: Graph
    inputs: list[_Input]
    constants: dict[str, Array]
    attributes: dict[str, str]  # for each weight in the graph, the module's attribute that holds it
    matrices: dict[str, weights.Matrix]  # those of them that `nn.quantize` may round
    float_type: DType | None  # of the first parameter, as the file has it


class Model(Module):
    """What `load` returns. Call it with the graph's inputs, by position or by name.

    Parameters and buffers have the names of the file's initializers. `input_names` and `output_names` list
    those of the graph, and `metadata` has the file's own notes.

    >>> froog.export(nn.Linear(2, 3), (froog.ones((1, 2)),), "linear.onnx")
    >>> list(froog.onnx.load("linear.onnx").state_dict())
    ['weight', 'bias']
    """

    _unguarded = ("_program",)

    def __init__(self, proto: onnx.ModelProto, path: Path | None = None) -> None:
        _check_opset(opsets_of(proto).get(""))
        parser = Parser(path, proto.functions)
        graph = parser.model(proto)
        used = set(graph.captures)
        constants = {name: array for name, array in parser.constants.items() if name in used}
        lacks = definitions.unsupported(graph) + _widen_constants(graph, constants) + _foreign_types(proto)
        if lacks:
            raise NotImplementedError(f"froog does not support {', '.join(dict.fromkeys(lacks))}")

        inputs = [_described(each) for each in proto.graph.input if each.name in graph.inputs]
        self.input_names = tuple(each.name for each in inputs)
        self.output_names = tuple(each.name for each in proto.graph.output)
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        self.training = False
        parameters, buffers = weights.roles(graph, constants, parser.initializers)
        float_type = constants[parameters[0]].dtype if parameters else None
        matrices = weights.matrices(graph, {name for name in parameters if constants[name].ndim == 2})
        self._program = _Program(graph, inputs, constants, {}, matrices, float_type)
        for name in parameters:
            self.register_parameter(self._attribute_for(name), Parameter(constants.pop(name)))
        for name in buffers:
            self.register_buffer(self._attribute_for(name), constants.pop(name))
        self._program.graph = fusions.fused(graph, constants)

    def _attribute_for(self, name: str) -> str:
        attribute = name
        while hasattr(self, attribute):  # a weight may be called "training" or "forward"
            attribute += "_"
        self._program.attributes[name] = attribute
        return attribute

    def _matrices(self) -> dict[str, weights.Matrix]:
        return {self._program.attributes[name]: matrix for name, matrix in self._program.matrices.items()}

    def _held(self, name: str) -> Value:
        weight = getattr(self, self._program.attributes[name])
        if isinstance(weight, QuantizedWeight):
            return Quantized(weight, self._program.matrices[name].is_transposed)
        return weight

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """One tensor, or a tuple if the graph has several outputs."""
        program, given = self._program, self._by_position(args, kwargs)
        held = {name: self._held(name) for name in program.attributes}
        tensors = [x for x in [*held.values(), *given] if isinstance(x, (Tensor, Quantized))]
        device = tensors[0].device if tensors else "cpu"
        inputs = [described.checked(x, device) for described, x in zip(program.inputs, given)]
        if program.float_type is not None and tensors[0].dtype != program.float_type:  # after `.to(dtype)`
            now = tensors[0].dtype
            inputs = [
                x.astype(now) if each.dtype == program.float_type else x
                for each, x in zip(program.inputs, inputs)
            ]
        outputs = [
            _returned(x, device) for x in run(program.graph, program.constants | held, device, *inputs)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _by_position(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = self.input_names
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            raise TypeError(
                f"onnx: the model takes ({', '.join(map(str, self._program.inputs))}), but was given "
                f"{len(args)} by position and {list(kwargs) or 'none'} by name"
            )
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def extra_repr(self) -> str:
        """The inputs and the outputs."""
        return f"{', '.join(map(str, self._program.inputs))} -> {', '.join(self.output_names)}"


def _returned(value: Value, device: str) -> Any:
    """A result of the caller's own: writing to it changes no weight and no constant."""
    if isinstance(value, list):
        return [_returned(each, device) for each in value]
    if isinstance(value, (Tensor, Quantized)):
        return as_tensor(value, device)._alias()
    return None if value is None else as_tensor(np.array(value), device)


def _check_opset(opset: int | None) -> None:
    if opset is not None and opset > definitions.NEWEST_OPSET:
        raise NotImplementedError(
            f"it has opset {opset}, and froog reads up to {definitions.NEWEST_OPSET}; upgrade froog, or "
            f"convert the model with onnx.version_converter"
        )
    if opset is not None and opset > onnx.defs.onnx_opset_version():
        raise NotImplementedError(f"it has opset {opset}, which needs a newer onnx: pip install -U onnx")


def _described(proto: onnx.ValueInfoProto) -> _Input:
    if not proto.type.HasField("tensor_type"):
        return _Input(proto.name, None, None)
    tensor = proto.type.tensor_type
    shape = tuple(
        size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in tensor.shape.dim
    )
    checked_shape(size for size in shape if type(size) is int)
    return _Input(proto.name, dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _foreign_types(proto: onnx.ModelProto) -> list[str]:
    typed = [each.type for each in [*proto.graph.input, *proto.graph.output]]
    codes = {each.tensor_type.elem_type for each in typed if each.HasField("tensor_type")}
    return [f"the type {type_name(code)}" for code in sorted(codes - ELEMENT_TYPES - {0})]


def _widen_constants(graph: Graph, constants: dict[str, Array]) -> list[str]:
    """Weights of 4 or 8 bits that are only dequantised get a type of ours. Other types are listed."""
    arrays = [x for node in graph.walk() for x in node.attributes.values() if isinstance(x, np.ndarray)]
    used_as_is = {name for node in graph.walk() if node.op != "DequantizeLinear" for name in node.inputs}
    for name, array in constants.items():
        narrow = array.dtype.name.startswith(("int4", "uint4", "int2", "uint2", "float4", "float6", "float8"))
        if narrow and name not in used_as_is and name not in graph.outputs:
            constants[name] = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    ours = set(map(dtype_of, ELEMENT_TYPES))
    foreign = {array.dtype for array in [*arrays, *constants.values()]} - ours
    return sorted(f"the type {'string' if dtype.kind in 'OUS' else dtype}" for dtype in foreign)
