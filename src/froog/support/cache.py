"""Where froog keeps downloads and compiled kernels. Internal."""

from __future__ import annotations

import atexit
import os
import shutil
import stat
import sys
import tempfile
import warnings
from pathlib import Path

_stand_in: Path | None = None


def folder(name: str) -> Path:
    """A folder of the cache that only this user can write to: compiled code is loaded from there."""
    try:
        root = _root()
        for path in (root, root / name):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _check_private(path)
        if not os.access(root / name, os.W_OK | os.X_OK):
            raise PermissionError(f"{root / name} cannot be written")
        return root / name
    except (OSError, RuntimeError) as reason:  # RuntimeError: this user has no home folder
        path = _temporary_root(reason) / name
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path


def _root() -> Path:
    if asked := os.environ.get("FROOG_CACHE"):
        return Path(asked).expanduser().absolute()
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "froog"
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches" / "froog"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "froog"


def _check_private(path: Path) -> None:
    if sys.platform == "win32":
        return
    status = path.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another user")
    # Many systems give each user a group of their own, and make folders that this group can write to.
    shared_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    if status.st_mode & stat.S_IWOTH or shared_group:
        raise PermissionError(f"other users can write to {path}")


def _is_own_group(number: int) -> bool:
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}


def _temporary_root(reason: Exception) -> Path:
    global _stand_in
    if _stand_in is None or not _stand_in.is_dir():
        warnings.warn(
            f"froog cannot use its cache ({reason}), so it keeps nothing between runs. "
            f"Set FROOG_CACHE to a folder that only you can write to.",
            stacklevel=3,
        )
        _stand_in = Path(tempfile.mkdtemp(prefix="froog-"))
        atexit.register(_remove, _stand_in, os.getpid())
    return _stand_in


def _remove(path: Path, creator: int) -> None:
    if os.getpid() == creator:  # a forked child leaves it to its parent
        shutil.rmtree(path, ignore_errors=True)
