"""The operator and method spellings of froog's functions, and Python's protocols for tensors.

A function that takes a tensor first is listed in the class as it is, which makes it a method with the
same signature and documentation, and adds no call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

import froog
from froog import autograd, backends, dtypes
from froog import primitives as P
from froog.dispatch import TraceError, context
from froog.functions import (
    creation,
    elementwise,
    exchange,
    indexing,
    logic,
    manipulation,
    products,
    reductions,
    searching,
    transcendental,
)
from froog.functions.arguments import Axes
from froog.legacy_methods import LegacyMethods, sizes

if TYPE_CHECKING:
    from froog.tensor import Tensor


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: function(other, self)


def _in_place(symbol: str, function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: self._update(symbol, function(self, other))


def _is_operand(value: Any) -> bool:
    return isinstance(
        value, (Operators, int, float, list, tuple, np.ndarray, np.number, np.bool_)
    ) or hasattr(value, "_as_tensor")


class Operators:
    __add__ = elementwise.add
    __radd__ = _reflected(elementwise.add)
    __iadd__ = _in_place("+=", elementwise.add)
    __sub__ = elementwise.subtract
    __rsub__ = _reflected(elementwise.subtract)
    __isub__ = _in_place("-=", elementwise.subtract)
    __mul__ = elementwise.multiply
    __rmul__ = _reflected(elementwise.multiply)
    __imul__ = _in_place("*=", elementwise.multiply)
    __truediv__ = elementwise.divide
    __rtruediv__ = _reflected(elementwise.divide)
    __itruediv__ = _in_place("/=", elementwise.divide)
    __floordiv__ = elementwise.floor_divide
    __rfloordiv__ = _reflected(elementwise.floor_divide)
    __ifloordiv__ = _in_place("//=", elementwise.floor_divide)
    __mod__ = elementwise.remainder
    __rmod__ = _reflected(elementwise.remainder)
    __imod__ = _in_place("%=", elementwise.remainder)
    __pow__ = elementwise.pow
    __rpow__ = _reflected(elementwise.pow)
    __ipow__ = _in_place("**=", elementwise.pow)
    __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    __imatmul__ = _in_place("@=", products.matmul)
    __and__ = logic.bitwise_and
    __rand__ = _reflected(logic.bitwise_and)
    __iand__ = _in_place("&=", logic.bitwise_and)
    __or__ = logic.bitwise_or
    __ror__ = _reflected(logic.bitwise_or)
    __ior__ = _in_place("|=", logic.bitwise_or)
    __xor__ = logic.bitwise_xor
    __rxor__ = _reflected(logic.bitwise_xor)
    __ixor__ = _in_place("^=", logic.bitwise_xor)
    __lshift__ = logic.bitwise_left_shift
    __rlshift__ = _reflected(logic.bitwise_left_shift)
    __ilshift__ = _in_place("<<=", logic.bitwise_left_shift)
    __rshift__ = logic.bitwise_right_shift
    __rrshift__ = _reflected(logic.bitwise_right_shift)
    __irshift__ = _in_place(">>=", logic.bitwise_right_shift)
    __lt__ = logic.less
    __le__ = logic.less_equal
    __gt__ = logic.greater
    __ge__ = logic.greater_equal
    __neg__ = elementwise.negative
    __pos__ = elementwise.positive
    __abs__ = elementwise.abs
    __invert__ = logic.bitwise_invert

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.equal(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.not_equal(self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def __getitem__(self: Any, index: Any) -> Tensor:
        return indexing.read(self, index)

    def __setitem__(self: Any, index: Any, values: Any) -> None:
        self._update("indexing", indexing.written(self, index, values))


class Protocols:
    def __repr__(self: Any) -> str:
        details = "" if self.dtype == dtypes.float32 else f", dtype={self.dtype}"
        details += "" if self.device == "cpu" else f", device={self.device!r}"
        try:
            values = np.asarray(self._read())
        except TraceError:
            return f"Tensor(<traced>, shape={self.shape}{details})"
        values = values.astype(np.float32) if self.dtype.name == "bfloat16" else values
        details = details if self.size else f", shape={self.shape}{details}"
        return f"Tensor({np.array2string(values, separator=', ', prefix='Tensor(')}{details})"

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len: a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iter: a tensor of shape () has no rows")
        return self._rows(self._alias())

    @staticmethod
    def _rows(x: Tensor) -> Iterator[Tensor]:
        yield from manipulation.unstack(x)  # not before the first is asked for: `np.iterable` asks for none

    def __contains__(self: Any, value: Any) -> bool:
        return _is_operand(value) and bool(reductions.any(self == value))

    def __bool__(self: Any) -> bool:
        if self.size == 1:
            return bool(self.item())
        if self.dtype == dtypes.boolean:
            raise ValueError(f"bool: a mask of shape {self.shape} is not one truth value; use any() or all()")
        return self.size > 0

    def __int__(self: Any) -> int:
        return int(self.item())

    def __float__(self: Any) -> float:
        return float(self.item())

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "iu" or self.size != 1:
            raise TypeError(f"only one integer can be an index, not {self.dtype} of shape {self.shape}")
        return self.item()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self.device != "cpu":
            raise ValueError(f"__array__: a tensor on {self.device} needs a copy, which copy=False forbids")
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"froog follows the Array API standard up to 2024.12, not {api_version!r}")
        return froog

    def __dlpack__(self: Any, **options: Any) -> Any:
        return exchange.export(self, **options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return (exchange.CPU, 0) if self.device == "cpu" else self.data.__dlpack_device__()

    def __getstate__(self: Any) -> dict[str, Any]:
        """The values, the device, the gradient and whether one is wanted; not the graph."""
        attributes = {name: value for name, value in vars(self).items() if name not in ("_buffer", "_node")}
        return {
            "version": 1,
            "values": self.numpy(),
            "device": self.device,
            "requires_grad": self.requires_grad,
            "attributes": attributes,
        }

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        if state.get("version") != 1:
            raise ValueError(
                f"pickle: this tensor has format {state.get('version')}, and froog reads format 1"
            )
        self._buffer = context.mode.place(state["values"], backends.resolve(state["device"]))
        self._own(autograd.Node((), (), self.shape) if state["requires_grad"] else None)
        vars(self).update(state["attributes"])


class Methods(Operators, Protocols, LegacyMethods):
    @property
    def T(self: Any) -> Tensor:
        """The tensor with its axes in reverse order.

        >>> froog.zeros((2, 3)).T.shape
        (3, 2)
        """
        return P.permute(self, axes=tuple(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """(..., M, N) as (..., N, M).

        >>> froog.zeros((5, 2, 3)).mT.shape
        (5, 3, 2)
        """
        return manipulation.matrix_transpose(self)

    def copy(self: Any) -> Tensor:
        """The same values, shape and history in memory of their own, which raw writes to `.data` do not
        share.

        >>> x = froog.Tensor([1])
        >>> x.copy().data[0] = 5
        >>> x.tolist()
        [1.0]
        """
        line = P.reshape(self, shape=(self.size,))
        return P.reshape(P.concat(line, axis=0), shape=self.shape)

    def to_device(self: Any, device: str, /, *, stream: None = None) -> Tensor:
        """The Array API's name for `to`.

        >>> froog.zeros(2).to_device("cpu").device
        'cpu'
        """
        if stream is not None:
            raise ValueError("to_device: froog chooses its own streams; leave `stream` out")
        return self.to(device)

    def reshape(self: Any, *given: Any, shape: Any = None, copy: bool | None = None) -> Tensor:
        """`froog.reshape`, with the shape as a tuple or as separate sizes.

        >>> froog.zeros(6).reshape(2, -1).shape
        (2, 3)
        """
        return manipulation.reshape(self, sizes(given) if shape is None else shape, copy=copy)

    def permute_dims(self: Any, *given: Any, axes: Any = None) -> Tensor:
        """`froog.permute_dims`, with the axes as a tuple or one by one.

        >>> froog.zeros((2, 3, 4)).permute_dims(2, 0, 1).shape
        (4, 2, 3)
        """
        return manipulation.permute_dims(self, sizes(given) if axes is None else axes)

    def squeeze(self: Any, axis: Axes = None, *, dim: Axes = None) -> Tensor:
        """`froog.squeeze`; `dim` is another name for `axis`.

        >>> froog.zeros((1, 3, 1)).squeeze(0).shape
        (3, 1)
        """
        return manipulation.squeeze(self, axis if dim is None else dim)

    def sum(self: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
        """`froog.sum`, except that the sum of everything has shape (1,).

        >>> froog.ones((2, 3)).sum().tolist()
        [6.0]
        """
        total = reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)
        return P.reshape(total, shape=(1,)) if axis is None and not keepdims else total

    def mean(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`froog.mean`, except that the mean of everything has shape (1,).

        >>> froog.ones((2, 3)).mean().tolist()
        [1.0]
        """
        average = reductions.mean(self, axis, keepdims=keepdims)
        return P.reshape(average, shape=(1,)) if axis is None and not keepdims else average

    full_like = creation.full_like
    zeros_like = creation.zeros_like
    ones_like = creation.ones_like
    empty_like = creation.empty_like

    add = elementwise.add
    subtract = elementwise.subtract
    multiply = elementwise.multiply
    divide = elementwise.divide
    floor_divide = elementwise.floor_divide
    remainder = elementwise.remainder
    pow = elementwise.pow
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    negative = elementwise.negative
    positive = elementwise.positive
    abs = elementwise.abs
    square = elementwise.square
    reciprocal = elementwise.reciprocal
    sign = elementwise.sign
    floor = elementwise.floor
    ceil = elementwise.ceil
    trunc = elementwise.trunc
    round = elementwise.round
    clip = elementwise.clip
    real = elementwise.real
    conj = elementwise.conj

    take = indexing.take
    take_along_axis = indexing.take_along_axis

    equal = logic.equal
    not_equal = logic.not_equal
    less = logic.less
    less_equal = logic.less_equal
    greater = logic.greater
    greater_equal = logic.greater_equal
    bitwise_and = logic.bitwise_and
    logical_and = logic.logical_and
    bitwise_or = logic.bitwise_or
    logical_or = logic.logical_or
    bitwise_xor = logic.bitwise_xor
    logical_xor = logic.logical_xor
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_invert = logic.bitwise_invert
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    signbit = logic.signbit
    copysign = logic.copysign
    nextafter = logic.nextafter
    where = logic.where
    isclose = logic.isclose

    flatten = manipulation.flatten
    expand_dims = manipulation.expand_dims
    matrix_transpose = manipulation.matrix_transpose
    swapaxes = manipulation.swapaxes
    moveaxis = manipulation.moveaxis
    broadcast_to = manipulation.broadcast_to
    split = manipulation.split
    unstack = manipulation.unstack
    flip = manipulation.flip
    roll = manipulation.roll
    tile = manipulation.tile
    repeat = manipulation.repeat
    pad = manipulation.pad
    diff = manipulation.diff
    tril = manipulation.tril
    triu = manipulation.triu

    matmul = products.matmul
    vecdot = products.vecdot
    tensordot = products.tensordot

    prod = reductions.prod
    var = reductions.var
    std = reductions.std
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    all = reductions.all
    any = reductions.any
    count_nonzero = reductions.count_nonzero
    logsumexp = reductions.logsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    cumulative_sum = reductions.cumulative_sum
    cumulative_prod = reductions.cumulative_prod

    argsort = searching.argsort
    sort = searching.sort
    topk = searching.topk
    searchsorted = searching.searchsorted
    nonzero = searching.nonzero
    unique_all = searching.unique_all
    unique_counts = searching.unique_counts
    unique_inverse = searching.unique_inverse
    unique_values = searching.unique_values

    sqrt = transcendental.sqrt
    exp = transcendental.exp
    expm1 = transcendental.expm1
    log = transcendental.log
    log1p = transcendental.log1p
    sin = transcendental.sin
    cos = transcendental.cos
    tanh = transcendental.tanh
    sigmoid = transcendental.sigmoid
    erf = transcendental.erf
    relu = transcendental.relu
    rsqrt = transcendental.rsqrt
    log2 = transcendental.log2
    log10 = transcendental.log10
    tan = transcendental.tan
    asin = transcendental.asin
    acos = transcendental.acos
    atan = transcendental.atan
    sinh = transcendental.sinh
    cosh = transcendental.cosh
    asinh = transcendental.asinh
    acosh = transcendental.acosh
    atanh = transcendental.atanh
    atan2 = transcendental.atan2
    hypot = transcendental.hypot
    logaddexp = transcendental.logaddexp
