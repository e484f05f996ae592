"""WGSL. It has no numbers narrower than 32 bits, so those take 32, in variables and in memory."""

from __future__ import annotations

import math
import re

import numpy as np

from froog.backends.gpu.launch import GpuDialect, Launch
from froog.backends.webgpu.limits import MOST_GROUPS
from froog.backends.webgpu.windows import Windows, accessors
from froog.compiler.render import is_half
from froog.core import dtypes
from froog.core.dtypes import DType, is_float

_BUILT_IN = {"fabs": "abs", "floor": "floor", "sqrt": "sqrt", "exp": "exp"}  # the rest are in header.wgsl
_LOGICAL = {
    "add": "{} | {}", "multiply": "{} & {}", "bitwise_xor": "{} != {}",
    "less": "!{} & {}", "less_equal": "!{} | {}",
}  # fmt: skip
_OVERFLOWING = ("add", "subtract", "multiply", "negative", "quotient", "shift_up")


class WgslDialect(GpuDialect):
    index_type = wide_index_type = "i32"
    barrier = "workgroupBarrier();"
    unrolls = False
    reads_quads = True

    def __init__(self, has_int64: bool) -> None:
        """Without `has_int64`, 64-bit integers are computed in 32 bits, but stored in 64."""
        self.has_int64 = has_int64

    def is_cut(self, dtype: DType) -> bool:
        return dtype.itemsize == 8 and not self.has_int64

    def type(self, dtype: DType) -> str:
        if is_float(dtype) or dtype.kind == "b":
            return "f32" if is_float(dtype) else "bool"
        return dtype.kind + ("64" if dtype.itemsize == 8 and self.has_int64 else "32")

    def stored_type(self, dtype: DType) -> str:
        if dtype.kind == "b":
            return "u32"
        return f"vec2<{self.type(dtype)}>" if self.is_cut(dtype) else self.type(dtype)

    def declare(self, type: str, name: str, value: str) -> str:
        return f"let {name}: {type} = {value};"

    def variable(self, type: str, name: str, value: str) -> str:
        return f"var {name}: {type} = {value};"

    def array(self, type: str, name: str, size: int) -> str:
        return f"var {name}: array<{type}, {size}>;"

    def loop(self, name: str, start: str, end: str, step: str = "1") -> str:
        return f"for (var {name}: i32 = {start}; {name} < {end}; {name} += {step})"

    def to_index(self, text: str) -> str:
        return f"i32({text})"

    def quad_type(self, dtype: DType) -> str:
        return f"vec4<{self.type(dtype)}>"

    def quad(self, parts: list[str], dtype: DType) -> str:
        return f"{self.quad_type(dtype)}({', '.join(parts)})"

    def load_quad(self, buffer: str, at: str) -> str:
        return f"get_{buffer}_quad(({buffer}_first + {at}) >> 2u)"

    def literal(self, value: np.ndarray) -> str:
        type = self.type(value.dtype)
        if type == "bool":
            return str(bool(value)).lower()
        if type == "f32":
            wide = value.astype(np.float32)
            # Compilers may assume that no constant is infinite, NaN or -0.0, so those are hidden from them.
            is_plain = math.isfinite(wide) and (abs(wide) > 1e-37 or wide.view(np.uint32) == 0)
            return f"f32({float(wide)!r})" if is_plain else f"from_bits({wide.view(np.uint32)}u | zero)"
        limits = np.iinfo(f"{type[0]}{int(type[1:]) // 8}")
        number = min(max(int(value), limits.min), limits.max)
        if abs(number) < 2**62:
            return f"{type}({number})"
        return f"(({type}({number >> 32}) << 32u) | {type}({number % 2**32}))"

    def convert(self, text: str, source: DType, target: DType) -> str:
        if target.kind == "b":
            return text if source.kind == "b" else f"!({text} == 0)"
        if is_float(source) and target.kind == "u" and target.itemsize < 4 or source.kind == "b":
            text = f"i32({text})"
        if self.type(target) in ("i64", "u64") and self.type(source) in ("i32", "u32", "bool"):
            return f"bitcast<{self.type(target)}>({'u64' if source.kind == 'u' else 'extend_sign'}({text}))"
        return self.wrapped(f"{self.type(target)}({text})", target)

    def wrapped(self, text: str, dtype: DType) -> str:
        """Into the range of a narrow integer."""
        is_narrow = dtype.kind in "iu" and dtype.itemsize < 4
        return f"extractBits({text}, 0u, {8 * dtype.itemsize}u)" if is_narrow else text

    def bitcast(self, text: str, source: DType, target: DType) -> str:
        if is_half(source):
            text = f"{source.name}_bits({text})"
        if is_half(target):
            return f"from_{target.name}_bits(bitcast<u32>({text}))"
        if "b" in (source.kind, target.kind):
            return self.convert(text, source, target)
        return self.wrapped(f"bitcast<{self.type(target)}>({text})", target)

    def rounded(self, text: str, dtype: DType) -> str:
        return f"round_{dtype.name}({text})" if is_half(dtype) else text

    def load(self, buffer: str, at: str, dtype: DType) -> str:
        cell = f"get_{buffer}({buffer}_first + {at})"
        return f"({cell} != 0u)" if dtype.kind == "b" else f"{cell}.x" if self.is_cut(dtype) else cell

    def store(self, buffer: str, at: str, value: str, dtype: DType) -> str:
        if self.is_cut(dtype):
            value = f"vec2({value}, {f'({value}) >> 31u' if dtype.kind == 'i' else '0u'})"
        return f"set_{buffer}({buffer}_first + {at}, {f'u32({value})' if dtype.kind == 'b' else value});"

    def function(self, name: str, dtype: DType) -> str:
        return _BUILT_IN.get(name, name + "f")

    def select(self, condition: str, yes: str, no: str) -> str:
        return f"select({no}, {yes}, {condition})"

    def arithmetic(self, op: str, args: list[str], dtype: DType) -> str:
        if dtype.kind == "b" and op in _LOGICAL:
            return _LOGICAL[op].format(*args)
        if op == "equal" and args[0] == args[1] and is_float(dtype):
            return f"!is_nan({args[0]})"  # a compiler may assume that there are none
        if op in ("less", "less_equal") and is_float(dtype):
            # Or a driver turns the choice that follows into a maximum, which drops NaN.
            return f"({super().arithmetic(op, args, dtype)}) & !(is_nan({args[0]}) | is_nan({args[1]}))"
        if op in ("add", "subtract", "multiply", "divide") and is_float(dtype):
            # Or a driver rewrites x - x, 0 * x or a * b + c, and not alike in every kernel.
            args = [f"disguised({args[0]}, zero)", f"disguised({args[1]}, zero * 2u)"]
        if op in ("shift_up", "shift_down"):
            args = [args[0], f"u32({args[1]})"]
        if op == "quotient" and self.type(dtype) in ("i64", "u64"):
            return f"quotient_{self.type(dtype)}({', '.join(args)})"
        if op == "negative" and dtype.kind == "u":
            return self.arithmetic("subtract", ["0", *args], dtype)
        text = super().arithmetic(op, args, dtype)
        return self.wrapped(text, dtype) if op in _OVERFLOWING else text

    def check_index(self, value: str, size: str, wraps: bool) -> str:
        return f"check_index({value}, Wide({size}), {str(wraps).lower()})"

    def kernel(self, launch: Launch, windows: list[Windows], library: dict[str, str]) -> str:
        """Binding 0 holds the number of groups, each buffer's first cell and the sizes. The windows of the
        buffers follow, and then the record of a bad index."""
        names = ["groups", *(f"b{number}_first" for number in range(len(launch.buffers)))]
        names += [f"n{number}" for number in range(len(launch.sizes))]
        lines = [f"@group(0) @binding(0) var<uniform> numbers: array<vec4<i32>, {-(-len(names) // 4)}>;"]
        arrays, functions = [], []
        for seen in windows:
            type = self.stored_type(launch.buffers[seen.buffers[0]].dtype)
            arrays += [(name, f"vec4<{type}>" if seen.quads else type) for name in seen.arrays]
            functions += seen.accessors(type)
        # All are writable, since wgpu refuses one buffer that is bound in both ways.
        for binding, (name, type) in enumerate(arrays + [("failure", "atomic<i32>")] * launch.checks, 1):
            lines.append(f"@group(0) @binding({binding}) var<storage, read_write> {name}: array<{type}>;")
        for type, name, length in launch.shared:
            lines.append(f"var<workgroup> {name}: array<{type}, {length}>; const {name}_first = 0;")
            functions += accessors(name, [name], type, length)
        lines += [
            f"alias Wide = {self.type(dtypes.int64)};",
            *functions,
            *_called(launch.body, library).values(),
        ]
        lines += [
            f"@compute @workgroup_size({launch.threads})",
            "fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) number: u32) {",
            *(f"  let {name} = numbers[{place // 4}][{place % 4}];" for place, name in enumerate(names)),
            f"  let group = i32(id.y) * {MOST_GROUPS} + i32(id.x);",
            "  let lane = i32(number);",
            "  let zero = id.z;",  # which the compiler cannot know
            "  if (group >= groups) { return; }",
        ]
        return "\n".join([*lines, launch.body, "}", ""])


def read_library(header: str) -> dict[str, str]:
    """The functions of header.wgsl by name."""
    return {found[1]: found[0] for found in re.finditer(r"^fn (\w+).*?^}", header, re.MULTILINE | re.DOTALL)}


def _called(text: str, library: dict[str, str]) -> dict[str, str]:
    """The functions that `text` needs, directly or not."""
    found: dict[str, str] = {}
    texts = [text]
    while texts:
        for name in re.findall(r"(\w+)\(", texts.pop()):
            if name in library and name not in found:
                found[name] = library[name]
                texts.append(found[name])
    return found
