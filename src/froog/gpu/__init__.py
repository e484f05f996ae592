"""The device functions of froog 0.5. New code needs only `tensor.to(device)` and `froog.best_device()`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.core import devices, dtypes
from froog.gpu import buffer_utils, metal  # noqa: F401  (0.5 programs reach them as attributes)
from froog.gpu.device import Device, MetalDevice, OpenCLDevice, _sizes

__all__ = [
    "Device",
    "MetalDevice",
    "OpenCLDevice",
    "allocate_buffer",
    "download_tensor",
    "get_available_devices",
    "get_device",
    "is_buffer",
    "set_device",
    "synchronize",
    "upload_tensor",
]


@functools.cache
def _named(name: str) -> Device:
    return OpenCLDevice() if name == "opencl" else MetalDevice() if name == "metal" else Device(name)


def get_device() -> Device:
    """The device that `gpu=True` uses: the one from `set_device`, else the best accelerator, else the CPU.

    >>> froog.get_device().is_available()
    True
    """
    return _named(devices.best_device())


def set_device(name: str | Device | None) -> None:
    """Choose the device of `gpu=True`, in any letter case. One that is not here gives a warning and the CPU.

    None leaves the choice to froog again.

    >>> froog.set_device("cpu")
    >>> froog.get_device().name
    'CPU'
    >>> froog.set_device(None)
    """
    name = name.name if isinstance(name, Device) else name
    try:
        devices.chosen = None if name is None else devices.resolve(name)
    except devices.DeviceError as error:
        warnings.warn(f"set_device: using the CPU instead of {name!r}: {error}", stacklevel=2)
        devices.chosen = "cpu"


def get_available_devices() -> list[str]:
    """The names of the devices that work here, in upper case, best first.

    >>> "CPU" in froog.get_available_devices()
    True
    """
    return [name.upper() for name in devices.MODULES if _named(name).is_available()]


def upload_tensor(data: Any) -> Any:
    """A buffer on `get_device()` with a copy of an array, in its shape.

    >>> froog.upload_tensor(np.ones((2, 3), np.float32)).shape
    (2, 3)
    """
    return get_device().upload_tensor(data)


def download_tensor(buffer: Any) -> np.ndarray:
    """The values of a buffer, as an array of its shape.

    >>> froog.download_tensor(froog.upload_tensor([1, 2])).tolist()
    [1.0, 2.0]
    """
    return buffer_utils.get_buffer_data(buffer)


def is_buffer(value: object) -> bool:
    """Whether `value` is memory on a device other than the CPU.

    >>> froog.is_buffer(np.ones(2))
    False
    """
    return devices.is_device_buffer(value)


def allocate_buffer(shape: int | Sequence[int], dtype: Any = np.float32) -> Any:
    """A buffer of `shape` on `get_device()`, with arbitrary content.

    >>> froog.allocate_buffer((2, 3), np.float32).shape
    (2, 3)
    """
    return get_device()._allocate(_sizes(shape), dtypes.as_dtype(dtype))


def synchronize() -> None:
    """Wait for everything that was started on `get_device()`.

    >>> froog.synchronize()
    """
    get_device().synchronize()
