"""Jacobians, and checking a gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from froog.core.autograd import no_grad
from froog.core.dtypes import is_float
from froog.core.tensor import Tensor
from froog.transforms import vjp

__all__ = ["gradcheck", "jacobian", "numerical_jacobian"]


def jacobian(f: Callable[[Tensor], Tensor], x: Tensor) -> np.ndarray:
    """The derivative of each element of `f(x)` by each element of `x`: an array of (outputs, inputs).

    >>> froog.gradient.jacobian(lambda x: x * x, froog.Tensor([1, 2])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    with no_grad():
        value, pullback = vjp(f, x if is_float(x.dtype) else x.astype(np.float32))
        rows = np.zeros((value.size, x.size), np.float64 if x.dtype == np.float64 else np.float32)
        for i in range(value.size):
            rows[i] = pullback(np.eye(1, value.size, i).reshape(value.shape))[0].numpy().ravel()
    return rows


def numerical_jacobian(f: Callable[[Tensor], Tensor], x: Tensor, eps: float = 1e-6) -> np.ndarray:
    """`jacobian`, of shape (outputs, inputs), from central differences. `f` receives float64.

    >>> froog.gradient.numerical_jacobian(lambda x: x * x, froog.Tensor([1, 2])).round(6).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    centre = x.numpy().astype(np.float64)  # in float32, rounding would swamp a step of 1e-6

    def at(point: np.ndarray) -> np.ndarray:
        return f(Tensor(np.asarray(point), device=x.device)).numpy().astype(np.float64).ravel()

    columns = np.zeros((at(centre).size, x.size))
    for i in range(x.size):
        step = eps * np.eye(1, x.size, i).reshape(x.shape)
        columns[:, i] = (at(centre + step) - at(centre - step)) / (2 * eps)
    return columns


def gradcheck(
    f: Callable[[Tensor], Tensor], x: Tensor, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3
) -> bool:
    """Whether `jacobian` and `numerical_jacobian` agree at `x`, a tensor of any shape.

    >>> froog.gradient.gradcheck(lambda x: x.sigmoid(), froog.Tensor([1, 2]))
    True
    """
    return bool(np.allclose(jacobian(f, x), numerical_jacobian(f, x, eps), atol=atol, rtol=rtol))
