"""The disk cache of compiled code, keyed by everything that went into it."""

import hashlib
import os
import tempfile
from pathlib import Path

from froog import cache

_DIGEST = 32  # bytes of SHA-256 at the end of each file; loaders of shared libraries ignore them


def path_for(*ingredients: str, suffix: str) -> Path:
    name = hashlib.sha256("\0".join(ingredients).encode()).hexdigest()[:32]
    return cache.folder("kernels") / (name + suffix)


def read(path: Path) -> bytes | None:
    """The stored bytes, or None if they are missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    code = data[:-_DIGEST]
    return code if hashlib.sha256(code).digest() == data[-_DIGEST:] else None


def write(path: Path, code: bytes) -> bool:
    """Store atomically, so that any number of processes may race. A full disk only costs the caching."""
    try:
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
    except OSError:
        return False
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(code + hashlib.sha256(code).digest())
        os.replace(draft, path)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        return False
    return True
