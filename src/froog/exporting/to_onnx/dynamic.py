"""Let sizes vary, although a trace has fixed shapes.

`probing` converts the function at many sizes. The results must be the same steps, apart from constants, and
`fitting` must find a formula for each constant that differs. At a size that gives other steps, as 1 often
does, both models are run, and must agree. Anything else is refused.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from froog.compiler.pairs import as_pairs
from froog.core import dtypes
from froog.core.autograd import no_grad
from froog.exporting.recording import ExportError, Subject, values_of
from froog.exporting.to_onnx import fitting, probing, protobuf
from froog.exporting.to_onnx.builder import CONSTANT, WEIGHT, Block, Builder, Step, Value
from froog.exporting.to_onnx.fitting import Numbers, Writer
from froog.exporting.to_onnx.probing import SMALLEST_USUAL, Prober, Sizes
from froog.onnx import Model

_FEW_CELLS, _MOST_CELLS = 2**20, 2**27  # of a tensor, in a model that is run as a check
_MOST_FITTED = 32  # elements of one constant
_WAY_OUT = "Export it without this dynamic axis, or write that line in operations on whole tensors."


def generalized(subject: Subject, dynamic_axes: Any, output_names: Sequence[str]) -> Block:
    try:
        return _generalized(subject, probing.parse(subject, dynamic_axes, output_names, tie_unnamed=False))
    except probing.StuckError:  # perhaps it must be equal to another
        return _generalized(subject, probing.parse(subject, dynamic_axes, output_names, tie_unnamed=True))


def _generalized(subject: Subject, axes: probing.Axes) -> Block:
    prober, checked = Prober(subject, axes), set[Sizes]()
    # What fails at modest sizes, such as a Python loop over the axis, might take all day at large ones.
    for candidates in probing.MODEST, probing.MODEST + probing.LARGE:
        prober.probe(candidates)
        block, fitted = _fitted(prober)
        for sizes in sorted(prober.blocks.keys() - fitted - checked):
            _check(prober, block, fitted[0], _cheapest_like(prober, sizes))
            checked.add(sizes)
    return block


def _outline(block: Block) -> list[Any]:
    """All of each step but the values of constants."""
    numbers: dict[Value, int] = defaultdict(lambda: len(numbers))

    def described(step: Step) -> Any:
        if step.op in (CONSTANT, WEIGHT):
            own = step.attributes["value"].shape if step.op == CONSTANT else id(step.attributes["tensor"])
        else:
            own = tuple(value for value in step.attributes.values() if not isinstance(value, Block))
        ends = [
            *step.inputs,
            *step.outputs,
            *(x for inner in step.blocks for x in inner.inputs + inner.outputs),
        ]
        return step.op, own, tuple((numbers[x], x.dtype, x.shape and len(x.shape)) for x in ends)

    inputs = tuple(numbers[x] for x in block.inputs)
    return [*map(described, block.walk()), inputs, tuple(numbers[x] for x in block.outputs)]


def _fitted(prober: Prober) -> tuple[Block, list[Sizes]]:
    """One model, and the sizes from which it was made."""
    alike: dict[Any, list[Sizes]] = defaultdict(list)
    for sizes, block in prober.blocks.items():
        alike[tuple(_outline(block))].append(sizes)
    # Special sizes only ever save steps, so the longest outline is the general one.
    usual = {key: [x for x in all_sizes if min(x) >= SMALLEST_USUAL] for key, all_sizes in alike.items()}
    general = max(alike, key=lambda key: (len(usual[key]) > 2, len(key), len(usual[key])))
    if any(len(set(sizes)) < 3 for sizes in zip(*alike[general])):
        other = max((key for key in alike if key != general), key=lambda key: len(usual[key]))
        raise _difference(prober, alike[general][0], alike[other][-1])
    try:
        return _Merger(prober, alike[general]).merged, alike[general]
    except ExportError:
        if not usual[general] or any(len(set(sizes)) < 3 for sizes in zip(*usual[general])):
            raise
        return _Merger(prober, usual[general]).merged, usual[general]


def _difference(prober: Prober, one: Sizes, other: Sizes) -> ExportError:
    lines = []
    for own, others in (one, other), (other, one):
        block = prober.blocks[own]
        pairs = zip(block.walk(), _outline(block), _outline(prober.blocks[others]))
        lines += [step.line for step, a, b in pairs if a != b][:1]
    where = " or ".join(dict.fromkeys(lines)) or "the function's result"
    return ExportError(
        f"the dynamic axes change the program: at {where}, it does one thing with {prober.described(one)} "
        f"and another with {prober.described(other)}, as after an `if` or a `for` on the size, or with a "
        f"NumPy array that is made from it. {_WAY_OUT}"
    )


class _Merger(Builder):
    """Walks the models of all sizes side by side, and writes one."""

    def __init__(self, prober: Prober, sizes: list[Sizes]) -> None:
        super().__init__()
        self.prober, self.tried = prober, sizes
        self.named = dict(zip(zip(*sizes), prober.names))
        self.new: dict[Value, Value] = {}  # for each value at the first size
        self.merged = self.block([prober.blocks[each] for each in sizes], {})
        self.merged.prune(set())

    def block(self, twins: Sequence[Block], outer: dict[Numbers, Writer]) -> Block:
        around, self.steps, known = self.steps, [], dict(outer)
        inputs = [Value(x.dtype) for x in twins[0].inputs]
        for value, values in zip(inputs, zip(*(twin.inputs for twin in twins))):
            self.learn(value, values, known)
        for steps in zip(*(twin.steps for twin in twins)):
            self.line = steps[0].line
            for value, values in zip(self.step(steps, known), zip(*(step.outputs for step in steps))):
                self.learn(value, values, known)
        block = Block(inputs, self.steps, [self.new[x] for x in twins[0].outputs])
        self.steps = around
        return block

    def learn(self, value: Value, twins: Sequence[Value], known: dict[Numbers, Writer]) -> None:
        """Note the sizes of `value` that vary. A formula will ask the input, or else the latest value."""
        self.new[twins[0]] = value
        if twins[0].shape is not None:
            shapes = list(zip(*(tuple(map(int, twin.shape or ())) for twin in twins)))
            value.shape = tuple(self.named.get(x) if len(set(x)) > 1 else x[0] for x in shapes)
            for axis, numbers in enumerate(shapes):
                if len(set(numbers)) > 1 and not (numbers in known and numbers in self.named):
                    known[numbers] = functools.partial(_size, value, axis)

    def step(self, twins: Sequence[Step], known: dict[Numbers, Writer]) -> list[Value]:
        step = twins[0]
        if step.op == CONSTANT:
            return [
                self.varying([twin.attributes["value"] for twin in twins], known, step.attributes.get("role"))
            ]
        attributes = {
            name: self.block([twin.attributes[name] for twin in twins], known) if isinstance(x, Block) else x
            for name, x in step.attributes.items()
        }
        return self.several(
            step.op, [self.new[x] for x in step.inputs], [x.dtype for x in step.outputs], **attributes
        )

    def varying(self, arrays: Sequence[np.ndarray], known: dict[Numbers, Writer], role: str | None) -> Value:
        first, dtype = arrays[0], arrays[0].dtype
        if all(array.tobytes() == first.tobytes() for array in arrays[1:]):
            return self.constant(first, dtype)
        columns = np.reshape(arrays, (len(arrays), -1)).T
        changing = [
            column.tobytes() != column[:1].tobytes() * len(column) for column in columns[:_MOST_FITTED]
        ]
        if role == "shape" and sum(changing) == 1 and columns.all():
            return self.constant(np.where(changing, -1, first), dtype)
        parts = []
        for column, changes in zip(columns, changing):
            write = fitting.formula(known, column, dtype) if changes else None
            if changes and write is None or len(columns) > _MOST_FITTED:
                seen = sorted(zip(self.tried, column.tolist()))[-9::4]
                raise ExportError(
                    f"{self.line} uses a number that depends on the dynamic axes in a way that froog cannot "
                    f"follow: {'; '.join(f'{x:.6g} with {self.prober.described(at)}' for at, x in seen)}. "
                    f"{_WAY_OUT}"
                )
            parts.append(self.cast(write(self), dtype) if write else self.constant(column[:1], dtype))
        joined = parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)
        if role == "starts":  # as in `x[-8:]` of fewer cells
            return self("Max", joined, 0)
        return joined if first.ndim == 1 else self.reshape(joined, first.shape)


def _size(value: Value, axis: int, g: Builder) -> Value:
    return g("Shape", value, dtype=dtypes.int64, start=axis, end=axis + 1)


def _cells(block: Block) -> int:
    shapes = (x.shape or () for step in block.walk() if step.inputs for x in step.outputs)
    return max(map(math.prod, shapes), default=0)


def _cheapest_like(prober: Prober, sizes: Sizes) -> Sizes:
    """Smaller sizes that give the same steps. One axis is why they differ, and the others may shrink."""
    outline = _outline(prober.blocks[sizes])
    for i in range(len(sizes)) if _cells(prober.blocks[sizes]) > _FEW_CELLS else ():
        for size in range(1, min(sizes[i], SMALLEST_USUAL + 1)):
            smaller = *sizes[:i], size, *sizes[i + 1 :]
            if (
                sizes[i] == prober.base[i]
                and prober.works(smaller)
                and _outline(prober.blocks[smaller]) == outline
            ):
                sizes = smaller
                break
    return sizes


def _check(prober: Prober, general: Block, usual: Sizes, sizes: Sizes) -> None:
    """Run the general model and that of `sizes` on the example, cut or repeated to fit."""
    own, rng, inputs = prober.blocks[sizes], np.random.default_rng(0), []
    if _cells(own) > _MOST_CELLS:
        raise _difference(prober, usual, sizes)
    for example, shape in zip(prober.subject.inputs, prober.shapes(sizes)):
        array = np.asarray(example._read()) if example.size else np.zeros(shape, example.dtype)
        array = array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape)))]
        if example.dtype.kind not in "biu":  # an example of zeros or ones would hide a difference
            array = np.where(array == 0, 1, array) * rng.uniform(0.5, 1, shape)
        inputs.append(as_pairs(np.array(array, example.dtype, order="C")))
    try:
        agree = all(map(_agree, _run(general, inputs), _run(own, inputs)))
    except (ValueError, IndexError, TypeError):
        agree = False
    if not agree:
        raise _difference(prober, usual, sizes)


def _run(block: Block, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The weights are given as further inputs, which spares copying them."""
    weights = [step for step in block.steps if step.op == WEIGHT]
    steps = [step for step in block.steps if step.op != WEIGHT]
    block = Block(block.inputs + [step.outputs[0] for step in weights], steps, block.outputs)
    names = [f"end{number}" for number in range(len(block.inputs) + len(block.outputs))]
    model, arrays = protobuf.model(block, names[: len(block.inputs)], names[len(block.inputs) :])
    protobuf.add_initializers(model, arrays)
    with no_grad():
        results = Model(model)(*inputs, *(values_of(step.attributes["tensor"]) for step in weights))
    return [values_of(x) for x in (results if isinstance(results, tuple) else [results])]


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    if found.shape != wanted.shape or not dtypes.is_float(wanted.dtype):
        return np.array_equal(found, wanted)
    tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-9}[wanted.itemsize]
    found, wanted = (x.astype(np.float32) if x.itemsize < 4 else x for x in (found, wanted))
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(found, wanted, 0, tolerance * scale, equal_nan=True)
