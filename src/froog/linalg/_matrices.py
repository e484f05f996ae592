"""What the functions of this folder share: checking their matrices, and calling a primitive on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from froog.core.autograd import Primitive
from froog.core.dispatch import context, using
from froog.core.tensor import Tensor
from froog.functions.arguments import tensor, widened
from froog.transforms import batching


def shaped(name: str, x: Any, square: bool = False) -> Tensor:
    x = tensor(name, x)
    if x.ndim < 2 or square and x.shape[-2] != x.shape[-1]:
        wanted = "square matrices (..., N, N)" if square else "matrices (..., M, N)"
        raise ValueError(f"{name}: expected {wanted}, not shape {x.shape}")
    return x


def matrices(name: str, x: Any, square: bool = False) -> Tensor:
    """In floats of at least 32 bits, under a handle that later writes to `x` do not change."""
    return widened(name, shaped(name, x, square))[0]._alias()


def run(primitive: Primitive, *inputs: Tensor, **params: Any) -> Any:
    """Libraries differ on empty matrices, so none gets any. What results have cells then are identities."""
    if all(x.size for x in inputs):
        return primitive(*inputs, **params)
    specs = primitive.infer(primitive.name, *inputs, **params)
    nothing = inputs[0].real.sum().reshape(())  # 0, with the history of the input
    results = []
    for shape, dtype in specs if isinstance(specs, list) else [specs]:
        zeros = nothing.astype(dtype).broadcast_to(shape)
        results.append((zeros + 1).tril().triu() if zeros.size and zeros.ndim == inputs[0].ndim else zeros)
    return results if isinstance(specs, list) else results[0]


def with_gradient(
    function: Callable[[Tensor], Tensor], a: Tensor, gradient: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(a)`, whose pullback is `gradient`, since that of its own steps would fail somewhere."""
    with using(recording=False, autocast=None):
        result = function(a)
    if not (context.recording and a.requires_grad):
        return result
    return batching.attach([result], [a], lambda gradients: [gradient(gradients[0])])[0]
