"""The method spellings of froog's functions.

A function that takes a tensor first is listed in the class as it is, which makes it a method with the
same signature and documentation, and adds no call.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import froog
from froog.core import primitives as P
from froog.functions import (
    complex_numbers,
    creation,
    diagonals,
    elementwise,
    hooks,
    indexing,
    logic,
    manipulation,
    products,
    reductions,
    scattering,
    searching,
    transcendental,
)
from froog.functions.arguments import Axes
from froog.functions.legacy_methods import LegacyMethods, sizes
from froog.functions.operators import Operators, Protocols
from froog.functions.spellings import hinted

if TYPE_CHECKING:
    from froog.core.tensor import Tensor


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

    register_hook = hooks.register_hook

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

    @hinted
    def sum(self: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
        """`froog.sum`, except that the sum of everything has shape (1,).

        >>> froog.ones((2, 3)).sum().tolist()
        [6.0]
        """
        total = reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)
        return P.reshape(total, shape=(1,)) if axis is None and not keepdims else total

    @hinted
    def mean(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`froog.mean`, except that the mean of everything has shape (1,).

        >>> froog.ones((2, 3)).mean().tolist()
        [1.0]
        """
        average = reductions.mean(self, axis, keepdims=keepdims)
        return P.reshape(average, shape=(1,)) if axis is None and not keepdims else average

    def lgamma(self: Any) -> Tensor:
        """`froog.lgamma`.

        >>> froog.Tensor([1]).lgamma().tolist()
        [0.0]
        """
        return froog.lgamma(self)

    def digamma(self: Any) -> Tensor:
        """`froog.digamma`.

        >>> froog.Tensor([0]).digamma().tolist()
        [-inf]
        """
        return froog.digamma(self)

    def erfinv(self: Any) -> Tensor:
        """`froog.erfinv`.

        >>> froog.Tensor([1]).erfinv().tolist()
        [inf]
        """
        return froog.erfinv(self)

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

    real = complex_numbers.Part(complex_numbers.real)
    imag = complex_numbers.Part(complex_numbers.imag)
    conj = complex_numbers.conj
    angle = complex_numbers.angle

    take = indexing.take
    take_along_axis = indexing.take_along_axis

    scatter = scattering.scatter
    bincount = scattering.bincount

    diag = diagonals.diag
    diagonal = diagonals.diagonal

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
    bitcast = logic.bitcast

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
    outer = products.outer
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
