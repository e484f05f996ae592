"""Whole matrices of derivatives: a pullback, or a push forward, mapped over the rows of an identity."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.support import nesting
from froog.transforms.derivatives import Function, _Call, _like, _of_arguments, vmap

_MOST_PULLBACKS = 256  # beyond so many outputs, few inputs are pushed forward instead


def jacobian(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The derivative of each value that `function` returns by each value of the arguments at `argnums`.

    A result of shape S and an argument of shape T give a tensor of shape S + T. If they are nested, each
    result is replaced by the nesting of the arguments. `has_aux` is as in `grad`.

    >>> froog.jacobian(lambda x: x * x)(froog.Tensor([1, 2])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian("jacobian", function, argnums, has_aux)


def hessian(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `function`. If it returns one number, they have shape T + T for an
    argument of shape T; else this is the `jacobian` of its `jacobian`.

    >>> froog.hessian(lambda x: (x**3).sum())(froog.Tensor([1, 2])).tolist()
    [[6.0, 0.0], [0.0, 12.0]]
    """

    @_like(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if has_aux and isinstance(result, (tuple, list)) and len(result) == 2:
            return _as_number(result[0]), result[1]
        return _as_number(result)

    return _jacobian("hessian", _jacobian("hessian", plain, argnums, has_aux), argnums, has_aux)


def _as_number(value: Any) -> Any:
    """`x.sum()` has shape (1,), but stands for a number."""
    return value.reshape(()) if isinstance(value, Tensor) and value.shape == (1,) else value


def _jacobian(name: str, function: Function, argnums: int | Sequence[int], has_aux: bool) -> Function:
    @_like(function)
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Call(name, *_of_arguments(name, function, argnums, args, kwargs), has_aux)
        for y in call.results:
            if not dtypes.is_float(y.dtype) or dtypes.is_complex(y.dtype):
                raise TypeError(f"{name}: the function must return real floats, not {y.dtype}")
        nested = [nesting.unflatten(call.signature, row) for row in _blocks(call)]
        found = nesting.unflatten(call.structure, [x[0] if isinstance(argnums, int) else x for x in nested])
        return (found, call.aux) if has_aux else found

    return derivatives


def _blocks(call: _Call) -> list[list[Tensor]]:
    """For each result, its derivatives by each input."""
    xs, ys = call.inputs, call.results
    inputs, outputs = sum(x.size for x in xs), sum(y.size for y in ys)
    if outputs > max(_MOST_PULLBACKS, 4 * inputs) > 0 and not any(dtypes.is_complex(x.dtype) for x in xs):
        pushed = [_cut(stack, xs) for stack in vmap(call.push)(_basis(xs))]
        blocks = [[block.moveaxis(0, -1) for block in row] for row in pushed]
    else:
        pulled = [_cut(stack, ys) for stack in vmap(call.pull)(_basis(ys))]
        blocks = [list(row) for row in zip(*pulled)]
    return [[block.reshape(y.shape + x.shape) for block, x in zip(row, xs)] for row, y in zip(blocks, ys)]


def _basis(tensors: list[Tensor]) -> list[Tensor]:
    """An identity matrix over all their cells, with its columns shared out among them."""
    count, basis = sum(x.size for x in tensors), []
    for x, start in zip(tensors, itertools.accumulate((x.size for x in tensors), initial=0)):
        rows, columns = (P.iota(x._scalar(0, dtypes.int32), shape=(size,)) for size in (count, x.size))
        basis.append((rows[:, None] == columns + start).astype(x.dtype).reshape((count, *x.shape)))
    return basis


def _cut(stack: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    return stack.split(list(itertools.accumulate(x.size for x in tensors[:-1])))
