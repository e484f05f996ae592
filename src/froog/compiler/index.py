"""Index arithmetic. A kernel visits positions 0..N-1, and every address is a formula of that position.

Write the position in mixed radix and an address is usually a sum of its digits times strides. Reshapes only
split and merge digits, so they cost nothing; a division that does not come out even stays in the formula.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from froog.core.shapes import Shape


class Atom(NamedTuple):
    """A number in range(size) that cannot be broken down further.

    digit: position // stride % size      quotient: of // stride      remainder: of % size
    clamp: `of`, moved into range         value: the expression `of`, an index read from memory
    """

    kind: str
    stride: int
    size: int
    of: Any = None


def digit(stride: int, size: int) -> Atom:
    return Atom("digit", stride, size)


class Index(NamedTuple):
    """offset + the sum of weight * atom, in a normal form: equal addresses compare equal."""

    offset: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    def shifted(self, by: int) -> Index:
        return Index(self.offset + by, self.terms)

    def within(self, size: int) -> bool:
        low, high = self.bounds()
        return low >= 0 and high < size

    def bounds(self) -> tuple[int, int]:
        reach = [weight * (atom.size - 1) for atom, weight in self.terms]
        return self.offset + sum(r for r in reach if r < 0), self.offset + sum(r for r in reach if r > 0)


def of(atom: Atom) -> Index:
    return Index(0, ((atom, 1),)) if atom.size > 1 else Index()


def position(size: int) -> Index:
    return of(digit(1, size))


def combine(indices: Iterable[Index], weights: Iterable[int], offset: int = 0) -> Index:
    """The sum of each index times its weight."""
    terms: dict[Atom, int] = {}
    for index, factor in zip(indices, weights):
        offset += index.offset * factor
        for atom, weight in index.terms:
            terms[atom] = terms.get(atom, 0) + weight * factor
    digits: list[tuple[Atom, int]] = []
    for atom, weight in sorted(term for term in terms.items() if term[1] and term[0].kind == "digit"):
        low, low_weight = digits[-1] if digits else (atom, 0)
        if atom.stride == low.stride * low.size and weight == low_weight * low.size:
            digits[-1] = digit(low.stride, low.size * atom.size), low_weight
        else:
            digits.append((atom, weight))
    others = [term for term in terms.items() if term[1] and term[0].kind != "digit"]
    return Index(offset, (*digits, *others))


def divide(index: Index, by: int) -> tuple[Index, Index]:
    """The quotient and remainder of an index that is never negative."""
    whole: list[tuple[Atom, int]] = []
    rest: list[tuple[Atom, int]] = []
    for atom, weight in index.terms:
        step = by // weight if weight > 0 and by % weight == 0 else 0
        if weight % by == 0:
            whole.append((atom, weight // by))
        elif atom.kind == "digit" and step and atom.size > step and atom.size % step == 0:
            whole.append((digit(atom.stride * step, atom.size // step), 1))
            rest.append((digit(atom.stride, step), weight))
        else:
            rest.append((atom, weight))
    carry = Index(index.offset, tuple(rest)).bounds()[0] // by
    quotient = combine([Index(carry, tuple(whole))], [1])
    left = combine([Index(index.offset - carry * by, tuple(rest))], [1])
    if left.within(by):
        return quotient, left
    extra = of(Atom("quotient", by, left.bounds()[1] // by + 1, left))
    return combine([quotient, extra], [1, 1]), of(Atom("remainder", 1, by, left))


def clamp(index: Index, size: int) -> Index:
    return index if index.within(size) else of(Atom("clamp", 1, size, index))


def unclamped(index: Index, size: int) -> Index:
    """Without its clamps, if it stays in range(size) all the same."""
    if all(atom.kind != "clamp" for atom, _ in index.terms):
        return index
    parts = [atom.of if atom.kind == "clamp" else of(atom) for atom, _ in index.terms]
    plain = combine(parts, [weight for _, weight in index.terms], index.offset)
    return plain if plain.within(size) else index


@functools.lru_cache(maxsize=1024)
def unravel(flat: Index, shape: Shape, order: Sequence[int]) -> tuple[Index, ...]:
    """The index on each axis of cell number `flat`, when the axes run in `order`."""
    cell = [Index()] * len(shape)
    moving = [axis for axis in order if shape[axis] > 1]
    for axis in reversed(moving[1:]):
        flat, cell[axis] = divide(flat, shape[axis])
    if moving:
        cell[moving[0]] = flat
    return tuple(cell)
