"""Functions that turn a function into another: its gradient, its batched form, one that saves memory.

Arguments and results may be tensors, or lists, tuples and dicts of them. The transforms nest to any order,
work under `jit` and under `no_grad()`, and never touch `.grad`.
"""

from froog.transforms.derivatives import checkpoint, functional_call, grad, jvp, value_and_grad, vjp, vmap
from froog.transforms.jacobians import hessian, jacobian

__all__ = [
    "checkpoint",
    "functional_call",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
