"""Sharing memory with NumPy, PyTorch and others through DLPack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import froog.core.tensor as tensors
from froog.core import devices, dtypes
from froog.functions.arguments import leaf

if TYPE_CHECKING:
    from froog.core.tensor import Tensor

CPU, _CUDA = 1, 2  # DLPack's device types
_UNSIGNED, _BFLOAT = 1, 4  # and its type codes


def _retype(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of 16-bit values in a capsule. NumPy lacks bfloat16, so it travels as uint16."""
    import ctypes

    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name, word = get_name(capsule), ctypes.sizeof(ctypes.c_void_p)
    header = 16 + 2 * word if name == b"dltensor_versioned" else 0  # version, context, deleter, flags
    dtype = (ctypes.c_uint8 * 2).from_address(
        get_pointer(capsule, name) + header + word + 12
    )  # past device, ndim
    if tuple(dtype) != (old, 16):
        return False
    dtype[0] = new
    return True


def export(x: Tensor, **options: Any) -> Any:
    buffer = x.data
    if not isinstance(buffer, np.ndarray):
        return buffer.__dlpack__(**options)
    if any(stride < 0 for stride in buffer.strides):  # PyTorch aborts the process on these
        if options.get("copy") is False:
            raise BufferError("__dlpack__: a reversed tensor needs a copy, which copy=False forbids")
        buffer = buffer.copy()
    if x.dtype.name != "bfloat16":
        return buffer.__dlpack__(**options)
    capsule = buffer.view(np.uint16).__dlpack__(**options)
    _retype(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _ForNumPy:
    """A producer whose bfloat16 values look like uint16."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bfloat16 = _retype(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory and the shape of another library's array, on the CPU or on CUDA.

    >>> array = np.zeros(2)
    >>> x = froog.from_dlpack(array)
    >>> array[0] = 5
    >>> x.tolist()
    [5.0, 0.0]
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: {type(x).__name__} does not offer DLPack; use asarray")
    kind, number = (None, 0) if isinstance(x, tensors.Tensor) else x.__dlpack_device__()
    if kind is None:
        shared = x.detach()
    elif kind == _CUDA:
        backend: Any = devices.get(f"cuda:{number}")
        shared = tensors.wrap(backend.from_dlpack(x))
    else:
        producer = _ForNumPy(x)
        array = np.from_dlpack(producer)
        array = array.view(dtypes.as_dtype("bfloat16" if producer.is_bfloat16 else array.dtype))
        shared = tensors.constant(array, array.dtype, "cpu")
    if device is not None and devices.resolve(device) != shared.device:
        if copy is False:
            raise ValueError(f"from_dlpack: going from {shared.device} to {device} needs a copy")
        return leaf(shared.to(device), None)
    return leaf(shared.copy() if copy else shared, None)
