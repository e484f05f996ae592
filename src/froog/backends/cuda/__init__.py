"""The CUDA back end: generated kernels through NVRTC, with cuBLASLt and cuDNN. See docs/cuda.md."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from typing import TYPE_CHECKING

from froog.core.devices import DeviceError

if TYPE_CHECKING:
    from froog.compiler.interface import Backend

INSTALL = "install froog with its `cuda` extra, as in `pip install '.[cuda]'`"


def _check_installed() -> None:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise DeviceError(
            f"cuda: no NVIDIA driver was found. For an NVIDIA GPU, get driver 580 or newer and {INSTALL}"
        ) from None
    for module in ("cuda", "cuda.bindings", "cuda.pathfinder"):
        if importlib.util.find_spec(module) is None:
            raise DeviceError(f"cuda: NVIDIA's Python bindings are missing; {INSTALL}")


def open_device(kind: str, index: int) -> Backend:
    _check_installed()
    from froog.backends.cuda.backend import CudaBackend

    return CudaBackend(index)


def device_count() -> int:
    """How many GPUs there are, without opening one."""
    _check_installed()
    from froog.backends.cuda.driver import check, cu

    check(cu.cuInit(0))
    return check(cu.cuDeviceGetCount())


def load_library(name: str) -> ctypes.CDLL:
    """One of NVIDIA's shared libraries, from its wheel or else from a toolkit."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"cuda: NVIDIA's library {name} could not be loaded; {INSTALL}") from error
