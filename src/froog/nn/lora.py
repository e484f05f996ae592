"""LoRA (Hu et al., 2021): leave the weights alone, and train a product of two thin matrices beside each."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.nn import init
from froog.nn.basic import Embedding, Linear, TransposedLinear, is_transposed, linear
from froog.nn.module import Module, Parameter
from froog.nn.quantized_weight import QuantizedWeight

M = TypeVar("M", bound=Module)


class Adapter(Module):
    """What a layer adds to its output. B starts at zero, so a new adapter changes nothing."""

    def __init__(self, inputs: int, outputs: int, rank: int, alpha: float) -> None:
        self.rank, self.alpha = rank, alpha
        self.lora_A = init._parameter(rank, inputs, bound=inputs**-0.5)
        self.lora_B = init._parameter(outputs, rank)

    def forward(self, x: Any) -> Tensor:
        is_narrow = isinstance(x, Tensor) and dtypes.is_float(x.dtype) and x.dtype.itemsize == 2
        down, up = (each.astype(x.dtype) if is_narrow else each for each in (self.lora_A, self.lora_B))
        return linear(linear(x, down) * (self.alpha / self.rank), up)

    def change(self) -> np.ndarray:
        """The same, as a matrix (out, in) to add to the weight."""
        return (self.lora_B.detach() @ self.lora_A.detach()).numpy() * (self.alpha / self.rank)


def add_lora(model: M, rank: int = 8, alpha: float = 16, targets: str | Iterable[str] | None = None) -> M:
    """Freeze a model, and give its linear layers trainable adapters of `rank`, scaled by `alpha / rank`.

    `targets` are the last parts of the layers' names, such as "q_proj". By default all get one, but for a
    language model's output layer. The weights may be quantised; adapters are float32. It works in place.

    >>> model = nn.add_lora(nn.Sequential(nn.Linear(64, 32)), rank=4)
    >>> [(name, p.shape) for name, p in model.named_parameters() if p.requires_grad]
    [('0.lora_adapter.lora_A', (4, 64)), ('0.lora_adapter.lora_B', (32, 4))]
    """
    if not isinstance(rank, (int, np.integer)) or rank < 1 or not 0 < alpha < math.inf:
        raise ValueError(
            f"add_lora: rank must be a whole number and alpha a number above 0, not {rank}, {alpha}"
        )
    if adapters(model):
        raise ValueError("add_lora: the model has adapters already; call merge_lora first")
    chosen = _chosen(model, [targets] if isinstance(targets, str) else targets)
    attach(model, {name: Adapter(*sizes(layer), int(rank), alpha) for name, layer in chosen.items()})
    return model


def merge_lora(model: M) -> M:
    """Add each adapter to its layer's weight, and remove it. It works in place.

    A quantised weight becomes one of 8 bits, since fewer would round the adapter away. If much of its effect
    is lost all the same, a warning says so.

    >>> list(nn.merge_lora(nn.add_lora(nn.Linear(4, 2))).state_dict())
    ['weight', 'bias']
    """
    layers = [layer for layer in adaptable_layers(model).values() if layer.lora_adapter is not None]
    if not layers:
        raise ValueError("merge_lora: the model has no adapters; add_lora gives it some")
    effect = lost = 0.0
    for layer in layers:
        old, change = layer.weight, layer.lora_adapter.change()
        if change.any():
            exact = _values(old) + (change.T if is_transposed(layer) else change)
            if isinstance(old, QuantizedWeight):
                layer.weight = QuantizedWeight.from_float(exact, "Q8_0").to(old.device, old.dtype)
            else:  # a new one, since the old may be an embedding's too
                layer.weight = Parameter(Tensor(exact, dtype=old.dtype, device=old.device), old.requires_grad)
            effect += float(np.square(change).sum())
            lost += float(np.square(_values(layer.weight) - exact).sum())
        del layer.lora_adapter
    if lost > effect / 4:
        warnings.warn(
            f"merge_lora: rounding the merged weights changed them by {math.sqrt(lost / effect):.0%} of what "
            f"the adapters did, so their effect may not survive. Keep them apart, or use float32 weights",
            stacklevel=2,
        )
    return model


def adaptable_layers(model: Module) -> dict[str, Any]:
    return {name: x for name, x in model.named_modules() if isinstance(x, (Linear, TransposedLinear))}


def adapters(model: Module) -> dict[str, Adapter]:
    """By the names of their layers."""
    return {
        name: layer.lora_adapter
        for name, layer in adaptable_layers(model).items()
        if layer.lora_adapter is not None
    }


def attach(model: Module, new: dict[str, Adapter]) -> None:
    layers = adaptable_layers(model)
    model.requires_grad_(False)
    for name, adapter in new.items():
        dtype = dtypes.promote(layers[name].weight.dtype, dtypes.float32)
        layers[name].lora_adapter = adapter.to(layers[name].weight.device, dtype)


def sizes(layer: Any) -> tuple[int, int]:
    """How many inputs and outputs."""
    return layer.weight.shape if is_transposed(layer) else layer.weight.shape[::-1]


def _values(weight: Any) -> np.ndarray:
    values = np.asarray(weight if isinstance(weight, QuantizedWeight) else weight.numpy())
    return values.astype(dtypes.promote(values.dtype, dtypes.float32))


def _chosen(model: Module, targets: Iterable[str] | None) -> dict[str, Any]:
    layers = adaptable_layers(model)
    if targets is None:
        tables = {id(module.weight) for module in model.modules() if isinstance(module, Embedding)}
        chosen = {
            name: layer
            for name, layer in layers.items()
            if id(layer.weight) not in tables and not f".{name}".endswith(".lm_head")
        }
    else:
        chosen, targets = {}, list(targets)
        for target in targets:
            if not (found := {name: x for name, x in layers.items() if f".{name}".endswith(f".{target}")}):
                known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
                raise ValueError(f"add_lora: no linear layer is called {target!r}; the names are {known}")
            chosen |= found
    if not chosen:
        raise ValueError(f"add_lora: {type(model).__name__} has no linear layer to adapt")
    return chosen
