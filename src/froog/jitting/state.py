"""Decide what each call must check and repeat, from the places that a trace reached and those it changed.

- A place that was left alone gets a guard.
- A place that was changed is set again by each call. What it held before is *moving* state: each call fetches
  its own, and checks that it has the same outline. Tensors in it are inputs, and so are numbers once a trace
  has seen them change.
- A list that the code can only append to needs no guard. Each call appends its own tensors and numbers to it.
  Constants are appended by the trace alone, which is how programs count traces; that gets a warning.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from froog.core.tensor import Tensor
from froog.jitting import lookups
from froog.jitting.kinds import can_be_replaced
from froog.jitting.late import is_late, late
from froog.jitting.places import (
    Aspect,
    Contents,
    Place,
    holds_objects,
    is_tuple,
    objects_in,
    same,
    tuple_like,
)
from froog.jitting.survey import FORM, Survey, memory_of
from froog.jitting.tape import Step, Tape
from froog.jitting.unrepeatable import Complaint

Path = tuple[int, ...]  # to a value inside tuples


class Write(NamedTuple):
    put: Any  # (owner, value) -> None
    owner: Any
    value: Any


class State:
    """`changing` is the function's memory of the numbers that it changes, by the names of their places."""

    def __init__(self, tape: Tape, changing: dict[str, set[Path]]) -> None:
        self.tape, self.changing = tape, changing
        self.survey = Survey(self._lend)
        self.moving: dict[
            int, Step
        ] = {}  # what fetches each call's own object, by the identity of the trace's
        self.fixed: set[int] = set()
        self.guarded: list[Place] = []
        self.writes: list[Write] = []
        self.once: list[Write] = []  # these are not repeated
        self.changes: list[tuple[Place, Any]] = []
        self.complaints: list[Complaint] = []
        self.logs: set[Place] = set()
        self._lent: set[Place] = set()

    def _lend(self, place: Place) -> Any:
        def lent(value: Any, path: Path) -> Any:
            if is_tuple(value):
                return tuple_like(value, [lent(part, (*path, i)) for i, part in enumerate(value)])
            if path in self.changing[place.name] and type(value) in (int, float):
                self._lent.add(place)
                return late(self.tape, Step(value, name=place.name))
            return value

        return lent(place.value, ()) if place.name in self.changing else place.value

    def settle(self, arguments: list[tuple[Any, Step]], fed: set[int]) -> None:
        """`arguments` are objects that count by their contents. The program reads the `fed` arrays itself."""
        survey = self.survey
        self.changes = survey.changes()
        self.complaints += survey.unrepeatable.complaints(survey.names)
        logs = self.logs = self._logs()
        for place, now in self.changes:
            if place not in logs:
                self.writes.append(Write(place.way.write, place.owner, now))
                self._learn(place, now)
            elif holds_objects(added := now[len(place.value) :]):
                self.writes.append(Write(list.extend, place.owner, added))
            else:
                self.once.append(Write(list.extend, place.owner, added))
                text = f"appends to {place.name} only while it is traced. Do that outside the function"
                self.complaints.append(Complaint(words_for(place, now), text))
        self.changes = [(place, now) for place, now in self.changes if place not in logs]
        dynamic = {place for place, _ in self.changes} | self._lent
        followed = []
        for place in self._fixed_places(dynamic, logs):
            if place in dynamic and not isinstance(place.owner, np.ndarray):
                followed.append(place)
            elif place in dynamic or not self._is_only_fed(place, fed):
                self.guarded.append(place)
        for place in followed:
            self._follow(
                self.tape.fetch(place.name, place.way.read, Step(place.owner)), place.lent, place.name
            )
        for value, step in arguments:
            self._follow(step, value, step.name)

    def _holders(self, value: Any) -> list[Place]:
        return self._holding.get(id(value), [])

    @functools.cached_property
    def _holding(self) -> dict[int, list[Place]]:
        holding = defaultdict(list)
        for place in self.survey.places:
            for value in objects_in(place.value):
                holding[id(value)].append(place)
        return holding

    def _words(self, value: Any, depth: int = 4) -> set[Any]:
        """The names under which code can get at `value`. None among them stands for a way without a name."""
        if not depth or any(value is x for x in self.survey.anchored) or not self._holders(value):
            return {None}
        words = set()
        for place in self._holders(value):
            if isinstance(place.way, (Contents, Aspect)):
                words |= self._words(place.owner, depth - 1)
            else:
                words.add(None if str(place.way.key).startswith("__") else place.name.rpartition(".")[2])
        return words

    def _logs(self) -> set[Place]:
        """The contents of lists whose every mention, in the code that ran, is followed by `.append`."""
        names, logs = self.survey.names, set[Place]()
        if names.is_reflective or names.mentioned.isdisjoint(("append", "extend")):
            return logs
        appended_to = {x for code in self.survey.codes.values() for x in code.co_freevars} | names.mentioned
        appended_to -= names.read | names.strings
        for place in self.survey.places:
            if type(place.owner) is list and isinstance(place.way, Contents):
                is_longer = same(place.read()[: len(place.lent)], place.lent)
                if is_longer and place not in self._lent and self._words(place.owner) <= appended_to:
                    logs.add(place)
        return logs

    def _is_only_fed(self, place: Place, fed: set[int]) -> bool:
        if not isinstance(place.owner, np.ndarray) or memory_of(place.owner) not in fed:
            return False
        named = {
            x.name.rpartition(".")[2] for x in self._holders(place.owner) if not isinstance(x.way, Contents)
        }
        return named.isdisjoint(self.survey.names.inspected)

    def _fixed_places(self, dynamic: set[Place], logs: set[Place]) -> Iterator[Place]:
        """Those of the objects that all calls share: what is reached without passing a changed place."""
        survey = self.survey
        owners = [place.owner for place in survey.places if id(place.owner) not in survey.objects]
        in_logs = {id(x) for place in logs for x in objects_in(place.value) if len(self._holders(x)) == 1}
        singular = [x for x in survey.objects.values() if not can_be_replaced(x) and id(x) not in in_logs]
        waiting = owners + survey.anchored + singular
        while waiting:
            value = waiting.pop()
            if id(value) not in self.fixed:
                self.fixed.add(id(value))
                for place in survey.inside.get(id(value), ()):
                    if place not in logs:
                        waiting += () if place in dynamic else objects_in(place.value)
                        yield place

    def _follow(self, step: Step, value: Any, name: str) -> None:
        """Check that what `step` gives has the outline of `value`, and fetch the parts that may differ."""
        tape, value = self.tape, lookups.original(value)
        if is_late(value):
            tape.expect(name, type(value.value), type, step)
            value.step.function, value.step.operands = operator.pos, [step]
        elif id(value) in self.moving:
            tape.expect(name, True, operator.is_, step, self.moving[id(value)])
        elif all(id(x) in self.fixed for x in map(lookups.original, objects_in(value))):
            tape.expect(name, _originals(value), _itself, step)
        elif is_tuple(value):
            tape.expect(name, (type(value), len(value)), _kind_and_length, step)
            for number, part in enumerate(value):
                if holds_objects(part):
                    self._follow(tape.fetch(name, operator.itemgetter(number), step), part, name)
                else:
                    tape.expect(name, part, operator.itemgetter(number), step)
        else:
            self.moving[id(value)] = step
            tape.expect(name, type(value), type, step)
            if isinstance(value, Tensor):
                tape.expect(name, self.survey.forms[id(value)], FORM, step)
            for place in self.survey.inside.get(id(value), ()):
                if place not in self.logs and getattr(place.way, "function", None) not in (type, vars):
                    self._follow(tape.fetch(place.name, place.way.read, step), place.lent, place.name)
                    if name in self._changed_names:  # each call puts a new object there, with its own numbers
                        self._changed_names.add(place.name)
                        self._learn(place, None)

    @functools.cached_property
    def _changed_names(self) -> set[str]:
        return {place.name for place, _ in self.changes}

    def _learn(self, place: Place, now: Any) -> None:
        if isinstance(place.way, Aspect) or isinstance(place.owner, (np.ndarray, set, bytearray)):
            return
        paths = set(_differing_numbers(place.value, now, ()))
        if isinstance(place.owner, dict) and isinstance(place.way, Contents):
            paths = {path for path in paths if path[0]}  # not its keys
        if paths and getattr(place.way, "base", list).__module__ != "array":
            self.changing.setdefault(place.name, set()).update(paths)


def _differing_numbers(before: Any, now: Any, path: Path) -> Iterator[Path]:
    if is_tuple(before):
        others = now if is_tuple(now) else [None] * len(before)
        for number, (a, b) in enumerate(zip(before, others)):
            yield from _differing_numbers(a, b, (*path, number))
    elif type(before) in (int, float) and not same(before, now):
        yield path


def words_for(place: Place, now: Any) -> list[str]:
    """What the line that changed a place is likely to say."""
    words = place.name.split(".")[::-1][:2]
    if isinstance(place.way, Contents) and isinstance(place.owner, dict):
        before = dict(zip(place.lent[0], place.lent[1:]))
        keys = [key for key, value in zip(now[0], now[1:]) if not same(before.get(key), value)]
        words = [key for key in keys if isinstance(key, str)][:1] + words
    return words


def _originals(value: Any) -> Any:
    return tuple_like(value, map(_originals, value)) if is_tuple(value) else lookups.original(value)


def _itself(value: Any) -> Any:
    return value


def _kind_and_length(value: Any) -> Any:
    return type(value), len(value) if is_tuple(value) else None
