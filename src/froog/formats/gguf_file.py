"""GGUF files, llama.cpp's format: named values, a table of tensors, and then the tensors' bytes.

The `gguf` package makes several NumPy arrays of each string, and so takes seconds over a vocabulary.
"""

from __future__ import annotations

import math
import mmap
import os
import struct
from typing import Any

from froog.core.dtypes import as_dtype, uint8
from froog.formats.arrays import Stored

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MOST_ENTRIES = 100_000  # named values, and tensors
_MOST_ITEMS = 10_000_000  # of one array
_MOST_AXES = 4

_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
# The name of each kind of block, how many weights it holds, and in how many bytes.
_BLOCKS = {
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
}
_OTHER_KINDS = {
    9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S",
    20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64",
    28: "F64", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4",
}  # fmt: skip
_CUT_SHORT = "it is cut short or damaged; copy or download it again"


def is_gguf(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Stored]]:
    """The named values, and where each tensor lies. Every size has been checked against the file's."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as memory:
        cursor = _Cursor(memory, len(MAGIC))
        try:
            return _contents(cursor, path)
        except (struct.error, OverflowError):  # a read past the end
            raise ValueError(_CUT_SHORT) from None


def _contents(cursor: _Cursor, path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Stored]]:
    if (version := cursor.number("I")) not in _VERSIONS:
        raise ValueError(f"its GGUF version is {version}, and froog reads versions 2 and 3, little-endian")
    tensor_count, value_count = cursor.count("tensors", _MOST_ENTRIES), cursor.count("values", _MOST_ENTRIES)
    values = {cursor.string(): cursor.value(cursor.number("I")) for _ in range(value_count)}
    table = [_row(cursor) for _ in range(tensor_count)]

    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(f"its general.alignment is {alignment!r}, so it is damaged")
    start = cursor.position + -cursor.position % alignment
    tensors = {name: _stored(name, path, start + offset, shape, kind) for name, shape, kind, offset in table}
    end = cursor.position
    for tensor in sorted(tensors.values(), key=lambda each: each.offset):
        if tensor.offset < end:
            raise ValueError("its tensors overlap, so it is damaged")
        end = tensor.offset + math.prod(tensor.stored_shape) * tensor.dtype.itemsize
    if end > len(cursor.memory):
        raise ValueError(f"{_CUT_SHORT} (it has {len(cursor.memory):,} bytes, and its tensors need {end:,})")
    return values, tensors


def _row(cursor: _Cursor) -> tuple[str, tuple[int, ...], int, int]:
    name, axes = cursor.string(), cursor.number("I")
    if not 1 <= axes <= _MOST_AXES:
        raise ValueError(f"its tensor {name[:80]} claims {axes} axes, so it is damaged")
    sizes = [cursor.number("Q") for _ in range(axes)]  # the innermost first
    return name, tuple(reversed(sizes)), cursor.number("I"), cursor.number("Q")


def _stored(
    name: str, path: str | os.PathLike[str], offset: int, shape: tuple[int, ...], kind: int
) -> Stored:
    if kind in _FLOATS:
        return Stored(path, offset, shape, shape, as_dtype(_FLOATS[kind]))
    if kind not in _BLOCKS:
        known = ", ".join(block[0] for block in _BLOCKS.values())
        raise ValueError(
            f"its tensor {name} is of the kind {_OTHER_KINDS.get(kind, kind)}, and froog reads F32, F16, "
            f"BF16, {known}; take the model's Q4_K_M, Q4_0 or Q8_0 file"
        )
    block, weights, size = _BLOCKS[kind]
    if shape[-1] % weights:
        raise ValueError(f"the rows of its tensor {name} are no whole blocks of {block}, so it is damaged")
    return Stored(path, offset, shape, (*shape[:-1], shape[-1] // weights * size), uint8, block)


class _Cursor:
    """Reads the header from front to back."""

    def __init__(self, memory: mmap.mmap, position: int) -> None:
        self.memory, self.position = memory, position

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        found = struct.unpack_from(layout, self.memory, self.position)
        self.position += struct.calcsize(layout)
        return found

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def count(self, what: str, most: int) -> int:
        if (count := self.number("Q")) > most:
            raise ValueError(f"it claims {count:,} {what}, and the limit is {most:,}; it is probably damaged")
        return count

    def strings(self, count: int) -> list[str]:
        memory, end, found = self.memory, self.position, []
        length_at, size = struct.Struct("<Q").unpack_from, len(self.memory)
        for _ in range(count):
            start = end + 8
            end = start + length_at(memory, end)[0]
            if end > size:
                raise ValueError(_CUT_SHORT)
            found.append(memory[start:end].decode("utf-8", "replace"))
        self.position = end
        return found

    def string(self) -> str:
        return self.strings(1)[0]

    def value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self.values(kind, 1)[0]
        return self.values(self.number("I"), self.count("items in one array", _MOST_ITEMS))

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return self.strings(count)
        if kind not in _NUMBERS:
            raise ValueError(f"it holds a value of the type {kind}, which is not a number or a string")
        return list(self.numbers(_NUMBERS[kind], count))
