"""What a program asks of each tensor from outside, and what it leaves in it."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from froog.core import autograd
from froog.core.tensor import Tensor
from froog.jitting.capture import Outside, permuted_strides
from froog.jitting.trace import Trace
from froog.support import ledger
from froog.support import strides as S

_NOTHING: weakref.ref[Any] = weakref.ref(np.empty(0))


class Binding:
    """What one outside tensor must look like, without keeping an argument or a buffer alive."""

    def __init__(self, found: Outside, trace: Trace, index: dict[Outside, int]) -> None:
        buffer, node, grad, stepped = found.before
        self.slot, self.argument, self.variable = found.slot, found.argument, found.variable
        self.parent = index[found.gradient_of] if found.gradient_of else None
        fixed = self.argument is None and self.parent is None and self.variable is None
        self.tensor = found.tensor if fixed else None
        self.spec = buffer.shape, buffer.dtype, found.placeholder.device
        self.constant = node is None
        # A backward pass that went on into a graph from outside depends on that very graph.
        self.history = node if node and node.parents and node in trace.capture.differentiated else None
        self.hooks = found.hooks if found.writes_grad else None  # those that ran in the trace
        self.grad_before = grad_state(grad, stepped) if found.reads_grad else None
        self.value, self.grad, self.stepped = found.value, found.grad, found.stepped
        self.writes_grad, self.replaces_grad = found.writes_grad, found.replaces_grad
        self.in_place = found.value is not None and found.value.number in trace.graph.updates
        self.strides = found.placeholder.node.strides or ()
        self.permuted = not S.is_dense(buffer.shape, self.strides)  # traced in the order that it came in
        self.checked = _NOTHING  # the last buffer that was found ready

    def misfit(self, tensor: Tensor) -> str | None:
        buffer = tensor._buffer
        if self.argument is None and (buffer.shape, buffer.dtype, buffer.device) != self.spec:
            return "the shape, dtype or device of a tensor that it uses"
        if self.permuted and buffer is not self.checked() and permuted_strides(buffer) != self.strides:
            return "the order in memory of a tensor's axes"
        is_constant = self.constant if self.tensor is None else tensor._node is None
        if is_constant != self.constant or self.history and self.history is not tensor._node:
            return "the requires_grad or history of a tensor that it uses"
        if self.hooks is not None and tensor._node and tensor._node.hooks != self.hooks:
            return "the hooks of a tensor that it uses"
        return None


def grad_state(grad: Tensor | None, use: ledger.Use | None) -> tuple[bool, bool, bool]:
    stepped = use and use.passes
    return grad is None, stepped is None, stepped == autograd.passes[0]
