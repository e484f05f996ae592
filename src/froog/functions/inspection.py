"""Questions about element types and about the library, as the Array API standard puts them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import froog.core.tensor as tensors
from froog.core import devices, dtypes
from froog.core.dtypes import DType
from froog.functions import promotion
from froog.functions.arguments import tensor

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "fV",  # NumPy files bfloat16 under "V"
    "complex floating": "c",
    "numeric": "iufVc",
}


def _dtype_of(x: Any) -> DType:
    return dtypes.as_dtype(x.dtype if isinstance(x, (tensors.Tensor, np.ndarray)) else x)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """`x` in another element type, and optionally on another device. The shape stays.

    >>> froog.astype([1.9, -1.9], froog.int32).tolist()
    [1, -1]
    """
    x = tensor("astype", x)
    if dtypes.as_dtype(dtype) == x.dtype and device in (None, x.device):
        return x.copy() if copy else x
    return x.astype(dtype).to(device or x.device)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type of an operation on these tensors, types and numbers.

    >>> froog.result_type(froog.int64, froog.float16, 2.5)
    dtype('float16')
    """
    if not arrays_and_dtypes:
        raise TypeError("result_type: expected at least one tensor or type")
    operands = [
        tensors.wrap(np.empty(0, dtypes.as_dtype(x))) if isinstance(x, (np.dtype, type, str)) else x
        for x in arrays_and_dtypes
    ]
    return promotion.result_type("result_type", *operands)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion leads from one type (or a tensor's) to the other.

    >>> froog.can_cast(froog.int8, froog.int32), froog.can_cast(froog.float32, froog.int64)
    (True, False)
    """
    source, target = _dtype_of(from_), _dtype_of(to)
    try:
        return dtypes.promote(source, target) == target
    except TypeError:
        return False


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind: a type, a name such as "integral" or "real floating", or a tuple of
    those.

    >>> froog.isdtype(froog.uint8, ("bool", "integral"))
    True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return _dtype_of(dtype) == _dtype_of(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: unknown kind {kind!r}; the kinds are {', '.join(_KINDS)}")
    return _dtype_of(dtype).kind in _KINDS[kind]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float type, or of a tensor's.

    >>> froog.finfo(froog.float16).max
    65504.0
    """
    dtype = dtypes.real_of(_dtype_of(type))
    if not dtypes.is_float(dtype):
        raise TypeError(f"finfo: {dtype} is not a float type; use iinfo for integers")
    if dtype.name == "bfloat16":
        import ml_dtypes

        info: Any = ml_dtypes.finfo(dtype)
    else:
        info = np.finfo(dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), dtype)


def iinfo(type: Any, /) -> np.iinfo:
    """The `bits`, `max` and `min` of an integer type, or of a tensor's.

    >>> froog.iinfo(froog.int8).max
    127
    """
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise TypeError(f"iinfo: {dtype} is not an integer type; use finfo for floats")
    return np.iinfo(dtype)


class NamespaceInfo:
    """What the library offers, for code that is written against the Array API standard.

    >>> froog.__array_namespace_info__().default_device()
    'cpu'
    """

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        floats = {"real floating": dtypes.float32, "complex floating": dtypes.complex64}
        return {**floats, "integral": dtypes.int64, "indexing": dtypes.int64}

    def devices(self) -> list[str]:
        present = []
        for kind in devices.MODULES:
            try:
                present.append(devices.resolve(kind))
            except devices.DeviceError:
                continue
        return present

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        whole = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        names = ["bool", *whole, "float32", "float64", "complex64", "complex128"]
        wanted = [np.dtype(name) for name in names if kind is None or isdtype(name, kind)]
        return {dtype.name: dtype for dtype in wanted if device in (None, "cpu") or _holds(device, dtype)}


def _holds(device: Any, dtype: DType) -> bool:
    backend = devices.get(device)
    try:
        backend.allocate(0, dtype)
    except devices.DeviceError:
        return False
    return True
