"""Checking the parts of an optimizer's saved state, which is ours or PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from froog.core.tensor import Tensor
from froog.nn._loading import as_tensor
from froog.support import saved


def entries_in(state_dict: Any, sizes: Sequence[int]) -> list[Mapping[str, Any]]:
    """Each parameter's entry, in order. PyTorch has none for a parameter that was never stepped."""
    groups = saved.entry(state_dict, "param_groups", list, tuple)
    members = [saved.entry(group, "params", list, tuple) for group in groups]
    if (theirs := [len(numbers) for numbers in members]) != list(sizes):
        raise ValueError(f"the state has groups of {theirs} parameters, but there are {list(sizes)}")
    names = [str(number) for numbers in members for number in numbers]
    entries = {str(key): entry for key, entry in saved.entry(state_dict, "state", Mapping).items()}
    if len(set(names)) < len(names) or not entries.keys() <= set(names):
        raise ValueError("'state' and 'param_groups' do not number the parameters alike")
    return [saved.entry(entries, name, Mapping) if name in entries else {} for name in names]


def settings_in(group: Mapping[str, Any], defaults: Mapping[str, Any], decouples: bool) -> dict[str, Any]:
    """A group's settings, each of the kind that its default has. Unknown ones are carried along."""
    settings = {key: value for key, value in group.items() if key != "params"}
    for key, value in settings.items():
        if key in ("lr", "initial_lr"):
            settings[key] = saved.number(group, key)
        elif key in defaults:
            settings[key] = _like(defaults[key], key, value)
    # PyTorch would go on with another rule than this optimizer's.
    if settings.get("maximize") is True:
        raise ValueError("the state has maximize=True, which froog lacks; remove it, and negate the loss")
    if settings.get("decoupled_weight_decay") is True and settings.get("weight_decay") and not decouples:
        raise ValueError("the state has decoupled weight decay; load it into an AdamW")
    return settings


def _like(default: Any, key: str, value: Any) -> Any:
    if isinstance(default, (tuple, list)):
        if not isinstance(value, (tuple, list)) or len(value) != len(default):
            raise saved.misfit(key, f"{len(default)} numbers", value)
        return tuple(saved.as_number(key, part, -math.inf) for part in value)
    if default is None or isinstance(default, str):
        if value is not None and not isinstance(value, str):
            raise saved.misfit(key, "a name or None", value)
        return value
    return saved.as_number(key, value, high=math.inf)


def step_and_tensors(
    entry: Mapping[str, Any], slots: Collection[str], index: int, parameter: Tensor
) -> tuple[int, dict[str, Tensor]]:
    """The count of steps and the tensors in one parameter's entry."""
    tensors = {}
    for slot, value in entry.items():
        if slot == "step" or value is None:
            continue
        try:
            tensors[slot] = as_tensor(value)
        except (TypeError, ValueError):
            raise saved.misfit(slot, "a tensor", value) from None
        if (shape := tensors[slot].shape) != parameter.shape:
            raise ValueError(f"{slot} of parameter {index} has shape {shape}, not {parameter.shape}")
    step = saved.whole(entry, "step") if "step" in entry else int(bool(tensors))
    if tensors.keys() != set(slots) and (tensors or step):
        raise ValueError(f"parameter {index} has {sorted(map(str, tensors))}, but needs {sorted(slots)}")
    return step, tensors
