"""Turning one module's parameter into a property, by giving that module a class of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from froog.core.tensor import Tensor
from froog.nn.module import Module, Parameter

Formula = Callable[[Any, str], Tensor]  # of the module and the attribute's name


def parameter_of(caller: str, module: Module, name: str) -> Parameter:
    if not isinstance(parameter := vars(module).get(name), Parameter):
        cause = "is computed already" if formula_of(module, name) else "is not a parameter"
        raise ValueError(f"{caller}: {name!r} of this {type(module).__name__} {cause}")
    return parameter


def formula_of(module: Module, name: str) -> Formula | None:
    return _formulas(module).get(name)


def compute(module: Module, name: str, formula: Formula) -> None:
    delattr(module, name)
    module.__class__ = _class_with(_plain_class(module), *_formulas(module).items(), (name, formula))


def restore(module: Module, name: str, parameter: Parameter) -> None:
    others = (item for item in _formulas(module).items() if item[0] != name)
    module.__class__ = _class_with(_plain_class(module), *others)
    setattr(module, name, parameter)


def _formulas(module: Module) -> dict[str, Formula]:
    return getattr(module, "_formulas", {})


def _plain_class(module: Module) -> Any:
    return getattr(module, "_plain_class", type(module))


@functools.lru_cache(maxsize=256)
def _class_with(plain: Any, *formulas: tuple[str, Formula]) -> Any:
    if not formulas:
        return plain
    named: dict[str, Any] = dict(formulas)
    members: dict[str, Any] = {name: property(functools.partial(named[name], name=name)) for name in named}
    members |= {"_plain_class": plain, "_formulas": named, "__module__": plain.__module__}
    members["__reduce_ex__"] = lambda self, _: (_blank, (plain, *formulas), vars(self))  # for copy and pickle
    return type(plain.__name__, (plain,), members)


def _blank(plain: Any, *formulas: tuple[str, Formula]) -> Any:
    return object.__new__(_class_with(plain, *formulas))
