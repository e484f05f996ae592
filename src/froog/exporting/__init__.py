"""Models out of froog. `recording` traces one, and `to_onnx/` or `to_c/` writes the graph to a file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from froog.exporting.recording import Subject

__all__ = ["export"]


def export(
    fn_or_module: Callable[..., Any],
    example_inputs: tuple[Any, ...],
    path: str | os.PathLike[str],
    *,
    dynamic_axes: Any = None,
    threads: int = 1,
) -> None:
    """Write a function or a module, with its weights, as `net.onnx`, or as `net.c` and `net.h`.

    The tensors and arrays in `example_inputs` give the inputs' shapes and dtypes; other arguments become
    constants. For ONNX, `dynamic_axes={"x": {0: "batch"}}` lets sizes vary, by the name or the position of
    an argument. C runs on so many `threads`. What cannot be exported is a TraceError that names its line.

    >>> froog.export(nn.Linear(4, 2), (froog.ones((1, 4)),), "net.onnx", dynamic_axes={0: {0: "batch"}})
    >>> froog.onnx.load("net.onnx")(froog.ones((5, 4))).shape
    (5, 2)
    """
    path = Path(path)
    if path.suffix not in (".onnx", ".c"):
        raise ValueError(f"export: the suffix picks the format, so {path} must end in .onnx or .c")
    if type(threads) is not int or not 1 <= threads <= 256:
        raise ValueError(f"export: threads must be a whole number from 1 to 256, not {threads!r}")
    subject = Subject(fn_or_module, example_inputs)
    if path.suffix == ".onnx":
        if threads > 1:
            raise ValueError("export: threads is for .c files; an ONNX runtime chooses its own")
        from froog.exporting import to_onnx

        to_onnx.write(subject, path, dynamic_axes)
    else:
        if dynamic_axes:
            raise ValueError("export: a .c file has fixed shapes, so dynamic_axes is for .onnx files only")
        from froog.exporting import to_c

        to_c.write(subject, path, threads)
