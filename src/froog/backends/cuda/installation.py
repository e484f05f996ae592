"""Finding NVIDIA's driver and libraries, or saying what is missing."""

from __future__ import annotations

import ctypes
import importlib.util
import sys

from froog.core.devices import DeviceError

INSTALL = "install froog with its `cuda` extra, as in `pip install '.[cuda]'`"


def check_installed() -> None:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise DeviceError(
            f"cuda: no NVIDIA driver was found. For an NVIDIA GPU, get driver 580 or newer and {INSTALL}"
        ) from None
    for module in ("cuda", "cuda.bindings", "cuda.pathfinder"):
        if importlib.util.find_spec(module) is None:
            raise DeviceError(f"cuda: NVIDIA's Python bindings are missing; {INSTALL}")


def load_library(name: str) -> ctypes.CDLL:
    """One of NVIDIA's shared libraries, from its wheel or else from a toolkit."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"cuda: NVIDIA's library {name} could not be loaded; {INSTALL}") from error
