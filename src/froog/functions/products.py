"""Matrix products and contractions, all through the one matmul primitive."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import froog.core.tensor as tensors
from froog.core import dtypes, shapes
from froog.core import primitives as P
from froog.core.dispatch import context, using
from froog.core.shapes import Shape
from froog.functions import manipulation, promotion, reductions
from froog.functions.arguments import cast, listed_axes, one_axis, reshaped, spread
from froog.functions.promotion import pair, promoted
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


@hinted
def autocast(dtype: Any = "bfloat16") -> AbstractContextManager[None]:
    """Within this block, matrix products, convolutions and attention take float32 operands in `dtype`.

    `dtype` is bfloat16 or float16; None turns it off. Weights and their gradients keep their own type.

    >>> with froog.autocast(froog.float16):
    ...     (froog.ones((2, 3)) @ froog.ones((3, 4))).dtype
    dtype('float16')
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if dtype is not None and not (dtypes.is_float(dtype) and dtype.itemsize == 2):
        raise TypeError(f"autocast: the type must be bfloat16, float16 or None, not {dtype}")
    return using(autocast=dtype)


def _factors(name: str, *operands: Any) -> list[Tensor]:
    if (narrow := context.autocast) is not None:
        common = promotion.result_type(name, *operands)
        if dtypes.is_float(common) and common.itemsize <= 4:
            operands = tuple(cast(x, narrow) if isinstance(x, tensors.Tensor) else x for x in operands)
    return pair(name, *operands) if len(operands) == 2 else promoted(name, *operands)


def matmul(a: Any, b: Any, /) -> Tensor:
    """(..., M, K) by (..., K, N) gives (..., M, N). Leading axes broadcast; a vector has no M, or no N.

    >>> froog.matmul([[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    a, b = _factors("matmul", a, b)
    left, right = a.shape, b.shape
    if not left or not right:
        raise ValueError(f"matmul: shapes {left} and {right} need at least one axis each; use * for scalars")
    inner, columns = (right[0], ()) if len(right) == 1 else (right[-2], right[-1:])
    if left[-1] != inner:
        raise ValueError(
            f"matmul: shapes {left} and {right} do not line up: {left[-1]} columns against {inner} rows"
        )
    if len(left) == len(right) == 2:
        return P.matmul(a, b)
    if len(right) <= 2:  # one large product instead of many small ones
        product = P.matmul(
            reshaped(a, (math.prod(left[:-1]), inner)), reshaped(b, (inner, math.prod(columns)))
        )
        return reshaped(product, left[:-1] + columns)
    batch, rows = shapes.common(f"matmul of {left} and {right}", left[:-2], right[:-2]), left[-2:-1]
    product = P.matmul(spread(a, (*batch, math.prod(rows), inner)), spread(b, batch + right[-2:]))
    return reshaped(product, batch + rows + columns)


@hinted
def vecdot(a: Any, b: Any, /, axis: int = -1) -> Tensor:
    """Dot products along `axis`, which leaves the shape. The other axes broadcast, and `a` is conjugated.

    >>> froog.vecdot([[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    a, b = (manipulation.moveaxis(x, one_axis("vecdot", axis, x.ndim), -1) for x in pair("vecdot", a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: vectors of {a.shape[-1]} and {b.shape[-1]} values do not line up")
    return reductions.sum(a.conj() * b, -1, dtype=a.dtype)


def outer(a: Any, b: Any, /) -> Tensor:
    """Vectors (M,) and (N,) give the matrix (M, N) of all their products.

    >>> froog.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    a, b = pair("outer", a, b)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: expected two vectors, not shapes {a.shape} and {b.shape}; flatten them")
    return P.reshape(a, shape=(a.size, 1)) * b


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Tensor:
    """Sums of products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes.
    The result has the other axes of `a`, then those of `b`.

    >>> froog.tensordot(froog.ones((2, 3, 4)), froog.ones((3, 4, 5))).shape
    (2, 5)
    """
    a, b = _factors("tensordot", a, b)
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise ValueError(f"tensordot: the number of axes cannot be negative, as {axes} is")
        axes = range(-axes, 0), range(axes)
    left, right = listed_axes("tensordot", axes[0], a.ndim), listed_axes("tensordot", axes[1], b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"tensordot: axes {left} of shape {a.shape} do not match axes {right} of {b.shape}")
    first = [f"a{i}" for i in range(a.ndim)]
    second = [first[left[right.index(i)]] if i in right else f"b{i}" for i in range(b.ndim)]
    return _contract(_Term(a, first), _Term(b, second), set(first) ^ set(second)).values


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    values: Tensor
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.values.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Sequence[str]) -> Tensor:
        axes = tuple(map(self.labels.index, labels))
        return self.values if labels == self.labels else P.permute(self.values, axes=axes)

    def summed(self, keep: set[str]) -> _Term:
        axes = [i for i, label in enumerate(self.labels) if label not in keep]
        values = reductions.sum(self.values, axes, dtype=self.values.dtype) if axes else self.values
        return _Term(values, [label for label in self.labels if label in keep])

    def without_repeats(self) -> _Term:
        """A label that stands on several axes selects their diagonal."""
        for label in self.labels:
            if (count := self.labels.count(label)) > 1:
                others = [i for i, other in enumerate(self.labels) if other != label]
                x = manipulation.moveaxis(self.values, others, range(len(others)))
                size = x.shape[-1]
                flat = manipulation.flatten(x, len(others))
                line = P.slice_axis(flat, len(others), 0, size, step=sum(size**i for i in range(count)))
                return _Term(line, [*(self.labels[i] for i in others), label]).without_repeats()
        return self


def _contract(a: _Term, b: _Term, keep: set[str]) -> _Term:
    a, b = a.summed(keep | set(b.labels)), b.summed(keep | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in keep]
    inner = [label for label in a.labels if label not in keep]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    lead, depth = a.sizes(batch), math.prod(a.sizes(inner))
    left = reshaped(a.ordered(batch + rows + inner), (*lead, math.prod(a.sizes(rows)), depth))
    right = reshaped(b.ordered(batch + inner + columns), (*lead, depth, math.prod(b.sizes(columns))))
    product = P.matmul(left, right) if inner else left * right
    return _Term(reshaped(product, lead + a.sizes(rows) + b.sizes(columns)), batch + rows + columns)


def _labels(term: str, hidden: int) -> list[str]:
    """Letters, and a number for each axis that "..." hides, counted from the right so that they broadcast."""
    before, dots, after = term.partition("...")
    if not all(letter.isalpha() for letter in before + after):
        raise ValueError(f"einsum: {term!r} may hold only letters and one '...'")
    return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    inputs, arrow, output = "".join(equation.split()).partition("->")
    if len(written := inputs.split(",")) != len(operands):
        raise ValueError(f"einsum: {equation!r} names {len(written)} operands, but there are {len(operands)}")
    terms = [_Term(x, _labels(term, x.ndim - len(term) + 3)) for x, term in zip(operands, written)]
    for (x, labels), term in zip(terms, written):
        if len(labels) != x.ndim:
            raise ValueError(f"einsum: {term!r} does not fit an operand of shape {x.shape}")
    counts = collections.Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if label.isalpha() and counts[label] == 1))
    result = _labels(output, sum(not label.isalpha() for label in counts))
    if len(set(result)) != len(result) or not set(result) <= set(counts):
        raise ValueError(
            f"einsum: each letter of the result of {equation!r} must be an input's, and come once"
        )
    return terms, result


def einsum(equation: str, /, *operands: Any) -> Tensor:
    """Sums of products, with a letter for each axis as in NumPy; the result has the axes after "->".
    Operands are contracted in pairs, the smallest result first.

    >>> froog.einsum("bij,bjk->bik", froog.ones((5, 2, 3)), froog.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)) and "," in equation:
        operands = tuple(operands[0])
    if not isinstance(equation, str) or not operands:
        raise TypeError("einsum: expected an equation such as 'ij,jk->ik', and then its operands")
    terms, result = _parse(equation, _factors("einsum", *operands))
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shown = label if label.isalpha() else "..."
                raise ValueError(f"einsum: {shown!r} in {equation!r} has both size {sizes[label]} and {size}")
    terms = [
        _Term(spread(x, tuple(sizes[a] for a in labels)), labels).without_repeats() for x, labels in terms
    ]

    def needed_after(chosen: tuple[int, int]) -> set[str]:
        return set(result).union(*(term.labels for i, term in enumerate(terms) if i not in chosen))

    def result_size(chosen: tuple[int, int]) -> int:
        labels = {label for i in chosen for label in terms[i].labels}
        return math.prod(sizes[label] for label in labels & needed_after(chosen))

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _contract(terms[i], terms[j], needed_after((i, j)))
        del terms[j]
    return terms[0].summed(set(result)).ordered(result)._alias()
