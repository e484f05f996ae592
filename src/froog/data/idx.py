"""IDX, the file format of MNIST: a type code, big-endian sizes, then the values."""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import zlib

import numpy as np

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_BYTES = 8 << 30
_MAX_AXES = 32
_CHUNK = 1 << 22


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in an IDX file, gzipped or not, with the file's shape and element type. Up to 8 GiB.

    >>> froog.data.read_idx("train-labels-idx1-ubyte.gz").shape  # doctest: +SKIP
    (60000,)
    """
    try:
        with open_plain(path) as file:
            return _parse(file)
    except EOFError:
        problem = "it is truncated; copy or download it again"
    except (gzip.BadGzipFile, zlib.error) as error:
        problem = f"its compressed data is damaged ({error}); copy or download it again"
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"cannot read {os.fspath(path)}: {problem}")


def open_plain(path: str | os.PathLike[str]) -> io.BufferedIOBase:
    """Open a file, unpacking it if it is gzipped. Browsers unpack files without renaming them."""
    with open(path, "rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path, "rb") if is_gzipped else open(path, "rb")


def _parse(file: io.BufferedIOBase) -> np.ndarray:
    zeros, code, axes = struct.unpack(">HBB", _read_exactly(file, 4))
    if zeros or code not in _DTYPES or not 0 < axes <= _MAX_AXES:
        raise ValueError("it is not an IDX file")
    shape = struct.unpack(f">{axes}I", _read_exactly(file, 4 * axes))
    dtype = np.dtype(_DTYPES[code])
    size = math.prod(shape) * dtype.itemsize
    if size > _MAX_BYTES:
        raise ValueError(f"its header promises an array of shape {shape}, which is over the limit of 8 GiB")
    values = _read_exactly(file, size)
    if file.read(1):  # reading to the end also makes gzip verify its checksum
        raise ValueError(f"it holds more data than the shape {shape} in its header")
    return np.frombuffer(values, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_exactly(file: io.BufferedIOBase, size: int) -> bytearray:
    """Read in pieces, so that memory follows what the file holds and not what its header claims."""
    data = bytearray()
    while len(data) < size:
        piece = file.read(min(_CHUNK, size - len(data)))
        if not piece:
            raise EOFError
        data += piece
    return data
