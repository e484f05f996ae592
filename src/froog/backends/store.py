"""The disk cache of compiled code, keyed by everything that went into it.

It takes no locks. Any entry may vanish at any time, which only costs compiling it again.
"""

import hashlib
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from froog.support import cache

_DIGEST = 32  # bytes of SHA-256 at the end of each file; loaders of shared libraries ignore them
_DEFAULT_MEGABYTES = 1000
_BLOCK = 4096  # bytes; a file takes whole ones
_SLACK = 0.1  # of the limit: what trimming leaves free, and so what may be written before the next
_STALE_SECONDS = 600  # an entry's time of last use is this exact, so that most reads write nothing
_ENTRY = re.compile(r"[0-9a-f]{32}\..+")  # or its draft; other files in the folder are not ours to delete


def path_for(*ingredients: str, suffix: str) -> Path:
    name = hashlib.sha256("\0".join(ingredients).encode()).hexdigest()[:32]
    return cache.folder("kernels") / (name + suffix)


def read(path: Path) -> bytes | None:
    """The stored bytes, or None if they are missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _STALE_SECONDS:
            os.utime(path)  # many systems keep no time of access
    code = data[:-_DIGEST]
    return code if hashlib.sha256(code).digest() == data[-_DIGEST:] else None


def write(path: Path, code: bytes) -> None:
    """Store atomically, so that any number of processes may race. A full disk only costs the caching."""
    with suppress(OSError):
        _make_room(path.parent, len(code) + _DIGEST)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name, suffix=".part")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(code + hashlib.sha256(code).digest())
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _most_blocks() -> int:
    asked = os.environ.get("FROOG_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not asked.strip().isdecimal() or int(asked) < 1:
        raise ValueError(f"FROOG_CACHE_MB must be a whole number of megabytes, at least 1, not {asked!r}")
    return int(asked) * 10**6 // _BLOCK


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK)


def _make_room(folder: Path, nbytes: int) -> None:
    """Listing a full cache is slow, so it waits until the room that the last trimming left is used up.

    All processes keep that count together, by appending a byte to one file for each block that they write.
    """
    most, needed, tally = _most_blocks(), _blocks(nbytes), folder.with_name("kernels.tally")
    slack = int(most * _SLACK)
    if not tally.exists() or tally.stat().st_size + needed > slack:
        _trim(folder, most - max(slack, needed))
        tally.write_bytes(b"")
    with tally.open("ab") as file:
        file.write(bytes(needed))


def _trim(folder: Path, most_blocks: int) -> None:
    """Keep the most recently used entries that fit."""
    entries = []
    for name in filter(_ENTRY.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # another process is trimming too
            status = (folder / name).stat()
            if name.endswith(".part") and time.time() - status.st_mtime > _STALE_SECONDS:
                (folder / name).unlink()  # its writer was killed
                continue
            entries.append((status.st_mtime_ns, _blocks(status.st_size), name))
    total = 0
    for _, blocks, name in sorted(entries, reverse=True):
        total += blocks
        if total > most_blocks:
            with suppress(OSError):
                (folder / name).unlink()
