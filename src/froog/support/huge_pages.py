"""Memory for weights that are read over and over, from end to end.

Reading is up to twice as fast from pages of 2 MB, for which NumPy asks Linux only on behalf of large arrays.
So smaller ones are cut from a large one, which is freed with the last of them.
"""

from __future__ import annotations

import threading
import weakref

import numpy as np

_PAGE, _LINE = 2 << 20, 64
_SLAB = 32 << 20  # what is never written of it takes no memory
_lock = threading.Lock()
_slab: weakref.ref[np.ndarray] | None = None
_used = 0


def empty_bytes(count: int) -> np.ndarray:
    """They start at a cache line."""
    global _slab, _used
    with _lock:
        slab = _slab() if _slab else None
        if slab is None or _used + count > len(slab):
            slab = np.empty(max(count, _SLAB) + _PAGE, np.uint8)
            _slab, _used = weakref.ref(slab), -slab.ctypes.data % _PAGE
        start = _used
        _used += count + -count % _LINE
        return slab[start : start + count]
