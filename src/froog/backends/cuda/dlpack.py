"""Sharing device memory with other libraries.

NumPy makes and takes the capsules, so that no deleter runs Python code. Its arrays here only describe the
device's memory and are never read; the capsule's device and type are rewritten on the way.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from froog.backends.cuda.device import CudaDevice, address_of
from froog.backends.cuda.driver import cu
from froog.backends.cuda.operations import compacted
from froog.compiler.interface import DeviceBuffer
from froog.core import dtypes

CPU, CUDA = 1, 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_MOST_RETURNED = 4  # borrowed tensors that may linger after their last use
_VERSIONED_HEAD = 32  # bytes before the tensor in a versioned capsule
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loan:
    """Memory shared with another library. Its `owner` is let go only once every stream has finished."""

    __slots__ = ("memory", "owner", "returned", "__weakref__")

    def __init__(self, address: int, owner: object, returned: list[object]) -> None:
        self.memory, self.owner, self.returned = address, owner, returned

    def __del__(self) -> None:
        self.returned.append(self.owner)


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    ]


def _carrier(dtype: dtypes.DType) -> str:
    """The kind of array that describes such memory to NumPy, which has no bfloat16 and no uint128."""
    return "complex" if dtypes.is_complex(dtype) else "uint"


def export(
    backend: CudaDevice,
    buffer: DeviceBuffer,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    gpu, itemsize = backend.gpu, buffer.dtype.itemsize
    if dl_device is not None and tuple(dl_device) != (CUDA, gpu.index):
        if dl_device[0] != CPU or copy is False:
            raise BufferError(f"DLPack: a tensor on {backend.name} cannot be shared with device {dl_device}")
        return backend.download(buffer).__dlpack__(max_version=max_version)
    if copy or copy is None and min(buffer.strides, default=0) < 0:  # PyTorch cannot take negative strides
        buffer = compacted(buffer)
    if stream != -1:
        with gpu:
            gpu.order(gpu.stream, cu.CUstream(stream or 1))  # 1 is the default stream
    address = address_of(buffer)
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": np.dtype(f"{_carrier(buffer.dtype)[0]}{itemsize}").str,
        "shape": buffer.shape,
        "strides": tuple(stride * itemsize for stride in buffer.strides),
    }
    loan = Loan(address, buffer.allocation, backend.returned)
    array = np.asarray(SimpleNamespace(__array_interface__=interface, loan=loan))
    capsule = array.__dlpack__(max_version=max_version)
    if max_version is not None and max_version[0] >= 1:
        tensor = _Tensor.from_address(_pointer(capsule, b"dltensor_versioned") + _VERSIONED_HEAD)
    else:
        tensor = _Tensor.from_address(_pointer(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, gpu.index
    tensor.code = _CODES[buffer.dtype.name.rstrip("0123456789")]
    return capsule


def adopt(backend: CudaDevice, source: Any) -> DeviceBuffer:
    with backend.gpu:
        backend.settle(_MOST_RETURNED)
    capsule = source.__dlpack__(stream=int(backend.gpu.stream))
    tensor = _Tensor.from_address(_pointer(capsule, b"dltensor"))
    kind = next((name for name, code in _CODES.items() if code == tensor.code), None)
    if kind is None:
        raise BufferError(f"from_dlpack: tensors hold booleans, integers or floats, not type {tensor.code}")
    dtype = dtypes.as_dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
    described = tensor.device_type, tensor.device_id, tensor.code
    tensor.device_type, tensor.device_id, tensor.code = CPU, 0, _CODES[_carrier(dtype)]
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    tensor.device_type, tensor.device_id, tensor.code = described  # the producer's deleter may look
    loan = Loan(array.ctypes.data, array, backend.returned)
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    return DeviceBuffer(backend, loan, array.shape, dtype, strides)
