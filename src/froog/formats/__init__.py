"""Saving and loading tensors. The code of each format loads on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from froog.functions.spellings import hinted

__all__ = ["load", "save"]


def save(state: Any, path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None) -> None:
    """Write `state` as a safetensors file. If that fails, a file already at `path` stays as it was.

    `state` is a dict of tensors of any shapes, or dicts, lists and tuples nested up to 100 deep that hold
    tensors, NumPy arrays, numbers, strings, bytes and None. `metadata` goes into the file's header.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     froog.save({"w": froog.Tensor([1, 2]), "epoch": 3}, f"{folder}/run.safetensors")
    ...     froog.load(f"{folder}/run.safetensors")["epoch"]
    3
    """
    from froog.formats import safetensors_file

    if isinstance(state, (str, os.PathLike)) and not isinstance(path, (str, os.PathLike)):
        raise TypeError("save: the state comes first and the path second")
    safetensors_file.write(state, path, dict(metadata or {}))


@hinted
def load(path: str | os.PathLike[str]) -> Any:
    """What a safetensors or PyTorch file holds, with its tensors on the CPU, in their shapes and dtypes.

    The content decides the format, not the name. Nothing in the file is run. A damaged file, or one that
    holds more than tensors and plain values, raises a ValueError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     froog.save({"w": froog.Tensor([1, 2])}, f"{folder}/w.safetensors")
    ...     froog.load(f"{folder}/w.safetensors")["w"].tolist()
    [1.0, 2.0]
    """
    from froog.formats import reading

    return reading.read(path)


def _metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """The `metadata` that a file was saved with. A PyTorch file has none."""
    from froog.formats import reading

    return reading.read_metadata(path)
