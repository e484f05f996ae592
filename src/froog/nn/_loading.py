"""Matching a checkpoint's entries to a module's tensors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.support import callers

_WRAPPERS = ("state_dict", "model_state_dict", "model")
_PREFIXES = ("module.", "_orig_mod.")  # left by PyTorch's DataParallel and compile


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def as_tensor(value: Any) -> Tensor:
    """A checkpoint's entry as a tensor. Arrays are copied, since their owners may write to them."""
    if isinstance(value, Tensor):
        return value.detach()
    if hasattr(value, "detach"):  # PyTorch's, which cannot hand bfloat16 to NumPy
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    return Tensor(np.array(value), requires_grad=False)


def unwrapped(state: Mapping[str, Any], targets: Mapping[str, Tensor]) -> dict[str, Any]:
    """Without the wrappers that training scripts put around a state, and prefixes that `targets` lack."""
    for wrapper in _WRAPPERS:
        if isinstance(state.get(wrapper), Mapping):
            return unwrapped(state[wrapper], targets)
    entries = dict(state)
    for prefix in _PREFIXES * 2:
        if all(str(key).startswith(prefix) for key in entries) and not entries.keys() & targets.keys():
            entries = {str(key).removeprefix(prefix): value for key, value in entries.items()}
    return entries


def load(owner: str, targets: Mapping[str, Tensor], state: Mapping[str, Any], strict: bool) -> Unmatched:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict: expected a dict of tensors, not {type(state).__name__}; "
            f"froog.load(path) reads one from a file"
        )
    entries = unwrapped(state, targets)
    values: dict[int, tuple[str, Tensor]] = {}
    problems = []
    for key, target in targets.items():
        if key not in entries:
            continue
        try:
            value = as_tensor(entries[key])
        except (TypeError, ValueError):
            problems.append(f"{key} is a {type(entries[key]).__name__}, not a tensor")
            continue
        if key.endswith("num_batches_tracked") and value.size == 1:
            value = P.reshape(value, shape=target.shape)
        if value.shape != target.shape:
            problems.append(f"{key} has shape {value.shape}, but the model needs {target.shape}")
        elif id(target) in values and not _same(values[id(target)][1], value):
            problems.append(f"{key} and {values[id(target)][0]} differ, but the model ties them together")
        else:
            values[id(target)] = key, value

    # Files hold tied weights under one of their names, and older ones have no batch counts.
    given = {id(target) for key, target in targets.items() if key in entries}
    missing = [k for k, t in targets.items() if id(t) not in given and not k.endswith("num_batches_tracked")]
    unexpected = [str(key) for key in entries if key not in targets]
    if problems or strict and (missing or unexpected):
        for what, keys in ("missing", missing), ("unexpected", unexpected):
            if keys and strict:
                problems.append(f"{what} keys (strict=False skips them): {', '.join(keys)}")
        if any(re.search(r"weight\.q\d_\w_v\d+$", key) for key in unexpected):
            problems.append("for its quantised weights, first call nn.quantize(model, like=state)")
        listed = "\n  ".join(problems)
        raise ValueError(f"load_state_dict: the state does not fit {owner}, which is unchanged:\n  {listed}")

    # Convert everything first: a device that runs out of memory must not leave half a model.
    by_id = {id(target): target for target in targets.values()}
    ready = [(by_id[i], value.astype(by_id[i].dtype).to(by_id[i].device)) for i, (_, value) in values.items()]
    for (key, given_value), (_, value) in zip(values.values(), ready):
        is_narrowed = value.dtype != given_value.dtype and not dtypes.is_float(value.dtype)
        if is_narrowed and not _same(given_value, value):
            callers.warn(
                f"load_state_dict: {key} holds {given_value.dtype} values that change on the way into the "
                f"model's {value.dtype}; give the model's tensor the checkpoint's dtype"
            )
    for target, value in ready:
        target.assign(value)
    return Unmatched(missing, unexpected)


def _same(a: Tensor, b: Tensor) -> bool:
    first, second = np.asarray(a._read()), np.asarray(b._read())
    return first is second or np.array_equal(first, second, equal_nan=first.dtype == dtypes.float32)
