"""A `render.Writer` for work groups: it numbers threads, and gives each a vector of positions."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from froog.backends.gpu.launch import GpuDialect, Launch, Target
from froog.backends.walker import SCRATCH
from froog.compiler.index import Atom, Index
from froog.compiler.memory import ALIGNMENT
from froog.compiler.plan import Call, Expr, Kernel, Storage, Store, digits_in, reachable, values_in
from froog.compiler.render import Writer
from froog.core import dtypes
from froog.core.dtypes import DType, is_float

_MOST_WRITTEN_OUT = {False: 400, True: 40}  # lines of an unrolled loop, by `Target.emulated`
_NARROW_LIMIT = 2**31 - 2**25  # leaves room for the threads that overshoot the end


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def scratch(size: int, dtype: DType, after: Storage | None = None) -> Storage:
    end = after.offset + after.size * max(4, after.dtype.itemsize) if after else 0
    return Storage(size, dtype, SCRATCH, ceil_div(end, ALIGNMENT) * ALIGNMENT)


def varying(exprs: Sequence[Expr], moves: Callable[[Atom], bool]) -> set[Expr]:
    """Those of `exprs`, which are in order, that depend on a digit that `moves`."""
    found: set[Expr] = set()
    for expr in exprs:
        own = expr.index is not None and any(map(moves, digits_in(expr.index)))
        if own or expr.op != "reduce" and not found.isdisjoint(expr.needs):
            found.add(expr)
    return found


def is_contiguous(index: Index, width: int) -> bool:
    """Whether `width` neighbouring positions address one aligned run of cells."""
    runs = [term for term in index.terms if term[0][:2] == ("digit", 1) and term[0].size % width == 0]
    rest = Index(index.offset, tuple(term for term in index.terms if term not in runs))
    return (
        [weight for _, weight in runs] == [1]
        and all(number % width == 0 for number in (rest.offset, *(weight for _, weight in rest.terms)))
        and all(atom.stride % width == 0 for atom in digits_in(rest))
        and not varying(reachable(values_in(rest)), lambda atom: atom.stride % width != 0)
    )


def vector_width(kernel: Kernel, target: Target) -> int:
    """How many neighbouring positions one thread should take."""
    is_small = kernel.size < 2 * target.units * target.threads
    if not target.vector_bytes or (kernel.loops()[-1].size % 32 if target.steady else is_small):
        return 1
    accesses = [(store.index, store.storage.dtype) for store in kernel.stores]
    accesses += [(x.index, x.dtype) for x in kernel.expressions() if x.op == "load" and x.index is not None]
    if target.steady and any(is_contiguous(at, 2) and not is_float(dtype) for at, dtype in accesses):
        return 1  # tokens and masks come in any length
    # Wider writes would each fill only half of the memory's 32-byte sectors.
    wide_results = any(
        x.storage.dtype.itemsize > 2 and not (x.per_row or x.per_column) for x in kernel.stores
    )
    for width in (4, 2) if wide_results else (8, 4, 2):
        sizes = {dtype.itemsize for at, dtype in accesses if is_contiguous(at, width)}
        narrowest = min(sizes - {1} or sizes, default=target.vector_bytes)  # a mask beside floats has no say
        if kernel.loops()[-1].size % width == 0 and width * narrowest <= target.vector_bytes:
            return width
    return 1


class GpuWriter(Writer):
    dialect: GpuDialect

    def __init__(self, target: Target, generic: bool, reach: int) -> None:
        """`reach` is the largest number of positions or cells that the kernel counts."""
        dialect = target.dialect
        if reach > _NARROW_LIMIT:
            dialect = copy.copy(dialect)
            dialect.index_type = dialect.wide_index_type
        super().__init__(dialect, {}, generic)
        self.target = target
        self.written: set[Storage] = set()
        self.quads: set[Storage] = set()
        self.shared: list[tuple[str, str, int]] = []
        self.checks = self.vectors = False

    @classmethod
    def of(cls, kernel: Kernel, target: Target, generic: bool) -> GpuWriter:
        writer = cls(target, generic, _reach(kernel))
        writer.adopt(kernel)
        return writer

    @classmethod
    def of_several(cls, kernels: Sequence[Kernel], target: Target, generic: bool) -> GpuWriter:
        return cls(target, generic, max(map(_reach, kernels)))

    @classmethod
    def of_call(cls, call: Call, target: Target, generic: bool) -> GpuWriter:
        spans = [
            abs(view.offset) + sum(abs(stride) * size for size, stride in zip(view.shape, view.strides))
            for view in call.inputs + call.outputs
        ]
        return cls(target, generic, max(_reach(call.epilogue) if call.epilogue else 0, *spans))

    def adopt(self, kernel: Kernel) -> None:
        self.loops = dict.fromkeys(kernel.loops(), "0")
        self.checks |= any(expr.op == "check_index" for expr in kernel.expressions())

    def launch(self, groups: int, threads: int, resident: int = 0) -> Launch:
        return Launch(
            "\n".join(line for line in self.lines if line.strip()),
            list(self.buffers),
            self.written,
            self.sizes,
            groups,
            threads,
            self.dialect.index_type,
            self.shared,
            self.checks,
            self.vectors,
            resident,
            quads=self.quads,
        )

    @contextmanager
    def threads(self, count: int) -> Iterator[str]:
        """A block for each of `count` threads, which yields the thread's number. See `launch_threads`."""
        number = self.let(f"group * {self.target.threads} + lane")
        with self.block(f"if ({number} < {self.count(count)})"):
            yield number

    def launch_threads(self, count: int) -> Launch:
        return self.launch(ceil_div(count, self.target.threads), self.target.threads)

    def count(self, number: int) -> str:
        """Like `size`, but generic text is the same for 0 and 1 too."""
        return self.argument(number) if self.generic else str(number)

    def let(self, value: str, prefix: str = "at") -> str:
        """A new constant of the index type."""
        name = self.variable(prefix)
        self.write(self.dialect.declare(self.dialect.index_type, name, value))
        return name

    def number(self, value: str, dtype: DType) -> str:
        """A new constant of `dtype`."""
        name = self.variable()
        self.write(self.dialect.declare(self.dialect.type(dtype), name, value))
        return name

    def zero(self, dtype: DType) -> str:
        return self.dialect.literal(np.zeros((), dtype))

    def smaller(self, a: str, b: str) -> str:
        return self.dialect.select(f"({a} < {b})", a, b)

    def digits(self, number: str, counts: Sequence[int]) -> list[str]:
        """`number` in the mixed radix of `counts`, lowest digit first, and then what is left of it."""
        found = []
        for count in map(self.count, counts):
            found.append(self.let(f"{number} % {count}"))
            number = self.let(f"{number} / {count}")
        return [*found, number]

    def place(self, number: str, loops: Sequence[Atom]) -> None:
        """Set the variables of `loops` from `number`, which counts through them."""
        for depth, loop in enumerate(loops):
            below = math.prod(inner.size for inner in loops[depth + 1 :])
            text = number if below == 1 else f"{number} / {self.size(below)}"
            self.loops[loop] = self.let(f"{text} % {self.size(loop.size)}" if depth else text)

    @contextmanager
    def repeat(self, start: str, end: str, step: str = "1", unroll: int = 0) -> Iterator[str]:
        name, loops = self.variable("k"), dict(self.loops)
        if unroll and not self.target.emulated:
            self.write(self.dialect.unroll(unroll))
        head = len(self.lines)
        with self.block(self.dialect.loop(name, start, end, step)):
            yield name
        self.loops = loops
        if not self.dialect.unrolls and (start + end + step).isdigit():
            self._write_out(head, name, range(int(start), int(end), int(step)), unroll)

    def _write_out(self, head: int, name: str, values: range, most: int) -> None:
        """Unroll the last loop, since the language cannot. Its loads then need not wait for each other."""
        body, dialect = self.lines[head + 1 :], self.dialect
        if len(values) <= most and len(values) * len(body) <= _MOST_WRITTEN_OUT[self.target.emulated]:
            del self.lines[head:]
            for value in values:
                self.write("{ " + dialect.declare(dialect.index_type, name, str(value)))
                self.lines += body

    @contextmanager
    def each(self, width: int) -> Iterator[str]:
        """A loop over the cells of a vector. Yields the subscript."""
        with self.repeat("0", str(width), unroll=width) if width > 1 else nullcontext("0") as cell:
            yield cell

    def unrolled(self, times: int) -> Iterator[str]:
        """Yields the counter of a loop that must be unrolled: once, or else each of its values."""
        if self.dialect.unrolls or self.target.emulated:
            with self.each(times) as counter:
                yield counter
        else:
            yield from map(str, range(times))

    def take_shared(self, array: tuple[str, str, int]) -> None:
        """Before writing to shared memory: declare it, or else wait until its last readers are through."""
        if array in self.shared:
            self.write(self.dialect.barrier)
        else:
            self.shared.append(array)

    def put(self, storage: Storage, at: str, value: str) -> None:
        self.written.add(storage)
        self.write(self.dialect.store(self.buffer(storage), at, value, storage.dtype))

    def get(self, storage: Storage, at: str) -> str:
        return self.dialect.load(self.buffer(storage), at, storage.dtype)

    def fetch(self, storage: Storage, at: str, count: int, aligned: bool) -> str:
        """A new array with `count` cells from `at`. If `aligned`, that is a multiple of `count`."""
        name, first, values = self.variable("cells"), self.let(at), list[str]()
        while left := count - len(values):
            here = f"{first} + {len(values)}"
            values += self._widest_load(storage, here, left) if aligned else [self.get(storage, here)]
        self.write(self.dialect.array(self.dialect.type(storage.dtype), name, count))
        self.write(" ".join(f"{name}[{cell}] = {value};" for cell, value in enumerate(values)))
        return name

    def _widest_load(self, storage: Storage, at: str, most: int) -> list[str]:
        dialect, dtype, buffer = self.dialect, storage.dtype, self.buffer(storage)
        if (width := min(most, self.target.vector_bytes // dtype.itemsize)) > 1:
            name = self.vector(dtype, width)
            self.write(dialect.load_vector(name, buffer, at, dtype, width))
            return [dialect.load(name, str(cell), dtype) for cell in range(width)]
        if dialect.reads_quads and most % 4 == storage.size % 4 == 0:
            name, self.vectors = self.variable("q"), True
            self.quads.add(storage)
            self.write(dialect.declare(dialect.quad_type(dtype), name, dialect.load_quad(buffer, at)))
            return [f"{name}.{part}" for part in "xyzw"]
        return [self.get(storage, at)]

    def store(self, stores: Iterable[Store]) -> None:
        stores = list(stores)
        self.written.update(store.storage for store in stores)
        super().store(stores)

    def unknown(self, roots: Iterable[Expr]) -> list[Expr]:
        """What must still be computed for `roots`, in order."""
        missing, stack = set(), list(roots)
        while stack:
            if (expr := stack.pop()) not in missing and expr not in self.names:
                missing.add(expr)
                stack.extend(expr.needs)
        return sorted(missing, key=lambda expr: expr.serial)

    def hoist(self, roots: Iterable[Expr], moves: Callable[[Atom], bool]) -> None:
        """Compute now whatever `roots` need that stays the same while the digits in `moves` change."""
        exprs = self.unknown(roots)
        moving = varying(exprs, moves)
        for expr in exprs:
            if expr not in moving:
                self.value(expr)

    @contextmanager
    def positions(self, width: int, stores: Sequence[Store], wanted: Sequence[Expr] = ()) -> Iterator[str]:
        """Perform `stores` at `width` positions from the current one. The body, which gets the number of
        the position, may ask for the values in `wanted`."""
        if width == 1:
            yield "0"
            self.store(stores)
            return
        dialect, roots = self.dialect, [*wanted, *needed_by(stores)]
        self.hoist(roots, lambda atom: atom.stride % width != 0)
        loaded = {}
        for expr in self.unknown(roots):
            if expr.op == "load" and expr.index is not None and is_contiguous(expr.index, width):
                name = loaded[expr] = self.vector(expr.dtype, width)
                buffer, at = self.buffer(expr.value), self.index(expr.index)
                self.write(dialect.load_vector(name, buffer, at, expr.dtype, width))
        whole = [
            (store, self.vector(store.storage.dtype, width))
            for store in stores
            if is_contiguous(store.index, width)
        ]
        innermost = list(self.loops)[-1]
        with self.each(width) as cell:
            self.loops[innermost] = f"({self.loops[innermost]} + {cell})"
            for expr, name in loaded.items():
                self.define(expr, dialect.load(name, cell, expr.dtype))
            yield cell
            for store, name in whole:
                self.write(dialect.store(name, cell, self.value(store.value), store.storage.dtype))
            self.store(store for store in stores if not is_contiguous(store.index, width))
        for store, name in whole:
            self.written.add(store.storage)
            buffer, at = self.buffer(store.storage), self.index(store.index)
            self.write(dialect.store_vector(name, buffer, at, store.storage.dtype, width))

    def vector(self, dtype: DType, width: int) -> str:
        name, self.vectors = self.variable("w"), True
        self.write(self.dialect.vector(name, dtype, width))
        return name

    def define(self, expr: Expr, text: str) -> None:
        self.names[expr] = self.number(text, expr.dtype)

    def formula(self, expr: Expr) -> str:
        if self.dialect.has_quick_functions and expr.dtype != np.float64:
            if expr.op == "sigmoid":
                return f"quick_sigmoid({self.names[expr.args[0]]})"
            if expr.op == "exp" and expr.args[0].op == "subtract":  # whose own rounding is as large
                return f"quick_exp({self.names[expr.args[0]]})"
            if expr.dtype == np.float32 and (erf := _halved_erf_plus_half(expr)):
                return f"quick_gate({self.names[erf.args[0]]})"
        if expr.op == "index" and expr.index is not None and self.dialect.index_type != "int64_t":
            return self.dialect.convert(f"({self.index(expr.index)})", dtypes.int32, expr.dtype)
        return super().formula(expr)

    def _atom(self, atom: Atom) -> str:
        text = super()._atom(atom)
        return self.dialect.to_index(text) if atom.kind == "value" else text


def _halved_erf_plus_half(expr: Expr) -> Expr | None:
    """The erf in GELU's `erf(x) * 0.5 + 0.5`, where its smallest results need not be exact."""
    for op in "add", "multiply":
        if expr.op != op or expr.args[1].op != "constant" or expr.args[1].value != 0.5:
            return None
        expr = expr.args[0]
    return expr if expr.op == "erf" else None


def needed_by(stores: Iterable[Store]) -> list[Expr]:
    return [expr for store in stores for expr in (store.value, *values_in(store.index))]


def _reach(kernel: Kernel) -> int:
    indices = [store.index for store in kernel.stores]
    indices += [expr.index for expr in kernel.expressions() if expr.index is not None]
    return max(kernel.size, *(abs(bound) for index in indices for bound in index.bounds()))
