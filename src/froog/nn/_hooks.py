"""Calling a module that has hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from froog.core import autograd
from froog.core.dispatch import context
from froog.core.tensor import Tensor
from froog.functions.hooks import Handle, replacement

BEFORE, AFTER, BEFORE_BACKWARD, AFTER_BACKWARD = range(4)

Gradients = tuple[Tensor | None, ...]


class Hook(Handle):
    def __init__(self, module: Any, when: int, function: Callable[..., Any], with_kwargs: bool) -> None:
        self.module, self.when, self.function, self.with_kwargs = module, when, function, with_kwargs

    def remove(self) -> None:
        self.module._hooks = tuple(hook for hook in self.module._hooks if hook is not self)


def register(
    module: Any, when: int, function: Callable[..., Any], prepend: bool, with_kwargs: bool = False
) -> Handle:
    if not callable(function):
        raise TypeError(f"{type(module).__name__}: a hook must be a function, not {function!r}")
    hook = Hook(module, when, function, with_kwargs)
    module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)
    return hook


def call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    before, after, *backward = ([hook for hook in module._hooks if hook.when == when] for when in range(4))
    for hook in before:
        if hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif (changed := hook.function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    watcher = _Backward(module, *backward) if any(backward) and context.recording else None
    args = watcher.entering(args) if watcher else args
    output = module.forward(*args, **kwargs)
    for hook in after:
        changed = hook.function(module, args, *[kwargs] * hook.with_kwargs, output)
        output = output if changed is None else changed
    return watcher.leaving(output) if watcher else output


class _Backward:
    """The backward hooks of one call. They sit on a gate before the inputs, and one behind the outputs."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.of_outputs: Gradients | None = None

    def entering(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.count, self.has_gate = len(args), any(map(_has_gradient, args))
        return _gated(args, self._at_inputs)

    def leaving(self, output: Any) -> Any:
        if not isinstance(output, (Tensor, tuple)):
            raise TypeError(
                f"{type(self.module).__name__}: a backward hook needs forward to return a tensor or a "
                f"tuple, not a {type(output).__name__}; use register_hook on the tensors"
            )
        if isinstance(output, Tensor):
            return _gated([output], self._at_outputs)[0]
        return getattr(output, "_make", tuple)(_gated(output, self._at_outputs))

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        for hook in self.before:
            gradients = _replaced(hook.function(self.module, gradients), gradients)
        self.of_outputs = gradients
        if not self.has_gate:  # as in a first layer
            self._at_inputs((None,) * self.count)
        return gradients

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        of_outputs, self.of_outputs = self.of_outputs, None
        for hook in self.after if of_outputs else ():
            gradients = _replaced(hook.function(self.module, gradients, of_outputs), gradients)
        return gradients


def _has_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _gated(values: Sequence[Any], watch: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """The same values, whose gradients pass through `watch` together."""
    places = [place for place, value in enumerate(values) if _has_gradient(value)]
    if not places:
        return tuple(values)
    tensors, count = [values[place] for place in places], len(values)
    gated = dict(zip(places, autograd.attach(tensors, tensors, lambda gradients: gradients)))

    def hook(parts: dict[int, Tensor]) -> dict[int, Tensor | None]:
        by_place = {places[number]: gradient for number, gradient in parts.items()}
        watched = watch(tuple(map(by_place.get, range(count))))
        return {number: watched[place] for number, place in enumerate(places)}

    gate: Any = gated[places[0]]._node
    gate.parents[0].hooks = (hook,)
    return tuple(gated.get(place, value) for place, value in enumerate(values))


def _replaced(new: Any, old: Gradients) -> Gradients:
    if new is None:
        return old
    if not isinstance(new, (tuple, list)) or len(new) != len(old):
        raise ValueError(f"backward: a module's hook must return None or a tuple of {len(old)} gradients")
    return tuple(None if a is None or b is None else replacement("backward", a, b) for a, b in zip(new, old))
