"""Random programs of nested loops and branches, compiled, against Python's own loops on NumPy.

Run `python -m fuzzing.looping FIRST LAST [DEVICE]` from tests/. All values are square matrices, so that any
may stand for any other; `i` in a formula is an integer that a loop counts.
"""

import itertools
import random
import sys
import traceback
from types import SimpleNamespace

import numpy as np

import froog
from froog.support import nesting

FORMULAS = [
    *["{a} * {b}", "{a} - {b} * 0.5", "{a}.sin() + {b}", "({a} @ {b}).tanh()", "{a}"] * 2,
    "{a}.T",
    "{a}[::-1] + 0.25",
    "{a} + ({b}.T @ {c}) * 0.1",
    "{a} - {b}.mean(0)",
    "{a} * {b}.max(1, keepdims=True)",
    "{a}.softmax(-1)",
    "{a}.cumulative_sum(axis=1) * 0.3",
    "{a} + ({b} @ {c}[0]).cos()",
    "froog.concat([{a}[1:], {b}[:1]])",
    "froog.where({a} > 0.123, {b}, {c}.detach())",
    "{a} + {b}[{i} % n]",
    "with_row({a}, {i} % n, {b}[0])",
    "{a} * 0 + 1",
]
TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: froog.value_and_grad(f, (0, 1, 2)),
    "second": lambda f: froog.grad(lambda a, b, c: froog.grad(f)(a, b, c).sin().sum(), (0, 1)),
    "jvp": lambda f: lambda a, b, c: froog.jvp(f, (a, b, c), (b, c, a)),
    "vmap": lambda f: lambda a, b, c: froog.vmap(froog.grad(f), (0, None, None))(froog.stack([a, -b]), b, c),
}


def _scan(f, carry, xs, reverse):
    ys = {}
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, froog.stack([ys[i] for i in sorted(ys)])


def _fori_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def _while_loop(holds, body, carry):
    while holds(carry):
        carry = body(carry)
    return carry


UNROLLED = SimpleNamespace(
    scan=_scan,
    fori_loop=_fori_loop,
    while_loop=_while_loop,
    cond=lambda pred, yes, no: (yes if pred else no)(),
)


def with_row(x, i, row):
    x = x * 1
    x[i] = row
    return x


class _Writer:
    def __init__(self, rng, kinds):
        self.rng, self.kinds, self.numbers = rng, kinds, itertools.count()

    def names(self, count):
        return [f"v{next(self.numbers)}" for _ in range(count)]

    def picks(self, known, count):
        return [known[-1 - int(self.rng.expovariate(0.4)) % len(known)] for _ in range(count)]

    def block(self, known, counters, depth):
        """Lines that add to the `known` names."""
        lines = []
        for _ in range(self.rng.randint(1, 4)):
            if depth < 3 and self.rng.random() < (0.8, 0.25, 0.1)[depth]:
                lines += self.control(known, counters, depth + 1)
            else:
                values = dict(zip("abc", self.picks(known, 3)), i=self.rng.choice(counters))
                known += self.names(1)
                lines.append(f"{known[-1]} = {self.rng.choice(FORMULAS).format(**values)}")
        return lines

    def function(self, parameters, first, known, counters, depth, count, result):
        (name,), known = self.names(1), list(known)
        lines = [*first, *self.block(known, counters, depth)]
        lines.append("return " + result.format(", ".join(self.picks(known, count)), *self.picks(known, 1)))
        return name, [f"def {name}({parameters}):", *("    " + line for line in lines)]

    def control(self, known, counters, depth):
        kind, count, rounds = self.rng.choice(self.kinds), self.rng.randint(1, 3), self.rng.randint(1, 4)
        state, results, (extra, stack) = self.names(count), self.names(count), self.names(2)
        init, out, first = (", ".join(names) for names in (self.picks(known, count), results, state))
        if kind == "cond":
            (yes, one), (no, other) = (
                self.function("", [], known, counters, depth, count, "[{}]") for _ in "ab"
            )
            test = f"{self.picks(known, 1)[0]}[0, 1] > 0.0123"
            lines = [*one, *other, f"[{out}] = loops.cond({test}, {yes}, {no})"]
        elif kind == "scan":
            scope = [f"[{first}] = state"], [*known, extra, *state], counters, depth, count
            name, lines = self.function(f"state, {extra}", *scope, "[{}], {}")
            xs, reverse = ", ".join(self.picks(known, rounds)), self.rng.random() < 0.5
            lines.append(f"[{out}], {stack} = loops.scan({name}, [{init}], froog.stack([{xs}]), {reverse=})")
            lines.append(f"{results[0]} = {results[0]} + {stack}[0] - {stack}.mean(0) * 0.5")
        elif kind == "fori_loop":
            scope = [f"[{first}] = state"], known + state, [*counters, extra, extra], depth, count
            name, lines = self.function(f"{extra}, state", *scope, "[{}]")
            lines.append(f"[{out}] = loops.fori_loop(1, {rounds}, {name}, [{init}])")
        else:
            scope = [f"[{extra}, {first}] = state"], known + state, [*counters, extra], depth, count
            name, lines = self.function("state", *scope, f"[{extra} + 1, {{}}]")
            holds = f"lambda state: (state[1][1, 0] < 0.789) & (state[0] < {rounds})"
            lines.append(f"[_, {out}] = loops.while_loop({holds}, {name}, [0, {init}])")
        known += results
        return lines


def generate(seed):
    """The source of `program(a, b, c)`, the name of a transform for it, and the side of the matrices."""
    rng, known = random.Random(seed), ["a", "b", "c"]
    transform = rng.choice(["grad", *TRANSFORMS])
    kinds = ["scan", "scan", "fori_loop", "cond"] + ["while_loop"] * 2 * (transform in ("value", "jvp"))
    writer = _Writer(rng, kinds)
    lines = writer.block(known, ["1"], 0)
    lines.append(f"return ({' + '.join(writer.picks(known, 3))}).sin().sum()")
    return "\n    ".join(["def program(a, b, c):", *lines]), transform, rng.choice([2, 3, 5, 18])


def disagreement(seed, device="cpu"):
    source, transform, side = generate(seed)

    def program(loops):
        exec(source, namespace := {"froog": froog, "loops": loops, "with_row": with_row, "n": side})
        return namespace["program"]

    def one_by_one(a, b, c):  # Python's `if` cannot be batched
        return froog.stack([froog.grad(program(UNROLLED))(x, b, c) for x in (a, -b)])

    compiled = froog.jit(TRANSFORMS[transform](program(froog)))
    unrolled = one_by_one if transform == "vmap" else TRANSFORMS[transform](program(UNROLLED))
    for arrays in np.random.default_rng(seed).uniform(-1, 1, (2, 3, side, side)):
        try:
            found = compiled(*(froog.Tensor(x, device=device) for x in arrays))
        except Exception:
            return f"seed {seed}, {transform}: {traceback.format_exc(limit=-4)}\n{source}"
        expected = unrolled(*map(froog.Tensor, arrays))
        for x, y in zip(*(nesting.flatten(each)[0] for each in (found, expected)), strict=True):
            largest = max(1, np.abs(y.numpy()).max())  # a program that explodes loses all its digits
            if largest < 1e6 and not np.allclose(x.numpy(), y.numpy(), rtol=1e-6, atol=1e-7 * largest):
                return f"seed {seed}, {transform}, n = {side}\n{source}"
    return None


if __name__ == "__main__":
    failures = (disagreement(seed, *sys.argv[3:]) for seed in range(*map(int, sys.argv[1:3])))
    sys.exit(sum(print(text, flush=True) or 1 for text in failures if text))
