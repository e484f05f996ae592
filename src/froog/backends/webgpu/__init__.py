"""The WebGPU back end, which reaches Metal, Vulkan and Direct3D 12 through wgpu."""

import sys

from froog.compiler.interface import Backend
from froog.core.devices import DeviceError


def open_device(kind: str, index: int) -> Backend:
    if kind == "metal" and sys.platform != "darwin":
        raise DeviceError("metal: Metal needs a Mac; the device 'webgpu' runs the same kernels elsewhere")
    try:
        from froog.backends.webgpu.device import WebGpuBackend
    except ImportError as error:
        raise DeviceError(f"{kind}: {error}; in froog's folder, run: pip install '.[webgpu]'") from error
    return WebGpuBackend(kind, index)
