"""The weight of a linear layer or an embedding, in 4 to 8 bits a number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from froog.composites import quantized
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.tensor import Tensor
from froog.nn import _packing
from froog.nn._checks import expect_shape, lowered, one_of, view
from froog.nn.module import Module

VERSION = 1  # of the layout; a part of the key in a `state_dict`


def key_of(kind: str) -> str:
    return f"{kind.lower()}_v{VERSION}"


def _on_floats(name: str) -> Callable[..., Tensor]:
    return lambda self, *arguments: getattr(self.dequantize(), name)(*arguments)


class QuantizedWeight(Module):
    """A matrix (out, in) in one of GGUF's kinds of blocks, to stand for a layer's `weight`.

    `F.linear`, `F.embedding` and `x @ weight.T` work on its blocks; indexing and arithmetic dequantise it.
    It is not trained, but gradients pass through its products. The constructor gives one of zeros.

    >>> layer = nn.Linear(64, 16)
    >>> layer.weight = nn.QuantizedWeight.from_float(layer.weight, "Q4_0")
    >>> layer(froog.ones((3, 64))).shape, layer.weight.nbytes
    ((3, 16), 576)
    """

    KINDS = tuple(quantized.KINDS)
    ndim = 2
    requires_grad = False
    _like: Tensor

    def __init__(self, kind: str, shape: Sequence[int], dtype: Any = dtypes.float32) -> None:
        self.kind, self.shape = kind, _checked("QuantizedWeight", kind, shape)
        if not dtypes.is_float(dtype := dtypes.as_dtype(dtype)):
            raise TypeError(f"QuantizedWeight: dtype must be a float type, not {dtype}")
        panels = _packing.zero_panels(_packing.shape_of_panels(*self.shape, self._layout))
        self.register_buffer(key_of(kind), panels)
        self.register_buffer("_like", np.zeros((), dtype), persistent=False)  # follows `to(dtype)`

    @classmethod
    def from_gguf(
        cls, kind: str, shape: Sequence[int], data: Any, rows: Any = None, dtype: Any = dtypes.float32
    ) -> QuantizedWeight:
        """From the bytes of a GGUF tensor of `shape` (out, in), exactly. `rows` picks and orders its rows."""
        count, depth = _checked("from_gguf", kind, shape)
        block, each = _packing.GGUF_BLOCKS[kind], 256 if quantized.KINDS[kind].span == 256 else 32
        raw = np.frombuffer(np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data, np.uint8)
        if depth % each:
            raise ValueError(f"from_gguf: rows of {kind} hold a multiple of {each} weights, not {depth}")
        if raw.size != (wanted := count * depth // each * block.itemsize):
            raise ValueError(
                f"from_gguf: {kind} of shape {count, depth} takes {wanted} bytes, not {raw.size}"
            )
        if rows is not None:
            rows = np.asarray(rows)
            if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= count)).any():
                raise ValueError(f"from_gguf: rows must be a list of integers from 0 to {count - 1}")
        weight = cls(kind, (count if rows is None else len(rows), depth), dtype)
        _packing.fill_from_gguf(weight._panels.data, kind, raw.view(block).reshape(count, -1), rows)
        return weight

    @classmethod
    def from_float(cls, matrix: Any, kind: str = "Q4_0") -> QuantizedWeight:
        """The nearest to a float `matrix` (out, in), with its dtype and device. Any kind but Q6_K will do."""
        one_of("from_float", "kind", kind, *(name for name in cls.KINDS if name != "Q6_K"))
        matrix = matrix if isinstance(matrix, Tensor) else Tensor(matrix, requires_grad=False)
        weight = cls(kind, matrix.shape, matrix.dtype)
        _packing.fill_from_floats(weight._panels.data, weight._layout, np.asarray(matrix._read()))
        return weight.to(matrix.device)

    @property
    def _layout(self) -> quantized.Kind:
        return quantized.KINDS[self.kind]

    @property
    def _panels(self) -> Tensor:
        return getattr(self, key_of(self.kind))

    @property
    def bits(self) -> int:
        """Of each weight, without its share of the scales."""
        return self._layout.bits

    @property
    def size(self) -> int:
        """The number of weights."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._panels.size * 4

    @property
    def dtype(self) -> dtypes.DType:
        """The float type of its rows and of `dequantize()`."""
        return self._like.dtype

    @property
    def device(self) -> str:
        """Where its blocks are."""
        return self._panels.device

    def dequantize(self) -> Tensor:
        """The matrix (out, in) as an ordinary tensor."""
        whole = P.swap(quantized.dequantize(self._panels, self._like, kind=self._layout))
        return whole[: self.shape[0], : self.shape[1]]

    @property
    def T(self) -> Tensor:  # noqa: N802
        """The transpose (in, out), dequantised. Under `jit`, `x @ weight.T` never computes it."""
        transposed = _Transposed.__new__(_Transposed)
        transposed._buffer, transposed.source = P.swap(self.dequantize())._buffer, self
        return transposed

    __getitem__, __neg__ = _on_floats("__getitem__"), _on_floats("__neg__")
    __add__, __sub__, __mul__ = _on_floats("__add__"), _on_floats("__sub__"), _on_floats("__mul__")
    __truediv__, __matmul__ = _on_floats("__truediv__"), _on_floats("__matmul__")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.dequantize().numpy(), dtype)

    def extra_repr(self) -> str:
        return f"{self.kind!r}, {self.shape}"

    def _linear(self, x: Any, bias: Tensor | None) -> Tensor:
        x, _, bias = lowered("linear", x, view(self._like, 1), bias)
        count, depth = self.shape
        if x.shape[-1:] != (depth,):
            raise ValueError(
                f"linear: input {x.shape} does not fit weight {self.shape}; expected (..., in) and (out, in)"
            )
        expect_shape("linear", "the bias", bias, (count,))
        rows = view(x, math.prod(x.shape[:-1]), depth)
        if (padded := self._layout.depth(self._panels.shape[1])) != depth:
            rows = P.pad(rows, starts=(0, 0), steps=(1, 1), shape=(rows.shape[0], padded), value=0)
        y = quantized.quantized_matmul(rows, self._panels, kind=self._layout)
        y = y if y.shape[1] == count else P.slice_axis(y, 1, 0, count)
        return view(y if bias is None else y + bias, *x.shape[:-1], count)

    def _rows(self, indices: Tensor) -> Tensor:
        count, depth = self.shape
        checked = P.check_index(view(indices, indices.size), size=count, what="embedding")
        rows = quantized.take_rows(self._panels, checked, self._layout)[:, :depth]
        return view(rows.astype(self.dtype), *indices.shape, depth)


class _Transposed(Tensor):
    """Python asks a subclass first, so `x @ weight.T` arrives here."""

    source: QuantizedWeight

    def __rmatmul__(self, other: Any) -> Tensor:
        return self.source._linear(other, None)


def _checked(name: str, kind: str, shape: Sequence[int]) -> tuple[int, int]:
    one_of(name, "kind", kind, *quantized.KINDS)
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"{name}: only a matrix with rows and columns can be quantised, not {tuple(shape)}")
    return int(shape[0]), int(shape[1])
