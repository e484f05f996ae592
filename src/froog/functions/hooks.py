"""Functions that watch or change a gradient on its way back."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import froog.core.tensor as tensors
from froog.core.autograd import Node
from froog.core.dispatch import context

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

changes = [0]  # counts hooks that come and go, which spares `jit` a look at every tensor


class Handle:
    """What registering a hook returns. `remove()` takes the hook away, as does the end of a `with` block."""

    def remove(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *_: Any) -> None:
        self.remove()


class _GradientHook(Handle):
    def __init__(self, node: Node, function: Callable[[Tensor], Any]) -> None:
        self.node, self.function = weakref.ref(node), function

    def __call__(self, gradient: Tensor) -> Tensor:
        return replacement("register_hook", self.function(gradient), gradient)

    def remove(self) -> None:
        if (node := self.node()) is not None:
            node.hooks = tuple(hook for hook in node.hooks if hook is not self)
            changes[0] += 1


def replacement(name: str, new: Any, old: Tensor) -> Tensor:
    """The gradient that goes on, after a hook has returned `new`."""
    if new is None:
        return old
    if not isinstance(new, tensors.Tensor) or new.shape != old.shape:
        found = f"shape {new.shape}" if isinstance(new, tensors.Tensor) else f"a {type(new).__name__}"
        raise ValueError(f"{name}: a hook must return None or a tensor of shape {old.shape}, not {found}")
    return new.astype(old.dtype)


def register_hook(x: Tensor, /, hook: Callable[[Tensor], Any]) -> Handle:
    """Call `hook` with each gradient of `x`, of any shape. A tensor that it returns replaces the gradient.

    >>> x = froog.Tensor([1.0, 2.0])
    >>> with x.register_hook(lambda gradient: gradient * 10):
    ...     (x * x).sum().backward()
    >>> x.grad.tolist()
    [20.0, 40.0]
    """
    if x._node is None:
        raise RuntimeError("register_hook: no gradient reaches this tensor; was it computed under no_grad()?")
    context.mode.touch(x, "hooks", writing=True)
    handle = _GradientHook(x._node, hook)
    x._node.hooks += (handle,)
    changes[0] += 1
    return handle
