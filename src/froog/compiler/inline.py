"""Turn each scan, while and cond of a plan into `Loop`s, whose steps work on that plan's own memory.

A body is compiled like any graph. What the loop only reads counts as frozen, so all that depends on it alone
lands in the body's setup, before the loop. Carries are updated in place, as weights are. A scan's rows are
read and written where they lie in their stacks, by way of a counter in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.index import Atom, Index
from froog.compiler.memory import assign_slots
from froog.compiler.plan import (
    Call,
    Expr,
    Kernel,
    Loop,
    Plan,
    Step,
    Storage,
    Store,
    View,
    every_step,
    values_in,
)
from froog.core import dtypes
from froog.transforms.control import primitives as C
from froog.transforms.graph import Graph

Planner = Callable[[Graph], Plan]  # gives steps, with memory of its own for each storage
Home = tuple[Storage, Index]  # where a body's input or output is in the outer plan, and from which cell
Parts = tuple[list[Step], list[Step]]  # a setup, and the steps after it


def inline(plan: Plan, frozen: Collection[int], planner: Planner) -> Plan:
    setup, steps = list(plan.setup), []
    for step in plan.steps:
        if isinstance(step, Call) and step.op in _STEPS:
            preparing, running = _STEPS[step.op](step, planner)
            fixed = {plan.inputs[slot].storage for slot in frozen}.union(*(x.writes() for x in setup))
            sooner = _needing_only(preparing, fixed) if frozen else []  # they leave an outer loop too
            setup += sooner
            steps += [x for x in preparing if x not in sooner] + running
        else:
            steps.append(step)
    return replace(plan, setup=setup, steps=steps)


def _needing_only(steps: list[Step], fixed: set[Storage]) -> list[Step]:
    """Several steps may write one storage, and then they must stay together."""
    while True:
        known = fixed.union(*(step.writes() for step in steps))
        late = {x for step in steps if not known.issuperset(step.reads()) for x in step.writes()}
        if not late:
            return steps
        steps = [step for step in steps if late.isdisjoint(step.writes())]


def _scan(call: Call, planner: Planner) -> Parts:
    carries, scanned, length = (call.params[name] for name in ("carries", "scanned", "length"))
    counter = Storage(1, dtypes.int64)
    count = _load(counter, Index())
    count.serial = -1  # it comes before all expressions of the body, which are numbered from 0
    row = ix.of(Atom("value", 1, length, count))
    row = ix.combine([row], [-1], length - 1) if call.params["reverse"] else row

    def row_of(stack: View) -> Home:
        return stack.storage, ix.combine([row], [math.prod(stack.shape[1:])], stack.offset)

    homes = [*map(_home, call.outputs[:carries]), *map(row_of, call.inputs[carries : carries + scanned])]
    homes += [*map(_home, call.inputs[carries + scanned :]), *map(row_of, call.outputs[carries:])]
    setup, steps = _body(call.params["bodies"][0], planner, homes, carries, frozen_from=carries + scanned)
    return setup, [*_first_carries(call), Loop(steps, counter, length, call.line)]


def _while(call: Call, planner: Planner) -> Parts:
    carries, going = call.params["carries"], call.outputs[0].storage
    homes = [*map(_home, call.outputs + call.inputs[carries:])]
    setup, steps = _body(call.params["bodies"][0], planner, homes, carries, frozen_from=carries)
    loop = Loop(steps, going, None, call.line)
    # A bad index in the setup is no error if the body never runs.
    if any(x.op == "check_index" for kernel in _kernels(setup) for x in kernel.expressions()):
        setup, loop = [], Loop([*setup, loop], going, 1, call.line)
    return setup, [*_first_carries(call), loop]


def _cond(call: Call, planner: Planner) -> Parts:
    f, flags = Formulas(), [Storage(1, dtypes.boolean) for _ in range(2)]
    pred = f.make("load", dtypes.boolean, value=call.inputs[0].storage, index=Index(call.inputs[0].offset))
    stores = [Store(flags[0], Index(), pred), Store(flags[1], Index(), f("equal", pred, False))]
    steps: list[Step] = [Kernel(1, stores=stores, line=call.line)]
    homes = [*map(_home, call.inputs + call.outputs)]
    for flag, body in zip(flags, call.params["bodies"]):
        steps.append(Loop(_body(body, planner, homes, 0, len(body.inputs))[1], flag, 1, call.line))
    return [], steps


_STEPS = {C.scan: _scan, C.while_: _while, C.cond: _cond}


def _body(graph: Graph, planner: Planner, homes: list[Home], carries: int, frozen_from: int) -> Parts:
    """`homes` has one entry for each input, and for each output but the carries."""
    updates = {number: number for number in range(carries)}
    plan = planner(replace(graph, updates=updates, frozen=frozenset(range(frozen_from, len(graph.inputs)))))
    assign_slots(plan, updates)
    steps = [step for step in every_step(plan.setup + plan.steps) if not isinstance(step, Loop)]
    fixed = {storage for step in steps for storage in _needing_a_fixed_place(step)}
    moved: dict[Storage, Home] = {}
    for storage in dict.fromkeys(x for step in steps for x in step.reads() + step.writes() + _viewed(step)):
        slot, storage.slot = storage.slot, None
        if slot is None:
            continue
        if storage not in fixed or not homes[slot][1].terms:
            moved[storage] = homes[slot]
        elif slot < len(graph.inputs):
            plan.steps[:0] = _copy(homes[slot], (storage, Index()), storage.size)
        else:
            plan.steps += _copy((storage, Index()), homes[slot], storage.size)
    _move(steps, moved)
    return plan.setup, plan.steps


def _viewed(step: Step) -> list[Storage]:
    return [view.storage for view in step.inputs + step.outputs] if isinstance(step, Call) else []


def _needing_a_fixed_place(step: Step) -> list[Storage]:
    """Hand-written kernels cannot follow a counter, so for them a row is copied from its stack, or to it."""
    if isinstance(step, Call):
        return [view.storage for view in step.inputs + ([] if step.epilogue else step.outputs)]
    return [store.storage for store in step.stores if store.per_column or step.kind not in ("map", "reduce")]


def _kernels(steps: list[Step]) -> list[Kernel]:
    kernels = (step if isinstance(step, Kernel) else step.epilogue for step in steps)
    return [kernel for kernel in kernels if kernel]


def _move(steps: list[Step], moved: dict[Storage, Home]) -> None:
    """Let `steps` use each storage's home instead of it."""
    for expr in {expr for kernel in _kernels(steps) for expr in kernel.expressions()}:
        if expr.op == "load" and expr.index is not None and expr.value in moved:
            expr.value, start = moved[expr.value]
            expr.index = ix.combine([expr.index, start], [1, 1])
            expr.needs = tuple(values_in(expr.index))
    for store in (store for kernel in _kernels(steps) for store in kernel.stores):
        if store.storage in moved:
            store.storage, start = moved[store.storage]
            store.index = ix.combine([store.index, start], [1, 1])
    for step in steps:
        for views in (step.inputs, step.outputs) if isinstance(step, Call) else ():
            for number, view in enumerate(views):
                if view.storage in moved:
                    storage, start = moved[view.storage]
                    views[number] = replace(view, storage=storage, offset=view.offset + start.offset)


def _first_carries(call: Call) -> Iterator[Step]:
    for given, carry in zip(call.inputs[: call.params["carries"]], call.outputs):
        yield from _copy(_home(given), _home(carry), carry.storage.size)


def _copy(source: Home, target: Home, size: int) -> list[Step]:
    read, written = (ix.combine([ix.position(size), start], [1, 1]) for _, start in (source, target))
    return [Kernel(size, stores=[Store(target[0], written, _load(source[0], read))])] if size else []


def _load(storage: Storage, at: Index) -> Expr:
    return Formulas().make("load", storage.dtype, value=storage, index=at)


def _home(view: View) -> Home:
    return view.storage, Index(view.offset)
