"""Look for cliffs: seeded random operations on the CPU, jitted, against PyTorch eager. Worst first."""

from __future__ import annotations

import argparse
import functools
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import froog
from benchmarks.timing import in_turns
from froog.backends.cpu import threads
from froog.nn import functional as F

Generator = np.random.Generator


@dataclass
class Case:
    title: str
    shapes: list[tuple[int, ...]]
    function: Callable[..., Any]  # of the library's `functional` module and the tensors


def side(rng: Generator, low: int, high: int) -> int:
    """Evenly on a log scale; half are rounded to the multiples of 8 that people like."""
    size = round(math.exp(rng.uniform(math.log(low), math.log(high))))
    return size // 8 * 8 if size > 8 and rng.random() < 0.5 else size


def pick(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def convolution(rng: Generator) -> Case:
    inputs, outputs = side(rng, 1, 256), side(rng, 4, 256)
    groups = pick(rng, 1, 1, 1, 2, 4, inputs)
    inputs, outputs = (inputs, inputs) if groups == inputs > 1 else (inputs + -inputs % groups, outputs)
    outputs += -outputs % groups
    kernel, stride, dilation = pick(rng, 1, 3, 3, 5, 7), pick(rng, 1, 1, 2, 3), pick(rng, 1, 1, 1, 2)
    padding = pick(rng, 0, dilation * (kernel // 2))
    x = side(rng, 1, 16), inputs, side(rng, 16, 96), side(rng, 16, 96)
    return Case(
        f"conv2d stride {stride} padding {padding} dilation {dilation} groups {groups}",
        [x, (outputs, inputs // groups, kernel, kernel)],
        lambda library, x, w: library.conv2d(x, w, None, stride, padding, dilation, groups),
    )


def product(rng: Generator) -> Case:
    batch = pick(rng, (), (), (side(rng, 2, 64),))
    rows, inner, columns = (side(rng, 1, 256 if batch else 4096) for _ in range(3))
    return Case("matmul", [(*batch, rows, inner), (*batch, inner, columns)], lambda _, a, b: a @ b)


def reduction(rng: Generator) -> Case:
    rank = pick(rng, 1, 2, 2, 3, 4)
    shape = tuple(side(rng, 2, round(3e7 ** (1 / rank))) for _ in range(rank))
    name, axis = pick(rng, "sum", "mean", "max", "var", "argmax", "logsumexp"), int(rng.integers(rank))

    def reduce(library: Any, x: Any) -> Any:
        if library is F:
            return getattr(froog, name)(x, axis=axis)
        options = {"correction": 0} if name == "var" else {}
        return getattr(torch, "amax" if name == "max" else name)(x, dim=axis, **options)

    return Case(f"{name} axis {axis}", [shape], reduce)


def normalisation(rng: Generator) -> Case:
    name = pick(rng, "layer_norm", "softmax", "log_softmax", "batch_norm", "group_norm")
    rows, width, axis = side(rng, 8, 4096), side(rng, 8, 2048), pick(rng, 0, 1, 1)
    if name == "layer_norm":
        shapes = [(rows, width), (width,), (width,)]
        return Case(name, shapes, lambda library, x, w, b: library.layer_norm(x, (width,), w, b))
    if name.endswith("softmax"):
        return Case(
            f"{name} axis {axis}", [(rows, width)], lambda library, x: getattr(library, name)(x, axis)
        )
    groups = pick(rng, 1, 2, 8)
    channels = groups * side(rng, 2, 32)
    shapes = [(side(rng, 2, 32), channels, side(rng, 4, 64), side(rng, 4, 64)), (channels,), (channels,)]
    if name == "group_norm":
        return Case(
            f"{name} of {groups}", shapes, lambda library, x, w, b: library.group_norm(x, groups, w, b)
        )
    return Case(name, shapes, lambda library, x, w, b: library.batch_norm(x, None, None, w, b, True))


KINDS = {"conv": convolution, "matmul": product, "reduce": reduction, "norm": normalisation}


def operand(rng: Generator, shape: tuple[int, ...], dtype: str) -> tuple[np.ndarray, str]:
    """An array and its description. A third are channels-last or transposed."""
    title = "×".join(map(str, shape))
    array = rng.standard_normal(shape, dtype)
    if len(shape) < 2 or rng.random() > 1 / 3:
        return array, title
    axis = 1 if len(shape) == 4 else -2
    array = np.moveaxis(np.ascontiguousarray(np.moveaxis(array, axis, -1)), -1, axis)
    return array, f"{title} ({'channels-last' if axis == 1 else 'transposed'})"


def run(number: int, options: argparse.Namespace) -> tuple[float, str]:
    """froog's speed over PyTorch's, 0 if it failed, and a line for the table."""
    rng = np.random.default_rng([options.seed, number])
    case = list(KINDS.values())[number % len(KINDS)](rng)
    dtype = "float64" if rng.random() < 0.15 else "float32"
    arrays, titles = zip(*(operand(rng, shape, dtype) for shape in case.shapes))
    title = f"#{number} {case.title}, {dtype}: {', '.join(titles)}"
    function = functools.partial(case.function, F)
    function = function if options.eager else froog.jit(function)
    ours = functools.partial(function, *(froog.Tensor(x, requires_grad=False) for x in arrays))
    theirs = functools.partial(case.function, torch.nn.functional, *map(torch.from_numpy, arrays))
    expected = theirs().numpy()
    try:
        found = ours().numpy().reshape(expected.shape)
    except Exception as error:
        return 0.0, f"FAILED {title}: {error!r}"
    if not np.abs(found - expected).max() <= (1e-3 if dtype == "float32" else 1e-9) * np.abs(expected).max():
        return 0.0, f"WRONG  {title}"
    mine, torchs = in_turns([ours, theirs], options.rounds, options.seconds, pause=0.02)
    if options.explain and not options.eager:
        print(title)
        function.explain(*ours.args)
    return torchs / mine, f"{torchs / mine:6.2f}× {mine * 1e6:10.1f} {torchs * 1e6:10.1f}  {title}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="only these cases")
    parser.add_argument("--cases", type=int, default=120)
    parser.add_argument("--kind", choices=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.01, help="for each library in each round")
    parser.add_argument("--eager", action="store_true", help="without jit")
    parser.add_argument("--explain", action="store_true", help="print froog's kernels")
    options = parser.parse_args()
    torch.set_num_threads(threads.count())
    numbers = [n for n in range(options.cases) if options.kind in (None, list(KINDS)[n % len(KINDS)])]
    if not (numbers := options.numbers or numbers):
        parser.error("no case is chosen")
    results = sorted(run(number, options) for number in numbers)
    print(f"{'speed':>7} {'froog µs':>10} {'torch µs':>10}", *(line for _, line in results), sep="\n")
    ratios = [ratio for ratio, _ in results]
    slow = sum(ratio < 0.5 for ratio in ratios)
    print(f"{len(ratios)} cases: median {statistics.median(ratios):.2f}×, {slow} below 0.5× or failed")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
