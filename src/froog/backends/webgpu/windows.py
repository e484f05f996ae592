"""How a kernel sees a tensor. One binding shows only so many bytes, on many adapters 128 MiB, so a larger
tensor is bound as several windows side by side, and each access picks its window."""

from __future__ import annotations

from dataclasses import dataclass

from froog.compiler.memory import ALIGNMENT


@dataclass(frozen=True)
class Windows:
    """Those of one buffer of a launch."""

    cells: range  # that the kernel may touch, counted from the buffer's first
    itemsize: int
    window_bytes: int  # a multiple of ALIGNMENT

    @property
    def count(self) -> int:
        """Enough wherever the tensor lies, although a binding must start at an aligned byte."""
        most = len(self.cells) * self.itemsize + ALIGNMENT - self.itemsize
        return -(-most // self.window_bytes)

    def place(self, first: int) -> tuple[int, list[tuple[int, int]]]:
        """For a buffer that starts at cell `first` of its memory: the number of that cell from the start of
        the windows, and the offset and size of each window in bytes."""
        start = _aligned((first + self.cells.start) * self.itemsize)
        end = (first + self.cells.stop) * self.itemsize
        # The last window may turn out not to be needed, but a binding cannot be empty.
        offsets = [min(start + number * self.window_bytes, _aligned(end - 1)) for number in range(self.count)]
        return first - start // self.itemsize, [(at, min(self.window_bytes, end - at)) for at in offsets]

    def names(self, buffer: str) -> list[str]:
        return [buffer, *(f"{buffer}_{number}" for number in range(1, self.count))]

    def accessors(self, buffer: str, type: str) -> list[str]:
        return accessors(self.names(buffer), type, self.window_bytes // self.itemsize)


def accessors(arrays: list[str], type: str, length: int) -> list[str]:
    """The WGSL functions that read and write `arrays` as one, which has the name of the first."""
    read, write = f"return {arrays[0]}[at];", f"{arrays[0]}[at] = value;"
    for number, array in enumerate(arrays[1:], 1):
        start = number * length
        read = f"if (at >= {start}) {{ return {array}[at - {start}]; }} {read}"
        write = f"if (at >= {start}) {{ {array}[at - {start}] = value; return; }} {write}"
    return [
        f"fn get_{arrays[0]}(at: i32) -> {type} {{ {read} }}",
        f"fn set_{arrays[0]}(at: i32, value: {type}) {{ {write} }}",
    ]


def _aligned(offset: int) -> int:
    return offset // ALIGNMENT * ALIGNMENT
