"""From expressions to statements. A back end supplies the dialect, and writes the loops around them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from froog.compiler.index import Atom, Index
from froog.compiler.plan import Expr, Storage, Store, values_in
from froog.core import dtypes
from froog.core.dtypes import DType, is_float

OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "/",
    "less": "<", "less_equal": "<=", "equal": "==",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shift_up": "<<", "shift_down": ">>",
}  # fmt: skip
# The only other operations are where, negative, sigmoid, cast, bitcast, and these functions of floats:
# fabs floor fmod sqrt pow exp expm1 log log1p sin cos atan2 tanh erf
_EXACT = ("constant", "load", "result", "where", "negative", "fabs", "bitcast")


def is_half(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


class Dialect:
    """How C spells things; other languages override what differs.

    A 16-bit float is a float32 in a variable, rounded after each operation so that results equal NumPy's.
    Helpers that the text calls (`from_float16`, `to_bfloat16`, `bits_to_float32`, `float32_to_bits`,
    `check_index`...) come from the back end's own header.
    """

    index_type = "int64_t"

    def type(self, dtype: DType) -> str:
        """The type of a variable."""
        if is_float(dtype):
            return "double" if dtype.itemsize == 8 else "float"
        return "bool" if dtype.kind == "b" else f"{dtype.name}_t"

    def stored_type(self, dtype: DType) -> str:
        """The type of a cell in memory."""
        return "uint16_t" if is_half(dtype) else "uint8_t" if dtype.kind == "b" else self.type(dtype)

    def declare(self, type: str, name: str, value: str) -> str:
        return f"const {type} {name} = {value};"

    def literal(self, value: np.ndarray) -> str:
        """Exact: floats are written in hexadecimal, or as their bits."""
        dtype = value.dtype
        if not is_float(dtype):
            number = int(value)
            return f"(({self.type(dtype)}){number if abs(number) < 2**31 else f'{number % 2**64}ULL'})"
        wide = value if dtype.itemsize == 8 else value.astype(np.float32)
        if math.isfinite(wide):
            return f"({float(wide).hex()}{'' if dtype.itemsize == 8 else 'f'})"
        return f"bits_to_{wide.dtype.name}({self.literal(wide.view(f'uint{wide.itemsize * 8}'))})"

    def convert(self, text: str, source: DType, target: DType) -> str:
        return f"({text} != 0)" if target.kind == "b" else f"({self.type(target)}){text}"

    def bitcast(self, text: str, source: DType, target: DType) -> str:
        if is_float(source):
            text = f"to_{source.name}({text})" if is_half(source) else f"{source.name}_to_bits({text})"
        if is_float(target):
            return f"from_{target.name}({text})" if is_half(target) else f"bits_to_{target.name}({text})"
        return f"({self.type(target)}){text}"

    def rounded(self, text: str, dtype: DType) -> str:
        return f"from_{dtype.name}(to_{dtype.name}({text}))" if is_half(dtype) else text

    def load(self, buffer: str, at: str, dtype: DType) -> str:
        return f"from_{dtype.name}({buffer}[{at}])" if is_half(dtype) else f"{buffer}[{at}]"

    def store(self, buffer: str, at: str, value: str, dtype: DType) -> str:
        """`value` has been rounded to `dtype`."""
        return f"{buffer}[{at}] = {f'to_{dtype.name}({value})' if is_half(dtype) else value};"

    def function(self, name: str, dtype: DType) -> str:
        return name if dtype.itemsize == 8 else name + "f"

    def select(self, condition: str, yes: str, no: str) -> str:
        return f"({condition} ? {yes} : {no})"

    def arithmetic(self, op: str, args: list[str], dtype: DType) -> str:
        """`dtype` is that of the last argument."""
        if op in OPERATORS:
            return f"{args[0]} {OPERATORS[op]} {args[1]}"
        if op == "where":
            return self.select(*args)
        return f"-{args[0]}" if op == "negative" else f"{self.function(op, dtype)}({', '.join(args)})"

    def sigmoid(self, x: str, dtype: DType) -> str:
        one, negated = self.literal(np.ones((), dtype)), self.arithmetic("negative", [x], dtype)
        below = self.arithmetic("add", [self.arithmetic("exp", [negated], dtype), one], dtype)
        return self.arithmetic("divide", [one, f"({below})"], dtype)

    def extreme(self, op: str, total: str, value: str, dtype: DType) -> str:
        """The "max" or the "min" of the two. Once a NaN is in the total, it stays."""
        takes_over = f"({self.arithmetic('less', [total, value] if op == 'max' else [value, total], dtype)})"
        if is_float(dtype):
            takes_over = f"({takes_over} | !({self.arithmetic('equal', [value, value], dtype)}))"
        return self.select(takes_over, value, total)

    def check_index(self, value: str, size: str, wraps: bool) -> str:
        return f"check_index({value}, {size}, {int(wraps)}, error)"


class Writer:
    """Writes one kernel's statements. `loops` maps each loop's digit of the position to its variable.

    Afterwards `buffers` and `sizes` list what the text needs as arguments: b0, b1... and n0, n1...
    With `generic`, every size is an argument, so that the same text serves every shape.
    """

    def __init__(self, dialect: Dialect, loops: dict[Atom, str], generic: bool = False) -> None:
        self.dialect, self.loops, self.generic = dialect, loops, generic
        self.lines: list[str] = []
        self.buffers: dict[Storage, str] = {}
        self.sizes: list[int] = []
        self.names: dict[Expr, str] = {}  # a back end enters "result", "reduce" and "scan" expressions itself
        self._depth = self._variables = 0

    def write(self, line: str) -> None:
        self.lines.append("  " * (self._depth + 1) + line)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        """Braces. What is computed inside them is forgotten after them."""
        known = dict(self.names)
        self.write(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.write("}")
        self.names = known

    def variable(self, prefix: str = "v") -> str:
        self._variables += 1
        return f"{prefix}{self._variables}"

    def argument(self, number: int) -> str:
        self.sizes.append(number)
        return f"n{len(self.sizes) - 1}"

    def size(self, number: int) -> str:
        return self.argument(number) if self.generic and number not in (0, 1) else str(number)

    def buffer(self, storage: Storage) -> str:
        return self.buffers.setdefault(storage, f"b{len(self.buffers)}")

    def value(self, wanted: Expr) -> str:
        """The name of a variable that holds `wanted`, after the statements that compute it."""
        missing, stack = set(), [wanted]
        while stack:
            if (expr := stack.pop()) not in missing and expr not in self.names:
                missing.add(expr)
                stack.extend(expr.needs)
        for expr in sorted(missing, key=lambda expr: expr.serial):
            text = self.formula(expr)
            text = text if expr.op in _EXACT else self.dialect.rounded(text, expr.dtype)
            self.names[expr] = self.variable()
            self.write(self.dialect.declare(self.dialect.type(expr.dtype), self.names[expr], text))
        return self.names[wanted]

    def formula(self, expr: Expr) -> str:
        dialect, args = self.dialect, [self.names[arg] for arg in expr.args]
        if expr.op == "constant":
            return dialect.literal(expr.value)
        if expr.index is not None:
            at = self.index(expr.index)
            if expr.op == "load":
                return dialect.load(self.buffer(expr.value), at, expr.dtype)
            if expr.op == "index":
                return dialect.convert(f"({at})", dtypes.int64, expr.dtype)
            return f"({at} >= 0) & ({at} < {self.size(expr.value)})"
        if expr.op in ("cast", "bitcast"):
            change = dialect.convert if expr.op == "cast" else dialect.bitcast
            return change(args[0], expr.args[0].dtype, expr.dtype)
        if expr.op == "sigmoid":
            return dialect.sigmoid(args[0], expr.dtype)
        if expr.op == "check_index":
            return dialect.check_index(args[0], self.size(expr.value[0]), expr.value[1] == "index")
        return dialect.arithmetic(expr.op, args, expr.args[-1].dtype)

    def store(self, stores: Iterable[Store]) -> None:
        """All values first: a store may overwrite what another still has to read."""
        ready = [(store, self.value(store.value)) for store in stores]
        for store, value in ready:
            for needed in values_in(store.index):
                self.value(needed)
            buffer, at, dtype = self.buffer(store.storage), self.index(store.index), store.storage.dtype
            if store.add:
                total = self.dialect.arithmetic("add", [self.dialect.load(buffer, at, dtype), value], dtype)
                value = self.dialect.rounded(self.dialect.convert(f"({total})", dtype, dtype), dtype)
            self.write(self.dialect.store(buffer, at, value, dtype))

    def index(self, index: Index) -> str:
        parts = [self.offset(index.offset)] if index.offset else []
        for atom, weight in index.terms:
            pieces = self._digit(atom) if atom.kind == "digit" else [(self._atom(atom), 1)]
            for text, scale in pieces:
                parts.append(text if weight * scale == 1 else f"{text} * {self.size(weight * scale)}")
        return " + ".join(parts) or "0"

    def offset(self, number: int) -> str:
        return self.size(number)

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "value":
            return self.names[atom.of]
        inner = f"({self.index(atom.of)})"
        if atom.kind == "quotient":
            return f"({inner} / {self.size(atom.stride)})"
        if atom.kind == "remainder":
            return f"({inner} % {self.size(atom.size)})"
        last = self.size(atom.size - 1)
        return self.dialect.select(f"{inner} < 0", "0", self.dialect.select(f"{inner} > {last}", last, inner))

    def _digit(self, atom: Atom) -> list[tuple[str, int]]:
        """The digit as a weighted sum of loop variables, or of parts of them."""
        start, end, pieces = atom.stride, atom.stride * atom.size, []
        for loop, name in self.loops.items():
            top = loop.stride * loop.size
            low, high = max(start, loop.stride), min(end, top)
            if low >= high:
                continue
            if low % start or low % loop.stride or end % high or top % high or high % low:
                flat = " + ".join(f"{name} * {self.size(loop.stride)}" for loop, name in self.loops.items())
                return [(f"(({flat}) / {self.size(start)} % {self.size(atom.size)})", 1)]
            text = name if low == loop.stride else f"{name} / {self.size(low // loop.stride)}"
            text = text if high == top else f"{text} % {self.size(high // low)}"
            pieces.append((text if text == name else f"({text})", low // start))
        return pieces


def identity(op: str, dtype: DType) -> np.ndarray:
    """What a reduction starts from."""
    if op == "sum":
        return np.zeros((), dtype)
    if is_float(dtype):
        return np.asarray(-math.inf if op == "max" else math.inf).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(op == "min")
    return np.asarray(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max, dtype)


def combined(dialect: Dialect, op: str, total: str, value: str, dtype: DType) -> str:
    """A reduction's next total."""
    if op == "sum":
        return dialect.arithmetic("add", [total, value], dtype)
    return dialect.extreme(op, total, value, dtype)
