"""The table of operators, by name and opset.

A function gets a node's inputs by position and its attributes by name, so one that moved from an attribute
to an input needs no second function. A parameter's annotation says in what form its argument arrives:
`Tensor`; `Shape`, `int`, `float` or `Array` for numbers that Python must read; or `Value` for whatever it is.
The parameters `outputs` and `device` get the number of the node's outputs, and where to make new tensors.
Several results are a tuple. `NotImplemented` leaves the node to ONNX's definition of it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from froog.onnx.values import Value, as_array, as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBERS: dict[str, Callable[[Value], Any]] = {
    "Shape": lambda value: tuple(map(int, as_array(value).reshape(-1))),
    "int": lambda value: int(as_array(value).item()),
    "float": lambda value: float(as_array(value).item()),
    "Array": as_array,
}


class Operator:
    def __init__(self, function: Callable[..., Any], folds: bool) -> None:
        self.function = function
        self.folds = folds  # whether constant inputs make a constant result
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.forms = {each.name: str(each.annotation).removesuffix(" | None") for each in parameters}
        self.positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def _name_at(self, position: int) -> str:
        return self.positional[min(position, len(self.positional) - 1)]  # the last may be *rest

    def reads_numbers(self, position: int) -> bool:
        return self.forms[self._name_at(position)] in _NUMBERS

    def misfits(self, inputs: int, attributes: Mapping[str, Any]) -> list[str]:
        """What a node has that the function does not expect. Ignoring it could give wrong numbers."""
        if unknown := [name for name in attributes if name not in self.forms]:
            return [f"the attribute {name!r}" for name in unknown]
        try:
            self.signature.bind(*[None] * inputs, **attributes, **self._wanted(1, "cpu"))
        except TypeError as error:
            return [f"these inputs and attributes ({error})"]
        return []

    def _wanted(self, outputs: int, device: str) -> dict[str, Any]:
        return {name: x for name, x in [("outputs", outputs), ("device", device)] if name in self.forms}

    def call(self, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: int, device: str) -> Any:
        def formed(name: str, value: Value) -> Any:
            form = self.forms[name]
            if value is None and name in self.defaults:
                return self.defaults[name]
            if form == "Tensor":
                return as_tensor(value, device)
            return _NUMBERS[form](value) if form in _NUMBERS else value

        args = [formed(self._name_at(i), value) for i, value in enumerate(inputs)]
        kwargs = {name: formed(name, value) for name, value in attributes.items()}
        return self.function(*args, **kwargs, **self._wanted(outputs, device))


OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(name: str, since: int = 1, *, folds: bool = True) -> Callable[[Function], Function]:
    """Make a function the meaning of `name` from the opset `since` on."""

    def register(function: Function) -> Function:
        OPERATORS.setdefault(name, {})[since] = Operator(function, folds)
        return function

    return register


def find(name: str, opset: int) -> Operator | None:
    versions = OPERATORS.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def choose(what: str, choice: Any, choices: Mapping[Any, Any]) -> Any:
    if choice not in choices:
        raise NotImplementedError(f"{what} must be one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choices[choice]


def one_of(what: str, choice: Any, *choices: Any) -> None:
    choose(what, choice, dict.fromkeys(choices))
