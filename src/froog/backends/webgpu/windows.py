"""How a kernel sees its tensors through WebGPU's bindings, which are small and few.

One binding shows only so many bytes, on many adapters 128 MiB, so a larger tensor is bound as several windows
side by side, and each access picks its window. On a Mac a kernel has only 8 bindings, so if it needs more,
tensors of one type that lie in the same memory share their windows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from froog.backends.gpu.launch import Launch
from froog.compiler.memory import ALIGNMENT
from froog.core.dtypes import DType


@dataclass(frozen=True)
class Windows:
    buffers: list[int]  # those of the launch that are seen through them
    cells: range  # that the kernel may touch, counted from the first cell of `buffers[0]`
    itemsize: int
    window_bytes: int  # a multiple of ALIGNMENT
    quads: bool = False  # whether their arrays hold four cells to an element; see `Launch.quads`

    @property
    def count(self) -> int:
        """Enough wherever the tensor lies, although a binding must start at an aligned byte."""
        most = len(self.cells) * self.itemsize + ALIGNMENT - self.itemsize
        return -(-most // self.window_bytes)

    def place(self, first: int) -> tuple[int, list[tuple[int, int]]]:
        """If `buffers[0]` starts at cell `first` of its memory: the cell at which the windows start, and the
        offset and size of each window in bytes."""
        start = _aligned((first + self.cells.start) * self.itemsize)
        end = (first + self.cells.stop) * self.itemsize
        # The last window may turn out not to be needed, but a binding cannot be empty.
        offsets = [min(start + number * self.window_bytes, _aligned(end - 1)) for number in range(self.count)]
        return start // self.itemsize, [(at, min(self.window_bytes, end - at)) for at in offsets]

    @property
    def arrays(self) -> list[str]:
        """Their names in WGSL."""
        name = f"b{self.buffers[0]}"
        return [name, *(f"{name}_{number}" for number in range(1, self.count))]

    def accessors(self, type: str) -> list[str]:
        length = self.window_bytes // self.itemsize
        found = []
        for name in (f"b{number}" for number in self.buffers):
            if self.quads:
                found += accessors(f"{name}_quad", self.arrays, f"vec4<{type}>", length // 4)
                found.append(
                    f"fn get_{name}(at: i32) -> {type} {{ return get_{name}_quad(at >> 2u)[at & 3]; }}"
                )
            else:
                found += accessors(name, self.arrays, type, length)
        return found


def windows_of(
    launch: Launch, cell: Callable[[DType], DType], window_bytes: int, share: bool
) -> list[Windows]:
    """`cell` gives the type that memory holds for a dtype."""
    groups: dict[Any, list[int]] = {}
    for number, storage in enumerate(launch.buffers):
        alike = storage.slot, cell(storage.dtype), storage in launch.quads
        groups.setdefault(alike if share else number, []).append(number)
    found = []
    for numbers in groups.values():
        storages = [launch.buffers[number] for number in numbers]
        itemsize, ends = cell(storages[0].dtype).itemsize, []
        for storage in storages:
            first, cells = (storage.offset - storages[0].offset) // itemsize, launch.cells(storage)
            ends += [first + cells.start, first + cells.stop]
        quads = storages[0] in launch.quads
        found.append(Windows(numbers, range(min(ends), max(ends)), itemsize, window_bytes, quads))
    return found


def accessors(name: str, arrays: list[str], type: str, length: int) -> list[str]:
    """The WGSL functions that read and write `arrays`, each of `length` cells, as one."""
    read, write = f"return {arrays[0]}[at];", f"{arrays[0]}[at] = value;"
    for number, array in enumerate(arrays[1:], 1):
        start = number * length
        read = f"if (at >= {start}) {{ return {array}[at - {start}]; }} {read}"
        write = f"if (at >= {start}) {{ {array}[at - {start}] = value; return; }} {write}"
    return [
        f"fn get_{name}(at: i32) -> {type} {{ {read} }}",
        f"fn set_{name}(at: i32, value: {type}) {{ {write} }}",
    ]


def _aligned(offset: int) -> int:
    return offset // ALIGNMENT * ALIGNMENT
