"""What the formats share: their limits, and reading bytes straight into an array."""

from __future__ import annotations

import math
import os
from typing import Any, NamedTuple

import numpy as np

MAX_DEPTH = 100  # containers within containers
_CHUNK = 1 << 20
_LINE = 64  # bytes


def fill(array: np.ndarray, file: Any) -> np.ndarray:
    """Read the new, contiguous `array` from `file`, in pieces, so that no second copy is ever held."""
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, raw.size, _CHUNK):
        piece = raw[start : start + _CHUNK]
        if file.readinto(piece.data) != piece.size:
            raise ValueError("it is cut short; copy or download it again")
    return array


class Stored(NamedTuple):
    """A tensor that is still in its file, so that a large model can be read one tensor at a time."""

    path: str | os.PathLike[str]
    offset: int
    shape: tuple[int, ...]
    stored_shape: tuple[int, ...]  # of quantised blocks, the last axis counts bytes
    dtype: np.dtype[Any]
    blocks: str | None = None  # their kind, such as "Q4_K"

    def read(self) -> np.ndarray:
        # Kernels read whole cache lines, and NumPy's own arrays start in the middle of one.
        size = math.prod(self.stored_shape) * self.dtype.itemsize
        memory = np.empty(size + _LINE, np.uint8)
        start = -memory.ctypes.data % _LINE
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            return fill(memory[start : start + size], file).view(self.dtype).reshape(self.stored_shape)
