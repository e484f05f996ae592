"""From a file to ONNX's messages, and from those to arrays. Nothing that the file claims is trusted."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from froog.onnx.values import ELEMENT_TYPES, Array, checked_shape, dtype_of, type_name

_LARGEST_FILE = 2**31  # protobuf's own limit; larger models keep their weights in other files


def read_model(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError("it is not a regular file; give the .onnx file itself")
    if size > _LARGEST_FILE:
        raise ValueError("an ONNX file holds at most 2 GiB; give the .onnx file, not its external data")
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer; get the file itself with `git lfs pull`")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise ValueError("it is cut short, damaged, or not a binary ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs or no opset: it is empty, cut short, or not an ONNX file")
    return model


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto, path: Path | None) -> Array:
    """The values of a tensor of the model at `path`."""
    if isinstance(proto, onnx.SparseTensorProto):
        return _dense(proto, path)
    try:
        shape = checked_shape(proto.dims)
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return np.array(onnx.numpy_helper.to_array(proto))
        content = _external_bytes(proto, path)
        if proto.data_type in ELEMENT_TYPES:
            return content.view(dtype_of(proto.data_type)).reshape(shape)
        packed = onnx.TensorProto(dims=shape, data_type=proto.data_type, raw_data=content.tobytes())
        return onnx.numpy_helper.to_array(packed)
    except (ValueError, TypeError, KeyError) as error:
        described = f"{type_name(proto.data_type)} of shape {tuple(proto.dims)}"
        raise ValueError(f"the tensor {proto.name!r}, {described}, cannot be read: {error}") from None


def _dense(sparse: onnx.SparseTensorProto, path: Path | None) -> Array:
    values, indices = read_tensor(sparse.values, path), read_tensor(sparse.indices, path)
    if math.prod(sparse.dims) * values.itemsize > _LARGEST_FILE:
        raise ValueError(f"the sparse tensor {sparse.values.name!r} would take over 2 GiB once it is dense")
    dense = np.zeros(checked_shape(sparse.dims), values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
    if flat.size and not 0 <= flat.min() <= flat.max() < dense.size:
        raise ValueError(f"the sparse tensor {sparse.values.name!r} has an index outside its shape")
    dense.reshape(-1)[flat] = values
    return dense


def _external_bytes(proto: onnx.TensorProto, path: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    if path is None or not location:
        raise ValueError("its external data has no location")
    file = (path.parent / location).resolve()
    # In Hugging Face's cache, the model and its data are both links into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    if Path(location).is_absolute() or not any(file.is_relative_to(folder) for folder in folders):
        raise ValueError(f"its external data, {location!r}, is outside the model's folder; move it there")
    if not file.is_file():
        raise ValueError(f"its external data, {location!r}, is missing; put that file beside the model")
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    whole = proto.data_type in ELEMENT_TYPES
    needed = math.prod(proto.dims) * dtype_of(proto.data_type).itemsize if whole else size - offset
    length = int(entries.get("length", needed))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"{location!r} is cut short: it has {size} bytes, not {length} from byte {offset}")
    return np.fromfile(file, np.uint8, length, offset=offset)
