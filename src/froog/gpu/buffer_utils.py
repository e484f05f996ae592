"""Reading a buffer, wherever it lives."""

from typing import Any

import numpy as np

from froog.core.tensor import Tensor

__all__ = ["get_buffer_data"]


def get_buffer_data(buffer: Any) -> np.ndarray:
    """The values of a device buffer, an array or a tensor, as an array of the same shape.

    >>> froog.gpu.buffer_utils.get_buffer_data(froog.Tensor([1, 2]).data).tolist()
    [1.0, 2.0]
    """
    return buffer.numpy() if isinstance(buffer, Tensor) else np.asarray(buffer)
