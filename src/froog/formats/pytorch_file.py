"""PyTorch's file formats, read without PyTorch. Each is a pickle, and raw storages that it refers to."""

from __future__ import annotations

import io
import os
import struct
import tarfile
import zipfile
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from froog.core.dtypes import as_dtype
from froog.core.tensor import Tensor
from froog.formats.arrays import fill
from froog.formats.unpickling import CONTAINERS, Maker, unpickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_EXPANSION = 100  # PyTorch does not compress, but a file may have been zipped again
_STORAGES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


@dataclass(frozen=True)
class _Storage:
    array: np.ndarray


class _Storages:
    """The storages that a pickle mentions. They are allocated at once and filled afterwards."""

    def __init__(self, room: int) -> None:
        self.room = room  # bytes that the file can still account for
        self.arrays: dict[str, np.ndarray] = {}

    def find(self, reference: Any) -> _Storage:
        kind, dtype, key, _, count, *view = reference
        if kind != "storage":
            raise ValueError("it holds a whole model, not only tensors; save its state_dict() in PyTorch")
        if dtype not in _STORAGES.values() or type(key) is not str or type(count) is not int:
            raise ValueError("the description of a storage is damaged")
        dtype = as_dtype(dtype)
        if key not in self.arrays:
            self.room -= count * dtype.itemsize
            if count < 0 or self.room < 0:
                raise ValueError("its tensors are larger than the file; it is damaged or cut short")
            self.arrays[key] = np.empty(count, dtype)
        array = self.arrays[key].view(dtype)
        if view and view[0] is not None:  # early versions could save a part of a storage
            _, start, length = view[0]
            array = array[start : start + length]
        return _Storage(array)


def _tensor(storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    if not (type(shape) is type(strides) is tuple and len(shape) == len(strides) <= 64):
        raise ValueError("the shape of a tensor is damaged")
    if any(type(n) is not int or n < 0 for n in (offset, *shape, *strides)):
        raise ValueError("the shape of a tensor is damaged")
    if len(rest) > 2 and rest[2] and any(rest[2].values()):
        raise ValueError(
            "a tensor is negated or conjugated lazily; save it after resolve_neg().resolve_conj()"
        )
    array = storage.array
    if 0 in shape:
        return Tensor(np.empty(shape, array.dtype))
    if offset + sum((size - 1) * step for size, step in zip(shape, strides)) >= array.size:
        raise ValueError(f"a tensor of shape {shape} reaches beyond its storage")
    steps = [step * array.itemsize for step in strides]
    repeats = any(step == 0 and size > 1 for size, step in zip(shape, strides))
    view = np.ndarray(shape, array.dtype, array.view(np.uint8).data, offset * array.itemsize, steps)
    view.flags.writeable = not repeats
    return Tensor(view)


def _typed_tensor(storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return _tensor(_Storage(storage.array.view(as_dtype(str.__str__(rest[2])))), offset, shape, strides)


_NAMES: dict[str, Any] = {
    **CONTAINERS,
    **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
    **{f"torch.cuda.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
    **{f"torch.{dtype}": dtype for dtype in (*_STORAGES.values(), "uint16", "uint32", "uint64")},
    "torch.storage.UntypedStorage": "uint8",
    "torch.Size": Maker(lambda sizes: tuple.__getitem__(sizes, slice(None))),
    "torch.device": Maker(lambda kind, index=None: kind if index is None else kind + f":{index:d}"),
    "torch._utils._rebuild_tensor": Maker(_tensor),
    "torch._utils._rebuild_tensor_v2": Maker(_tensor),
    "torch._utils._rebuild_tensor_v3": Maker(_typed_tensor),
    "torch.Tensor": "a class of tensors",
    **{f"torch.{where}{kind}Tensor": "a class of tensors" for kind in _STORAGES for where in ("", "cuda.")},
    "torch.nn.parameter.Parameter": Maker(lambda tensor=None, *_: Tensor([]) if tensor is None else tensor),
    "torch._tensor._rebuild_from_type_v2": Maker(lambda maker, _, arguments, state: maker.make(*arguments)),
    "torch._utils._rebuild_parameter": Maker(lambda tensor, *_: tensor),
    "torch._utils._rebuild_parameter_with_state": Maker(lambda tensor, *_: tensor),
}


def read_zip(file: BinaryIO) -> Any:
    with zipfile.ZipFile(file) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        pickles = [name for name in sizes if name.endswith("/data.pkl") and name.count("/") == 1]
        if len(pickles) != 1:
            raise ValueError("it is a zip archive, but not one that torch.save wrote")
        root = pickles[0].removesuffix("data.pkl")
        if f"{root}constants.pkl" in sizes:
            raise ValueError("it is a TorchScript program; load it in PyTorch and save its state_dict()")
        room = os.fstat(file.fileno()).st_size
        if any(entry.compress_size > room for entry in archive.infolist()):
            raise ValueError("a part of it is larger than the file; it is damaged or cut short")
        if sum(sizes.values()) > _MAX_EXPANSION * room:
            raise ValueError(f"it claims to unpack to more than {_MAX_EXPANSION} times its size")
        if not any(entry.CRC for entry in archive.infolist()):  # saved after set_crc32_options(False)
            for entry in archive.infolist():
                del entry.CRC  # zipfile then checks none
        storages, program = _Storages(sum(sizes.values())), archive.read(pickles[0])
        state = unpickle(io.BytesIO(program), len(program), _NAMES, storages.find)
        if f"{root}byteorder" in sizes and archive.read(f"{root}byteorder") == b"big":
            raise ValueError("it is big-endian; load and save it in PyTorch on this machine")
        for key, array in storages.arrays.items():
            if sizes.get(f"{root}data/{key}") != array.nbytes:
                raise ValueError(f"storage {key!r} is missing or has the wrong size")
            with archive.open(f"{root}data/{key}") as member:
                fill(array, member)
    return state


def read_legacy(file: BinaryIO) -> Any:
    size = os.fstat(file.fileno()).st_size
    storages = _Storages(size)

    def following() -> Any:
        return unpickle(file, size, _NAMES, storages.find)

    if following() != _LEGACY_MAGIC:
        raise ValueError("it is a pickle, but not one that torch.save wrote")
    _version, _system, state, keys = following(), following(), following(), following()
    if len(keys) != len(storages.arrays) or set(map(str.__str__, keys)) != set(storages.arrays):
        raise ValueError("its list of storages is damaged")
    for key in keys:
        if int.from_bytes(file.read(8), "little") != storages.arrays[key].size:
            raise ValueError(f"storage {key!r} is cut short or has the wrong size")
        fill(storages.arrays[key], file)
    return state


def read_tar(file: BinaryIO) -> Any:
    """The format until 2017: storages, tensors and the pickle are members of an archive."""
    size = os.fstat(file.fileno()).st_size
    storages, found = _Storages(size), dict[int, Any]()
    with tarfile.open(fileobj=file, mode="r:") as archive:
        members = {entry.name: archive.extractfile(entry) for entry in archive if entry.isfile()}
        if not {"storages", "tensors", "pickle"} <= members.keys():
            raise ValueError("it is a tar archive, but not one that torch.save wrote; unpack it first")

        def following(part: Any) -> Any:
            return unpickle(part, size, _NAMES, lambda key: found[int(key)])

        def numbers(part: Any, count: int) -> tuple[int, ...]:
            return struct.unpack(f"<{count}q", part.read(min(8 * count, size)))

        part: Any = members["storages"]
        for _ in range(following(part)):
            key, place, dtype = following(part)
            found[key] = storages.find(("storage", dtype, str(key), place, *numbers(part, 1)))
            fill(found[key].array, part)
        for key, whole, start, length in following(part):
            found[key] = _Storage(found[whole].array[start : start + length])
        part = members["tensors"]
        for _ in range(following(part)):
            key, storage, _ = following(part)
            ndim = numbers(part, 1)[0] & 0xFFFFFFFF  # the upper half was never set
            shape, strides, (offset,) = numbers(part, ndim), numbers(part, ndim), numbers(part, 1)
            found[key] = _tensor(found[storage], offset, shape, strides)
        return following(members["pickle"])
