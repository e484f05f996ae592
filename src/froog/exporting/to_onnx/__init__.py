"""A graph as an ONNX file.

`converting` gives each node to its rule in `scalars`, `primitives`, `fused`, `fourier` or `control`. Those
write steps for fixed shapes with a `builder`. `dynamic` lets sizes vary, and `protobuf` makes the messages.
"""

from __future__ import annotations

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

if find_spec("onnx") is None:
    raise ImportError("export: a .onnx file needs the onnx package: pip install 'froog[onnx]'")

import onnx

from froog.exporting.recording import Subject
from froog.exporting.to_onnx import dynamic, protobuf
from froog.exporting.to_onnx.converting import convert
from froog.support.atomic import replacing

_MOST_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_PAGE = 4096


def write(subject: Subject, path: Path, dynamic_axes: Any) -> None:
    recording = subject.record()
    block = convert(recording)
    if dynamic_axes:
        block = dynamic.generalized(subject, dynamic_axes, recording.output_names)
    model, arrays = protobuf.model(block, subject.input_names, recording.output_names)
    with ExitStack() as drafts:
        draft = drafts.enter_context(replacing(path))
        if sum(array.nbytes for array in arrays.values()) <= _MOST_INLINE_BYTES:
            protobuf.add_initializers(model, arrays)
        else:
            data = path.with_name(path.name + ".data")
            _write_apart(model, arrays, drafts.enter_context(replacing(data)), data.name)
        draft.write_bytes(model.SerializeToString())


def _write_apart(model: onnx.ModelProto, arrays: dict[str, Any], draft: Path, location: str) -> None:
    """Small arrays stay in the model, since runtimes read shapes from them before they open other files."""
    protobuf.add_initializers(model, {name: x for name, x in arrays.items() if x.nbytes < _PAGE})
    with draft.open("wb") as file:
        for name, array in arrays.items():
            if array.nbytes >= _PAGE:
                file.write(bytes(-file.tell() % _PAGE))  # so that a runtime can map it
                tensor = model.graph.initializer.add(name=name, dims=array.shape)
                tensor.data_type, tensor.data_location = protobuf.code(array.dtype), tensor.EXTERNAL
                for key, value in ("location", location), ("offset", file.tell()), ("length", array.nbytes):
                    tensor.external_data.add(key=key, value=str(value))
                file.write(array.tobytes())
