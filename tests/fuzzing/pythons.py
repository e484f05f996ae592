"""Random Python around the tensors. Under jit each program must do what it does eagerly, or say why not.

A program keeps a few numbers and tensors, each at the end of a random chain of containers and objects. Its
function reads and changes them, and so does the code between its calls. The tensor arithmetic is tiny, so
that a few kernels serve all programs.

From tests/: `python -m fuzzing.pythons COUNT [FIRST_SEED]`; with a COUNT of 1 the program is printed.
"""

import collections
import contextlib
import random
import sys
import types
import warnings
from typing import NamedTuple
from unittest import mock

import froog
from froog.jitting import backward, replay

LIBRARY = """
import dataclasses, functools, itertools, operator, threading, types
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import SimpleNamespace
import numpy as np
import froog
from froog import nn

Pair = namedtuple("Pair", "first second")
WORDS = {f"w{i}": i for i in range(130)}

class Plain:
    def __init__(self, value): self.value = value
    def fetch(self): return self.value
    def store(self, value): self.value = value

class Slotted:
    __slots__ = ("value",)
    def __init__(self, value): self.value = value

@dataclasses.dataclass
class Record:
    value: object
    note: int = 0

@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object

class Guarded:
    def __init__(self, value): self._hidden = value
    @property
    def value(self): return self._hidden
    @value.setter
    def value(self, value): self._hidden = value

class Indexed:
    def __init__(self, value): self.cells = {3: value}
    def __getitem__(self, key): return self.cells[key]
    def __setitem__(self, key, value): self.cells[key] = value
    def __call__(self): return self.cells[3]
    def __iter__(self): yield self.cells[3]
    def __enter__(self): return self.cells[3]
    def __exit__(self, *_): pass
    def __add__(self, other): return self.cells[other]

class Dotted(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

class Forwarding:
    def __init__(self, value): object.__setattr__(self, "table", {"value": value})
    def __getattr__(self, name):
        if name != "value": raise AttributeError(name)
        return self.table[name]
    def __setattr__(self, name, value): self.table[name] = value

class Labelled(dict):
    def __init__(self, value): self.value = value

class Layer(nn.Module):
    def __init__(self, value): self.value = value
    def forward(self): return self.value

def entered(manager):
    with manager as value:
        return value

def closure(value):
    def get(): return value
    def put(new):
        nonlocal value
        value = new
    return get, put

def with_attribute(owner, value):
    owner.value = value
    return owner

def with_default(value):
    return lambda given=value: given

def new_class(value):
    return type("Made", (), {"value": (value,)})

def tensor(n):
    return froog.Tensor([n, n], requires_grad=False)
"""


class Holder(NamedTuple):
    """Source for making one around `{v}`, for reading it from `{c}`, and for writing `{v}` into it."""

    make: str
    reads: list[str]
    writes: list[str]


def _attribute(make, reads=(), writes=()):
    reads = ["{c}.value", "getattr({c}, 'value')", "operator.attrgetter('value')({c})", *reads]
    return Holder(make, reads, ["{c}.value = {v}", "setattr({c}, 'value', {v})", *writes])


def _keyed(make):
    writes = ["{c}['k'] = {v}", "{c}.update(k={v})"]
    return Holder(make, ["{c}['k']", "{c}.get('k')", "dict({c})['k']"], writes)


_COMPUTED = (
    ["vars({c})['val' + SUFFIX]", "getattr({c}, f'val{{SUFFIX}}')"],
    ["vars({c})['val' + SUFFIX] = {v}"],
)
HOLDERS = [
    Holder("[0, {v}]", ["{c}[1]", "{c}[-1]", "list({c})[1]"], ["{c}[1] = {v}", "{c}[1:] = [{v}]"]),
    Holder("[0] * 130 + [{v}]", ["{c}[130]", "{c}[-1]", "[*{c}][130]"], ["{c}[130] = {v}"]),
    Holder("deque([{v}], maxlen=1)", ["{c}[0]"], ["{c}.append({v})", "{c}[0] = {v}"]),
    Holder("(0, {v})", ["{c}[1]"], []),
    Holder("Pair(0, {v})", ["{c}.second", "{c}[1]"], []),
    Holder("Frozen({v})", ["{c}.value", "dataclasses.replace({c}).value"], []),
    Holder("closure({v})", ["{c}[0]()"], ["{c}[1]({v})"]),
    Holder("with_default({v})", ["{c}()"], ["{c}.__defaults__ = ({v},)"]),
    Holder("functools.partial(lambda a: a, a={v})", ["{c}()"], ["{c}.keywords['a'] = {v}"]),
    Holder("Indexed({v})", ["{c}[3]", "{c}()", "[*{c}][0]", "entered({c})", "({c} + 3)"], ["{c}[3] = {v}"]),
    *map(_keyed, ["{{'k': {v}, 'j': 0}}", "OrderedDict(k={v})", "defaultdict(int, k={v})"]),
    *map(_keyed, ["UserDict(k={v})", "{{**WORDS, 'k': {v}}}"]),
    _attribute("Plain({v})", ["{c}.fetch()", *_COMPUTED[0]], ["{c}.store({v})", *_COMPUTED[1]]),
    _attribute("SimpleNamespace(value={v})", *_COMPUTED),
    _attribute("Layer({v})", ["{c}()", *_COMPUTED[0]], _COMPUTED[1]),
    _attribute("Record({v})", *_COMPUTED),
    *map(
        _attribute, ["Slotted({v})", "Guarded({v})", "Dotted(value={v})", "Forwarding({v})", "Labelled({v})"]
    ),
    *map(_attribute, ["with_attribute(lambda: 0, {v})", "with_attribute(threading.local(), {v})"]),
    Holder("new_class({v})", ["{c}.value[0]", "{c}().value[0]"], ["{c}.value = ({v},)"]),
    Holder("new_class({v})()", ["{c}.value[0]"], ["{c}.value = ({v},)", "type({c}).value = ({v},)"]),
    _attribute("with_attribute(types.ModuleType('settings'), {v})"),
]
ARRAY = Holder("np.array([0, {v}], float)", ["float({c}[1])", "float({c}.sum())"], ["{c}[1] = {v}"])
UNREPEATABLE = ["acc += next(numbers)", "acc += next(generator)", "log.append(1)"]


class Cell(NamedTuple):
    root: str
    chain: list[Holder]  # from the root inwards
    is_tensor: bool


class Writer:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.cells, self.setup, self.scopes = [], [], {}
        for number in range(rng.randint(1, 3)):
            chain, is_tensor = rng.choices(HOLDERS, k=rng.choice([0, 1, 1, 1, 2, 2, 3])), rng.random() < 0.3
            chain += [ARRAY] if not is_tensor and rng.random() < 0.06 else []
            self.declare(cell := Cell(f"c{number}", chain, is_tensor), self.made(chain, self.constant(cell)))
        if rng.random() < 0.35:  # a second way to the same object
            cell = rng.choice(self.cells)
            depth, extra = rng.randint(0, len(cell.chain)), rng.choices(HOLDERS, k=rng.randint(0, 1))
            alias = Cell("alias", extra + cell.chain[depth:], cell.is_tensor)
            self.declare(alias, self.made(extra, self.read(cell, depth)))

    def declare(self, cell, value):
        self.cells.append(cell)
        self.scopes[cell.root] = self.rng.choice(
            ["global", "nonlocal", "argument" if cell.chain else "global"]
        )
        self.setup.append(f"{cell.root} = {value}")

    def constant(self, cell):
        number = self.rng.choice(["0", "1", "2", "3", "1.0", "2.0", "True"])
        return f"tensor({number})" if cell.is_tensor else number

    def made(self, chain, value):
        for holder in reversed(chain):
            value = holder.make.format(v=value)
        return value

    def read(self, cell, depth=None):
        source = cell.root
        for holder in cell.chain[:depth]:
            source = self.rng.choice(holder.reads).format(c=source)
        return source

    def write(self, cell, value):
        """At the end of the chain, or into an earlier link, with new objects for the rest."""
        depths = [0] + [i + 1 for i, holder in enumerate(cell.chain) if holder.writes]
        depth = depths[-1] if self.rng.random() < 0.7 else self.rng.choice(depths)
        value = self.made(cell.chain[depth:], value)
        if not depth:
            return f"{cell.root} = {value}"
        return self.rng.choice(cell.chain[depth - 1].writes).format(c=self.read(cell, depth - 1), v=value)

    def statement(self, is_inside):
        rng, cell = self.rng, self.rng.choice(self.cells)
        other = rng.choice([x for x in self.cells if x.is_tensor == cell.is_tensor])
        now, luck = self.read(cell), rng.random()
        if luck < 0.15:
            return self.write(cell, self.constant(cell) if not cell.is_tensor or not is_inside else "x")
        if luck < 0.25:
            return f"a, b = {now}, {self.read(other)}; {self.write(cell, 'b')}; {self.write(other, 'a')}"
        if luck < 0.33 and cell.chain == other.chain:
            return f"{cell.root} = {other.root}" if not is_inside else f"acc += {cell.root} is {other.root}"
        if cell.is_tensor:
            return rng.choice(
                [self.write(cell, f"{now} + x"), f"a = {now}; a += x", f"history.append({now})"]
            )
        if luck < 0.36 and is_inside:
            return rng.choice(UNREPEATABLE)
        if luck < 0.45:
            return f"if {now} % 2: {self.statement(is_inside).replace('if ', 'a = ').replace('% 2:', ';')}"
        if luck < 0.55:
            changes = ["stack.append({})", "stack and stack.pop()", "seen.add({} % 2)", "seen.clear()"]
            changes += ["box.extra = {}", "vars(box).pop('extra', 0)", "order.move_to_end(next(iter(order)))"]
            return rng.choice(changes).format(now)
        values = [f"{now} + 1", f"1 - {now}", f"({now} + {self.read(other)}) % 3", "rate", f"{now} + rate"]
        return self.write(cell, rng.choice(values))

    def use(self):
        cell = self.rng.choice(self.cells)
        if self.rng.random() < 0.15:
            uses = ["sum(stack)", "len(seen)", "getattr(box, 'extra', 5)", "[*order][0]"]
            return f"acc = acc * 3 + {self.rng.choice(uses)}"
        if cell.is_tensor:
            return f"found = {self.read(cell)} + x"
        forms = ["{}", "{}", "{}", "({} > 1)", "len(str({}))", "isinstance({}, int)", "[4, 5][int({}) % 2]"]
        return f"acc = acc * 3 + {self.rng.choice(forms).format(self.read(cell))}"

    def source(self):
        rng = self.rng
        names = {
            kind: [x for x, scope in self.scopes.items() if scope == kind] for kind in self.scopes.values()
        }
        body = [self.statement(True) if rng.random() < 0.5 else self.use() for _ in range(rng.randint(1, 4))]
        given = ", ".join(["x", "rate", *names.get("argument", ())])
        declarations = [
            f"{kind} {', '.join(names[kind])}" for kind in ("global", "nonlocal") if kind in names
        ]
        results = ["x * (acc % 2), found, acc", "{'y': x * (acc % 2), 'z': [found, Record(acc)]}"]
        lines = [
            *[x for x in declarations if x.startswith("global")],
            "x, rate, acc, seen_so_far = tensor(1), 1.0, 0, []",
            "stack, seen, box, order, history, log = [], set(), Plain(0), OrderedDict({1: 0, 2: 0}), [], []",
            "numbers, generator = itertools.count(), (i for i in range(99))",
            *self.setup,
            "@wrap",
            f"def step({given}):",
            *[f"    {x}" for x in (*declarations, "acc, found = 0, None", *body)],
            f"    return {rng.choice(results)}",
        ]
        state = ", ".join([*map(self.read, self.cells), "stack, seen, vars(box), [*order], history, log"])
        for _ in range(rng.choice([3, 4, 4, 5, 5, 10])):
            lines += [f"rate = {rng.choice([0.0, 2.0, 3.0])}"] if rng.random() < 0.3 else []
            lines += [self.statement(False)] if rng.random() < 0.4 else []
            lines += [f"x = tensor(1); seen_so_far.append(shown((step({given}), look())))"]
        lines.insert(lines.index("@wrap"), f"look = lambda: ({state})")
        return "\n    ".join(["def program(wrap, shown):", *lines, "return seen_so_far"])


def shown(value):
    if isinstance(value, froog.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: shown(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [shown(part) for part in value]
    return shown(vars(value)) if hasattr(value, "__dict__") else repr(value)


_library = types.ModuleType("around_the_tensors")
sys.modules[_library.__name__] = _library
exec(LIBRARY, vars(_library))


def _run(code, wrap):
    space = vars(_library) | {"SUFFIX": "ue"}
    exec(code, space)
    return space["program"](wrap, shown)


def outcome(seed):
    """What became of one program. Raises if jit is wrong, and silent."""
    source = Writer(seed).source()
    code = compile(source, f"<program {seed}>", "exec")
    expected = _run(code, lambda function: function)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            found = _run(code, froog.jit)
        except froog.TraceError as error:  # an array among the arguments arrives as a tensor
            assert "np.array" in source and "needs the value" in str(error), f"{error}\n{source}"
            return "refused"
    said = " ".join(str(warning.message) for warning in heard)
    if "only while it is traced" in said:
        assert any(x in source for x in (*UNREPEATABLE, "stack.append")) and f"<program {seed}>:" in said, (
            f"{said}\n{source}"
        )
        return "warned"
    for number, (got, want) in enumerate(zip(found, expected)):
        assert got == want, f"call {number} gave\n{got}, not\n{want}\n{said}\n{source}"
    return "agreed, eagerly" if "runs eagerly" in said else "agreed"


@contextlib.contextmanager
def compiling_each_graph_once():
    real, made = replay.Compiled, {}

    def compiled(graph, device, shared):
        numbers = {node: number for number, node in enumerate(graph.nodes)}
        nodes = [
            (x.op.name, *map(numbers.get, x.inputs), x.shape, x.dtype, str(x.params)) for x in graph.nodes
        ]
        key = *nodes, *map(numbers.get, graph.outputs), *graph.updates.items(), graph.frozen, graph.any_order
        if key not in made:
            made[key] = real(graph, device, shared)
        return made[key]

    with mock.patch.object(replay, "Compiled", compiled), mock.patch.object(backward, "Compiled", compiled):
        yield


def main(count, first=0):
    tally = collections.Counter()
    with compiling_each_graph_once():
        for seed in range(first, first + count):
            if count == 1:
                print(Writer(seed).source())
            try:
                tally[outcome(seed)] += 1
            except Exception as error:
                if count == 1:
                    raise
                tally["FAILED"] += 1
                print(seed, type(error).__name__, str(error)[:200].replace("\n", " "), flush=True)
            if (seed + 1) % 1000 == 0:
                print(seed + 1, dict(tally), flush=True)
    print(sys.version.split()[0], dict(tally))
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
