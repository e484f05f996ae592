"""The CUDA back end: generated kernels through NVRTC, with cuBLASLt and cuDNN. See docs/cuda.md."""

from froog.backends.cuda.installation import check_installed
from froog.compiler.interface import Backend


def open_device(kind: str, index: int) -> Backend:
    check_installed()
    from froog.backends.cuda.backend import CudaBackend

    return CudaBackend(index)


def device_count() -> int:
    """How many GPUs there are, without opening one."""
    check_installed()
    from froog.backends.cuda.driver import check, cu

    check(cu.cuInit(0))
    return check(cu.cuDeviceGetCount())
