"""A random program is lines of Python, so that a failure prints as its own reproduction."""

import math
import re
import time
from dataclasses import dataclass, replace

import numpy as np

from froog.core import dtypes

NAMES = re.compile(r"\bv\d+\b")


@dataclass(frozen=True)
class Input:
    shape: tuple
    dtype: str
    is_state: bool = False  # reached by name and kept between calls, rather than passed
    values: str = "normal"  # or "whole", which makes ties, or "edges"
    layout: str = "dense"  # or "turned", "reversed", "gaps", "broadcast"
    seed: int = 0

    def array(self, call):
        rng = np.random.default_rng([self.seed, call])
        if self.layout == "broadcast":
            return np.broadcast_to(self._cells(rng, self.shape[1:]), self.shape)
        if self.layout == "turned":
            return self._cells(rng, self.shape[::-1]).T
        if self.layout == "gaps" and self.shape:
            return self._cells(rng, (*self.shape[:-1], self.shape[-1] * 2 + 1))[..., 1::2]
        cells = self._cells(rng, self.shape)
        return cells[::-1] if self.layout == "reversed" and self.shape else cells

    def _cells(self, rng, shape):
        dtype, size = dtypes.as_dtype(self.dtype), math.prod(shape)
        if dtype.kind == "b":
            return (rng.random(size) < 0.5).reshape(shape)
        if dtypes.is_float(dtype):
            cells = (rng.normal(size=size) if self.values == "normal" else rng.integers(-3, 4, size)).astype(
                dtype
            )
            edges = [np.nan, np.inf, -np.inf, -0.0, 0.1, 1e4, -300.5, 1e-6]
        else:
            cells = rng.integers(-9 * (dtype.kind == "i"), 10, size).astype(dtype)
            edges = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 3, 8, 32, 63, 64, 100]
        if self.values == "edges" and size:
            count = min(1 + size // 4, 40)
            cells[rng.integers(size, size=count)] = rng.choice(np.array(edges, dtype), count)
        return cells.reshape(shape)


@dataclass(frozen=True)
class Line:
    text: str
    name: str | None = None  # None for a statement: an assignment or a backward pass
    shape: tuple = ()
    dtype: str = ""


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: dict
    lines: tuple
    outputs: tuple
    plain: bool = False  # finite float64 and no writes, so that PyTorch's results can be compared

    def names(self, is_state):
        return [name for name, given in self.inputs.items() if given.is_state == is_state]

    def source(self):
        body = [f"{line.name} = {line.text}" if line.name else line.text for line in self.lines]
        body.append(f"return [{', '.join(f'{name}.detach()' for name in self.outputs)}]")
        return "\n    ".join([f"def program({', '.join(self.names(False))}):", *body])

    def function(self, namespace):
        """The program as a function, which finds its state and its operations in `namespace`."""
        exec(self.source(), namespace)
        return namespace["program"]

    def __str__(self):
        return "\n".join([*(f"{name} = {given}" for name, given in self.inputs.items()), self.source()])

    def pruned(self):
        live, lines = set(self.outputs), []
        for line in reversed(self.lines):
            if line.name is None or line.name in live:
                live.update(NAMES.findall(line.text))
                lines.insert(0, line)
        inputs = {name: given for name, given in self.inputs.items() if name in live}
        return replace(self, inputs=inputs, lines=tuple(lines))

    def simpler(self):
        """Programs that are one step smaller."""
        for name in self.outputs:
            yield replace(self, outputs=tuple(other for other in self.outputs if other != name))
        for line in self.lines:
            others = tuple(other for other in self.lines if other is not line)
            if line.name is None:
                yield replace(self, lines=others)
                continue
            if "index(" not in line.text:  # random numbers would be out of range
                given = Input(line.shape, line.dtype, seed=len(others))
                yield replace(self, lines=others, inputs={**self.inputs, line.name: given})
            if line.name in self.outputs:
                outputs = [*(name for name in self.outputs if name != line.name), *NAMES.findall(line.text)]
                yield replace(self, outputs=tuple(dict.fromkeys(outputs)))
        for name, given in self.inputs.items():
            for plainer in (replace(given, layout="dense"), replace(given, values="normal")):
                if plainer != given:
                    yield replace(self, inputs={**self.inputs, name: plainer})


def shrunk(program, fails, seconds=10):
    """A part of `program` for which `fails` still holds: a smallest one, if time allows."""
    deadline = time.monotonic() + seconds
    candidates = program.simpler()
    while time.monotonic() < deadline and (smaller := next(candidates, None)):
        if fails(smaller := smaller.pruned()):
            program, candidates = smaller, smaller.simpler()
    return program
