"""PyTorch's operators as froog's: the one table, and how a node of a graph is put through it."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from froog.core import dtypes
from froog.core.dispatch import TraceError, using
from froog.core.dtypes import DType
from froog.core.tensor import Tensor, wrap
from froog.functions.arguments import cast
from froog.pytorch import own_operators
from froog.pytorch.operators import arithmetic, layers, movement
from froog.transforms.tracing import Tracer

Operator = Callable[..., Any]
_WITHOUT_EFFECT = {"layout", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse_grad"}


def _overloads(name: str) -> list[Any]:
    """A bare name stands for the plain overloads; any other is named in full, as in "max.dim"."""
    name, _, overload = name.partition(".")
    packet = getattr(torch.ops.aten, name)
    wanted = [overload] if overload else ["default", "Tensor", "Scalar"]
    found = [getattr(packet, x) for x in wanted if x in packet.overloads()]
    return [x for x in found if torch._C._dispatch_has_kernel(x.name())]  # not those for Python's numbers


# An entry takes the operator's arguments. If it names `dtype` or `device`, it gets those of the result.
TABLE: dict[Any, Operator] = {
    overload: function
    for part in (arithmetic, movement, layers)
    for names, function in part.OPERATORS.items()
    for name in names.split()
    for overload in _overloads(name)
} | {getattr(torch.ops.froog, name).default: function for name, function in own_operators.OPERATORS.items()}


@functools.cache
def as_dtype(dtype: torch.dtype) -> DType:
    found = dtypes.as_dtype(str(dtype).removeprefix("torch."))
    if dtype.is_complex:
        raise TypeError(
            "PyTorch's complex tensors may be conjugated lazily, which their memory does not show"
        )
    return found


def hint(value: Any) -> Any:
    """What a symbolic size was when PyTorch traced the graph."""
    return value.node.hint if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) else value


def results_of(node: fx.Node) -> list[Any]:
    """PyTorch's stand-ins for what the node gives: they have shapes, strides and dtypes, but no values."""
    value = node.meta.get("val")
    return list(value) if isinstance(value, (list, tuple)) else [value]


@functools.cache
def _named(function: Operator) -> set[str]:
    return {x.name for x in inspect.signature(function).parameters.values() if x.kind == x.KEYWORD_ONLY}


def apply(node: fx.Node, value_of: Callable[[fx.Node], Any], device: str) -> Any:
    target: Any = node.target
    arguments: list[Any] = list(fx.node.map_arg(node.args, value_of))
    named: dict[str, Any] = dict(fx.node.map_arg(node.kwargs, value_of))
    if target is torch.ops.aten.sym_size.int:
        return arguments[0].shape[arguments[1]]
    if target is torch.ops.aten.sym_numel.default:
        return arguments[0].size
    if target not in TABLE:
        return target(*arguments, **named)  # Python's own, on numbers and tuples

    if not (expected := results_of(node)):
        raise NotImplementedError("an operator without results")
    for parameter in target._schema.arguments[len(arguments) :]:
        if not parameter.kwarg_only:
            arguments.append(named.pop(parameter.name, parameter.default_value))
    facts = {"dtype": as_dtype(next(x for x in expected if x is not None).dtype), "device": device}
    named = {name: x for name, x in named.items() if x is not None and name not in {*facts, *_WITHOUT_EFFECT}}
    named |= {name: x for name, x in facts.items() if name in _named(TABLE[target])}
    if not target.is_view and any(x.name == "dim" for x in target._schema.arguments):
        # For PyTorch, a single number has an axis too.
        arguments = [x[None] if isinstance(x, Tensor) and not x.ndim else x for x in arguments]
    result = TABLE[target](*arguments, **named)
    return _fitted(result, expected[0]) if isinstance(result, Tensor) else [*map(_fitted, result, expected)]


def _fitted(x: Tensor, expected: torch.Tensor | None) -> Tensor | None:
    if expected is None:
        return None
    return cast(x if expected.ndim else x.reshape(()), as_dtype(expected.dtype))


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return tuple(map(hint, value.shape)), value.dtype, value.layout
    return hint(value)


_tried: dict[str, bool] = {}


def translates(node: fx.Node, device: str) -> bool:
    """Whether the entry takes these arguments and gives the shapes that PyTorch expects: it is tried out."""
    given = fx.node.map_arg((node.args, node.kwargs), lambda x: _outline(x.meta.get("val")))
    key = repr((node.target, device, given, [_outline(x) for x in results_of(node)]))
    if key not in _tried:
        try:
            _tried[key] = _try(node, device)
        except (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError, TraceError):
            _tried[key] = False
    return _tried[key]


def _try(node: fx.Node, device: str) -> bool:
    tracer = Tracer("torch.compile")

    def stand_in(source: fx.Node) -> Any:
        if not isinstance(x := source.meta["val"], torch.Tensor):
            return hint(x)
        if x.layout != torch.strided:
            raise TypeError("a sparse tensor")
        return wrap(tracer.input(tuple(map(hint, x.shape)), as_dtype(x.dtype), device))

    with using(mode=tracer, recording=False, autocast=None):
        result = apply(node, stand_in, device)
    found = zip([result] if isinstance(result, Tensor) else result, results_of(node))
    used = {x.args[1] for x in node.users if x.target is operator.getitem} or {0}
    return all(
        x is not None and (x.shape, torch.strided) == _outline(y)[::2]
        for i, (x, y) in enumerate(found)
        if i in used and y is not None
    )
