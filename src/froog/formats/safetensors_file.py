"""safetensors files. Nested state keeps its outline as JSON in the header, beside the tensors' entries."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from froog.core.dtypes import as_dtype
from froog.core.tensor import Tensor
from froog.formats.arrays import MAX_DEPTH, Stored, fill
from froog.support.atomic import replacing

_OUTLINE = "froog.state"
_VERSION, _VERSION_WITH_COMPLEX = 1, 2  # the second only for a state that holds complex128
_RESERVED = "__metadata__"
_MAX_HEADER = 100_000_000  # bytes; the format's own limit
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}


def write(state: Any, path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)) or key == _OUTLINE:
            raise TypeError(f"save: metadata maps strings other than {_OUTLINE!r} to strings; see {key!r}")
    arrays: dict[str, np.ndarray] = {}
    outline = _describe(state, (), arrays)
    # The format has no complex128, so those get a last axis for their two parts.
    paired = [name for name, array in arrays.items() if array.dtype == np.complex128]
    arrays |= {name: arrays[name][..., None].view(np.float64) for name in paired}
    if paired or not (isinstance(state, Mapping) and all(_is_plain(*item) for item in state.items())):
        header = {"version": _VERSION_WITH_COMPLEX, "complex": paired} if paired else {"version": _VERSION}
        metadata[_OUTLINE] = json.dumps({**header, "state": outline}, separators=(",", ":"))
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata or None)
        except safetensors.SafetensorError as error:
            raise OSError(f"save: cannot write {path}: {error}") from None
        with draft.open("rb") as file:
            if int.from_bytes(file.read(8), "little") > _MAX_HEADER:
                raise ValueError("save: the plain values take over 100 MB; store long lists as arrays")


def _is_plain(key: Any, value: Any) -> bool:
    return isinstance(key, str) and key != _RESERVED and isinstance(value, Tensor)


def _describe(value: Any, place: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON, in which the names of entries of `arrays` stand for tensors."""
    if len(place) > MAX_DEPTH:
        raise ValueError(f"save: the state is nested more than {MAX_DEPTH} deep, or contains itself")
    if isinstance(value, (Tensor, np.ndarray, np.number, np.bool_)):
        name = ".".join(map(str, place))
        while name in arrays or name == _RESERVED:
            name += "'"
        try:
            # The library writes memory as it lies, so a transposed array must be put in order first.
            array = value.numpy() if isinstance(value, Tensor) else value
            arrays[name] = np.asarray(array, as_dtype(value.dtype), order="C")
        except TypeError as error:
            raise TypeError(f"save: cannot store {name!r}: {error}") from None
        kind = (
            "tensor" if isinstance(value, Tensor) else "array" if isinstance(value, np.ndarray) else "scalar"
        )
        return {kind: name}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Mapping):
        return {
            "dict": [
                [_describe(key, (*place, "key"), arrays), _describe(item, (*place, key), arrays)]
                for key, item in value.items()
            ]
        }
    if isinstance(value, (list, tuple)):
        items = [_describe(item, (*place, i), arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    advice = "save its state_dict()" if hasattr(value, "state_dict") else "convert it to plain values"
    where = ".".join(map(str, place)) or "the state"
    raise TypeError(f"save: cannot store {where}, a {type(value).__name__}; {advice}")


def _header(file: BinaryIO, path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, str]]:
    # The library checks every shape and offset against the file's size. Its NumPy reader lacks bfloat16,
    # and would keep the mapped file in memory beside the arrays, so the bytes are read here.
    with safetensors.safe_open(os.fspath(path), "numpy"):
        entries = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)))
    return entries, entries.pop(_RESERVED, None) or {}


def read_metadata(file: BinaryIO, path: str | os.PathLike[str]) -> dict[str, str]:
    return {key: value for key, value in _header(file, path)[1].items() if key != _OUTLINE}


def index(file: BinaryIO, path: str | os.PathLike[str]) -> dict[str, Stored]:
    """Where each entry lies."""
    entries, _ = _header(file, path)
    start, found = file.tell(), {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name!r} is of type {entry['dtype']}, which froog does not have")
        shape, dtype = tuple(entry["shape"]), as_dtype(_DTYPES[entry["dtype"]])
        found[name] = Stored(path, start + entry["data_offsets"][0], shape, shape, dtype)
    return found


def read(file: BinaryIO, path: str | os.PathLike[str]) -> Any:
    _, metadata = _header(file, path)
    file.seek(0)
    arrays = {}
    for name, entry in index(file, path).items():
        file.seek(entry.offset)
        arrays[name] = fill(np.empty(entry.shape, entry.dtype), file)
    if _OUTLINE not in metadata:
        return {name: Tensor(array) for name, array in arrays.items()}
    outline = json.loads(metadata[_OUTLINE])
    if outline["version"] != (known := _VERSION_WITH_COMPLEX if "complex" in outline else _VERSION):
        raise ValueError(f"its state has version {outline['version']}, not {known}; upgrade froog")
    for name in outline.get("complex", ()):
        if arrays[name].dtype != np.float64 or arrays[name].shape[-1:] != (2,):
            raise ValueError(f"{name!r} should hold the two parts of complex numbers")
        arrays[name] = arrays[name].view(np.complex128)[..., 0]
    return _rebuild(outline["state"], arrays, 0)


def _rebuild(outline: Any, arrays: dict[str, np.ndarray], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    match outline:
        case list():
            return [_rebuild(item, arrays, depth + 1) for item in outline]
        case {"tuple": list(items)}:
            return tuple(_rebuild(items, arrays, depth))
        case {"dict": list(pairs)}:
            return dict(_rebuild(pair, arrays, depth) for pair in pairs)
        case {"tensor": name}:
            return Tensor(arrays[name])
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case dict():
            raise ValueError("the outline of its state is damaged")
    return outline
