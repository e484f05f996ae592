"""Telling the formats apart, and saying what is wrong with a file."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from froog.formats import safetensors_file
from froog.formats.arrays import Stored

_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer; get the file itself with `git lfs pull`",
    b"gguf": "a GGUF file; read it with froog.models.load(weights=...)",
    b"<!doctype": "a web page; download the file itself",
    b"<html": "a web page; download the file itself",
    b"\x93numpy": "a NumPy file; read it with numpy.load",
    b"\x1f\x8b\x08": "compressed with gzip; unpack it first",
}


def read(path: str | os.PathLike[str]) -> Any:
    with _opened(path) as (file, kind):
        if kind == "safetensors":
            return safetensors_file.read(file, path)
        from froog.formats import pytorch_file

        readers = {
            "zip": pytorch_file.read_zip,
            "legacy": pytorch_file.read_legacy,
            "tar": pytorch_file.read_tar,
        }
        return readers[kind](file)


def read_index(path: str | os.PathLike[str]) -> dict[str, Stored] | None:
    """The tensors of a safetensors file, still unread. Another format must be read whole."""
    with _opened(path) as (file, kind):
        return safetensors_file.index(file, path) if kind == "safetensors" else None


def read_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    with _opened(path) as (file, kind):
        return safetensors_file.read_metadata(file, path) if kind == "safetensors" else {}


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, str]]:
    name = os.fspath(path)
    if not stat.S_ISREG(os.stat(name).st_mode):
        raise ValueError(f"load: {name} is not a regular file; give the file that holds the tensors")
    with open(name, "rb") as file:
        try:
            yield file, _kind(file)
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"load: cannot read {name}: {error}") from None
        except Exception as error:  # parsers meet damage in ways too many to list
            raise ValueError(f"load: cannot read {name}: it is damaged or cut short ({error})") from error


def _kind(file: BinaryIO) -> str:
    start = file.read(262)
    file.seek(0)
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return "safetensors"
    if start.startswith(b"PK\x03\x04"):
        return "zip"
    if start.startswith(b"\x80"):
        return "legacy"
    if start[257:] == b"ustar":
        return "tar"
    for mark, what in _LOOKALIKES.items():
        if start.lstrip().lower().startswith(mark):
            raise ValueError(f"it is {what}")
    raise ValueError("it is neither a safetensors nor a PyTorch file" if start else "it is empty")
