"""Bringing the operands of an operation to one type and device."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import dtypes
from froog.core.dtypes import DType, category
from froog.functions import numpy_calls

_NUMBER_TYPES = {bool: dtypes.boolean, int: dtypes.int64, float: dtypes.float32, complex: dtypes.complex64}


def refuse_listed_tensors(name: str, operand: Any) -> None:
    if isinstance(operand, (list, tuple)) and any(isinstance(part, tensors.Tensor) for part in operand):
        raise TypeError(f"{name}: a list of tensors would lose its gradients; join it with froog.stack")


def is_array(operand: Any) -> bool:
    """True of a NumPy array, and of the tensor that stands for one in a jitted function."""
    if isinstance(operand, tensors.Tensor):
        return getattr(operand._buffer, "from_numpy", False)
    return isinstance(operand, np.ndarray)


def _default_like(dtype: DType) -> DType:
    return dtypes.complex64 if dtypes.is_complex(dtype) else dtypes.float32


def _rank(name: str, operand: Any) -> tuple[int, DType]:
    """An operand's type, and its say in the result's: tensors with axes most, Python numbers least."""
    if isinstance(operand, tensors.Tensor):
        if is_array(operand) and dtypes.is_float(operand.dtype):
            return 0, _default_like(operand.dtype)
        return 2 if operand.shape else 1, operand.dtype
    if type(operand) in _NUMBER_TYPES:
        return 0, _NUMBER_TYPES[type(operand)]
    if hasattr(operand, "_as_tensor"):
        return 0, _NUMBER_TYPES[operand.__class__]
    refuse_listed_tensors(name, operand)
    dtype = np.asarray(operand).dtype
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise TypeError(f"{name}: expected a tensor, a number or an array, not {type(operand).__name__}")
    if dtypes.is_float(dtype):  # NumPy's floats are double by habit, not by choice
        return 0, _default_like(dtype)
    return 2 if np.ndim(operand) else 0, dtypes.as_dtype(dtype)


def result_type(name: str, *operands: Any) -> DType:
    """PyTorch's rule: the highest category wins, and within it the operands with the most say."""
    ranked = [_rank(name, operand) for operand in operands]
    if any(dtype.kind == "c" for _, dtype in ranked):  # real floats have a say in the precision
        ranked = [(say, dtypes.complex_of(x) if dtypes.is_float(x) else x) for say, x in ranked]
    best = max((category(dtype), say) for say, dtype in ranked)
    deciding = [dtype for say, dtype in ranked if (category(dtype), say) == best]
    result = deciding[0]
    for dtype in deciding[1:]:
        result = dtypes.promote(result, dtype)
    return result


def promoted(name: str, *operands: Any, floating: bool = False, device: str = "cpu") -> list[tensors.Tensor]:
    """Tensors, numbers and arrays as tensors of one dtype; with `floating`, of a float one."""
    dtype = result_type(name, *operands)
    if floating and not dtypes.is_float(dtype):
        dtype = dtypes.float32
    # With no tensor to take a float type from, arrays keep theirs.
    if not any(isinstance(x, tensors.Tensor) and not is_array(x) for x in operands):
        arrays = [x.dtype for x in operands if is_array(x) and dtypes.is_float(x.dtype)]
        widest = functools.reduce(dtypes.promote, map(dtypes.as_dtype, arrays)) if arrays else dtype
        dtype = dtypes.complex_of(widest) if dtypes.is_complex(dtype) else widest
    device = next((x.device for x in operands if isinstance(x, tensors.Tensor)), device)

    def convert(operand: Any) -> tensors.Tensor:
        if isinstance(operand, tensors.Tensor):
            return operand if operand.dtype == dtype else operand.astype(dtype)
        try:
            return numpy_calls.notice(operand, tensors.constant(operand, dtype, device))
        except OverflowError:
            raise OverflowError(
                f"{name}: {operand} does not fit {dtype}; widen the tensor with astype"
            ) from None

    return [convert(operand) for operand in operands]


def pair(name: str, a: Any, b: Any, floating: bool = False) -> list[tensors.Tensor]:
    """`promoted` for two operands, with a short cut for the usual cases."""
    if numpy_calls.recent:
        return promoted(name, a, b, floating=floating)
    if isinstance(a, tensors.Tensor) and (dtype := a._buffer.dtype).kind not in "biu":
        if type(b) is float or type(b) is int:
            return [a, tensors.constant(b, dtype, a._buffer.device)]
        if isinstance(b, tensors.Tensor) and b._buffer.dtype == dtype:
            return [a, b]
    elif type(a) in (float, int) and isinstance(b, tensors.Tensor) and dtypes.is_float(b.dtype):
        return [tensors.constant(a, b.dtype, b.device), b]
    return promoted(name, a, b, floating=floating)
