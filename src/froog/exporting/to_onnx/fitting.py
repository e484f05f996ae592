"""Find the formula behind a number that changes with the dynamic axes, from its value at each size tried."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from froog.core import dtypes
from froog.core.dtypes import DType
from froog.exporting.to_onnx.builder import Builder, Value

Numbers = tuple[int, ...]  # one for each size tried
Writer = Callable[[Builder], Value]  # writes the steps that compute it, as a vector of one element


class Term(NamedTuple):
    numbers: Numbers
    write: Writer


def _terms(sizes: Mapping[Numbers, Writer]) -> Iterator[Term]:
    """The known sizes, then their products, sums and differences."""
    known = list(map(Term, sizes, sizes.values()))
    yield from known
    for count in 2, 3, 4:
        for factors in itertools.combinations_with_replacement(known if count < 4 else known[:6], count):
            yield _combined("Mul", math.prod, *factors)
    for a, b in itertools.combinations(known, 2):
        yield _combined("Add", sum, a, b)
        yield _combined("Sub", lambda pair: pair[0] - pair[1], a, b)


def _combined(op: str, function: Callable[..., int], *terms: Term) -> Term:
    def write(g: Builder) -> Value:
        return functools.reduce(functools.partial(g, op), [term.write(g) for term in terms])

    return Term(tuple(map(function, zip(*(term.numbers for term in terms)))), write)


def _line(g: Builder, term: Term, slope: int, offset: int) -> Value:
    scaled = term.write(g) if slope == 1 else g("Mul", term.write(g), slope)
    return g("Add", scaled, offset) if offset else scaled


def _slope(term: Term, wanted: tuple[float, ...]) -> Fraction:
    (low, at_low), *_, (high, at_high) = sorted(zip(term.numbers, wanted))
    return (Fraction(at_high) - Fraction(at_low)) / (high - low) if high > low else Fraction(0)


def _linear(term: Term, wanted: Numbers) -> Writer | None:
    """(a * term + b) / c, without remainder."""
    a, c = _slope(term, wanted).as_integer_ratio()
    offsets = {c * y - a * x for x, y in zip(term.numbers, wanted)}
    if len(offsets) > 1:
        return None
    b = offsets.pop()
    return lambda g: _line(g, term, a, b) if c == 1 else g("Div", _line(g, term, a, b), c)


def _rounded(term: Term, wanted: Numbers) -> Writer | None:
    """(a * term + b) // c, if only one b fits."""
    slope = _slope(term, wanted)
    for a, c in (slope.limit_denominator(most).as_integer_ratio() for most in (2, 4, 8, 16, 32, 64)):
        offsets = [c * y - a * x for x, y in zip(term.numbers, wanted)]
        if max(offsets) - min(offsets) == c - 1:
            break
    else:
        return None

    def write(g: Builder) -> Value:  # Div rounds toward zero
        whole = _line(g, term, a, max(offsets))
        return g("Div", g("Sub", whole, g("Mod", whole, c)), c)

    return write


def _remainder(term: Term, wanted: Numbers) -> Writer | None:
    """(b + term) % c, or (b - term) % c."""
    c = max(wanted) + 1
    for a in (1, -1) if min(wanted) == 0 else ():
        if len(offsets := {(y - a * x) % c for x, y in zip(term.numbers, wanted)}) == 1:
            return functools.partial(lambda a, b, g: g("Mod", _line(g, term, a, b), c), a, offsets.pop())
    return None


def _limited(term: Term, wanted: Numbers) -> Writer | None:
    """min(term + b, c), or max(term + b, c)."""
    for op, pick, c in ("Min", min, max(wanted)), ("Max", max, min(wanted)):
        offsets = [y - x for x, y in zip(term.numbers, wanted) if y != c]
        if len(offsets) > 1 and all(pick(x + offsets[0], c) == y for x, y in zip(term.numbers, wanted)):
            return functools.partial(lambda op, b, c, g: g(op, _line(g, term, 1, b), c), op, offsets[0], c)
    return None


def _whole(sizes: Mapping[Numbers, Writer], wanted: Numbers) -> Writer | None:
    forms = _linear, _rounded, _remainder, _limited
    same = (term.write for term in _terms(sizes) if term.numbers == wanted)
    return next(
        filter(None, itertools.chain(same, (f(x, wanted) for f in forms for x in _terms(sizes)))), None
    )


_CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": np.positive,
    "Sqrt": np.sqrt,
    "Log": np.log,
}


def _real(sizes: Mapping[Numbers, Writer], wanted: np.ndarray) -> Writer | None:
    """a * curve(term + b), or a / curve(term + b), as in a mean, a variance or the scale of attention."""
    rtol, exact = 2 * np.finfo(wanted.dtype).eps, wanted.astype(float)
    for term, b, curve, op in itertools.product(_terms(sizes), (0, -1, 1), _CURVES, ("Mul", "Div")):
        with np.errstate(all="ignore"):
            shape = _CURVES[curve](np.array(term.numbers, float) + b) ** (1 if op == "Mul" else -1)
            a = np.median(exact / shape)
            a = round(a) if np.isfinite(a) and math.isclose(a, round(a), rel_tol=rtol) else a
            if np.isfinite(a) and np.allclose(a * shape, exact, rtol, 0):
                break
    else:
        return None

    def write(g: Builder) -> Value:
        size = g.cast(_line(g, term, 1, b), dtypes.float64)
        return g(op, g.constant(a, dtypes.float64), size if curve == "Identity" else g(curve, size))

    return write


def formula(sizes: Mapping[Numbers, Writer], wanted: np.ndarray, dtype: DType) -> Writer | None:
    """`sizes` are those of the tensors so far, which a model can ask for when it runs."""
    is_whole = (
        dtype.kind in "iu" or dtype.kind == "f" and (abs(wanted) < 2**24).all() and not (wanted % 1).any()
    )
    if is_whole and (found := _whole(sizes, tuple(map(int, wanted)))):
        return found
    return _real(sizes, wanted) if dtype.kind == "f" else None
