"""One start of a GPU kernel, and what a language and a device must tell those who write it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from froog.backends.walker import SCRATCH
from froog.compiler.plan import Storage
from froog.compiler.render import Dialect
from froog.core.dtypes import DType, is_float

_OVERFLOWING = ("add", "subtract", "multiply", "negative", "shift_up")


class GpuDialect(Dialect):
    """The spellings that work groups need. As in `Dialect`, the defaults are C's."""

    index_type = "int32_t"
    wide_index_type = "int64_t"  # replaces `index_type` in kernels that reach past 2**31 cells
    has_quick_functions = False  # `quick_sigmoid`, `quick_exp` for softmax and `quick_gate` for GELU
    unrolls = True  # whether the compiler can be asked to unroll a loop
    reads_quads = False  # whether it has `load_quad`, for want of vectors
    barrier = ""  # the statement that waits for the work group, and publishes its shared memory

    def variable(self, type: str, name: str, value: str) -> str:
        return f"{type} {name} = {value};"

    def array(self, type: str, name: str, size: int) -> str:
        """In registers."""
        return f"{type} {name}[{size}];"

    def loop(self, name: str, start: str, end: str, step: str = "1") -> str:
        return f"for ({self.index_type} {name} = {start}; {name} < {end}; {name} += {step})"

    def unroll(self, times: int | None = None) -> str:
        """The line before a loop that asks to unroll it, by default completely."""
        return f"#pragma unroll {times or ''}".rstrip() if self.unrolls else ""

    def to_index(self, text: str) -> str:
        return f"(({self.index_type}){text})"

    # Only if `Target.vector_bytes` is set. A vector holds 2, 4 or 8 cells as they are in memory, and is
    # subscripted like a buffer. `at` is a multiple of `width`.

    def vector(self, name: str, dtype: DType, width: int) -> str:
        """Declare one, without a value."""
        raise NotImplementedError

    def load_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        raise NotImplementedError

    def store_vector(self, name: str, buffer: str, at: str, dtype: DType, width: int) -> str:
        raise NotImplementedError

    # For tiled products. A quad is four numbers of 32 or 64 bits, named .x, .y, .z and .w.

    def quad_type(self, dtype: DType) -> str:
        return f"{self.type(dtype)}4"

    def quad(self, parts: list[str], dtype: DType) -> str:
        """From four numbers, or from one for all."""
        return f"({self.quad_type(dtype)})({', '.join(parts)})"

    def load_quad(self, buffer: str, at: str) -> str:
        """`at` is a multiple of 4, and the buffer is among the launch's `quads`."""
        raise NotImplementedError

    def multiply_add(self, a: str, b: str, c: str, dtype: DType) -> str:
        """Of three numbers, or of three quads."""
        return f"fma({a}, {b}, {c})" if is_float(dtype) else f"{a} * {b} + {c}"

    def shuffle_xor(self, value: str, mask: int, dtype: DType) -> str:
        """`value` in lane `lane ^ mask`. Only if `Target.subgroup` is set; all lanes take part."""
        raise NotImplementedError

    def atomic_add(self, buffer: str, at: str, value: str, dtype: DType) -> str | None:
        """The statement, or None to have scatters of this dtype walk their rows in order."""
        return None


class CDialect(GpuDialect):
    """CUDA and OpenCL, whose compilers need help to get integers right."""

    def arithmetic(self, op: str, args: list[str], dtype: DType) -> str:
        if op in _OVERFLOWING and dtype.kind == "i" and dtype.itemsize >= 4:
            # Only unsigned numbers are sure to wrap around.
            unsigned = [f"(u{self.type(dtype)})({arg})" for arg in args]
            return f"({self.type(dtype)})({super().arithmetic(op, unsigned, dtype)})"
        if op in ("less", "less_equal") and dtype.kind in "iu" and dtype.itemsize <= 4:
            # NVIDIA's assembler can lose a minus sign when it merges two maximums into one instruction,
            # so the compiler must not see that this comparison and the choice after it make one.
            args = [f"({self.type(dtype)})disguised({args[0]})", args[1]]
        return super().arithmetic(op, args, dtype)


@dataclass(frozen=True)
class Target:
    """A device, as far as it shapes kernels. All counts of threads are powers of two."""

    dialect: GpuDialect
    units: int  # multiprocessors
    threads: int = 256  # in a usual work group
    most_threads: int = 256  # in one that walks a long row
    shared_bytes: int = 16384
    register_bytes: int = 256  # that one thread may keep its part of a product in
    subgroup: int = 0  # lanes that can shuffle
    vector_bytes: int = 0  # in the widest load
    most_buffers: int = 64  # that one kernel can see
    ballast_bytes: int = 0  # unused shared memory that keeps a third work group off a unit; 0 if unknown
    launch_cycles: int = 6144  # that one more launch costs
    depthwise_tiles: bool = False  # whether depthwise convolution may go through shared memory
    emulated: bool = False  # by a CPU, where unrolled kernels take seconds to compile
    steady: bool = (
        False  # whether to choose the same kernel for every size, rather than the best for this one
    )


@dataclass(eq=False)
class Launch:
    """The body of a kernel, to run in `groups` work groups of exactly `threads` threads each.

    The back end wraps it in a function that defines, all integers being of `index_type`:
    `group` and `lane`, the numbers of the work group and of the thread within it; b0, b1... for `buffers`;
    n0, n1... for `sizes`; the `shared` arrays; and, if `checks`, whatever its `check_index` needs.
    """

    body: str
    buffers: list[Storage]  # two with one slot are the same memory
    written: set[Storage]
    sizes: list[int]
    groups: int
    threads: int
    index_type: str
    shared: list[tuple[str, str, int]] = field(default_factory=list)  # type, name and length
    checks: bool = False
    vectors: bool = False  # whether it needs its buffers to start at multiples of 16 bytes
    resident: int = 0  # if known, the work groups that a unit runs at once, which may share its registers
    unnamed_shared_bytes: int = 0  # beyond `shared`, which the body finds by itself; only on CUDA
    spans: dict[Storage, range] = field(default_factory=dict)  # of callers' views; see `cells`
    quads: set[Storage] = field(default_factory=set)  # that it never writes, and reads four cells at a time

    def cells(self, storage: Storage) -> range:
        """All that the kernel may touch of a buffer, counted from its first cell. It is never empty."""
        return self.spans.get(storage, range(max(storage.size, 1)))


def scratch_bytes(launches: Iterable[Launch]) -> int:
    """Steps run one after another, so all of a program's launches can share this much."""
    used = [storage for launch in launches for storage in launch.buffers if storage.slot == SCRATCH]
    return max(
        (storage.offset + storage.size * max(4, storage.dtype.itemsize) for storage in used), default=0
    )
