"""Devices as objects, the way froog 0.5 had them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from froog.core import devices, dtypes
from froog.core.tensor import Tensor
from froog.gpu.buffer_utils import get_buffer_data

if TYPE_CHECKING:
    from froog.compiler.interface import Backend

__all__ = ["Device", "MetalDevice", "OpenCLDevice"]

_SPELLINGS = {"opencl": "OpenCL", "metal": "Metal", "webgpu": "WebGPU"}


class Device:
    """A device by name. It is opened on first use, so making one never fails. CPU buffers are arrays.

    >>> device = froog.Device("cpu")
    >>> device.name, device.download_tensor(device.upload_tensor(np.ones(2))).tolist()
    ('CPU', [1.0, 1.0])
    """

    def __init__(self, name: str = "cpu") -> None:
        self._device = name.lower()
        self.name = _SPELLINGS.get(self._device, name.upper())

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    @property
    def _backend(self) -> Backend:
        return devices.get(self._device)

    def is_available(self) -> bool:
        """Whether the device works on this machine."""
        try:
            devices.resolve(self._device)
        except devices.DeviceError:
            return False
        return True

    def get_capabilities(self) -> dict[str, Any]:
        """`name` and `available`; if it is, also `description` and `is_accelerator`."""
        if not self.is_available():
            return {"name": self.name, "available": False}
        facts = {"description": self._backend.description, "is_accelerator": self._backend.is_accelerator}
        return {"name": self.name, "available": True, **facts}

    def allocate_memory(self, size: int) -> Any:
        """Room for `size` bytes: a float32 buffer of shape (size / 4,), rounded up."""
        return self._allocate((-(-size // 4) if size >= 0 else size,), dtypes.float32)

    def _allocate(self, shape: tuple[int, ...], dtype: dtypes.DType) -> Any:
        if min(shape, default=0) < 0:
            raise ValueError(f"a buffer cannot have a negative size, as in {shape}")
        return np.empty(shape, dtype) if self._device == "cpu" else self._backend.empty(shape, dtype)

    def free_memory(self, buffer: Any) -> None:
        """Nothing needs doing: memory returns when the last reference to its buffer goes."""

    def upload_tensor(self, data: Any) -> Any:
        """A buffer on this device with a copy of an array, a list or a tensor, in its shape."""
        array = Tensor(data).numpy()
        return array.copy() if self._device == "cpu" else self._backend.upload(array)

    def download_tensor(self, buffer: Any) -> np.ndarray:
        """The values of a buffer, as an array of its shape."""
        return get_buffer_data(buffer)

    def compile_kernel(self, source: str, name: str) -> Any:
        """The kernel `name` of `source`, which is written in the device's own language."""
        return self._backend.compile_user_kernel(source, name)

    def execute_kernel(
        self, kernel: Any, grid: Sequence[int], group: Sequence[int] | None, buffers: Sequence[Any]
    ) -> None:
        """Run a compiled kernel on `grid` work items, in work groups of `group`."""
        self._backend.launch_user_kernel(kernel, _sizes(grid), _sizes(group) if group else None, buffers)

    def synchronize(self) -> None:
        """Wait for everything that was started on this device."""
        if self._device != "cpu":
            self._backend.synchronize()


class OpenCLDevice(Device):
    """The first OpenCL device.

    >>> froog.OpenCLDevice().name
    'OpenCL'
    """

    def __init__(self) -> None:
        super().__init__("opencl")


class MetalDevice(Device):
    """The first Metal device.

    >>> froog.MetalDevice().name
    'Metal'
    """

    def __init__(self) -> None:
        super().__init__("metal")


def _sizes(sizes: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(sizes))
