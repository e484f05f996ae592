"""Devices by name. Internal. A back end's libraries load when its device is first used."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from froog.core.autograd import Primitive

Backend = Any  # a `compiler.interface.Backend`, which the core need not know

# Each module has `open_device(kind, index)`, which returns a Backend or raises DeviceError. Best first.
MODULES = {
    "cuda": "froog.backends.cuda",
    "metal": "froog.backends.webgpu",
    "opencl": "froog.backends.opencl",
    "webgpu": "froog.backends.webgpu",
    "cpu": "froog.backends.cpu",
}

chosen: str | None = None  # by `set_device`
_opened: dict[str, Backend] = {}
_opening = threading.RLock()


class DeviceError(RuntimeError):
    """A device is missing or cannot do what was asked. The message says why, and what to install.

    >>> froog.Tensor([1.0]).to("abacus")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    DeviceError: unknown device 'abacus'
    """


def resolve(device: str) -> str:
    """The usual spelling of a device that works: "CUDA:0" becomes "cuda"."""
    return device if device == "cpu" else get(device).name


def get(device: str) -> Backend:
    if device in _opened:
        return _opened[device]
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(device).lower())
    if not match or match[1] not in MODULES:
        raise DeviceError(f"unknown device {device!r}; the devices are {', '.join(MODULES)}, as in 'cuda:1'")
    kind, index = match[1], int(match[2] or 0)
    name = f"{kind}:{index}" if index else kind
    with _opening:
        if name not in _opened:
            _opened[name] = importlib.import_module(MODULES[kind]).open_device(kind, index)
    return _opened[name]


def best_device() -> str:
    """The name of the fastest device that works here, or the one that `FROOG_DEVICE` asks for.

    >>> x = froog.Tensor([1, 2]).to(froog.best_device())
    """
    if asked := chosen or os.environ.get("FROOG_DEVICE"):
        return resolve(asked)
    for kind in ("cpu", "opencl", "metal"):
        if os.environ.get(kind.upper()) == "1":
            return resolve(kind)
    for kind in MODULES if _may_have_gpu() else ():
        try:
            if kind != "cpu" and get(kind).is_accelerator:
                return kind
        except DeviceError:
            continue
    return "cpu"


def _may_have_gpu() -> bool:
    """Loading drivers takes half a second, which Linux can spare a machine without a GPU."""
    if sys.platform != "linux":
        return True
    return any(name.startswith(("nvidia", "dri", "dxg", "kfd", "mali")) for name in os.listdir("/dev"))


def is_device_buffer(value: object) -> bool:
    return hasattr(value, "allocation")


def run(primitive: Primitive, buffers: Sequence[Any], params: dict[str, Any]) -> Any:
    """Run one primitive now, on the device of its inputs."""
    return _eager().run(primitive, buffers, params)


def place(array: np.ndarray, device: str) -> Any:
    return _eager().place(array, get(device))


@functools.cache
def _eager() -> Any:
    return importlib.import_module("froog.backends.eager")
