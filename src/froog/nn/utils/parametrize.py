"""Weights that a module of your own computes from other parameters, each time that they are read."""

from __future__ import annotations

from typing import Any, TypeVar

from froog.core.autograd import no_grad
from froog.core.tensor import Tensor
from froog.nn.containers import ModuleDict, ModuleList
from froog.nn.module import Module, Parameter
from froog.nn.utils import _computed

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]

M = TypeVar("M", bound=Module)


class _Chain(ModuleList):
    """Holds `original`, or `original0`, `original1` and so on, and the modules that they go through."""

    original: Parameter

    def __init__(self, first: Module, weight: Parameter) -> None:
        super().__init__([first])
        with no_grad():
            parts = first.right_inverse(weight) if hasattr(first, "right_inverse") else weight
        if isinstance(parts, Tensor):
            weight._set(parts)  # the same object, so that an optimizer made earlier goes on
            self.original = weight
        else:
            for number, part in enumerate(parts):
                setattr(self, f"original{number}", Parameter(part, weight.requires_grad))

    def forward(self) -> Tensor:
        values = [*self.parameters(recurse=False)]
        for link in self:
            values = [link(*values)]
        return values[0]


def _through_chain(module: Any, name: str) -> Tensor:
    return module.parametrizations[name]()


def register_parametrization(module: M, tensor_name: str, parametrization: Module) -> M:
    """Make the parameter `tensor_name`, of any shape, the result of `parametrization` from now on.

    What is trained is `module.parametrizations[tensor_name].original`. It starts as the weight or, if the
    parametrization has a `right_inverse`, as the tensors which that makes of the weight.

    >>> layer = nn.utils.parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Softplus())
    >>> list(layer.state_dict()), bool((layer.weight > 0).all())
    (['bias', 'parametrizations.weight.original'], True)
    """
    chains = vars(module).get("parametrizations", ModuleDict())
    if tensor_name in chains:
        chains[tensor_name].append(parametrization)
    else:
        weight = _computed.parameter_of("register_parametrization", module, tensor_name)
        chains[tensor_name] = _Chain(parametrization, weight)
        module.parametrizations = chains
        _computed.compute(module, tensor_name, _through_chain)
    parametrization.train(module.training)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `register_parametrization` was applied to this name, or to any.

    >>> nn.utils.parametrize.is_parametrized(nn.Linear(2, 2))
    False
    """
    chains = vars(module).get("parametrizations", ())
    return len(chains) > 0 if tensor_name is None else tensor_name in chains


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the weight a plain parameter again, with its present value or else with the original's.

    >>> layer = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    >>> list(nn.utils.parametrize.remove_parametrizations(layer, "weight").state_dict())
    ['bias', 'weight']
    """
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} of this module has no parametrization")
    chains = vars(module)["parametrizations"]
    first, *others = chains[tensor_name].parameters(recurse=False)
    if others and not leave_parametrized:
        raise ValueError("remove_parametrizations: there are several originals; use leave_parametrized=True")
    weight = Parameter(first, first.requires_grad) if others else first
    if leave_parametrized:
        weight._set(getattr(module, tensor_name))
    _computed.restore(module, tensor_name, weight)
    del chains[tensor_name]
    if not len(chains):
        delattr(module, "parametrizations")
    return module
