"""Run a function once on stand-ins, note all that it did to tensors and to Python's state, and undo that."""

from __future__ import annotations

import functools
import operator
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from froog.core import autograd
from froog.core.dispatch import TraceError, using
from froog.core.tensor import Tensor
from froog.jitting import lookups, turns
from froog.jitting.arguments import Arguments, containers_in, counts_by_contents
from froog.jitting.capture import Capture, Output, history_of, hooks_of
from froog.jitting.late import is_late, late
from froog.jitting.names import line_that_changes
from froog.jitting.places import Contents, Item, Place, is_plain, same
from froog.jitting.recipe import FRESH, Recipe
from froog.jitting.running import Listener
from froog.jitting.state import Path, State, Write, words_for
from froog.jitting.survey import FORM, Survey, memory_of
from froog.jitting.tape import Step, Tape
from froog.support import nesting
from froog.support.interrupts import call_then
from froog.transforms.graph import Graph

_AN_ARGUMENT = "an argument"
_ASKING_FOR_FORM = frozenset({
    "shape", "ndim", "size", "dtype", "device", "requires_grad", "len", "zeros_like", "ones_like",
    "full_like",
})  # fmt: skip


class Trace:
    """`pinned` arguments get no stand-in. Those on the CPU go to `device`, or else to that of the weights."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        changing: dict[str, set[Path]],
        pinned: dict[int, Tensor],
        device: str | None,
        frozen: bool,
    ) -> None:
        self.tape = Tape()
        self.state = State(self.tape, changing)
        self.survey = self.state.survey
        self.capture = Capture(self.survey)
        self.listener = Listener(self.survey.notice)
        self.arguments, self.pinned, self.frozen = arguments, pinned, frozen
        self.outputs: list[Output] = []  # the tensors that it returns or stores
        self.changed_arguments: list[int] = []  # leaves that it replaces in the lists and dicts that it gets
        self.hopeless: str | None = None  # why no program can do what it does
        turns.unfinished.append((threading.get_ident(), self._give_back))
        call_then(lambda: self._run(function, device), self._give_back)

    def _give_back(self) -> None:
        self.tape.is_open = False
        self.capture.undo()
        self.survey.undo()
        turns.unfinished[:] = [entry for entry in turns.unfinished if entry[1] != self._give_back]

    def release(self) -> None:
        """Let go of all buffers at once. One that is still held could not be updated in place."""
        for found in self.outside:
            found.before = ()
        vars(self).clear()

    def _run(self, function: Callable[..., Any], device: str | None) -> None:
        self.survey.expect(function)
        for leaf in self.arguments.leaves:
            if not (is_plain(leaf) or isinstance(leaf, Tensor)):
                self.survey.visit(leaf, _AN_ARGUMENT, anchored=not counts_by_contents(leaf))
        self.identified = self._identified(function)
        self.stand_ins = self._stand_ins(device or device_of(self.survey, self.arguments))
        args, kwargs = self.tree = nesting.unflatten(self.arguments.structure, self.stand_ins)
        copies = [(x, Contents.of(x)) for x in containers_in(self.tree)]
        self.copies = [Place(x, way, _AN_ARGUMENT, way.read(x), way.read(x)) for x, way in copies]
        self.start = autograd.Node((), (), None).time
        with using(mode=self.capture):
            result = self.listener.during(lambda: function(*args, **kwargs))
            self._settle_state()
            self._write_recipe(result)
            self._write_graph()
            self._check_hooks()

    def _identified(self, function: Any) -> list[Any]:
        """The positions and keywords of the arguments whose identity or exact type the function asks for."""
        args, kwargs = self.arguments.tree
        names = function.__code__.co_varnames if type(function) is types.FunctionType else ()
        keys = [*zip(names, range(len(args))), *zip(kwargs, kwargs)]
        return [key for name, key in keys if name in self.survey.names.identified]

    def _guard_identities(self) -> None:
        """A copy of a list, dict or tuple is nothing else, so the argument itself must not be."""
        keys = [
            x for x in self.identified if isinstance(_argument(self.arguments.tree, x), (list, dict, tuple))
        ]
        names = self.survey.names.identified
        places = [x for x in self.survey.places if keys and x.name.rpartition(".")[2] in names]
        reads = [functools.partial(x.way.read, x.owner) for x in places]

        def is_shared(call: Any) -> bool:
            others = [*call[1][0], *call[1][1].values(), *(read() for read in reads)]
            return any(sum(x is _argument(call[1], key) for x in others) > 1 for key in keys)

        if keys:
            self.tape.expect("which of its arguments are the same", False, is_shared, self.tape.call)
            given = [_argument(self.arguments.tree, key) for key in keys]
            if is_shared((None, self.arguments.tree)) or any(x is y.value for x in given for y in places):
                self.hopeless = f"asks at {self.line_of(sorted(names))} whether an argument is another object"

    def _stand_ins(self, device: str) -> list[Any]:
        given, stand_ins, made = self.arguments.given, list(self.arguments.leaves), {}
        for number, leaf in enumerate(stand_ins):
            if isinstance(leaf, Tensor) and number not in self.pinned:
                if id(given[number]) not in made:
                    place = device if leaf.device == "cpu" else leaf.device
                    made[id(given[number])] = self.capture.argument(
                        number, leaf, place, leaf is not given[number]
                    )
                stand_ins[number] = made[id(given[number])]
        for number in self.arguments.late:
            kind = int if type(given[number]) is int else float
            fetch = functools.partial(_number, kind, number)
            step = Step(kind(given[number]), fetch, [self.tape.call], "a number that Python code looks at")
            stand_ins[number] = late(self.tape, step)
            if any(given[number] is _argument(self.arguments.tree, key) for key in self.identified):
                stand_ins[number] = stand_ins[number]._pinned()
        return stand_ins

    def _leaf(self, number: int) -> Step:
        return self.tape.fetch(_AN_ARGUMENT, lambda call: call[0][number], self.tape.call)

    def _container(self, number: int) -> Step:
        return self.tape.fetch(_AN_ARGUMENT, operator.itemgetter(number), self._containers)

    @functools.cached_property
    def _containers(self) -> Step:
        return self.tape.fetch(_AN_ARGUMENT, lambda call: list(containers_in(call[1])), self.tape.call)

    # Python's state

    def _settle_state(self) -> None:
        state, leaves, tracer = self.state, self.arguments.leaves, self.capture.tracer
        by_contents = [(x, self._leaf(number)) for number, x in enumerate(leaves) if counts_by_contents(x)]
        state.settle(by_contents, {memory_of(source) for source, _ in self.capture.fed.values()})
        written = {memory_of(x.owner) for x in state.writes if isinstance(x.owner, np.ndarray)}
        for slot, (source, values) in self.capture.fed.items():
            if memory_of(source) in written:  # by the time of its use, it was not what a call begins with
                tracer.producers[slot] = values.copy
        self._settle_arguments(written)
        self._guard_aliases()
        self._guard_identities()
        if self.listener.was_displaced or self.survey.has_imported():  # this trace serves one call only
            self.tape.expect("code that the first trace could not see", False, lambda: True)
        names = self.survey.names
        if "lr" in names.keys and "param_groups" in names.read or "get_last_lr" in names.read:
            for group in self.survey.objects.values():
                if getattr(type(group), "_inputs", None) and group._inputs:
                    state.guarded.append(Place(group, Item("lr"), "a learning rate", group["lr"], None))

    def _settle_arguments(self, arrays: set[int]) -> None:
        """What the function did to its copies of lists and dicts, each call does to the caller's."""
        originals = [*map(id, containers_in(self.arguments.tree))]
        written = {id(write.owner) for write in self.state.writes}
        is_tangled = any(memory_of(x) in arrays for x in self.arguments.given if isinstance(x, np.ndarray))
        for place, original in zip(self.copies, originals):
            if original in written:
                is_tangled = True
            elif not same(now := place.read(), place.value):
                self.state.writes.append(Write(place.way.write, place.owner, now))
                self.state.changes.append((place, now))
                is_reached = original in self.state.fixed or original in self.state.moving
                is_tangled |= is_reached or originals.count(original) > 1
        if is_tangled:
            self.hopeless = f"changes {self.changes(_AN_ARGUMENT)}, and reaches an argument in two ways"
        leaves, structure = nesting.flatten(self.tree)
        if structure == self.arguments.structure:
            self.changed_arguments = [i for i, x in enumerate(leaves) if not same(x, self.stand_ins[i])]
        self.resizes_arguments = structure != self.arguments.structure

    def _guard_aliases(self) -> None:
        """Objects that differ from call to call must be each other, or fixed ones, just as in the trace."""
        fixed, moving = self.state.fixed, self.state.moving
        self.kept = [x for x in self.survey.objects.values() if id(x) in fixed]  # so their ids stay theirs
        writes_contents = any(isinstance(write.owner, (list, dict)) for write in self.state.writes)
        has_containers = len(self.copies) > 1 and writes_contents  # one is the dict of keywords

        def aliases(identities: list[int]) -> tuple[int, ...]:
            first: dict[int, int] = {}
            return tuple([x if x in fixed else first.setdefault(x, len(first)) for x in identities])

        if moving or has_containers:
            containers = self._containers if has_containers else Step(())
            now = [*map(id, containers_in(self.arguments.tree) if has_containers else ()), *moving]
            name = "which of the objects that it uses are the same"
            check = lambda given, *objects: aliases([*map(id, given), *map(id, objects)])  # noqa: E731
            self.tape.expect(name, aliases(now), check, containers, *moving.values())

    # What it returns and stores

    def _write_recipe(self, result: Any) -> None:
        outside = self.capture.find
        leaves, structure = nesting.flatten(result)
        if any(isinstance(x, Tensor) and outside(x) for x in leaves):  # results belong to the caller
            result = nesting.unflatten(
                structure, [x._alias() if isinstance(x, Tensor) else x for x in leaves]
            )
        writes = self.state.writes
        for found in self.capture.outside.values():
            if found.switches_grad and bool(found.tensor._node) != bool(found.before[1]):
                writes.append(Write(Tensor.requires_grad.fset, found.tensor, bool(found.tensor._node)))  # type: ignore[attr-defined]
        self.puts = [write.put for write in writes]
        self._copy_numbers = {id(place.owner): number for number, place in enumerate(self.copies)}
        self._owners = {id(write.owner) for write in writes}
        self.recipe = Recipe((result, *[write[1:] for write in writes]), self._part_for)
        for x in self.recipe.unmakeable:
            line = f"{x.__code__.co_filename}:{x.__code__.co_firstlineno}" if hasattr(x, "__code__") else None
            line = line or self.line_of([getattr(x, "__name__", type(x).__name__)])
            self.hopeless = f"keeps a {type(x).__name__}, made at {line}, that no other call could make again"

    def _part_for(self, value: Any) -> Any:
        """What takes the place of one of the trace's objects in each call."""
        value = lookups.original(value)
        if is_late(value):
            return value.step if value.tape is self.tape else value.value
        if id(value) in self.state.moving:
            return self.state.moving[id(value)]
        if id(value) in self._copy_numbers:
            return self._container(self._copy_numbers[id(value)])
        if not isinstance(value, Tensor):
            is_old = (
                id(value) in self.survey.objects or id(value) in self.state.fixed or id(value) in self._owners
            )
            is_view = isinstance(value, np.ndarray) and memory_of(value) in self.survey.arrays
            return value if is_old or is_view else FRESH
        found = self.capture.outside.get(id(value))
        if found and found.argument is not None:
            return self._leaf(found.argument)
        if id(value) in self.survey.objects or found and not found.gradient_of:
            return value
        self.outputs.append(self.capture.output(value._alias() if found else value))
        self.outputs[-1].kind = type(value)
        return self.outputs[-1]

    def _write_graph(self) -> None:
        capture, tracer, tape = self.capture, self.capture.tracer, self.tape
        devices = sorted(tracer.devices - {"cpu"})
        if len(devices) > 1:
            raise TraceError(f"jit: a jitted function runs on one device, not on {' and '.join(devices)}")
        self.device, results = devices[0] if devices else "cpu", len(capture.outputs)
        updates = capture.note_effects(self.device)
        self.outside = list(capture.outside.values())
        for found in self.outside:
            found.variable = self.state.moving.get(id(found.tensor))
            if (
                (parent := found.gradient_of)
                and id(found.tensor) in self.state.fixed
                and parent.argument is None
            ):
                name = "a gradient that it also uses by another name"
                tape.expect(
                    name, found.tensor, operator.attrgetter("_grad"), parent.variable or Step(parent.tensor)
                )
        unread = [
            x for x in self.survey.tensors if id(x) in self.state.fixed and id(x) not in capture.outside
        ]
        if unread and not self.survey.names.mentioned.isdisjoint(_ASKING_FOR_FORM):
            forms = [self.survey.forms[id(x)] for x in unread]
            tape.expect("the shape or dtype of a tensor", True, lambda: [*map(FORM, unread)] == forms)
        staying = [
            x for x in self.outside if not (x.value or x.gradient_of or x.variable) and x.argument is None
        ]
        frozen = frozenset([*tracer.constants, *(x.slot for x in staying if self.frozen)])
        self.graph = Graph(list(tracer.nodes), list(tracer.inputs), capture.outputs, updates, frozen)
        self.graph.any_order = results if self.device == "cpu" else 0

    def _check_hooks(self) -> None:
        """A gradient's hook is traced with the `backward()` that runs it. No program can leave one behind."""
        hooked = [x for x in self.outside if hooks_of(x.before[1]) != x.hooks]
        if any(x.argument is None for x in hooked):
            self.hopeless = f"adds a hook to an outer tensor at {self.line_of(['register_hook'])}"
        elif not self.capture.backward_passes:
            history = history_of([x.history for x in self.outputs], self.start)
            if hooked or any(node.hooks for node in history):
                self.hopeless = "has a gradient hook, and leaves the backward() that runs it to its caller"

    # What the user is told

    def line_of(self, words: list[str]) -> str:
        return line_that_changes(self.survey.codes.values(), words)

    def complaints(self) -> list[str]:
        found = [f"{self.line_of(words) or 'the function'} {text}" for words, text in self.state.complaints]
        found += [
            f"the {where} changes {name}, but its function is traced just once. Return that value instead"
            for name, where in self.capture.changed_in_bodies.items()
        ]
        if line := self.capture.cut_off:
            found.append(
                f"the backward() at {line} stops at an argument, and misses the weights that it was computed "
                f"from. Move that computation inside the function, or detach() the argument"
            )
        elif line := self.capture.in_vain:
            found.append(
                f"the backward() at {line} gives no tensor a gradient, since an argument gets one only on "
                f"request. Make it with requires_grad=True"
            )
        return found

    def changes(self, first: str) -> str:
        """The places that it changes, with their lines. The one that is called `first` comes first."""
        changes = sorted(self.state.changes, key=lambda change: change[0].name != first)[:3]
        return " and ".join(f"{x.name} at {self.line_of(words_for(x, now))}" for x, now in changes)


def _argument(tree: Any, key: int | str) -> Any:
    return tree[0][key] if isinstance(key, int) else tree[1][key]


def _number(kind: type, number: int, call: Any) -> Any:
    return kind(call[0][number])


def device_of(survey: Survey, arguments: Arguments) -> str:
    tensors = [*survey.tensors, *(x for x in arguments.leaves if isinstance(x, Tensor))]
    return next((tensor.device for tensor in tensors if tensor.device != "cpu"), "cpu")
