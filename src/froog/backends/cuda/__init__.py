"""The CUDA back end."""

from typing import Any

from froog.backends import DeviceError


def open_device(kind: str, index: int) -> Any:
    raise DeviceError("cuda: this build has no CUDA back end")
