"""The OpenCL back end, for any device with OpenCL 1.2 or later."""

from froog.compiler.interface import Backend
from froog.core.devices import DeviceError


def open_device(kind: str, index: int) -> Backend:
    try:
        from froog.backends.opencl.device import OpenCLBackend
    except ImportError as error:
        raise DeviceError(f"opencl: {error}; in froog's folder, run: pip install '.[opencl]'") from error
    return OpenCLBackend(index)
