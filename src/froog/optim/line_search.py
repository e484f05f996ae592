"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE = 1e-4  # the share of the fall that the first slope promises, which a step must bring
_FLATNESS = 0.9  # the share of the first slope that may be left


class Point(NamedTuple):
    """The loss at some distance along a line."""

    step: float
    loss: float
    slope: float
    gradient: Any


def _lowest_between(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points is lowest, within bounds; halfway, if it has no minimum."""
    a, b = (a, b) if a.step < b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.step - a.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        step = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)


def strong_wolfe(
    at: Callable[[float], Point], start: Point, step: float, retries: int, resolution: float
) -> Point:
    """Try `step`, and at most `retries` more. Steps that differ by less than `resolution` count as one."""

    def falls_enough(point: Point) -> bool:  # which a NaN never does
        return point.loss <= start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * start.slope

    # Go further until a good step lies between the last two.
    last, point, tried = start, at(step), 0
    while tried < retries and falls_enough(point) and (tried < 2 or point.loss < last.loss):
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        least, most = point.step + (point.step - last.step) / 100, point.step * 10
        last, point, tried = point, at(_lowest_between(last, point, least, most)), tried + 1
    last = start if tried == retries else last

    # Close in on it. `best` is the end with the lower loss.
    best, other = (point, last) if point.loss < last.loss else (last, point)
    was_near_end = False
    for _ in range(retries - tried):
        left, right = sorted((best.step, other.step))
        if right - left < resolution:
            break
        step, margin = _lowest_between(best, other, left, right), (right - left) / 10
        is_near_end = min(step - left, right - step) < margin
        if is_near_end and (was_near_end or step in (left, right)):  # or the interval would hardly shrink
            step, is_near_end = min(max(step, left + margin), right - margin), False
        point, was_near_end = at(step), is_near_end
        if not falls_enough(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.step - best.step) >= 0 else other
    return best
