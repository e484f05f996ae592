"""Linear maps, embeddings, dropout and reshaping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from froog import random
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.functions import manipulation
from froog.functions.arguments import one_axis
from froog.nn import init
from froog.nn._checks import expect_shape, floats, lowered, probability, tensor_like, view
from froog.nn.module import Module
from froog.nn.quantized_weight import QuantizedWeight


def linear(x: Any, weight: Tensor | QuantizedWeight, bias: Tensor | None = None) -> Tensor:
    """(..., in) times the transpose of `weight` (out, in), plus `bias` (out,), gives (..., out).

    >>> F.linear(froog.Tensor([1, 2]), froog.Tensor([[3, 4]])).tolist()
    [11.0]
    """
    if isinstance(weight, QuantizedWeight):
        return weight._linear(x, bias)
    x, weight, bias = lowered("linear", x, weight, bias)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"linear: input {x.shape} does not fit weight {weight.shape}; expected (..., in) and (out, in)"
        )
    expect_shape("linear", "the bias", bias, weight.shape[:1])
    y = P.matmul(view(x, math.prod(x.shape[:-1]), x.shape[-1]), P.swap(weight))
    return view(y if bias is None else y + bias, *x.shape[:-1], weight.shape[0])


class Linear(Module):
    """Maps (..., in_features) to (..., out_features).

    >>> nn.Linear(4, 2)(froog.ones((3, 4))).shape
    (3, 2)
    """

    lora_adapter: Module | None = None  # see `add_lora`

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        bound = max(in_features, 1) ** -0.5
        self.weight = init._parameter(out_features, in_features, bound=bound)
        self.bias = init._parameter(out_features, bound=bound) if bias else None

    def forward(self, x: Any) -> Tensor:
        y = linear(x, self.weight, self.bias)
        return y if self.lora_adapter is None else y + self.lora_adapter(x)


class TransposedLinear(Module):
    """A linear layer whose weight is (in, out), as GPT-2's are, until it is quantised."""

    weight: Tensor | QuantizedWeight
    bias: Tensor | None
    lora_adapter: Module | None = None

    def forward(self, x: Any) -> Tensor:
        y = linear(x, self.weight.T if is_transposed(self) else self.weight, self.bias)
        return y if self.lora_adapter is None else y + self.lora_adapter(x)


def is_transposed(layer: Module) -> bool:
    return isinstance(layer, TransposedLinear) and not isinstance(layer.weight, QuantizedWeight)


def _indices(name: str, what: str, value: Any, like: Tensor) -> Tensor:
    value = tensor_like(value, like)
    if value.dtype.kind not in "iu":
        raise TypeError(f"{name}: {what} must be integers, not {value.dtype}; use froog.asarray or astype")
    return value.astype(dtypes.int64)


def embedding(indices: Any, weight: Tensor | QuantizedWeight, padding_idx: int | None = None) -> Tensor:
    """Rows of `weight` (V, D) for integer `indices` (...): (..., D). Row `padding_idx` gets no gradient.

    >>> F.embedding([1, 1], froog.Tensor([[1, 2], [3, 4]])).tolist()
    [[3.0, 4.0], [3.0, 4.0]]
    """
    if isinstance(weight, QuantizedWeight):
        return weight._rows(_indices("embedding", "indices", indices, weight._like))
    indices = _indices("embedding", "indices", indices, weight)
    if weight.ndim != 2:
        raise ValueError(f"embedding: the weight must be (entries, features), not {weight.shape}")
    count, width = weight.shape
    column = P.check_index(view(indices, indices.size, 1), size=count, what="embedding")
    rows = P.gather(weight, P.broadcast(column, shape=(indices.size, width)), axis=0)
    if padding_idx is not None:
        rows = P.where(column == padding_idx % count, rows.detach(), rows)
    return view(rows, *indices.shape, width)


class Embedding(Module):
    """A table that maps integers (...) to vectors (..., embedding_dim).

    >>> nn.Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx {padding_idx} is not among {num_embeddings} entries")
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = init._parameter(num_embeddings, embedding_dim)
        init.normal_(self.weight)
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def forward(self, indices: Any) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx)


def one_hot(labels: Any, num_classes: int) -> Tensor:
    """Integer labels (...) as int64 rows (..., num_classes) that hold a single 1.

    >>> F.one_hot([2, 0], 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    labels = _indices("one_hot", "labels", labels, Tensor(0))
    column = P.check_index(view(labels, *labels.shape, 1), size=num_classes, what="one_hot")
    return (column == P.iota(labels._scalar(0), shape=(num_classes,))).astype(dtypes.int64)


def dropout(x: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element of any shape with probability `p`, and scale the rest by 1 / (1 - p).

    >>> F.dropout(froog.ones(2), training=False).tolist()
    [1.0, 1.0]
    """
    (x,), p = floats("dropout", x), probability("dropout", "p", p)
    if not training or p == 0:
        return x._alias()
    kept = random.bernoulli(1 - p, x.shape, device=x.device)
    return P.where(kept, x * (1 / (1 - p) if p < 1 else 0), x._scalar(0))


def dropout2d(x: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, ...).

    >>> F.dropout2d(froog.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """
    (x,) = floats("dropout2d", x)
    return x * dropout(x._filled(1, x.shape[:2] + (1,) * (x.ndim - 2)), p, training)


class Dropout(Module):
    """While training, zeroes each element of any shape with probability `p`, and scales up the rest.

    >>> nn.Dropout(0.5).eval()(froog.ones(2)).tolist()
    [1.0, 1.0]
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = probability(type(self).__name__, "p", p)

    def forward(self, x: Any) -> Tensor:
        return dropout(x, self.p, self.training)


class Dropout2d(Dropout):
    """While training, zeroes whole channels of (N, C, ...).

    >>> nn.Dropout2d(0.5)(froog.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """

    def forward(self, x: Any) -> Tensor:
        return dropout2d(x, self.p, self.training)


class Dropout3d(Dropout2d):
    """While training, zeroes whole channels of (N, C, D, H, W).

    >>> nn.Dropout3d(0.5)(froog.ones((1, 3, 4, 8, 8))).shape
    (1, 3, 4, 8, 8)
    """


class Identity(Module):
    """Returns its input, of any shape.

    >>> nn.Identity()(3)
    3
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default (N, ...) becomes (N, features).

    >>> nn.Flatten()(froog.ones((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Tensor:
        x = x if isinstance(x, Tensor) else floats("Flatten", x)[0]
        return manipulation.flatten(x, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits axis `dim` into axes of the given sizes.

    >>> nn.Unflatten(1, (3, 4))(froog.ones((2, 12))).shape
    (2, 3, 4)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, x: Any) -> Tensor:
        x = x if isinstance(x, Tensor) else floats("Unflatten", x)[0]
        axis = one_axis("Unflatten", self.dim, x.ndim)
        return manipulation.reshape(x, (*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))
