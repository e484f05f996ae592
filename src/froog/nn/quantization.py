"""Quantising a whole model."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from froog.composites.quantized import KINDS
from froog.nn import _packing
from froog.nn._checks import one_of
from froog.nn._rounding import kind_for
from froog.nn.basic import Embedding, Linear, TransposedLinear, is_transposed
from froog.nn.module import Module, Parameter
from froog.nn.quantized_weight import VERSION, QuantizedWeight

M = TypeVar("M", bound=Module)
_SAVED_KEY = re.compile(r"(.*)\.(q\d_\w)_v(\d+)")


class _Holder(NamedTuple):
    """One use of a matrix as the weight of a linear layer or an embedding."""

    key: str  # in a `state_dict`
    module: Module
    attribute: str
    is_transposed: bool
    is_embedding: bool


def quantize(model: M, bits: int = 4, *, like: Mapping[str, Any] | None = None) -> M:
    """Round the weights of all `Linear` and `Embedding` layers to 4, 5 or 8 bits, in place.

    Embeddings, and layers that are tied to one, get 8 bits. Adapters, weights that are quantised already, and
    those too small to shrink stay as they are. To load a quantised `state_dict` into a float model, first
    pass it as `like`: each layer then gets empty blocks of the kind that the state has for it.

    >>> model = nn.quantize(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)))
    >>> list(model.state_dict())
    ['0.bias', '0.weight.q4_1_v1', '2.weight', '2.bias']
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, not {type(model).__name__}")
    one_of("quantize", "bits", bits, 4, 5, 8)
    saved = None if like is None else _saved_kinds(like)
    replacements = []
    for holders in _float_weights(model):
        first = holders[0]
        weight = getattr(first.module, first.attribute)
        weight = weight.T if first.is_transposed else weight
        if saved is not None:
            if kind := next((saved[x.key] for x in holders if x.key in saved), None):
                empty = QuantizedWeight(kind, weight.shape, weight.dtype)
                replacements.append((holders, empty.to(weight.device)))
            continue
        # Every token's vector passes through an embedding unmixed, and a tied head decides among them.
        kind = kind_for(8 if any(x.is_embedding for x in holders) else bits, weight.shape[1])
        words = math.prod(_packing.shape_of_panels(weight.shape[0], weight.shape[1], KINDS[kind]))
        if 4 * words >= weight.size * weight.dtype.itemsize:
            continue
        try:
            replacements.append((holders, QuantizedWeight.from_float(weight, kind)))
        except ValueError as error:
            raise ValueError(f"quantize: cannot round {first.key}: {error}. The model is unchanged") from None
    for holders, quantized in replacements:
        for holder in holders:
            setattr(holder.module, holder.attribute, quantized)
    return model


def _matrices(module: Any) -> dict[str, tuple[bool, bool]]:
    """Whether each attribute is transposed, and whether it is an embedding. An ONNX model lists its own."""
    if isinstance(module, (Linear, TransposedLinear, Embedding)):
        return {"weight": (is_transposed(module), isinstance(module, Embedding))}
    return module._matrices() if hasattr(module, "_matrices") else {}


def _float_weights(model: Module) -> list[list[_Holder]]:
    """A weight that any other kind of module holds too is left out, so that the two stay tied."""
    holders: dict[int, list[_Holder]] = collections.defaultdict(list)
    others = set()
    for path, module in model._tree():
        matrices = {} if "lora_" in path else _matrices(module)
        for name, parameter in module._own_parameters():
            if name in matrices and _is_matrix(parameter):
                key = f"{path}.{name}" if path else name
                holders[id(parameter)].append(_Holder(key, module, name, *matrices[name]))
            else:
                others.add(id(parameter))
    return [found for key, found in holders.items() if key not in others]


def _is_matrix(weight: Parameter) -> bool:
    return weight.ndim == 2 and weight.size > 0


def _saved_kinds(state: Mapping[str, Any]) -> dict[str, str]:
    """By the weight's key."""
    if not isinstance(state, Mapping):
        raise TypeError(f"quantize: like must be a dict of tensors, not {type(state).__name__}")
    kinds = {}
    for key in state:
        if match := _SAVED_KEY.fullmatch(str(key)):
            if match[2].upper() not in KINDS or int(match[3]) != VERSION:
                raise ValueError(f"quantize: {key} was saved in a newer format; upgrade froog to read it")
            kinds[match[1]] = match[2].upper()
    return kinds
