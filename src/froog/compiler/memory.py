"""Give every storage its place: a buffer of the caller's, or a stretch of one shared arena."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict

from froog.compiler import index as ix
from froog.compiler.formulas import Formulas
from froog.compiler.plan import Call, Kernel, Loop, Plan, Step, Storage, Store, View, every_step

ALIGNMENT = 256  # bytes; enough for every vector unit, vendor library and buffer binding


def plan_memory(plan: Plan, updates: dict[int, int], smallest_cell: int = 1) -> Plan:
    assign_slots(plan, updates)
    overwrite_dying(plan)
    plan.arena_bytes = fill_arena(plan, smallest_cell)
    return plan


def assign_slots(plan: Plan, updates: dict[int, int]) -> None:
    for slot, view in enumerate(plan.inputs):
        view.storage.slot = slot
    fresh = [view for number, view in enumerate(plan.outputs) if number not in updates]
    for slot, view in enumerate(fresh, len(plan.inputs)):
        view.storage.slot = slot
    _update_in_place(plan, updates)


def _update_in_place(plan: Plan, updates: dict[int, int]) -> None:
    """Write a new weight over the old one if that is no longer needed; else copy it there at the end."""
    last_read: dict[Storage, int] = {}
    first_write: dict[Storage, int] = {}
    for time, step in enumerate(plan.steps):
        last_read.update(dict.fromkeys(step.reads(), time))
        for storage in step.writes():
            first_write.setdefault(storage, time)
    idle: set[Step] = set()
    for number, slot in updates.items():
        view, old = plan.outputs[number], plan.inputs[slot].storage
        new, read = view.storage, last_read.get(old, -1)
        if new.size == 0 or read < first_write[new]:
            new.slot = slot
        elif read == first_write[new] and _cell_for_cell(step := plan.steps[read], old, new):
            new.slot = slot
            if isinstance(step, Kernel) and len(step.stores) == 1 and step.stores[0].value.value is old:
                idle.add(step)  # it would copy the input onto itself, before a scatter
        else:
            at = ix.position(new.size)
            store = Store(old, at, Formulas().make("load", new.dtype, value=new, index=at))
            plan.steps.append(Kernel(new.size, stores=[store]))
            plan.outputs[number] = View(old, view.shape, view.strides)
    plan.steps = [step for step in plan.steps if step not in idle]


def _cell_for_cell(step: Step, old: Storage, new: Storage) -> bool:
    """Whether `step` writes all of `new`, and reads each cell of `old` only where it writes that cell."""
    kernel = step.epilogue if isinstance(step, Call) else step
    if kernel is None or kernel.kind != "map" or kernel.size != new.size:
        return False
    return _read_in_order(step, kernel, old)


def _read_in_order(step: Step, kernel: Kernel, old: Storage) -> bool:
    """Whether each position of `kernel`, which is `step` or its epilogue, alone reads its cell of `old`."""
    if isinstance(step, Call) and any(view.storage is old for view in step.inputs):
        return False
    return all(expr.index == ix.position(kernel.size) for expr in kernel.expressions() if expr.value is old)


def overwrite_dying(plan: Plan) -> None:
    """Write a result over an operand that nothing needs any more, such as the logits' gradient over them."""
    lives, outermost = lifetimes(plan.setup + plan.steps), set(plan.steps)
    temporary = {
        x for x, life in lives.items() if x.slot is None and x.size > 1 and life[0] >= len(plan.setup)
    }
    heirs: dict[Storage, Storage] = {}  # each takes the place of its value
    for time, step in enumerate(every_step(plan.setup + plan.steps)):
        kernel = step.epilogue if isinstance(step, Call) else step
        if kernel is None or step not in outermost:
            continue
        born = [x for x in _written_last(kernel) if x in temporary and lives[x][0] == time]
        for old in kernel.reads() if born else ():
            new = next((x for x in born if (x.size, x.dtype) == (old.size, old.dtype)), None)
            if new and old in temporary and lives[old][1] == time and _read_in_order(step, kernel, old):
                heirs[new] = heirs.get(old, old)
                born.remove(new)
    _rename(every_step(plan.steps) if heirs else [], heirs)


def _written_last(kernel: Kernel) -> list[Storage]:
    """What `kernel` writes cell for cell, when it comes to each position for the last time."""
    if kernel.kind not in ("map", "reduce") or any(store.per_column for store in kernel.stores):
        return []
    last = [store for store in kernel.stores if store.value.stage + 1 == kernel.stages and not store.per_row]
    return [x.storage for x in last if x.index == ix.position(kernel.size) and x.storage.size == kernel.size]


def _rename(steps: list[Step], heirs: dict[Storage, Storage]) -> None:
    for step in steps:
        for view in step.inputs + step.outputs if isinstance(step, Call) else ():
            view.storage = heirs.get(view.storage, view.storage)
        if kernel := step.epilogue if isinstance(step, Call) else step:
            for store in kernel.stores:
                store.storage = heirs.get(store.storage, store.storage)
            for load in (x for x in kernel.expressions() if x.op == "load"):
                load.value = heirs.get(load.value, load.value)


def lifetimes(steps: list[Step]) -> dict[Storage, list[int]]:
    """The numbers, in `every_step`, of the first and the last step that need each storage."""
    lives: dict[Storage, list[int]] = {}
    loops = []
    for time, step in enumerate(every_step(steps)):
        if isinstance(step, Loop):
            loops.append((step, time, time + len(every_step(step.steps))))
        for storage in [step.cell] if isinstance(step, Loop) else step.writes() + step.reads():
            lives.setdefault(storage, [time, time])[1] = time
    for loop, start, end in loops:
        for life in (lives[storage] for storage in loop.reads() + loop.writes()):
            if life[0] <= start or life[1] > end:  # it must last from round to round
                life[:] = min(life[0], start), max(life[1], end)
    return lives


def fill_arena(plan: Plan, smallest_cell: int) -> int:
    """Largest first, each storage takes the lowest stretch that is free for all of its life."""
    steps = every_step(plan.setup + plan.steps)
    lives = {x: life for x, life in lifetimes(plan.setup + plan.steps).items() if x.slot is None}
    for life in lives.values():
        if life[0] < len(plan.setup) <= life[1]:
            life[1] = len(steps)  # prepared once, and read by every run
    # Placed storages are listed by periods of time, so that each is compared with its neighbours only.
    period = max(16, len(steps) // 64)
    alive_in: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    born_in: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    total = 0
    for storage, (birth, death) in sorted(lives.items(), key=lambda item: -item[0].nbytes):
        size, offset = -(-max(storage.nbytes, storage.size * smallest_cell) // ALIGNMENT) * ALIGNMENT, 0
        periods = range(birth // period, death // period + 1)
        neighbours = sorted(itertools.chain(alive_in[periods[0]], *(born_in[p] for p in periods[1:])))
        for start, end, born, dies in neighbours:
            if born <= death and birth <= dies:
                if offset + size <= start:
                    break
                offset = max(offset, end)
        storage.offset, total = offset, max(total, offset + size)
        for listed in born_in[periods[0]], *(alive_in[p] for p in periods):
            bisect.insort(listed, (offset, offset + size, birth, death))
    return total
