"""Write a random program from a seed. Each method of `_Writer` in `_MOVES` adds a few lines."""

import math
import random
from dataclasses import dataclass

from froog.core import dtypes
from froog.core.dispatch import using
from fuzzing.oracles import OPERATIONS, Reference, tensor
from fuzzing.program import Input, Line, Program

FLOATS = ["float32"] * 6 + ["float64", "float16", "bfloat16"]
INTEGERS = ["int64", "int64", "int32", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
_SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 33]
# Enough for threads, for rows that are split into parts, and for more columns than one block takes.
_LARGE_SHAPES = [
    (70001,),
    (2, 66000),
    (66000, 2),
    (130, 515),
    (1100, 64),
    (40, 2100),
    (3, 175, 77),
    (520, 520),
    (3, 150, 160),
    (4, 18, 31, 32),
]
_UNARY = "negative relu absolute floor sqrt exp expm1 log log1p sin cos tanh sigmoid erf"
_ARITHMETIC = ["add", "subtract", "multiply"] * 3 + [
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "power",
]
_BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
_MOVES = {
    "unary": 6, "binary": 12, "compare": 2, "where": 3, "cast": 3, "bitcast": 0.4, "random_bits": 0.3,
    "iota": 0.7, "reduce": 6, "normalize": 3, "cumsum": 1.5, "argsort": 0.7, "reshape": 5, "permute": 5,
    "broadcast": 1.5, "slice": 4, "pad": 3, "concat": 2, "windows": 2, "overlap_add": 1, "gather": 2,
    "scatter": 2, "matmul": 3, "conv": 2, "identity": 1, "assign": 4, "backward": 1.5,
    "cut": 1, "projections": 0.5,
}  # fmt: skip
_NOT_PLAIN = ("bitcast", "random_bits", "assign")


@dataclass
class Value:
    name: str
    shape: tuple
    dtype: str

    def __str__(self):
        return self.name

    @property
    def kind(self):
        return "f" if "float" in self.dtype else self.dtype[0]


class _UnfitError(Exception):
    """The move has no operands here, or its result would be too large."""


class _Writer:
    def __init__(self, seed, types):
        self.rng = rng = random.Random(seed)
        self.plain = rng.random() < 0.15 and "float64" in types
        self.large = rng.random() < 0.06
        self.floats = ["float64"] if self.plain else [name for name in FLOATS if name in types]
        self.integers = ["int64"] if self.plain else [name for name in INTEGERS if name in types]
        self.inputs, self.lines, self.values, self.namespace = {}, [], [], dict(OPERATIONS)
        self.has_gradients = False

    # Making and finding values

    def given(self, shape, dtype, is_state=None):
        rng = self.rng
        self.limit(shape)
        values = "normal" if self.plain else rng.choice(["normal"] * 5 + ["whole"] * 2 + ["edges"])
        layout = rng.choice(["dense"] * 6 + ["turned", "reversed", "gaps", "broadcast"])
        is_state = rng.random() < 0.45 if is_state is None else is_state
        value = Value(f"v{len(self.values)}", tuple(shape), dtype)
        self.inputs[value.name] = given = Input(
            value.shape, dtype, is_state, values, layout, rng.getrandbits(30)
        )
        self.namespace[value.name] = tensor(given.array(0), "cpu", is_state)
        self.values.append(value)
        return value

    def limit(self, shape):
        if math.prod(shape) > (300_000 if self.large else 6000) or len(shape) > 6:
            raise _UnfitError

    def let(self, text):
        result = eval(text, self.namespace)
        self.limit(result.shape)
        value = Value(f"v{len(self.values)}", result.shape, result.dtype.name)
        self.namespace[value.name] = result
        self.lines.append(Line(text, value.name, value.shape, value.dtype))
        self.values.append(value)
        return value

    def pick(self, kinds="fiub", rank=0, fits=lambda x: True):
        """An earlier value, most often a recent one."""
        found = [x for x in self.values if x.kind in kinds and len(x.shape) >= rank and fits(x)]
        if not found:
            raise _UnfitError
        return found[-1 - int(self.rng.expovariate(0.6)) % len(found)]

    def exactly(self, shape, dtype):
        """A value of this shape and type: an old one if any can be made to fit."""
        found = [x for x in self.values if math.prod(x.shape) == math.prod(shape)]
        if not found or self.rng.random() < 0.25:
            return self.given(shape, dtype)
        x = self.rng.choice(found)
        return self.converted(x if x.shape == shape else self.let(f"P.reshape({x}, shape={shape})"), dtype)

    def partner(self, x, dtype=None):
        """Something that broadcasts with `x`."""
        rng, dtype = self.rng, dtype or x.dtype
        if (luck := rng.random()) < 0.2:
            numbers = [0, 1, 1, 2, 3] + [-1, 0.5, -2.5] * ("float" in dtype) + [-1] * dtype.startswith("int")
            return self.let(f"number({rng.choice(numbers)}, '{dtype}', {x})")
        shape = x.shape if luck < 0.7 else tuple(rng.choice([1, n]) for n in x.shape[rng.randrange(2) :])
        return self.exactly(shape, dtype)

    def converted(self, x, dtype):
        if x.kind == "f" and "int" in dtype:  # out of range, the result is the processor's choice
            return self.let(f"P.cast(tamed({x}), dtype=dtype('{dtype}'))")
        return x if x.dtype == dtype else self.let(f"P.cast({x}, dtype=dtype('{dtype}'))")

    def any_type(self):
        return self.rng.choice(self.rng.choice([self.floats] * 5 + [self.integers] * 2 + [["bool"]]))

    def any_shape(self):
        rng = self.rng
        if self.large:
            return rng.choice(_LARGE_SHAPES)
        sizes = _SIZES + [0] * (rng.random() < 0.15) * 4
        shape = [rng.choice(sizes) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 4]))]
        if shape and rng.random() < 0.1:
            shape[rng.randrange(len(shape))] = rng.choice([64, 65, 130, 520])
        return tuple(shape) if math.prod(shape) <= 4000 else self.any_shape()

    def axes(self, x):
        return tuple(sorted(self.rng.sample(range(len(x.shape)), self.rng.randint(1, len(x.shape)))))

    def index(self, x, axis):
        rng, size = self.rng, x.shape[axis]
        if not size:
            raise _UnfitError
        shape = (*x.shape[:axis], rng.choice([1, 1, 2, 5, size]), *x.shape[axis + 1 :])
        self.limit(shape)
        line = tuple(n if other == axis else 1 for other, n in enumerate(shape))
        raw = self.exactly(rng.choice([shape, line]), "int64")
        return self.let(f"P.broadcast(index({raw}, {size}), shape={shape})")

    # Moves

    def unary(self):
        x = self.pick("fiu")
        self.let(f"P.{self.rng.choice(_UNARY.split()[: None if x.kind == 'f' else 3])}({x})")

    def binary(self):
        x = self.pick()
        shifts = [] if self.plain else ["left_shift", "right_shift"]
        names = {"f": [*_ARITHMETIC, "divide", "divide", "atan2"], "b": [*_BITWISE, "maximum", "minimum"]}
        name = self.rng.choice(
            names.get(x.kind, _ARITHMETIC[: 11 if self.plain else None] + _BITWISE + shifts)
        )
        a, b = self.rng.sample([x, self.partner(x)], 2)
        self.let(f"P.{name}({a}, {b})")

    def compare(self):
        x = self.pick()
        return self.let(f"P.{self.rng.choice(['less', 'less_equal', 'equal'])}({x}, {self.partner(x)})")

    def where(self):
        mask = self.compare()
        a = self.partner(mask, self.pick().dtype)
        self.let(f"P.where({mask}, {a}, {self.partner(mask, a.dtype)})")

    def cast(self):
        self.converted(self.pick(), self.any_type())

    def bitcast(self):
        x = self.pick("fiu")
        size = dtypes.as_dtype(x.dtype).itemsize
        names = [name for name in self.integers if dtypes.as_dtype(name).itemsize == size]
        if names:  # which bits a NaN has is not defined
            x = self.let(f"P.where(P.equal({x}, {x}), {x}, number(1, '{x.dtype}', {x}))")
            bits = self.let(f"P.bitcast({x}, dtype=dtype('{self.rng.choice(names)}'))")
            self.let(f"P.bitcast({bits}, dtype=dtype('{x.dtype}'))")

    def random_bits(self):
        x = self.converted(self.pick("iub"), "uint32")
        self.let(f"P.random_bits({self.partner(x)}, {self.partner(x)}, {x})")

    def iota(self):
        x = self.pick("fiu", rank=1)
        self.let(f"P.add({x}, P.iota(number(0, '{x.dtype}', {x}), shape={x.shape[-1:]}))")

    def reduce(self, x=None, axes=None):
        x = x or self.pick(rank=1)
        names = ["sum"] * 2 * (x.kind != "b") + ["max", "min"] * (0 not in x.shape)
        if not names:
            raise _UnfitError
        return self.let(f"P.{self.rng.choice(names)}({x}, axes={axes or self.axes(x)})")

    def normalize(self):
        """Reductions whose results meet their own inputs again, as in a softmax."""
        x = self.pick("fi", rank=1)
        axes = self.rng.choice([self.axes(x), (len(x.shape) - 1,)])
        for _ in range(self.rng.randint(1, 3)):
            x = self.let(f"P.{self.rng.choice(['subtract', 'multiply', 'add'])}({x}, {self.reduce(x, axes)})")
            x = self.let(f"P.tanh({x})") if x.kind == "f" and self.rng.random() < 0.5 else x
            if (others := tuple(sorted({*range(len(x.shape))} - {*axes}))) and self.rng.random() < 0.3:
                self.reduce(x, others)  # as for the gradient of a layer norm's weight

    def cumsum(self):
        x = self.pick("fiu", rank=1)
        self.let(f"P.cumsum({x}, axis={self.rng.randrange(len(x.shape))})")

    def argsort(self):
        x = self.pick(rank=1)
        self.let(f"P.argsort({x}, axis={self.rng.randrange(len(x.shape))})")

    def reshape(self):
        rng, x = self.rng, self.pick()
        left, shape = math.prod(x.shape), []
        for _ in range(rng.randrange(4)):
            shape.append(rng.choice([n for n in range(1, 70) if left % n == 0][: None if left else 4]))
            left //= shape[-1]
        shape.insert(rng.randint(0, len(shape)), left)
        self.let(f"P.reshape({x}, shape={tuple(shape)})")

    def permute(self):
        x = self.pick(rank=2)
        self.let(f"P.permute({x}, axes={tuple(self.rng.sample(range(len(x.shape)), len(x.shape)))})")

    def broadcast(self):
        rng, x = self.rng, self.pick()
        shape = tuple(rng.choice(_SIZES) if n == 1 else n for n in (1,) * rng.randrange(2) + x.shape)
        self.let(f"P.broadcast({x}, shape={shape})")

    def slice(self):
        rng, x, parts = self.rng, self.pick(rank=1), []
        for size in x.shape:
            step = rng.choice([1, 1, 1, 1, -1, -1, 2, 3, -2])
            ends = [rng.choice([0, 0, 1, rng.randint(0, size // 2)]) if size > 2 else 0 for _ in range(2)]
            cells = range(ends[0], size - ends[1])[::step]
            parts.append((cells[0] if cells else 0, step, len(cells)))
        starts, steps, shape = zip(*parts)
        self.let(f"P.slice({x}, starts={starts}, steps={steps}, shape={shape})")

    def pad(self):
        rng, x, parts = self.rng, self.pick(rank=1), []
        for size in x.shape:
            step = rng.choice([1, 1, 1, 1, 1, -1, 2, 3, -2]) if size else 1
            before, after = (rng.choice([0, 0, 0, 1, 2, 3]) for _ in range(2))
            reach = (size - 1) * abs(step) + 1
            parts.append((before if step > 0 else before + reach - 1, step, before + reach + after))
        starts, steps, shape = zip(*parts)
        self.limit(shape)
        self.let(f"P.pad({x}, starts={starts}, steps={steps}, shape={shape}, value={rng.choice([0, 0, 1])})")

    def concat(self):
        rng, x = self.rng, self.pick(rank=1)
        axis, parts = rng.randrange(len(x.shape)), [x]
        for _ in range(rng.randint(1, 2)):
            size = rng.choice([0, 1, 3, x.shape[axis], x.shape[axis]])
            parts.append(self.exactly((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype))
        self.let(f"P.concat({', '.join(map(str, rng.sample(parts, len(parts))))}, axis={axis})")

    def windows(self):
        rng, x = self.rng, self.pick(rank=1, fits=lambda x: 0 not in x.shape[-2:])
        size = tuple(rng.randint(1, min(n, 4)) for n in x.shape[-rng.randint(1, 2) :])
        cut = self.let(f"P.windows({x}, size={size}, stride={tuple(rng.randint(1, 3) for _ in size)})")
        if rng.random() < 0.6:
            self.reduce(cut, tuple(range(len(x.shape), len(cut.shape))))

    def overlap_add(self):
        rng, x = self.rng, self.pick("fi", rank=2, fits=lambda x: 0 not in x.shape and x.shape[-1] < 40)
        count = rng.randint(1, min(2, len(x.shape) // 2)) if x.shape[-2] < 8 else 1
        stride = tuple(rng.randint(1, 3) for _ in range(count))
        ends = zip(x.shape[-2 * count : -count], x.shape[-count:], stride)
        shape = (
            *x.shape[: -2 * count],
            *((n - 1) * step + size + rng.randrange(step) for n, size, step in ends),
        )
        self.let(f"P.overlap_add({x}, stride={stride}, shape={shape})")

    def gather(self):
        x = self.pick(rank=1)
        axis = self.rng.randrange(len(x.shape))
        self.let(f"P.gather({x}, {self.index(x, axis)}, axis={axis})")

    def scatter(self):
        x = self.pick(rank=1)
        axis = self.rng.randrange(len(x.shape))
        index = self.index(x, axis)
        add = self.plain or self.rng.random() < 0.5  # PyTorch leaves open which of two writes wins
        if add and x.kind == "b":
            raise _UnfitError
        if self.rng.random() < 0.25:
            x = self.let(f"P.broadcast(number(0, '{x.dtype}', {x}), shape={x.shape})")
        self.let(f"P.scatter({x}, {index}, {self.exactly(index.shape, x.dtype)}, axis={axis}, add={add})")

    def matmul(self):
        rng, a = self.rng, self.pick("fi", rank=2)
        size = rng.choice([*_SIZES, 0, 70, min(a.shape[-1], 70)])
        self.limit((*a.shape[:-1], size))
        if rng.random() < 0.5:
            product = self.let(f"P.matmul({a}, {self.exactly((*a.shape[:-2], a.shape[-1], size), a.dtype)})")
        else:
            product = self.let(
                f"P.matmul({a}, P.swap({self.exactly((*a.shape[:-2], size, a.shape[-1]), a.dtype)}))"
            )
        if rng.random() < 0.2:
            self.let(f"P.swap({product})")

    def cut(self):
        """Slices that cover a tensor, side by side or in turns, so that their gradient is a concat."""
        rng, x = self.rng, self.pick("f", rank=1, fits=lambda x: x.shape[-1] > 1)
        axis, size = len(x.shape) - 1, x.shape[-1]
        count, in_turns = 3 if size % 3 == 0 else 2, rng.random() < 0.5
        places = [
            (i, size // count, count) if in_turns else (i * (size // count), size // count, 1)
            for i in range(count)
        ]
        total, *others = [
            self.let(f"P.slice_axis({x}, {axis}, *{place})") for place in rng.sample(places, count)
        ]
        for part in others:
            total = self.let(f"P.multiply({total}, {part})")

    def projections(self):
        """Products of one tall input, which may be joined, and whose weights may have 16 bits."""
        rng, dtype = self.rng, self.rng.choice(self.floats)
        x, stored = (
            self.given((rng.choice([3, 9, 131]), rng.choice([5, 17, 37])), dtype),
            rng.choice(self.floats),
        )
        results = []
        for width in [rng.choice([1, 3, 11]) for _ in range(rng.randint(2, 3))]:
            weight = self.converted(self.given((width, x.shape[1]), stored, is_state=True), dtype)
            results.append(self.let(f"P.matmul({x}, P.swap({weight}))"))
        self.let(f"P.concat({', '.join(map(str, results))}, axis=1)")

    def conv(self):
        rng, x = self.rng, self.pick("f", rank=2, fits=lambda x: len(x.shape) <= 4 and 0 not in x.shape[-3:])
        if len(x.shape) < 4:
            x = self.let(f"P.reshape({x}, shape={(1,) * (4 - len(x.shape)) + x.shape})")
        channels = x.shape[1]
        groups = rng.choice([1, 1, channels, *(n for n in (2, 3) if channels % n == 0)])
        padding = tuple((rng.choice([0, 0, 1, 2]), rng.choice([0, 0, 1, 2])) for _ in range(2))
        stride, dilation = (tuple(rng.choice([1, 1, 1, 2, 3]) for _ in range(2)) for _ in range(2))
        rooms = [(n + sum(pads) - 1) // gap + 1 for n, pads, gap in zip(x.shape[2:], padding, dilation)]
        shape = (
            groups * rng.choice([1, 1, 2, 5, 17]),
            channels // groups,
            *(rng.randint(1, min(n, 3)) for n in rooms),
        )
        self.limit((x.shape[0], shape[0], *x.shape[2:]))
        geometry = f"stride={stride}, padding={padding}, dilation={dilation}, groups={groups}"
        self.let(f"P.conv({x}, {self.exactly(shape, x.dtype)}, {geometry})")

    def identity(self):
        self.let(f"{self.rng.choice(['P.barrier', 'P.stop_gradient', 'through_python'])}({self.pick()})")

    def assign(self):
        state = [x for x in self.values if x.name in self.inputs and self.rng.random() < 0.8]
        if state:
            target = self.rng.choice(state)
            self.statement(f"{target}.assign({self.exactly(target.shape, target.dtype)})")

    def backward(self):
        x = self.pick("f", fits=lambda x: self.namespace[x.name].requires_grad)
        if self.plain and self.has_gradients:
            raise _UnfitError
        self.has_gradients = True
        weights = self.given(x.shape, x.dtype, is_state=False)
        self.statement(f"backward({x}, {weights}, accumulate={self.rng.random() < 0.2})")
        for x in [x for x in self.values if x.kind == "f" and x.name in self.inputs]:
            if self.inputs[x.name].is_state and not self.plain and self.rng.random() < 0.5:
                self.statement(f"{x}.assign({self.let(f'P.subtract({x}, gradient({x}))')})")

    def statement(self, text):
        self.lines.append(Line(text))


def generate(seed, types=frozenset(FLOATS + INTEGERS)):
    """The program numbered `seed`, on `types` and booleans."""
    with using(mode=Reference()):
        writer = _Writer(seed, types)
        rng = writer.rng
        writer.given(writer.any_shape(), writer.any_type())
        # A program that draws on few moves repeats them, which finds other faults than an even mix does.
        moves = [name for name in _MOVES if rng.random() < 0.6 and not (writer.plain and name in _NOT_PLAIN)]
        chosen = rng.choices(
            moves, [_MOVES[name] for name in moves], k=rng.randint(2, 6 if writer.large else 12)
        )
        for move in chosen + ["backward"] * (writer.plain or rng.random() < 0.25):
            try:
                getattr(writer, move)()
            except _UnfitError:
                continue
    made = [line.name for line in writer.lines if line.name]
    outputs = [*made[-1:], *(x.name for x in writer.values if rng.random() < 0.15)] or ["v0"]
    return Program(seed, writer.inputs, tuple(writer.lines), tuple(outputs), writer.plain).pruned()
