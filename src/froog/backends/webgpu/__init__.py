"""The WebGPU back end, which reaches Metal, Vulkan and Direct3D 12 through wgpu."""

from froog.backends import DeviceError
from froog.backends.base import Backend


def open_device(kind: str, index: int) -> Backend:
    try:
        from froog.backends.webgpu.device import WebGpuBackend
    except ImportError as error:
        raise DeviceError(f"{kind}: {error}; install it with: pip install 'froog[webgpu]'") from error
    return WebGpuBackend(kind, index)
