"""How each primitive runs on a whole batch at once. Internal.

A rule receives the primitive and its operands, of which at least one is batched, and returns the result
with the batch as its first axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from froog.composites import attention, pooling
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import (
    ELEMENTWISE,
)
from froog.core.shapes import Shape
from froog.core.tensor import Tensor
from froog.routines import factorizations, fourier


class Operand(NamedTuple):
    tensor: Tensor
    batched: bool  # whether the tensor's first axis is the batch; if not, all examples share the tensor
    examples: int

    @property
    def shape(self) -> Shape:
        """Of one example."""
        return self.tensor.shape[self.batched :]

    def full(self) -> Tensor:
        return self.tensor if self.batched else P.broadcast(self.tensor, shape=(self.examples, *self.shape))

    def with_rank(self, rank: int) -> Tensor:
        """Ready to broadcast against examples of `rank` axes."""
        if not self.batched or len(self.shape) == rank:
            return self.tensor
        return P.reshape(self.tensor, shape=(self.examples, *(1,) * (rank - len(self.shape)), *self.shape))

    def folded(self) -> Tensor:
        """(B, N, ...) as (B * N, ...)."""
        return P.reshape(self.full(), shape=(self.examples * self.shape[0], *self.shape[1:]))

    def unfold(self, result: Tensor) -> Tensor:
        return P.reshape(result, shape=(self.examples, self.shape[0], *result.shape[1:]))

    def in_channels(self) -> Tensor:
        """(B, N, C, H, W) as (N, B * C, H, W)."""
        n, channels, *image = self.shape
        return P.reshape(
            P.permute(self.full(), axes=(1, 0, 2, 3, 4)), shape=(n, self.examples * channels, *image)
        )


def _elementwise(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    rank = max(len(x.shape) for x in operands)
    return primitive(*(x.with_rank(rank) for x in operands), **params)


def _shifted(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    """The same operation, one axis further on."""
    if "axis" in params:
        params["axis"] += 1
    if "axes" in params:
        params["axes"] = tuple(axis + 1 for axis in params["axes"])
    for name, first in (("shape", operands[0].examples), ("starts", 0), ("steps", 1)):
        if name in params:
            params[name] = (first, *params[name])
    return primitive(*(x.full() for x in operands), **params)


def _permute(primitive: Primitive, x: Operand, axes: Shape) -> Any:
    return primitive(x.tensor, axes=(0, *(axis + 1 for axis in axes)))


def _broadcast(primitive: Primitive, x: Operand, shape: Shape) -> Any:
    return primitive(x.with_rank(len(shape)), shape=(x.examples, *shape))


def _iota(primitive: Primitive, x: Operand, shape: Shape) -> Any:
    return P.broadcast(primitive(x.tensor._scalar(0), shape=shape), shape=(x.examples, *shape))


def _matmul(primitive: Primitive, a: Operand, b: Operand) -> Any:
    # A shared matrix makes one large product, and is not copied for each example.
    if len(b.shape) == 2 and not b.batched:
        return a.unfold(primitive(a.folded(), b.tensor))
    if len(a.shape) == 2 and not a.batched:
        a, b = (x._replace(tensor=P.swap(x.tensor)) for x in (a, b))
        return P.swap(_matmul(primitive, b, a))
    return primitive(a.full(), b.full())


def _solve(primitive: Primitive, a: Operand, b: Operand, **params: Any) -> Any:
    if a.batched:
        return primitive(a.tensor, b.full(), **params)
    columns = b.tensor.moveaxis(0, -2)  # a shared matrix is factorised once
    return primitive(a.tensor, columns.flatten(-2), **params).reshape(columns.shape).moveaxis(-2, 0)


def _folded(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    """For operations that have a batch axis already: the two become one."""
    first = operands[0]
    if "shape" in params:
        params["shape"] = (first.examples * params["shape"][0], *params["shape"][1:])
    result = primitive(*(x.folded() for x in operands), **params)
    return first.unfold(result) if isinstance(result, Tensor) else [first.unfold(part) for part in result]


def _attention(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    if params.get("dropout"):  # each example has a key of its own
        return None
    examples, batch = operands[0].examples, operands[0].shape[0]
    full = (
        P.broadcast(x.full(), shape=(examples, batch, *x.shape[1:])) for x in operands
    )  # as a mask is not
    return _folded(primitive, *(Operand(x, True, examples) for x in full), **params)


def _pool(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    has_leading_axis = len(operands[0].shape) > len(params["size"])
    return (_folded if has_leading_axis else _shifted)(primitive, *operands, **params)


def _conv(primitive: Primitive, x: Operand, w: Operand, groups: int, **params: Any) -> Any:
    if not w.batched:
        if "shape" in params:
            params["shape"] = (x.examples * x.shape[0], *params["shape"][1:])
        return x.unfold(primitive(x.folded(), w.tensor, groups=groups, **params))
    # Each example has filters of its own, so it becomes groups of its own.
    if "shape" in params:
        n, channels, *image = params["shape"]
        params["shape"] = (n, x.examples * channels, *image)
    result = primitive(x.in_channels(), w.folded(), groups=groups * x.examples, **params)
    n, channels, *image = result.shape
    return P.permute(
        P.reshape(result, shape=(n, x.examples, channels // x.examples, *image)), axes=(1, 0, 2, 3, 4)
    )


def _conv_weight(
    primitive: Primitive, x: Operand, y: Operand, shape: Shape, groups: int, **params: Any
) -> Any:
    stacked = (x.examples * shape[0], *shape[1:])
    result = primitive(x.in_channels(), y.in_channels(), shape=stacked, groups=groups * x.examples, **params)
    return P.reshape(result, shape=(x.examples, *shape))


def _host(primitive: Primitive, *operands: Operand, function: Callable[..., Any], results: Any) -> Any:
    count, batched = operands[0].examples, [x.batched for x in operands]

    def for_each_example(*arrays: np.ndarray) -> list[np.ndarray]:
        stacks = [np.empty((count, *shape), dtype) for shape, dtype in results]
        for i in range(count):
            values = function(*(array[i, ...] if varies else array for array, varies in zip(arrays, batched)))
            for stack, value in zip(stacks, values):
                stack[i] = np.reshape(value, stack.shape[1:])
        return stacks

    stacked = tuple(((count, *shape), dtype) for shape, dtype in results)
    return primitive(*(x.tensor for x in operands), function=for_each_example, results=stacked)


RULES: dict[Primitive, Callable[..., Any]] = {
    **dict.fromkeys((P.sum, P.max, P.min, P.cumsum, P.argsort, P.reshape, P.slice, P.pad), _shifted),
    **dict.fromkeys((P.concat, P.windows, P.overlap_add, P.gather, P.scatter), _shifted),
    **dict.fromkeys((attention.attention, attention.attention_backward), _attention),
    **dict.fromkeys((pooling.max_pool, pooling.max_unpool), _pool),
    **dict.fromkeys(factorizations.ALL + fourier.ALL, _shifted),
    **dict.fromkeys((factorizations.solve, factorizations.solve_triangular), _solve),
    P.permute: _permute,
    P.broadcast: _broadcast,
    P.iota: _iota,
    P.matmul: _matmul,
    P.conv: _conv,
    P.conv_input: _conv,
    P.conv_weight: _conv_weight,
    P.host: _host,
}


def rule_for(primitive: Primitive) -> Callable[..., Any] | None:
    """None for a composite that is to run as its definition."""
    return _elementwise if primitive.kind == ELEMENTWISE else RULES.get(primitive)
