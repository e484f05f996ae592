"""Quantising a whole model."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from froog.composites.quantized import KINDS
from froog.nn import _packing
from froog.nn._checks import one_of
from froog.nn.basic import Embedding, Linear, TransposedLinear, is_transposed
from froog.nn.module import Module, Parameter
from froog.nn.quantized_weight import VERSION, QuantizedWeight

M = TypeVar("M", bound=Module)
KIND_FOR_BITS = {4: "Q4_0", 5: "Q5_0", 8: "Q8_0"}
_SAVED_KEY = re.compile(r"(?:(.*)\.)?weight\.(q\d_\w)_v(\d+)")

Holders = list[tuple[str, Any]]  # the layers, with their names, that share one weight


def quantize(model: M, bits: int = 4, *, like: Mapping[str, Any] | None = None) -> M:
    """Round the weights of all `Linear` and `Embedding` layers to 4, 5 or 8 bits, in place.

    Embeddings, and layers that are tied to one, get 8 bits. Adapters, weights that are quantised already, and
    those too small to shrink stay as they are. To load a quantised `state_dict` into a float model, first
    pass it as `like`: each layer then gets empty blocks of the kind that the state has for it.

    >>> model = nn.quantize(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)))
    >>> list(model.state_dict())
    ['0.bias', '0.weight.q4_0_v1', '2.weight', '2.bias']
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, not {type(model).__name__}")
    one_of("quantize", "bits", bits, *KIND_FOR_BITS)
    saved = None if like is None else _saved_kinds(like)
    replacements = []
    for holders in _float_weights(model):
        name, first = holders[0]
        weight = first.weight.T if is_transposed(first) else first.weight
        if saved is not None:
            if kind := next((saved[path] for path, _ in holders if path in saved), None):
                empty = QuantizedWeight(kind, weight.shape, weight.dtype)
                replacements.append((holders, empty.to(weight.device)))
            continue
        # Every token's vector passes through an embedding unmixed, and a tied head decides among them.
        kind = KIND_FOR_BITS[8 if any(isinstance(layer, Embedding) for _, layer in holders) else bits]
        words = math.prod(_packing.shape_of_panels(*weight.shape, KINDS[kind]))
        if 4 * words >= weight.size * weight.dtype.itemsize:
            continue
        try:
            replacements.append((holders, QuantizedWeight.from_float(weight, kind)))
        except ValueError as error:
            where = f"{name}.weight".lstrip(".")
            raise ValueError(f"quantize: cannot round {where}: {error}. The model is unchanged") from None
    for holders, quantized in replacements:
        for _, layer in holders:
            layer.weight = quantized
    return model


def _float_weights(model: Module) -> list[Holders]:
    """A weight that any other kind of module holds too is left out, so that the two stay tied."""
    holders: dict[int, Holders] = collections.defaultdict(list)
    others = set()
    for path, module in model._tree():
        for name, parameter in module._own_parameters():
            if (
                isinstance(module, (Linear, TransposedLinear, Embedding))
                and name == "weight"
                and "lora_" not in path
            ):
                holders[id(parameter)].append((path, module))
            else:
                others.add(id(parameter))
    return [found for key, found in holders.items() if key not in others and _is_matrix(found[0][1].weight)]


def _is_matrix(weight: Parameter) -> bool:
    return weight.ndim == 2 and weight.size > 0


def _saved_kinds(state: Mapping[str, Any]) -> dict[str, str]:
    """By the layer's name."""
    if not isinstance(state, Mapping):
        raise TypeError(f"quantize: like must be a dict of tensors, not {type(state).__name__}")
    kinds = {}
    for key in state:
        if match := _SAVED_KEY.fullmatch(str(key)):
            if match[2].upper() not in KINDS or int(match[3]) != VERSION:
                raise ValueError(f"quantize: {key} was saved in a newer format; upgrade froog to read it")
            kinds[match[1] or ""] = match[2].upper()
    return kinds
