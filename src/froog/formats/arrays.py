"""What the formats share: their limits, and reading bytes straight into an array."""

from __future__ import annotations

from typing import Any

import numpy as np

MAX_DEPTH = 100  # containers within containers
_CHUNK = 1 << 20


def fill(array: np.ndarray, file: Any) -> np.ndarray:
    """Read the new, contiguous `array` from `file`, in pieces, so that no second copy is ever held."""
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, raw.size, _CHUNK):
        piece = raw[start : start + _CHUNK]
        if file.readinto(piece.data) != piece.size:
            raise ValueError("it is cut short; copy or download it again")
    return array
