"""Trace what is to be exported, and name its inputs, outputs and weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from froog.compiler.narrow import narrow
from froog.compiler.pairs import as_pairs, has_complex, with_paired_ends
from froog.core import primitives as P
from froog.core.dispatch import Mode, TraceError, using
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.nn import Module
from froog.support import nesting
from froog.transforms.graph import Graph, Node
from froog.transforms.tracing import trace


class ExportError(TraceError, ValueError):
    def __init__(self, message: str) -> None:
        super().__init__(f"export: {message.removeprefix('export: ').removeprefix('jit: ')}")


def refusal(node: Node, why: str) -> ExportError:
    return ExportError(f"{node.line} needs {node.op.name}, {why}")


def _refuse_python(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op is P.host:
            raise ExportError(
                f"{node.line} needs a call of Python, such as a Function on NumPy arrays, which no file can "
                f"hold. Write it in froog's own operations."
            )
        for body in node.params.get("bodies", ()):
            _refuse_python(body)


class Recording(NamedTuple):
    graph: Graph
    arguments: int  # so many of its inputs come before the weights and constants
    weights: dict[Node, tuple[str, Tensor]]
    constants: dict[Node, np.ndarray]
    output_names: list[str]


class _Example(NamedTuple):
    shape: Shape
    dtype: DType
    device: str


class _Naming(Mode):
    """Learns the names of weights from the modules that are called, outermost first."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}  # by the identity of a tensor, or of a module that has been seen

    def touch(self, owner: Any, attribute: str, writing: bool = False) -> None:
        if isinstance(owner, Module) and id(owner) not in self.names:
            for name, part in *owner.named_modules(), *owner.named_parameters(), *owner.named_buffers():
                self.names.setdefault(id(part), name)


class Subject:
    """A function with its example. `inputs` are the tensors in that, and `positions` their arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        if not callable(function):
            raise TypeError(f"export: expected a function or a module, not {type(function).__name__}")
        if not isinstance(arguments, (tuple, list)):
            raise TypeError(
                f"export: example_inputs must be a tuple, such as (x,), not {type(arguments).__name__}"
            )
        self.function, self.owner = function, inspect.unwrap(function)
        self.leaves, self.structure = nesting.flatten(tuple(arguments))
        found = [
            (position, name, leaf)
            for position, argument in enumerate(arguments)
            for name, leaf in _named_leaves(_parameter_name(self.owner, position), argument)
            if _is_input(leaf)
        ]
        self.positions = [position for position, _, _ in found]
        self.input_names = unique(name for _, name, _ in found)
        self.inputs = [x if isinstance(x, Tensor) else Tensor(x, requires_grad=False) for _, _, x in found]

    def _call(self, *tensors: Tensor) -> Any:
        for tensor, example in zip(tensors, self.inputs):
            tensor.requires_grad = example.requires_grad
        given = iter(tensors)
        leaves = [next(given) if _is_input(leaf) else leaf for leaf in self.leaves]
        return self.function(*nesting.unflatten(self.structure, leaves))

    def record(self, shapes: Sequence[Shape] | None = None) -> Recording:
        """The graph for inputs of these shapes, or else of the example's."""
        shapes = shapes or [x.shape for x in self.inputs]
        naming = _Naming()
        naming.touch(getattr(self.owner, "__self__", self.owner), "attributes")
        try:
            with using(mode=naming):
                examples = [_Example(shape, x.dtype, x.device) for shape, x in zip(shapes, self.inputs)]
                traced = trace(self._call, examples, "export")
        except TraceError as error:
            raise ExportError(f"{error}{self._advice()}") from None
        graph = narrow(traced.graph.pruned())
        _refuse_python(graph)
        if has_complex(graph.inputs + graph.outputs):  # neither format has complex arrays
            graph = with_paired_ends(graph)
        if not graph.outputs:
            raise ExportError(f"the function gives no tensor, but {type(traced.result).__name__}")
        used = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
        for node in used.intersection(graph.inputs[number] for number in traced.producers):
            raise ExportError(
                f"{node.line} needs a new value from Python at each call, such as the random numbers of "
                f"dropout. Pass such values as inputs.{self._advice()}"
            )
        weights = {
            graph.inputs[number]: (naming.names.get(id(tensor), f"weight{number}"), tensor)
            for number, tensor in traced.captured.items()
        }
        constants = {graph.inputs[number]: as_pairs(array) for number, array in traced.constants.items()}
        return Recording(graph, len(examples), weights, constants, self._output_names(traced.result))

    def _advice(self) -> str:
        in_eval = isinstance(self.owner, Module) and not any(x.training for x in self.owner.modules())
        return "" if in_eval else " If the cause is a module in training mode, call its eval() first."

    def _output_names(self, result: Any) -> list[str]:
        names = [name for name, leaf in _named_leaves("", result) if isinstance(leaf, Tensor)]
        if len(own := getattr(self.owner, "output_names", ())) == len(names):
            names = list(own)
        elif not (isinstance(result, dict) or hasattr(result, "_fields")):
            names = [f"output{number}" for number in range(len(names))]
        return unique(names, self.input_names)


def values_of(tensor: Tensor) -> np.ndarray:
    return as_pairs(np.asarray(tensor._read()))


def unique(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names as valid Unicode, with a number after each one that would be repeated."""
    found, used = [], {"", *taken}
    for name in names:
        name = choice = str(name).encode(errors="backslashreplace").decode().replace("\0", r"\0")
        count = 0
        while choice in used:
            choice = f"{name}_{(count := count + 1)}"
        found.append(choice)
        used.add(choice)
    return found


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, (Tensor, np.ndarray, np.generic))


def _parameter_name(function: Any, position: int) -> str:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    except ValueError:  # one that is built into Python
        names = []
    names = getattr(function, "input_names", names)
    return names[position] if position < len(names) else f"input{position}"


def _named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    leaves, structure = nesting.flatten(tree)
    return zip(_paths(name, structure), leaves)


def _paths(name: str, structure: nesting.Structure) -> Iterator[str]:
    if structure is None:
        yield name
        return
    kind, keys, parts = structure
    for key, part in zip(keys or getattr(kind, "_fields", range(len(parts))), parts):
        yield from _paths(f"{name}.{key}" if name else str(key), part)
