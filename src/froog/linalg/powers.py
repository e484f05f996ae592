"""Powers and the exponential of matrices, from products alone."""

from __future__ import annotations

import math
import operator
from typing import Any

from froog.core import dtypes
from froog.core.tensor import Tensor
from froog.functions.logic import where
from froog.functions.manipulation import concat
from froog.linalg._matrices import matrices, shaped, with_gradient
from froog.linalg.equations import inv
from froog.linalg.measures import matrix_norm
from froog.routines.factorizations import adjoint, identity_like
from froog.transforms.control import while_loop


def matrix_power(x: Any, n: int, /) -> Tensor:
    """(..., N, N) multiplied by itself `n` times; for a negative `n`, its inverse.

    >>> froog.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
    [[89, 55], [55, 34]]
    """
    x, n = shaped("matrix_power", x, square=True), operator.index(n)
    if n < 0:
        return matrix_power(inv(x), -n)
    result = x._alias() if n else identity_like(x)
    for bit in f"{n:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


def matrix_exp(x: Any, /) -> Tensor:
    """The exponentials `I + x + x @ x / 2 + ...` of (..., N, N).

    >>> froog.linalg.matrix_exp([[0, 3], [0, 0]]).tolist()
    [[1.0, 3.0], [0.0, 1.0]]
    """
    x = matrices("matrix_exp", x, square=True)
    size = x.shape[-1]

    def gradient(g: Tensor) -> Tensor:
        """It is a corner of the exponential of a matrix twice as large (Mathias, 1996)."""
        scale = matrix_norm(g.detach(), ord=1, keepdims=True)
        scale = where(scale > 0, scale, 1)  # so that a large gradient costs no accuracy
        blocks = concat([concat([adjoint(x), g / scale], -1), concat([x._filled(0), adjoint(x)], -1)], -2)
        return matrix_exp(blocks)[..., :size, size:] * scale

    return with_gradient(_exponential, x, gradient) if x.size else x


def _exponential(x: Tensor) -> Tensor:
    """Halve each matrix until Taylor's series is exact, and square the sum as often."""
    norm = matrix_norm(x, ord=1, keepdims=True)
    halvings = where(norm.isfinite(), norm.maximum(1).log2().ceil(), 0)
    small, terms = x * 0.5**halvings, 20 if x.dtype in dtypes.SINGLE else 12
    # Horner's scheme in the fourth power needs few products (Paterson and Stockmeyer, 1973).
    powers = [small, square := small @ small, square @ small, square @ square]
    total: Any = None
    for first in range(terms - 3, 0, -4):
        group = sum(power * (1 / math.factorial(first + k)) for k, power in enumerate(powers))
        total = group if total is None else group + powers[-1] @ total

    def squared(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        value, left = state
        return where(left > 0, value @ value, value), left - 1

    return while_loop(lambda state: (state[1] > 0).any(), squared, (total + identity_like(x), halvings))[0]
