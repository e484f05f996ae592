"""Replacing a file so that a reader, or a crash, finds the old one or the new one, whole. Internal."""

from __future__ import annotations

import os
import platform
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_DRAFT = re.compile(r"\..+\.([0-9a-f]{8})[0-9a-f]{4,8}\.part")
_ABANDONED_SECONDS = 24 * 3600
_crowded: set[Path] = set()  # folders that take too long to list before every write


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block succeeds and vanishes if not."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file; give the name of a file")
    with _writing_in(target.parent) as mark:
        draft = target.with_name(f".{target.name[:40]}.{mark}{os.urandom(4).hex()}.part")
        try:
            draft.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        try:
            permissions = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
            yield draft
            _flush(draft, os.O_RDWR)
            draft.chmod(permissions)
            draft.replace(target)
            with suppress(OSError):  # not every system can flush a folder
                _flush(target.parent, os.O_RDONLY)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _writing_in(folder: Path) -> Iterator[str]:
    """Clear away the drafts of writers that were killed, and yield the mark for a new one's name.

    Writers share a lock on the folder, which ends with their process. Whoever gets it alone knows that
    this machine's drafts there are dead. The mark names the machine, since locks may not reach others.
    """
    machine, mark, is_alone = f"{zlib.crc32(platform.node().encode()):08x}", os.urandom(4).hex(), False
    with ExitStack() as held:
        with suppress(ImportError, OSError):  # without locks, only a draft's age tells
            import fcntl

            lock = os.open(folder, os.O_RDONLY)
            held.callback(os.close, lock)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alone = True
                _sweep(folder, machine)
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            mark = machine
        if not is_alone:
            _sweep(folder, None)
        yield mark


def _sweep(folder: Path, dead_mark: str | None) -> None:
    with suppress(OSError):
        names = [] if folder in _crowded else os.listdir(folder)
        if len(names) > 1000:
            _crowded.add(folder)
        for draft in filter(None, map(_DRAFT.fullmatch, names)):
            path = folder / draft[0]
            if draft[1] == dead_mark or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
