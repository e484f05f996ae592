"""What flows along a graph's edges.

A value is a tensor, or a NumPy array if it follows from shapes and constants alone. Arrays can be read while
`jit` traces, which is how shape arithmetic folds away. A sequence is a list of values; a missing one is None.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from froog.core import dtypes
from froog.core import primitives as P
from froog.core.dispatch import TraceError
from froog.core.dtypes import DType
from froog.core.shapes import Shape
from froog.core.tensor import Tensor, constant
from froog.nn import QuantizedWeight
from froog.transforms.tracing import NeedsValuesError

Array = np.ndarray
Value = Any

MOST_CELLS = 2**35
_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
ELEMENT_TYPES = frozenset(getattr(onnx.TensorProto, name) for name in _TYPES.split())


@dataclass(frozen=True)
class Quantized:
    """A matrix that `nn.quantize` has rounded. Products and lookups use its blocks, all else its floats."""

    weight: QuantizedWeight  # (out, in)
    is_transposed: bool

    @property
    def T(self) -> Quantized:  # noqa: N802
        return Quantized(self.weight, not self.is_transposed)

    @property
    def shape(self) -> Shape:
        return self.weight.shape[:: -1 if self.is_transposed else 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.weight, name)  # ndim, size, dtype and device


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()  # noqa: SIM118 (not a dict)
    return onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise NotImplementedError(f"froog has no element type {type_name(code)}")
    return dtypes.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def checked_shape(shape: Any) -> Shape:
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) > MOST_CELLS:
        raise ValueError(f"the shape {shape} has a negative size, or more than {MOST_CELLS:,} elements")
    return shape


def as_tensor(value: Value, device: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Quantized):
        return value.weight.dequantize().T if value.is_transposed else value.weight.dequantize()
    if value is None or isinstance(value, list):
        raise ValueError("a tensor is needed where the graph gives a sequence, or nothing")
    array = np.asarray(value, dtypes.float32 if type(value) is float else None)
    if array.size < 2 or all(array.strides):
        return constant(array, array.dtype, device)
    distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
    return P.broadcast(constant(distinct, array.dtype, device), shape=array.shape)


def as_array(value: Value) -> Array:
    """The numbers themselves, which a tensor does not have while it is traced."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    try:
        return np.asarray(value._read())
    except TraceError:
        raise NeedsValuesError(
            "a shape or a setting depends on the data here, which no trace can follow"
        ) from None


def like(x: Tensor, values: Any, dtype: Any = None) -> Tensor:
    """A constant on the device of `x`, by default of its dtype."""
    return as_tensor(np.asarray(values, x.dtype if dtype is None else dtype), x.device)


def along(values: Any, axis: int, ndim: int) -> Any:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return values.reshape((values.size,) + (1,) * (ndim - 1 - axis % ndim))
